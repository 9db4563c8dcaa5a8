"""A skeleton's root, which is its pelvis, and poses that are measured from their own root."""

import numpy as np

from htp_ros.core.arrays import Bools, Floats, compute_norm
from htp_ros.core.skeleton.joints import JOINT_NAMES
from htp_ros.core.skeleton.layouts import get_layout

# Pairs of joints whose midpoint is on the body's vertical axis, in order of preference.
_ROOT_JOINT_NAME_PAIRS = (
    ("pelvis", "pelvis"),
    ("r_hip", "l_hip"),
    ("neck", "neck"),
    ("r_shoulder", "l_shoulder"),
)
# An array, because NumPy 1.21 reads a nested list as a tuple of indices.
_ROOT_JOINT_PAIRS = np.array(
    [[JOINT_NAMES.index(name) for name in pair] for pair in _ROOT_JOINT_NAME_PAIRS]
)
_HIP_INDICES = [JOINT_NAMES.index("r_hip"), JOINT_NAMES.index("l_hip")]
_MIN_ROOT_CONFIDENCE = 0.3  # a joint with less is used only if the body has no better one

# The layouts whose estimators give a pose without a position.
_ROOT_RELATIVE_LAYOUTS = ("mediapipe33", "h36m17", "smpl24")
_MAX_HIP_OFFSET = 0.15  # m from the origin; SMPL's hips are 9 cm below its root
# For a pose that is lifted onto the floor. The first is tight, since a person whose joints are in
# the world's frame looks the same while walking over the origin.
_MAX_LIFTED_AXIS_OFFSET = 0.03  # m from the root to the z axis
_MAX_LIFTED_FOOT_HEIGHT = 0.15  # m from the lowest joint to z = 0


def estimate_body_roots(joints: Floats, layout: str, confidence: Floats | None = None) -> Floats:
    """Return (N, 3) each skeleton's pelvis, or its best substitute; NaN if it has no joint.

    Args:
        joints: (N, J, 3) positions; a joint that is not finite is missing.
        layout: The name of their joint order.
        confidence: (N, J) from 0 to 1.
    """
    if confidence is not None:
        is_confident = np.isfinite(joints).all(axis=-1) & (confidence >= _MIN_ROOT_CONFIDENCE)
        is_used = is_confident | ~is_confident.any(axis=1, keepdims=True)
        joints = np.where(is_used[..., None], joints, np.nan)
    roots = np.full((len(joints), 3), np.nan)
    remaining = np.arange(len(joints))
    for first, second in get_layout(layout).source_indices[_ROOT_JOINT_PAIRS].tolist():
        if first >= 0 and len(remaining):
            with np.errstate(invalid="ignore"):
                midpoints = joints[remaining, first] / 2 + joints[remaining, second] / 2
            is_found = np.isfinite(midpoints).all(axis=-1)
            roots[remaining[is_found]] = midpoints[is_found]
            remaining = remaining[~is_found]
    if len(remaining):
        is_finite = np.isfinite(joints[remaining]).all(axis=-1)
        finite_joints = np.where(is_finite[..., None], joints[remaining], np.nan)
        has_joint = is_finite.any(axis=1)
        roots[remaining[has_joint]] = np.nanmedian(finite_joints[has_joint], axis=1)
    return roots


def is_root_relative(joints: Floats, layout: str) -> Bools:
    """Return (N,) whether each skeleton is a pose with no position in its frame.

    Such a pose has its hips at the origin, as MediaPipe's world landmarks do, or it has been lifted
    along z from there until its feet are at z = 0, as by MMPose.

    Args:
        joints: (N, J, 3) metres.
        layout: The name of their joint order.
    """
    if layout not in _ROOT_RELATIVE_LAYOUTS:
        return np.zeros(len(joints), dtype=bool)
    with np.errstate(invalid="ignore", over="ignore"):
        hips = _compute_hip_midpoints(joints, layout)
        is_relative = compute_norm(hips) < _MAX_HIP_OFFSET
        is_above_origin = ~is_relative & (compute_norm(hips[:, :2]) < _MAX_HIP_OFFSET)
        if np.count_nonzero(is_above_origin):
            candidates = joints[is_above_origin]
            axis_offsets = compute_norm(estimate_body_roots(candidates, layout)[:, :2])
            foot_heights = np.abs(np.nanmin(candidates[..., 2], axis=1))
            is_on_axis = axis_offsets < _MAX_LIFTED_AXIS_OFFSET
            is_relative[is_above_origin] = is_on_axis & (foot_heights < _MAX_LIFTED_FOOT_HEIGHT)
    return is_relative


def center_root_relative_poses(joints: Floats, layout: str) -> tuple[Floats, Bools]:
    """Return `joints` with the hips of each lifted pose back at z = 0, and `is_root_relative`.

    Call this before a rotation that is not about z, which would hide that a lifted pose is
    root-relative.

    Args:
        joints: (N, J, 3) metres. They are not modified.
        layout: The name of their joint order.
    """
    is_relative = is_root_relative(joints, layout)
    if not np.count_nonzero(is_relative):
        return joints, is_relative
    hip_heights = _compute_hip_midpoints(joints[is_relative], layout)[:, 2:]
    centered = joints.copy()
    centered[is_relative, :, 2] -= np.where(np.abs(hip_heights) < _MAX_HIP_OFFSET, 0.0, hip_heights)
    return centered, is_relative


def _compute_hip_midpoints(joints: Floats, layout: str) -> Floats:
    right_hip, left_hip = get_layout(layout).source_indices[_HIP_INDICES]
    return (joints[:, right_hip] + joints[:, left_hip]) / 2
