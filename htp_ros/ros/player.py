"""Publishes the messages of a bag with their recorded timing, and /clock."""

import re
import time
from collections.abc import Callable

import rclpy
from rclpy.exceptions import InvalidNamespaceException
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from rclpy.validate_namespace import validate_namespace
from rosgraph_msgs.msg import Clock

from htp_ros.core.errors import InputError
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.data.bags.storage import Bag, Topic
from htp_ros.ros.subscriptions import import_message_class

CLOCK_PERIOD = 0.025  # seconds between /clock messages
DDS_LATENCY_MARGIN = 0.5  # seconds allowed for discovery to complete, or for delivery
QUEUE_DEPTH = 100
_TF_TOPICS = ("/tf", "/tf_static")


class BagPlayer:
    """Publishes a bag's messages as stored, without deserialising them."""

    def __init__(
        self,
        node: Node,
        bag: Bag,
        exclude: re.Pattern[str] | None = None,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        """Create a publisher for each topic whose message type is installed.

        Args:
            node: Owns the publishers. All topics except TF and /clock go into its namespace.
            bag: An open bag.
            exclude: Topics whose name matches this pattern are not published.
            sleep: Blocks for at most the given seconds. An executor's `spin_once` also works.
        """
        self._bag = bag
        self._sleep = sleep
        self._clock_publisher = node.create_publisher(Clock, "/clock", 1)
        self._next_clock_time = 0.0
        self._publishers: dict[str, Publisher] = {}  # by topic name in the bag
        self._volatile_publishers: list[Publisher] = []  # neither latched nor TF
        for topic in bag.topics:
            is_excluded = exclude is not None and exclude.search(topic.name)
            if topic.name != "/clock" and not is_excluded:
                self._add_publisher(node, topic)
        if not self._publishers:
            raise InputError(
                "the bag has no topic to publish; source the workspace that defines its messages"
            )

    def wait_for_subscriber(self) -> None:
        """Block until a topic that is neither latched nor TF has a subscriber, if there is one."""
        publishers = self._volatile_publishers
        while publishers and not any(pub.get_subscription_count() for pub in publishers):
            time.sleep(CLOCK_PERIOD)
        time.sleep(DDS_LATENCY_MARGIN)  # The subscriber may not have discovered this node yet.

    def play(
        self, rate: float, before_publish: Callable[[Topic, bytes], None] | None = None
    ) -> None:
        """Publish the whole bag once.

        Args:
            rate: Playback speed, as a multiple of the recorded speed.
            before_publish: Called with each topic and serialised message when the message is due.
                Playback is paused until it returns.
        """
        start_time = time.monotonic()
        self._next_clock_time = 0.0
        for topic, stamp_ns, data in self._bag.read_serialized():
            if topic.name not in self._publishers:
                continue
            playback_offset = (stamp_ns - self._bag.start_time) / NANOSECONDS_PER_SECOND / rate
            while (remaining_time := start_time + playback_offset - time.monotonic()) > 0:
                remaining_bag_time_ns = round(remaining_time * rate * NANOSECONDS_PER_SECOND)
                self._publish_clock_if_due(stamp_ns - remaining_bag_time_ns)
                self._sleep(min(remaining_time, CLOCK_PERIOD))
            if before_publish is not None:
                pause_start_time = time.monotonic()
                before_publish(topic, data)
                start_time += time.monotonic() - pause_start_time
            self._publish_clock_if_due(stamp_ns)
            self._publishers[topic.name].publish(bytes(data))

    def _add_publisher(self, node: Node, topic: Topic) -> None:
        try:
            message_class = import_message_class(topic.message_type)
        except InputError:
            warning = f"skipping {topic.name}: {topic.message_type} is not installed"
            node.get_logger().warning(warning)
            return
        is_tf = topic.name in _TF_TOPICS
        # The predictor's map subscription is transient local, so a map is latched even if the bag
        # does not record its QoS.
        is_latched = topic.latched or topic.name.endswith("/map")
        qos = QoSProfile(depth=QUEUE_DEPTH)
        if is_latched:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        published_name = topic.name if is_tf else topic.name.lstrip("/")
        publisher = node.create_publisher(message_class, published_name, qos)
        self._publishers[topic.name] = publisher
        if not is_latched and not is_tf:
            self._volatile_publishers.append(publisher)

    def _publish_clock_if_due(self, stamp_ns: int) -> None:
        now = time.monotonic()
        if now >= self._next_clock_time:
            self._next_clock_time = now + CLOCK_PERIOD
            self._clock_publisher.publish(Clock(clock=Time(nanoseconds=stamp_ns).to_msg()))


def replay_bag(
    bag: Bag,
    namespace: str,
    exclude: re.Pattern[str] | None,
    *,
    rate: float,
    loop: bool,
    wait_for_subscriber: bool,
) -> None:
    """Initialise rclpy and play a bag from a new node, for `htp replay`.

    Args:
        bag: An open bag.
        namespace: The namespace of all topics except TF and /clock.
        exclude: Topics whose name matches this pattern are not published.
        rate: Playback speed, as a multiple of the recorded speed.
        loop: Whether to restart at the end of the bag, until interrupted.
        wait_for_subscriber: Whether to delay playback until a topic has a subscriber.
    """
    try:
        validate_namespace("/" + namespace.removeprefix("/"))
    except InvalidNamespaceException:
        raise InputError(f"--namespace {namespace!r} is not a valid ROS namespace") from None
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        player = BagPlayer(rclpy.create_node("htp_replay", namespace=namespace), bag, exclude)
        if wait_for_subscriber:
            player.wait_for_subscriber()
        else:
            time.sleep(DDS_LATENCY_MARGIN)  # Existing subscribers must discover this node.
        player.play(rate)
        while loop:
            player.play(rate)
        time.sleep(DDS_LATENCY_MARGIN)  # The last messages must be delivered.
    finally:
        rclpy.shutdown()
