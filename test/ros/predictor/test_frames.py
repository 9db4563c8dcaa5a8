"""The predictor on a moving robot, with the real tf2."""

import itertools
import math

import numpy as np
import pytest
from htp_ros.msg import Predictions, RiskGrids
from nav_msgs.msg import OccupancyGrid, Path
from visualization_msgs.msg import MarkerArray

pytest.importorskip("tf2_ros", reason="needs a full ROS 2")

CAMERA_OFFSET = 0.3  # metres ahead of base_link
PERSON_POSITION = np.array([4.0, 3.0])  # metres in odom; the person does not move


class CirclingRobot:
    """A robot that drives on a circle of radius 2 m, with a camera that sees one person."""

    def __init__(self, harness):
        self.harness = harness
        harness.send_tf(None, ("base_link", "camera", CAMERA_OFFSET, 0, 0))

    def compute_pose(self, stamp):
        """Return x, y and yaw of base_link in odom."""
        yaw = stamp / 2
        return 2 * math.sin(yaw), 2 - 2 * math.cos(yaw), yaw

    def send_odometry(self, stamp, x_offset=0.0):
        x, y, yaw = self.compute_pose(stamp)
        self.harness.send_tf(stamp, ("odom", "base_link", x + x_offset, y, yaw))

    def send_detection(self, stamp):
        x, y, yaw = self.compute_pose(stamp)
        position_in_base = complex(*(PERSON_POSITION - [x, y])) * np.exp(-1j * yaw)
        position_in_camera = position_in_base - CAMERA_OFFSET
        person = ("stationary", position_in_camera.real, position_in_camera.imag)
        self.harness.send_tracks(stamp, [person], "camera")

    def drive_circle(self, start_stamp, end_stamp, odometry_offset=0.0, odom_in_map=None):
        """Publish at 5 Hz and return the last forecast. As on real robots, TF trails the camera."""
        start_index = len(self.harness.received)
        message_count = round((end_stamp - start_stamp) * 5) + 1
        for stamp in np.linspace(start_stamp, end_stamp, message_count):
            self.send_detection(stamp)
            self.send_odometry(stamp, odometry_offset)
            if odom_in_map:
                self.harness.send_tf(stamp, ("map", "odom", *odom_in_map))
        return self.harness.wait_for_forecast(end_stamp, start_index)


def assert_stationary(person, expected_position):
    assert (person.position.x, person.position.y) == pytest.approx(expected_position, abs=1e-3)
    assert math.hypot(person.velocity.x, person.velocity.y) < 0.01
    assert math.dist((person.best.x[-1], person.best.y[-1]), expected_position) < 0.5


@pytest.fixture
def robot(start_predictor):
    return CirclingRobot(start_predictor(transform_wait=5.0))


def test_stationary_person_stays_stationary_while_robot_turns_and_tf_is_late(robot):
    message = robot.drive_circle(0, 3.2)
    (person,) = message.persons  # The robot itself is not published.
    assert (message.header.frame_id, person.frames_observed) == ("odom", 9)
    assert_stationary(person, PERSON_POSITION)


def test_nearest_path_is_measured_from_the_robot(robot):
    harness = robot.harness
    paths = harness.collect_messages(Path, "predictor/nearest_path")
    robot.drive_circle(0, 3)
    robot.send_odometry(6.2)
    harness.request_forecast(6.2, [("near origin", 0, 0), ("near robot", 0, 5)])
    harness.wait_until(lambda: paths and paths[-1].header == harness.make_header(6.2), "a path")
    assert paths[-1].poses[0].pose.position.y == pytest.approx(5)


def test_odometry_reset_restarts_the_histories(robot):
    robot.drive_circle(0, 3)
    (person,) = robot.drive_circle(3.2, 3.6, odometry_offset=-0.9).persons
    assert person.frames_observed == 2
    assert_stationary(person, PERSON_POSITION - [0.9, 0])


def test_localiser_correction_moves_every_output_without_adding_velocity(start_predictor):
    harness = start_predictor(
        transform_wait=5.0, fixed_frame="map", risk_range=8, occupancy_rate=100
    )
    paths = harness.collect_messages(Path, "predictor/nearest_path")
    marker_arrays = harness.collect_messages(MarkerArray, "predictor/markers")
    grids = harness.collect_messages(OccupancyGrid, "predictor/occupancy")
    risk_grids = harness.collect_messages(RiskGrids, "predictor/risk")
    robot = CirclingRobot(harness)
    corrected_pose = (11, 1, math.pi / 2)
    robot.drive_circle(0, 2.8, odom_in_map=(10, 0, 0))
    message = robot.drive_circle(3, 3.4, odom_in_map=corrected_pose)
    expected_position = (11 - PERSON_POSITION[1], 1 + PERSON_POSITION[0])
    assert (message.header.frame_id, message.persons[0].frames_observed) == ("map", 9)
    assert_stationary(message.persons[0], expected_position)
    stamps = itertools.count(3.6, 0.2)

    def drive_and_check_outputs_are_corrected():
        stamp = next(stamps)
        robot.drive_circle(stamp, stamp, odom_in_map=corrected_pose)
        if not (paths and marker_arrays and grids and risk_grids):
            return False
        outputs = (paths[-1], marker_arrays[-1].markers[-1], grids[-1], risk_grids[-1])
        return all(output.header.stamp.sec >= harness.START_TIME + 3 for output in outputs)

    harness.wait_until(drive_and_check_outputs_are_corrected, "all outputs")
    path = paths[-1]
    markers = marker_arrays[-1].markers
    grid = grids[-1]
    risk_grid = risk_grids[-1]
    assert {output.header.frame_id for output in (path, *markers, grid, risk_grid)} == {"map"}
    for point in (path.poses[0].pose.position, markers[-1].pose.position):
        assert (point.x, point.y) == pytest.approx(expected_position, abs=1e-3)
    for origin, metadata, cells in (
        (grid.info.origin.position, grid.info, grid.data),
        (risk_grid.origin, risk_grid, risk_grid.risk),
    ):
        offset = np.array(expected_position) - (origin.x, origin.y)
        column, row = (offset / metadata.resolution).astype(int)
        assert cells[row * metadata.width + column] > 50


def test_looping_bag_resets_tf_and_keeps_static_transforms(robot):
    robot.drive_circle(30, 32)
    assert_stationary(robot.drive_circle(0, 2).persons[0], PERSON_POSITION)


def test_backward_clock_jump_resets_tf_and_keeps_static_transforms(start_predictor):
    robot = CirclingRobot(start_predictor(transform_wait=5.0, use_sim_time=True))
    for stamp in (30, 0):
        robot.harness.set_clock(stamp)
        assert_stationary(robot.drive_circle(stamp, stamp + 0.4).persons[0], PERSON_POSITION)


def test_missing_transform_drops_the_message_and_is_reported(start_predictor):
    harness = start_predictor(transform_wait=0.05)
    harness.send_tracks(0, frame="camera")
    expected_text = "waiting for the transform from 'camera' to 'odom'"
    _, values = harness.wait_for_diagnostics("input", expected_text)
    assert values["rejected: no transform"] == "1"
    assert {message.status for message in harness.received} == {Predictions.STALE}


def test_missing_default_robot_frame_causes_no_warning(harness, capfd):
    assert harness.send_walk(0, 1).status == Predictions.OK
    status, _ = harness.wait_for_diagnostics("input")
    assert "transform" not in status.message + capfd.readouterr().err
