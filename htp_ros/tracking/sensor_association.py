"""Finding the tracks of different sensors that observe one person at the same time."""

import math

import numpy as np

from htp_ros.core.arrays import Floats, Ints, compute_norm
from htp_ros.tracking.assignment import find_nearby_pairs
from htp_ros.tracking.config import FusionConfig
from htp_ros.tracking.track_samples import TrackSamples


def compute_gate_radii(tracks: TrackSamples, pairs: Ints, config: FusionConfig) -> Floats:
    """Return (P,) the metres by which two tracks of one person may differ, for `pairs` (2, P)."""
    noise_stds = np.hypot(*tracks.noise_stds[pairs])
    return np.hypot(config.max_distance, config.gate_sigmas * noise_stds)


class SensorAssociation:
    """Compares nearby tracks of different sensors over the time for which both were observed.

    Args:
        tracks: N tracks, with time 0 at the last message.
        sensor_indices: (N,) each track's sensor; negative for a track that joins no other.
        config: The thresholds.

    Attributes:
        pairs: (2, P) the tracks that match, the best pair first.
        biases: (P, 2) the first track's position minus the second's, in metres.
        id_switches: (first track, second track, time) for each pair that has only recently come
            together. An id was swapped, so only one of the two pasts can be this person's.
    """

    def __init__(self, tracks: TrackSamples, sensor_indices: Ints, config: FusionConfig) -> None:
        is_recent = (sensor_indices >= 0) & (tracks.end_times > -config.max_track_age)
        ages = -tracks.end_times
        positions = tracks.last_positions + tracks.velocities * ages[:, None]
        search_radii = config.max_distance + config.search_sigmas * tracks.noise_stds
        search_radii += config.search_growth_rate * ages
        pairs = _find_candidate_pairs(
            positions, search_radii, sensor_indices, is_recent.nonzero()[0]
        )
        overlap_starts = np.maximum(*tracks.start_times[pairs])
        overlap_ends = np.minimum(*tracks.end_times[pairs])
        has_overlap = overlap_starts <= overlap_ends
        pairs = pairs.compress(has_overlap, axis=1)
        overlap_starts = overlap_starts[has_overlap]
        overlap_ends = overlap_ends[has_overlap]

        # For each pair, the mean offset in three intervals: newest, recent and old.
        times = overlap_ends[:, None, None] - np.array(config.comparison_ages)
        times = np.maximum(times, overlap_starts[:, None, None])
        first_positions, second_positions = tracks.interpolate(pairs[..., None, None], times)
        offsets = _average_vectors(first_positions - second_positions)
        residuals = compute_norm(offsets) / compute_gate_radii(tracks, pairs, config)[:, None]
        recent_residuals = np.maximum(residuals[:, 0], residuals[:, 1])

        is_match = recent_residuals < 1
        is_switch = is_match & (residuals[:, 2] > config.id_switch_residual)
        biases = np.where(is_switch[:, None], offsets[:, 0], _average_vectors(offsets))
        biases[overlap_ends - overlap_starts <= config.min_bias_overlap] = 0.0
        best_first = np.argsort(recent_residuals, kind="stable")[: np.count_nonzero(is_match)]
        self.pairs = pairs.take(best_first, axis=1)
        self.biases = biases.take(best_first, axis=0)
        switch_times = overlap_ends[is_switch] - config.comparison_ages[1][-1]
        self.id_switches = list(
            zip(*pairs[:, is_switch].tolist(), switch_times.tolist(), strict=True)
        )

        is_compatible = (recent_residuals < config.max_group_residual).tolist()
        sorted_pairs = zip(np.minimum(*pairs).tolist(), np.maximum(*pairs).tolist(), strict=True)
        self._compatibility = dict(zip(sorted_pairs, is_compatible, strict=True))
        self._sensor_indices = sensor_indices.tolist()
        self._positions = positions.tolist()
        self._search_radii = np.where(is_recent, search_radii, -np.inf).tolist()

    def can_be_one_person(self, first: int, second: int) -> bool:
        """Whether the tracks `first` and `second`, which overlap in time, can be one person."""
        is_compatible = self._compatibility.get(
            (first, second) if first < second else (second, first)
        )
        if is_compatible is not None:
            return is_compatible
        # Each track is compared with only its nearest few. With many sensors, that leaves out
        # most pairs of one person's tracks, and their current distance decides.
        if self._sensor_indices[first] == self._sensor_indices[second]:
            return False
        distance = math.dist(self._positions[first], self._positions[second])
        return distance < self._search_radii[first] + self._search_radii[second]


def _average_vectors(vectors: Floats) -> Floats:
    """Return (..., 2) the mean of `vectors` (..., K, 2). This is faster than `np.mean`."""
    return np.einsum("...kd->...d", vectors) / vectors.shape[-2]


def _find_candidate_pairs(
    positions: Floats, search_radii: Floats, sensor_indices: Ints, track_indices: Ints
) -> Ints:
    """Return (2, P) pairs of tracks whose search circles overlap, the lower sensor index first.

    Args:
        positions: (N, 2) the centres of the circles.
        search_radii: (N,) their radii.
        sensor_indices: (N,) each track's sensor.
        track_indices: The tracks to consider.
    """
    sensors = sensor_indices[track_indices]
    max_distance = 2 * float(search_radii[track_indices].max(initial=0.0))
    pair_arrays: list[Ints] = [np.empty((2, 0), np.intp)]
    for sensor in sorted(set(sensors.tolist()))[:-1]:
        own_tracks = track_indices[sensors == sensor]
        later_tracks = track_indices[sensors > sensor]
        own_indices, later_indices, distances = find_nearby_pairs(
            positions.take(own_tracks, axis=0), positions.take(later_tracks, axis=0), max_distance
        )
        pairs = np.array([own_tracks[own_indices], later_tracks[later_indices]])
        pair_arrays.append(pairs.compress(distances < np.add(*search_radii[pairs]), axis=1))
    return np.concatenate(pair_arrays, axis=1)
