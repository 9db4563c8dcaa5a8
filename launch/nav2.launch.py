"""Start Nav2's navigation servers with the people critic, or with the people grid."""

import runpy
import tempfile
from pathlib import Path

import yaml
from ament_index_python.packages import get_package_share_directory, get_packages_with_prefixes
from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    LogInfo,
    OpaqueFunction,
    RegisterEventHandler,
)
from launch.conditions import IfCondition
from launch.event_handlers import OnShutdown
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import Node, PushRosNamespace

from htp_ros.planning.nav2.configuration import CRITIC_PACKAGE, FILTER_INFO_SERVER, configure_nav2


def create_lifecycle_manager(name, managed_nodes, parameters):
    """Return a node called `name` that activates `managed_nodes`, with further `parameters`."""
    return Node(
        package="nav2_lifecycle_manager",
        executable="lifecycle_manager",
        name=name,
        output="screen",
        parameters=[parameters, {"node_names": list(managed_nodes)}],
    )


def create_filter_nodes(nav2_parameters, clock_parameters):
    """Return the server that tells the keep-out filter the grid's topic, and its manager."""
    server = Node(
        package="nav2_map_server",
        executable="costmap_filter_info_server",
        name=FILTER_INFO_SERVER,
        parameters=[nav2_parameters[FILTER_INFO_SERVER]["ros__parameters"], clock_parameters],
    )
    manager = create_lifecycle_manager(
        "lifecycle_manager_people_filter",
        [FILTER_INFO_SERVER],
        clock_parameters | {"autostart": True},
    )
    return [server, manager]


def create_navigation_manager(context, navigation_launch_file, clock_parameters):
    """Return a lifecycle manager for Nav2's servers, in a list, if Nav2 does not start one.

    From Lyrical, `navigation_launch_file` only lists the nodes that need a manager.
    """
    get_lifecycle_nodes = runpy.run_path(navigation_launch_file).get("get_lifecycle_nodes")
    if get_lifecycle_nodes is None:
        return []
    autostart = IfCondition(context.launch_configurations.get("autostart", "true"))
    parameters = clock_parameters | {"autostart": autostart.evaluate(context)}
    managed_nodes = get_lifecycle_nodes(context)
    return [create_lifecycle_manager("lifecycle_manager_navigation", managed_nodes, parameters)]


def create_actions(context):
    """Return the actions for the launch arguments in `context`."""
    arguments = context.launch_configurations
    bringup_directory = Path(get_package_share_directory("nav2_bringup"))
    namespace = arguments["namespace"].strip("/")
    configuration = configure_nav2(
        Path(arguments["params_file"] or bringup_directory / "params" / "nav2_params.yaml"),
        Path(get_package_share_directory("htp_ros"), "config"),
        avoidance=arguments["avoidance"],
        is_critic_installed=CRITIC_PACKAGE in get_packages_with_prefixes(),
        namespace=namespace,
    )
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", delete=False) as params_file:
        yaml.safe_dump(configuration.parameters, params_file)
    remove_file = OpaqueFunction(function=lambda _: Path(params_file.name).unlink(missing_ok=True))

    # The namespace is absolute, because Lyrical's launch file pushes it a second time.
    absolute_namespace = f"/{namespace}" if namespace else ""
    clock_parameters = {"use_sim_time": IfCondition(arguments["use_sim_time"]).evaluate(context)}
    navigation_launch_file = str(bringup_directory / "launch" / "navigation_launch.py")
    nav2_arguments = {"params_file": params_file.name, "namespace": absolute_namespace}

    actions = [PushRosNamespace(absolute_namespace)] if namespace else []
    actions += [LogInfo(msg=message) for message in configuration.log_messages]
    if configuration.uses_grid:
        actions += create_filter_nodes(configuration.parameters, clock_parameters)
    actions += create_navigation_manager(context, navigation_launch_file, clock_parameters)
    actions.append(
        IncludeLaunchDescription(
            PythonLaunchDescriptionSource(navigation_launch_file),
            launch_arguments=nav2_arguments.items(),
        )
    )
    return [RegisterEventHandler(OnShutdown(on_shutdown=[remove_file])), GroupAction(actions)]


def generate_launch_description():
    """Declare the arguments, which `create_actions` reads."""
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "params_file",
                default_value="",
                description="Your robot's Nav2 parameters. Default: those of nav2_bringup.",
            ),
            DeclareLaunchArgument(
                "namespace",
                default_value="",
                description="The namespace of Nav2, and of the predictor.",
            ),
            DeclareLaunchArgument(
                "use_sim_time", default_value="false", description="Follow /clock."
            ),
            DeclareLaunchArgument(
                "avoidance",
                default_value="auto",
                choices=["auto", "critic", "grid"],
                description="auto: the critic if it is built and the first controller is MPPI, "
                "else the grid.",
            ),
            OpaqueFunction(function=create_actions),
        ]
    )
