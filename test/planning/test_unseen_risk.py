"""Branching modes, occluded people and undetected people in the probability and in both grids."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.geometry import transform_points
from htp_ros.core.unseen import OccludedPeople, StoredUnseen, UndetectedDensity
from htp_ros.forecast.occupancy import OccupancySettings, cost_grid
from htp_ros.planning import CollisionModel, collision_probability
from htp_ros.planning.risk_grid import MAX_RISK, compute_risk_grid

SETTINGS = OccupancySettings()
DISC_AREA = np.pi * 0.6**2


def add_occluded_person(forecast, existence=0.8):
    """Add someone who stands at (1, 1) with probability 0.75, and else at (-2, 0)."""
    modes = np.broadcast_to(np.array([(1.0, 1.0), (-2.0, 0.0)])[None, :, None], (1, 2, 13, 2))
    occluded = OccludedPeople(
        ids=["hidden"],
        existence=np.array([existence]),
        since_seen=np.array([6.0]),
        modes=modes,
        mode_probability=np.array([[0.75, 0.25]]),
        mode_covariance=np.broadcast_to(0.01 * np.eye(2), (1, 2, 13, 2, 2)),
    )
    return replace(forecast, unseen=StoredUnseen({}, occluded, forecast.undetected))


def add_density(forecast, density, origin=(-5.0, -5.0, 0.0)):
    """Add a density in people per m^2, broadcast to 13 layers of 20 by 20 cells of 0.5 m."""
    layers = np.broadcast_to(density, (13, 20, 20)).astype(np.float32)
    undetected = UndetectedDensity(origin, 0.5, layers)
    return replace(forecast, unseen=StoredUnseen({}, forecast.occluded, undetected))


def compute_probabilities(forecast, points, time=1.0, radius=0.6):
    return collision_probability(forecast, np.array(points)[:, None], [time], radius)[:, 0]


@pytest.mark.parametrize("listed_positions", [[], [(3, -3)]])
def test_occluded_person_counts_by_existence_and_mode(make_forecast, listed_positions):
    forecast = add_occluded_person(make_forecast(listed_positions))
    points = [(1, 1), (-2, 0), (0, -1)]
    assert compute_probabilities(forecast, points) == pytest.approx([0.6, 0.2, 0], abs=0.01)
    grid = compute_risk_grid(forecast, np.zeros(2), SETTINGS)
    assert grid.moving_risk[:, 20, 20] / MAX_RISK == pytest.approx(0.6, abs=0.01)
    costs = cost_grid(forecast, SETTINGS).cost_at(np.array(points))
    assert costs == pytest.approx([0.54, 0.18, 0], abs=0.015)


@pytest.mark.parametrize("radius", [0.1, 0.6, 3.0, 20.0])
def test_uniform_density_gives_the_poisson_probability_everywhere(make_forecast, radius):
    forecast = add_density(make_forecast([]), 0.002)
    probability = compute_probabilities(forecast, [(0, 0), (4.9, -4.9), (900, 0)], radius=radius)
    assert probability == pytest.approx(1 - np.exp(-0.002 * np.pi * radius**2), rel=1e-3)


@pytest.mark.parametrize("origin", [(-5.0, -5.0, 0.0), (500_000.0, 5_400_000.0, 2.0)])
def test_density_counts_at_its_own_cell_and_time(make_forecast, origin):
    density = np.zeros((13, 20, 20))
    density[3, 4, 15] = 2.0  # half a person
    forecast = add_density(make_forecast([]), density, origin)
    points = transform_points(np.array([(7.75, 2.25), (2.25, 7.75), (7.75, 4.0)]), origin)
    for time, count in ((1.2, 0.5), (1.4, 0.25), (0.4, 0.0)):
        expected = [1 - np.exp(-count), 0, 0]
        assert compute_probabilities(forecast, points, time) == pytest.approx(expected, abs=0.01)
    costs = cost_grid(forecast, SETTINGS).cost_at(points)
    assert costs[0] > 0.3 > costs[1] == 0


def test_low_density_is_in_both_risk_grids_but_has_no_cost(make_forecast):
    forecast = add_density(make_forecast([]), 0.04)
    grid = compute_risk_grid(forecast, np.zeros(2), SETTINGS)
    expected = round(MAX_RISK * (1 - np.exp(-0.04 * DISC_AREA)))
    assert set(grid.risk.ravel()) == set(grid.moving_risk.ravel()) == {expected}
    assert not cost_grid(forecast, SETTINGS).cells.any()


def test_listed_occluded_and_undetected_people_are_independent(make_forecast):
    listed = make_forecast([(1, 0)], covariance=0.3 * np.eye(2))
    parts = [listed, add_occluded_person(make_forecast([])), add_density(make_forecast([]), 0.1)]
    combined = add_density(add_occluded_person(listed), 0.1)
    points = np.random.default_rng(0).uniform(-2, 2, (100, 2))
    expected = 1 - np.prod([1 - compute_probabilities(part, points) for part in parts], axis=0)
    np.testing.assert_allclose(compute_probabilities(combined, points), expected, atol=1e-4)
    prepared = CollisionModel.from_forecast(combined).compute_probability(points[:, None], [1.0])
    np.testing.assert_allclose(prepared[:, 0], expected, atol=1e-4)


def test_both_branches_count_and_the_best_path_between_them_counts_little(make_forecast):
    forecast = make_forecast([(0, 0)], [(1, 0)], 4 * np.eye(2))
    lateral_offsets = forecast.path[0, :, ::-1]
    forecast = replace(
        forecast,
        modes=np.array([[lateral_offsets, -lateral_offsets]]),
        mode_probability=np.array([[0.5, 0.5]]),
        explicit_mode_covariance=np.broadcast_to(0.04 * np.eye(2), (1, 2, 12, 2, 2)),
    )
    points = np.array([(0, 3), (0, -3), (3, 0)])
    left, right, middle = compute_probabilities(forecast, points, time=3)
    assert left == pytest.approx(right, abs=1e-3)
    assert left > 0.3 > 0.05 > middle
    assert (cost_grid(forecast, SETTINGS).cost_at(points) > 0.2).all()


def test_occluded_person_stays_on_each_modes_side_of_a_wall(make_forecast, make_map):
    forecast = add_occluded_person(make_forecast([]), existence=1.0)
    covariance = np.broadcast_to(0.8**2 * np.eye(2), (1, 2, 13, 2, 2))
    unseen = StoredUnseen({}, replace(forecast.occluded, mode_covariance=covariance))
    occupancy_map = make_map((-10, 1.4, 10, 1.5), (-0.6, -10, -0.5, 1.4))
    points = np.mgrid[-6:6:0.1, -6:6:0.1].reshape(2, -1).T + 0.05
    mass, unconfined_mass = (
        compute_probabilities(replace(forecast, unseen=unseen, map=walls), points, radius=0.1)
        / np.pi
        for walls in (occupancy_map, None)
    )
    is_behind = points[:, 1] > 1.5
    assert mass.sum() == pytest.approx(unconfined_mass.sum(), abs=0.05)
    assert mass[is_behind].sum() < unconfined_mass[is_behind].sum() / 3
    is_in_other_room = points[:, 0] < -0.6
    assert mass[is_in_other_room].sum() == pytest.approx(0.25, abs=0.08)
