"""Integer keys for tracks, so that rows can be sorted and compared as arrays."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Ints
from htp_ros.tracking.sensor_log import TrackLabel

ROBOT_KEY = -1
# When a track is split between people, branch n has the track's key plus n times this.
BRANCH_KEY_STRIDE = 2**48
_MIN_PRUNE_SIZE = 1024  # names


class TrackName(NamedTuple):
    """What identifies a track, independently of the order in which messages arrive."""

    sensor: str
    label: TrackLabel
    branch: int = 0  # above 0 for the further people in a track that is split


class TrackMetadata(NamedTuple):
    """What the keys of N tracks stand for."""

    names: list[TrackName]
    sensors: list[str]  # sorted
    sensor_indices: Ints  # (N,) into `sensors`; -1 for the robot
    is_tracklet: Bools | None  # (N,) whether it is tracked by position; None if none is


class TrackRegistry:
    """Maps track names to keys and back. A key is never reused."""

    def __init__(self) -> None:
        self._names: dict[int, TrackName] = {ROBOT_KEY: TrackName("", "robot")}
        self._keys_by_sensor: dict[str, dict[TrackLabel, int]] = {}
        self._next_key = 0
        self._prune_size = _MIN_PRUNE_SIZE
        self._cached_metadata: tuple[bytes, TrackMetadata] | None = None

    @property
    def needs_pruning(self) -> bool:
        """Whether the number of names has doubled since the last `prune`."""
        return len(self._names) > self._prune_size

    def allocate_key(self) -> int:
        """Return a key that has never been used."""
        self._next_key += 1
        return self._next_key - 1

    def get_keys(self, sensor: str, labels: Sequence[TrackLabel]) -> list[int]:
        """Return the key of each of the `labels` of `sensor`, registering those that are new."""
        keys = self._keys_by_sensor.setdefault(sensor, {})
        for label in itertools.filterfalse(keys.__contains__, labels):
            keys[label] = self.allocate_key()
            self._names[keys[label]] = TrackName(sensor, label)
        return list(map(keys.__getitem__, labels))

    def get_name(self, key: int) -> TrackName:
        """Return the name of the track or branch with this `key`."""
        if key < BRANCH_KEY_STRIDE:
            return self._names[key]
        branch, track_key = divmod(key, BRANCH_KEY_STRIDE)
        return self._names[track_key]._replace(branch=branch)

    def get_metadata(self, keys: Ints) -> TrackMetadata:
        """Return the names and sensors of `keys` (N,), which ascend."""
        if self._cached_metadata and self._cached_metadata[0] == keys.tobytes():
            return self._cached_metadata[1]
        names = list(map(self.get_name, keys.tolist()))
        robot_count = np.count_nonzero(keys == ROBOT_KEY)  # The robot's key sorts first.
        sensors = sorted({name.sensor for name in names[robot_count:]})
        index_by_sensor = {sensor: index for index, sensor in enumerate(sensors)}
        sensor_indices = np.array([index_by_sensor.get(name.sensor, -1) for name in names], np.intp)
        sensor_indices[:robot_count] = -1
        is_tracklet = np.array([isinstance(name.label, int) for name in names], dtype=bool)
        metadata = TrackMetadata(
            names, sensors, sensor_indices, is_tracklet if is_tracklet.any() else None
        )
        self._cached_metadata = (keys.tobytes(), metadata)
        return metadata

    def prune(self, used_keys: Ints) -> None:
        """Drop the names of all tracks but the robot and those in `used_keys`."""
        kept_keys = np.union1d(used_keys, [ROBOT_KEY]).tolist()
        self._names = {key: self._names[key] for key in kept_keys}
        self._keys_by_sensor = {}
        for key, name in self._names.items():
            if key != ROBOT_KEY:
                self._keys_by_sensor.setdefault(name.sensor, {})[name.label] = key
        self._prune_size = 2 * len(self._names) + _MIN_PRUNE_SIZE
