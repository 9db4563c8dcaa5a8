"""Detects jumps in TF: of a pose, as at an odometry reset, or of its stamps.

Neither detector clears any tracks. A pose jump becomes a `FrameJump` event for the forecaster. A
time jump only clears the TF buffer, so that messages can reach the stamp filter again.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.limits import MAX_SENSORS
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND, get_stamp_ns
from htp_ros.core.time_reset import MAX_REORDER_DELAY

# Each holds a linear value, in metres, and an angular one, in radians.
STEP_TOLERANCE = np.array([0.25, 0.2])  # a localiser's ordinary correction
MAX_ACCELERATION = np.array([4.0, 10.0])  # per s^2; more than a robot or a pan-tilt head reaches
INITIAL_SPEED = np.array([3.0, 2.0])  # per second; assumed until a speed has been measured

MAX_MONITORED_FRAMES = MAX_SENSORS + 1  # one for each sensor, and the robot's
MAX_CHILD_FRAMES = 4096  # in all of TF; ROS4HRI adds several for each body


@dataclass(frozen=True)
class FrameJump:
    """The fixed frame jumped at `stamp`: earlier positions are not aligned with later ones."""

    stamp: float


class _FrameState(NamedTuple):
    stamp: float  # seconds
    pose: Floats  # (4, 4)
    speed: Floats  # (2,) m/s and rad/s


class PoseJumpDetector:
    """Monitors the poses of a few frames for a step that their speed cannot explain."""

    def __init__(self) -> None:
        self._states: dict[Hashable, _FrameState] = {}
        self._jump_stamp = -math.inf

    def detect_any_jump(self, stamp: float, poses: Mapping[Any, Floats]) -> bool:
        """Return whether any of the (4, 4) `poses`, by frame, has jumped at `stamp` seconds."""
        jump_flags = [self.detect_jump(frame, stamp, pose) for frame, pose in poses.items()]
        if not any(jump_flags):
            return False
        # The other frames would report the same jump again.
        self._states = {frame: state for frame, state in self._states.items() if frame in poses}
        self._jump_stamp = stamp
        return True

    def is_before_jump(self, stamp: float) -> bool:
        """Return whether `stamp`, as of a slower sensor, is just before the last detected jump."""
        if abs(stamp - self._jump_stamp) > MAX_REORDER_DELAY:
            self._jump_stamp = -math.inf
        return stamp < self._jump_stamp

    def detect_jump(self, frame: Hashable, stamp: float, pose: Floats) -> bool:
        """Record the (4, 4) `pose` of `frame` at `stamp` seconds; return whether it has jumped."""
        previous = self._states.get(frame)
        if previous is None or stamp < previous.stamp - MAX_REORDER_DELAY:
            if previous is None and len(self._states) >= MAX_MONITORED_FRAMES:
                self._states.clear()
            self._states[frame] = _FrameState(stamp, pose, INITIAL_SPEED)
            return False
        elapsed = stamp - previous.stamp
        if elapsed <= 0:
            return False
        step = _compute_pose_step(previous.pose, pose)
        max_speed = previous.speed + MAX_ACCELERATION * elapsed
        self._states[frame] = _FrameState(stamp, pose, np.minimum(step / elapsed, max_speed))
        return bool((step > STEP_TOLERANCE + max_speed * elapsed).any())


def _compute_pose_step(start: Floats, end: Floats) -> Floats:
    """Return the distance in metres and the angle in radians between two (4, 4) poses."""
    distance = math.dist(start[:3, 3], end[:3, 3])
    relative_rotation_trace = float(np.vdot(start[:3, :3], end[:3, :3]))
    cosine = (relative_rotation_trace - 1) / 2
    return np.array([distance, math.acos(max(-1, min(cosine, 1)))])


class TimeJumpDetector:
    """Detects two consecutive transforms of one frame that are older than its newest.

    A bag may loop without /clock. tf2 then rejects its transforms as old, so no message reaches
    the forecaster. One stamp far in the future would block tf2 in the same way.
    """

    def __init__(self) -> None:
        self._newest_stamps_ns: dict[str, int] = {}  # by child frame
        self._unconfirmed_frames: set[str] = set()  # their latest transform was old

    def detect_backward_jump(self, transforms: Iterable[Any]) -> bool:
        """Return whether `transforms`, the `TransformStamped`s of one message, confirm a jump."""
        if len(self._newest_stamps_ns) > MAX_CHILD_FRAMES:
            self._clear()
        for transform in transforms:
            frame = transform.child_frame_id
            stamp_ns = get_stamp_ns(transform.header)
            newest_stamp_ns = self._newest_stamps_ns.get(frame, stamp_ns)
            if stamp_ns >= newest_stamp_ns - MAX_REORDER_DELAY * NANOSECONDS_PER_SECOND:
                self._unconfirmed_frames.discard(frame)
                self._newest_stamps_ns[frame] = max(stamp_ns, newest_stamp_ns)
            elif frame in self._unconfirmed_frames:
                self._clear()
                return True
            else:
                self._unconfirmed_frames.add(frame)
        return False

    def _clear(self) -> None:
        self._newest_stamps_ns.clear()
        self._unconfirmed_frames.clear()
