"""An example planner node, around the algorithm in `htp_ros.planning.local_planner`.

It drives to `goal_pose`, around the walls of `map` if there is one, and gives way to the people
in `scene_forecast`, or in `predictions` while no node publishes that.
"""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from geometry_msgs.msg import PoseStamped, Twist, TwistStamped
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.geometry import invert_pose, transform_points, validate_pose
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.settings import define_setting
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND, get_stamp_ns
from htp_ros.msg import Predictions, SceneForecast
from htp_ros.planning import forecast_from_message
from htp_ros.planning.kinematics import DifferentialBase
from htp_ros.planning.local_planner import (
    GOAL_TOLERANCE,
    LocalPlannerSettings,
    make_risk_function,
    select_velocity,
)
from htp_ros.planning.navigation import (
    Navigation,
    NavigationFunction,
    StraightLineNavigation,
    compute_path_costs,
)
from htp_ros.ros.parameters import declare_settings
from htp_ros.ros.spin import create_steady_timer, run_node
from htp_ros.ros.transforms import LiveTransforms
from htp_ros.sources.frames import LATEST_STAMP, lookup_pose, to_planar_pose
from htp_ros.sources.occupancy_grid import read_occupancy_grid

CONTROL_PERIOD = 0.1  # seconds
# Seconds on the wall clock without a message, after which the robot stops. Stamps cannot show
# that the predictor and the odometry have both stopped.
INPUT_TIMEOUT = 1.5
MAX_MAP_SHIFT = 0.05  # metres by which the localiser may move the map before the path is replanned


@dataclass(frozen=True)
class CommandSettings:
    """The ROS parameters of `cmd_vel`."""

    enable_stamped_cmd_vel: bool = define_setting(
        False, "Publish TwistStamped instead of Twist, as Nav2 does from Kilted."
    )


class _CachedNavigation(NamedTuple):
    navigation: NavigationFunction
    occupancy_map: OccupancyMap  # in the fixed frame, when `navigation` was computed
    goal: Floats  # (1, 2) metres


