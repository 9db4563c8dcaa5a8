"""A simulated robot under the real Nav2 and predictor, in lockstep, so that load changes nothing.

Nav2's control loop sleeps by the wall clock. Here it runs at an unreachable frequency, and blocks
on TF instead: the path is in LOCKSTEP_FRAME, and MPPI waits for that frame at the stamp of the
robot's pose. The next pose is published with that transform, so a command takes effect one period
later, as on a real base. From Lyrical, Nav2's loops sleep by /clock, so that sets their pace.
"""

import math
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import rclpy
from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PolygonStamped, TransformStamped, Twist
from htp_ros.msg import TrackedPerson, TrackedPersons
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav2_msgs.action import ComputePathToPose, FollowPath
from nav2_msgs.srv import ClearEntireCostmap
from nav2_physics import (
    BEAM_ANGLES,
    IDEAL_SENSOR,
    NO_HIT_RANGE,
    IdealSensor,
    RobotState,
    advance_state,
    cast_rays,
    detect_people,
)
from nav2_scenes import GOAL, TICK_DURATION, TICK_TIMES, Scene, make_occupancy_map
from nav2_servers import run_servers, wait_for_control_loop
from nav_msgs.msg import OccupancyGrid, Odometry, Path
from rcl_interfaces.srv import SetParameters
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Tracks
from htp_ros.data.synthetic.robot_sensor import SensorModel, SimulatedSensor
from htp_ros.planning.nav2.configuration import CONTROLLER_SERVER
from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.testing.predictor_process import make_map_message

LOCKSTEP_FRAME = "lockstep"
IS_PACED_BY_CLOCK = hasattr(FollowPath.Goal, "path_handler_id")  # a field that is new in Lyrical
RESPONSE_TIMEOUT = 300.0  # seconds of wall time, for any response
COMMAND_TIMEOUT = 5.0  # seconds of wall time, after which a tick passes without a command
# Routes and calibration would carry over between drives, and the last two use the wall clock.
PREDICTOR_PARAMETERS = {
    "robot_frame": "base_link",
    "device": "cpu",
    "learn_routes": False,
    "calibrate": False,
    "stale_after": 60.0,
    "occupancy_rate": 100.0,
}
ARRIVAL_DISTANCE = 0.3  # metres from the goal
SENSOR_PERIOD_TICKS = 4  # of the tracks, and of the scans
SENSOR_LATENCY_TICKS = 2
REPLAN_PERIOD_TICKS = 20
TIME_JUMP_TICKS = 400  # between drives; long enough for the predictor to reset
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@dataclass(frozen=True)
class DriveResult:
    """The result of one scene."""

    positions: Floats  # (ticks, 2) metres, at the first of TICK_TIMES
    speeds: Floats  # (ticks,) m/s
    arrived: bool
    abort_count: int  # after each, the path is sent again, as Nav2's behaviour tree does
    missed_tick_count: int  # ticks that passed without a command, because the lockstep was missed


class Subscriber:
    """A node with one subscription, which is spun only during a wait to save CPU time."""

    def __init__(self, node_name: str, message_type: Any, topic: str) -> None:
        self.node = rclpy.create_node(node_name, start_parameter_services=False)
        self.latest_message: Any = None
        self.node.create_subscription(message_type, topic, self._on_message, 1)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)

    def spin_until(self, condition: Callable[[], Any], timeout: float) -> bool:
        """Spin for up to `timeout` seconds, and return whether `condition` became true."""
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() >= deadline:
                return False
            self._executor.spin_once(timeout_sec=min(timeout, 0.1))
        return True

    def wait_until(self, condition: Callable[[], Any]) -> None:
        """Spin until `condition` is true, or raise TimeoutError."""
        if not self.spin_until(condition, RESPONSE_TIMEOUT):
            raise TimeoutError(f"{self.node.get_name()} got no response in {RESPONSE_TIMEOUT} s")

    def wait_for_result(self, future: Any) -> Any:
        """Return the result of `future`, which belongs to this node."""
        self.wait_until(future.done)
        return future.result()

    def wait_for_messages(self, count: int) -> None:
        """Receive `count` messages. The first may have been queued before this call."""
        for _ in range(count):
            self.latest_message = None
            self.wait_until(lambda: self.latest_message)

    def _on_message(self, message: Any) -> None:
        self.latest_message = message


