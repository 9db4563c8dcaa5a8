"""Adapter for detectors that publish only poses, as most detectors for 2D lidars do."""

from typing import Any

from htp_ros.core.stamps import get_stamp_ns
from htp_ros.sources.adapters.base import (
    AdapterContext,
    SensorMeasurement,
    check_person_count,
    stack_points,
)


def read_poses(message: Any, context: AdapterContext) -> SensorMeasurement:
    """Convert a `geometry_msgs/PoseArray` to people without ids. Orientations are ignored."""
    check_person_count(message.poses)
    frame = message.header.frame_id
    positions = stack_points([pose.position for pose in message.poses])
    # A person can stand at the origin of the fixed frame, but not at the origin of a sensor.
    if frame != context.fixed_frame:
        context.reject_zero_depth(positions, frame)
    empty_ids = [""] * len(positions)
    return SensorMeasurement(get_stamp_ns(message.header), frame, empty_ids, positions=positions)