class ExamplePlanner(Node):
    """Publishes `cmd_vel` for a differential drive, every CONTROL_PERIOD."""

    def __init__(self, **options: Any) -> None:
        super().__init__("example_planner", **options)
        self._settings = declare_settings(self, LocalPlannerSettings)
        self._is_command_stamped = declare_settings(self, CommandSettings).enable_stamped_cmd_vel

        self._latest_messages: dict[str, Any] = {}  # by topic
        self._receive_times: dict[str, float] = {}  # by topic, from time.monotonic
        self._subscribe_latest(SceneForecast, "scene_forecast", 1)
        self._subscribe_latest(Predictions, "predictions", 1)
        self._subscribe_latest(Odometry, "odom", qos_profile_sensor_data)
        self._subscribe_latest(PoseStamped, "goal_pose", 1)

        self._map_frame = ""
        self._map: OccupancyMap | None = None  # in `_map_frame`
        self._transforms: LiveTransforms | None = None
        self._cached_navigation: _CachedNavigation | None = None
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(OccupancyGrid, "map", self._on_map, latched_qos)

        self._last_command = Twist()
        command_type = TwistStamped if self._is_command_stamped else Twist
        self._command_publisher = self.create_publisher(command_type, "cmd_vel", 1)
        create_steady_timer(self, CONTROL_PERIOD, self._on_control_timer)

    def destroy_node(self) -> None:
        """Stop the robot, and destroy the node."""
        self._publish_command(Twist())
        if self._transforms:
            self._transforms.close()
        super().destroy_node()

    def _subscribe_latest(self, message_type: type, topic: str, qos: Any) -> None:
        def store_message(message: Any) -> None:
            self._latest_messages[topic] = message
            self._receive_times[topic] = time.monotonic()

        self.create_subscription(message_type, topic, store_message, qos)

    def _on_map(self, message: OccupancyGrid) -> None:
        try:
            frame, occupancy_map = read_occupancy_grid(message)
        except InputError as error:
            self.get_logger().warning(f"rejected a map: {error}")
            return
        if frame != self._map_frame or occupancy_map != self._map:
            self._map_frame = frame
            self._map = occupancy_map
            self._cached_navigation = None
        self._transforms = self._transforms or LiveTransforms(self, lambda: None)

    def _on_control_timer(self) -> None:
        try:
            forecast_topic = self._get_forecast_topic()
            self._check_inputs(forecast_topic)
            command = self._compute_command(self._latest_messages[forecast_topic])
        except InputError as error:  # StaleForecast too
            self.get_logger().info(f"stopping the robot: {error}", throttle_duration_sec=5.0)
            command = Twist()
        self._publish_command(command)

    def _publish_command(self, command: Twist) -> None:
        self._last_command = command
        if not self._is_command_stamped:
            self._command_publisher.publish(command)
            return
        message = TwistStamped(twist=command)
        message.header.stamp = self.get_clock().now().to_msg()
        if "odom" in self._latest_messages:
            message.header.frame_id = self._latest_messages["odom"].child_frame_id
        self._command_publisher.publish(message)

    def _get_forecast_topic(self) -> str:
        """Return `scene_forecast` if it has a publisher; `predictions` lacks unseen people."""
        has_publisher = self.count_publishers(self.resolve_topic_name("scene_forecast")) > 0
        return "scene_forecast" if has_publisher else "predictions"

    def _check_inputs(self, forecast_topic: str) -> None:
        """Raise InputError unless all inputs are present, recently received and in one frame."""
        for topic in (forecast_topic, "odom"):
            if time.monotonic() - self._receive_times.get(topic, -math.inf) > INPUT_TIMEOUT:
                raise InputError(f"no message on {topic} in the last {INPUT_TIMEOUT} s")
        if "goal_pose" not in self._latest_messages:
            raise InputError("no message on goal_pose")
        topics = (forecast_topic, "odom", "goal_pose")
        frames = {topic: self._latest_messages[topic].header.frame_id for topic in topics}
        if len(set(frames.values())) > 1:
            raise InputError(f"the topics must have one frame_id, not {frames}")

    def _compute_command(self, forecast_message: Any) -> Twist:
        """Return the command for `forecast_message`, or raise InputError with a reason to stop."""
        odometry = self._latest_messages["odom"]
        occupancy_map = self._get_map_in_frame(odometry.header.frame_id)
        forecast = forecast_from_message(forecast_message, occupancy_map)
        x, y, yaw = _read_planar_pose("the pose in odom", odometry.pose.pose)
        goal_position = self._latest_messages["goal_pose"].pose.position
        goal_pose = validate_pose("goal_pose", (goal_position.x, goal_position.y, 0.0))
        robot_position = np.array([[x, y]])

        navigation = self._get_navigation(robot_position, np.array([goal_pose[:2]]), occupancy_map)
        path_cost = compute_path_costs(navigation, robot_position).item()
        if math.isinf(path_cost):
            raise InputError(f"the map has no path to the goal at {goal_pose[:2]}")
        if path_cost <= GOAL_TOLERANCE:
            return Twist()

        # Rollouts start at the odometry's pose, so its stamp is the current time. Unlike this
        # node's clock, it is also right in a simulation in which this node lacks use_sim_time.
        age = get_stamp_ns(odometry.header) / NANOSECONDS_PER_SECOND - forecast.stamp
        settings = self._settings
        risk_function = make_risk_function(
            forecast, robot_position[0], age, settings.margin, settings.max_forecast_age
        )
        # The last command replaces the measured velocity, which odometry may leave at zero.
        base = DifferentialBase(
            heading=np.array([[yaw]]),
            speed=np.array([[self._last_command.linear.x]]),
            angular_velocity=np.array([[self._last_command.angular.z]]),
        )
        velocity = select_velocity(robot_position, base, navigation, risk_function, settings)
        base, _ = base.advance(velocity[:, None], settings.max_acceleration, CONTROL_PERIOD)
        command = Twist()
        command.linear.x = round(base.speed.item(), 5)
        command.angular.z = round(base.angular_velocity.item(), 5)
        return command

    def _get_map_in_frame(self, frame: str) -> OccupancyMap | None:
        """Return the map, transformed to `frame`, or None if none has been received."""
        if self._map is None or self._transforms is None:
            return None
        map_pose = lookup_pose(self._transforms, self._map_frame, frame, LATEST_STAMP)
        if map_pose is None:
            raise InputError(f"no transform from the map's frame {self._map_frame!r} to {frame!r}")
        return self._map.transform(to_planar_pose(map_pose))

    def _get_navigation(
        self, robot_position: Floats, goal: Floats, occupancy_map: OccupancyMap | None
    ) -> Navigation:
        """Return the path from `robot_position` to `goal`, both (1, 2), replanning if necessary."""
        if occupancy_map is None:
            return StraightLineNavigation(goal)
        cached = self._cached_navigation
        if cached is not None and np.array_equal(goal, cached.goal):
            in_map = transform_points(robot_position, invert_pose(cached.occupancy_map.origin))
            map_shift = compute_norm(
                transform_points(in_map, occupancy_map.origin) - robot_position
            )
            is_on_grid = cached.navigation.grid.contains_point(robot_position[0])
            if map_shift < MAX_MAP_SHIFT and is_on_grid:
                return cached.navigation
        navigation = NavigationFunction.compute(
            goal, robot_position, occupancy_map, self._settings.robot_radius
        )
        self._cached_navigation = _CachedNavigation(navigation, occupancy_map, goal)
        return navigation


def _read_planar_pose(name: str, pose: Any) -> tuple[float, float, float]:
    """Return x, y and yaw of a `geometry_msgs/Pose`. An error names it as `name`."""
    q = pose.orientation
    yaw = math.atan2(2 * (q.w * q.z + q.x * q.y), 1 - 2 * (q.y * q.y + q.z * q.z))
    return validate_pose(name, (pose.position.x, pose.position.y, yaw))


def main() -> int:
    """Run the `example_planner` executable."""
    return run_node(ExamplePlanner)