class SimulatedRobot:
    """A differential base with a lidar and a people tracker, and the clock that Nav2 follows."""

    def __init__(self, sensor_model: SensorModel | None) -> None:
        """Without a `sensor_model`, the predictor gets no input."""
        self._sensor_model = sensor_model
        self._commands = Subscriber("command_subscriber", Twist, "cmd_vel")
        # The predictor publishes nearest_path after both grids.
        self._forecasts = Subscriber("forecast_subscriber", Path, "predictor/nearest_path")
        # A costmap publishes its footprint after each update.
        self._costmaps = {
            name: Subscriber(f"{name}_subscriber", PolygonStamped, f"{name}/published_footprint")
            for name in ("local_costmap", "global_costmap")
        }
        self._planner_client = ActionClient(
            self._costmaps["global_costmap"].node, ComputePathToPose, "compute_path_to_pose"
        )
        self._controller_client = ActionClient(self._commands.node, FollowPath, "follow_path")

        create_publisher = self._commands.node.create_publisher
        self._fast_clock_publisher = create_publisher(Clock, "/fast_clock", 1)
        self._fast_tf_publisher = create_publisher(TFMessage, "/fast_tf", 100)
        self._clock_publisher = create_publisher(Clock, "/clock", 1)
        self._tf_publisher = create_publisher(TFMessage, "/tf", 100)
        self._odometry_publisher = create_publisher(Odometry, "odom", 1)
        self._tracks_publisher = create_publisher(TrackedPersons, "tracked_persons", 10)
        self._scan_publisher = create_publisher(LaserScan, "scan", 10)
        self._global_scan_publisher = create_publisher(LaserScan, "global_scan", 10)
        self._map_publisher = create_publisher(OccupancyGrid, "map", LATCHED_QOS)
        self._static_tf_publisher = create_publisher(TFMessage, "/tf_static", LATCHED_QOS)
        map_to_odom = _make_transform(Header(frame_id="map"), "odom", RobotState())
        self._static_tf_publisher.publish(TFMessage(transforms=[map_to_odom]))

        self._tick = 1000  # simulated time
        self._goal_handle: Any = None
        self._goal_result: Any = None  # the latest goal's future; None while no goal is active
        self._abort_count = 0
        self._controller_pid = 0

    @contextmanager
    def run_nav2(self, parameters: dict[str, Any], walls: Floats) -> Iterator[None]:
        """Start and activate Nav2 with `parameters`, on a map of `walls`."""
        self._map_publisher.publish(make_map_message(make_occupancy_map(walls), "map"))
        with run_servers(parameters) as pid_by_name:
            self._controller_pid = pid_by_name[CONTROLLER_SERVER]
            for transition in (Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE):
                for name in pid_by_name:
                    request = ChangeState.Request(transition=Transition(id=transition))
                    if not self._call_service(ChangeState, f"{name}/change_state", request).success:
                        raise RuntimeError(f"{name} failed the lifecycle transition {transition}")
            # Only after configuration, because MPPI shifts its control sequence each cycle only
            # if it was configured with a period of one step.
            if not IS_PACED_BY_CLOCK:
                self._set_parameter(CONTROLLER_SERVER, "controller_frequency", 1000.0)
            yield

    def drive_scene(self, scene: Scene) -> DriveResult:
        """Drive through `scene`."""
        if self._sensor_model:
            self._commands.wait_until(self._tracks_publisher.get_subscription_count)
        occupancy_map = make_occupancy_map(scene.walls)
        states = self._reset_scene(occupancy_map)
        rng = np.random.default_rng(0)
        sensor_type = IdealSensor if self._sensor_model == IDEAL_SENSOR else SimulatedSensor
        sensor = self._sensor_model and sensor_type(self._sensor_model, occupancy_map, rng)
        missed_tick_count = 0
        path = None
        command = np.zeros(2)
        # The sensors report tick `sensed_tick` while the robot is SENSOR_LATENCY_TICKS further.
        for sensed_tick in range(len(TICK_TIMES) - SENSOR_LATENCY_TICKS - 1):
            now = TICK_TIMES[sensed_tick + SENSOR_LATENCY_TICKS]
            people = scene.people[:, sensed_tick]
            if sensor and sensed_tick % SENSOR_PERIOD_TICKS == 0:
                self._publish_tracks(detect_people(sensor, now, states[sensed_tick], people), now)
            if sensed_tick % SENSOR_PERIOD_TICKS == SENSOR_PERIOD_TICKS // 2 and now > -0.5:
                is_global = sensed_tick % REPLAN_PERIOD_TICKS == REPLAN_PERIOD_TICKS // 2
                self._publish_scan(cast_rays(people, scene.walls, states[sensed_tick]), is_global)
            if now > -TICK_DURATION / 2:
                should_replan = round(now / TICK_DURATION) % REPLAN_PERIOD_TICKS == 0
                if should_replan:
                    path = self._compute_path() or path
                if path and (should_replan or self._goal_result is None):
                    self._send_path(path)

            states.append(advance_state(states[-1], command))
            next_command = self._advance_tick(states[-1])
            if next_command is None:
                missed_tick_count += 1
            else:
                command = next_command
            arrived = bool(compute_norm(states[-1].position - GOAL) < ARRIVAL_DISTANCE)
            if arrived:
                break

        result = DriveResult(
            positions=np.array([state.position for state in states]),
            speeds=np.array([state.speed for state in states]),
            arrived=arrived,
            abort_count=self._abort_count,
            missed_tick_count=missed_tick_count,
        )
        if self._goal_result is not None:
            self._commands.wait_for_result(self._goal_handle.cancel_goal_async())
        while self._goal_result is not None:
            self._advance_tick(states[-1])
        return result

    def _reset_scene(self, occupancy_map: OccupancyMap) -> list[RobotState]:
        """Start at the origin of `occupancy_map` with clear costmaps; return the first states."""
        self._map_publisher.publish(make_map_message(occupancy_map, "map"))
        # The jump also aligns the ticks, so that tracks are published together with /tf.
        states = [RobotState()] * (SENSOR_LATENCY_TICKS + 1)
        self._tick += TIME_JUMP_TICKS - (self._tick + len(states)) % SENSOR_PERIOD_TICKS
        self._abort_count = 0
        for state in states:
            self._advance_tick(state)
        for name in self._costmaps:
            self._wait_for_costmap(name, update_count=2)
            service = f"{name}/clear_entirely_{name}"
            request = ClearEntireCostmap.Request()
            self._call_service(ClearEntireCostmap, service, request, advance_time=False)
        return states

    def _wait_for_costmap(self, name: str, update_count: int) -> None:
        """Wait for `update_count` updates of the costmap `name`, unless /clock triggers them."""
        if not IS_PACED_BY_CLOCK:
            self._costmaps[name].wait_for_messages(update_count)

    def _make_header(self, frame: str, ticks_ago: int = 0) -> Header:
        return make_header((self._tick - ticks_ago) * round(TICK_DURATION * 1e9), frame)

    def _advance_tick(self, state: RobotState) -> Floats | None:
        """Release the controller for this tick, and publish `state` as that of the next.

        Returns:
            (2,) the commanded speed and angular velocity, or None if no command arrived.
        """
        self._commands.latest_message = None
        if self._goal_result is not None:
            wait_for_control_loop(self._controller_pid)  # It has then read this tick's pose.
        lockstep_transform = _make_transform(self._make_header("map"), LOCKSTEP_FRAME, RobotState())
        self._tick += 1
        odometry = Odometry(header=self._make_header("odom"), child_frame_id="base_link")
        odometry.twist.twist.linear.x = state.speed
        odometry.twist.twist.angular.z = state.angular_velocity
        pose_transform = _make_transform(odometry.header, "base_link", state)
        clock = Clock(clock=odometry.header.stamp)

        def wait_for_command() -> None:
            self._commands.spin_until(
                lambda: self._commands.latest_message or self._goal_result is None, COMMAND_TIMEOUT
            )

        if IS_PACED_BY_CLOCK:
            self._fast_clock_publisher.publish(clock)
            wait_for_command()
        self._fast_tf_publisher.publish(TFMessage(transforms=[pose_transform, lockstep_transform]))
        self._odometry_publisher.publish(odometry)
        if self._tick % SENSOR_PERIOD_TICKS == 0:
            self._tf_publisher.publish(TFMessage(transforms=[pose_transform]))
            self._clock_publisher.publish(clock)
        if not IS_PACED_BY_CLOCK:
            wait_for_command()
            self._fast_clock_publisher.publish(clock)
        if self._goal_result is None:
            return np.zeros(2)
        twist = self._commands.latest_message
        return None if twist is None else np.array([twist.linear.x, twist.angular.z])

    def _publish_tracks(self, tracks: Tracks, now: float) -> None:
        """Publish `tracks`, and wait for their forecast. `now` is in seconds."""
        message = TrackedPersons(header=self._make_header("odom", SENSOR_LATENCY_TICKS))
        for person_id, position in zip(tracks.ids, tracks.positions.tolist(), strict=True):
            person = TrackedPerson(id=person_id)
            person.position.x, person.position.y = position
            message.persons.append(person)
        self._tracks_publisher.publish(message)

        def has_forecast() -> bool:
            path = self._forecasts.latest_message
            return path is not None and path.header.stamp == message.header.stamp

        # The first message after a time jump is unconfirmed, and gets no forecast.
        if now > TICK_TIMES[0] + 0.5:
            self._forecasts.wait_until(has_forecast)

    def _publish_scan(self, ranges: Floats, is_global: bool) -> None:
        """Publish `ranges` to the local costmap, and with `is_global` to the global one too."""
        scan = LaserScan(
            header=self._make_header("base_link", SENSOR_LATENCY_TICKS),
            angle_min=float(BEAM_ANGLES[0]),
            angle_max=float(BEAM_ANGLES[-1]),
            angle_increment=float(BEAM_ANGLES[1] - BEAM_ANGLES[0]),
            range_max=NO_HIT_RANGE + 2,
            ranges=array("f", ranges.tolist()),
        )
        self._scan_publisher.publish(scan)
        if is_global:
            self._global_scan_publisher.publish(scan)
        # The first update may have been queued, and the second may have begun before the scan.
        self._wait_for_costmap("local_costmap", update_count=3)

    def _compute_path(self) -> Path | None:
        """Return the global planner's path to GOAL, or None if it finds none."""
        costmap = self._costmaps["global_costmap"]
        self._wait_for_costmap("global_costmap", update_count=2)
        request = ComputePathToPose.Goal()
        request.goal.header.frame_id = "map"
        request.goal.pose.position.x = float(GOAL[0])
        goal_handle = costmap.wait_for_result(self._planner_client.send_goal_async(request))
        path = costmap.wait_for_result(goal_handle.get_result_async()).result.path
        path.header.frame_id = "map" if IS_PACED_BY_CLOCK else LOCKSTEP_FRAME
        return path if path.poses else None

    def _send_path(self, path: Path) -> None:
        """Send `path` to the controller, replacing any active goal."""
        was_idle = self._goal_result is None
        response = self._controller_client.send_goal_async(FollowPath.Goal(path=path))
        self._goal_handle = self._commands.wait_for_result(response)
        self._goal_result = self._goal_handle.get_result_async()
        self._goal_result.add_done_callback(self._on_goal_result)
        if was_idle:
            self._commands.spin_until(lambda: False, 0.1)  # lets the control loop block on TF

    def _on_goal_result(self, future: Any) -> None:
        is_latest = future is self._goal_result
        response = future.result()
        # A goal that a newer one has replaced is aborted too, but without an error code.
        has_failed = is_latest or getattr(response.result, "error_code", 0)
        if response.status == GoalStatus.STATUS_ABORTED and has_failed:
            self._abort_count += 1
        if is_latest:
            self._goal_result = None

    def _set_parameter(self, node_name: str, name: str, value: Any) -> None:
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        response = self._call_service(SetParameters, f"{node_name}/set_parameters", request)
        if not response.results[0].successful:
            raise RuntimeError(f"{node_name} rejected {name}={value}: {response.results[0].reason}")

    def _call_service(
        self, service_type: Any, name: str, request: Any, advance_time: bool = True
    ) -> Any:
        """Return the response. `advance_time` keeps TF coming, without which Nav2 cannot start."""
        client = self._commands.node.create_client(service_type, name)
        future = None
        deadline = time.monotonic() + RESPONSE_TIMEOUT
        while not self._commands.spin_until(lambda: future and future.done(), 0.1):  # noqa: B023
            if time.monotonic() > deadline:
                raise TimeoutError(f"the service {name} did not respond in {RESPONSE_TIMEOUT} s")
            if future is None and client.service_is_ready():
                future = client.call_async(request)
            if advance_time:
                self._advance_tick(RobotState())
        self._commands.node.destroy_client(client)
        return future.result()


def _make_transform(header: Header, child_frame: str, state: RobotState) -> TransformStamped:
    """Return the transform that gives `child_frame` the pose of `state` in the header's frame."""
    message = TransformStamped(header=header, child_frame_id=child_frame)
    message.transform.translation.x = state.x
    message.transform.translation.y = state.y
    message.transform.rotation.z = math.sin(state.yaw / 2)
    message.transform.rotation.w = math.cos(state.yaw / 2)
    return message
