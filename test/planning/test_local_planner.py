"""The local planner and the bases that it drives, in small scenes."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.unseen import OccludedPeople, StoredUnseen, UndetectedDensity
from htp_ros.planning.kinematics import MAX_ANGULAR_VELOCITY, DifferentialBase, OmniBase
from htp_ros.planning.local_planner import (
    GOAL_TOLERANCE,
    ROLLOUT_TIMES,
    LocalPlannerSettings,
    make_risk_function,
    select_velocity,
)
from htp_ros.planning.navigation import (
    NavigationFunction,
    StraightLineNavigation,
    compute_path_costs,
)

START = np.zeros((1, 2))
GOAL = np.array([[8.0, 0.0]])
STRAIGHT_TO_GOAL = StraightLineNavigation(GOAL)
DEFAULT_SETTINGS = LocalPlannerSettings()
TIME_STEP = 0.2  # seconds
parametrize_bases = pytest.mark.parametrize("base_type", [DifferentialBase, OmniBase])


def drive_to_goal(base_type, navigation, get_forecast, heading=0.0, settings=DEFAULT_SETTINGS):
    """Return (ticks, 2) the robot's positions from START. `get_forecast` takes the time."""
    positions = [START]
    base = base_type.create_at_rest(np.full((1, 1), heading))
    for time in np.arange(0, 30, TIME_STEP):
        risk_function = make_risk_function(get_forecast(time), positions[-1][0], 0, settings.margin)
        velocity = select_velocity(positions[-1], base, navigation, risk_function, settings)
        base, displacement = base.advance(velocity[:, None], settings.max_acceleration, TIME_STEP)
        positions.append(positions[-1] + displacement[:, 0])
        if compute_path_costs(navigation, positions[-1]) < 0.25:
            return np.concatenate(positions)
    pytest.fail(f"the robot reached only {positions[-1]}")


@parametrize_bases
@pytest.mark.parametrize("velocity", [(0, 1.3), (-1.3, 0), (0, 0), (0, -4.0), (0.4, 0)])
def test_robot_avoids_a_person_on_a_collision_course(make_forecast, base_type, velocity):
    def get_person_position(time):
        return np.array([4.0, 0.0]) + np.multiply.outer(time - 4.3, velocity)

    positions = drive_to_goal(
        base_type, STRAIGHT_TO_GOAL, lambda time: make_forecast(get_person_position(time), velocity)
    )
    person_positions = get_person_position(TIME_STEP * np.arange(len(positions)))
    assert np.linalg.norm(positions - person_positions, axis=1).min() > 0.6


@parametrize_bases
@pytest.mark.parametrize("speed", [0.3, 1.0, 2.0])
def test_robot_drives_straight_at_max_speed_without_people(make_forecast, base_type, speed):
    empty = make_forecast([])
    settings = LocalPlannerSettings(max_speed=speed)
    positions = drive_to_goal(base_type, STRAIGHT_TO_GOAL, lambda _: empty, settings=settings)
    assert not positions[:, 1].any()
    assert np.diff(positions[:, 0]).max() == pytest.approx(TIME_STEP * speed)
    assert TIME_STEP * len(positions) < 8 / speed + 1.5


@pytest.mark.parametrize("heading", [0.0, 1.5, np.pi])
def test_robot_passes_a_door_without_touching_a_wall(make_forecast, make_map, heading):
    occupancy_map = make_map((3, -10, 3.05, 3), (3, 3.9, 3.05, 10))
    navigation = NavigationFunction.compute(GOAL, START, occupancy_map, 0.3)
    empty = make_forecast([])
    positions = drive_to_goal(DifferentialBase, navigation, lambda _: empty, heading=heading)
    wall_points = occupancy_map.get_wall_points((-10, -10), (10, 10))
    assert np.linalg.norm(positions[:, None] - wall_points, axis=-1).min() > 0.22
    assert TIME_STEP * len(positions) < 15
    length = np.linalg.norm(np.diff(positions, axis=0), axis=1).sum() + GOAL_TOLERANCE
    assert length == pytest.approx(10.7, abs=0.7)


