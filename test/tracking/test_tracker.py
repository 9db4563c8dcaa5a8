"""The `Tracker` class alone, with no forecaster and no model."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from htp_ros.core.limits import MAX_SENSORS
from htp_ros.core.recording import Skeletons, Tracks
from htp_ros.core.rejections import Rejection, RejectionReason
from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.core.time_reset import ResetKind, TimeReset
from htp_ros.core.window import PER_PERSON_FIELDS
from htp_ros.tracking.config import FusionConfig, TrackerConfig
from htp_ros.tracking.registry import ROBOT_KEY
from htp_ros.tracking.tracker import Tracker


def add_tracks(tracker, stamp, ids, positions, **fields):
    tracker.advance(stamp)
    positions = np.reshape(positions, (-1, 2)).astype(float)
    return tracker.add_tracks(Tracks(stamp, ids, positions, **fields))


def make_tracker_with_walker():
    """Return a tracker in which "a" has walked along x at 1 m/s from stamp 0 to 2."""
    tracker = Tracker()
    for stamp in np.arange(21) / 10:
        add_tracks(tracker, stamp, ["a"], [stamp, 0])
    return tracker


def test_scene_has_window_ids_and_robot():
    tracker = Tracker()
    for stamp in np.arange(21) / 10:
        add_tracks(tracker, stamp, ["a"], [stamp, 0], robot=np.array([5.0, 5.0]))
    scene = tracker.get_tracks(2.2)
    row = scene.ids.index("a")
    np.testing.assert_allclose(scene.window.position[row], [2.2, 0], atol=1e-9)
    np.testing.assert_allclose(scene.window.velocity[row], [1, 0], atol=1e-9)
    assert scene.keys[scene.window.robot] == ROBOT_KEY
    assert scene.window.position[scene.window.robot].tolist() == [5, 5]
    assert not scene.rejections
    assert not scene.is_degraded


def test_surroundings_are_passed_to_window():
    surroundings = object()
    scene = make_tracker_with_walker().get_tracks(2.0, surroundings=surroundings)
    assert scene.window.surroundings is surroundings


def test_invalid_position_and_repeated_message_are_returned_as_rejections():
    tracker = Tracker()
    result = add_tracks(tracker, 0.0, ["a", "b"], [[0, 0], [np.nan, 0]])
    assert result == (True, True, [Rejection(RejectionReason.INVALID_POSITION)])
    result = add_tracks(tracker, 0.0, ["a"], [0.1, 0])
    assert result == (False, False, [Rejection(RejectionReason.REPEATED_STAMP)])


def test_replaced_config_applies_to_next_call():
    tracker = make_tracker_with_walker()
    add_tracks(tracker, 3.0, [], [])
    assert tracker.get_tracks(3.0).ids == ["a"]
    tracker.config = replace(tracker.config, track_timeout=0.5)
    assert tracker.get_tracks(3.0).ids == []


@pytest.mark.parametrize(("max_distance", "expected_count"), [(0.45, 2), (1.0, 1)])
def test_fusion_distance_comes_from_config(max_distance, expected_count):
    tracker = Tracker(TrackerConfig(fusion=FusionConfig(max_distance=max_distance)))
    add_tracks(tracker, 0.0, ["a"], [0, 0], sensor="front")
    add_tracks(tracker, 0.0, ["b"], [0, 0.7], sensor="rear")
    assert len(tracker.get_tracks(0.0).ids) == expected_count


def test_rollback_drops_only_later_messages():
    tracker = make_tracker_with_walker()
    add_tracks(tracker, 5.0, ["b"], [9, 9])
    tracker.reset(TimeReset(ResetKind.ROLLBACK, 2.0))
    assert tracker.get_last_stamp(5.0) == 2.0
    scene = tracker.get_tracks(5.0)
    assert scene.ids == ["a"]
    assert scene.window.observed_duration[0] > 1.5


@pytest.mark.parametrize("kind", [kind for kind in ResetKind if kind is not ResetKind.ROLLBACK])
def test_other_resets_drop_all_tracks(kind):
    tracker = make_tracker_with_walker()
    tracker.reset(TimeReset(kind, 1.0))
    assert tracker.get_tracks(2.0).ids == []


def test_motion_model_stitches_track_around_occluded_corner():
    def predict_left_turn(window, stamp):
        return window.position + window.timing.future[:, None] * [0, 1.4]

    tracker = Tracker()
    for stamp in np.arange(-30, 17) / 10:
        if 0 < stamp < 1.5:
            add_tracks(tracker, stamp, [], [])
        else:
            add_tracks(tracker, stamp, [""], [1.4 * min(stamp, 0), 1.4 * max(stamp, 0)])
    assert len(tracker.get_tracks(1.6).ids) == 2
    assert len(tracker.get_tracks(1.6, predict_left_turn).ids) == 1


def test_route_tracks_leave_out_people_who_only_coast():
    tracker = Tracker()
    add_tracks(tracker, 0.0, ["a", "b"], [[0, 0], [5, 0]], observed=np.array([False, True]))
    assert tracker.get_tracks(0.0).observed.tolist() == [False, True]
    scene = tracker.get_route_tracks(0.0)
    assert scene.ids == ["b"]
    assert scene.window.position.tolist() == [[5, 0]]


def test_late_message_with_expired_person_is_reported_once():
    tracker = make_tracker_with_walker()
    tracker.add_tracks(Tracks(1.25, [""], np.array([[9.0, 9.0]])))
    window = tracker.get_tracks(2.0).window
    expected = [Rejection(RejectionReason.LATE_DETECTION_UNMATCHED)]
    assert tracker.check_late_messages(2.0, window) == expected
    assert tracker.check_late_messages(2.0, window) == []


@pytest.mark.parametrize("sensor_count", [2, 8, MAX_SENSORS])
@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize(("noise_std", "stamp_spread"), [(0.0, 0.0), (0.04, 0.0), (0.04, 0.09)])
def test_agreeing_sensors_give_each_person_once(sensor_count, has_ids, noise_std, stamp_spread):
    rng = np.random.default_rng(0)
    start_positions = np.array([(x, y) for x in range(6) for y in range(5)], float)
    velocity = np.array([1.2, 0.0])
    stamp_offsets = rng.uniform(0, stamp_spread, sensor_count)
    tracker = Tracker()
    for time in np.arange(4) / 10:
        for sensor, stamp in enumerate(time + stamp_offsets):
            # Each sensor numbers the people in its own way.
            ids = [str((person + sensor) % 30) if has_ids else "" for person in range(30)]
            positions = rng.normal(start_positions + velocity * stamp, noise_std)
            add_tracks(tracker, stamp, ids, positions, sensor=str(sensor))
        scene = tracker.get_tracks(time + stamp_spread, commit_ids=True)
        assert len(scene.ids) == 30
        true_positions = start_positions + velocity * (time + stamp_spread)
        assert cdist(true_positions, scene.window.position).min(axis=1).max() < 0.3


@pytest.mark.parametrize(
    "change", ["nothing", "skeletons", "tracks", "stamp", "config", "rollback"]
)
def test_earlier_position_query_does_not_change_the_scene(change):
    scenes = []
    for has_query in (False, True):
        tracker = make_tracker_with_walker()
        add_tracks(tracker, 2.5, ["b"], [0, 5])
        if has_query:
            tracker.get_positions(2.5)
        if change == "skeletons":
            joints = REST_POSE[None] + (0, 5, 1)
            tracker.add_skeletons(Skeletons(2.5, ["b"], joints, "jta22"))
        elif change == "tracks":
            tracker.add_tracks(Tracks(2.5, ["c"], np.full((1, 2), 9.0)))
        elif change == "config":
            tracker.config = replace(tracker.config, track_timeout=0.2)
        elif change == "rollback":
            tracker.reset(TimeReset(ResetKind.ROLLBACK, 2.0))
        scenes.append(tracker.get_tracks(2.7 if change == "stamp" else 2.5))
    expected, actual = scenes
    assert actual.ids == expected.ids
    assert np.isfinite(actual.window.joints).any() == (change == "skeletons")
    for name in PER_PERSON_FIELDS:
        np.testing.assert_array_equal(getattr(actual.window, name), getattr(expected.window, name))
