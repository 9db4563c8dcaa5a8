"""The paths that people would take through a floor plan if it were otherwise empty."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm
from htp_ros.core.occupancy_map import FREE_CELL, OccupancyMap
from htp_ros.data.synthetic.floor_plan import FloorPlan

BODY_RADIUS = 0.27  # m; the smallest distance between a person's centre and a wall
COST_MAP_COUNT = 3  # kinds of walker, who prefer different paths to the same goal

_NODE_SPACING = 0.2  # m
# (row, column) offsets of a node's neighbours; the graph is undirected, so half of the 16.
_NEIGHBOR_OFFSETS = [(0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (2, 1), (1, -2), (2, -1)]
_BAND_SPACING = 0.45  # m between the points of a path while it is smoothed
_SMOOTHING_ITERATIONS = 80
_LATERAL_ITERATIONS = 10  # the last of those, which also move the path sideways
_TIGHT_CLEARANCE = 0.4  # m; nearer to a wall, a path is pushed away harder and not moved sideways


class ClearanceField:
    """The distance from any point to the nearest wall, and its gradient."""

    def __init__(self, occupancy_map: OccupancyMap) -> None:
        """Compute the field of an `occupancy_map` whose origin has no yaw."""
        self._resolution = occupancy_map.resolution
        self._corner = np.array(occupancy_map.origin[:2])
        cell_distances = ndimage.distance_transform_edt(occupancy_map.cells == FREE_CELL)
        self.distances: Floats = (cell_distances - 0.5) * self._resolution  # (rows, columns) m
        # Blurred, so that the gradient fades along the middle of a corridor and does not flip.
        blurred = ndimage.uniform_filter(self.distances, 2 * round(0.2 / self._resolution) + 1)
        gradient_y, gradient_x = np.gradient(blurred, self._resolution)
        self._table = np.stack([self.distances, gradient_x, gradient_y], axis=-1).reshape(-1, 3)
        self._strides = np.array([1, occupancy_map.cells.shape[1]])

    def lookup(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the (N,) clearance in metres and its (N, 2) gradient at (N, 2) `points`."""
        cell_indices = ((points - self._corner) / self._resolution).astype(np.intp) @ self._strides
        rows = self._table.take(cell_indices, axis=0, mode="clip")
        return rows[:, 0], rows[:, 1:]


