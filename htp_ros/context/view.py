"""The map and the routes at one stamp, as a model sees them."""

import cmath
from typing import NamedTuple

import numpy as np

from htp_ros.context.ray_caster import RayCaster
from htp_ros.context.route_memory import RouteSearch
from htp_ros.context.routes import compute_descriptors, make_empty_routes
from htp_ros.core.arrays import Bools, Floats
from htp_ros.core.geometry import Pose, invert_pose, transform_points
from htp_ros.core.surroundings import RAY_ANGLES, RAY_REACH, NearbyRoutes


class ContextView(NamedTuple):
    """The `Surroundings` of a live window. Later observations and maps do not change it.

    Queries and results are in the fixed frame; the walls and routes are held in the map frame.
    """

    route_search: RouteSearch | None  # None without routes
    ray_caster: RayCaster | None  # None without a map
    wall_crossing_rate: float
    map_frame: Pose | None  # in the fixed frame; None if the two frames are the same
    horizon: int  # future steps of a route

    def rays(self, position: Floats, heading: Floats) -> Floats:
        """Return (N, rays) metres to the first wall, from (N, 2) `position` and (N,) `heading`."""
        if self.ray_caster is None:
            return np.full((len(position), len(RAY_ANGLES)), RAY_REACH, dtype=np.float32)
        return self.ray_caster.cast_rays(self._to_map_frame(position), heading - self._map_yaw)

    def map_doubt(self, people: int) -> Floats:
        """Return the wall crossing rate, repeated `people` times."""
        return np.array([self.wall_crossing_rate] * people)

    def routes(self, position: Floats, velocity: Floats) -> NearbyRoutes:
        """Find the route segments nearest to each (N, 2) `position` and `velocity` (m/s)."""
        if self.route_search is None:
            return make_empty_routes(len(position), self.horizon)
        yaw = self._map_yaw
        if yaw:
            velocity = transform_points(velocity, (0.0, 0.0, -yaw))
        queries = compute_descriptors(self._to_map_frame(position), velocity)
        routes = self.route_search.find_routes(queries)
        if yaw:
            # An in-place complex product is the fastest rotation back to the fixed frame's axes.
            complex_points = routes.points.view(np.complex64)
            complex_points *= np.complex64(cmath.rect(1.0, yaw))
        return routes

    def blocked(self, paths: Floats) -> Bools:
        """Return (..., P - 1) whether each segment of (..., P, 2) `paths` enters a wall."""
        if self.ray_caster is None:
            return np.zeros(paths.shape[:-1], dtype=bool)[..., 1:]
        return self.ray_caster.find_blocked_segments(self._to_map_frame(paths))

    @property
    def _map_yaw(self) -> float:
        return 0.0 if self.map_frame is None else self.map_frame[2]

    def _to_map_frame(self, points: Floats) -> Floats:
        if self.map_frame is None:
            return points
        return transform_points(points, invert_pose(self.map_frame))
