"""Ray casting and collision queries on a raster of the map's walls."""

import copy
import math
from functools import cache

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, make_unit_vectors, to_complex, to_points
from htp_ros.core.geometry import compose_poses
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.surroundings import RAY_ANGLES, RAY_REACH
from htp_ros.core.wall_raster import WallRaster

CELL_SIZE = 0.1  # m, approximately; a finer map is downsampled
DOOR_HALF_WIDTH = 0.35  # m to each side of a step, within which planners no longer see a wall

_FREE = 0
_OPENED = 1  # a wall of the map, through which a person has walked
_WALL = 2

_DIRECTION_COUNT = 360
# Samples of each step. They need not be denser, because the raster's walls are two cells thick.
_OBSERVED_STEP_SAMPLES = 7
_FORECAST_STEP_SAMPLES = 10
# Metres. The samples of a longer step could miss a corner, so it is also checked in pieces.
_MAX_SAMPLED_LENGTH = CELL_SIZE * _FORECAST_STEP_SAMPLES
_PIECE_FRACTIONS = np.linspace(0, 1, 5)  # enough for 10 m/s
_MIN_CROSSING_SAMPLES = 2  # one sample in a wall may be a person who brushes it


class RayCaster:
    """An immutable raster of walls. Points and headings are in the frame of the map's origin."""

    def __init__(self, occupancy_map: OccupancyMap) -> None:
        self.occupancy_map = occupancy_map  # with the doors that `open_walls` has opened
        self._closed_map = occupancy_map
        raster = WallRaster.from_map(occupancy_map, CELL_SIZE)
        cell_size = raster.cell_size
        row_count, column_count = raster.is_wall.shape

        # With an empty margin of two ray lengths, a ray needs no bounds check.
        self._ray_cells = int(RAY_REACH / cell_size) + 1
        margin = 2 * self._ray_cells + 2
        grid = np.zeros((row_count + 2 * margin, column_count + 2 * margin), dtype=np.uint8)
        # Walls are dilated by half a cell, or a ray could pass between diagonal neighbours.
        for row in (margin, margin + 1):
            for column in (margin, margin + 1):
                grid[row : row + row_count, column : column + column_count] |= raster.is_wall
        grid *= _WALL
        self._cells = grid.ravel()
        self._width = grid.shape[1]
        # Each sample of a short segment is within this many cells of one of its ends.
        near_radius = math.ceil(_MAX_SAMPLED_LENGTH / 2 / cell_size) + 1
        self._is_near_wall = _dilate_flat_grid(self._cells != _FREE, self._width, near_radius)
        self._max_coordinates = np.array(grid.shape[::-1])[:, None] - self._ray_cells - 1.0

        corner_offset = -(margin + 0.5) * cell_size
        x, y, self._yaw = compose_poses(raster.origin, (corner_offset, corner_offset, 0.0))
        self._corner = complex(x, y)
        self._metres_to_cells = np.exp(-1j * self._yaw) / cell_size  # also undoes the rotation

        ray_offsets = _get_ray_offsets(self._ray_cells)
        self._flat_ray_offsets = ray_offsets[..., 1] * self._width + ray_offsets[..., 0]
        distances = np.arange(1, self._ray_cells) * cell_size
        self._ray_distances = np.append(distances, RAY_REACH).astype(np.float32)

    def cast_rays(self, position: Floats, heading: Floats) -> Floats:
        """Return (N, rays) metres to the first wall at each of RAY_ANGLES, at most RAY_REACH.

        Args:
            position: (N, 2) start points, in metres.
            heading: (N,) radians, to which RAY_ANGLES are relative.
        """
        angles = (heading - self._yaw)[:, None] + RAY_ANGLES
        directions = np.rint(angles * (_DIRECTION_COUNT / (2 * np.pi))).astype(np.intp)
        cell_indices = self._flat_ray_offsets.take(directions % _DIRECTION_COUNT, axis=0)
        cell_indices += self._to_flat_indices(self._to_cell_coordinates(position))[:, None, None]
        is_hit = self._cells.take(cell_indices) == _WALL
        is_hit[..., -1] = True
        return self._ray_distances[is_hit.argmax(axis=-1)]

    def find_blocked_segments(self, paths: Floats) -> Bools:
        """Return (..., P - 1) whether each segment of (..., P, 2) `paths` enters a wall."""
        polylines = paths.reshape(-1, *paths.shape[-2:])
        points = to_complex(polylines)
        displacements = points[:, 1:] - points[:, :-1]
        is_long = abs(displacements) > _MAX_SAMPLED_LENGTH
        is_blocked = np.zeros(is_long.shape, dtype=bool)
        # Sampling costs ten times as much as this test of the points, which open space passes.
        coordinates = self._to_cell_coordinates(polylines)
        needs_samples = self._is_near_wall.take(self._to_flat_indices(coordinates))
        needs_samples[:, 1:] |= is_long
        (rows,) = np.logical_or.reduce(needs_samples, axis=1).nonzero()
        if len(rows):
            is_blocked[rows] = self._find_entering_segments(
                polylines.take(rows, axis=0), coordinates.take(rows, axis=1)
            )
        if np.count_nonzero(is_long):
            pieces = points[:, :-1][is_long, None] + displacements[is_long, None] * _PIECE_FRACTIONS
            pieces = to_points(pieces)
            is_piece_blocked = self._find_entering_segments(
                pieces, self._to_cell_coordinates(pieces)
            )
            is_blocked[is_long] |= is_piece_blocked.any(axis=1)
        return is_blocked.reshape(*paths.shape[:-2], paths.shape[-2] - 1)

    def find_wall_crossings(self, steps: Floats) -> Bools:
        """Return (S,) whether each of (S, 2, 2) `steps` passes through a wall, opened or not."""
        is_wall = self._cells.take(self._sample_steps(steps)) != _FREE
        return is_wall.sum(axis=-1) >= _MIN_CROSSING_SAMPLES

    def open_walls(self, steps: Floats) -> "RayCaster":
        """Return a copy with a person's width of wall removed along (S, 2, 2) `steps`."""
        neighborhood = np.add.outer(np.arange(-1, 2) * self._width, np.arange(-1, 2)).ravel()
        indices = self._sample_steps(steps)[..., None] + neighborhood
        wall_indices = indices[self._cells[indices] == _WALL]
        opened = copy.copy(self)
        opened.occupancy_map = self.occupancy_map.clear_walls_along(steps, DOOR_HALF_WIDTH)
        if len(wall_indices):
            opened._cells = self._cells.copy()
            opened._cells[wall_indices] = _OPENED
        return opened

    def close_walls(self) -> "RayCaster":
        """Return a copy in which all opened walls are restored."""
        closed = copy.copy(self)
        closed.occupancy_map = self._closed_map
        closed._cells = (self._cells != _FREE) * np.uint8(_WALL)
        return closed

    def _find_entering_segments(self, paths: Floats, coordinates: Floats) -> Bools:
        """As `find_blocked_segments`, but reliable only up to _MAX_SAMPLED_LENGTH.

        `paths` is (M, P, 2), and `coordinates` are its (2, M, P) cell coordinates.
        """
        cells = self._cells.take(self._sample_polylines(coordinates, _FORECAST_STEP_SAMPLES))
        is_blocked = np.zeros((len(paths), paths.shape[1] - 1), dtype=bool)
        if not np.count_nonzero(cells):
            return is_blocked
        # Only a transition counts: a person beside a wall may start inside its dilation.
        is_wall = cells == _WALL
        is_entering = np.zeros(is_wall.shape, dtype=bool)
        np.greater(is_wall[:, 1:], is_wall[:, :-1], out=is_entering[:, 1:])
        is_blocked.reshape(-1)[is_entering.ravel().nonzero()[0] // _FORECAST_STEP_SAMPLES] = True

        # The raster cannot decide inside that first dilation, nor in an opened cell, whose wall a
        # person may only have brushed. The map itself decides there.
        is_undecided = cells == _OPENED
        if np.count_nonzero(is_wall[:, 0]):
            is_undecided |= np.logical_and.accumulate(is_wall, axis=1)
        if np.count_nonzero(is_undecided):
            indices = np.unique(np.flatnonzero(is_undecided) // _FORECAST_STEP_SAMPLES)
            is_blocked.reshape(-1)[indices] |= self._detect_map_crossings(paths, indices)
        return is_blocked

    def _detect_map_crossings(self, paths: Floats, segment_indices: Ints) -> Bools:
        """Return (S,) whether each of these segments of (M, P, 2) `paths` touches a map's wall.

        `segment_indices` (S,) are flat, into (M, P - 1). The result is False for a path that starts
        inside a wall, because the person may be on either side of it.
        """
        rows, steps = np.divmod(segment_indices, paths.shape[1] - 1)
        segments = paths[rows[:, None], steps[:, None] + np.arange(2)]
        starts_in_wall = self.occupancy_map.is_wall(paths[rows, 0])
        return self.occupancy_map.is_crossed_by(segments) & ~starts_in_wall

    def _sample_steps(self, steps: Floats) -> Ints:
        """Return (S, samples) flat cell indices along (S, 2, 2) observed `steps`."""
        return self._sample_polylines(self._to_cell_coordinates(steps), _OBSERVED_STEP_SAMPLES)

    def _sample_polylines(self, coordinates: Floats, samples_per_step: int) -> Ints:
        """Return (M, samples) flat cell indices along polylines of (2, M, P) cell `coordinates`."""
        point_count = coordinates.shape[2]
        weights = _get_interpolation_weights(point_count, samples_per_step)
        samples = coordinates.astype(np.float32).reshape(-1, point_count).dot(weights)
        return self._to_flat_indices(samples.reshape(2, -1, weights.shape[1]))

    def _to_flat_indices(self, coordinates: Floats) -> Ints:
        """Convert (2, ...) fractional columns and rows to (...) indices into the flat grid."""
        integers = coordinates.astype(np.intp)
        indices = integers[1]
        indices *= self._width
        indices += integers[0]
        return indices

    def _to_cell_coordinates(self, points: Floats) -> Floats:
        """Convert (..., 2) points to (2, ...) fractional columns and rows.

        Distant and NaN points land in the margin.
        """
        offsets = to_complex(points.reshape(-1, 2).astype(float, copy=False)) - self._corner
        offsets *= self._metres_to_cells
        coordinates = np.fmax(to_points(offsets).T, self._ray_cells, order="C")
        np.fmin(coordinates, self._max_coordinates, out=coordinates)
        return coordinates.reshape(2, *points.shape[:-1])


def _dilate_flat_grid(mask: Bools, width: int, radius: int) -> Bools:
    """Dilate `mask` in place by a square of `radius` cells, and return it.

    It is a flattened grid of `width` columns, with an empty margin of at least `radius`.
    """
    for stride in (1, width):
        reached = 0
        while reached < radius:
            step = min(2 * reached + 1, radius - reached)
            mask[step * stride :] |= mask[: -step * stride]
            mask[: -step * stride] |= mask[step * stride :]
            reached += step
    return mask


@cache
def _get_interpolation_weights(point_count: int, samples_per_step: int) -> Floats:
    """Return the (P, samples) weight of each point of a polyline in each of its samples."""
    sample_positions = np.arange(1, (point_count - 1) * samples_per_step + 1) / samples_per_step
    weights = np.maximum(1 - abs(sample_positions - np.arange(point_count)[:, None]), 0)
    return weights.astype(np.float32)


@cache
def _get_ray_offsets(cell_count: int) -> Ints:
    """Return the (directions, cell_count, 2) column and row offsets along each ray."""
    angles = np.arange(_DIRECTION_COUNT) * (2 * np.pi / _DIRECTION_COUNT)
    unit_vectors = make_unit_vectors(angles)
    return np.rint(unit_vectors[:, None] * np.arange(1, cell_count + 1)[:, None]).astype(np.intp)