def test_path_keeps_its_distance_from_a_corner_where_there_is_room(make_forecast, make_map):
    navigation = NavigationFunction.compute(GOAL, START, make_map((3, -10, 5, 0.5)), 0.3)
    positions = drive_to_goal(DifferentialBase, navigation, lambda _: make_forecast([]))
    assert np.linalg.norm(positions - (3, 0.5), axis=1).min() > 0.8


def test_robot_at_rest_beside_a_narrow_door_never_stalls(make_map):
    rng = np.random.default_rng(0)
    occupancy_map = make_map((1, -10, 2, 1), (1, 1.8, 2, 10))
    positions = rng.uniform((0.6, 0.5), (1.2, 2.3), (200, 2))
    wall_points = occupancy_map.get_wall_points((0, 0), (3, 3))
    positions = positions[np.linalg.norm(positions[:, None] - wall_points, axis=-1).min(1) > 0.3]
    navigation = NavigationFunction.compute(GOAL, positions, occupancy_map, 0.3)
    navigation = navigation[np.zeros(len(positions), int)]
    base = DifferentialBase.create_at_rest(rng.uniform(-np.pi, np.pi, (len(positions), 1)))
    for _ in range(40):
        velocity = select_velocity(
            positions, base, navigation, lambda offsets: 0 * offsets[..., 0], DEFAULT_SETTINGS
        )
        base, displacement = base.advance(velocity[:, None], 1.5, TIME_STEP)
        positions = positions + displacement[:, 0]
    assert positions[:, 0].min() > 2


def test_waiting_robot_turns_towards_its_path_without_moving():
    base = DifferentialBase.create_at_rest(np.ones((1, 1)))

    def compute_risk(offsets):
        return (np.linalg.norm(offsets, axis=-1) > 0.001).astype(np.float32)

    for _ in range(10):
        velocity = select_velocity(START, base, STRAIGHT_TO_GOAL, compute_risk, DEFAULT_SETTINGS)
        base, displacement = base.advance(velocity[:, None], 1.5, TIME_STEP)
        assert not displacement.any()
    assert abs(base.heading.item()) < 0.2


def test_start_and_goal_may_be_closer_to_a_wall_than_robot_radius(make_forecast, make_map):
    navigation = NavigationFunction.compute(GOAL, START, make_map((-10, -0.2, 10, -0.15)), 0.3)
    positions = drive_to_goal(DifferentialBase, navigation, lambda _: make_forecast([]))
    assert positions[:, 1].min() >= 0
    assert np.linalg.norm(positions[-1] - GOAL) < 0.5


def test_velocity_is_zero_without_a_path_to_the_goal(make_forecast, make_map):
    closed_room = make_map((6, -2, 9, -1.9), (6, 2, 9, 2.1), (6, -2, 6.1, 2), (9, -2, 9.1, 2.1))
    navigation = NavigationFunction.compute(GOAL, START, closed_room, 0.3)
    assert np.isinf(compute_path_costs(navigation, START))
    risk_function = make_risk_function(make_forecast([]), START[0], 0.0, 0.7)
    base = OmniBase.create_at_rest(np.zeros((1, 1)))
    assert not select_velocity(START, base, navigation, risk_function, DEFAULT_SETTINGS).any()


def test_differential_base_keeps_its_limits_and_never_slides_or_reverses():
    base = DifferentialBase.create_at_rest(np.zeros(50))
    for velocity in np.random.default_rng(0).uniform(-0.7, 0.7, (40, 50, 2)):
        next_base, displacement = base.advance(velocity, 1.5, TIME_STEP)
        assert (np.abs(next_base.speed - base.speed) <= 1.5 * TIME_STEP + 1e-9).all()
        assert (next_base.speed >= 0).all()
        assert (np.abs(next_base.angular_velocity) <= MAX_ANGULAR_VELOCITY).all()
        heading = (base.heading + next_base.heading) / 2
        lateral = displacement[:, 1] * np.cos(heading) - displacement[:, 0] * np.sin(heading)
        np.testing.assert_allclose(lateral, 0, atol=1e-9)
        base = next_base


