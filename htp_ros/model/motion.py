"""Estimating each person's smoothed velocities and heading from a window, in the fixed frame.

N is the number of people and H that of history steps.
"""

from functools import cache

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm
from htp_ros.core.window import Timing, Window
from htp_ros.model.config import ModelConfig
from htp_ros.model.poses import estimate_facing_direction

SMOOTHING_TIME_CONSTANTS = (0.3, 0.8, 3.0)  # s: of the short, medium and long smoothed velocity

_EQUAL_WEIGHT_DURATION = 0.15  # s of track at which fitted and reported velocities weigh equally
_MAX_STANDING_SPEED = 0.3  # m/s, below which the facing direction determines part of the heading
_FACING_STEP_COUNT = 2  # newest history steps over which that direction is averaged
_HALF_CONFIDENCE_VELOCITY_ERROR = 1.0  # m/s of standard error, at which heading_confidence is 0.5
_MIN_HEADING_NORM = 1e-3  # m/s of velocity, or m across the body


@cache
def _get_smoothing_weights(timing: Timing) -> tuple[Floats, Floats]:
    """Return the (H,) times of the history steps, and their (3, H) exponential weights."""
    return timing.past, np.exp(timing.past / np.array(SMOOTHING_TIME_CONSTANTS)[:, None])


def fuse_reported_velocity(window: Window, person_indices: Ints) -> Floats:
    """Return `window.velocity`, blended with the reported velocity for `person_indices`.

    The reported velocity has all the weight at a track's first sample, and loses it with time.
    """
    if not len(person_indices):
        return window.velocity
    duration = window.observed_duration[person_indices, None]
    weight = 1 / (1 + (duration / _EQUAL_WEIGHT_DURATION) ** 2)
    velocity = window.velocity.copy()
    velocity[person_indices] += weight * (window.reported_velocity - velocity)[person_indices]
    return velocity


def fit_smoothed_velocities(window: Window, observed_mask: Bools, prior_velocity: Floats) -> Floats:
    """Return (N, 3, 2) m/s: the slopes of exponentially weighted least-squares lines.

    There is one line through the observed history steps for each of SMOOTHING_TIME_CONSTANTS.
    """
    times, decay_weights = _get_smoothing_weights(window.timing)
    weights = observed_mask[:, None] * decay_weights
    weights /= np.add.reduce(weights, axis=-1, keepdims=True)
    centered_times = times - (weights @ times)[..., None]
    weighted_times = weights * centered_times
    time_variance = np.add.reduce(weighted_times * centered_times, axis=-1, keepdims=True)
    time_position_covariance = weighted_times @ window.track
    # With one observed step, the regulariser makes the result `prior_velocity` (N, 2).
    regularizer = 1e-5
    numerator = time_position_covariance + regularizer * prior_velocity[:, None]
    return numerator / (time_variance + regularizer)


def estimate_velocity_confidence(window: Window) -> Floats:
    """Return (N,) values near 1, which fall to 0 as noise dominates a short track's velocity."""
    # The standard error of the slope of a line through evenly spaced samples.
    sample_count = np.add.reduce(window.sample_count, axis=1)
    standard_error = (
        window.intra_slot_noise_std * np.sqrt(12 / sample_count) / (window.observed_duration + 1e-3)
    )
    return 1 / (1 + (standard_error / _HALF_CONFIDENCE_VELOCITY_ERROR) ** 4)


def estimate_heading(
    window: Window, velocity: Floats, has_skeleton: Bools, config: ModelConfig
) -> Floats:
    """Return (N, 2) unit vectors along `velocity`; at rest, the facing direction; else zero.

    The velocity of a standing person is noise. With `config.use_direction_cues`, the facing
    direction therefore replaces it gradually below _MAX_STANDING_SPEED, so that "forwards" has one
    meaning for the modes of someone who may start to walk.
    """
    max_speed = _MAX_STANDING_SPEED if config.use_direction_cues else _MIN_HEADING_NORM
    norm = compute_norm(velocity)[:, None]
    if not np.count_nonzero(norm < max_speed):
        return velocity / norm
    heading = velocity.copy()
    (person_indices,) = (has_skeleton & (norm[:, 0] < max_speed)).nonzero()
    if len(person_indices):
        if config.use_direction_cues:
            facing = estimate_facing_direction(window.joints[person_indices, -_FACING_STEP_COUNT:])
            facing /= np.maximum(compute_norm(facing), _MIN_HEADING_NORM)[:, None]
            heading[person_indices] += facing * (max_speed - norm[person_indices])
        else:
            heading[person_indices] = estimate_facing_direction(window.joints[person_indices])
        norm = compute_norm(heading)[:, None]
    return np.where(norm < _MIN_HEADING_NORM, 0.0, heading / np.maximum(norm, _MIN_HEADING_NORM))
