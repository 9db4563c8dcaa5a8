"""Coarse boolean rasters of a map's walls, for ray casting and for path search."""

from dataclasses import dataclass

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints
from htp_ros.core.geometry import Pose
from htp_ros.core.occupancy_map import WALL_THRESHOLD, OccupancyMap


@dataclass(frozen=True)
class WallRaster:
    """A grid in which a cell is a wall if it contains the centre of any wall cell of a map."""

    origin: Pose  # of the outer corner of cell (0, 0), in the frame of the map's origin
    cell_size: float  # metres
    is_wall: Bools  # (rows, columns)

    @classmethod
    def from_map(cls, occupancy_map: OccupancyMap, cell_size: float) -> "WallRaster":
        """Rasterize all of `occupancy_map` along its own axes, at about `cell_size` metres."""
        coarse_map = occupancy_map.downsample(cell_size)
        return cls(coarse_map.origin, coarse_map.resolution, coarse_map.cells >= WALL_THRESHOLD)

    @classmethod
    def from_box(
        cls, occupancy_map: OccupancyMap, corner: Floats, cell_size: float, shape: tuple[int, int]
    ) -> "WallRaster":
        """Rasterize a box along the axes of the frame in which the map's origin is given.

        Args:
            occupancy_map: The walls.
            corner: (2,) smallest x and y of the box, in metres.
            cell_size: Side of a cell, in metres.
            shape: Number of rows (along y) and of columns (along x).
        """
        opposite_corner = corner + cell_size * np.array(shape[::-1])
        wall_points = occupancy_map.get_wall_points(corner, opposite_corner)
        columns, rows = ((wall_points - corner) / cell_size).T
        is_wall = np.zeros(shape, dtype=bool)
        is_wall.reshape(-1)[get_flat_indices(columns, rows, shape)] = True
        return cls((float(corner[0]), float(corner[1]), 0.0), cell_size, is_wall)


def get_flat_indices(columns: Floats, rows: Floats, shape: tuple[int, ...]) -> Ints:
    """Return the flat index of the cell at each point, or of the nearest cell if it is outside.

    Args:
        columns: Fractional column coordinates.
        rows: Fractional row coordinates; they broadcast against `columns`.
        shape: Number of rows and of columns in the grid.
    """
    row_count, column_count = shape
    row_indices = rows.clip(0, row_count - 1).astype(np.intp)
    column_indices = columns.clip(0, column_count - 1).astype(np.intp)
    return row_indices * column_count + column_indices
