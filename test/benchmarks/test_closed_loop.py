"""The closed-loop benchmark: its crossings, its scoring and what each robot perceives."""

import sys
from dataclasses import replace

import closed_loop
import numpy as np
import pytest
from closed_loop_simulation.crowd import (
    CROSSING_LENGTH,
    CROSSING_TIMEOUT,
    TICK_DURATION,
    Crossings,
    Crowd,
    measure_path_lengths,
)
from closed_loop_simulation.forecasts import (
    compute_forecasts,
    make_oracle_forecast,
    make_static_forecast,
)
from closed_loop_simulation.perception import FullView, GridView, NarrowView
from closed_loop_simulation.planner import run_planner, tune_planner
from closed_loop_simulation.reliability import compute_reliability_curve
from closed_loop_simulation.simulation import CrossingResults, RobotStates, simulate_crossings

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Tracks
from htp_ros.forecast import Forecaster
from htp_ros.planning.local_planner import ROLLOUT_TIMES, LocalPlannerSettings, make_risk_function
from htp_ros.planning.navigation import StraightLineNavigation

TIMES = 0.4 * np.arange(120)[:, None, None]  # (frames, 1, 1) seconds
DEFAULT_SETTINGS = LocalPlannerSettings()


def make_crowd(recording, goals=((8.0, 0.0),)):
    """Return a crowd whose crossings lead from the origin to `goals`, from 4 s into `recording`."""
    crowd = Crowd(recording, 1, noise_std=0.0)
    goals = np.array(goals)
    start_frames = np.full(len(goals), 10)
    crowd.crossings = Crossings(start_frames, 0 * goals, goals, StraightLineNavigation(goals))
    return crowd


def compute_baseline_forecasts(crowd):
    return compute_forecasts(crowd, Forecaster(ConstantVelocity()))


def drive_along_x(crowd, speed=1.0):
    """Simulate the first crossing of `crowd` at a constant requested velocity."""
    return simulate_crossings(crowd, lambda robots: np.array([[speed, 0.0]]), np.arange(1))


@pytest.fixture
def make_hall_recording(make_recording):
    """Return a factory of twelve people on curved paths; with a map, a wall reaches the centre."""

    def make(with_map, frame_count=120):
        phases = np.arange(24).reshape(12, 2) ** 2
        recording = make_recording(5 * np.sin(TIMES[:frame_count] / 5 + phases))
        cells = np.pad(np.zeros((138, 138), np.int8), 1, constant_values=100)
        cells[:70, 70] = 100
        occupancy_map = OccupancyMap(cells, 0.1, (-7.0, -7.0, 0.0))
        return replace(recording, map=occupancy_map if with_map else None)

    return make


@pytest.mark.parametrize("lateral_offset, collides", [(0.5, True), (0.7, False)])
def test_clearance_is_the_minimum_distance_also_between_ticks(
    make_recording, lateral_offset, collides
):
    results = drive_along_x(make_crowd(make_recording(TIMES * [-2.9, 0] + [27.3, lateral_offset])))
    assert results.clearance == pytest.approx([lateral_offset])
    assert results.collided == results.failed == collides
    # Four ticks of 0.2 s cover 0.56 m, and the other 7.14 m to within 0.3 m of the goal take 36.
    assert results.duration == pytest.approx([8.0])


def test_timeout_is_a_failure_without_a_collision(make_recording):
    results = drive_along_x(make_crowd(make_recording(0 * TIMES + [4, 3])), speed=0.0)
    assert results.duration == CROSSING_TIMEOUT
    assert results.failed and not results.collided


def test_person_who_appears_at_the_robot_is_not_a_collision(make_recording):
    recording = make_recording(TIMES * [0, 2] + [3.8, -16])
    assert drive_along_x(make_crowd(recording)).collided

    empty = [Tracks(tracks.stamp, [], tracks.positions[:0]) for tracks in recording.tracks[:20]]
    crowd = make_crowd(replace(recording, tracks=empty + recording.tracks[20:]))
    assert not drive_along_x(crowd).collided
    views = [
        FullView(crowd, compute_baseline_forecasts(crowd)),
        GridView(crowd, compute_baseline_forecasts(crowd)),
        NarrowView(crowd, ConstantVelocity(), opening_degrees=110, latency=0.15),
    ]
    for view in views:
        assert not run_planner([view], DEFAULT_SETTINGS).failed


