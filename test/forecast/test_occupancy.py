"""The cost grid."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.forecast import Forecaster
from htp_ros.forecast.occupancy import (
    EDGE_WIDTH,
    MAX_SIDE_CELLS,
    MIN_SIDE_CELLS,
    OccupancySettings,
    cost_grid,
)

DEFAULT_SETTINGS = OccupancySettings()
NO_LIDAR_SETTINGS = OccupancySettings(costmap_sees_standing=False)
ORIGIN = np.zeros(2)


def predict_people(positions, velocities=0.0, std=0.1, robot=None):
    """Return a constant-velocity forecast with a standard deviation of `std` at every step."""
    positions = np.array(positions, float).reshape(-1, 2)
    ids = list(map(str, range(len(positions))))
    forecaster = Forecaster(ConstantVelocity())
    forecaster.observe_tracks(9.6, ids, positions - 0.4 * np.array(velocities))
    forecaster.observe_tracks(10.0, ids, positions, robot=robot)
    forecast = forecaster.predict()
    covariance = np.broadcast_to(std**2 * np.eye(2), forecast.covariance.shape)
    return replace(forecast, covariance=covariance)


@pytest.mark.parametrize("resolution", [0.05, 0.1, 0.3])
@pytest.mark.parametrize("position", [(1.03, -2.07), (500_000.4, 5_400_000.7)])
def test_person_is_a_non_lethal_disc_of_both_radii(resolution, position):
    settings = replace(NO_LIDAR_SETTINGS, occupancy_resolution=resolution, robot_radius=0.5)
    grid = cost_grid(predict_people([position]), settings)
    angles = np.linspace(0, 2 * np.pi, 50)
    unit_circle = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    assert (grid.cost_at(position + (0.8 - resolution) * unit_circle) == 0.9).all()
    assert (grid.cost_at(position + (1.4 + 2 * resolution) * unit_circle) == 0).all()
    assert (grid.cells.min(), grid.cells.max()) == (0, 90)


def test_standing_people_leave_the_gap_between_them_free():
    pair = predict_people([(0, 0.7), (0, -0.7)], [(0.1, 0), (0, 0)], std=0.3)
    gap_points = np.stack(np.meshgrid(np.linspace(-2, 2, 41), [-0.25, 0, 0.25]), axis=-1)
    grid = cost_grid(pair, DEFAULT_SETTINGS)
    assert not grid.cost_at(gap_points).any()
    assert (grid.cost_at(pair.position + 0.15) == 0.9).all()
    assert cost_grid(pair, NO_LIDAR_SETTINGS).cost_at(ORIGIN) > 0.5
    new_tracks = replace(pair, frames_observed=np.ones(2, dtype=int))
    assert cost_grid(new_tracks, DEFAULT_SETTINGS).cost_at(ORIGIN) > 0.5


@pytest.mark.parametrize("speed", [1.2, 6.0])
def test_cost_decreases_along_the_path_and_is_zero_elsewhere(speed):
    grid = cost_grid(predict_people([(0, 0)], [(0, speed)]), DEFAULT_SETTINGS)
    costs = grid.cost_at(np.outer(np.linspace(0, 3.8, 200), (0, speed)))
    assert (np.diff(costs) <= 0).all()
    assert costs[0] == 0.9 > costs[100] > costs[-1] > 0
    assert grid.cost_at(np.array([(0, -1.5), (speed * 2, 0), (999, 0)])).tolist() == [0, 0, 0]


def test_larger_covariance_widens_the_soft_edge():
    def compute_edge_cost(std):
        grid = cost_grid(predict_people([(0, 0)], [(1.2, 0)], std), DEFAULT_SETTINGS)
        return grid.cost_at(np.array([2.4, 1.1]))

    assert compute_edge_cost(0.1) < 0.05
    assert compute_edge_cost(0.5) > 0.25


def test_cost_of_a_crowd_is_the_maximum_over_its_people():
    rng = np.random.default_rng(0)
    positions = rng.uniform(-15, 15, (6, 2))
    velocities = rng.normal(size=(6, 2))
    points = rng.uniform(-25, 25, (20_000, 2))
    individual_costs = [
        cost_grid(predict_people([position], [velocity], 0.5), DEFAULT_SETTINGS).cost_at(points)
        for position, velocity in zip(positions, velocities, strict=True)
    ]
    costs = cost_grid(predict_people(positions, velocities, 0.5), DEFAULT_SETTINGS).cost_at(points)
    np.testing.assert_equal(costs, np.max(individual_costs, axis=0))


def test_dilation_does_not_wrap_around_rows():
    points = np.random.default_rng(0).uniform(-5, 5, (20_000, 2))
    costs = cost_grid(predict_people([(0, 0)], std=0.5), NO_LIDAR_SETTINGS).cost_at(points)
    assert np.hypot(*points[costs > 0].T).max() < 0.6 + EDGE_WIDTH + 0.35


def test_empty_grid_is_large_enough_for_nav2_to_redraw_its_costmap():
    cells = cost_grid(predict_people([]), DEFAULT_SETTINGS).cells
    assert cells.shape == (MIN_SIDE_CELLS, MIN_SIDE_CELLS)
    assert not cells.any()


@pytest.mark.parametrize("robot", [None, (1.0, 1.0)])
@pytest.mark.parametrize("other_positions", [[(9e6, 0)], [(9e6, 0), (2, 2)]])
def test_distant_outlier_neither_enlarges_nor_moves_the_grid(robot, other_positions):
    grid = cost_grid(predict_people([(0, 0), *other_positions], robot=robot), DEFAULT_SETTINGS)
    assert max(grid.cells.shape) <= MAX_SIDE_CELLS
    assert grid.cost_at(ORIGIN) == 0.9


@pytest.mark.parametrize("resolution", [0.02, 0.1, 0.5])
def test_grid_size_is_bounded_at_the_largest_radii_and_horizon(resolution):
    settings = OccupancySettings(
        occupancy_resolution=resolution, occupancy_horizon=60.0, person_radius=2.0, robot_radius=3.0
    )
    rng = np.random.default_rng(0)
    positions = [(0, 0), *rng.uniform(-600, 600, (40, 2)) * resolution]
    grid = cost_grid(predict_people(positions, (1.0, 0.5), robot=(0.0, 0.0)), settings)
    assert max(grid.cells.shape) <= MAX_SIDE_CELLS
    assert grid.cost_at(ORIGIN) == 0.9
