"""Motion capture of one person as .npz: `joints` (frames, J, 3), `fps` and `layout`."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError
from htp_ros.core.recording import Recording
from htp_ros.core.skeleton.joints import PELVIS
from htp_ros.core.skeleton.layouts import get_layout
from htp_ros.data.checks import NotARecordingError, check_human_size
from htp_ros.data.ground_plane import HIP_INDICES, find_up_axis, is_stationary_gait
from htp_ros.data.options import ReadOptions
from htp_ros.data.rows import build_recording, validate_frame_rate

MAX_ELEMENT_COUNT = 30_000_000  # per array; an hour of 22 joints at 120 Hz

log = logging.getLogger(__name__)


def read_file(path: Path, options: ReadOptions) -> Recording:
    """Read `path`, whose joints are in metres, right-handed, with z up."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        if "joints" not in arrays.files:  # NumPy 1.21's `in arrays` would load the array.
            raise NotARecordingError("is not motion capture: it has no array named joints")
        assert arrays.zip is not None
        _check_array_sizes(arrays.zip)
        joints = arrays["joints"]
        stored_fps = arrays.get("fps", np.zeros(0))
        layout = get_layout(str(arrays.get("layout", "jta22"))[:40])
    if joints.dtype.kind not in "iuf":
        raise InputError(f"joints must be an array of numbers, not of {joints.dtype.name[:40]}")
    if not options.fps and (not stored_fps.size or stored_fps.dtype.kind not in "iuf"):
        raise InputError("the frame rate is unknown; pass --fps")
    fps = options.fps or validate_frame_rate(float(stored_fps.mean()), "fps")
    if joints.shape[1:] != (layout.joint_count, 3):
        raise InputError(
            f"joints has shape {joints.shape}; {layout.name} needs"
            f" (frames, {layout.joint_count}, 3)"
        )
    joints = layout.to_model(joints.astype(np.float64))
    up_axis, up_sign = find_up_axis(joints)
    if (up_axis, up_sign) != (2, 1):
        direction = ("+" if up_sign > 0 else "-") + "xyz"[up_axis]
        raise InputError(f"must have z up, but the body stands along {direction}")
    description = f"clock: frames at {fps:g} a second; unit: metres"
    return build_mocap_recording(path, np.arange(len(joints)) / fps, joints, description)


def build_mocap_recording(
    path: Path, stamps: Floats, joints: Floats, unit_description: str
) -> Recording:
    """Return a recording of one person with the id 1, tracked by the pelvis or else the hips.

    Args:
        path: The file, for the recording's name and for warnings.
        stamps: (F,) seconds.
        joints: (F, 22, 3) metres with z up.
        unit_description: The clock and unit that the reader assumed.
    """
    check_human_size(joints)
    hip_midpoints = joints[:, HIP_INDICES].mean(axis=1)
    positions = np.where(np.isnan(joints[:, PELVIS]), hip_midpoints, joints[:, PELVIS])
    ids = ["1"] * len(joints)
    recording = build_recording(
        path.stem, stamps, ids, positions, joints, unit_description=unit_description
    )
    if not is_stationary_gait(stamps, positions, joints):
        return recording
    log.warning(f"{path}: has no root motion, so its poses can train the encoder, but not stage 2")
    return replace(recording, is_in_place=True)


def _check_array_sizes(archive: ZipFile) -> None:
    """Check the headers in `archive`, since a few bytes can declare an array of any size."""
    for name in archive.namelist():
        if name.removesuffix(".npy") not in ("joints", "fps", "layout"):
            continue
        with archive.open(name) as member:
            if np.lib.format.read_magic(member) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(member)
        if math.prod(shape) * max(dtype.itemsize, 8) > 8 * MAX_ELEMENT_COUNT:
            raise InputError(
                f"{name} has shape {shape}; the limit is {MAX_ELEMENT_COUNT:,} numbers"
            )
