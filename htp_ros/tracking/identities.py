"""Keys and ids that stay with a person while the tracks behind them start and end."""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints
from htp_ros.tracking.id_collisions import BranchPositions
from htp_ros.tracking.registry import TrackName, TrackRegistry

_ESTABLISHED_START_TIME = -3.0  # s; tracks that start earlier have equal priority for an id
_MAX_SNAPSHOTS = 1000


class GroupedTracks(NamedTuple):
    """What the identities at one stamp depend on, for N tracks."""

    keys: Ints  # (N,)
    names: list[TrackName]
    group_indices: Ints  # (N,) equal for the tracks of one person
    is_present: Bools  # (N,) whether that person is forecast
    start_times: Floats  # (N,) seconds from the last message
    is_single_sensor: bool


class _Identity(NamedTuple):
    key: int
    id: str
    created_stamp: float
    source_track_key: int  # the track for which it was created


class _Snapshot(NamedTuple):
    stamp: float  # from which it applies
    identities: dict[int, _Identity]  # by track key


class IdentityLog:
    """Records which person each track belonged to, so that later stamps inherit their ids.

    Args:
        registry: The source of new keys.
        retention: Seconds before the newest commit for which identities can be looked up.

    Attributes:
        committed_stamp: The stamp of the newest commit.
        branch_positions: The branches of the tracks that were split at that commit.
    """

    def __init__(self, registry: TrackRegistry, retention: float) -> None:
        self.committed_stamp = -math.inf
        self.branch_positions: BranchPositions = {}
        self._registry = registry
        self._retention = retention
        self._snapshots: deque[_Snapshot] = deque(maxlen=_MAX_SNAPSHOTS)
        # The input and the result of the newest snapshot. Most stamps have the same input.
        self._cached_signature: tuple[bytes, bytes, bytes, bool] | None = None
        self._cached_result: tuple[Ints, list[str]] = (np.empty(0, np.intp), [])

    def assign_identities(
        self, tracks: GroupedTracks, stamp: float, commit_stamp: float | None
    ) -> tuple[Ints, list[str]]:
        """Return (N,) the key and the id of each track's person.

        Args:
            tracks: The tracks at `stamp`.
            stamp: Identities are inherited from the last commit up to this stamp.
            commit_stamp: The stamp from which the result is inherited; None to record nothing.
        """
        signature = (
            tracks.keys.tobytes(),
            tracks.group_indices.tobytes(),
            tracks.is_present.tobytes(),
            tracks.is_single_sensor,
        )
        if commit_stamp is not None:
            self.committed_stamp = commit_stamp
        if signature == self._cached_signature and stamp >= self._snapshots[-1].stamp:
            return self._cached_result

        identities = self._resolve_identities(tracks, stamp)
        keys = np.array([identity.key for identity in identities], np.intp)
        ids = [identity.id for identity in identities]
        if commit_stamp is not None:
            self._cached_signature = signature
            self._cached_result = (keys, ids)
            identity_by_key = dict(zip(tracks.keys.tolist(), identities, strict=True))
            self._snapshots.append(_Snapshot(commit_stamp, identity_by_key))
            oldest_stamp = commit_stamp - self._retention
            while len(self._snapshots) > 1 and self._snapshots[1].stamp < oldest_stamp:
                self._snapshots.popleft()
        return keys, ids

    def rollback_to(self, stamp: float) -> None:
        """Remove the commits after `stamp`."""
        self.committed_stamp = min(self.committed_stamp, stamp)
        self._cached_signature = None
        while self._snapshots and self._snapshots[-1].stamp > stamp:
            self._snapshots.pop()

    def _get_committed_identities(self, stamp: float) -> dict[int, _Identity]:
        for snapshot in reversed(self._snapshots):
            if snapshot.stamp <= stamp:
                return snapshot.identities
        return {}

    def _resolve_identities(self, tracks: GroupedTracks, stamp: float) -> list[_Identity]:
        """Return each track's identity: one for each group, with no key or id used twice."""
        track_keys = tracks.keys.tolist()
        groups = tracks.group_indices.tolist()
        committed = self._get_committed_identities(stamp)
        previous_identities = [committed.get(key) for key in track_keys]
        order = _sort_by_id_priority(tracks, previous_identities)
        sensor_ids = _get_sensor_ids(tracks) if tracks.is_single_sensor else {}

        identity_by_group: dict[int, _Identity] = {}
        used_keys: set[int] = set()
        used_ids = set(sensor_ids.values())

        def add_identity(track: int, identity: _Identity) -> None:
            """Give `identity` to the group of `track`, with another id if its own is not free."""
            person_id = sensor_ids.get(groups[track], identity.id)
            if groups[track] not in sensor_ids and (not person_id or person_id in used_ids):
                candidates = _generate_ids(tracks.names[track])
                person_id = next(itertools.filterfalse(used_ids.__contains__, candidates))
            if person_id != identity.id:
                identity = identity._replace(id=person_id)
            identity_by_group[groups[track]] = identity
            used_keys.add(identity.key)
            used_ids.add(person_id)

        for track in order:
            previous = previous_identities[track]
            if (
                previous
                and groups[track] not in identity_by_group
                and previous.key not in used_keys
            ):
                add_identity(track, previous)
        for track in order:
            if groups[track] not in identity_by_group:
                track_key = track_keys[track]
                key = self._registry.allocate_key() if track_key in used_keys else track_key
                add_identity(track, _Identity(key, "", stamp, track_key))
        return [identity_by_group[group] for group in groups]


def _sort_by_id_priority(
    tracks: GroupedTracks, previous_identities: list[_Identity | None]
) -> list[int]:
    """Return the track indices in the order in which they may take an identity.

    Present people come first, then tracks with a previous identity, then longer histories, then
    older identities. Names break ties, because keys depend on the order of arrival.
    """
    keys = tracks.keys.tolist()
    is_absent = (~tracks.is_present).tolist()
    start_times = np.maximum(tracks.start_times, _ESTABLISHED_START_TIME).tolist()

    def get_sort_key(track: int) -> tuple[object, ...]:
        identity = previous_identities[track]
        seniority: tuple[object, ...] = ()
        if identity is not None:
            is_inherited = identity.source_track_key != keys[track]
            seniority = (identity.created_stamp, identity.id, is_inherited)
        name = _format_name(tracks.names[track])
        return is_absent[track], identity is None, start_times[track], seniority, name

    return sorted(range(len(keys)), key=get_sort_key)


def _get_sensor_ids(tracks: GroupedTracks) -> dict[int, str]:
    """Return, by group index, the sensor's own id of the group's newest track that has one."""
    candidates = [
        (start_time, _format_name(name), group, name.label)
        for start_time, name, group in zip(
            tracks.start_times.tolist(), tracks.names, tracks.group_indices.tolist(), strict=True
        )
        if isinstance(name.label, str) and not name.branch
    ]
    return {group: label for _, _, group, label in sorted(candidates)}


def _format_name(name: TrackName) -> str:
    """Return a sort key for `name`, whose label can be a string or a number."""
    return repr(tuple(name))


def _generate_ids(name: TrackName) -> Iterator[str]:
    """Yield the ids that the track `name` can have, the preferred one first."""
    suffix = f"~{name.branch + 1}" if name.branch else ""
    if isinstance(name.label, str):
        yield f"{name.label}{suffix}"
        qualified_id = f"{name.sensor}/{name.label}{suffix}"
    else:
        qualified_id = f"{name.sensor}~{name.label}{suffix}"
    yield qualified_id
    for number in itertools.count(2):
        yield f"{qualified_id}~{number}"
