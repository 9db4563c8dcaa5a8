"""Several sensors in one node, and ROS4HRI, over DDS with the real tf2."""

import itertools
import math

import numpy as np
import pytest
from geometry_msgs.msg import Pose, PoseArray
from htp_ros.msg import Predictions, Skeletons, TrackedPersons

from htp_ros.core.skeleton.joints import JOINT_NAMES, REST_POSE
from htp_ros.core.stamps import get_stamp_ns

pytest.importorskip("tf2_ros", reason="needs a full ROS 2")

# x, y and yaw of each sensor in base_link.
SENSOR_POSES = {"front": (0.3, 0.0, 0.0), "rear": (-0.3, 0.1, math.pi), "lidar": (0.0, 0.0, 1.0)}
ROBOT_SPEED = 0.5  # m/s along x


class MultiSensorRobot:
    """A moving robot with cameras, which use the same ids, and a lidar, which has no ids."""

    def __init__(self, start_predictor, sensor_names, **parameters):
        for name in sensor_names:
            parameters[f"{name}.source"] = "pose_array" if name == "lidar" else "htp"
            parameters[f"{name}.topic"] = f"{name}/people"
        parameters["front.skeleton_topic"] = "front/skeletons"
        harness = start_predictor(sensors=sensor_names, transform_wait=5.0, **parameters)
        self.harness = harness
        self._publishers = {}
        for name in sensor_names:
            message_class = PoseArray if name == "lidar" else TrackedPersons
            self._publishers[name] = harness.create_publisher(message_class, f"{name}/people")
        harness.skeletons_publisher = harness.create_publisher(Skeletons, "front/skeletons")
        harness.send_tf(None, *(("base_link", name, *SENSOR_POSES[name]) for name in sensor_names))

    def send_detections(self, sensor_name, stamp, people):
        """Publish `people`, each (id, x, y) in odom, in the sensor's frame; then the odometry."""
        mount_x, mount_y, mount_yaw = SENSOR_POSES[sensor_name]
        sensor_position = complex(ROBOT_SPEED * stamp + mount_x, mount_y)
        local_people = []
        for person_id, x, y in people:
            local_position = (complex(x, y) - sensor_position) * np.exp(-1j * mount_yaw)
            local_people.append((person_id, local_position.real, local_position.imag))
        message = self.harness.make_tracks_message(stamp, local_people, sensor_name)
        if sensor_name == "lidar":
            poses = [Pose(position=person.position) for person in message.persons]
            message = PoseArray(header=message.header, poses=poses)
        self.harness.publish(self._publishers[sensor_name], message)
        self.harness.send_tf(stamp, ("odom", "base_link", ROBOT_SPEED * stamp, 0, 0))

    def get_messages_since(self, stamp):
        """Return the `Predictions` whose stamp is `stamp` or later, with 1 microsecond of slack."""
        min_stamp_ns = get_stamp_ns(self.harness.make_header(stamp - 1e-6))
        messages = self.harness.received
        return [message for message in messages if get_stamp_ns(message.header) >= min_stamp_ns]

    def wait_for_forecast_since(self, stamp):
        """Return the first `Predictions` whose stamp is `stamp` or later."""
        description = f"a forecast at {stamp}"
        return self.harness.wait_until(lambda: self.get_messages_since(stamp), description)[0]


