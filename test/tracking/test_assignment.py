"""The sparse assignment, against SciPy's dense solver."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from htp_ros.tracking.assignment import find_nearby_pairs, solve_assignment


@pytest.mark.parametrize("point_count", [0, 1, 12, 400])
def test_assignment_of_nearby_pairs_has_optimal_gain(point_count):
    rng = np.random.default_rng(point_count)
    points, targets = rng.uniform(0, 1.5 * point_count**0.5, (2, point_count, 2))
    rows, columns, distances = find_nearby_pairs(points, targets, radius=1.0)
    selected = solve_assignment(rows, columns, gains=1 - distances)

    assert len(set(rows[selected])) == len(set(columns[selected])) == len(selected)
    dense_gains = np.maximum(1 - cdist(points, targets), 0)
    optimal_gain = dense_gains[linear_sum_assignment(dense_gains, maximize=True)].sum()
    assert (1 - distances[selected]).sum() == pytest.approx(optimal_gain, abs=1e-3)


@pytest.mark.parametrize("area_per_point", [0.5, 2.0])
@pytest.mark.parametrize("has_ties", [False, True])
def test_sparse_assignment_has_optimal_gain(area_per_point, has_ties):
    point_count = 1500
    rng = np.random.default_rng(0)
    points = rng.uniform(0, (area_per_point * point_count) ** 0.5, (point_count, 2))
    rows, columns, distances = find_nearby_pairs(points, rng.normal(points, 0.3), radius=1.0)
    gains = np.ceil(3 * (1 - distances)) if has_ties else 1 - distances
    selected = solve_assignment(rows, columns, gains)

    assert len(set(rows[selected])) == len(set(columns[selected])) == len(selected)
    dense_gains = np.zeros((point_count, point_count))
    dense_gains[rows, columns] = gains
    optimal_gain = dense_gains[linear_sum_assignment(dense_gains, maximize=True)].sum()
    assert gains[selected].sum() == pytest.approx(optimal_gain, abs=1e-3)
