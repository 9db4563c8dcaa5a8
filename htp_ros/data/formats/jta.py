"""JTA's annotations (Fabbri et al., ECCV 2018): one table per clip, with one row per joint.

Columns: frame, person, joint, pixel x and y, camera x, y and z, occluded, self-occluded.
"""

import hashlib
import io
import logging
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints
from htp_ros.core.errors import InputError
from htp_ros.core.io.files import atomic_output
from htp_ros.core.recording import Recording
from htp_ros.core.skeleton.joints import JOINT_COUNT, PELVIS
from htp_ros.data.checks import NotARecordingError, check_human_size
from htp_ros.data.ground_plane import (
    MAX_INLIER_DISTANCE,
    estimate_planted_foot_speed,
    fit_ground_frame,
)
from htp_ros.data.options import ReadOptions
from htp_ros.data.rows import build_recording
from htp_ros.data.synthetic.camera import project_to_pixels

FPS = 30.0
MAX_OFF_PLANE_FRACTION = 0.15  # of the skeletons; with more, the ground is reported as uneven
MAX_PLANTED_FOOT_SPEED = 0.25  # m/s; above it, the camera is reported as moving
_COLUMN_COUNT = 10
_JSON_ROW_FORMAT = "[%d,%d,%d,%.0f,%.0f,%.4f,%.4f,%.4f,%d,%d]"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Annotations:
    """M skeletons, with every joint and both flags. The field names are the cache's keys."""

    frames: Ints  # (M,) from 1
    ids: Ints  # (M,)
    joints: Floats  # (M, 22, 3) metres in the camera's frame: x right, y down, z ahead
    occluded: Bools  # (M, 22) by something else
    self_occluded: Bools  # (M, 22)

    def to_recording(
        self, name: str, world_joints: Floats, fps: float, keep_occluded: bool
    ) -> Recording:
        """Return a recording whose tracks are the pelvis, even where it is occluded.

        Args:
            name: The recording's name.
            world_joints: (M, 22, 3) `joints` in a frame on the ground with z up, in metres.
            fps: Frames per second.
            keep_occluded: Whether flagged joints are kept; otherwise they become NaN.
        """
        is_missing = (self.occluded | self.self_occluded) & (not keep_occluded)
        return build_recording(
            name,
            self.frames / fps,
            self.ids,
            world_joints[:, PELVIS],
            np.where(is_missing[..., None], np.nan, world_joints),
            unit_description=f"clock: frames at {fps:g} a second; unit: metres",
        )


def read_file(path: Path, options: ReadOptions) -> Recording:
    """Read the clip `path` in a frame that is fitted to its ground, with z up."""
    clip = _load_cached(path, options.cache) if options.cache else load_annotations(path)
    fps = options.fps or FPS
    check_human_size(clip.joints)
    ground_frame = fit_ground_frame(clip.joints)
    if ground_frame.outlier_fraction > MAX_OFF_PLANE_FRACTION:
        log.warning(
            f"{path}: the ground does not fit a plane: {ground_frame.outlier_fraction:.0%} of the"
            f" skeletons stand over {MAX_INLIER_DISTANCE} m off it"
        )
    foot_speed = estimate_planted_foot_speed(clip.frames / fps, clip.ids, clip.joints)
    if foot_speed > MAX_PLANTED_FOOT_SPEED:
        log.warning(
            f"{path}: the camera seems to move, and the tracks with it: planted feet slide at"
            f" {foot_speed:.1f} m/s"
        )
    world_joints = ground_frame.transform_from_camera(clip.joints)
    return clip.to_recording(path.stem, world_joints, fps, options.keep_occluded)


