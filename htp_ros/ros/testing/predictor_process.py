"""Starts the installed predictor in a subprocess, and collects what it publishes."""

import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ament_index_python.packages import get_package_prefix
from diagnostic_msgs.msg import DiagnosticArray, KeyValue
from nav_msgs.msg import OccupancyGrid
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message
from std_msgs.msg import Header

from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND, get_stamp_ns
from htp_ros.data.bags.storage import Topic
from htp_ros.evaluation.scoring import ForecastPaths
from htp_ros.forecast.occupancy import CostGrid
from htp_ros.msg import Predictions, TrackedPersons
from htp_ros.ros.messages.occupancy import make_grid_message

WAIT_TIMEOUT = 90.0  # seconds; reached only after a failure, or on an overloaded machine
POLL_PERIOD = 0.05  # seconds


def build_node_command(executable_name: str, namespace: str) -> list[str]:
    """Return the command of `ros2 run htp_ros <executable_name>`, in `namespace`."""
    executable = Path(get_package_prefix("htp_ros"), "lib", "htp_ros", executable_name)
    return [str(executable), "--ros-args", "-r", f"__ns:={namespace}"]


def build_predictor_command(namespace: str = "/", **parameters: object) -> list[str]:
    """Return the command that runs the predictor in `namespace` with the ROS `parameters`."""
    command = build_node_command("predictor", namespace)
    for name, value in parameters.items():
        command += ["-p", f"{name}:={value}"]
    return command


@contextmanager
def run_predictor_process(
    namespace: str = "/", parameters: Mapping[str, object] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run the predictor in `namespace` with the ROS `parameters`, and send it SIGINT on exit.

    Raises:
        ChildProcessError: If its exit status is not 0. The message contains its log.
    """
    command = build_predictor_command(namespace, **(parameters or {}))
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log_file:
        process = subprocess.Popen(command, stdout=log_file, stderr=log_file)
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(WAIT_TIMEOUT)
            finally:
                process.kill()
            if process.returncode:
                log_file.seek(0)
                raise ChildProcessError(
                    f"the predictor exited with status {process.returncode}:\n{log_file.read()}"
                )


def read_resident_megabytes(process: subprocess.Popen[bytes]) -> float:
    """Return the resident memory of `process`, in megabytes. Linux only."""
    status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
    resident_kibibytes = int(status.partition("VmRSS:")[2].split()[0])
    return resident_kibibytes * 1024 / 1e6


def read_cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """Return the user and system CPU time of all threads of `process`, in seconds. Linux only."""
    stat = Path(f"/proc/{process.pid}/stat").read_text(encoding="utf-8")
    fields_after_name = stat.rpartition(")")[2].split()
    user_ticks, system_ticks = fields_after_name[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


class PredictionsListener:
    """Collects the messages on `predictions`, as a planner would receive them.

    Attributes:
        received: Every message so far, in order of arrival.
        receive_times: When each forecast that is not STALE arrived (`time.monotonic`), by its
            stamp in nanoseconds.
    """

    def __init__(self, node: Node, process: subprocess.Popen[bytes] | None = None) -> None:
        """Subscribe in the namespace of `node`. If `process` exits, any wait fails at once."""
        self.received: list[Predictions] = []
        self.receive_times: dict[int, float] = {}
        self.process = process
        self._node = node
        self.executor = SingleThreadedExecutor(context=node.context)
        self.executor.add_node(node)
        self.subscription = node.create_subscription(
            Predictions, "predictions", self._on_predictions, 1000
        )

    def wait_until(self, condition: Callable[[], Any], description: str) -> Any:
        """Spin until `condition` returns a true value, and return that value.

        `description` names the awaited event in the error that follows WAIT_TIMEOUT.
        """
        deadline = time.monotonic() + WAIT_TIMEOUT
        while not (result := condition()):
            if self.process is not None and self.process.poll() is not None:
                raise ChildProcessError(f"the predictor exited before {description}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out after {WAIT_TIMEOUT:g} s waiting for {description}")
            self.executor.spin_once(timeout_sec=POLL_PERIOD)
        return result

    def wait_for_diagnostic_flag(self, section: str, key: str) -> None:
        """Spin until the predictor's diagnostic status `section` has the value True for `key`."""
        status_name = f"{self._node.get_namespace()}/predictor: {section}".lstrip("/")
        expected_pair = KeyValue(key=key, value="True")
        arrays: list[DiagnosticArray] = []
        subscription = self._node.create_subscription(
            DiagnosticArray, "/diagnostics", arrays.append, 10
        )

        def is_flag_set() -> bool:
            statuses = (status for array in arrays for status in array.status)
            return any(
                status.name == status_name and expected_pair in status.values for status in statuses
            )

        self.wait_until(is_flag_set, f"{section}: {key}")
        self._node.destroy_subscription(subscription)

    def publish_map(self, occupancy_map: OccupancyMap) -> Publisher:
        """Latch `occupancy_map` in odom, wait until a map is in use, and return the publisher."""
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        publisher = self._node.create_publisher(OccupancyGrid, "map", latched_qos)
        publisher.publish(make_map_message(occupancy_map))
        self.wait_for_diagnostic_flag("map", "in use")
        return publisher

    def _on_predictions(self, message: Predictions) -> None:
        self.received.append(message)
        if message.status != Predictions.STALE:
            self.receive_times[get_stamp_ns(message.header)] = time.monotonic()


def make_map_message(occupancy_map: OccupancyMap, frame: str = "odom") -> OccupancyGrid:
    """Return `occupancy_map` as a map server would publish it in `frame`."""
    origin_x, origin_y, origin_yaw = occupancy_map.origin
    grid = CostGrid(np.array([origin_x, origin_y]), occupancy_map.resolution, occupancy_map.cells)
    message = make_grid_message(Header(frame_id=frame), grid)
    message.info.origin.orientation.z = math.sin(origin_yaw / 2)
    message.info.origin.orientation.w = math.cos(origin_yaw / 2)
    return message


def extract_best_paths(message: Predictions) -> ForecastPaths:
    """Return the stamp in seconds, the ids and the (N, T, 2) best paths of `message`."""
    stamp = get_stamp_ns(message.header) / NANOSECONDS_PER_SECOND
    person_ids = [person.id for person in message.persons]
    if not person_ids:
        return ForecastPaths(stamp, person_ids, np.zeros((0, 0, 2)))
    coordinates = np.array([(person.best.x, person.best.y) for person in message.persons])
    return ForecastPaths(stamp, person_ids, coordinates.swapaxes(1, 2))


def read_tracks_stamp(topic: Topic, data: bytes) -> int | None:
    """Return the stamp of the bag message `data` in nanoseconds; None unless `topic` has tracks."""
    if topic.message_type != "htp_ros/msg/TrackedPersons":
        return None
    return get_stamp_ns(deserialize_message(bytes(data), TrackedPersons).header)
