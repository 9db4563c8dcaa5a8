"""A table that keeps its rows in stamp order, whatever order they are inserted in."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from htp_ros.core.arrays import Bools
from htp_ros.tracking.config import STAMP_TOLERANCE

Rows = dict[str, NDArray[Any]]  # arrays of equal length, by column name

# Capacities, as multiples of the rows that are needed.
_GROWTH_FACTOR = 1.3
_MIN_SPARE_FACTOR = 1.1
_MAX_SPARE_FACTOR = 4.0


class RowBuffer:
    """A `stamp` column and other named columns, in arrays with spare capacity.

    Args:
        max_rows: Beyond this number, the oldest rows are dropped.
        empty_columns: For each other column, an array with no rows that gives its dtype and shape.
    """

    def __init__(self, max_rows: int, **empty_columns: NDArray[Any]) -> None:
        self.newest_stamp = -np.inf  # an upper bound on the stamps of all rows
        self._max_rows = max_rows
        self._columns: Rows = {"stamp": np.empty(0), **empty_columns}
        # The rows in use are [_start, _end).
        self._start = 0
        self._end = 0

    def get_rows(self, first_stamp: float = -np.inf, last_stamp: float = np.inf) -> Rows:
        """Return views of the rows from `first_stamp` to `last_stamp`, both included."""
        start, end = self._find_range(first_stamp, last_stamp)
        return {name: column[start:end] for name, column in self._columns.items()}

    def insert(self, stamp: float, row_count: int, **values: Any) -> None:
        """Add `row_count` rows after any others of this `stamp`, with `values` for each column."""
        if self._end + row_count > len(self._columns["stamp"]):
            self._ensure_capacity(row_count)
        values["stamp"] = stamp
        index = self._find_index(stamp + STAMP_TOLERANCE)
        for name, column in self._columns.items():
            if index < self._end:
                column[index + row_count : self._end + row_count] = column[index : self._end]
            column[index : index + row_count] = values[name]
        self._end += row_count
        self._start = max(self._start, self._end - self._max_rows)
        self.newest_stamp = max(self.newest_stamp, stamp)

    def remove(self, stamp: float, mask: Bools) -> None:
        """Remove the rows of `get_rows(stamp, stamp)` for which `mask` is true."""
        start, end = self._find_range(stamp, stamp)
        is_kept = np.append(~mask, np.ones(self._end - end, dtype=bool))
        new_end = start + int(np.count_nonzero(is_kept))
        for column in self._columns.values():
            column[start:new_end] = column[start : self._end].compress(is_kept, axis=0)
        self._end = new_end

    def trim(self, first_stamp: float = -np.inf, last_stamp: float = np.inf) -> None:
        """Drop the rows before `first_stamp` and after `last_stamp`."""
        self._start, self._end = self._find_range(first_stamp, last_stamp)

    def _find_range(self, first_stamp: float, last_stamp: float) -> tuple[int, int]:
        start = self._find_index(first_stamp - STAMP_TOLERANCE)
        end = self._find_index(last_stamp + STAMP_TOLERANCE)
        return start, end

    def _find_index(self, stamp: float) -> int:
        """Return the array index of the first row at or after `stamp`."""
        if stamp > self.newest_stamp:
            return self._end
        stamps = self._columns["stamp"][self._start : self._end]
        return self._start + int(stamps.searchsorted(stamp))

    def _ensure_capacity(self, added_row_count: int) -> None:
        """Move the rows to the start of the arrays, which are replaced if they do not fit well."""
        row_count = self._end - self._start
        needed_count = row_count + added_row_count
        capacity = len(self._columns["stamp"])
        # Reuse keeps the peak memory low: the allocator does not give freed arrays back.
        is_reused = _MIN_SPARE_FACTOR * needed_count <= capacity <= _MAX_SPARE_FACTOR * needed_count
        new_capacity = math.ceil(_GROWTH_FACTOR * needed_count)
        for name, column in self._columns.items():
            if not is_reused:
                self._columns[name] = np.empty((new_capacity, *column.shape[1:]), column.dtype)
            # NumPy copies overlapping ranges without a temporary only if they are flat.
            self._columns[name][:row_count].ravel()[:] = column[self._start : self._end].ravel()
        self._start = 0
        self._end = row_count