def test_track_that_jumps_onto_the_robot_is_not_a_collision(make_recording):
    positions = np.where(TIMES < 7.9, [3.8, 3.0], [3.8, 0.0])
    assert not drive_along_x(make_crowd(make_recording(positions))).collided


def test_crossings_depend_only_on_the_seed_and_start_clear_of_people(
    make_recording, straight_paths
):
    phases = np.arange(24).reshape(12, 2)
    recording = make_recording(straight_paths[0] / 100 + np.sin(TIMES / 3 + phases))
    crowd, same_seed, other_seed = (Crowd(recording, 30, 0.05, seed) for seed in (0, 0, 1))
    crossings = crowd.crossings
    assert np.array_equal(crossings.starts, same_seed.crossings.starts)
    assert not np.allclose(crossings.starts, other_seed.crossings.starts)
    lengths = np.linalg.norm(crossings.goals - crossings.starts, axis=1)
    assert lengths == pytest.approx(CROSSING_LENGTH)
    people = crowd.get_true_positions(0)[crossings.start_frames]
    assert np.linalg.norm(people - crossings.starts[:, None], axis=-1).min() > 1.5
    with pytest.raises(InputError, match="too short"):
        Crowd(replace(recording, tracks=recording.tracks[:60]), 30, 0.05)


def test_indoor_paths_avoid_walls_and_crossing_a_wall_is_a_failure(make_hall_recording):
    crowd = Crowd(make_hall_recording(with_map=True), 20, 0.05)
    crossings = crowd.crossings
    lengths = measure_path_lengths(crossings.navigation, crossings.starts)
    assert lengths == pytest.approx([CROSSING_LENGTH] * 20, abs=0.5)

    def drive_straight_to_goal(robots):
        return (crossings.goals[robots.crossing_indices] - robots.positions) / 4

    crosses_wall = crowd.map.is_crossed_by(np.stack([crossings.starts, crossings.goals], axis=1))
    results = simulate_crossings(crowd, drive_straight_to_goal, np.arange(20))
    assert crosses_wall.any() and (results.hit_wall & results.failed)[crosses_wall].all()
    view = FullView(crowd, compute_baseline_forecasts(crowd))
    assert not run_planner([view], DEFAULT_SETTINGS).hit_wall.any()


@pytest.mark.parametrize("view_type", [FullView, GridView])
def test_forecast_avoids_a_collision_that_static_people_cause(make_recording, view_type):
    crowd = make_crowd(make_recording((TIMES - 8.2) * [0, 1.8] + [4, 0]))
    forecasts = compute_baseline_forecasts(crowd)
    static_view = FullView(crowd, list(map(make_static_forecast, forecasts)))
    assert run_planner([static_view], DEFAULT_SETTINGS).collided
    assert not run_planner([view_type(crowd, forecasts)], DEFAULT_SETTINGS).failed


def test_oracle_forecast_is_the_true_path_and_is_finite_after_the_recording(make_recording):
    positions = 3 * np.sin(TIMES / 2 + [0, 1])
    crowd = Crowd(make_recording(positions), 1, noise_std=0.05)
    forecasts = compute_baseline_forecasts(crowd)
    assert make_oracle_forecast(crowd, forecasts[20]).path[0] == pytest.approx(positions[21:33, 0])
    assert np.isfinite(make_oracle_forecast(crowd, forecasts[-3]).path).all()


