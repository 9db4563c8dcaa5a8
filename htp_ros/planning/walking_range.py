"""Which points near a person are within a given walking distance, around the map's walls."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from htp_ros.core.arrays import Bools, Floats, compute_norm
from htp_ros.core.geometry import compose_poses, invert_pose, transform_points
from htp_ros.core.occupancy_map import WALL_THRESHOLD, OccupancyMap

CELL_SIZE = 0.2  # metres; small enough that a door has free cells
WINDOW_CELLS = 64  # side of the square that is searched for each person; a row is one uint64
MAX_WINDOW_SHIFT = WINDOW_CELLS // 2 - 4  # cells between a person and the centre of their window
MAX_SEARCH_STEPS = 32  # of two cells each; a longer walk counts as this long

Bits = NDArray[np.uint64]
_ONE = np.uint64(1)


def crop_walls(occupancy_map: OccupancyMap, positions: Floats) -> OccupancyMap | None:
    """Return the part of a map that `WalkingRange` reads, at about CELL_SIZE.

    Cell boundaries do not depend on `positions`, so cropping the result again changes no cell.

    Args:
        occupancy_map: The walls, in the fixed frame.
        positions: (N, 2) people's positions, in metres. The result is None if none is near the map.
    """
    if not len(positions):
        return None
    factor = max(round(CELL_SIZE / occupancy_map.resolution), 1)
    cell_size = factor * occupancy_map.resolution
    cells = np.floor(transform_points(positions, invert_pose(occupancy_map.origin)) / cell_size)
    map_size = occupancy_map.cells.shape[::-1]
    lower = np.clip(factor * (cells.min(axis=0) - WINDOW_CELLS), 0, map_size).astype(int)
    upper = np.clip(factor * (cells.max(axis=0) + WINDOW_CELLS), 0, map_size).astype(int)
    if (lower >= upper).any():
        return None
    corner_x, corner_y = (lower * occupancy_map.resolution).tolist()
    return OccupancyMap(
        occupancy_map.cells[lower[1] : upper[1], lower[0] : upper[0]],
        occupancy_map.resolution,
        compose_poses(occupancy_map.origin, (corner_x, corner_y, 0.0)),
        occupancy_map.wall_crossing_rate,
    ).downsample(CELL_SIZE)


@dataclass(frozen=True)
class WalkingRange:
    """A breadth-first search from each of N people, in a window of the map around them.

    Distances never much exceed the true walking distance. A wall cell can be entered but not left.
    Points outside the window count as reached.
    """

    to_cells: Floats  # (2, 2) converts an offset in the fixed frame to columns and rows
    cell_size: float  # metres
    start_coordinates: Floats  # (N, 2) each person's fractional column and row in their window
    free_bits: Bits  # (N, rows); bit c is column c
    reached_bits: Bits  # (steps + 1, N, rows)

    @classmethod
    def search(
        cls, walls: OccupancyMap, positions: Floats, centre_offsets: Floats, max_distance: float
    ) -> "WalkingRange":
        """Search the free cells around each person.

        Args:
            walls: From `crop_walls`.
            positions: (N, 2) metres, fixed frame.
            centre_offsets: (N, 2) metres from each person to the middle of the area of interest.
            max_distance: Metres after which the search ends.
        """
        cos = math.cos(walls.origin[2])
        sin = math.sin(walls.origin[2])
        to_cells = np.array([[cos, sin], [-sin, cos]]) / walls.resolution
        # The offset keeps a position on a cell boundary in the same cell in every crop.
        coordinates = (positions - walls.origin[:2]) @ to_cells.T + 1e-6
        shifts = np.rint(centre_offsets @ to_cells.T).clip(-MAX_WINDOW_SHIFT, MAX_WINDOW_SHIFT)
        corners = np.floor(coordinates) + shifts - WINDOW_CELLS // 2
        start_coordinates = coordinates - corners

        free_bits = _get_free_bits(walls, corners)
        columns, rows = start_coordinates.astype(np.intp).T
        start_bits = np.zeros_like(free_bits)
        start_bits[np.arange(len(rows)), rows] = _ONE << columns.astype(np.uint64)
        step_count = min(int(max_distance / walls.resolution / 2) + 1, MAX_SEARCH_STEPS)
        reached_bits = _compute_wavefront(start_bits, free_bits, step_count)
        return cls(
            to_cells,
            walls.resolution,
            start_coordinates.astype(np.float32),
            free_bits,
            _set_window_borders(reached_bits),
        )

    def exclude_walls(self) -> None:
        """Mark the wall cells that border on an unreached cell as not reached, in place.

        The other wall cells are noise or thin obstacles, which displace nobody by much.
        """
        reached = self.reached_bits[-1]
        is_enclosed = (reached << _ONE) & (reached >> _ONE)
        is_enclosed[:, 1:-1] &= reached[:, 2:] & reached[:, :-2]
        kept_bits = _set_window_borders(self.free_bits | is_enclosed)
        np.bitwise_and(self.reached_bits, kept_bits, out=self.reached_bits)

    def find_wall_contacts(self, half_side: float) -> Bools:
        """Return (N,) whether a wall is within `half_side` metres of each person on both axes."""
        offsets = np.array([-half_side, 0, half_side]) / self.cell_size
        columns, rows = (self.start_coordinates.T[..., None] + offsets).astype(np.intp)
        column_mask = np.bitwise_or.reduce(_ONE << columns.astype(np.uint64), axis=1)
        wall_bits = ~np.take_along_axis(self.free_bits, rows, axis=1)
        return np.asarray((wall_bits & column_mask[:, None]).any(axis=1))

    def find_thick_walls(self, directions: Floats, thickness: float) -> Bools:
        """Return (N,) whether the first wall along `directions` (N, 2) is `thickness` m deep."""
        steps = directions @ self.to_cells.T
        steps /= 2 * compute_norm(steps)[:, None] + 1e-12  # of half a cell
        points = self.start_coordinates.T[..., None] + steps.T[..., None] * np.arange(WINDOW_CELLS)
        columns, rows = points.clip(1, WINDOW_CELLS - 2).astype(np.intp)
        words = np.take_along_axis(self.free_bits, rows, axis=1)
        is_wall = (words >> columns.astype(np.uint64)) & _ONE == 0
        is_past_wall = np.logical_or.accumulate(is_wall, axis=1) & ~is_wall
        is_first_wall = is_wall & ~np.logical_or.accumulate(is_past_wall, axis=1)
        return np.asarray(is_first_wall.sum(axis=1) * self.cell_size / 2 >= thickness)

    def contains_points(self, columns: Floats, rows: Floats, distances: Floats) -> Bools:
        """Return (N, ...) whether each person can walk to their points.

        Args:
            columns: (N, ...) float32 offsets from the person along the map's x axis, in cells.
            rows: The same along its y axis.
            distances: The longest walk to each point, in metres; broadcasts against `columns`.
        """
        person_count = len(self.start_coordinates)
        person_shape = (person_count,) + (1,) * (columns.ndim - 1)
        start_columns, start_rows = self.start_coordinates.T.reshape(2, *person_shape)
        # Points outside the window fall on its border, where all bits are set.
        columns = columns + start_columns
        rows = rows + start_rows
        column_indices = columns.clip(0, WINDOW_CELLS - 1, out=columns).astype(np.uint8)
        row_indices = rows.clip(0, WINDOW_CELLS - 1, out=rows).astype(np.int32)
        steps = np.minimum(distances / self.cell_size / 2 + 1, len(self.reached_bits) - 1)
        person_indices = np.arange(person_count, dtype=np.int32).reshape(person_shape)
        row_indices += (steps.astype(np.int32) * person_count + person_indices) * WINDOW_CELLS
        # Bytes, because arrays of 64-bit words for all samples do not fit in the CPU cache.
        row_indices *= WINDOW_CELLS // 8
        row_indices += column_indices >> 3
        values = self.reached_bits.astype("<u8", copy=False).view(np.uint8).take(row_indices)
        return np.asarray(values >> (column_indices & 7) & 1).view(bool)


def _get_free_bits(walls: OccupancyMap, corners: Floats) -> Bits:
    """Return (N, rows) the free cells of the windows whose first cells are `corners` (N, 2)."""
    row_count, column_count = walls.cells.shape
    is_free = np.ones((row_count + 2 * WINDOW_CELLS, column_count + 2 * WINDOW_CELLS), dtype=bool)
    is_free[WINDOW_CELLS:-WINDOW_CELLS, WINDOW_CELLS:-WINDOW_CELLS] = walls.cells < WALL_THRESHOLD
    max_corner = np.array(is_free.shape[::-1]) - WINDOW_CELLS
    columns, rows = (corners + WINDOW_CELLS).clip(0, max_corner).astype(np.intp).T
    windows = sliding_window_view(is_free, (WINDOW_CELLS, WINDOW_CELLS))[rows, columns]
    free_bits = np.packbits(windows, bitorder="little").view("<u8").reshape(-1, WINDOW_CELLS)
    free_bits[:, [0, -1]] = 0  # so that the search never passes from one window into the next
    return free_bits


def _set_window_borders(bits: Bits) -> Bits:
    """Set the bits of the first and last row and column in `bits` (..., rows), and return it."""
    bits |= _ONE | _ONE << np.uint64(WINDOW_CELLS - 1)
    bits[..., [0, -1]] = ~np.uint64(0)
    return bits


def _compute_wavefront(start_bits: Bits, free_bits: Bits, step_count: int) -> Bits:
    """Return (step_count + 1, N, rows) the cells reached after each step.

    A step is one move to the 4 neighbours and one to the 8, which grows an octagon. SciPy's graph
    searches are 10 to 100 times slower here.
    """
    free = free_bits.reshape(-1)
    reached = start_bits.reshape(-1).copy()
    upper_rows = reached[1:]
    lower_rows = reached[:-1]

    def spread_along_rows(frontier: Bits) -> None:
        np.bitwise_or(reached, (frontier + frontier) | (frontier >> _ONE), out=reached)

    def spread_along_columns(frontier: Bits) -> None:
        np.bitwise_or(upper_rows, frontier[:-1], out=upper_rows)
        np.bitwise_or(lower_rows, frontier[1:], out=lower_rows)

    history = np.empty((step_count + 1, *start_bits.shape), np.uint64)
    history[0] = start_bits
    for snapshot in history.reshape(step_count + 1, -1)[1:]:
        frontier = reached & free
        spread_along_rows(frontier)
        spread_along_columns(frontier)
        spread_along_rows(reached & free)
        spread_along_columns(reached & free)
        snapshot[:] = reached
    return history
