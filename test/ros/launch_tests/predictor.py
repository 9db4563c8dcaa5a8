"""predictor.launch.py under launch_testing, in a namespace."""

import itertools
import os
import signal
import tempfile
import unittest
from pathlib import Path

import launch_testing
import rclpy
from ament_index_python.packages import get_package_share_directory
from htp_ros.msg import TrackedPerson, TrackedPersons
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import AnyLaunchDescriptionSource
from launch_testing.actions import ReadyToTest
from launch_testing.asserts import assertExitCodes
from rclpy.signals import SignalHandlerOptions

from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.testing.predictor_process import PredictionsListener

LAUNCH_FILE = f"{get_package_share_directory('htp_ros')}/launch/predictor.launch.py"


def generate_test_description():
    temporary_directory = tempfile.TemporaryDirectory()
    params_file = Path(temporary_directory.name, "robot.yaml")
    params_file.write_text("/**:\n  ros__parameters:\n    max_modes: 1\n    fixed_frame: map\n")
    arguments = {
        "namespace": "robot1",
        "params_file": str(params_file),
        "fixed_frame": "world",
        "topic": "tracker/people",
        "map_topic": "/slam/map",
    }
    include_action = IncludeLaunchDescription(
        AnyLaunchDescriptionSource(LAUNCH_FILE), launch_arguments=arguments.items()
    )
    # The test context keeps the directory alive until the tests end.
    test_context = {"temporary_directory": temporary_directory}
    return LaunchDescription([include_action, ReadyToTest()]), test_context


class TestPredictor(unittest.TestCase):
    def test_node_uses_the_arguments_and_respawns_after_a_crash(self, proc_info, proc_output):
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        self.addCleanup(rclpy.shutdown)
        node = rclpy.create_node("probe", namespace="robot1")
        listener = PredictionsListener(node)
        publisher = node.create_publisher(TrackedPersons, "tracker/people", 1)
        stamps_ns = itertools.count(10**9, 10**8)

        def publish_and_find_person(person_id):
            header = make_header(next(stamps_ns), "world")
            publisher.publish(TrackedPersons(header=header, persons=[TrackedPerson(id=person_id)]))
            persons = (person for message in listener.received for person in message.persons)
            return next((person for person in persons if person.id == person_id), None)

        person = listener.wait_until(lambda: publish_and_find_person("before"), "a forecast")
        assert len(person.modes) == 1
        listener.wait_until(lambda: node.count_subscribers("/slam/map"), "a subscriber to the map")
        (predictor_process,) = proc_info.processes()
        os.kill(predictor_process.process_details["pid"], signal.SIGKILL)
        listener.wait_until(lambda: publish_and_find_person("after"), "a forecast after respawning")


@launch_testing.post_shutdown_test()
class TestShutdown(unittest.TestCase):
    def test_exit_code_is_zero(self, proc_info):
        assertExitCodes(proc_info)
