"""The errors of a 3D pose estimator, from a depth camera's to a monocular network's.

One number, the error level, scales every fault: 0 is exact, and 1 is MediaPipe Pose on the
pedestrians of PETS 2009, to which the constants are fitted. Errors are correlated in time, and are
largest along the viewing ray. Horizontal coordinates are complex numbers in the ray's frame: the
real part is depth, and the imaginary part points to the camera's left.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from htp_ros.core.arrays import Bools, Floats
from htp_ros.core.skeleton.joints import JOINT_COUNT, JOINT_NAMES, MIRRORED_JOINT_INDICES, REST_POSE


class PoseEstimator(NamedTuple):
    """A kind of sensor."""

    error_level: float
    layout: str  # the joints that it reports


POSE_ESTIMATORS = {
    "depth_camera": PoseEstimator(0.35, "body34"),
    "mediapipe": PoseEstimator(1.0, "mediapipe33"),
}

_ERROR_TIME_CONSTANT = 0.85  # seconds
_WHITE_VARIANCE_FRACTION = 0.13  # of each error; the remainder decays with that time constant

# The faults at error level 1.
_FACING_STD = 0.135  # radians, seen from the front or the back; three times that from the side
_LEAN_STD = 0.06  # metres an axis for each metre above the pelvis
_BEND_MEAN = 0.11  # metres forwards for each metre above or below the pelvis: a person's bias
_BEND_STD = 0.08
_SIZE_LOSS = 0.09  # fraction by which the body is too small
_DEPTH_MOTION_LOSS = 0.35  # fraction of the limbs' motion along the ray that is lost
_LATERAL_MOTION_LOSS = 0.1  # the same across the ray
_MAX_GAIT_LOSS = 1.0  # largest further fraction of that motion that is lost for a person
_TORSO_STRETCH_MEAN = 0.22  # fraction by which a person's upper body is too long
_TORSO_STRETCH_STD = 0.1
_DEPTH_NOISE_GAIN = 1.5  # relative to the other two axes
_FAILURE_NOISE_GAIN = 3.0  # in a failed frame
_FAILURE_TILT_STD = 1.6  # radians by which the body is rotated in the image, in a failed frame
# Probabilities per frame, which scale with the square of the error level.
_FRONT_BACK_PROBABILITY = 0.14  # that a person who faces away is reported facing the camera
_REVERSAL_PROBABILITY = 0.08  # that a body seen from the side is rotated by 180 degrees
_LEG_SWAP_PROBABILITY = 0.05
_FAILURE_PROBABILITY = 0.04

_OCCLUSION_PROBABILITIES = (0.25, 0.25, 0.08, 0.08)  # of each of _LIMBS
_FAR_ARM_OCCLUSION_PROBABILITY = 0.7  # in addition, for the far arm of a person seen from the side
_FLAGGED_FRACTION = 0.5  # of occlusions; the other occluded joints are reported, and wrong
_OCCLUDED_MOTION_LOSS = 0.6  # an estimator guesses an occluded limb near its rest position
_OCCLUDED_NOISE_GAIN = 1.4

# Metres an axis at error level 1, by the last word of the joint's name.
_NOISE_STD_BY_JOINT = {"hip": 0.012, "elbow": 0.022, "wrist": 0.035, "knee": 0.02, "ankle": 0.03}
_JOINT_NOISE_STDS = np.array(
    [_NOISE_STD_BY_JOINT.get(name.split("_")[-1], 0.014) for name in JOINT_NAMES], np.float32
)
_LIMBS = (
    ("r_elbow", "r_wrist"), ("l_elbow", "l_wrist"), ("r_knee", "r_ankle"), ("l_knee", "l_ankle"),
)  # fmt: skip
# (4, 22) 1 for the joints of each limb.
_LIMB_JOINTS = np.array([np.isin(JOINT_NAMES, limb) for limb in _LIMBS], np.float32)
_IS_LIMB_JOINT = _LIMB_JOINTS.sum(axis=0)
_SWAPPED_LEG_INDICES = np.where(
    _LIMB_JOINTS[2:].any(axis=0), MIRRORED_JOINT_INDICES, np.arange(JOINT_COUNT)
)
_REST_XY = (REST_POSE[:, 0] + 1j * REST_POSE[:, 1]).astype(np.complex64)
_LEFT_TORSO_JOINTS = [JOINT_NAMES.index("l_shoulder"), JOINT_NAMES.index("l_hip")]
_RIGHT_TORSO_JOINTS = MIRRORED_JOINT_INDICES[_LEFT_TORSO_JOINTS]


def simulate_pose_estimator(
    joints: Floats,
    times: Floats,
    view_angles: Floats,
    error_levels: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Return (N, F, 22, 3) float32 `joints` as an estimator reports them; NaN where it flags one.

    Args:
        joints: (N, F, 22, 3) metres, each pose about its own pelvis, z up; NaN stays NaN.
        times: (F,) increasing seconds.
        view_angles: (N, F) or (N, 1) radians: the direction from the camera to each person.
        error_levels: (N,) from 0; POSE_ESTIMATORS has typical values.
        rng: Source of randomness.
    """
    person_count = len(joints)
    levels = error_levels.astype(np.float32)[:, None]
    rays = np.exp(1j * view_angles).astype(np.complex64)[..., None]
    joints = joints.astype(np.float32, copy=False)
    xy = (joints[..., 0] + np.complex64(1j) * joints[..., 1]) * rays.conj()
    heights = joints[..., 2].copy()
    right_to_left = np.nansum(xy[..., _LEFT_TORSO_JOINTS] - xy[..., _RIGHT_TORSO_JOINTS], axis=-1)
    facing = np.complex64(-1j) * right_to_left / (np.abs(right_to_left) + np.float32(1e-6))

    latents = _sample_correlated_noise(times, (person_count, 12), rng)
    facing_noise, facing_log_gain, depth_lean, lateral_lean = latents[..., :4].transpose(2, 0, 1)
    quantiles = ndtr(latents[..., 4:])  # uniform from 0 to 1, and correlated in time
    fault_quantiles = quantiles[..., :4] / np.maximum(levels * levels, 1e-9)[..., None]
    is_occluded, is_flagged = _find_occluded_joints(quantiles[..., 4:], facing, levels)

    # Limbs are drawn towards the rest pose, by an amount that differs from person to person.
    loss_gains = levels * rng.uniform(0.3, 1.7, (person_count, 1)).astype(np.float32)
    visible_losses = loss_gains[..., None] * _IS_LIMB_JOINT
    occluded_losses = is_occluded * np.float32(_OCCLUDED_MOTION_LOSS)
    motion = np.nan_to_num(xy - _REST_XY * facing[..., None], copy=False)
    # A few people are reported with hardly any gait, so a stride says little about their speed.
    gait_losses = _MAX_GAIT_LOSS * levels**2 * rng.random((person_count, 1), np.float32) ** 4
    lost_motion = motion * (np.minimum(gait_losses, 1)[..., None] * _IS_LIMB_JOINT)
    xy -= lost_motion
    motion -= lost_motion
    xy.real -= motion.real * np.maximum(visible_losses * _DEPTH_MOTION_LOSS, occluded_losses)
    xy.imag -= motion.imag * np.maximum(visible_losses * _LATERAL_MOTION_LOSS, occluded_losses)

    bends = levels * rng.normal(_BEND_MEAN, _BEND_STD, (person_count, 1)).astype(np.float32)
    xy += (bends * facing)[..., None] * np.abs(heights)
    stretches = levels * rng.normal(_TORSO_STRETCH_MEAN, _TORSO_STRETCH_STD, (person_count, 1))
    heights += stretches.astype(np.float32)[..., None] * np.maximum(heights, 0)

    has_swapped_legs = fault_quantiles[..., 0] < _LEG_SWAP_PROBABILITY
    # A front view and a back view have the same silhouette, with depth and sides exchanged.
    faces_away = facing.real > 0
    is_flipped = fault_quantiles[..., 1] < _FRONT_BACK_PROBABILITY * np.where(faces_away, 1, 0.1)
    for coordinates in (xy, heights):
        coordinates[has_swapped_legs] = coordinates[has_swapped_legs][:, _SWAPPED_LEG_INDICES]
        coordinates[is_flipped] = coordinates[is_flipped][:, MIRRORED_JOINT_INDICES]
    xy.real[is_flipped] *= -1

    facing_stds = _FACING_STD * levels * (1 + 2 * facing.imag**2) * np.exp(0.5 * facing_log_gain)
    is_reversed = fault_quantiles[..., 2] < _REVERSAL_PROBABILITY * facing.imag**2
    xy *= np.exp(1j * (facing_stds * facing_noise + np.pi * is_reversed))[..., None]
    xy += (_LEAN_STD * levels * (depth_lean + 1j * lateral_lean))[..., None] * heights

    has_failed = fault_quantiles[..., 3] < _FAILURE_PROBABILITY
    tilts = np.exp(1j * rng.normal(0, _FAILURE_TILT_STD, (np.count_nonzero(has_failed), 1)))
    image_points = (xy.imag[has_failed] + 1j * heights[has_failed]) * tilts
    xy.imag[has_failed] = image_points.real
    heights[has_failed] = image_points.imag
    noise_stds = (levels * np.where(has_failed, _FAILURE_NOISE_GAIN, 1))[..., None]
    noise_stds = noise_stds.astype(np.float32) * _JOINT_NOISE_STDS
    noise_stds[is_occluded] *= _OCCLUDED_NOISE_GAIN
    noise_stds[is_flagged] = np.nan
    noise = _sample_correlated_noise(times, (person_count, 3, JOINT_COUNT), rng)
    noise *= noise_stds[:, :, None]
    sizes = (1 - _SIZE_LOSS * levels)[..., None]
    xy *= sizes
    xy.real += _DEPTH_NOISE_GAIN * noise[:, :, 0]
    xy.imag += noise[:, :, 1]
    xy *= rays
    return np.stack([xy.real, xy.imag, heights * sizes + noise[:, :, 2]], axis=-1)


