"""Linking one sensor's detections from message to message: a Kalman filter and an assignment.

A tracklet ends soon after its detections do. Longer gaps are bridged in `stitching`, which can use
the forecast and the start of the next tracklet.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.limits import MAX_PEOPLE_IN_MESSAGE
from htp_ros.tracking.assignment import find_nearby_pairs, solve_assignment
from htp_ros.tracking.config import MAX_NOISE_STD, TrackletConfig

_MAX_TRACKLETS = 2 * MAX_PEOPLE_IN_MESSAGE

# The rows of `Tracklets.states`. Both axes have the same covariance.
_POSITION = slice(0, 2)  # m
_VELOCITY = slice(2, 4)  # m/s
_POSITION_VARIANCE = 4
_CROSS_COVARIANCE = 5  # of position and velocity
_VELOCITY_VARIANCE = 6
_STAMP = 7  # of the last detection
_MISS_COUNT = 8  # messages since then
_STATE_SIZE = 9


@dataclass(frozen=True)
class Tracklets:
    """A sensor's N open tracklets. Immutable, so that a late message can restart from a copy."""

    noise_variance: float  # m^2 an axis, estimated from the sensor's detections
    numbers: Ints = field(default_factory=lambda: np.empty(0, np.intp))  # (N,) from 1, never reused
    # (9, N) each tracklet's filter as of its last detection
    states: Floats = field(default_factory=lambda: np.empty((_STATE_SIZE, 0)))
    created_count: int = 0
    unmatched_message_count: int = 0  # consecutive messages whose detections were all new

    def update(
        self, stamp: float, positions: Floats, config: TrackletConfig
    ) -> tuple["Tracklets", Ints]:
        """Return the tracklets after a message, and (D,) the tracklet number of each detection.

        Args:
            stamp: The message's stamp, in seconds.
            positions: (D, 2) its finite detections, in metres.
            config: The parameters of the filter and the association.
        """
        is_open = (stamp - self.states[_STAMP] < config.max_age) | (self.states[_MISS_COUNT] < 2)
        open_indices = is_open.nonzero()[0][-_MAX_TRACKLETS:]
        numbers = self.numbers[open_indices]
        states = self.states.take(open_indices, axis=1)

        predicted = _predict_states(states, stamp, config)
        innovation_variances = predicted[_POSITION_VARIANCE] + self.noise_variance
        detection_indices, tracklet_indices, mahalanobis_squared = _associate_detections(
            positions, predicted[_POSITION].T, innovation_variances, config
        )
        states[_MISS_COUNT] += 1
        states[:, tracklet_indices] = _correct_states(
            predicted.take(tracklet_indices, axis=1),
            positions.take(detection_indices, axis=0),
            mahalanobis_squared,
            self.noise_variance,
            config,
        )

        detection_numbers = np.zeros(len(positions), np.intp)
        detection_numbers[detection_indices] = numbers[tracklet_indices]
        new_indices = (detection_numbers == 0).nonzero()[0]
        if len(new_indices):
            new_numbers = self.created_count + 1 + np.arange(len(new_indices))
            new_states = _create_states(positions[new_indices], stamp, self.noise_variance, config)
            detection_numbers[new_indices] = new_numbers
            numbers = np.concatenate([numbers, new_numbers])
            states = np.concatenate([states, new_states], axis=1)

        is_unmatched = len(new_indices) > 0 and not len(detection_indices)
        tracklets = Tracklets(
            noise_variance=self._adapt_noise_variance(
                mahalanobis_squared, innovation_variances[tracklet_indices], config
            ),
            numbers=numbers,
            states=states,
            created_count=self.created_count + len(new_indices),
            unmatched_message_count=self.unmatched_message_count + 1 if is_unmatched else 0,
        )
        return tracklets, detection_numbers

    def _adapt_noise_variance(
        self, mahalanobis_squared: Floats, innovation_variances: Floats, config: TrackletConfig
    ) -> float:
        """Return the noise variance, moved towards the value at which `mahalanobis_squared` is 2.

        That is its mean in two dimensions. Each match is weighted by the fraction of its
        innovation variance that is due to noise.
        """
        excess = np.minimum(mahalanobis_squared, config.max_noise_mahalanobis_squared) / 2 - 1
        gradient = float(excess @ (self.noise_variance / innovation_variances))
        gain = min(
            config.noise_gain_per_detection,
            config.max_noise_gain_per_message / max(len(mahalanobis_squared), 1),
        )
        variance = self.noise_variance * math.exp(gain * gradient)
        return min(max(variance, config.min_noise_std**2), MAX_NOISE_STD**2)


