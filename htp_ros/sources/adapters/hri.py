"""Adapter for ROS4HRI (REP-155), which publishes ids on a topic and positions in TF."""

from typing import Any

from htp_ros.core.stamps import get_stamp_ns
from htp_ros.sources.adapters.base import AdapterContext, SensorMeasurement, check_person_count


def read_ids(message: Any, context: AdapterContext) -> SensorMeasurement:
    """Convert an `hri_msgs/IdsList`. `lookup_people_in_tf` later adds the positions and joints."""
    check_person_count(message.ids)
    stamp_ns = get_stamp_ns(message.header)
    return SensorMeasurement(stamp_ns, frame=None, ids=list(message.ids), tf_lookup="tracks")
