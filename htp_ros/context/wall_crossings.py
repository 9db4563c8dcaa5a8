"""The record of people's steps through the walls of one floor's map."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.geometry import Pose, get_cell_ids, transform_points

MAX_DOOR_STEPS = 4096
_MAX_DOOR_STEPS_PER_UPDATE = 16
_DOOR_CELL_SIZE = 0.2  # m; steps whose midpoints share such a cell are redundant

_RATE_DECAY_COUNT = 2000  # steps, after which a step's weight in the crossing rate is 1 / e
_RATE_PRIOR_COUNT = 50  # steps that are assumed not to cross, since a few prove little
_MAX_RATE_RECORDS = 2000  # kept for queries about earlier stamps


class StoredCrossings(NamedTuple):
    """The part of a `CrossingHistory` that is saved. It contains no stamps."""

    door_steps: Floats  # (S, 2, 2) start and end points of steps through a wall
    crossing_count: float  # decayed number of steps through a wall
    step_count: float  # decayed number of all walking steps


NO_CROSSINGS = StoredCrossings(np.empty((0, 2, 2)), 0.0, 0.0)


class _RateRecord(NamedTuple):
    stamp: float
    crossing_count: float
    step_count: float


_NO_STEPS = _RateRecord(-math.inf, 0.0, 0.0)


class CrossingHistory:
    """Where people crossed walls ("doors"), and how often. Metres, in the map frame.

    It is independent of the map's cells, so it outlives an update of the map.
    """

    def __init__(self) -> None:
        self._door_steps = NO_CROSSINGS.door_steps
        self._door_stamps: Floats = np.empty(0)  # -inf means "before any stamp"
        self._rate_records = deque([_NO_STEPS], maxlen=_MAX_RATE_RECORDS)

    @property
    def door_step_count(self) -> int:
        """The number of stored steps through walls."""
        return len(self._door_stamps)

    def add(self, crossing_steps: Floats, step_count: int, stamp: float) -> None:
        """Record that (S, 2, 2) `crossing_steps`, of `step_count` at `stamp`, crossed a wall."""
        previous = self._rate_records[-1]
        decay = math.exp(-step_count / _RATE_DECAY_COUNT)
        self._rate_records.append(
            _RateRecord(
                stamp,
                crossing_count=previous.crossing_count * decay + len(crossing_steps),
                step_count=previous.step_count * decay + step_count,
            )
        )
        if len(crossing_steps):
            self._add_door_steps(crossing_steps[:_MAX_DOOR_STEPS_PER_UPDATE], stamp)

    def get_crossing_rate(self, stamp: float) -> float:
        """Return the fraction of recent steps, up to `stamp`, that crossed a wall."""
        for record in reversed(self._rate_records):
            if record.stamp <= stamp:
                break
        return record.crossing_count / (record.step_count + _RATE_PRIOR_COUNT)

    def get_door_steps(self, end_stamp: float, start_stamp: float | None = None) -> Floats:
        """Return the (S, 2, 2) steps through walls up to `end_stamp`, and after `start_stamp`."""
        is_selected = self._door_stamps <= end_stamp
        if start_stamp is not None:
            is_selected &= self._door_stamps > start_stamp
        return self._door_steps[is_selected]

    def rewind(self, stamp: float) -> None:
        """Restore the crossing rate of `stamp`. Later doors are kept, with their stamps."""
        while self._rate_records and self._rate_records[-1].stamp > stamp:
            self._rate_records.pop()
        if not self._rate_records:
            self._rate_records.append(_NO_STEPS)

    def clear_timestamps(self) -> None:
        """Treat all that is recorded as having happened before any stamp."""
        self._door_stamps = np.full(self.door_step_count, -math.inf)
        latest = self._rate_records[-1]
        self._set_initial_rate(latest.crossing_count, latest.step_count)

    def transform(self, pose: Pose) -> None:
        """Move the doors to another frame, in which their current frame has this `pose`."""
        self._door_steps = transform_points(self._door_steps, pose)

    def export(self) -> StoredCrossings:
        """Return all doors and the latest crossing rate, for saving."""
        latest = self._rate_records[-1]
        return StoredCrossings(self._door_steps, latest.crossing_count, latest.step_count)

    def merge(self, crossings: StoredCrossings) -> None:
        """Add the new doors of `crossings`, and take its rate if that is based on more steps."""
        is_new = ~np.isin(_get_door_cells(crossings.door_steps), _get_door_cells(self._door_steps))
        self._add_door_steps(crossings.door_steps[is_new], -math.inf)
        if crossings.step_count > self._rate_records[-1].step_count:
            self._set_initial_rate(crossings.crossing_count, crossings.step_count)

    def _set_initial_rate(self, crossing_count: float, step_count: float) -> None:
        self._rate_records.clear()
        self._rate_records.append(_RateRecord(-math.inf, crossing_count, step_count))

    def _add_door_steps(self, steps: Floats, stamp: float) -> None:
        self._door_steps = np.concatenate([self._door_steps, steps])
        self._door_stamps = np.append(self._door_stamps, np.full(len(steps), stamp))
        if self.door_step_count > MAX_DOOR_STEPS:
            # Keep the newest step of each cell, so that a busy door does not displace a quiet one.
            cells_newest_first = _get_door_cells(self._door_steps)[::-1]
            _, ages = np.unique(cells_newest_first, return_index=True)
            kept_ages = np.sort(ages)[: MAX_DOOR_STEPS * 3 // 4]
            rows = self.door_step_count - 1 - kept_ages[::-1]
            self._door_steps = self._door_steps[rows]
            self._door_stamps = self._door_stamps[rows]


def _get_door_cells(steps: Floats) -> Ints:
    """Return (S,) numbers that are equal for (S, 2, 2) `steps` whose midpoints share a cell."""
    return get_cell_ids(steps.mean(axis=1), _DOOR_CELL_SIZE)
