"""The map of one floor, in the layout of a `nav_msgs/OccupancyGrid`."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from htp_ros.core.arrays import Bools, Floats, to_complex
from htp_ros.core.errors import InputError
from htp_ros.core.geometry import Pose, compose_poses, transform_points, validate_pose

MAX_CELLS = 100_000_000  # 500 m square at 5 cm
MIN_RESOLUTION = 0.001  # metres per cell
MAX_RESOLUTION = 2.0  # metres per cell

UNKNOWN_CELL = -1
FREE_CELL = 0
OCCUPIED_CELL = 100
WALL_THRESHOLD = 65  # map_server's usual occupied_thresh; an unknown cell is not a wall

MAX_WALL_TRUST = 0.9  # below 1, because any door may have been opened since the map was made
# Fraction of observed steps that cross the map's walls, above which the walls constrain no path.
MAX_WALL_CROSSING_RATE = 0.02

_MAX_CROSSING_SAMPLES = 400  # per segment; a segment that needs more is a tracking fault
_SEGMENTS_PER_BLOCK = 512  # sampled at once, which bounds the memory
_CLEARING_SAMPLES = 25  # per step


@dataclass(frozen=True, eq=False)
class OccupancyMap:
    """An occupancy grid. All points are in metres, in the frame in which `origin` is given."""

    cells: NDArray[np.int8]  # (rows, columns), row 0 at the origin; 0 to 100, or -1 for unknown
    resolution: float  # metres per cell
    origin: Pose  # of the outer corner of cell (0, 0)
    wall_crossing_rate: float = 0.0  # fraction of recent steps through its walls; ignored by ==

    @classmethod
    def from_cells(cls, cells: ArrayLike, resolution: float, origin: ArrayLike) -> "OccupancyMap":
        """Validate a map and copy its cells.

        Args:
            cells: (rows, columns) occupancy from 0 to 100, or -1 for unknown.
            resolution: Side of a cell, in metres.
            origin: (x, y, yaw) of the outer corner of cell (0, 0).

        Raises:
            InputError: An argument is malformed, or the map has more than MAX_CELLS cells.
        """
        grid = np.asarray(cells)
        if grid.ndim != 2 or not grid.size or grid.dtype.kind not in "iuf":
            raise InputError(
                f"a map's cells must be numbers of shape (rows, columns), not {grid.dtype} of "
                f"shape {grid.shape}"
            )
        if grid.size > MAX_CELLS:
            raise InputError(f"the map has {grid.size:,} cells; the limit is {MAX_CELLS:,}")
        if not MIN_RESOLUTION <= resolution <= MAX_RESOLUTION:
            raise InputError(
                f"a map's resolution must be from {MIN_RESOLUTION} to {MAX_RESOLUTION:g} metres "
                f"per cell, not {resolution}"
            )
        min_value = grid.min()
        max_value = grid.max()
        if not UNKNOWN_CELL <= min_value <= max_value <= OCCUPIED_CELL:
            raise InputError(
                "a map's cells must be from 0 to 100, or -1 for unknown, "
                f"not from {min_value} to {max_value}"
            )
        return cls(grid.astype(np.int8), float(resolution), validate_pose("a map's origin", origin))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, OccupancyMap)
            and self.resolution == other.resolution
            and self.origin == other.origin
            and (self.cells is other.cells or np.array_equal(self.cells, other.cells))
        )

    @property
    def is_trusted(self) -> bool:
        """Whether people cross the walls so rarely that forecast paths are kept out of them."""
        return self.wall_crossing_rate <= MAX_WALL_CROSSING_RATE

    @property
    def wall_trust(self) -> float:
        """The probability that a wall of this map stops a person; above 0 and below 1.

        It is MAX_WALL_TRUST if no step has crossed a wall, and half that at MAX_WALL_CROSSING_RATE.
        """
        return MAX_WALL_TRUST / (1 + (self.wall_crossing_rate / MAX_WALL_CROSSING_RATE) ** 2)

    def transform(self, pose: Pose) -> "OccupancyMap":
        """Return the map in another frame, in which its current frame has this `pose`."""
        origin = compose_poses(pose, self.origin)
        return OccupancyMap(self.cells, self.resolution, origin, self.wall_crossing_rate)

    def downsample(self, cell_size: float) -> "OccupancyMap":
        """Return a coarser map in which each cell is the maximum of the cells that it covers.

        The new resolution is the multiple of `resolution` nearest to `cell_size`, in metres.
        """
        factor = max(round(cell_size / self.resolution), 1)
        cells = self.cells
        # One axis at a time, by strided slices: a reshape would need padding, and is slower.
        for _ in range(2):
            pooled = cells[::factor].copy(order="K")
            for offset in range(1, factor):
                rows = cells[offset::factor]
                np.maximum(pooled[: len(rows)], rows, out=pooled[: len(rows)])
            cells = pooled.T
        return replace(self, cells=cells, resolution=factor * self.resolution)

    def get_occupancy(self, points: Floats) -> NDArray[np.int8]:
        """Return the (...) cell values at (..., 2) `points`; UNKNOWN_CELL outside the map."""
        columns, rows = np.moveaxis(self._to_cell_coordinates(points), -1, 0)
        row_count, column_count = self.cells.shape
        is_inside = (columns >= 0) & (rows >= 0) & (columns < column_count) & (rows < row_count)
        values = np.full(is_inside.shape, UNKNOWN_CELL, dtype=np.int8)
        row_indices = rows[is_inside].astype(np.intp)
        column_indices = columns[is_inside].astype(np.intp)
        values[is_inside] = self.cells[row_indices, column_indices]
        return values

    def is_wall(self, points: Floats) -> Bools:
        """Return (...) whether each of (..., 2) `points` is in a wall; False outside the map."""
        return self.get_occupancy(points) >= WALL_THRESHOLD

    def is_crossed_by(self, paths: Floats) -> Bools:
        """Return (...) whether each of (..., P, 2) polylines, `paths`, touches a wall.

        A segment with a NaN end touches nothing.
        """
        points = to_complex(self._to_cell_coordinates(paths))
        starts = points[..., :-1].ravel()
        displacements = points[..., 1:].ravel() - starts
        is_crossed = np.zeros(len(starts), dtype=bool)
        finite_rows = np.flatnonzero(np.isfinite(displacements))
        for first in range(0, len(finite_rows), _SEGMENTS_PER_BLOCK):
            rows = finite_rows[first : first + _SEGMENTS_PER_BLOCK]
            is_crossed[rows] = self._detect_crossings(starts[rows], displacements[rows])
        return np.asarray(is_crossed.reshape(points[..., 1:].shape).any(axis=-1))

    def clear_walls_along(self, steps: Floats, radius: float) -> "OccupancyMap":
        """Return the map with an opening wherever a step passes through a wall.

        Args:
            steps: (S, 2, 2) start and end points.
            radius: Half the side of the square that is cleared around a crossing, in metres.
        """
        fractions = np.linspace(0, 1, _CLEARING_SAMPLES)[:, None, None]
        samples = steps[:, 0] + (steps[:, 1] - steps[:, 0]) * fractions
        samples_in_walls = samples[self.is_wall(samples)]
        if not len(samples_in_walls):
            return self
        cells = self.cells.copy()
        radius_cells = int(radius / self.resolution)
        crossed_cells = np.unique(self._to_cell_coordinates(samples_in_walls).astype(int), axis=0)
        for column, row in crossed_cells.tolist():
            rows = slice(max(row - radius_cells, 0), row + radius_cells + 1)
            columns = slice(max(column - radius_cells, 0), column + radius_cells + 1)
            cells[rows, columns] = FREE_CELL
        return replace(self, cells=cells)

    def get_cell_centers(self, rows: ArrayLike, columns: ArrayLike) -> Floats:
        """Return the (M, 2) centres of the cells with (M,) indices `rows` and `columns`."""
        cell_coordinates = np.stack([columns, rows], axis=1) + 0.5
        return transform_points(cell_coordinates * self.resolution, self.origin)

    def get_wall_points(self, low: ArrayLike, high: ArrayLike) -> Floats:
        """Return the (M, 2) centres of the wall cells between the box corners `low` and `high`."""
        box = np.array([low, high], dtype=float)
        box_corners = np.array([[x, y] for x in box[:, 0] for y in box[:, 1]])
        corner_cells = np.maximum(self._to_cell_coordinates(box_corners), 0).astype(int)
        first_column, first_row = corner_cells.min(axis=0)
        last_column, last_row = corner_cells.max(axis=0)
        cells = self.cells[first_row : last_row + 1, first_column : last_column + 1]
        # NumPy is several times slower at a 2-D `nonzero`, and along an axis of length 2.
        rows, columns = np.divmod(np.flatnonzero(cells >= WALL_THRESHOLD), cells.shape[1])
        points = self.get_cell_centers(rows + first_row, columns + first_column)
        x, y = points.T
        (min_x, min_y), (max_x, max_y) = box.tolist()
        return points.compress((x >= min_x) & (x <= max_x) & (y >= min_y) & (y <= max_y), axis=0)

    def _detect_crossings(self, starts: np.ndarray, displacements: np.ndarray) -> Bools:
        """Return (S,) whether each segment has a sample in a wall. Samples are half a cell apart.

        `starts` and `displacements` are (S,) finite numbers, column + i * row.
        """
        sample_counts = np.minimum(np.maximum(2 * abs(displacements), 1), _MAX_CROSSING_SAMPLES)
        sample_indices = np.arange(math.ceil(sample_counts.max()) + 1)[:, None]
        fractions = np.minimum(sample_indices / sample_counts, 1)
        columns = starts.real + fractions * displacements.real
        rows = starts.imag + fractions * displacements.imag
        row_count, column_count = self.cells.shape
        is_inside = (columns >= 0) & (rows >= 0) & (columns < column_count) & (rows < row_count)
        values = self.cells[rows[is_inside].astype(np.intp), columns[is_inside].astype(np.intp)]
        is_wall = np.zeros(is_inside.shape, dtype=bool)
        is_wall[is_inside] = values >= WALL_THRESHOLD
        return np.asarray(is_wall.any(axis=0))

    def _to_cell_coordinates(self, points: Floats) -> Floats:
        """Convert (..., 2) points to (..., 2) fractional column and row."""
        offsets = points - self.origin[:2]
        return transform_points(offsets, (0.0, 0.0, -self.origin[2])) / self.resolution
