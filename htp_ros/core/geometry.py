"""Rigid transforms of the plane, SE(2)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.errors import InputError
from htp_ros.core.limits import MAX_COORDINATE

Pose = tuple[float, float, float]  # x and y in metres, yaw in radians
IDENTITY_POSE: Pose = (0.0, 0.0, 0.0)


def compose_poses(outer: Pose, inner: Pose) -> Pose:
    """Return the pose of frame C in frame A.

    Args:
        outer: Pose of frame B in frame A.
        inner: Pose of frame C in frame B.
    """
    cos = math.cos(outer[2])
    sin = math.sin(outer[2])
    offset_x = cos * inner[0] - sin * inner[1]
    offset_y = sin * inner[0] + cos * inner[1]
    return outer[0] + offset_x, outer[1] + offset_y, outer[2] + inner[2]


def invert_pose(pose: Pose) -> Pose:
    """Return the pose of frame A in frame B, given the `pose` of B in A."""
    x, y, yaw = pose
    return compose_poses((0.0, 0.0, -yaw), (-x, -y, 0.0))


def transform_points(points: Floats, pose: Pose) -> Floats:
    """Return (..., 2) points in frame A.

    Args:
        points: (..., 2) points in frame B, in metres.
        pose: Pose of frame B in frame A.
    """
    cos = math.cos(pose[2])
    sin = math.sin(pose[2])
    return points @ np.array([[cos, sin], [-sin, cos]]) + pose[:2]


def get_cell_ids(points: Floats, cell_size: float) -> Ints:
    """Return (M,) numbers that are equal for (M, 2) `points` in one square of `cell_size` m."""
    column, row = np.floor(points / cell_size).astype(np.int64).T
    return column * 2**29 + row


def validate_pose(name: str, pose: ArrayLike) -> Pose:
    """Return `pose` as three floats.

    Raises:
        InputError: `pose` is not a finite (x, y, yaw). The message calls it `name`.
    """
    values = np.asarray(pose, dtype=float)
    if values.shape != (3,) or not (np.abs(values) < MAX_COORDINATE).all():
        raise InputError(f"{name} must be a finite (x, y, yaw), not {values.tolist()}")
    x, y, yaw = values.tolist()
    return x, y, yaw
