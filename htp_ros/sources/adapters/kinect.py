"""Adapter for the body markers of the Azure Kinect driver."""

from typing import Any

import numpy as np

from htp_ros.core.rejections import RejectionReason
from htp_ros.core.skeleton.body_root import estimate_body_roots
from htp_ros.core.skeleton.layouts import LAYOUTS
from htp_ros.core.stamps import get_stamp_ns
from htp_ros.sources.adapters.base import (
    AdapterContext,
    SensorMeasurement,
    check_person_count,
    stack_points,
)

_LAYOUT = LAYOUTS["kinect32"]
_MARKER_IDS_PER_BODY = 100  # marker id = 100 * body id + joint index
_MARKER_ACTION_ADD = 0


def read_markers(message: Any, context: AdapterContext) -> SensorMeasurement:
    """Convert a `visualization_msgs/MarkerArray` with one marker per joint.

    The array has no header of its own, so an empty one has neither stamp nor frame.
    """
    joint_count = _LAYOUT.joint_count
    check_person_count(message.markers, entries_per_person=joint_count)
    markers = [marker for marker in message.markers if marker.action == _MARKER_ACTION_ADD]
    marker_frames = [marker.header.frame_id for marker in markers]
    frame, is_in_other_frame = context.find_common_frame(marker_frames)
    marker_positions = stack_points([marker.pose.position for marker in markers])
    marker_positions[is_in_other_frame] = np.nan

    marker_ids = np.array([marker.id for marker in markers], np.int64)
    marker_body_ids, joint_indices = np.divmod(marker_ids, _MARKER_IDS_PER_BODY)
    body_ids, body_indices, marker_counts = np.unique(
        marker_body_ids, return_inverse=True, return_counts=True
    )
    check_person_count(body_ids)
    joints = np.full((len(body_ids), joint_count, 3), np.nan)
    is_in_layout = joint_indices < joint_count
    joints[body_indices[is_in_layout], joint_indices[is_in_layout]] = marker_positions[is_in_layout]
    positions = estimate_body_roots(joints, _LAYOUT.name)

    # Older SDKs have fewer joints, in another order. The pelvis is joint 0 in all of them, so such
    # a body keeps its position and loses only its skeleton.
    has_wrong_count = marker_counts != joint_count
    if has_wrong_count.any():
        actual_count = marker_counts[has_wrong_count][0]
        detail = f"{_LAYOUT.name} has {joint_count} joints, but a body has {actual_count}"
        body_count = int(has_wrong_count.sum())
        context.rejections.add(RejectionReason.WRONG_JOINT_COUNT, detail, body_count)
        joints[has_wrong_count] = np.nan
    return SensorMeasurement(
        get_stamp_ns(markers[0].header) if markers else None,
        frame,
        [str(body_id) for body_id in body_ids],
        positions=positions,
        joints=joints,
        layout=_LAYOUT.name,
    )
