"""Groups of tracks that are one person each, and the merged samples of each group."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints
from htp_ros.tracking.config import TrackerConfig
from htp_ros.tracking.outliers import remove_outliers
from htp_ros.tracking.track_samples import TrackSamples


class TrackGroups(NamedTuple):
    """N tracks as fewer people."""

    group_indices: Ints  # (N,) for the tracks of one person, the index of one of them
    offsets: Floats  # (N, 2) added to each track, so that its sensor's bias is not taken for motion
    valid_from_times: Floats  # (N,) seconds; a track's earlier samples were another person's
    is_stitched: bool  # whether any track continues another


class GroupBuilder:
    """Joins pairs of tracks, unless that would put two different people in one group.

    Args:
        tracks: The tracks, each of which starts as its own group.
        can_be_one_person: Whether two tracks that overlap in time can be one person.
    """

    def __init__(self, tracks: TrackSamples, can_be_one_person: Callable[[int, int], bool]) -> None:
        self._tracks = tracks
        self._can_be_one_person = can_be_one_person
        self._start_times = tracks.start_times.tolist()
        self._end_times = tracks.end_times.tolist()
        # For each track that has been joined, its group. The members of a group share one list.
        self._groups: dict[int, list[int]] = {}
        self._offsets_x = [0.0] * tracks.track_count
        self._offsets_y = [0.0] * tracks.track_count

    def join_pairs(self, pairs: Ints, biases: Floats) -> bool:
        """Join the groups of each pair in turn, where possible. Return whether any were joined.

        Args:
            pairs: (2, P) track indices, the best pair first.
            biases: (P, 2) the first track's position minus the second's, in metres.
        """
        has_joined = False
        for first, second, bias in zip(*pairs.tolist(), biases.tolist(), strict=True):
            first_group = self._groups.get(first, [first])
            second_group = self._groups.get(second, [second])
            if first_group is second_group or not self._can_join(first_group, second_group):
                continue
            shift_x = bias[0] + self._offsets_x[first] - self._offsets_x[second]
            shift_y = bias[1] + self._offsets_y[first] - self._offsets_y[second]
            for track in second_group:
                self._offsets_x[track] += shift_x
                self._offsets_y[track] += shift_y
            group = first_group + second_group
            self._groups.update(dict.fromkeys(group, group))
            has_joined = True
        return has_joined

    def is_same_group(self, first: int, second: int) -> bool:
        """Whether the tracks `first` and `second` have been joined."""
        return second in self._groups.get(first, ())

    def compute_offsets(self, weight_decay_rate: float) -> tuple[Ints, Floats]:
        """Return (N,) each track's group index, and (N, 2) its offset to the group's position.

        The offsets put each person midway between the sensors that currently observe them: a
        track's weight decays at `weight_decay_rate` (1/s) after its last sample.
        """
        group_indices = np.arange(self._tracks.track_count)
        group_indices[list(self._groups)] = [group[0] for group in self._groups.values()]
        weights = np.exp(weight_decay_rate * self._tracks.end_times)
        weights /= np.bincount(group_indices, weights)[group_indices]
        offsets = np.array([self._offsets_x, self._offsets_y])
        for axis_offsets in offsets:
            axis_offsets -= np.bincount(group_indices, weights * axis_offsets)[group_indices]
        return group_indices, offsets.T

    def _can_join(self, first_group: Iterable[int], second_group: Iterable[int]) -> bool:
        for first in first_group:
            for second in second_group:
                is_disjoint = (
                    self._end_times[first] < self._start_times[second]
                    or self._end_times[second] < self._start_times[first]
                )
                if not is_disjoint and not self._can_be_one_person(first, second):
                    return False
        return True


def merge_group_samples(
    tracks: TrackSamples,
    groups: TrackGroups,
    person_indices: Ints,
    sensor_indices: Ints,
    is_coasting: Bools | None,
    config: TrackerConfig,
) -> TrackSamples:
    """Return one track for each person, with the aligned samples of all their tracks.

    Args:
        tracks: N tracks.
        groups: Their groups.
        person_indices: (N,) each track's index in the result; -1 to leave it out.
        sensor_indices: (N,) orders simultaneous samples, independently of their arrival.
        is_coasting: (N,) tracks with only coasted samples, used only if their group has no other.
        config: The gate on the step between stitched tracks.
    """
    is_used = person_indices >= 0
    if is_coasting is not None:
        observed_counts = np.bincount(groups.group_indices, ~is_coasting)[groups.group_indices]
        is_used &= ~is_coasting | (observed_counts == 0)
    is_valid = tracks.times >= groups.valid_from_times[tracks.track_indices]
    rows = (is_used[tracks.track_indices] & is_valid).nonzero()[0]
    row_tracks = tracks.track_indices[rows]
    order = np.lexsort((sensor_indices[row_tracks], tracks.times[rows], person_indices[row_tracks]))
    rows = rows[order]
    row_tracks = row_tracks[order]
    positions = tracks.positions.take(rows, axis=0) + groups.offsets.take(row_tracks, axis=0)
    people = TrackSamples(
        person_indices[row_tracks], tracks.times[rows], positions, int(person_indices.max()) + 1
    )
    if not groups.is_stitched:
        return people
    # A jump from one track to the next must not be taken for the person's velocity.
    cleaned = remove_outliers(people, config, confirm_jumps=False)
    return people if cleaned is None else cleaned.samples
