"""People without ids, and ids that change, through `Forecaster`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.forecast import Forecaster

# Three people whose paths cross.
START_POSITIONS = np.array([[0.0, 0.0], [4.0, 0.3], [2.0, -3.0]])
VELOCITIES = np.array([[1.2, 0.0], [-1.0, 0.0], [0.0, 1.1]])
UTM_ORIGIN = (5e5, 5.4e6)
EPOCH_STAMP = 1.8e9


@pytest.fixture
def forecaster():
    return Forecaster(ConstantVelocity())


@pytest.mark.parametrize(("rate", "miss_rate"), [(2.5, 0), (10, 0.15), (30, 0.15), (100, 0.3)])
@pytest.mark.parametrize("common_id", [None, "", "0"])
def test_crossing_people_keep_ids_and_velocities(forecaster, rate, miss_rate, common_id):
    rng = np.random.default_rng(1)
    id_assignments = set()
    for step, time in enumerate(np.arange(5 * rate) / rate):
        positions = START_POSITIONS + VELOCITIES * time + UTM_ORIGIN
        is_detected = (rng.random(3) >= miss_rate) | (step == 0)
        people = rng.permutation(np.flatnonzero(is_detected))
        ids = None if common_id is None else [common_id] * len(people)
        detections = positions[people] + rng.normal(0, 0.03, (len(people), 2))
        forecaster.observe_tracks(EPOCH_STAMP + time, ids, detections)
        if time % 1 == 0:
            forecast = forecaster.predict()
            nearest_rows = cdist(positions, forecast.position).argmin(axis=1)
            id_assignments.add(tuple(forecast.ids[row] for row in nearest_rows))
            assert len(forecast.ids) == 3
    assert len(id_assignments) == 1
    nearest_rows = cdist(positions, forecast.position).argmin(axis=1)
    np.testing.assert_allclose(forecast.velocity[nearest_rows], VELOCITIES, atol=0.25)
    assert not forecaster.status.degraded


@pytest.mark.parametrize(("rate", "noise_std"), [(1, 0.05), (10, 0.3), (30, 0.3)])
def test_slow_or_noisy_detector_gives_one_person_with_history(forecaster, rate, noise_std):
    rng = np.random.default_rng(0)
    person_counts = []
    for stamp in np.arange(12 * rate) / rate:
        forecaster.observe_tracks(stamp, None, [rng.normal((1.4 * stamp, 0), noise_std)])
        forecast = forecaster.predict()
        person_counts.append(len(forecast.ids))
    assert np.mean(person_counts) < 1.1
    assert forecast.window.observed_duration.max() >= 3


def test_single_detection_is_forecast_immediately_and_expires_early(forecaster):
    person_counts = []
    for step in range(6):
        forecaster.observe_tracks(step / 10, None, [] if step else [[1, 2]])
        person_counts.append(len(forecaster.predict().ids))
    assert person_counts == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize("is_permanent", [True, False])
@pytest.mark.parametrize("shift", [0.6, 1.0, 1.1])
def test_person_keeps_id_when_detector_shifts_position(forecaster, is_permanent, shift):
    for step in range(50):
        is_shifted = step == 40 or (is_permanent and step > 40)
        position = [0.12 * step, shift * is_shifted]
        forecaster.observe_tracks(step / 10, None, [position])
        forecast = forecaster.predict()
        assert forecast.ids == ["~1"]
        assert np.allclose(forecast.position, [position], atol=0.1) or forecaster.status.degraded
    assert not forecaster.status.degraded


def test_false_detection_moves_occluded_person_for_one_message_only(forecaster):
    false_step = 42
    for step in range(50):
        detections = [[0.12 * step, 0.0]] if step < 40 else []
        if step == false_step:
            detections = [[0.12 * step, 1.0]]
        forecaster.observe_tracks(step / 10, None, detections)
        forecast = forecaster.predict()
        if step != false_step:
            position = forecast.position[forecast.ids.index("~1")]
            np.testing.assert_allclose(position, [0.12 * step, 0], atol=1e-6)


@pytest.mark.parametrize("predicts_every_message", [True, False])
def test_people_who_cross_while_occluded_keep_ids(forecaster, predicts_every_message):
    start_positions = np.array([[-3.3, 0], [2.75, 0.3]])
    for stamp in np.arange(100) / 10:
        positions = start_positions + VELOCITIES[:2] * stamp
        forecaster.observe_tracks(stamp, None, [] if 2 < stamp < 3.5 else positions)
        if predicts_every_message or stamp in (1, 9.9):
            forecast = forecaster.predict()
            assert sorted(forecast.ids) == ["~1", "~2"]
            if stamp >= 1:
                positions_by_id = forecast.position[np.argsort(forecast.ids)]
                np.testing.assert_allclose(positions_by_id, positions, atol=1e-6)


class LeftTurnModel(ConstantVelocity):
    """Forecasts that everyone turns left by 90 degrees at once."""

    def __call__(self, window):
        return super().__call__(replace(window, velocity=window.velocity @ [[0, 1], [-1, 0]]))


@pytest.mark.parametrize(
    ("model_class", "expected_count"), [(LeftTurnModel, 1), (ConstantVelocity, 2)]
)
def test_forecaster_model_stitches_track_around_occluded_corner(model_class, expected_count):
    forecaster = Forecaster(model_class())
    for stamp in np.arange(-30, 17) / 10:
        position = [1.4 * min(stamp, 0), 1.4 * max(stamp, 0)]
        forecaster.observe_tracks(stamp, None, [] if 0 < stamp < 1.5 else [position])
    assert len(forecaster.predict().ids) == expected_count


@pytest.mark.parametrize("gap", [0, 0.5, 1.5])
@pytest.mark.parametrize("old_id_coasts", [False, True])
def test_person_with_new_id_keeps_history_and_is_forecast_once(forecaster, gap, old_id_coasts):
    for stamp in np.arange(41 + 10 * gap) / 10:
        observed_by_id = {}
        if stamp < 4 or old_id_coasts:
            observed_by_id["old"] = stamp < 4
        if stamp >= 4 + gap:
            observed_by_id["new"] = True
        positions = [[1.2 * stamp, 0]] * len(observed_by_id)
        forecaster.observe_tracks(stamp, observed_by_id, positions, list(observed_by_id.values()))
    forecast = forecaster.predict()
    assert forecast.ids == ["new"]
    np.testing.assert_allclose(forecast.velocity, [[1.2, 0]], atol=1e-6)


def test_new_track_beside_missed_person_does_not_keep_their_history(forecaster):
    y_by_id = {"a": 0.0, "b": 0.3}
    for step, ids in enumerate([["a"]] * 20 + [["b"], ["a", "b"]]):
        positions = [[step / 10, y_by_id[track_id]] for track_id in ids]
        forecaster.observe_tracks(step / 10, ids, positions)
        forecast = forecaster.predict()
    assert forecast.ids == ["a", "b"]
    assert forecast.frames_observed.tolist() == [6, 1]


def test_sensor_id_takes_precedence_over_equal_generated_id(forecaster):
    forecaster.observe_tracks(0.0, None, [[0, 0]])
    [generated_id] = forecaster.predict().ids
    forecaster.observe_tracks(0.1, ["", generated_id], [[0, 0], [5, 5]])
    ids = forecaster.predict().ids
    assert ids[1] == generated_id != ids[0]


def test_skeleton_without_id_goes_to_nearest_person_and_never_to_robot(forecaster):
    robot_position = [9, 9]
    for stamp in np.arange(20) / 10:
        positions = (START_POSITIONS + VELOCITIES * stamp)[[0, 2]]
        pelvises = np.array([[*positions[1], 1], [*robot_position, 1]])
        forecaster.observe_skeletons(stamp, None, REST_POSE + pelvises[:, None], "jta22")
        forecaster.observe_tracks(stamp, None, positions, robot=robot_position)
    assert forecaster.predict().visible_joint_fraction.tolist() == [0, 1]


def test_memory_is_bounded_for_unlimited_detections(forecaster):
    rng = np.random.default_rng(0)
    sizes = []
    for step in range(600):
        detections = rng.uniform(0, 99, (10, 2))
        forecaster.observe_tracks(0.4 * step, None, detections, sensor="ab"[step % 2])
        if step % 20 == 0:
            forecaster.predict()
            sizes.append(len(pickle.dumps(forecaster)))
    assert max(sizes[15:]) < 1.1 * max(sizes[:15])
