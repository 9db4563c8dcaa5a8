"""Adapter for any 3D detector that publishes vision_msgs."""

from typing import Any

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.stamps import get_stamp_ns
from htp_ros.sources.adapters.base import (
    MAX_BOX_DIAGONAL,
    AdapterContext,
    SensorMeasurement,
    check_person_count,
    stack_points,
)

_DEPTHAI_IMAGE_BOX_DEPTH = 0.01  # `bbox.size.z` of the pixel boxes of depthai-ros


def read_detections(message: Any, context: AdapterContext) -> SensorMeasurement:
    """Convert a `vision_msgs/Detection3DArray`.

    Some producers fill the array's header and others each detection's, so both are read.
    """
    check_person_count(message.detections)
    best_results = [_find_best_result(detection) for detection in message.detections]
    labels = ["" if result is None else result.hypothesis.class_id for result in best_results]
    person_indices, has_unknown_classes = context.select_people(range(len(labels)), labels)
    people = [message.detections[index] for index in person_indices]

    array_header = message.header
    first_header = message.detections[0].header if message.detections else array_header
    person_frames = [person.header.frame_id or array_header.frame_id for person in people]
    frame, is_in_other_frame = context.find_common_frame(person_frames)
    if frame is None:
        frame = array_header.frame_id or first_header.frame_id

    person_results = [best_results[index] for index in person_indices]
    positions, box_sizes = _read_positions_and_sizes(people, person_results)
    positions[is_in_other_frame] = np.nan
    context.reject_zero_depth(positions, frame)
    context.check_box_sizes(positions, box_sizes, "bbox must be in metres")
    return SensorMeasurement(
        get_stamp_ns(array_header) or get_stamp_ns(first_header),
        frame,
        [person.id for person in people],
        positions=positions,
        has_unknown_classes=has_unknown_classes,
    )


def _find_best_result(detection: Any) -> Any:
    """Return the result of `detection` with the highest score, or None if it has no results."""
    return max(detection.results, key=lambda result: result.hypothesis.score, default=None)


def _read_positions_and_sizes(
    detections: list[Any], best_results: list[Any]
) -> tuple[Floats, Floats]:
    """Return the (N, 3) positions and box sizes of `detections`, in metres.

    The position is the box's centre. If the box is unset or in pixels, it is the pose of the
    detection's entry in `best_results`. A box in pixels is given the size 0, which means unknown.
    """
    box_centers = stack_points([detection.bbox.center.position for detection in detections])
    box_sizes = stack_points([detection.bbox.size for detection in detections])
    result_positions = np.zeros_like(box_centers)
    has_result = [result is not None for result in best_results]
    result_positions[has_result] = stack_points(
        [result.pose.pose.position for result in best_results if result is not None]
    )

    # A box in pixels has its centre at z = 0, and is either flat or wider than any person. A 2D
    # lidar's box can have zero depth too, so that counts only if the result has a pose.
    has_depthai_depth = np.isclose(box_sizes[:, 2], _DEPTHAI_IMAGE_BOX_DEPTH)
    is_flat_with_pose = (box_sizes[:, 2] == 0) & result_positions.any(axis=1)
    is_too_wide = (box_sizes[:, :2] > MAX_BOX_DIAGONAL).any(axis=1)
    is_in_pixels = (box_centers[:, 2] == 0) & (has_depthai_depth | is_flat_with_pose | is_too_wide)
    is_box_unset = ~box_centers.any(axis=1)

    positions = np.where((is_in_pixels | is_box_unset)[:, None], result_positions, box_centers)
    box_sizes[is_in_pixels] = 0.0
    return positions, box_sizes
