"""Waiting for transforms, the robot's pose, ignored ids, and jumps in TF."""

import math

import numpy as np
import pytest

from htp_ros.core.errors import InputError
from htp_ros.sources.input_transformer import MAX_PENDING_MESSAGES
from htp_ros.sources.tf_jumps import FrameJump, PoseJumpDetector, TimeJumpDetector

ONE_PERSON = {1: (1.0, 0.0, 0.0)}


def make_pose(x=0.0, y=0.0, yaw=0.0):
    cos = math.cos(yaw)
    sin = math.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.fixture
def send_person(factory):
    """`send_person(transformer, stamp, frame, now)` returns the events for ONE_PERSON."""

    def send_message(transformer, stamp=100.0, frame="odom", now=0.0, **options):
        fields = factory.make_fields("htp", ONE_PERSON, stamp, frame)
        return factory.send(transformer, fields, now, **options)

    return send_message


def test_message_waits_for_the_transform_at_its_stamp(make_transformer, send_person):
    poses = {}
    transformer = make_transformer(lookup=lambda *key: poses.get(key))
    assert send_person(transformer, frame="camera", now=5.0, ros_time=100.25) == []
    assert transformer.deadline == pytest.approx(5.3)
    poses["camera", 100 * 10**9] = make_pose(5, 0, math.pi / 2)
    (tracks,) = transformer.poll(5.1)
    np.testing.assert_allclose(tracks.positions, [[5, 1, 0]])
    assert tracks.delay == 0.25
    assert transformer.deadline is None
    assert transformer.missing_transform_description is None
    assert transformer.dropped_message_count == 0


def test_missing_transform_is_counted_and_named_until_it_arrives(make_transformer, send_person):
    poses = {}
    transformer = make_transformer(lookup=lambda frame, _: poses.get(frame))
    send_person(transformer, frame="/camera")
    assert transformer.poll(transformer.deadline) == []
    assert transformer.rejections.counts == {"no transform": 1}
    assert transformer.dropped_message_count == 1
    assert transformer.missing_transform_description == "transform from 'camera' to 'odom'"
    poses["camera"] = make_pose()
    assert send_person(transformer, frame="/camera")
    assert transformer.missing_transform_description is None


def test_future_stamp_does_not_block_later_messages(make_transformer, send_person):
    transformer = make_transformer(
        lookup=lambda _, stamp_ns: make_pose() if stamp_ns < 2e11 else None
    )
    send_person(transformer, 9999.0, "camera")
    assert [tracks.stamp for tracks in send_person(transformer, 100.0, "camera")] == [100]


def test_pending_messages_are_bounded_while_the_clock_is_paused(factory, make_transformer):
    transformer = make_transformer()
    topic = transformer.topics[0]
    fields = factory.make_fields("htp", ONE_PERSON, frame="camera")
    message = factory.make_message(topic.message_type, fields)
    for _ in range(MAX_PENDING_MESSAGES + 10):
        transformer.add_message(topic, message, 0.0)
    assert transformer.dropped_message_count == 10


def test_non_finite_transform_counts_as_missing(make_transformer, send_person):
    transformer = make_transformer(lookup=lambda *_: make_pose(math.nan), transform_wait=0.0)
    assert send_person(transformer, frame="camera") == []
    assert transformer.dropped_message_count == 1


def test_tracks_wait_only_once_for_a_missing_robot_frame(make_transformer, send_person):
    poses = {}
    transformer = make_transformer(lookup=lambda frame, _: poses.get(frame), robot_frame="base")
    assert send_person(transformer) == []
    assert transformer.poll(1.0)[0].robot is None
    assert send_person(transformer, now=1.0)[0].robot is None
    assert transformer.missing_transform_description == "transform from 'base' to 'odom'"
    assert transformer.dropped_message_count == 0
    poses["base"] = make_pose(3, 4)
    assert send_person(transformer, now=1.0)[0].robot.tolist() == [3, 4]
    assert transformer.missing_transform_description is None


def test_ignore_ids_clears_the_ids_of_tracks_and_skeletons(factory, make_transformer):
    transformer = make_transformer("skeletons", ignore_ids=True)
    fields = factory.make_fields("skeletons", {1: (1.0, 0.0, 1.0), 2: (3.0, 0.0, 1.0)})
    skeletons, tracks = factory.send(transformer, fields)
    assert skeletons.ids == tracks.ids == ["", ""]


@pytest.mark.parametrize(("frame", "robot_frame"), [("camera", ""), ("odom", "base")])
@pytest.mark.parametrize("jump", [{"x": -0.8}, {"yaw": 0.6}])
def test_odometry_reset_gives_one_frame_jump_before_its_tracks(
    make_transformer, send_person, frame, robot_frame, jump
):
    def lookup_pose(_, stamp_ns):
        time = stamp_ns / 1e9 - 100
        pose = make_pose(0.5 * time)
        return pose @ make_pose(**jump) if time > 1.95 else pose

    transformer = make_transformer(lookup=lookup_pose, robot_frame=robot_frame)
    events = []
    for stamp in 100 + np.arange(30) / 10:
        events += send_person(transformer, stamp, frame)
    assert [index for index, event in enumerate(events) if isinstance(event, FrameJump)] == [20]


@pytest.mark.parametrize("rate", [1, 2.5, 10, 100])
def test_high_acceleration_is_not_a_pose_jump(rate):
    detector = PoseJumpDetector()
    pose = make_pose()
    for time in np.arange(0, 20, 1 / rate):
        assert not detector.detect_jump("base", time, pose)
        speed = min(2.5 * time, 12)
        yaw_rate = 2 * math.sin(2 * time)
        pose = pose @ make_pose(speed / rate, 0, yaw_rate / rate)


def test_reset_that_tf_interpolates_is_a_pose_jump_at_both_ends():
    detector = PoseJumpDetector()
    jump_flags = [
        detector.detect_jump("base", index / 30, make_pose(x))
        for index, x in enumerate([5, 5, 5, 2.5, 0, 0])
    ]
    assert np.flatnonzero(jump_flags).tolist() == [3, 4]


@pytest.mark.parametrize(
    ("stamps", "expected_indices"),
    [([50, 51, 1, 2, 3], [3]), ([50, 1, 51, 2, 52], []), ([50, 9999, 51, 52], [3])],
)
def test_time_jump_needs_two_consecutive_old_transforms(factory, stamps, expected_indices):
    detector = TimeJumpDetector()
    jump_flags = []
    for stamp in stamps:
        fields = {"header": factory.make_header(stamp)}
        transform = factory.make_message("geometry_msgs/msg/TransformStamped", fields)
        jump_flags.append(detector.detect_backward_jump([transform]))
    assert np.flatnonzero(jump_flags).tolist() == expected_indices


@pytest.mark.parametrize(
    ("name", "value"),
    [("source", "lidar"), ("fixed_frame", ""), ("robot_frame", "/a"), ("transform_wait", -1)],
)
def test_invalid_setting_raises_with_its_name(make_transformer, name, value):
    with pytest.raises(InputError, match=name):
        make_transformer(**{name: value})
