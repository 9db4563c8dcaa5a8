"""replay.launch.py under launch_testing, in a namespace, on a bag with two sensors."""

import itertools
import statistics
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

import launch_testing
import rclpy
from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import AnyLaunchDescriptionSource
from launch_testing.actions import ReadyToTest
from launch_testing.asserts import assertExitCodes
from rclpy.signals import SignalHandlerOptions

from htp_ros.core.stamps import get_stamp_ns
from htp_ros.data.bags.writer import write_bag
from htp_ros.data.synthetic.simulate import simulate_indoors
from htp_ros.ros.testing.predictor_process import PredictionsListener

LAUNCH_FILE = f"{get_package_share_directory('htp_ros')}/launch/replay.launch.py"


def generate_test_description():
    temporary_directory = tempfile.TemporaryDirectory()
    bag_path = Path(temporary_directory.name, "a crowd")
    recording = simulate_indoors(person_count=3, duration=2, with_skeletons=True)
    tracks = [
        replace(message, sensor=sensor_name)
        for message in recording.tracks
        for sensor_name in ("front", "rear")
    ]
    skeletons = [replace(message, sensor="front") for message in recording.skeletons]
    write_bag(replace(recording, tracks=tracks, skeletons=skeletons), bag_path)
    arguments = {"bag": str(bag_path), "namespace": "robot2", "rviz": "false", "loop": "true"}
    include_action = IncludeLaunchDescription(
        AnyLaunchDescriptionSource(LAUNCH_FILE), launch_arguments=arguments.items()
    )
    # The test context keeps the directory alive until the tests end.
    test_context = {"temporary_directory": temporary_directory}
    return LaunchDescription([include_action, ReadyToTest()]), test_context


class TestReplay(unittest.TestCase):
    def test_each_loop_is_forecast_with_skeletons_and_map(self):
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        self.addCleanup(rclpy.shutdown)
        listener = PredictionsListener(rclpy.create_node("probe", namespace="robot2"))

        def has_looped():
            stamps_ns = [get_stamp_ns(message.header) for message in listener.received]
            return any(current < previous for previous, current in itertools.pairwise(stamps_ns))

        listener.wait_until(has_looped, "the second loop")
        person_counts = [len(message.persons) for message in listener.received if message.persons]
        assert statistics.mode(person_counts) == 3
        persons = [person for message in listener.received for person in message.persons]
        assert max(person.visible_joint_fraction for person in persons) > 0.3
        listener.wait_for_diagnostic_flag("map", "in use")


@launch_testing.post_shutdown_test()
class TestShutdown(unittest.TestCase):
    def test_both_processes_exit_normally(self, proc_info):
        assertExitCodes(proc_info, allowable_exit_codes=[0, 130])
