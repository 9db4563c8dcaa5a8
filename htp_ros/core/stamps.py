"""ROS time stamps as integer nanoseconds, which keep the precision that float seconds lose."""

from typing import Any

NANOSECONDS_PER_SECOND = 1_000_000_000


def get_stamp_ns(header: Any) -> int:
    """Return the stamp of `header`, a `std_msgs/Header`, in nanoseconds."""
    return int(header.stamp.sec) * NANOSECONDS_PER_SECOND + int(header.stamp.nanosec)