@pytest.mark.parametrize("second_sensor", ["rear", "lidar"])
def test_sensors_are_fused_by_position_and_not_by_id(start_predictor, second_sensor):
    robot = MultiSensorRobot(start_predictor, ["front", second_sensor])
    harness = robot.harness
    for stamp in np.arange(0, 3.1, 0.2):
        harness.send_skeletons(stamp, [harness.make_skeleton("1", 1.2 * stamp, 2)])
        robot.send_detections("front", stamp, [("1", 1.2 * stamp, 2), ("2", 5, 6)])
        second_stamp = stamp + 0.03
        second_people = [("2", 1.2 * second_stamp, 2.12), ("1", -3, -4)]
        robot.send_detections(second_sensor, second_stamp, second_people)
    message = robot.wait_for_forecast_since(3)
    assert message.status == Predictions.OK
    positions = [(round(person.position.x), round(person.position.y)) for person in message.persons]
    assert sorted(positions) == [(-3, -4), (4, 2), (5, 6)]
    (walker,) = (person for person in message.persons if round(person.position.y) == 2)
    assert (walker.velocity.x, walker.velocity.y) == pytest.approx((1.2, 0), abs=0.15)
    assert walker.visible_joint_fraction > 0.5
    later_people = [person for later in robot.get_messages_since(1.01) for person in later.persons]
    assert {person.id for person in later_people if round(person.position.y) == 2} == {walker.id}


def test_sensor_timeout_degrades_status_and_is_reported_until_it_resumes(start_predictor):
    robot = MultiSensorRobot(start_predictor, ["front", "lidar"], stale_after=0.5)
    harness = robot.harness
    stamps = itertools.count(0, 0.2)

    def send_and_get_status(*sensor_names):
        stamp = next(stamps)
        for sensor_name in sensor_names:
            robot.send_detections(sensor_name, stamp, [("1", 3, 3)])
        return robot.wait_for_forecast_since(stamp).status

    def send_and_find_timeout_warnings():
        send_and_get_status("front")
        statuses = (status for array in harness.diagnostics for status in array.status)
        return [status for status in statuses if "lidar is silent" in status.message]

    harness.wait_until(lambda: send_and_get_status("lidar", "front") == Predictions.OK, "OK")
    harness.diagnostics.clear()
    harness.wait_until(lambda: send_and_get_status("front") == Predictions.DEGRADED, "DEGRADED")
    assert harness.received[-1].persons
    warnings = harness.wait_until(send_and_find_timeout_warnings, "the timeout warning")
    assert warnings[-1].name.endswith("predictor: input")
    harness.wait_until(lambda: send_and_get_status("lidar", "front") == Predictions.OK, "OK again")


def test_sensor_that_never_published_is_reported(start_predictor):
    robot = MultiSensorRobot(start_predictor, ["front", "rear"], stale_after=0.2)
    robot.harness.wait_for_diagnostics("input", "sensor rear is silent: waiting for")


def test_ros4hri_bodies_are_forecast_with_joints_when_tf_trails_the_id_list(start_predictor):
    ids_list_class = pytest.importorskip("hri_msgs.msg", reason="needs hri_msgs").IdsList
    harness = start_predictor(source="hri", transform_wait=5.0)
    publisher = harness.create_publisher(ids_list_class, "humans/bodies/tracked", qos=1)
    harness.send_tf(None, ("odom", "camera", 0, -3, math.pi / 2))
    joint_by_frame_prefix = {"torso": "neck", "head": "head_center"}
    for joint_name in JOINT_NAMES:
        if joint_name[2:] in ("shoulder", "elbow", "hip", "knee", "ankle"):
            joint_by_frame_prefix[joint_name] = joint_name
    joint_links = []
    for frame_prefix, joint_name in joint_by_frame_prefix.items():
        x, y, z = REST_POSE[JOINT_NAMES.index(joint_name)]
        joint_links.append(("body_abc", f"{frame_prefix}_abc", x, y, 0, z))
    speed = harness.WALKING_SPEED
    for stamp in np.arange(0, 3.1, 0.2):
        id_list = ids_list_class(header=harness.make_header(stamp, ""), ids=["abc"])
        harness.publish(publisher, id_list)
        harness.send_tf(stamp, ("camera", "body_abc", 3, -speed * stamp, -math.pi / 2, 0.9))
        harness.send_tf(stamp, *joint_links)
    person = harness.get_person(harness.wait_for_forecast(stamp), "abc")
    assert (person.position.x, person.position.y) == pytest.approx((3 * speed, 0), abs=0.01)
    assert person.velocity.x == pytest.approx(speed, abs=0.02)
    assert person.visible_joint_fraction > 0.4
