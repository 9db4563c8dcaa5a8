"""Paths to a goal from any position, ignoring people.

A path's cost is its length in metres, in which a metre close to a wall counts for more.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats, Ints, compute_norm
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.planning.kinematics import stack_xy
from htp_ros.planning.traversability import TraversabilityGrid

NAVIGATION_CELL_SIZE = 0.1  # metres
SEARCH_RANGE = 15.0  # metres around the robot and its goal in which walls are considered
GRID_MARGIN = 4.0  # metres of grid beyond the walls, the robot and its goal, for giving way
# Metres between the robot's edge and a wall. A path that passes a door or a corner at this distance
# lets the sensor see a person who comes out of it before they are within reach.
PREFERRED_CLEARANCE = 0.7
MAX_CLEARANCE_PENALTY = 1.0  # extra cost of a move at no clearance, as a fraction of its length
# (rows, columns). The graph is undirected, so these give 16 neighbours.
_MOVES = np.array([(0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (1, -2), (2, 1), (2, -1)])


class PathQuery(NamedTuple):
    """The path to the goal from C positions of each of R robots, in metres."""

    waypoint_offset: Floats  # (R, C, 2) from the position to the next waypoint
    waypoint_cost: Floats  # (R, C or 1) from the waypoint to the goal; infinite without a path
    wall_overlap: Floats  # (R, C or 1) by how much the robot's radius exceeds the clearance
    wall_penalty: Floats  # (R, C or 1) the extra cost of each metre that is driven here


@dataclass(frozen=True)
class StraightLineNavigation:
    """R robots that head straight for their goals, as there is no map."""

    goals: Floats  # (R, 2) metres, fixed frame

    def __getitem__(self, robot_indices: Ints) -> "StraightLineNavigation":
        return StraightLineNavigation(self.goals[robot_indices])

    def query_path(self, robot_positions: Floats, offsets: Floats) -> PathQuery:
        """Return the paths from `offsets` (R, C, 2), in metres from `robot_positions` (R, 2)."""
        goal_offsets = (self.goals - robot_positions).astype(offsets.dtype)
        waypoint_offset = stack_xy(
            goal_offsets[:, :1] - offsets[..., 0], goal_offsets[:, 1:] - offsets[..., 1]
        )
        zeros = np.zeros((len(offsets), 1), offsets.dtype)
        return PathQuery(waypoint_offset, zeros, zeros, zeros)


@dataclass(frozen=True)
class NavigationFunction:
    """R robots that follow cheapest paths around walls, from Dijkstra's algorithm at each goal."""

    grid: TraversabilityGrid
    # (goals, cells, 4) metres: the waypoint's x and y from the grid's corner, the cost from
    # the waypoint to the goal, and the clearance between the robot's edge and the nearest wall.
    table: Floats
    goal_indices: Ints  # (R,) each robot's row of `table`

    @classmethod
    def compute(
        cls, goals: Floats, starts: Floats, occupancy_map: OccupancyMap, robot_radius: float
    ) -> "NavigationFunction":
        """Search the map. A goal too close to a wall moves to the nearest cell that the robot fits.

        Args:
            goals: (R, 2) metres, fixed frame.
            starts: (M, 2) positions that the grid must also cover.
            occupancy_map: The walls, in the fixed frame.
            robot_radius: Metres.
        """
        from scipy.ndimage import distance_transform_edt
        from scipy.sparse.csgraph import dijkstra

        grid = _make_grid(np.concatenate([goals, starts]), occupancy_map, robot_radius)
        # With a smaller radius, a move of two cells could cross a wall.
        radius = max(robot_radius, 1.5 * grid.cell_size)
        clearance = distance_transform_edt(grid.is_free) * grid.cell_size - radius + 1e-9
        nearest_coordinates = distance_transform_edt(
            clearance <= 0, return_distances=False, return_indices=True
        )
        nearest_free_cells = np.ravel_multi_index(nearest_coordinates, clearance.shape).ravel()
        cell_centres = (np.indices(clearance.shape).reshape(2, -1)[::-1].T + 0.5) * grid.cell_size

        unique_goals, goal_indices = np.unique(goals, axis=0, return_inverse=True)
        requested_goal_cells = grid.get_cell_indices(unique_goals)
        goal_cells = nearest_free_cells[requested_goal_cells]
        is_goal_free = goal_cells == requested_goal_cells
        goal_offsets = np.where(
            is_goal_free[:, None], unique_goals - grid.corner, cell_centres[goal_cells]
        )

        goal_distances, next_cells = dijkstra(
            _build_graph(clearance), directed=False, indices=goal_cells, return_predecessors=True
        )
        waypoint_cells = np.where(next_cells < 0, np.arange(clearance.size), next_cells)
        for _ in range(2):  # Each pass doubles the lookahead; four moves give a smooth heading.
            waypoint_cells = np.take_along_axis(waypoint_cells, waypoint_cells, axis=1)
        waypoint_cells = waypoint_cells[:, nearest_free_cells]

        table = np.empty((*waypoint_cells.shape, 4), np.float32)
        table[..., :2] = cell_centres[waypoint_cells]
        # The last waypoint is the goal itself, not the centre of its cell.
        goal_rows, final_cells = np.nonzero(waypoint_cells == goal_cells[:, None])
        table[goal_rows, final_cells, :2] = goal_offsets[goal_rows]
        table[..., 2] = np.take_along_axis(goal_distances, waypoint_cells, axis=1) * grid.cell_size
        table[..., 3] = clearance.ravel()
        return cls(grid, table, goal_indices.ravel())

    def __getitem__(self, robot_indices: Ints) -> "NavigationFunction":
        return replace(self, goal_indices=self.goal_indices[robot_indices])

    def query_path(self, robot_positions: Floats, offsets: Floats) -> PathQuery:
        """Return the paths from `offsets` (R, C, 2), in metres from `robot_positions` (R, 2)."""
        corner = (self.grid.corner - robot_positions).astype(offsets.dtype)[:, None]
        cell_indices = self.grid.get_cell_indices(offsets, corner)
        row_indices = cell_indices + self.goal_indices[:, None] * self.table.shape[1]
        rows = self.table.reshape(-1, 4).take(row_indices, axis=0)
        waypoint_offset = stack_xy(
            rows[..., 0] - (offsets[..., 0] - corner[..., 0]),
            rows[..., 1] - (offsets[..., 1] - corner[..., 1]),
        )
        clearance = rows[..., 3]
        return PathQuery(
            waypoint_offset,
            rows[..., 2],
            np.maximum(-clearance, 0),
            _compute_wall_penalty(clearance),
        )