class PathPlanner:
    """Shortest paths between the goals of a floor plan.

    Attributes:
        clearance_field: Of the plan's map.
        goals: (G, 2) metres; the plan's goals, each moved to the nearest reachable point.
    """

    def __init__(self, plan: FloorPlan, rng: np.random.Generator) -> None:
        """Build a graph of the free space of `plan`, with edge costs drawn from `rng`."""
        self.clearance_field = ClearanceField(plan.map)
        stride = round(_NODE_SPACING / plan.map.resolution)
        clearance_grid = self.clearance_field.distances[::stride, ::stride]
        is_passable = clearance_grid > BODY_RADIUS + 0.05
        node_clearance = clearance_grid[is_passable]
        node_cells = np.argwhere(is_passable)[:, ::-1] * stride + 0.5
        self._node_positions = np.array(plan.map.origin[:2]) + node_cells * plan.map.resolution

        sources, targets = _list_edges(is_passable)
        edge_lengths = compute_norm(self._node_positions[sources] - self._node_positions[targets])
        graph_shape = (len(node_cells), len(node_cells))
        self._graphs = []
        for node_costs in self._sample_node_costs(node_clearance, rng):
            edge_costs = edge_lengths * (node_costs[sources] + node_costs[targets])
            self._graphs.append(sparse.csr_matrix((edge_costs, (sources, targets)), graph_shape))

        _, components = connected_components(self._graphs[0], directed=False)
        reachable_nodes = np.flatnonzero(components == np.bincount(components).argmax())
        goal_distances = compute_norm(self._node_positions[reachable_nodes] - plan.goals[:, None])
        wall_penalties = 5 * np.maximum(0.6 - node_clearance[reachable_nodes], 0)
        self._goal_nodes = reachable_nodes[(goal_distances + wall_penalties).argmin(axis=1)]
        self.goals: Floats = self._node_positions[self._goal_nodes]
        # By goal and cost map: each node's next node on the way to that goal.
        self._next_nodes: dict[tuple[int, int], list[int]] = {}

    def find_path(self, start_goal: int, end_goal: int, cost_map: int) -> Floats:
        """Return (P, 2) evenly spaced points along the graph's edges, not yet smoothed.

        Args:
            start_goal: Index into `goals`.
            end_goal: Index into `goals`.
            cost_map: The kind of walker, from 0 to COST_MAP_COUNT - 1.
        """
        end_node = int(self._goal_nodes[end_goal])
        if (end_goal, cost_map) not in self._next_nodes:
            _, predecessors = dijkstra(
                self._graphs[cost_map], directed=False, indices=end_node, return_predecessors=True
            )
            self._next_nodes[end_goal, cost_map] = predecessors.tolist()
        next_nodes = self._next_nodes[end_goal, cost_map]
        nodes = [int(self._goal_nodes[start_goal])]
        while nodes[-1] != end_node:
            nodes.append(next_nodes[nodes[-1]])
        return resample_path(self._node_positions[nodes], _BAND_SPACING)

    def smooth_paths(
        self, paths: list[Floats], clearances: Floats, lateral_offsets: Floats
    ) -> list[Floats]:
        """Smooth each path as an elastic band that the walls repel. The ends stay.

        Args:
            paths: (P, 2) points of each path, in metres.
            clearances: (paths,) preferred distance from walls, in metres.
            lateral_offsets: (paths,) preferred offset to the left where there is room, in metres.
        """
        # All paths are processed as one array, in which their end points are fixed.
        point_counts = np.array([len(path) for path in paths])
        path_ends = np.cumsum(point_counts)
        points = np.concatenate(paths)
        is_movable = np.ones(len(points))
        is_movable[path_ends - point_counts] = 0
        is_movable[path_ends - 1] = 0
        previous_points = points[:-2]
        inner_points = points[1:-1]
        next_points = points[2:]
        preferred_clearance = np.repeat(clearances, point_counts)[1:-1]
        preferred_offset = np.repeat(lateral_offsets, point_counts)[1:-1]

        for iteration in range(_SMOOTHING_ITERATIONS):
            clearance, gradient = self.clearance_field.lookup(inner_points)
            repulsion = 0.14 * np.maximum(preferred_clearance - clearance, 0)
            repulsion += (clearance < _TIGHT_CLEARANCE) * 0.05
            displacement = 0.25 * (next_points + previous_points) - 0.5 * inner_points
            displacement += gradient * repulsion[:, None]
            if iteration >= _SMOOTHING_ITERATIONS - _LATERAL_ITERATIONS:
                normals = (next_points - previous_points)[:, ::-1] * (-1, 1) / (2 * _BAND_SPACING)
                free_width = np.clip(clearance - _TIGHT_CLEARANCE, 0, 1)
                displacement += normals * (0.1 * preferred_offset * free_width)[:, None]
            inner_points += displacement * is_movable[1:-1, None]
        return np.split(points, path_ends[:-1])

    def _sample_node_costs(self, node_clearance: Floats, rng: np.random.Generator) -> Floats:
        """Return the (COST_MAP_COUNT, nodes) cost per metre: higher near walls, and random.

        The random part is a sum of long waves, so that each kind of walker prefers other corridors.
        """
        preferred_clearance = rng.uniform(0.8, 1.3)
        wall_costs = 1 + 2 * np.maximum(preferred_clearance - node_clearance, 0) ** 2
        wave_vectors = rng.normal(0, 0.2, (COST_MAP_COUNT, 2, 4))
        phases = rng.uniform(0, 7, (COST_MAP_COUNT, 1, 4))
        random_field = np.cos(self._node_positions @ wave_vectors + phases).sum(axis=-1)
        return wall_costs * np.exp(0.17 * random_field)


def resample_path(path: Floats, spacing: float) -> Floats:
    """Return at least three points about `spacing` metres apart on (P, 2) `path`, ends included."""
    arc_lengths = np.append(0, np.cumsum(compute_norm(np.diff(path, axis=0))))
    point_count = max(3, round(arc_lengths[-1] / spacing) + 1)
    sample_lengths = np.linspace(0, arc_lengths[-1], point_count)
    return np.column_stack([np.interp(sample_lengths, arc_lengths, axis) for axis in path.T])


def _list_edges(is_passable: Bools) -> tuple[Ints, Ints]:
    """Return the two nodes of each edge. Nodes are the true cells of a grid, in row-major order."""
    rows, columns = np.nonzero(is_passable)
    # The padding of -1 lies after the last row and column, where negative indices also land.
    node_indices = np.full(np.add(is_passable.shape, 4), -1)
    node_indices[rows, columns] = np.arange(len(rows))
    neighbors = np.array(
        [node_indices[rows + row, columns + column] for row, column in _NEIGHBOR_OFFSETS]
    )
    _, sources = np.nonzero(neighbors >= 0)
    return sources, neighbors[neighbors >= 0]