def test_age_is_added_to_the_rollout_times(make_forecast):
    forecast = make_forecast([(0, 0)], [(4, 0)], 0.01 * np.eye(2))
    offsets = np.outer(ROLLOUT_TIMES + 0.5, (4, 0))[None, :, None]
    assert make_risk_function(forecast, START[0], age=0.5, margin=0.6)(offsets).min() > 0.99
    assert make_risk_function(forecast, START[0], age=0.0, margin=0.6)(offsets).max() < 0.01


def test_larger_covariance_increases_clearance(make_forecast):
    def measure_clearance(std):
        forecast = make_forecast([(4, 0.2)], covariance=std**2 * np.eye(2))
        positions = drive_to_goal(OmniBase, STRAIGHT_TO_GOAL, lambda _: forecast)
        return np.linalg.norm(positions - (4, 0.2), axis=1).min()

    assert measure_clearance(0.3) > measure_clearance(0.05) + 0.2


@pytest.mark.parametrize(
    "standstill_weight, first_column, density", [(0.2, 0, 0.15), (1.0, 6, 0.15), (0.2, 6, 5.0)]
)
def test_undetected_people_slow_the_robot_and_never_stop_it(
    make_forecast, standstill_weight, first_column, density
):
    layers = np.zeros((13, 1, 20), np.float32)
    layers[..., first_column:] = density
    undetected = UndetectedDensity((0.0, 0.0, 0.0), 0.5, layers)
    forecast = replace(make_forecast([]), unseen=StoredUnseen({}, None, undetected))
    settings = LocalPlannerSettings(standstill_weight=standstill_weight, undetected_cost=10.0)
    positions = drive_to_goal(
        DifferentialBase, STRAIGHT_TO_GOAL, lambda _: forecast, settings=settings
    )
    speeds = np.diff(positions[:, 0]) / TIME_STEP
    assert speeds[positions[1:, 0] < 7].min() > 0.2  # After that, it brakes for the goal.
    assert speeds[(positions[1:, 0] > 4) & (positions[1:, 0] < 6)].mean() < 0.7


@pytest.mark.parametrize("existence, is_avoided", [(0.12, False), (0.9, True)])
def test_only_a_likely_occluded_person_blocks_a_corridor(
    make_forecast, make_map, existence, is_avoided
):
    occluded = OccludedPeople(
        ids=["hidden"],
        existence=np.array([existence]),
        since_seen=np.array([5.0]),
        modes=np.broadcast_to((1.5, 0.0), (1, 1, 13, 2)),
        mode_probability=np.ones((1, 1)),
        mode_covariance=np.broadcast_to(0.04 * np.eye(2), (1, 1, 13, 2, 2)),
    )
    forecast = replace(make_forecast([]), unseen=StoredUnseen({}, occluded))
    corridor = make_map((-10, 0.6, 10, 0.7), (-10, -0.7, 10, -0.6))
    navigation = NavigationFunction.compute(GOAL, START, corridor, 0.3)
    settings = LocalPlannerSettings(standstill_weight=0.2)
    position = START
    base = DifferentialBase.create_at_rest(np.zeros((1, 1)))
    for _ in range(35):
        risk_function = make_risk_function(forecast, position[0], 0, settings.margin)
        velocity = select_velocity(position, base, navigation, risk_function, settings)
        base, displacement = base.advance(velocity[:, None], settings.max_acceleration, TIME_STEP)
        position = position + displacement[:, 0]
    assert position[0, 0] < 0.9 if is_avoided else position[0, 0] > 2.5
