"""A procedural walking skeleton for a path.

The amplitudes and phases are fitted to real motion capture, which benchmarks/gait.py compares them
with. Phase counts strides (two steps), and is an integer when the right heel strikes.
"""

from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats, compute_norm, turned
from htp_ros.core.skeleton.joints import JOINT_COUNT, PELVIS, REST_POSE
from htp_ros.data.ground_plane import ANKLE_HEIGHT

REFERENCE_SPEED = 1.25  # m/s; amplitudes are given at this speed, and are proportional to speed
MIN_HEADING_SPEED = 0.35  # m/s; below it, the heading is interpolated
# Metres, at body scale 1.
LEG_BONE_LENGTH = 0.43  # of the thigh, and of the shin
UPPER_ARM_LENGTH = 0.29
FOREARM_LENGTH = 0.21
MID_STANCE_PHASE = 0.23  # at which the pelvis passes over the planted foot
PATH_PADDING = 2.0  # seconds by which the path is extended, since feet land ahead of the body


class _BodySide(NamedTuple):
    sign: float  # of y: +1 is left
    phase_lag: float  # strides
    shoulder: int  # joint index; the elbow and the wrist are the next two
    hip: int  # joint index; the knee and the ankle are the next two


_BODY_SIDES = (_BodySide(-1.0, 0.0, 4, 16), _BodySide(1.0, 0.5, 8, 19))


def generate_walking_skeleton(path: Floats, fps: float, rng: np.random.Generator) -> Floats:
    """Animate an adult of random size who walks along a path.

    Args:
        path: (F, 2) ground positions in metres.
        fps: Frames per second of `path`.
        rng: Source of the body's size, arm swing and initial phase.

    Returns:
        (F, 22, 3) joints in metres, in the frame of `path` with the floor at z = 0.
    """
    body_scale = rng.uniform(0.9, 1.08)
    arm_swing_gain = rng.uniform(0.6, 1.4)
    padding = round(PATH_PADDING * fps)
    path = np.pad(path, ((padding, padding), (0, 0)), mode="reflect", reflect_type="odd")
    velocity = np.gradient(path, axis=0) * fps
    speed = compute_norm(velocity)
    heading = _estimate_heading(velocity, speed)
    stride_duration = 1.21 * np.sqrt(body_scale) * np.maximum(speed, 0.5) ** -0.41
    phase = rng.random() + np.cumsum(1 / stride_duration) / fps
    relative_speed = speed / REFERENCE_SPEED

    def compute_wave(peak_phase: float, cycles_per_stride: int = 1) -> Floats:
        return np.cos(2 * np.pi * cycles_per_stride * (phase - peak_phase))

    # Arms, in the body frame. The trunk is shorter than the rest pose's.
    joints = np.empty((len(path), JOINT_COUNT, 3))
    joints[:] = body_scale * REST_POSE * (1.0, 1.0, 0.88)
    for side in _BODY_SIDES:
        swing = arm_swing_gain * relative_speed * compute_wave(side.phase_lag + 0.5)
        upper_arm_pitch = np.radians(3 * relative_speed + 15 * swing)
        forearm_pitch = np.radians(10 + 10 * relative_speed + 21 * swing)
        upper_arm = _compute_limb_direction(upper_arm_pitch, 0.1 * side.sign)
        forearm = _compute_limb_direction(forearm_pitch, 0.02 * side.sign)
        elbow = joints[:, side.shoulder] + body_scale * UPPER_ARM_LENGTH * upper_arm
        joints[:, side.shoulder + 1] = elbow
        joints[:, side.shoulder + 2] = elbow + body_scale * FOREARM_LENGTH * forearm

    # The upper body leads a turn by 0.2 s, and twists against the hips.
    frame_indices = np.arange(len(path))
    upcoming_heading = np.interp(frame_indices + 0.2 * fps, frame_indices, heading)
    twist = np.radians(relative_speed * compute_wave(0.03))
    joints[:, :PELVIS] = turned(joints[:, :PELVIS], upcoming_heading - 4 * twist)
    joints[:, PELVIS:] = turned(joints[:, PELVIS:], heading + 5 * twist)

    # The body sways forwards at each step, and sideways at each stride.
    walking_weight = np.minimum(2.5 * relative_speed, 1)  # 0 when standing
    forward_sway = 0.016 * relative_speed * compute_wave(0.14, 2)
    lateral_sway = -0.028 * walking_weight * compute_wave(0.35)
    sway = np.stack([forward_sway, lateral_sway], axis=-1)
    joints[..., :2] += (path + turned(sway, heading))[:, None]

    # Ankles, and the height of the pelvis, which bobs at each step.
    leg_length = 2 * LEG_BONE_LENGTH * body_scale
    bob = 0.014 * relative_speed**1.5 * compute_wave(0.29, 2)
    pelvis_height = ANKLE_HEIGHT + leg_length * (0.992 - 0.022 * relative_speed + bob)
    for side in _BODY_SIDES:
        lateral_offset = side.sign * (0.1 - 0.045 * walking_weight)
        foot_offset = np.stack([np.zeros(len(path)), lateral_offset], axis=-1)
        ankle = _compute_ankle_path(path + turned(foot_offset, heading), phase - side.phase_lag)
        joints[:, side.hip + 2] = ankle
        # The pelvis sinks where a long step would otherwise stretch the leg.
        horizontal_reach = compute_norm(ankle[:, :2] - joints[:, side.hip, :2])
        max_height = ankle[:, 2] + np.sqrt((0.997 * leg_length) ** 2 - horizontal_reach**2)
        pelvis_height = np.minimum(pelvis_height, max_height)
    joints_above_knees = [*range(PELVIS + 1), *(side.hip for side in _BODY_SIDES)]
    joints[:, joints_above_knees, 2] += pelvis_height[:, None]

    for side in _BODY_SIDES:
        joints[:, side.hip + 1] = _solve_knee_position(
            joints[:, side.hip], joints[:, side.hip + 2], heading, leg_length / 2
        )
    return joints[padding:-padding]


