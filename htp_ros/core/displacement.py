"""Error measures for paths, and the constant-velocity model that others are compared with."""

import numpy as np

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.forecast import Prediction
from htp_ros.core.window import Timing, Window


def compute_displacement_error(path: Floats, truth: Floats) -> Floats:
    """Return the (..., T) distances between (..., T, 2) `path` and `truth`, in metres.

    The mean over T is the average displacement error (ADE), and the last value the final one (FDE).
    """
    return compute_norm(path - truth)


def compute_mahalanobis_squared(error: Floats, covariance: Floats) -> Floats:
    """Return the (...,) squared Mahalanobis length of (..., 2) `error`, given its `covariance`."""
    xx = covariance[..., 0, 0]
    xy = covariance[..., 0, 1]
    yy = covariance[..., 1, 1]
    x = error[..., 0]
    y = error[..., 1]
    return (yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy)


def compute_ellipse_bound(confidence: float) -> float:
    """Return the squared Mahalanobis distance that contains `confidence` of a 2D Gaussian."""
    return float(-2 * np.log1p(-confidence))


def extrapolate_positions(position: Floats, velocity: Floats, times: Floats) -> Floats:
    """Return (N, T, 2) positions at constant velocity, in metres.

    Args:
        position: (N, 2) positions at time 0, in metres.
        velocity: (N, 2) velocities, in m/s.
        times: (T,) seconds ahead.
    """
    return position[:, None] + velocity[:, None] * times[:, None]


class ConstantVelocity:
    """A model that continues the latest velocity: a baseline, and the network's fallback."""

    tracks_only = True

    POSITION_STD = 0.05  # m per axis
    VELOCITY_STD = 0.2  # m/s per axis
    UNKNOWN_VELOCITY_STD = 0.8  # m/s per axis, for a track observed for less than half a step

    def __init__(self, timing: Timing = Timing()) -> None:
        self.timing = timing

    def __call__(self, window: Window) -> Prediction:
        """Return one path for each person in `window`, with an isotropic covariance."""
        path = extrapolate_positions(window.position, window.velocity, self.timing.future)
        has_velocity = window.observed_duration >= self.timing.step / 2
        velocity_std = np.where(has_velocity, self.VELOCITY_STD, self.UNKNOWN_VELOCITY_STD)
        time_since_observation = window.since_seen[:, None] + self.timing.future
        variance = self.POSITION_STD**2 + (velocity_std[:, None] * time_since_observation) ** 2
        return make_isotropic_prediction(path, variance)


def make_isotropic_prediction(path: Floats, variance: Floats) -> Prediction:
    """Return a prediction with a single mode and the same variance along both axes.

    Args:
        path: (N, T, 2) positions, in metres.
        variance: (N, T) variance per axis, in square metres.
    """
    covariance = variance[..., None, None] * np.eye(2)
    return Prediction(path, covariance, path[:, None].copy(), np.ones((len(path), 1)))