def load_annotations(path: Path) -> Annotations:
    """Load the JSON or .npy file `path`, whose rows may be in any order."""
    table = _load_table(path)
    with np.errstate(invalid="ignore"):
        keys = table[:, :3].astype(np.int64)
    row_frames, row_ids, joint_indices = keys.T
    has_valid_joints = joint_indices.min() >= 0 and joint_indices.max() < JOINT_COUNT
    if (keys != table[:, :3]).any() or not has_valid_joints:
        raise InputError(
            f"frame, person and joint must be whole numbers, the joint under {JOINT_COUNT}"
        )

    # A skeleton's rows are usually consecutive, so only the first row of each run is sorted.
    is_run_start = np.append(True, (np.diff(row_frames) != 0) | (np.diff(row_ids) != 0))
    skeleton_keys, run_skeletons = np.unique(keys[is_run_start, :2], axis=0, return_inverse=True)
    row_skeletons = run_skeletons.ravel()[np.cumsum(is_run_start) - 1]
    flat_indices = row_skeletons * JOINT_COUNT + joint_indices
    row_values = table[:, 5:]  # x, y, z and the two flags
    values = np.full((len(skeleton_keys) * JOINT_COUNT, 5), np.nan)
    values[flat_indices] = row_values
    has_duplicates = np.bincount(flat_indices).max() > 1
    if has_duplicates and not np.array_equal(values[flat_indices], row_values, equal_nan=True):
        frame, person_id, joint = keys[(values[flat_indices] != row_values).any(axis=1).argmax()]
        raise InputError(f"frame {frame}, person {person_id} has two different joints {joint}")
    skeleton_values = values.reshape(-1, JOINT_COUNT, 5)
    frames, ids = skeleton_keys.T
    flags = skeleton_values[..., 3:] > 0
    return Annotations(frames, ids, skeleton_values[..., :3].copy(), flags[..., 0], flags[..., 1])


def write_annotations(clip: Annotations, path: Path) -> None:
    """Write `clip` to `path`: as .npy if that is its suffix, else as JSON."""
    keys = np.broadcast_arrays(clip.frames[:, None], clip.ids[:, None], np.arange(JOINT_COUNT))
    pixels = project_to_pixels(clip.joints)
    table = np.dstack([*keys, pixels, clip.joints, clip.occluded, clip.self_occluded])
    with path.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, table.reshape(-1, _COLUMN_COUNT))
            return
        skeleton_format = ",".join([_JSON_ROW_FORMAT] * JOINT_COUNT)
        for index, skeleton_values in enumerate(table.reshape(len(table), -1)):
            file.write(b",\n" if index else b"[")
            file.write((skeleton_format % tuple(skeleton_values.tolist())).encode())
        file.write(b"]\n")


def _load_cached(path: Path, cache_directory: Path) -> Annotations:
    """Load `path` through `cache_directory`. A changed file or a corrupt entry is parsed again."""
    status = path.stat()
    key = repr((str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    cache_path = cache_directory / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.jta1"
    with suppress(FileNotFoundError, zipfile.BadZipFile), cache_path.open("rb") as file:
        return Annotations(**np.lib.npyio.NpzFile(file))
    clip = load_annotations(path)
    with (
        atomic_output(cache_path, overwrite=True) as temporary_path,
        temporary_path.open("wb") as output_file,
    ):
        np.savez(output_file, **vars(clip))
    return clip


def _load_table(path: Path) -> Floats:
    """Return the (rows, 10) numbers in the JSON or .npy file `path`."""
    if path.suffix.lower() == ".npy":
        # Memory-mapped, so that a header that claims a huge shape allocates nothing.
        table = np.asarray(np.lib.format.open_memmap(path, "r"))
    else:
        table = _parse_json_rows(path.read_bytes())
    if table.dtype.kind not in "iuf":
        raise NotARecordingError(f"holds {table.dtype.name[:40]}, where JTA's table holds numbers")
    if table.ndim < 2 or table.shape[-1] != _COLUMN_COUNT or not table.size:
        raise NotARecordingError(
            f"holds a table of shape {table.shape}; JTA's has rows of {_COLUMN_COUNT} numbers"
        )
    return table.reshape(-1, _COLUMN_COUNT)


def _parse_json_rows(content: bytes) -> Floats:
    """Parse a JSON list of rows as CSV, which needs no Python object per number."""
    content = content.translate(None, b' \t\r\n"\xef\xbb\xbf').replace(b"null", b"nan")
    if not content.startswith(b"[["):
        raise NotARecordingError("is not a JTA annotation file, which is one JSON list of rows")
    if content.startswith(b"[[["):
        raise NotARecordingError("is not a JTA annotation file: its lists are nested too deeply")
    if not content.endswith(b"]]"):
        raise InputError("is truncated: its last row is not closed")
    csv_content = content[2:-2].replace(b"],[", b"\n")
    return np.loadtxt(io.BytesIO(csv_content), delimiter=",", ndmin=2)
