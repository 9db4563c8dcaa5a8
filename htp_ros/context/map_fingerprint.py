"""Recognising a floor by its walls.

Two maps show different floors if one has long walls where the other has free space. Walls in the
other's unknown space are no evidence, since SLAM adds them, and neither are specks, furniture and
doors.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats
from htp_ros.core.geometry import IDENTITY_POSE, Pose, compose_poses, get_cell_ids, invert_pose
from htp_ros.core.occupancy_map import (
    FREE_CELL,
    OCCUPIED_CELL,
    UNKNOWN_CELL,
    WALL_THRESHOLD,
    OccupancyMap,
)

CELL_SIZE = 0.25  # m, approximately
MAX_SIDE_CELLS = 512  # approximately; a larger map gets larger cells
MIN_CELL_SIZE = CELL_SIZE / 2  # m; rounding to a multiple of the resolution never gives less

WALL_TOLERANCE = 0.4  # m by which a wall may differ between two maps of one floor
MIN_WALL_LENGTH = 2.0  # m; a shorter difference is clutter or a door

# A loop closure deforms a map smoothly. It is modelled as one shift for each square tile.
LOOP_CLOSURE_SHIFTS = (0.0, -0.5, 0.5, -1.0, 1.0)  # m along each axis
LOOP_CLOSURE_TILE_SIZE = 8.0  # m
MIN_RETAINED_FRACTION = 0.9  # of the free space, which a SLAM update must still know

# In a large building, a few different walls are a small fraction of all walls. So a single wall in
# the other map's free space, and far from all its walls, also counts if it is long enough.
DISTINCT_WALL_CLEARANCE = 1.0  # m
MIN_MUTUAL_WALL_LENGTH = 3.0  # m, if each map has such a wall
MIN_ADDED_WALL_LENGTH = 8.0  # m, if only one has; a shorter one may be an edit of the map

# Fractions of a map's wall cells.
MAX_CONTRADICTED_FRACTION = 0.05  # in long walls that lie in the other map's free space
MAX_MISSING_FRACTION = 0.15  # in long walls that the other map lacks; one map may exceed it
MIN_MATCHED_FRACTION = 0.5  # near a wall of the other map; one map may fall short of it
MIN_MATCHED_SAMPLE_FRACTION = 0.85  # the same for a sample, which shows few long walls


@dataclass(frozen=True)
class MapFingerprint:
    """A coarse copy of a map, in which each cell is free, occupied or unknown."""

    grid: OccupancyMap

    @classmethod
    def from_map(cls, occupancy_map: OccupancyMap) -> "MapFingerprint":
        """Return the fingerprint of `occupancy_map`, in the same frame."""
        extent = max(occupancy_map.cells.shape) * occupancy_map.resolution
        coarse_map = occupancy_map.downsample(_choose_cell_size(extent))
        cells = np.where(coarse_map.cells < FREE_CELL, UNKNOWN_CELL, FREE_CELL).astype(np.int8)
        cells[coarse_map.cells >= WALL_THRESHOLD] = OCCUPIED_CELL
        return cls(OccupancyMap(cells, coarse_map.resolution, coarse_map.origin))

    @classmethod
    def from_wall_sample(cls, points: Floats, origin: Pose) -> "MapFingerprint":
        """Return a fingerprint that knows only a sample of the walls, and no free space.

        Args:
            points: (L, 2) wall points, in metres from the map's corner along its axes; positive.
            origin: Pose of that corner.
        """
        cell_size = _choose_cell_size(float(points.max()))
        columns, rows = (points / cell_size).astype(np.intp).T
        cells = np.full((rows.max() + 1, columns.max() + 1), UNKNOWN_CELL, dtype=np.int8)
        cells[rows, columns] = OCCUPIED_CELL
        return cls(OccupancyMap(cells, cell_size, origin))

    @cached_property
    def is_sample(self) -> bool:
        """Whether it knows walls but no free space, as after `from_wall_sample`."""
        return self.grid.cells.max() == OCCUPIED_CELL and not (self.grid.cells == FREE_CELL).any()

    @property
    def known_area(self) -> float:
        """Square metres that are free or occupied."""
        return np.count_nonzero(self.grid.cells != UNKNOWN_CELL) * self.grid.resolution**2

    def transform(self, pose: Pose) -> "MapFingerprint":
        """Return the fingerprint in another frame, in which its current frame has this `pose`."""
        return MapFingerprint(self.grid.transform(pose))


class _WallComparison(NamedTuple):
    """How the walls of one map appear in another. The first three are fractions of its cells."""

    matched: float  # near a wall
    missing: float  # part of a long wall that is near no wall
    contradicted: float  # part of a long wall in free space; of the cells that the other map knows
    max_contradicted_length: float  # m; the longest wall in free space


def find_exact_alignment(source: MapFingerprint, target: MapFingerprint) -> Pose | None:
    """Recognise the same map at any origin.

    Returns:
        The pose of `source`'s frame in `target`'s frame; None if their walls are not equal.
    """
    pose = compose_poses(target.grid.origin, invert_pose(source.grid.origin))
    is_wall = source.grid.cells == OCCUPIED_CELL
    if source.is_sample == target.is_sample:
        is_equal = (
            source.grid.resolution == target.grid.resolution
            and is_wall.any()
            and np.array_equal(is_wall, target.grid.cells == OCCUPIED_CELL)
        )
    else:
        sample, full = sorted([source.transform(pose), target], key=lambda f: not f.is_sample)
        is_equal = _compare_walls(sample, full, sample.grid.resolution / 2).matched == 1
    if not is_equal:
        return None
    # An origin that went to the fixed frame and back differs by rounding errors.
    is_unmoved = np.allclose(source.grid.origin, target.grid.origin, rtol=0, atol=1e-6)
    return IDENTITY_POSE if is_unmoved else pose


def find_similar_alignment(source: MapFingerprint, target: MapFingerprint) -> Pose | None:
    """Recognise a changed map of the same floor: in the same frame, or moved with its origin.

    Returns:
        The pose of `source`'s frame in `target`'s frame; None if they show different floors.
    """
    if has_same_walls(source, target):
        return IDENTITY_POSE
    # SLAM changes the origin when it resizes a map, and that moves no wall.
    is_resized = source.grid.cells.shape != target.grid.cells.shape
    if is_resized and not (source.is_sample or target.is_sample):
        return None
    pose = compose_poses(target.grid.origin, invert_pose(source.grid.origin))
    return pose if has_same_walls(source.transform(pose), target) else None


def has_same_walls(
    first: MapFingerprint, second: MapFingerprint, shifts: Sequence[float] = (0.0,)
) -> bool:
    """Return whether two maps in one frame show the same floor, or one shows a part of the other.

    Args:
        first: One map.
        second: The other map.
        shifts: Metres by which each tile of one map may be shifted along each axis.
    """
    forward = _compare_walls(first, second, WALL_TOLERANCE, shifts)
    backward = _compare_walls(second, first, WALL_TOLERANCE, shifts)
    is_sample = first.is_sample or second.is_sample
    min_matched = MIN_MATCHED_SAMPLE_FRACTION if is_sample else MIN_MATCHED_FRACTION
    return (
        max(forward.contradicted, backward.contradicted) <= MAX_CONTRADICTED_FRACTION
        and min(forward.missing, backward.missing) <= MAX_MISSING_FRACTION
        and max(forward.matched, backward.matched) >= min_matched
        and not _has_distinct_wall(first, second, shifts)
    )


def is_slam_update(previous: MapFingerprint, current: MapFingerprint) -> bool:
    """Return whether SLAM may have made `current` from `previous`, moving walls to close a loop.

    A SLAM update changes which space is known, and loses little of it. Without that, moved walls
    are another floor's.
    """
    has_same_coverage = np.array_equal(
        previous.grid.cells == UNKNOWN_CELL, current.grid.cells == UNKNOWN_CELL
    )
    free_points = previous.grid.get_cell_centers(*np.nonzero(previous.grid.cells == FREE_CELL))
    retained_count = np.count_nonzero(current.grid.get_occupancy(free_points) != UNKNOWN_CELL)
    return bool(
        not has_same_coverage
        and retained_count >= MIN_RETAINED_FRACTION * len(free_points)
        and has_same_walls(previous, current, LOOP_CLOSURE_SHIFTS)
    )


def is_same_floor(previous: OccupancyMap, current: OccupancyMap) -> bool:
    """Return whether a forecaster stays on its floor when map `current` replaces map `previous`."""
    first = MapFingerprint.from_map(previous)
    second = MapFingerprint.from_map(current)
    return (
        find_exact_alignment(first, second) is not None
        or find_similar_alignment(first, second) is not None
        or is_slam_update(first, second)
    )


def _choose_cell_size(extent: float) -> float:
    return max(CELL_SIZE, extent / MAX_SIDE_CELLS)


def _has_distinct_wall(
    first: MapFingerprint, second: MapFingerprint, shifts: Sequence[float]
) -> bool:
    """Return whether a single wall tells two maps apart. Arguments are as for `has_same_walls`."""
    lengths = [
        _compare_walls(source, target, DISTINCT_WALL_CLEARANCE, shifts).max_contradicted_length
        for source, target in ((first, second), (second, first))
    ]
    return min(lengths) >= MIN_MUTUAL_WALL_LENGTH or max(lengths) >= MIN_ADDED_WALL_LENGTH


def _compare_walls(
    source: MapFingerprint,
    target: MapFingerprint,
    tolerance: float,
    shifts: Sequence[float] = (0.0,),
) -> _WallComparison:
    """Look up each wall cell of `source` in `target`.

    Args:
        source: The map whose walls are looked up.
        target: The map in which they are looked up.
        tolerance: Metres within which two walls are the same.
        shifts: Metres by which each tile of `source` may be shifted along each axis.
    """
    from scipy import ndimage  # A robot with one unchanging map never needs this import.

    is_wall = source.grid.cells == OCCUPIED_CELL
    if not source.is_sample:
        # Only surfaces count, or a map with solid walls would be dominated by their interior.
        is_wall &= ndimage.maximum_filter(source.grid.cells == FREE_CELL, size=3)
    rows, columns = np.nonzero(is_wall)
    if not len(rows):
        return _WallComparison(
            matched=1.0, missing=0.0, contradicted=0.0, max_contradicted_length=0.0
        )

    radius = math.ceil(tolerance / target.grid.resolution)
    margin = radius * target.grid.resolution
    padded_cells = np.pad(target.grid.cells, radius, constant_values=UNKNOWN_CELL)
    dilated_target = OccupancyMap(
        ndimage.maximum_filter(padded_cells, size=2 * radius + 1),
        target.grid.resolution,
        compose_poses(target.grid.origin, (-margin, -margin, 0.0)),
    )
    points = source.grid.get_cell_centers(rows, columns)
    if len(shifts) > 1:
        points = _align_tiles(points, dilated_target, shifts)
    is_matched = dilated_target.is_wall(points)
    is_in_free_space = ~is_matched & (target.grid.get_occupancy(points) == FREE_CELL)

    def measure_walls(is_selected: Bools) -> tuple[int, float]:
        mask = np.zeros(is_wall.shape, dtype=bool)
        mask[rows[is_selected], columns[is_selected]] = True
        return _measure_long_walls(mask, source.grid.resolution)

    missing_count, _ = measure_walls(~is_matched)
    contradicted_count, max_contradicted_length = measure_walls(is_in_free_space)
    known_count = max(int((is_matched | is_in_free_space).sum()), 1)
    return _WallComparison(
        matched=float(is_matched.mean()),
        missing=missing_count / len(rows),
        contradicted=contradicted_count / known_count,
        max_contradicted_length=max_contradicted_length,
    )


def _align_tiles(wall_points: Floats, target: OccupancyMap, shifts: Sequence[float]) -> Floats:
    """Shift the (M, 2) `wall_points` of each tile so that the most lie in walls of `target`."""
    _, tiles = np.unique(get_cell_ids(wall_points, LOOP_CLOSURE_TILE_SIZE), return_inverse=True)
    offsets = np.array(list(itertools.product(shifts, shifts)))
    match_counts = [np.bincount(tiles, target.is_wall(wall_points + offset)) for offset in offsets]
    return wall_points + offsets[np.argmax(match_counts, axis=0)][tiles]


def _measure_long_walls(mask: Bools, cell_size: float) -> tuple[int, float]:
    """Measure the connected components of `mask`, whose cells are `cell_size` metres wide.

    Returns:
        The number of cells in components of at least MIN_WALL_LENGTH, and the greatest length (m).
    """
    from scipy import ndimage

    labels, _ = ndimage.label(mask, structure=np.ones((3, 3)))
    cell_counts = np.bincount(labels[mask])[1:]
    lengths = [
        cell_size * math.hypot(rows.stop - rows.start, columns.stop - columns.start)
        for rows, columns in ndimage.find_objects(labels)
    ]
    return int(cell_counts[np.array(lengths) >= MIN_WALL_LENGTH].sum()), max(lengths, default=0.0)
