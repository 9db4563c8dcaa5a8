"""Adapters for this package's own messages."""

from dataclasses import replace
from typing import Any

import numpy as np

from htp_ros.core.errors import InputError
from htp_ros.core.rejections import RejectionReason
from htp_ros.core.skeleton.body_root import estimate_body_roots
from htp_ros.core.skeleton.layouts import get_layout
from htp_ros.core.stamps import get_stamp_ns
from htp_ros.sources.adapters.base import (
    AdapterContext,
    InvalidMessageError,
    SensorMeasurement,
    check_person_count,
    stack_points,
)


def read_tracks(message: Any, context: AdapterContext) -> SensorMeasurement:
    """Convert an `htp_ros/TrackedPersons`."""
    persons = message.persons
    check_person_count(persons)
    return SensorMeasurement(
        get_stamp_ns(message.header),
        message.header.frame_id,
        [person.id for person in persons],
        positions=stack_points([person.position for person in persons]),
        observed=np.array([person.observed for person in persons], dtype=bool),
    )


def read_skeletons(message: Any, context: AdapterContext) -> SensorMeasurement:
    """Convert an `htp_ros/Skeletons`. A skeleton with the wrong joint count becomes all NaN."""
    skeletons = message.skeletons
    check_person_count(skeletons)
    try:
        # A message without skeletons does not have to name a layout.
        layout = get_layout(message.layout if skeletons else "jta22")
    except InputError as error:
        raise InvalidMessageError(RejectionReason.UNKNOWN_LAYOUT, str(error)) from None
    joint_count = layout.joint_count
    coordinates = np.full((len(skeletons), joint_count * 3), np.nan)
    confidence = None
    for index, skeleton in enumerate(skeletons):
        coordinate_count = len(skeleton.xyz)
        confidence_count = len(skeleton.confidence)
        if coordinate_count != joint_count * 3 or confidence_count not in (0, joint_count):
            context.rejections.add(
                RejectionReason.WRONG_JOINT_COUNT,
                f"{layout.name} has {joint_count} joints, but a skeleton has "
                f"{coordinate_count / 3:g} ({coordinate_count} coordinates, "
                f"{confidence_count} confidences)",
            )
            continue
        coordinates[index] = skeleton.xyz
        if confidence_count:
            if confidence is None:
                confidence = np.ones((len(skeletons), joint_count))
            confidence[index] = skeleton.confidence
    return SensorMeasurement(
        get_stamp_ns(message.header),
        message.header.frame_id,
        [skeleton.id for skeleton in skeletons],
        joints=coordinates.reshape(-1, joint_count, 3),
        layout=layout.name,
        confidence=confidence,
    )


def read_skeletons_as_tracks(message: Any, context: AdapterContext) -> SensorMeasurement:
    """Convert an `htp_ros/Skeletons` without a tracker. Each body's pelvis is its position."""
    measurement = read_skeletons(message, context)
    assert measurement.joints is not None
    positions = estimate_body_roots(measurement.joints, measurement.layout, measurement.confidence)
    return replace(measurement, positions=positions)
