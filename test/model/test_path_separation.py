"""Moving best paths apart."""

import numpy as np
import pytest

from htp_ros.core.arrays import make_unit_vectors
from htp_ros.evaluation.metrics import compute_min_separation
from htp_ros.forecast import Forecaster
from htp_ros.model.path_separation import MIN_SEPARATION, separate_paths

TIMES = 0.4 * np.arange(1, 13)[:, None]


def make_straight_paths(position, velocity):
    position = np.array(position, float)
    return position, position[:, None] + np.array(velocity)[:, None] * TIMES


@pytest.mark.parametrize("seed", range(10))
def test_crossing_pair_is_separated_by_a_small_shift(seed):
    rng = np.random.default_rng(seed)
    velocity = 1.3 * make_unit_vectors(np.cumsum(rng.uniform(0.5, np.pi, 2)))
    position = rng.uniform(-0.05, 0.05, (2, 2)) - rng.uniform(1.5, 4) * velocity
    position, path = make_straight_paths(position, velocity)
    separated = separate_paths(position, path)
    assert compute_min_separation(path).max() < 0.15
    assert compute_min_separation(separated).min() > 0.8 * MIN_SEPARATION
    assert np.linalg.norm(separated - path, axis=-1).max() <= MIN_SEPARATION / 2 + 1e-9


def test_exactly_head_on_pair_keeps_to_the_right():
    separated = separate_paths(*make_straight_paths([[-3, 0], [3, 0]], [[1, 0], [-1, 0]]))
    np.testing.assert_allclose(separated[:, -1, 1], [-0.15, 0.15], atol=1e-4)


def test_standing_person_stays_and_the_walker_passes():
    position, path = make_straight_paths([[-3, 0.1], [0, 0]], [[1, 0], [0, 0]])
    separated = separate_paths(position, path)
    np.testing.assert_allclose(separated[1], path[1])
    assert separated[0, -1, 1] == pytest.approx(MIN_SEPARATION)


@pytest.mark.parametrize("robot_index", [0, 1])
def test_person_is_not_moved_away_from_the_robot(robot_index):
    position, path = make_straight_paths([[-3, 0], [3, 0]], [[1, 0], [-1, 0]])
    np.testing.assert_array_equal(separate_paths(position, path, robot_index), path)


def test_duplicate_tracks_are_not_separated():
    position, path = make_straight_paths([[0, 0], [0, 0.1]], [[1, 0], [1, 0]])
    np.testing.assert_allclose(separate_paths(position, path), path, atol=1e-9)


def test_wall_beside_a_distant_person_does_not_change_the_paths_of_a_crossing_pair():
    model = Forecaster.load(device="cpu").model
    paths = []
    for cells in (None, np.full((20, 20), 100)):
        forecaster = Forecaster(model)
        forecaster.set_map(cells, 0.1, (101, 0, 0))
        for time in np.arange(-5, -2, 0.4):
            forecaster.observe_tracks(100 + time, list("abc"), [[time, 0], [0, time], [100, 0]])
        paths.append(forecaster.predict().path[:2])
    np.testing.assert_allclose(*paths, atol=1e-5)
    assert compute_min_separation(paths[0]).min() > 0.8 * MIN_SEPARATION