def _create_states(
    positions: Floats, stamp: float, noise_variance: float, config: TrackletConfig
) -> Floats:
    """Return (9, K) the filters of new tracklets at `positions` (K, 2), with zero velocity."""
    states = np.zeros((_STATE_SIZE, len(positions)))
    states[_POSITION] = positions.T
    states[_POSITION_VARIANCE] = noise_variance
    states[_VELOCITY_VARIANCE] = config.initial_speed_std**2
    states[_STAMP] = stamp
    return states


def _predict_states(states: Floats, stamp: float, config: TrackletConfig) -> Floats:
    """Return a copy of `states` (9, N), advanced to `stamp` at constant velocity."""
    elapsed = np.abs(stamp - states[_STAMP])
    process_variance = config.acceleration_density * elapsed
    velocity_variance = states[_VELOCITY_VARIANCE]
    predicted = states.copy()
    predicted[_POSITION] += states[_VELOCITY] * elapsed
    predicted[_POSITION_VARIANCE] += elapsed * (
        2 * states[_CROSS_COVARIANCE] + elapsed * (velocity_variance + process_variance / 3)
    )
    predicted[_CROSS_COVARIANCE] += elapsed * (velocity_variance + process_variance / 2)
    predicted[_VELOCITY_VARIANCE] += process_variance
    predicted[_STAMP] = stamp
    return predicted


def _correct_states(
    states: Floats,
    positions: Floats,
    mahalanobis_squared: Floats,
    noise_variance: float,
    config: TrackletConfig,
) -> Floats:
    """Correct the predicted `states` (9, K) in place with `positions` (K, 2), and return them."""
    innovations = positions.T - states[_POSITION]
    innovation_variances = states[_POSITION_VARIANCE] + noise_variance
    noise_fractions = noise_variance / innovation_variances
    velocity_gains = states[_CROSS_COVARIANCE] / innovation_variances
    # A large innovation is a jump of the detector: it moves the position, but not the velocity.
    inlier_weights = 1 / (1 + np.square(mahalanobis_squared / config.jump_mahalanobis_squared))
    states[_POSITION] += (1 - inlier_weights * noise_fractions) * innovations
    states[_VELOCITY] += inlier_weights * velocity_gains * innovations
    states[_VELOCITY_VARIANCE] -= velocity_gains * states[_CROSS_COVARIANCE]
    states[_POSITION_VARIANCE] *= noise_fractions
    states[_CROSS_COVARIANCE] *= noise_fractions
    states[_MISS_COUNT] = 0
    return states


def _associate_detections(
    positions: Floats, predicted_positions: Floats, variances: Floats, config: TrackletConfig
) -> tuple[Ints, Ints, Floats]:
    """Return the detection indices, tracklet indices and squared Mahalanobis distances of matches.

    The matches maximise the summed log-likelihood ratio of "same person" against "new person".

    Args:
        positions: (D, 2) the detections.
        predicted_positions: (N, 2) the tracklets at the same stamp.
        variances: (N,) each tracklet's innovation variance.
        config: The parameters of the likelihood.
    """
    degrees = config.degrees_of_freedom
    exponent = degrees / 2 + 1
    peak_log_ratios = -np.log(2 * np.pi * config.birth_density * variances)
    # The distance at which the log-likelihood ratio falls to 0.
    squared_gate_radii = degrees * variances * np.expm1(peak_log_ratios / exponent)
    tracklet_indices, detection_indices, distances = find_nearby_pairs(
        predicted_positions, positions, math.sqrt(squared_gate_radii.max(initial=0.0))
    )
    mahalanobis_squared = distances * distances / variances[tracklet_indices]
    log_ratios = peak_log_ratios[tracklet_indices]
    log_ratios -= exponent * np.log1p(mahalanobis_squared / degrees)
    gated = (log_ratios > 0).nonzero()[0]
    matches = gated[
        solve_assignment(detection_indices[gated], tracklet_indices[gated], log_ratios[gated])
    ]
    return detection_indices[matches], tracklet_indices[matches], mahalanobis_squared[matches]