def _estimate_heading(velocity: Floats, speed: Floats) -> Floats:
    """Return (F,) unwrapped radians. A standing person turns slowly to where they walk next."""
    walking_frames = np.flatnonzero(speed >= min(MIN_HEADING_SPEED, float(speed.max())))
    angles = np.unwrap(np.arctan2(velocity[walking_frames, 1], velocity[walking_frames, 0]))
    return np.interp(np.arange(len(speed)), walking_frames, angles)


def _compute_limb_direction(pitch: Floats, lateral_slope: float) -> Floats:
    """Return (F, 3) unit vectors of a limb swung forwards by `pitch` radians from straight down."""
    lateral = np.full_like(pitch, lateral_slope)
    return np.stack([np.sin(pitch), lateral, -np.cos(pitch)], axis=-1) / np.hypot(1, lateral_slope)


def _compute_ankle_path(foot_line: Floats, phase: Floats) -> Floats:
    """Return (F, 3) positions of an ankle that is planted once a stride and does not slide.

    Args:
        foot_line: (F, 2) the path on which the footprints lie, in metres.
        phase: (F,) this foot's phase, in strides.
    """
    stride_index, stride_fraction = np.divmod(phase - 0.03, 1)

    def find_footprint(strides_ahead: int) -> Floats:
        planted_phase = stride_index + strides_ahead + MID_STANCE_PHASE
        return np.stack([np.interp(planted_phase, phase, axis) for axis in foot_line.T], axis=-1)

    last_footprint = find_footprint(0)
    stride = find_footprint(1) - last_footprint
    # The foot swings during the last 55% of a stride, with smoothstep easing.
    swing = np.clip((stride_fraction - 0.45) / 0.55, 0, 1)
    ground_position = last_footprint + stride * (swing**2 * (3 - 2 * swing))[:, None]
    peak_lift = 0.175 * np.minimum(compute_norm(stride) / 0.9, 1)
    lift = peak_lift * np.exp(-(((stride_fraction - 0.66) / 0.16) ** 2))
    return np.column_stack([ground_position, ANKLE_HEIGHT + lift])


def _solve_knee_position(hip: Floats, ankle: Floats, heading: Floats, bone_length: float) -> Floats:
    """Return the (F, 3) points `bone_length` from both `hip` and `ankle`, towards `heading`."""
    leg_span = compute_norm(ankle - hip)[:, None]
    left = np.stack([-np.sin(heading), np.cos(heading), 0 * heading], axis=-1)
    forward = np.cross(ankle - hip, left)
    knee_offset = np.sqrt(bone_length**2 - (leg_span / 2) ** 2)
    return (hip + ankle) / 2 + knee_offset * forward / compute_norm(forward)[:, None]
