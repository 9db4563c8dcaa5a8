"""A tracker's own velocities, from each message that has them to the fixed frame."""

import math
from dataclasses import replace

import numpy as np
import pytest

from htp_ros.cli.main import main
from htp_ros.core.recording import Recording, Tracks
from htp_ros.data.bags.writer import write_bag
from htp_ros.data.read import ReadOptions, read_recording
from htp_ros.sources.adapters import SOURCES
from htp_ros.sources.velocities import VELOCITIES_TYPE

PERSON = {1: (2.0, 0.0, 1.0)}


def make_fields(factory, source, frame):
    """Return a message of `source` with one person, who moves at (1, 0.5) m/s in `frame`."""
    fields = factory.make_fields(source, PERSON, frame=frame)
    if source == "zed":
        fields["objects"][0]["velocity"] = (1.0, 0.5, 0.0)
    elif source == "people_msgs":
        fields["people"][0]["velocity"] = {"x": 1.0, "y": 0.5}
    else:  # The person faces along y, and the twist is in their own frame.
        kinematics = fields["objects"][0]["kinematics"]
        orientation = {"z": math.sqrt(0.5), "w": math.sqrt(0.5)}
        kinematics["pose_with_covariance"]["pose"]["orientation"] = orientation
        kinematics["twist_with_covariance"] = {"twist": {"linear": {"x": 0.5, "y": -1.0}}}
    return fields


@pytest.mark.parametrize("source", ["zed", "people_msgs", "autoware"])
def test_velocity_is_rotated_but_not_translated(factory, make_transformer, tf_tree, source):
    tf_tree.send(0, "odom", "sensor", (5, 6, 1), math.pi / 2)
    transformer = make_transformer(source, tf=tf_tree)
    for frame, expected in (("odom", [[1, 0.5]]), ("sensor", [[-0.5, 1]])):
        tracks = factory.send(transformer, make_fields(factory, source, frame))[-1]
        np.testing.assert_allclose(tracks.velocities, expected)
    empty_tracks = factory.send(transformer, factory.make_fields(source, {}, frame="sensor"))[-1]
    assert empty_tracks.velocities.shape == (0, 2)


@pytest.mark.parametrize("source", ["zed", "people_msgs", "autoware"])
def test_bag_and_its_conversion_have_the_velocities(factory, write_test_bag, tmp_path, source):
    """A ZED's bag is read with the fast deserialiser."""
    topic = SOURCES[source][0]
    fields = make_fields(factory, source, "odom")
    bag_path = write_test_bag([(100, f"/{topic.name}", topic.message_type, fields)])
    assert main(["convert", str(bag_path), "--out", str(tmp_path / "converted")]) == 0
    for path in (bag_path, tmp_path / "converted"):
        np.testing.assert_allclose(read_recording(path).tracks[0].velocities, [[1, 0.5]])


@pytest.mark.parametrize("odometry", [None, (3.0, 1.0, 0.5)])
def test_written_bag_keeps_the_velocities_of_each_sensor(tmp_path, odometry):
    velocities = np.array([[1.0, 0.5], [np.nan, np.nan]])
    message = Tracks(100.0, ["a", "b"], np.eye(2), sensor="front", odometry=odometry)
    tracks = [
        replace(message, velocities=velocities),
        replace(message, sensor="rear"),
        replace(message, stamp=100.1),
        replace(message, stamp=100.2, velocities=-velocities),
    ]
    write_bag(Recording("velocities", tracks), tmp_path / "bag", frame="map")
    recording = read_recording(tmp_path / "bag", ReadOptions(fixed_frame="map"))
    first, rear, unknown, last = recording.tracks
    np.testing.assert_allclose(first.velocities, velocities)
    np.testing.assert_allclose(last.velocities, -velocities)
    assert np.isnan(unknown.velocities).all()
    assert rear.velocities is None


def publish_velocities(factory, transformer, stamp, frame="odom", count=1):
    fields = {
        "header": factory.make_header(stamp, frame),
        "velocities": [{"x": 1.0, "y": 0.5}] * count,
    }
    _, companion = transformer.list_companion_topics()
    companion.add_message(factory.make_message(VELOCITIES_TYPE, fields))


def test_tracks_wait_for_their_velocities_until_the_topic_stops(factory, make_transformer, tf_tree):
    tf_tree.send(0, "odom", "sensor", (5, 6, 1), math.pi / 2)
    transformer = make_transformer(tf=tf_tree)

    def send_tracks(stamp):
        return factory.send(transformer, factory.make_fields("htp", PERSON, stamp, "sensor"))

    assert send_tracks(99.9)[0].velocities is None
    publish_velocities(factory, transformer, 100.0, "sensor")
    np.testing.assert_allclose(send_tracks(100.0)[0].velocities, [[-0.5, 1]])
    assert send_tracks(100.1) == []
    publish_velocities(factory, transformer, 100.1, "sensor")
    np.testing.assert_allclose(transformer.poll(0.0)[0].velocities, [[-0.5, 1]])

    assert send_tracks(100.2) == []
    assert transformer.poll(transformer.deadline)[0].velocities is None
    assert send_tracks(100.3)[0].velocities is None


@pytest.mark.parametrize(
    ("stamp", "frame", "count", "expected_detail"),
    [
        (100.5, "odom", 1, "no message with the stamp"),
        (100.0, "map", 1, "the frame 'map'"),
        (100.0, "odom", 2, "2 velocities for 1 persons"),
    ],
)
def test_mismatched_velocities_are_reported_and_keep_the_people(
    factory, make_transformer, stamp, frame, count, expected_detail
):
    transformer = make_transformer()
    publish_velocities(factory, transformer, stamp, frame, count)
    (tracks,) = factory.send(transformer, factory.make_fields("htp", PERSON))
    assert (tracks.ids, tracks.velocities) == (["1"], None)
    (detail,) = transformer.rejections.details.values()
    assert expected_detail in detail
    assert transformer.dropped_message_count == 0


def test_velocity_relative_to_the_robot_is_not_used(factory, make_transformer, tf_tree):
    tf_tree.send(100, "odom", "base_link")
    tf_tree.send(0, "base_link", "laser")
    fields = make_fields(factory, "people_msgs", "laser")
    (tracks,) = factory.send(make_transformer("people_msgs", tf=tf_tree), fields)
    assert tracks.velocities is None


def test_zed_without_tracking_has_no_velocity(factory, make_transformer):
    fields = make_fields(factory, "zed", "odom")
    fields["objects"][0]["tracking_state"] = 0
    assert np.isnan(factory.send(make_transformer("zed"), fields)[-1].velocities).all()


def test_autoware_without_an_orientation_has_no_velocity(factory, make_transformer):
    fields = make_fields(factory, "autoware", "odom")
    del fields["objects"][0]["kinematics"]["pose_with_covariance"]["pose"]["orientation"]
    assert np.isnan(factory.send(make_transformer("autoware"), fields)[-1].velocities).all()
