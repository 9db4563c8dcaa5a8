"""Pairing two sets of points, in time that is about proportional to their number.

SciPy is imported inside the functions, because one tracker with ids seldom needs it.
"""

import numpy as np

from htp_ros.core.arrays import Floats, Ints, compute_norm

NEIGHBOR_COUNT = 6  # targets for each point in a crowd
_MAX_BRUTE_FORCE_PAIRS = 2500  # up to here, measuring every pair is faster than a k-d tree
_MAX_DENSE_CELLS = 20_000  # of the gain matrix; up to here, the dense solver is the faster
_GAIN_RESOLUTION = 1e6  # the sparse solver gets integers up to this, so that its sums are exact


def find_nearby_pairs(
    points: Floats, targets: Floats, radius: float, neighbor_count: int = NEIGHBOR_COUNT
) -> tuple[Ints, Ints, Floats]:
    """Return the point indices, target indices and distances of the pairs within `radius`.

    Args:
        points: (N, D) finite coordinates.
        targets: (M, D) finite coordinates.
        radius: Exclusive limit on the distance.
        neighbor_count: If there are many points, each is paired with only this many targets.
    """
    if len(points) * len(targets) <= _MAX_BRUTE_FORCE_PAIRS:
        distances = compute_norm(points[:, None] - targets)
        point_indices, target_indices = np.nonzero(distances < radius)
        return point_indices, target_indices, distances[point_indices, target_indices]
    from scipy.spatial import cKDTree

    tree = cKDTree(targets, balanced_tree=False, compact_nodes=False)
    distances, neighbors = tree.query(points, neighbor_count, distance_upper_bound=radius)
    point_indices, ranks = np.nonzero(distances < radius)
    return point_indices, neighbors[point_indices, ranks], distances[point_indices, ranks]


def solve_assignment(rows: Ints, columns: Ints, gains: Floats) -> Ints:
    """Return the indices of the one-to-one subset of pairs with the largest total gain.

    Args:
        rows: (E,) the first member of each candidate pair.
        columns: (E,) the second member. No pair occurs twice.
        gains: (E,) positive numbers.
    """
    # Imported even if no pair is contested, so that the first message pays for it and no later one.
    from scipy.optimize import linear_sum_assignment

    is_contested = (np.bincount(rows)[rows] > 1) | (np.bincount(columns)[columns] > 1)
    if not np.count_nonzero(is_contested):
        return np.arange(len(rows))
    contested_pairs = is_contested.nonzero()[0]
    rows = _compress_indices(rows[contested_pairs])
    columns = _compress_indices(columns[contested_pairs])
    gains = gains[contested_pairs]

    row_count = int(rows.max()) + 1
    column_count = int(columns.max()) + 1
    if row_count * column_count > _MAX_DENSE_CELLS:
        selected = _solve_sparse_assignment(rows, columns, gains)
    else:
        costs = np.zeros((row_count, column_count))
        costs[rows, columns] = -gains
        assigned_rows, assigned_columns = linear_sum_assignment(costs)
        column_by_row = np.full(row_count, -1)
        column_by_row[assigned_rows] = assigned_columns
        selected = (column_by_row[rows] == columns).nonzero()[0]
    return np.concatenate([(~is_contested).nonzero()[0], contested_pairs[selected]])


def _compress_indices(indices: Ints) -> Ints:
    """Map the distinct values of `indices` to 0, 1, 2, ... in ascending order."""
    return (np.bincount(indices) > 0).cumsum()[indices] - 1


def _solve_sparse_assignment(rows: Ints, columns: Ints, gains: Floats) -> Ints:
    """Return the indices of the optimal pairs. `rows` and `columns` are numbered without gaps."""
    from scipy.sparse import csr_matrix
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    row_count = int(rows.max()) + 1
    column_count = int(columns.max()) + 1
    all_rows = np.arange(row_count)
    all_columns = np.arange(column_count)
    # The solver needs a complete matching, and takes quadratic time unless the matrix is square.
    # So each row has a dummy column that means "unassigned", and each column a dummy row. The
    # dummies of the assigned pairs match each other, through a transposed copy of the pairs.
    edge_rows = np.concatenate([rows, row_count + columns, all_rows, row_count + all_columns])
    edge_columns = np.concatenate(
        [columns, column_count + rows, column_count + all_rows, all_columns]
    )
    node_count = row_count + column_count
    integer_gains = np.round(_GAIN_RESOLUTION * gains / gains.max())
    edge_gains = np.concatenate([integer_gains, integer_gains, np.zeros(node_count)])
    edge_costs = 2 * _GAIN_RESOLUTION - edge_gains  # positive, because 0 means "no edge"
    edges = (edge_rows.astype(np.int32), edge_columns.astype(np.int32))
    costs = csr_matrix((edge_costs, edges), shape=(node_count, node_count))
    column_by_row = min_weight_full_bipartite_matching(costs)[1]
    return (column_by_row[rows] == columns).nonzero()[0]