Navigation = StraightLineNavigation | NavigationFunction


def compute_path_costs(navigation: Navigation, robot_positions: Floats) -> Floats:
    """Return (R,) the cost from `robot_positions` (R, 2) to the goals of `navigation`, in metres.

    It is infinite where there is no path.
    """
    path = navigation.query_path(robot_positions, np.zeros((len(robot_positions), 1, 2)))
    return (compute_norm(path.waypoint_offset) + path.waypoint_cost)[:, 0]


def _make_grid(
    endpoints: Floats, occupancy_map: OccupancyMap, robot_radius: float
) -> TraversabilityGrid:
    """Return a grid that covers `endpoints` (M, 2) and the walls within SEARCH_RANGE of them."""
    wall_points = occupancy_map.get_wall_points(
        endpoints.min(axis=0) - SEARCH_RANGE, endpoints.max(axis=0) + SEARCH_RANGE
    )
    points = np.concatenate([endpoints, wall_points])
    margin = robot_radius + GRID_MARGIN
    lower = points.min(axis=0) - margin
    upper = points.max(axis=0) + margin
    return TraversabilityGrid.from_map(occupancy_map, lower, upper, NAVIGATION_CELL_SIZE)


def _compute_wall_penalty(clearance: Floats) -> Floats:
    """Return the extra cost of each metre that is driven at `clearance` metres from a wall."""
    return MAX_CLEARANCE_PENALTY * np.maximum(1 - clearance / PREFERRED_CLEARANCE, 0)


def _build_graph(clearance: Floats) -> object:
    """Return the sparse matrix of move costs, in cells, between the cells with a clearance.

    `clearance` is (rows, columns) metres between the robot's edge and the nearest wall.
    """
    from scipy.sparse import csr_matrix

    cell_costs = 1 + _compute_wall_penalty(clearance).ravel()
    is_free = (clearance > 0).ravel()
    start_cells = np.flatnonzero(is_free)[:, None]
    end_cells = start_cells + _MOVES @ (clearance.shape[1], 1)
    is_valid = is_free[end_cells]
    move_costs = np.hypot(*_MOVES.T) * (cell_costs[start_cells] + cell_costs[end_cells]) / 2
    edges = (np.broadcast_to(start_cells, end_cells.shape)[is_valid], end_cells[is_valid])
    return csr_matrix((move_costs[is_valid], edges), shape=(is_free.size, is_free.size))
