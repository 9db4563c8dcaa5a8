"""Features of skeletons, in NumPy. Joints are in the jta22 layout, in metres; NaN is missing."""

import numpy as np

from htp_ros.core.arrays import Floats, to_complex
from htp_ros.core.skeleton.joints import JOINT_COUNT, REST_POSE

POSE_CHANNEL_COUNT = 4  # x, y and z (0 where the joint is missing), and 1 where it is visible
CONSISTENCY_FEATURE_COUNT = 10  # per history step

_RIGHT_SHOULDER_AND_HIP = [4, 16]
_LEFT_SHOULDER_AND_HIP = [8, 19]
_WRISTS_AND_ANKLES = [6, 10, 18, 21]
# Shoulder, elbow, wrist, hip, knee and ankle.
_LEFT_LIMB_JOINTS = [8, 9, 10, 19, 20, 21]
_RIGHT_LIMB_JOINTS = [4, 5, 6, 16, 17, 18]

# Hips and shoulders are in every layout and swing least, so they dominate the body's centre.
_CENTER_WEIGHTS = np.full(JOINT_COUNT, 0.2, np.float32)
_CENTER_WEIGHTS[_RIGHT_SHOULDER_AND_HIP + _LEFT_SHOULDER_AND_HIP] = 1.0
_CENTER_WEIGHTS[_WRISTS_AND_ANKLES] = 0.05
_REST_HEIGHTS = REST_POSE[:, 2].astype(np.float32)

# (2 sides, 6 joints, 2): the indices of the limb joints' x and y in a flattened (22 * 3,) pose.
_LIMB_XY_INDICES = 3 * np.array([_LEFT_LIMB_JOINTS, _RIGHT_LIMB_JOINTS])[..., None] + [0, 1]
_PAIR_ONES = np.ones(len(_LEFT_LIMB_JOINTS), np.float32)
# (6 joints, 3): weights that combine right-to-left vectors into those of the body, hips and legs.
_LATERAL_WEIGHTS = np.array(
    [[1, 0.4, 0.1, 1.5, 0.4, 0.1], [0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 0.5, 1]], np.complex64
).T
# Metres: a shorter vector of the body, hips or legs has an unreliable direction, and is attenuated.
_LATERAL_SOFTENING = np.array([0.1, 0.05, 0.5], dtype=np.float32)
_SPEED_SOFTENING = 0.2  # m/s: the same for a velocity


def estimate_body_center(joints: Floats) -> Floats:
    """Return (..., 1, 3) points near the pelvis, from the visible ones of `joints` (..., 22, 3).

    The estimate depends on no single joint, nor on the floor's height or the tracked position.
    """
    is_missing = np.isnan(joints)
    weights = _CENTER_WEIGHTS * ~is_missing[..., 0]
    weights /= np.maximum(np.add.reduce(weights, axis=-1, keepdims=True), 1e-6)
    center = weights[..., None, :] @ np.where(is_missing, 0, joints)
    center[..., 0, 2] -= weights @ _REST_HEIGHTS
    return center


def build_encoder_input(centered_joints: Floats) -> Floats:
    """Convert `centered_joints` (N, F, 22, 3) to (F, 22, N, POSE_CHANNEL_COUNT) float32 poses."""
    joints = centered_joints.transpose(1, 2, 0, 3)
    poses = np.empty((*joints.shape[:-1], POSE_CHANNEL_COUNT), dtype=np.float32)
    poses[..., :3] = joints
    poses[..., 3] = poses[..., 0] * 0 + 1  # NaN where the joint is missing
    poses[np.isnan(poses)] = 0
    return poses


def compute_pose_consistency(joints: Floats, step_velocities: Floats) -> Floats:
    """Return (D, H, CONSISTENCY_FEATURE_COUNT) features of how each skeleton fits its track.

    They expose a wrong skeleton: a reversed or mirrored one faces against the velocity, a frozen
    one does not move, and another person's rotates while the track does not.

    Args:
        joints: (D, H, 22, 3) for D people and H history steps.
        step_velocities: (D, H, 2) m/s, along the same axes as `joints`.
    """
    # Vectors are complex numbers here, because NumPy is slow along an axis of length 2.
    limb_xy = joints.reshape(*joints.shape[:2], 3 * JOINT_COUNT).take(_LIMB_XY_INDICES, axis=2)
    right_to_left = to_complex((limb_xy[:, :, 0] - limb_xy[:, :, 1]).astype(np.float32, copy=False))
    previous_step = np.arange(-1, right_to_left.shape[1] - 1)
    displacement = np.abs(right_to_left - right_to_left.take(previous_step, axis=1))
    is_pair_visible = right_to_left == right_to_left  # false for NaN
    has_displacement = displacement == displacement
    right_to_left[~is_pair_visible] = 0
    displacement[~has_displacement] = 0

    lateral_directions = right_to_left @ _LATERAL_WEIGHTS
    lateral_directions /= np.abs(lateral_directions) + _LATERAL_SOFTENING
    velocity = np.ascontiguousarray(step_velocities, dtype=np.float32).view(np.complex64)
    # The sums over the pairs are one product, because NumPy reduces a short axis slowly.
    pair_values = np.array([displacement, has_displacement, is_pair_visible], np.float32)
    sums = pair_values.reshape(-1, len(_PAIR_ONES)).dot(_PAIR_ONES).reshape(3, *joints.shape[:2])
    mean_displacement = sums[0] / np.maximum(sums[1], 1)

    features = np.empty((*joints.shape[:2], CONSISTENCY_FEATURE_COUNT // 2), dtype=np.complex64)
    features[..., :1] = lateral_directions[..., :1]
    # The same directions, and those of the hips and legs, relative to the velocity.
    features[..., 1:4] = lateral_directions * velocity.conj() / (abs(velocity) + _SPEED_SOFTENING)
    real_features = features.view(np.float32)
    real_features[..., 8] = np.sqrt(8 * mean_displacement)
    real_features[..., 9] = sums[2] / len(_PAIR_ONES)  # the fraction of visible pairs
    return real_features


def estimate_facing_direction(joints: Floats) -> Floats:
    """Return (N, 2) unnormalised forward vectors of the shoulders and hips.

    `joints` is (N, H, 22, 3). The result is zero where no left-right pair is visible.
    """
    pair_vectors = (
        joints[..., _LEFT_SHOULDER_AND_HIP, :2] - joints[..., _RIGHT_SHOULDER_AND_HIP, :2]
    )
    right_to_left = np.nansum(pair_vectors, axis=(1, 2))
    return np.stack([right_to_left[:, 1], -right_to_left[:, 0]], axis=-1)
