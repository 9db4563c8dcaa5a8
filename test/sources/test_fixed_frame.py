"""A localiser's corrections of the fixed frame, and the default robot frame."""

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.geometry import transform_points
from htp_ros.data.bags.writer import write_bag
from htp_ros.data.map_alignment import apply_recording_map
from htp_ros.data.read import ReadOptions, read_recording
from htp_ros.forecast import Forecaster
from htp_ros.forecast.schedule import replay_messages
from htp_ros.sources.adapters import SOURCES

TF_TYPE = "tf2_msgs/msg/TFMessage"
ONE_PERSON = {1: (1.0, 0.0, 1.0)}
STAMPS = 100 + np.arange(30) / 10
# Poses of odom in map: a small correction every half second, and then a relocalisation.
ODOM_POSES = np.repeat(np.random.default_rng(0).normal((3, 1, 0.5), 0.1, (6, 3)), 5, axis=0)
ODOM_POSES[20:] += 2
WALL_POINTS = np.array([[1.5, 0.5]])  # in map


@pytest.fixture
def bag_path(factory, write_test_bag):
    """A robot drives at 0.5 m/s, and sees a person walk along odom's y at 1 m/s."""
    info = {"resolution": 1.0, "width": 2, "height": 1}
    grid = {"header": factory.make_header(0, "map"), "info": info, "data": [0, 100]}
    entries = [(99, "/map", "nav_msgs/msg/OccupancyGrid", grid)]
    for stamp, (x, y, yaw) in zip(STAMPS, ODOM_POSES, strict=True):
        time = stamp - 100
        correction = factory.make_tf_fields(stamp, "map", "odom", (x, y, 0), yaw)
        odometry = factory.make_tf_fields(stamp, "odom", "base_link", (time / 2, 0, 0))
        person = factory.make_fields("skeletons", {1: (4 - time / 2, time, 1)}, stamp, "base_link")
        entries += [
            (stamp, "/tf", TF_TYPE, correction),
            (stamp, "/tf", TF_TYPE, odometry),
            (stamp, "/skeletons", SOURCES["skeletons"][0].message_type, person),
        ]
    return write_test_bag(entries)


def predict_from_bag(bag_path, fixed_frame, is_converted):
    """Return the forecasts in `fixed_frame`; if `is_converted`, after writing the bag again."""
    options = ReadOptions(fixed_frame=fixed_frame)
    recording = read_recording(bag_path, options)
    if is_converted:
        converted_path = bag_path.with_name(fixed_frame)
        write_bag(recording, converted_path, frame=fixed_frame)
        recording = read_recording(converted_path, options)
    forecaster = Forecaster(ConstantVelocity())
    apply_recording_map(forecaster, recording)
    return list(replay_messages(forecaster, recording.merge_messages()))


def get_wall_points(forecast):
    return forecast.map.get_wall_points((-99, -99), (99, 99))


@pytest.mark.parametrize("is_converted", [False, True])
def test_forecast_in_map_is_that_in_odom_with_the_newest_correction(bag_path, is_converted):
    odom_forecasts = predict_from_bag(bag_path, "odom", is_converted)
    map_forecasts = predict_from_bag(bag_path, "map", is_converted)
    assert odom_forecasts[-1].velocity == pytest.approx(np.array([[0, 1]]), abs=1e-6)
    poses = map(tuple, ODOM_POSES)
    for in_odom, in_map, pose in zip(odom_forecasts, map_forecasts, poses, strict=True):
        for name in ("position", "path", "modes", "robot"):
            expected_points = transform_points(getattr(in_odom, name), pose)
            assert getattr(in_map, name) == pytest.approx(expected_points)
        rotation = (0, 0, pose[2])
        expected_velocity = transform_points(in_odom.velocity, rotation)
        expected_track = transform_points(in_odom.window.track, rotation)
        assert in_map.velocity == pytest.approx(expected_velocity, abs=1e-6)
        assert in_map.window.track == pytest.approx(expected_track, abs=1e-6)
        assert in_map.visible_joint_fraction == in_odom.visible_joint_fraction > 0.9
        assert get_wall_points(in_map) == pytest.approx(WALL_POINTS)
        assert transform_points(get_wall_points(in_odom), pose) == pytest.approx(WALL_POINTS)


def test_sensor_fixed_in_map_is_not_moved_by_the_localiser(factory, make_transformer, tf_tree):
    tf_tree.send(0, "map", "ceiling", (5, 0, 0))
    tf_tree.send(100, "map", "odom", (1, 0, 0))
    transformer = make_transformer(tf=tf_tree, fixed_frame="map")
    (tracks,) = factory.send(transformer, factory.make_fields("htp", ONE_PERSON, frame="ceiling"))
    assert tracks.odometry is None
    assert tracks.positions.tolist() == [[6, 0, 1]]


def test_odom_frame_is_found_under_a_prefix(factory, make_transformer, tf_tree):
    tf_tree.send(100, "map", "r1/odom", (1, 0, 0))
    transformer = make_transformer(tf=tf_tree, fixed_frame="map")
    (tracks,) = factory.send(transformer, factory.make_fields("htp", ONE_PERSON, frame="r1/odom"))
    assert tracks.odometry == (1, 0, 0)


def test_default_robot_frame_is_optional_and_never_reported(factory, make_transformer, tf_tree):
    def send_person(transformer, stamp):
        return factory.send(transformer, factory.make_fields("htp", ONE_PERSON, stamp))

    transformer = make_transformer(tf=tf_tree)
    tf_tree.send(0, "base_footprint", "base_link")
    assert send_person(transformer, 100)[0].robot is None
    tf_tree.send(101, "odom", "base_footprint", (3, 4, 0))
    assert send_person(transformer, 101)[0].robot.tolist() == [3, 4]
    assert send_person(make_transformer(tf=tf_tree, robot_frame=""), 101)[0].robot is None
    send_person(transformer, 102)
    assert transformer.poll(1.0)[0].robot is None
    assert transformer.missing_transform_description is None
    assert transformer.rejections.counts == {}
