"""Publishing input to a node over DDS, and timing its responses. Other benchmarks import this."""

import struct
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import rclpy
from htp_ros.msg import (
    FieldOfView,
    Predictions,
    RiskGrids,
    SceneForecast,
    Skeletons,
    TrackedPersons,
    Velocities,
)
from nav_msgs.msg import OccupancyGrid, Odometry
from rclpy.signals import SignalHandlerOptions
from visualization_msgs.msg import MarkerArray

from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.data.bags.storage import open_bag
from htp_ros.data.bags.writer import write_bag
from htp_ros.ros.testing.isolation import isolate_dds_domain
from htp_ros.ros.testing.predictor_process import PredictionsListener, read_cpu_seconds

# Message types by the last component of the topic's name.
INPUT_TYPES = {
    "skeletons": Skeletons,
    "field_of_view": FieldOfView,
    "velocities": Velocities,
    "tracked_persons": TrackedPersons,
    "odom": Odometry,
}
PUBLIC_OUTPUT_TYPES = {"predictions": Predictions, "scene_forecast": SceneForecast}
PRIVATE_OUTPUT_TYPES = {"risk": RiskGrids, "occupancy": OccupancyGrid, "markers": MarkerArray}


@contextmanager
def start_isolated_ros():
    """Start ROS on a private domain; yield a function that creates a node in a new namespace."""
    isolate_dds_domain()
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    namespace_numbers = count()
    try:
        yield lambda: rclpy.create_node("feed", namespace=f"run{next(namespace_numbers)}")
    finally:
        rclpy.shutdown()


def serialize_frames(recording):
    """Return a (stamp in nanoseconds, {topic: CDR bytes}) pair for each frame of `recording`."""
    frames = defaultdict(dict)
    with tempfile.TemporaryDirectory() as temporary_directory:
        bag_path = Path(temporary_directory, "bag")
        write_bag(recording, bag_path)
        with open_bag(bag_path) as bag:
            for topic, stamp, data in bag.read_serialized():
                if topic.name.endswith(tuple(INPUT_TYPES)):
                    frames[stamp][topic.name.removeprefix("/")] = bytes(data)
    return list(frames.items())


class InputFeeder(PredictionsListener):
    """Publishes frames, and records when the response to each arrives. It decodes only stamps."""

    def __init__(self, node, process):
        """Use `node` for all communication with the node under test, which runs in `process`."""
        super().__init__(node, process)
        self.node = node
        self._publishers = {}
        self.set_response_topic("predictions")

    def get_publisher(self, topic):
        """Return the publisher of the input `topic`, which is created at the first call."""
        if topic not in self._publishers:
            message_type = INPUT_TYPES[topic.rpartition("/")[2]]
            self._publishers[topic] = self.node.create_publisher(message_type, topic, 10)
        return self._publishers[topic]

    def subscribe(self, topic, callback):
        """Pass the CDR bytes of the output `topic` to `callback`."""
        message_type = (PUBLIC_OUTPUT_TYPES | PRIVATE_OUTPUT_TYPES)[topic]
        name = f"predictor/{topic}" if topic in PRIVATE_OUTPUT_TYPES else topic
        return self.node.create_subscription(message_type, name, callback, 10, raw=True)

    def set_response_topic(self, topic):
        """Clear `receive_times`, and fill it from the messages of `topic` from now on."""
        # The stamp follows the 4-byte CDR header and, in a MarkerArray, the marker count.
        stamp_offset = 8 if topic == "markers" else 4

        def record_receive_time(data):
            seconds, nanoseconds = struct.unpack_from("<iI", data, stamp_offset)
            stamp = seconds * NANOSECONDS_PER_SECOND + nanoseconds
            if stamp:  # A STALE message has a zero stamp, or repeats an earlier one.
                self.receive_times.setdefault(stamp, time.monotonic())

        self.node.destroy_subscription(self.subscription)
        self.subscription = self.subscribe(topic, record_receive_time)
        self.receive_times.clear()

    def spin_until(self, deadline):
        """Process incoming messages until `time.monotonic()` reaches `deadline`."""
        while (remaining_time := deadline - time.monotonic()) > 0:
            self.executor.spin_once(timeout_sec=remaining_time)

    def publish_frames(self, frames, rate):
        """Publish `frames`, as `serialize_frames` returns them, at `rate` Hz.

        Returns:
            The latency in milliseconds of each frame that got a response, and the CPU load of the
            node's process as a fraction of one core.
        """
        send_times = {}
        start_time = time.monotonic()
        start_cpu_time = read_cpu_seconds(self.process)
        for frame_number, (stamp, messages) in enumerate(frames, start=1):
            send_times[stamp] = time.monotonic()
            for topic, data in messages.items():
                self.get_publisher(topic).publish(data)
            self.spin_until(start_time + frame_number / rate)
        cpu_time = read_cpu_seconds(self.process) - start_cpu_time
        cpu_load = cpu_time / (time.monotonic() - start_time)
        latencies = [
            1000 * (self.receive_times[stamp] - send_time)
            for stamp, send_time in send_times.items()
            if stamp in self.receive_times
        ]
        return latencies, cpu_load
