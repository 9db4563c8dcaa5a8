"""Fusing the tracks of several sensors, through `Forecaster`."""

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.forecast import Forecaster


@pytest.fixture
def forecaster():
    return Forecaster(ConstantVelocity())


@pytest.mark.parametrize("rear_lag", [0, 0.03, -0.03, 0.3])
@pytest.mark.parametrize("rear_ids", [["2", "1"], None])
def test_biased_sensors_give_each_person_once_with_true_velocity(forecaster, rear_lag, rear_ids):
    for time in np.arange(60) / 10:
        for sensor, ids, stamp, bias in [
            ("front", ["1", "2"], time, 0),
            ("rear", rear_ids, time - rear_lag, 0.12),
        ]:
            if sensor == "front" and time >= 3:  # The people have left its field of view.
                forecaster.observe_tracks(stamp, [], [], sensor=sensor)
            else:
                positions = [[1.2 * stamp, bias], [1.2 * stamp, 0.7 + bias]]
                forecaster.observe_tracks(stamp, ids, positions, sensor=sensor)
            forecast = forecaster.predict()
            assert [forecast.ids[row] for row in np.argsort(forecast.position[:, 1])] == ["1", "2"]
            if time > 1:
                np.testing.assert_allclose(forecast.velocity, [[1.2, 0]] * 2, atol=0.02)
    assert not forecaster.status.degraded


def test_equal_ids_of_two_sensors_are_two_people(forecaster):
    for stamp in np.arange(20) / 10:
        forecaster.observe_tracks(stamp, ["1"], [[stamp, 0]], sensor="front")
        forecaster.observe_tracks(stamp, ["1"], [[stamp, 0.7]], sensor="rear")
    forecast = forecaster.predict()
    assert forecast.ids == ["1", "rear/1"]
    np.testing.assert_allclose(forecast.position, [[1.9, 0], [1.9, 0.7]], atol=1e-9)


def test_fused_tracks_that_diverge_recover_their_own_histories(forecaster):
    ids_by_step = []
    for stamp in np.arange(40) / 10:
        forecaster.observe_tracks(stamp, ["a"], [[stamp, 0]], sensor="front")
        forecaster.observe_tracks(stamp, ["b"], [[stamp, 0.3 + max(stamp - 3, 0)]], sensor="rear")
        forecast = forecaster.predict()
        ids_by_step.append(forecast.ids)
    assert ids_by_step[30] == ["a"]
    assert ids_by_step[34:] == [["a", "b"]] * 6
    np.testing.assert_allclose(forecast.velocity, [[1, 0], [1, 1]], atol=1e-6)
    assert forecast.frames_observed.tolist() == [9, 9]


def test_concurrent_tracks_of_one_sensor_are_never_fused(forecaster):
    for stamp in np.arange(10) / 10:
        forecaster.observe_tracks(stamp, ["a", "b"], [[0, 0], [0, 0.3]], sensor="front")
        forecaster.observe_tracks(stamp, None, [[0, 0.15]], sensor="lidar")
    assert len(forecaster.predict().ids) == 2


def test_id_and_history_persist_across_gap_between_fields_of_view(forecaster):
    for stamp in np.arange(90) / 10:
        for sensor, is_in_view in (("front", stamp < 3), ("rear", stamp > 4)):
            ids = [sensor] if is_in_view else []
            forecaster.observe_tracks(stamp, ids, [[stamp, 0]] * len(ids), sensor=sensor)
        forecast = forecaster.predict()
        assert forecast.ids == ["front"]
        assert stamp < 1 or forecast.velocity[0, 0] == pytest.approx(1)


def test_id_swap_in_one_sensor_does_not_swap_published_ids(forecaster):
    for stamp in np.arange(60) / 10:
        positions = [[stamp, 0], [stamp, 1]]
        front_ids = ["a", "b"] if stamp < 4 else ["b", "a"]
        forecaster.observe_tracks(stamp, front_ids, positions, sensor="front")
        forecaster.observe_tracks(stamp, ["x", "y"], positions, sensor="rear")
        forecast = forecaster.predict()
        y_by_id = dict(zip(forecast.ids, forecast.position[:, 1].round(2), strict=True))
        assert y_by_id == {"a": 0, "b": 1}


