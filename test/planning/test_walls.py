"""How the map's walls change `collision_probability`."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.arrays import make_rotation_matrix
from htp_ros.forecast import Forecaster
from htp_ros.planning import collision_probability

CORRIDOR_WALLS = [(-10, 1.2, 10, 1.3), (-10, -1.3, 10, -1.2)]


def compute_probabilities(forecast, points, time, radius=0.6):
    return collision_probability(forecast, np.array(points)[:, None], [time], radius)[:, 0]


def predict_walker(occupancy_map, end_position, velocity):
    """Return the shipped network's forecast of someone who has walked straight for 3.2 s."""
    forecaster = Forecaster.load(device="cpu")
    forecaster.set_map(occupancy_map.cells, occupancy_map.resolution, occupancy_map.origin)
    for time in np.linspace(-3.2, 0, 17):
        position = np.add(end_position, time * np.array(velocity))
        forecaster.observe_tracks(10 + time, ["walker"], [position])
    return forecaster.predict()


@pytest.mark.parametrize("yaw", [0.0, 0.8])
def test_wall_lowers_the_probability_behind_it_by_its_trust(make_forecast, make_map, yaw):
    rotation = make_rotation_matrix(np.array(yaw))
    occupancy_map = make_map((-10, 0, 10, 0.05)).transform((0.0, 0.0, yaw))
    forecast = make_forecast([rotation @ (-2, -0.5)], [rotation @ (1, 0)], 0.5 * np.eye(2))
    far_side = [rotation @ (0, 0.7)]
    without_map = compute_probabilities(forecast, far_side, 2).item()
    trusted, half_trusted, untrusted = (
        compute_probabilities(
            replace(forecast, map=replace(occupancy_map, wall_crossing_rate=rate)), far_side, 2
        ).item()
        for rate in (0.0, 0.02, 0.5)
    )
    assert 0 < trusted < 0.4 * without_map < half_trusted < untrusted
    assert untrusted == pytest.approx(without_map, rel=0.03)


@pytest.mark.parametrize("std", [0.5, 1.0, 1.5])
def test_mass_stays_inside_a_corridor(make_forecast, make_map, std):
    forecast = make_forecast([(-2, 0.4)], [(1, 0)], std**2 * np.eye(2), make_map(*CORRIDOR_WALLS))
    points = np.mgrid[-8:8:0.1, -6:6:0.1].reshape(2, -1).T + 0.05
    mass = compute_probabilities(forecast, points, 2, radius=0.1) / np.pi
    assert mass.sum() == pytest.approx(1, abs=0.03)
    assert mass[np.abs(points[:, 1]) < 1.2].sum() > 0.9


def test_path_into_a_wall_is_split_between_both_sides(make_forecast, make_map):
    forecast = make_forecast([(-2, 0)], [(1, 0)], 0.04 * np.eye(2), make_map((0, -10, 0.1, 10)))
    before, behind = compute_probabilities(forecast, [(-0.3, 0), (2, 0)], 4)
    assert min(before, behind) > 0.3
    assert before + behind == pytest.approx(1, abs=0.1)


def test_path_around_a_corner_keeps_its_probability(make_forecast, make_map):
    forecast = make_forecast([(-1, -0.5)], [(1, 0)], 0.09 * np.eye(2), make_map((-10, 0, 0, 0.05)))
    points = [(1.4, -0.5), (1.4, 0.2)]
    expected = compute_probabilities(replace(forecast, map=None), points, 2.4)
    np.testing.assert_allclose(compute_probabilities(forecast, points, 2.4), expected, atol=1e-3)


@pytest.mark.parametrize("door_distance", [0.05, 0.5, 1.0, 2.0])
@pytest.mark.parametrize("speed", [1.0, 1.4])
def test_walker_counts_behind_a_door_that_is_shut_in_the_map(make_map, door_distance, speed):
    occupancy_map = make_map(*CORRIDOR_WALLS, (0, -1.2, 0.1, 1.2))
    forecast = predict_walker(occupancy_map, (-door_distance, 0), (speed, 0))
    time = (door_distance + 1.0) / speed
    assert compute_probabilities(forecast, [(1.0, 0)], time) >= 0.2


@pytest.mark.parametrize("wall_thickness", [0.1, 3.0])
@pytest.mark.parametrize("depth", [-0.1, 0.05, 0.2])
def test_shifted_wall_does_not_hide_a_walker(make_map, wall_thickness, depth):
    """The walker is `depth` metres past the wall's face, and the robot is in the corridor."""
    occupancy_map = make_map((-10, 0, 10, wall_thickness), (-10, -2.5, 10, -2.4))
    forecast = predict_walker(occupancy_map, (0, depth), (1.2, 0))
    for time in (0.0, 0.4):
        assert compute_probabilities(forecast, [(1.2 * time, depth - 0.5)], time) >= 0.5


def test_grazing_a_wall_is_no_evidence_of_a_door(make_forecast, make_map):
    forecast = make_forecast([(0, 0.3)], [(1.2, 0)], 0.04 * np.eye(2), make_map(*CORRIDOR_WALLS))
    drifting = replace(forecast, velocity=np.array([[1.2, 0.4]]))
    assert compute_probabilities(drifting, [(4.8, 1.9)], 4) < 0.01


def test_result_does_not_depend_on_distant_people_or_on_the_origin(make_forecast, make_map):
    occupancy_map = make_map(*CORRIDOR_WALLS)
    points = np.random.default_rng(0).uniform(-3, 3, (200, 2))
    forecast = make_forecast([(-2, 0.4)], [(1, 0)], np.eye(2), occupancy_map)
    origin = np.array([500_000.0, 5_400_000.0])
    positions = np.array([(-2, 0.4), (9.5, 9.5), (9e3, 0)]) + origin
    shifted_map = occupancy_map.transform((*origin, 0.0))
    crowd = make_forecast(positions, [(1, 0), (0, 0), (0, 0)], np.eye(2), shifted_map)
    np.testing.assert_allclose(
        compute_probabilities(crowd, points + origin, 2),
        compute_probabilities(forecast, points, 2),
        atol=1e-3,
    )


@pytest.mark.parametrize("yaw", [0.0, 0.8])
@pytest.mark.parametrize("thickness, is_door", [(0.05, True), (0.4, True), (1.0, False)])
def test_only_a_thin_wall_may_be_an_open_door(make_forecast, make_map, yaw, thickness, is_door):
    """The constant-velocity path crosses the wall, so it keeps at least 1 minus the trust."""
    rotation = make_rotation_matrix(np.array(yaw))
    occupancy_map = make_map((0.05, -10, 0.05 + thickness, 10)).transform((0.0, 0.0, yaw))
    forecast = make_forecast(
        [rotation @ (-2, 0)], [rotation @ (1, 0)], 0.04 * np.eye(2), occupancy_map
    )
    behind = compute_probabilities(forecast, [rotation @ (2, 0)], 4).item()
    if is_door:
        assert behind > 0.3
    else:
        assert behind == pytest.approx(1 - occupancy_map.wall_trust, abs=0.01)


def test_network_states_no_risk_inside_a_solid_wall(make_map):
    forecast = predict_walker(make_map(*CORRIDOR_WALLS, (0, -10, 3, 10)), (-1, 0), (1.2, 0))
    assert compute_probabilities(forecast, [(1.0, 0)], 2 / 1.2) < 0.05