@pytest.mark.parametrize("with_map", [False, True])
def test_batched_risk_equals_each_robots_collision_probability(make_hall_recording, with_map):
    crowd = Crowd(make_hall_recording(with_map), 5, 0.05)
    forecasts = [replace(entry, map=crowd.map) for entry in compute_baseline_forecasts(crowd)]
    robots = RobotStates(
        np.arange(5), crowd.crossings.start_frames, 1, crowd.crossings.starts, None
    )
    components = np.random.default_rng(0).uniform(-3, 3, (2, 5, len(ROLLOUT_TIMES), 200))
    offsets = np.stack(components, axis=-1).astype(np.float32)

    batched = FullView(crowd, forecasts).make_risk_function(robots, 0.7)(offsets)
    individual = [
        make_risk_function(forecasts[frame], position, TICK_DURATION, 0.7)(robot_offsets[None])[0]
        for frame, position, robot_offsets in zip(
            robots.frames, robots.positions, offsets, strict=True
        )
    ]
    assert batched.max() > 0.9
    # Batched walking distances start at cell centres, which changes the reach of a few points.
    assert (np.abs(batched - individual) > 0.01).mean() <= (0.005 if with_map else 0)


def test_narrow_view_holds_only_the_people_in_each_robots_sector(make_recording):
    angles = np.radians([0, 50, -60, 180])
    people = 3 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    crowd = make_crowd(make_recording(0 * TIMES + people), goals=[(8.0, 0.0), (-8.0, 0.0)])
    view = NarrowView(crowd, ConstantVelocity(), opening_degrees=110, latency=0.0)
    for frame in range(3):
        robots = RobotStates(np.arange(2), np.full(2, frame), 0, np.zeros((2, 2)), None)
        view.update_forecasts(robots)
    offsets = np.broadcast_to(people, (2, len(ROLLOUT_TIMES), 4, 2))
    probability = view.make_risk_function(robots, 0.6)(offsets)[:, 0]
    assert probability == pytest.approx(np.array([[1, 1, 0, 0], [0, 0, 0, 1]]), abs=0.01)


def test_reliability_separates_a_true_forecast_from_an_overconfident_one(make_hall_recording):
    crowd = Crowd(make_hall_recording(with_map=False), 1, 0.05)
    forecasts = compute_baseline_forecasts(crowd)
    oracle_view = FullView(crowd, [make_oracle_forecast(crowd, entry) for entry in forecasts])
    frequencies = compute_reliability_curve([oracle_view]).observed_frequency
    assert frequencies[0] < 0.01 and frequencies[-1] > 0.99
    static_view = FullView(crowd, list(map(make_static_forecast, forecasts)))
    assert compute_reliability_curve([static_view]).observed_frequency[-1] < 0.6


def test_tuning_reaches_the_target_duration_with_the_safest_margin():
    def evaluate(settings):
        duration = 5 + 3 * settings.margin + 0.5 * np.log(settings.collision_cost)
        clearance = settings.margin - 0.1
        return CrossingResults(np.array([clearance]), np.array([duration]), np.array([False]))

    settings = tune_planner(evaluate, target_duration=10.0)
    assert settings.margin == 0.8
    assert evaluate(settings).duration == pytest.approx(10, abs=0.05)


def test_benchmark_prints_every_arm_in_each_environment(
    make_hall_recording, monkeypatch, capsys, tmp_path
):
    monkeypatch.setattr(closed_loop, "load_crowds", lambda *_: [make_hall_recording(False, 80)])
    monkeypatch.setattr(closed_loop, "read_recordings", lambda *_: [make_hall_recording(True, 80)])
    monkeypatch.setattr(closed_loop, "tune_planner", lambda *_: DEFAULT_SETTINGS)
    monkeypatch.setattr(Forecaster, "load", lambda _: Forecaster(ConstantVelocity()))
    monkeypatch.setattr("htp_ros.evaluation.baselines.tuning.tune_kalman", lambda kalman, _: kalman)
    plot_path = tmp_path / "plot.png"
    arguments = ["--data", ".", "--crossings", "3", "--plot", str(plot_path)]
    monkeypatch.setattr(sys, "argv", ["closed_loop.py", *arguments])
    closed_loop.main()

    row_names = [line.split(" | ")[0][2:] for line in capsys.readouterr().out.splitlines()]
    arms = ("static people", "htp, through the grid", "true futures", "htp", "Kalman filter")
    assert [row_names.count(arm) for arm in arms] == [1, 1, 2, 4, 7]
    assert plot_path.read_bytes().startswith(b"\x89PNG")
