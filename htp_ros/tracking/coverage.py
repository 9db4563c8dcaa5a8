"""Checking that every reported person is in the window, whatever became of their samples."""

import numpy as np

from htp_ros.core.arrays import Bools, Ints, compute_norm
from htp_ros.core.window import Window
from htp_ros.tracking.assignment import find_nearby_pairs
from htp_ros.tracking.config import TrackerConfig
from htp_ros.tracking.detections import Detections
from htp_ros.tracking.track_samples import TrackSamples


def detect_misplaced_tracks(
    tracks: TrackSamples,
    person_indices: Ints,
    window: Window,
    window_time: float,
    config: TrackerConfig,
) -> Bools:
    """Return (N,) whether each track has a current sample that is far from its person.

    Args:
        tracks: N tracks with their outliers, with time 0 at the last message.
        person_indices: (N,) each track's row in `window`, or -1.
        window: The people's estimated positions and velocities.
        window_time: The time of the window's stamp.
        config: The limits on the position error.
    """
    is_current = tracks.times > -config.current_sample_age
    rows = (is_current & (person_indices[tracks.track_indices] >= 0)).nonzero()[0]
    row_tracks = tracks.track_indices[rows]
    people = person_indices[row_tracks]
    elapsed = tracks.times[rows] - window_time
    displacements = window.velocity.take(people, axis=0) * elapsed[:, None]
    expected_positions = window.position.take(people, axis=0) + displacements
    errors = compute_norm(expected_positions - tracks.positions.take(rows, axis=0))
    is_far = errors > config.max_position_error
    if np.count_nonzero(is_far):  # The noise estimate is computed only if it is needed.
        noise_limits = config.position_error_sigmas * tracks.noise_stds[row_tracks]
        is_far &= errors > np.minimum(noise_limits, config.max_noisy_position_error)
    return np.bincount(row_tracks[is_far], minlength=tracks.track_count) > 0


def count_unmatched_detections(
    messages: list[Detections], window: Window, stamp: float, config: TrackerConfig
) -> int:
    """Count the observed detections in `messages` that have no person of `window` near them.

    People are extrapolated at constant velocity from `stamp` back to each message's stamp, and the
    gate in `config` grows with that time.
    """
    unmatched_count = 0
    for message in messages:
        age = stamp - message.stamp
        detections = message.positions[message.observed]
        person_positions = window.position - window.velocity * age
        gate_radius = config.max_noisy_position_error + config.stitching.gate_growth_rate * age
        matched_indices, _, _ = find_nearby_pairs(detections, person_positions, gate_radius)
        unmatched_count += len(detections) - len(set(matched_indices.tolist()))
    return unmatched_count
