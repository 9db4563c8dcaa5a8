"""A part of a building's map: its walkable area, people's destinations and the robot's drives."""

from dataclasses import dataclass, replace

import contourpy
import jupedsim
import numpy as np
import shapely
from closed_loop_simulation.crowd import measure_path_lengths

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.geometry import transform_points
from htp_ros.core.occupancy_map import FREE_CELL, OCCUPIED_CELL, OccupancyMap
from htp_ros.planning.local_planner import LocalPlannerSettings
from htp_ros.planning.navigation import NavigationFunction

SITE_SIDE = 24.0  # metres
MIN_PASSAGE_WIDTH = 0.7  # metres; narrower gaps, such as those in a broken wall, are closed
OUTLINE_TOLERANCE = 0.06  # metres by which the walkable area's outline is simplified
MAX_DESTINATION_COUNT = 10
MIN_DEAD_END_LENGTH = 2.5  # metres
DESTINATION_CLEARANCE = 0.5  # metres from a wall
DRIVE_LENGTH = 10.0  # metres
DRIVE_LENGTH_TOLERANCE = 1.0  # metres
DRIVE_END_CLEARANCE = 0.6  # metres from a wall to a drive's start and goal
GOAL_COUNT = 16  # each goal needs a navigation function, so drives share them
ROBOT_RADIUS = LocalPlannerSettings().robot_radius


@dataclass(frozen=True)
class Drive:
    """One task for the robot. Metres, in the map's frame."""

    start: Floats  # (2,)
    goal: Floats  # (2,)
    navigation: NavigationFunction  # of this one robot


class Site:
    """A square of SITE_SIDE metres. All positions are in metres, in the map's frame.

    Attributes:
        map: The whole map as SLAM made it, which the forecaster gets.
        true_map: The same with unknown cells as walls. It blocks the sensor and the robot.
        walkable_area: The largest connected part of the square that a person can walk in.
        destinations: (D, 2) where people start and end their walks: rooms and corridor ends.
        destination_probability: (D,) how likely each is chosen. Some doors are busier than others.
    """

    def __init__(self, occupancy_map: OccupancyMap, center: tuple[float, float]) -> None:
        """Cut the square around `center` out of `occupancy_map`."""
        rng = np.random.default_rng(0)
        self.map = occupancy_map
        true_cells = np.where(occupancy_map.cells == FREE_CELL, FREE_CELL, OCCUPIED_CELL)
        self.true_map = replace(occupancy_map, cells=true_cells.astype(np.int8))
        self.walkable_area = _trace_walkable_area(self.true_map, center)
        shapely.prepare(self.walkable_area)
        self._router = jupedsim.RoutingEngine(self.walkable_area)
        self.destinations = self._select_destinations(rng)
        self.destination_probability = rng.dirichlet(np.full(len(self.destinations), 2.0))

    def find_path(self, start: Floats, end: Floats) -> shapely.LineString:
        """Return the shortest walk from `start` (2,) to `end` (2,)."""
        return shapely.LineString(self._router.compute_waypoints(tuple(start), tuple(end)))

    def sample_walk(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return the (2,) start and the (2,) end of one person's walk."""
        start, end = rng.choice(
            self.destinations, 2, replace=False, p=self.destination_probability, axis=0
        )
        return start, end

    def sample_drives(self, count: int, rng: np.random.Generator) -> list[Drive]:
        """Return `count` drives of about DRIVE_LENGTH, between points that people pass."""
        walks = [self.find_path(*self.sample_walk(rng)) for _ in range(200)]
        fractions = rng.random((max(count, 10), len(walks)))
        points = shapely.line_interpolate_point(walks, fractions, normalized=True).ravel()
        is_clear = shapely.contains(self.walkable_area.buffer(-DRIVE_END_CLEARANCE), points)
        starts = shapely.get_coordinates(points[is_clear])
        goals = rng.choice(starts, GOAL_COUNT)
        goal_indices = rng.integers(GOAL_COUNT, size=len(starts))
        navigation = NavigationFunction.compute(goals, starts, self.true_map, ROBOT_RADIUS)
        navigation = navigation[goal_indices]
        length_errors = np.abs(measure_path_lengths(navigation, starts) - DRIVE_LENGTH)
        indices = np.flatnonzero(length_errors < DRIVE_LENGTH_TOLERANCE)[:count]
        if len(indices) < count:
            raise InputError(f"the site has room for {len(indices)} drives, not {count}")
        return [
            Drive(starts[index], goals[goal_indices[index]], navigation[np.array([index])])
            for index in indices
        ]

    def _select_destinations(self, rng: np.random.Generator) -> Floats:
        """Return (D, 2) dead ends, farthest first: points that are off the walks to the others."""
        bounds = np.reshape(self.walkable_area.bounds, (2, 2))
        candidates = rng.uniform(*bounds, (1500, 2))
        clear_area = self.walkable_area.buffer(-DESTINATION_CLEARANCE)
        candidates = candidates[shapely.contains_xy(clear_area, candidates)]
        center = candidates[compute_norm(candidates - candidates.mean(axis=0)).argmin()]
        walks = [self.find_path(center, point) for point in candidates]
        selected_walks = shapely.MultiLineString()
        destinations = []
        for index in np.argsort(-shapely.length(walks)):
            point = shapely.Point(candidates[index])
            if not destinations or selected_walks.distance(point) > MIN_DEAD_END_LENGTH:
                destinations.append(candidates[index])
                selected_walks = selected_walks.union(walks[index])
        return np.array(destinations[:MAX_DESTINATION_COUNT])


def _trace_walkable_area(true_map: OccupancyMap, center: tuple[float, float]) -> shapely.Polygon:
    """Return the largest polygon of free cells within the square around `center`."""
    is_free = np.pad(true_map.cells == FREE_CELL, 1)
    tracer = contourpy.contour_generator(z=is_free.astype(float), fill_type="OuterOffset")
    polygons = []
    for points, offsets in zip(*tracer.filled(0.5, 2.0), strict=True):
        # Index 1 of the padded grid is the centre of the map's cell 0.
        points = transform_points((points - 0.5) * true_map.resolution, true_map.origin)
        shell, *holes = np.split(points, offsets[1:-1])
        polygons.append(shapely.Polygon(shell, holes))
    square = shapely.Point(center).buffer(SITE_SIDE / 2, cap_style="square")
    free_area = shapely.MultiPolygon(polygons).intersection(square)
    parts = shapely.get_parts(free_area.buffer(-MIN_PASSAGE_WIDTH / 2))
    largest_part = parts[shapely.area(parts).argmax()]
    return largest_part.buffer(MIN_PASSAGE_WIDTH / 2).simplify(OUTLINE_TOLERANCE)
