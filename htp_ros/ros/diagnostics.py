"""Publishes a node's statuses on /diagnostics, and logs their problems."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from htp_ros.core.rate_limiter import RateLimiter

LOG_THROTTLE_PERIOD = 30.0  # seconds between log entries about one problem


@dataclass
class DiagnosticSection:
    """The content of one `DiagnosticStatus`.

    Attributes:
        values: The key-value pairs. None is published as "unknown".
        problems: Descriptions that make the level WARN. The log is throttled per key, so a key
            must stay the same when the numbers in its description change.
        is_error: Makes the level ERROR.
    """

    values: dict[str, object] = field(default_factory=dict)
    problems: dict[Hashable, str] = field(default_factory=dict)
    is_error: bool = False


class DiagnosticsPublisher:
    """The /diagnostics publisher of one node. `now` is always in seconds on a steady clock."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._log_limiters: dict[Hashable, RateLimiter] = defaultdict(RateLimiter)

    def publish(self, sections: Mapping[str, DiagnosticSection], now: float) -> None:
        """Publish one status per entry of `sections`, named "NODE: KEY", and log its problems."""
        message = DiagnosticArray()
        message.header.stamp = self._node.get_clock().now().to_msg()
        node_name = self._node.get_fully_qualified_name().removeprefix("/")
        for section_name, section in sections.items():
            message.status.append(_make_status(f"{node_name}: {section_name}", section))
            for key, description in section.problems.items():
                if self.acquire_log_permit(key, now):
                    self._node.get_logger().warning(description)
        self._publisher.publish(message)

    def acquire_log_permit(self, key: Hashable, now: float) -> bool:
        """Return whether the problem `key` may be logged: True once per LOG_THROTTLE_PERIOD."""
        return self._log_limiters[key].try_acquire(now, max_rate=1 / LOG_THROTTLE_PERIOD)

    def close(self) -> None:
        """Destroy the publisher."""
        self._node.destroy_publisher(self._publisher)


def _make_status(name: str, section: DiagnosticSection) -> DiagnosticStatus:
    if section.is_error:
        level = DiagnosticStatus.ERROR
    elif section.problems:
        level = DiagnosticStatus.WARN
    else:
        level = DiagnosticStatus.OK
    pairs = [KeyValue(key=key, value=_format_value(value)) for key, value in section.values.items()]
    message = "; ".join(section.problems.values()) or "OK"
    return DiagnosticStatus(
        level=level, name=name, message=message, hardware_id="none", values=pairs
    )


def _format_value(value: object) -> str:
    if value is None:
        return "unknown"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
