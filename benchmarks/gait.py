"""Compare the simulated gait with real motion capture, stride by stride.

usage: python benchmarks/gait.py CAPTURE...
"""

import sys
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from htp_ros.core.arrays import Floats, compute_norm, turned
from htp_ros.core.io.markdown import format_table
from htp_ros.core.skeleton.joints import JOINT_NAMES, PELVIS
from htp_ros.data.read import read_recordings
from htp_ros.data.synthetic.simulate import simulate_camera_clip

FRAME_RATE = 30  # Hz
MIN_SPEED = 1.0  # m/s
MAX_SPEED = 1.5  # m/s

Measures = dict[str, float]  # by a title that ends with the unit


def rotate_to_heading(joints: Floats, heading: Floats) -> dict[str, Floats]:
    """Return the (F, 3) positions of (F, 22, 3) `joints` by name, with (F,) `heading` along x."""
    return dict(zip(JOINT_NAMES, turned(joints, -heading).swapaxes(0, 1), strict=True))


def measure_strides(joints: Floats) -> Iterator[Measures]:
    """Yield the measures of each straight stride in (F, 22, 3) `joints`, in metres.

    A stride lasts from one heel strike of the right foot to the next.
    """
    if len(joints) < FRAME_RATE:
        return
    pelvis = joints[:, PELVIS, :2]
    velocity = np.gradient(gaussian_filter1d(pelvis, 8, axis=0, mode="nearest"), axis=0)
    heading = np.arctan2(velocity[:, 1], velocity[:, 0])
    positions = rotate_to_heading(joints, heading)
    right_foot_lead = (positions["r_ankle"] - positions["l_ankle"])[:, 0]
    heel_strikes, _ = find_peaks(right_foot_lead, height=0.15, distance=18)
    for start, end in pairwise(heel_strikes):
        dx, dy = pelvis[end] - pelvis[start]
        duration = (end - start) / FRAME_RATE
        length = np.hypot(dx, dy)
        is_straight = np.cos(heading[start] - heading[end]) > 0.95
        if is_straight and 0.8 < duration < 1.7 and MIN_SPEED < length / duration < MAX_SPEED:
            stride_heading = np.full(end - start, np.arctan2(dy, dx))
            yield measure_stride(rotate_to_heading(joints[start:end], stride_heading), length)


def measure_stride(positions: dict[str, Floats], length: float) -> Measures:
    """Measure a stride of `length` metres along x, from each joint's (F, 3) `positions`."""

    def compute_pitch(upper_joint: str, lower_joint: str) -> Floats:
        """Return the bone's (F,) forward angle from the vertical, in degrees."""
        bone = positions[lower_joint] - positions[upper_joint]
        return np.degrees(np.arctan2(bone[:, 0], -bone[:, 2]))

    pelvis = positions["pelvis"]
    right_ankle = positions["r_ankle"]
    duration = len(pelvis) / FRAME_RATE
    is_foot_at_rest = compute_norm(np.diff(right_ankle, axis=0)) < 0.01
    thigh_pitch = compute_pitch("r_hip", "r_knee")
    return {
        "Speed, m/s": length / duration,
        "Stride time, s": duration,
        "Stride length, m": length,
        "Foot at rest, % of stride": 100 * np.mean(is_foot_at_rest),
        "Ankle lift, cm": 100 * np.ptp(right_ankle[:, 2]),
        "Step width, cm": 100 * np.mean(positions["l_ankle"][:, 1] - right_ankle[:, 1]),
        "Pelvis rise and fall, cm": 100 * np.ptp(pelvis[:, 2]),
        "Pelvis sway, cm": 100 * np.ptp(pelvis[:, 1]),
        "Thigh swing, degrees": np.ptp(thigh_pitch),
        "Peak knee bend, degrees": np.max(thigh_pitch - compute_pitch("r_knee", "r_ankle")),
        "Upper arm swing, degrees": np.ptp(compute_pitch("r_shoulder", "r_elbow")),
    }


def format_distribution(strides: list[Measures], title: str) -> str:
    """Return the median and the 10th and 90th percentiles of the measure `title` in `strides`."""
    median, low, high = np.percentile([stride[title] for stride in strides], [50, 10, 90])
    unit = title.rpartition(" ")[2]
    digits = {"m": 2, "s": 2, "m/s": 2, "cm": 1}.get(unit, 0)
    return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def main() -> None:
    captured_strides = []
    for recording in read_recordings(sys.argv[1:]):
        joints = np.array([skeletons.joints[0] for skeletons in recording.skeletons])
        captured_strides += measure_strides(joints)
    clip = simulate_camera_clip(person_count=20, duration=60)
    simulated_strides = []
    for person_id in np.unique(clip.annotations.ids):
        simulated_strides += measure_strides(clip.joints[clip.annotations.ids == person_id])
    header = [
        "Measure",
        f"Capture, {len(captured_strides)} strides",
        f"Simulated, {len(simulated_strides)} strides",
    ]
    rows = [
        [
            title,
            format_distribution(captured_strides, title),
            format_distribution(simulated_strides, title),
        ]
        for title in captured_strides[0]
    ]
    print(format_table(header, rows))


if __name__ == "__main__":
    main()
