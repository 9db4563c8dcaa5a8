"""The Kalman filter that links detections without ids."""

import numpy as np
import pytest

from htp_ros.tracking.config import TrackletConfig
from htp_ros.tracking.tracklets import Tracklets


@pytest.mark.parametrize("noise_std", [0.06, 0.3])
def test_noise_estimate_converges_to_detector_noise(noise_std):
    rng = np.random.default_rng(0)
    config = TrackletConfig()
    tracklets = Tracklets(noise_variance=config.initial_noise_std**2)
    for stamp in np.arange(300) / 30:
        true_positions = [(1.2 * stamp, 20 * person) for person in range(10)]
        tracklets, _ = tracklets.update(stamp, rng.normal(true_positions, noise_std), config)
    assert tracklets.noise_variance**0.5 == pytest.approx(noise_std, rel=0.2)
