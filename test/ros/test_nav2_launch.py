"""What nav2.launch.py starts. test/planning/test_nav2_configuration.py covers the parameters."""

import os
import runpy
from pathlib import Path

import pytest
import rclpy
import yaml

pytest.importorskip("launch_ros", reason="needs a full ROS 2")

from launch import LaunchContext
from launch.actions import IncludeLaunchDescription, LogInfo
from launch_ros.actions import Node

LAUNCH_FILE = Path(__file__).parents[2] / "launch" / "nav2.launch.py"
USER_PARAMETERS = """
local_costmap: {local_costmap: {ros__parameters: {width: 3, resolution: 0.05}}}
controller_server:
  ros__parameters:
    controller_plugins: [Fast, Slow]
    Fast: &mppi {plugin: "nav2_mppi_controller::MPPIController", critics: [GoalCritic]}
    Slow: *mppi
"""


class LaunchResult:
    """The actions that the launch file returns for `arguments`; none of them is executed."""

    def __init__(self, **arguments):
        context = LaunchContext()
        context.launch_configurations.update(arguments)
        description = runpy.run_path(LAUNCH_FILE)["generate_launch_description"]()
        *declarations, create_actions = description.entities
        for declaration in declarations:
            declaration.execute(context)
        _, group = create_actions.execute(context)
        actions = group.get_sub_entities()
        self.executables = [
            action.node_executable for action in actions if isinstance(action, Node)
        ]
        self.log = [action.msg[0].text for action in actions if isinstance(action, LogInfo)]
        (include,) = (action for action in actions if isinstance(action, IncludeLaunchDescription))
        self.nav2_arguments = dict(include.launch_arguments)
        self.params_file = Path(self.nav2_arguments["params_file"])


@pytest.fixture
def navigation_launch_file(tmp_path, monkeypatch):
    """Register the critic and an empty nav2_bringup in the ament index; return its launch file."""
    index_directory = tmp_path / "share/ament_index/resource_index/packages"
    index_directory.mkdir(parents=True)
    for package in ("htp_nav2_critic", "nav2_bringup"):
        (index_directory / package).touch()
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path), prepend=os.pathsep)
    path = tmp_path / "share/nav2_bringup/launch/navigation_launch.py"
    path.parent.mkdir(parents=True)
    path.touch()
    return path


@pytest.fixture
def launch_nav2(navigation_launch_file, tmp_path, monkeypatch):
    """Return a function from launch arguments to a LaunchResult, for USER_PARAMETERS."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    params_file = tmp_path / "robot.yaml"
    params_file.write_text(USER_PARAMETERS)
    return lambda **arguments: LaunchResult(params_file=str(params_file), **arguments)


@pytest.mark.parametrize(
    "avoidance, method, expected_executables",
    [("auto", "critic", []), ("grid", "grid", ["costmap_filter_info_server", "lifecycle_manager"])],
)
def test_filter_nodes_start_only_for_the_grid(launch_nav2, avoidance, method, expected_executables):
    result = launch_nav2(avoidance=avoidance)
    assert result.executables == expected_executables
    assert f"Nav2's controller Slow avoids people by the {method}" in result.log


def test_lifecycle_manager_starts_if_nav2_only_lists_its_nodes(launch_nav2, navigation_launch_file):
    navigation_launch_file.write_text(
        "def get_lifecycle_nodes(context): return ('planner_server',)"
    )
    assert launch_nav2().executables == ["lifecycle_manager"]


@pytest.mark.parametrize(
    "namespace, expected", [("", ""), ("/", ""), ("r1", "/r1"), ("/r1/", "/r1")]
)
def test_nav2_gets_an_absolute_namespace(launch_nav2, namespace, expected):
    assert launch_nav2(namespace=namespace).nav2_arguments["namespace"] == expected


def test_mask_topic_is_one_that_the_predictor_publishes(launch_nav2, harness):
    result = launch_nav2(avoidance="grid", namespace=harness.node.get_namespace())
    info = yaml.safe_load(result.params_file.read_text())["people_filter_info_server"]
    topics = [publisher.topic_name for publisher in harness.node.publishers]
    assert info["ros__parameters"]["mask_topic"] in topics


@pytest.mark.parametrize("avoidance, critic", [("critic", "PeopleCritic"), ("grid", "CostCritic")])
def test_ros_reads_the_parameters_of_several_controllers(launch_nav2, avoidance, critic):
    context = rclpy.Context()
    context.init(["--ros-args", "--params-file", str(launch_nav2(avoidance=avoidance).params_file)])
    node = rclpy.create_node(
        "controller_server", context=context, automatically_declare_parameters_from_overrides=True
    )
    assert {critic, "GoalCritic"} <= set(node.get_parameter("Slow.critics").value)
    node.destroy_node()
    context.shutdown()
