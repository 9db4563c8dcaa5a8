"""Forecasts after a localiser has corrected the fixed frame."""

from dataclasses import replace

import numpy as np

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.recording import Tracks
from htp_ros.forecast import Forecaster, Settings


class ElongatedCovarianceModel(ConstantVelocity):
    """Constant velocity with nine times the variance along x as along y."""

    def __call__(self, window):
        prediction = super().__call__(window)
        return replace(prediction, covariance=prediction.covariance * np.diag([9.0, 1.0]))


def make_rotation_matrix(yaw):
    return np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]])


def predict_after_correction(correction_yaw):
    """Forecast a person who walks along odom's x; the fixed frame is rotated after 2 s."""
    forecaster = Forecaster(ElongatedCovarianceModel(), Settings(calibrate=False))
    for stamp in np.arange(30) / 10:
        yaw = correction_yaw if stamp >= 2 else 0.0
        position = make_rotation_matrix(yaw) @ [stamp, 0.0]
        forecaster.observe(Tracks(stamp, ["a"], position[None], odometry=(0.0, 0.0, yaw)))
    return forecaster.predict()


def test_covariance_is_rotated_into_the_corrected_fixed_frame():
    rotation_matrix = make_rotation_matrix(0.6)
    uncorrected = predict_after_correction(0.0)
    corrected = predict_after_correction(0.6)
    expected_covariance = rotation_matrix @ uncorrected.covariance @ rotation_matrix.T
    assert np.abs(expected_covariance - uncorrected.covariance).max() > 0.1
    np.testing.assert_allclose(corrected.covariance, expected_covariance, atol=1e-9)
    np.testing.assert_allclose(corrected.path, uncorrected.path @ rotation_matrix.T, atol=1e-9)