@pytest.mark.parametrize("camera_has_tracks", [True, False])
def test_person_gets_skeleton_from_any_sensor(forecaster, camera_has_tracks):
    for stamp in np.arange(20) / 10:
        forecaster.observe_tracks(stamp, ["7", "8"], [[stamp, 3], [stamp, 0]], sensor="lidar")
        if camera_has_tracks:
            forecaster.observe_tracks(stamp, ["7"], [[stamp, 0.1]], sensor="camera")
        joints = np.add(REST_POSE, (stamp, 0.1, 1))
        forecaster.observe_skeletons(stamp, ["7"], [joints], "jta22", sensor="camera")
    forecast = forecaster.predict()
    assert forecast.visible_joint_fraction[np.argsort(forecast.position[:, 1])].tolist() == [1, 0]


def test_timed_out_sensor_is_reported_until_it_publishes(forecaster):
    forecaster.expect_sensors(["front", "rear"])
    timed_out_by_stamp = {}
    for stamp in np.arange(80) / 10:
        forecaster.observe_tracks(stamp, [], [], sensor="front")
        if 2 <= stamp <= 3 or stamp >= 7:
            forecaster.observe_tracks(stamp, [], [], sensor="rear")
        forecaster.predict()
        timed_out_by_stamp[stamp] = forecaster.status.silent
        assert forecaster.status.degraded == bool(forecaster.status.silent)
    expected = {1: [], 1.9: ["rear"], 2: [], 4.4: [], 4.6: ["rear"], 7: []}
    assert {stamp: timed_out_by_stamp[stamp] for stamp in expected} == expected


@pytest.mark.parametrize("clock_offset", [-100, -3])
def test_sensor_with_lagging_clock_is_reported_and_clears_no_history(forecaster, clock_offset):
    for step in range(240):
        if step % 3 == 0:
            forecaster.observe_tracks(step / 30, ["a"], [[0, 0]], sensor="front")
        forecaster.observe_tracks(step / 30 + clock_offset, ["b"], [[5, 5]], sensor="rear")
    assert forecaster.predict().frames_observed.tolist() == [9]
    assert forecaster.status.degraded
    assert forecaster.status.silent == ["rear"]


def test_looping_bag_with_two_sensors_restarts_both(forecaster):
    for stamp in [*np.arange(50) / 10, *np.arange(5) / 10]:
        forecaster.observe_tracks(stamp, ["a"], [[stamp, 0]], sensor="front")
        forecaster.observe_tracks(stamp - 0.03, ["b"], [[stamp, 5]], sensor="rear")
    forecast = forecaster.predict()
    assert forecast.stamp == 0.4
    assert forecast.ids == ["a", "b"]
    assert not forecaster.status.degraded


@pytest.mark.parametrize("positions", [([np.nan, 0], [1, 2]), ([1, 2], [np.nan, 0])])
def test_invalid_position_does_not_replace_valid_one_of_same_stamp(forecaster, positions):
    for position in positions:
        forecaster.observe_tracks(1.0, ["a"], [position])
    assert forecaster.predict().position.tolist() == [[1, 2]]


def test_more_than_max_sensors_are_rejected(forecaster):
    with pytest.raises(ValueError, match="64 sensors"):
        forecaster.expect_sensors(map(str, range(65)))


def test_slow_publisher_is_tracked_beside_fast_one_of_same_sensor_name(forecaster):
    for step in range(20):
        forecaster.observe_tracks(step / 10, None, [[0, 0]])
        if step % 4 == 0:
            forecaster.observe_tracks(step / 10 + 0.01, None, [[0, 5]])
        assert step < 4 or len(forecaster.predict().ids) == 2


@pytest.mark.parametrize(
    ("method_name", "expected_timed_out"),
    [("restart", ["expected", "old"]), ("forget_people", ["expected"])],
)
def test_stopped_sensor_is_reported_after_frame_jump_but_not_in_next_recording(
    forecaster, method_name, expected_timed_out
):
    forecaster.expect_sensors(["expected"])
    forecaster.observe_tracks(0.0, [], [], sensor="old")
    getattr(forecaster, method_name)()
    for stamp in range(3):
        forecaster.observe_tracks(stamp, [], [], sensor="new")
    assert forecaster.status.silent == expected_timed_out
