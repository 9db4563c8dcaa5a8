"""Keeping the best path and the modes out of the walls of a trusted map."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.forecast import Prediction, sort_modes
from htp_ros.core.mode_walls import replace_blocked_modes
from htp_ros.core.modes import merge_modes
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.forecast import Forecaster
from htp_ros.model.wall_constraints import apply_wall_constraints

STEP_NUMBERS = np.arange(1, 13)[:, None]


def make_forecast_with_wall(crossing_count):
    """Return a forecast of two people, at the origin and 50 m away, with a wall along x = 2.

    `crossing_count` other people have been observed to walk through the wall.
    """
    forecaster = Forecaster(ConstantVelocity())
    cells = np.zeros((400, 200))
    cells[:, 140] = 100
    forecaster.set_map(cells, 0.05, (-5, -10, 0))
    crossing_y = 3 + np.arange(crossing_count) / 2
    for stamp in np.arange(80) / 10:
        crossing_positions = np.stack([np.full(crossing_count, stamp), crossing_y], axis=1)
        positions = np.vstack([[[0, 0], [-50, 0]], crossing_positions])
        forecaster.observe_tracks(stamp, map(str, range(len(positions))), positions)
    return forecaster.predict()


def make_window_with_wall(crossing_count=0):
    window = make_forecast_with_wall(crossing_count).window
    return window.select_people(np.arange(len(window)) < 2)


def make_two_mode_prediction(window, second_mode_step):
    """Return a path along +x with probability 0.6, and a mode that repeats `second_mode_step`."""
    offsets = np.stack([STEP_NUMBERS * (0.4, 0), STEP_NUMBERS * second_mode_step])
    modes = offsets + window.position[:, None, None]
    return Prediction(modes[:, 0], np.ones((2, 12, 2, 2)), modes, np.tile([0.6, 0.4], (2, 1)))


def test_blocked_path_is_replaced_by_a_free_mode_and_other_people_are_unchanged():
    window = make_window_with_wall()
    prediction = make_two_mode_prediction(window, (0.1, 0.4))
    result = sort_modes(apply_wall_constraints(prediction, window))
    np.testing.assert_array_equal(result.path, [prediction.modes[0, 1], prediction.path[1]])
    np.testing.assert_array_equal(result.modes[0, 0], prediction.modes[0, 1])
    np.testing.assert_allclose(result.mode_probability, [[0.4 / 0.46, 0.06 / 0.46], [0.6, 0.4]])


def test_path_is_truncated_before_the_wall_if_every_mode_is_blocked():
    window = make_window_with_wall()
    result = apply_wall_constraints(make_two_mode_prediction(window, (0.4, 0.01)), window)
    assert 1.5 < result.path[0, -1, 0] < 2
    assert result.modes[0, ..., 0].max() < 2


def test_unreliable_or_absent_map_constrains_nothing():
    unreliable_map_window = make_window_with_wall(crossing_count=10)
    no_map_window = replace(make_window_with_wall(), surroundings=None)
    for window in (unreliable_map_window, no_map_window):
        prediction = make_two_mode_prediction(window, (0.1, 0.4))
        assert apply_wall_constraints(prediction, window) is prediction


def test_blocked_mode_is_truncated_and_keeps_its_covariance_if_the_best_path_is_free():
    window = make_window_with_wall()
    prediction = make_two_mode_prediction(window, (0.1, 0.4))
    mode_covariance = np.array([1.0, 2.0])[:, None, None, None] * np.ones((2, 2, 12, 2, 2))
    prediction = replace(
        prediction, path=prediction.modes[:, 1], explicit_mode_covariance=mode_covariance
    )
    result = sort_modes(apply_wall_constraints(prediction, window))
    np.testing.assert_array_equal(result.path, prediction.path)
    assert result.modes[0, ..., 0].max() < 2
    np.testing.assert_array_equal(result.mode_covariance[:, :, 0, 0, 0], [[2, 1], [1, 2]])


@pytest.mark.parametrize("max_speed", [1.5, 7.0])
@pytest.mark.parametrize("resolution", [0.05, 0.1])
def test_no_mode_crosses_random_thin_walls_before_or_after_merging(max_speed, resolution):
    rng = np.random.default_rng(0)
    cells = np.zeros((300, 300))
    for row, column, length in rng.integers(0, [300, 300, 60], (40, 3)):
        cells[row, column : column + length] = 100
        cells[column : column + length, row] = 100
    occupancy_map = OccupancyMap.from_cells(cells, resolution, (1, 2, 0.4))
    positions = occupancy_map.get_cell_centers(*rng.uniform(0, 300, (2, 200)))
    positions = positions[~occupancy_map.is_wall(positions)]
    forecaster = Forecaster(ConstantVelocity())
    forecaster.set_occupancy_map(occupancy_map)
    forecaster.observe_tracks(0.0, map(str, range(len(positions))), positions)
    window = forecaster.predict().window
    steps = 0.4 * rng.uniform(-max_speed, max_speed, (len(window), 6, 1, 2)) / np.sqrt(2)
    modes = window.position[:, None, None] + STEP_NUMBERS * steps
    covariance = np.tile(np.eye(2), (len(window), 12, 1, 1))
    prediction = Prediction(modes[:, 0], covariance, modes, np.full((len(window), 6), 1 / 6))

    def count_crossings(paths):
        starts = window.position[:, None, None].repeat(paths.shape[1], axis=1)
        return occupancy_map.is_crossed_by(np.concatenate([starts, paths], axis=2)).sum()

    result = apply_wall_constraints(prediction, window)
    assert count_crossings(modes) > 100
    assert count_crossings(result.modes) == count_crossings(result.path[:, None]) == 0
    merged, _, merged_covariance = merge_modes(
        result.modes, result.mode_probability, result.mode_covariance, 2
    )
    assert count_crossings(merged) > 0
    merged, _ = replace_blocked_modes(
        merged, merged_covariance, result.modes, window.position, occupancy_map
    )
    assert count_crossings(merged) == 0


def test_wall_trust_falls_with_observed_crossings_and_stays_between_0_and_1():
    clean_map, crossed_map = (make_forecast_with_wall(count).map for count in (0, 10))
    assert clean_map.is_trusted
    assert not crossed_map.is_trusted
    assert 0 < crossed_map.wall_trust < 0.5 < clean_map.wall_trust < 1


def test_non_finite_mode_of_one_person_does_not_affect_another():
    window = make_window_with_wall()
    prediction = make_two_mode_prediction(window, (0.1, 0.4))
    prediction.modes[1, 1] = np.nan
    result = apply_wall_constraints(prediction, window)
    np.testing.assert_array_equal(result.path[0], prediction.modes[0, 1])


@pytest.mark.parametrize(
    ("velocity_x", "probability", "min_expected", "max_expected"),
    [(1, 0.06, 0.12, 0.15), (1, 0.001, 0.002, 0.004), (1, 0.3, 0.3, 0.3), (-1, 0.06, 0.06, 0.06)],
)
def test_improbable_turn_gains_a_limited_probability_only_in_front_of_a_wall(
    velocity_x, probability, min_expected, max_expected
):
    window = replace(make_window_with_wall(), velocity=np.array([[velocity_x, 0.0]] * 2))
    modes = window.position[:, None, None] + STEP_NUMBERS * [[[0.1, 0.4]], [[0.1, -0.4]]]
    probabilities = np.tile([1 - probability, probability], (2, 1))
    prediction = Prediction(modes[:, 0], np.ones((2, 12, 2, 2)), modes, probabilities)
    result = apply_wall_constraints(prediction, window)
    assert min_expected <= round(result.mode_probability[0, 1], 6) <= max_expected
    np.testing.assert_allclose(result.mode_probability[1], probabilities[1])


@pytest.mark.parametrize(
    ("step", "is_blocked"), [([[1.97, -0.3], [1.97, 0.3]], True), ([[1.75, 0], [2.3, 0]], False)]
)
def test_wall_that_a_person_only_brushed_still_blocks_paths(step, is_blocked):
    ray_caster = make_window_with_wall().surroundings.ray_caster
    assert ray_caster.find_wall_crossings(np.array([step])).all()
    path = np.array([[1.0, 0], [1.7, 0], [2.4, 0]])
    assert ray_caster.open_walls(np.array([step])).find_blocked_segments(path).any() == is_blocked