def _find_occluded_joints(
    quantiles: Floats, facing: np.ndarray, levels: Floats
) -> tuple[Bools, Bools]:
    """Return two (N, F, 22) masks: the occluded joints, and those of them that are flagged.

    Args:
        quantiles: (N, F, 4) uniform samples, one for each of _LIMBS.
        facing: (N, F) complex unit vectors in the ray's frame.
        levels: (N, 1) error levels. An exact estimator, at 0, has no occlusions.
    """
    probabilities = np.full(quantiles.shape, _OCCLUSION_PROBABILITIES, np.float32)
    # The right arm is the far one of a person who faces the camera's left.
    far_arm_weights = np.maximum(facing.imag[..., None] * np.array([1, -1], np.float32), 0) ** 2
    probabilities[..., :2] += _FAR_ARM_OCCLUSION_PROBABILITY * far_arm_weights
    probabilities *= np.minimum(3 * levels, 1)[..., None]
    is_occluded = (quantiles < probabilities).astype(np.float32) @ _LIMB_JOINTS
    is_flagged = (quantiles < _FLAGGED_FRACTION * probabilities).astype(np.float32) @ _LIMB_JOINTS
    return is_occluded > 0, is_flagged > 0


def _sample_correlated_noise(
    times: Floats, shape: tuple[int, ...], rng: np.random.Generator
) -> Floats:
    """Return (shape[0], F, *shape[1:]) standard normal float32 noise, correlated along `times`.

    It is an Ornstein-Uhlenbeck process plus white noise. The white part reuses the process's
    innovations, of other frames and channels, which halves the cost of the random numbers.
    """
    innovations = rng.standard_normal((len(times), *shape), np.float32)
    noise = innovations * np.float32((1 - _WHITE_VARIANCE_FRACTION) ** 0.5)
    correlations = np.exp(-np.diff(times) / _ERROR_TIME_CONSTANT)
    for frame, correlation in enumerate(correlations.tolist(), 1):
        noise[frame] *= (1 - correlation**2) ** 0.5
        noise[frame] += correlation * noise[frame - 1]
    noise += np.float32(_WHITE_VARIANCE_FRACTION**0.5) * innovations[::-1, ::-1, ..., ::-1]
    return noise.swapaxes(0, 1)
