"""Several sensors in one `InputTransformer`."""

import numpy as np
import pytest

from htp_ros.core.errors import InputError
from htp_ros.sources.settings import SensorSettings, check_sensor_names
from htp_ros.sources.tf_jumps import FrameJump

ONE_PERSON = {1: (1.0, 0.0, 1.0)}
SENSORS = {"front": SensorSettings("htp", "/front"), "lidar": SensorSettings("pose_array")}


def test_sensor_does_not_wait_for_another_sensors_transform(factory, make_transformer, tf_tree):
    tf_tree.send(0, "odom", "laser", (5, 0, 0))
    transformer = make_transformer(tf=tf_tree, sensors=SENSORS)
    assert [topic.name for topic in transformer.topics] == ["/front", "dr_spaam_detections"]
    assert factory.send(transformer, factory.make_fields("htp", ONE_PERSON, frame="camera")) == []
    lidar_fields = factory.make_fields("pose_array", ONE_PERSON, frame="laser")
    (lidar,) = factory.send(transformer, lidar_fields, topic=1)
    tf_tree.send(0, "odom", "camera", (0, 2, 0))
    (front,) = transformer.poll(0.1)
    assert (lidar.sensor, lidar.ids, lidar.positions.tolist()) == ("lidar", [""], [[6, 0, 1]])
    assert (front.sensor, front.ids, front.positions.tolist()) == ("front", ["1"], [[1, 2, 1]])


def test_wrong_clock_does_not_stop_another_sensor_from_waiting_for_the_robot(
    factory, make_transformer, tf_tree
):
    tf_tree.send(99.9, "odom", "base_link", (3, 4, 0))
    transformer = make_transformer(tf=tf_tree, sensors=SENSORS)
    factory.send(transformer, factory.make_fields("htp", ONE_PERSON, 9999.0))
    assert transformer.poll(1.0)[0].robot is None
    lidar_fields = factory.make_fields("pose_array", ONE_PERSON, 100.0)
    assert factory.send(transformer, lidar_fields, now=1.0, topic=1) == []
    tf_tree.send(100.0, "odom", "base_link", (3, 4, 0))
    assert transformer.poll(1.1)[0].robot.tolist() == [3, 4]


def test_person_classes_and_skeleton_topic_are_per_sensor(factory, make_transformer):
    sensors = {
        "a": SensorSettings("vision_msgs", "/a", "/a/skeletons"),
        "b": SensorSettings("vision_msgs", "/b", person_classes="walker"),
    }
    transformer = make_transformer(sensors=sensors)
    detections = factory.make_fields("vision_msgs", ONE_PERSON)
    skeletons = factory.make_fields("skeletons", ONE_PERSON)
    assert factory.send(transformer, detections)[0].ids == ["1"]
    assert factory.send(transformer, skeletons, topic=1)[0].sensor == "a"
    assert factory.send(transformer, detections, topic=2)[0].ids == []
    assert [warning[:3] for warning in transformer.warnings.values()] == ["b: "]


def test_ignore_ids_is_per_sensor(factory, make_transformer):
    sensors = {"a": SensorSettings(topic="/a", ignore_ids=True), "b": SensorSettings(topic="/b")}
    transformer = make_transformer(sensors=sensors)
    fields = factory.make_fields("htp", ONE_PERSON)
    assert factory.send(transformer, fields, topic=0)[0].ids == [""]
    assert factory.send(transformer, fields, topic=1)[0].ids == ["1"]


def test_odometry_reset_gives_one_frame_jump_and_no_older_message_follows(
    factory, make_transformer, tf_tree
):
    tf_tree.send(0, "base_link", "camera")
    tf_tree.send(0, "base_link", "laser")
    transformer = make_transformer(tf=tf_tree, sensors=SENSORS)
    events = []
    for step in range(20):
        stamp = 100 + step / 10
        tf_tree.send(stamp, "odom", "base_link", (5.0 * (step < 10), 0, 0))
        events += factory.send(transformer, factory.make_fields("htp", ONE_PERSON, stamp, "camera"))
        if step >= 3:
            lidar_fields = factory.make_fields("pose_array", ONE_PERSON, stamp - 0.3, "laser")
            events += factory.send(transformer, lidar_fields, topic=1)
    (jump_index,) = [index for index, event in enumerate(events) if isinstance(event, FrameJump)]
    before_jump = events[:jump_index]
    after_jump = events[jump_index + 1 :]
    assert np.allclose([tracks.positions[0, 0] for tracks in before_jump], 6)
    assert np.allclose([tracks.positions[0, 0] for tracks in after_jump], 1)
    assert {tracks.sensor for tracks in after_jump} == set(SENSORS)


def test_sensors_with_the_same_topic_are_rejected(make_transformer):
    with pytest.raises(InputError, match=r"a and b both read tracked_persons; set b\.topic"):
        make_transformer(sensors={"a": SensorSettings(), "b": SensorSettings()})


@pytest.mark.parametrize("names", [["a", "a"], [""], ["a.b"], ["front camera"]])
def test_name_that_is_no_valid_parameter_prefix_is_rejected(names):
    with pytest.raises(InputError, match="distinct names"):
        check_sensor_names(names)
