"""TrajNet++ .ndjson (Kothari et al., 2021), and Social-Transmotion's form of it with 3D joints."""

import json
from array import array
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.errors import InputError
from htp_ros.core.recording import Recording
from htp_ros.core.skeleton.joints import JOINT_COUNT, MIRRORED_JOINT_INDICES, PELVIS
from htp_ros.data.checks import NotARecordingError, check_human_size
from htp_ros.data.ground_plane import ANKLE_HEIGHT, ANKLE_INDICES, HIP_INDICES, find_up_axis
from htp_ros.data.options import ReadOptions
from htp_ros.data.rows import (
    build_recording,
    describe_unit,
    estimate_period,
    index_ids,
    validate_frame_rate,
)

DEFAULT_ROW_RATE = 2.5  # Hz of one person's rows, where no scene states it
_JOINT_KEYS = [f"{axis}{joint}" for joint in range(JOINT_COUNT) for axis in "xyz"]


class _Entries:
    """The file's entries in flat arrays: 300 bytes per row, where a parsed line takes 10 kB."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.track_values = array("d")  # frame, x and y of each row
        self.joint_values = array("f")  # _JOINT_KEYS of each row in `skeleton_rows`
        self.skeleton_rows: list[int] = []
        self.scenes: list[tuple[str, float]] = []  # the primary person's id and the last frame
        self.row_rate = DEFAULT_ROW_RATE

    def add(self, entry: dict[str, Any]) -> None:
        """Add one parsed line. Rows that are predictions are skipped."""
        if scene := entry.get("scene"):
            self.scenes.append((_format_id(scene["p"]), float(scene["e"])))
            if scene.get("fps") is not None:
                self.row_rate = float(scene["fps"])
        elif (row := entry.get("track")) and row.get("prediction_number") is None:
            self.track_values.extend(_to_floats([row["f"], row["x"], row["y"]]))
            if "z0" in row:
                self.joint_values.extend(_to_floats([row[key] for key in _JOINT_KEYS]))
                self.skeleton_rows.append(len(self.ids))
            self.ids.append(_format_id(row["p"]))


def read_file(path: Path, options: ReadOptions) -> Recording:
    """Read all the scenes of `path` as one recording, which lists their primary people."""
    entries = _parse_lines(path)
    if not entries.ids:
        raise NotARecordingError("is not a TrajNet++ file: it has no track rows")
    track_values = np.array(entries.track_values).reshape(-1, 3)
    frames = track_values[:, 0]
    if not np.isfinite(frames).all():
        raise InputError("has a track row without a frame number")
    _, person_indices = index_ids(entries.ids)
    frames_per_row = estimate_period(frames, person_indices) or 1
    fps = options.fps or validate_frame_rate(entries.row_rate, "a scene's fps") * frames_per_row
    metres_per_unit = options.scale or 1
    stamps = frames / fps
    positions = track_values[:, 1:] * metres_per_unit

    joints = None
    if entries.skeleton_rows:
        joints = np.full((len(frames), JOINT_COUNT, 3), np.nan)
        joints[entries.skeleton_rows] = np.array(entries.joint_values).reshape(-1, JOINT_COUNT, 3)
        joints = _align_joints_to_tracks(joints, positions)
        if _is_mirrored(joints, positions, stamps, person_indices):
            # Swapping the sides gives valid bodies, and keeps the file's x and y.
            joints = joints[:, MIRRORED_JOINT_INDICES]
    description = f"clock: frames at {fps:g} a second; unit: {describe_unit(metres_per_unit)}"
    recording = build_recording(
        path.stem,
        stamps,
        entries.ids,
        positions,
        joints,
        is_unit_known=bool(entries.skeleton_rows or options.scale),
        unit_description=description,
    )
    primaries = [(person_id, frame / fps) for person_id, frame in dict.fromkeys(entries.scenes)]
    return replace(recording, primaries=primaries or None)


def _parse_lines(path: Path) -> _Entries:
    entries = _Entries()
    with path.open(encoding="utf-8-sig") as file:
        for line_number, line in enumerate(file, 1):
            try:
                entries.add(json.loads(line.strip() or "{}"))
            except KeyError as error:
                raise InputError(f"line {line_number} has no {error}") from None
            except RecursionError:
                raise InputError(f"line {line_number} is nested too deeply") from None
            except (ValueError, TypeError, AttributeError, OverflowError) as error:
                cause = getattr(error, "msg", error)  # A JSON error's full text has "line 1".
                raise InputError(f"line {line_number} is corrupt or truncated: {cause}") from None
    return entries


def _format_id(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _to_floats(values: list[float | None]) -> list[float]:
    return [np.nan if value is None else float(value) for value in values]


def _align_joints_to_tracks(joints: Floats, positions: Floats) -> Floats:
    """Return (M, 22, 3) `joints` with z up, on the ground, and the pelvis at (M, 2) `positions`.

    The format specifies neither the up axis of the joints nor their origin.
    """
    joints[(joints == 0).all(axis=(1, 2))] = np.nan
    joints[np.isinf(joints)] = np.nan
    check_human_size(joints)
    up_axis, up_sign = find_up_axis(joints)
    joints = joints[..., [*np.delete(np.arange(3), up_axis), up_axis]] * (1, 1, up_sign)
    joints[..., :2] += (positions - joints[:, PELVIS, :2])[:, None]
    joints[..., 2] += ANKLE_HEIGHT - np.nanmedian(joints[:, ANKLE_INDICES, 2].min(axis=1))
    return joints


def _is_mirrored(joints: Floats, positions: Floats, stamps: Floats, person_indices: Ints) -> bool:
    """Return whether the left hips are on the right of people who walk forwards."""
    order = np.lexsort((stamps, person_indices))
    is_same_person = np.diff(person_indices[order]) == 0
    steps = np.diff(positions[order], axis=0) * is_same_person[:, None]
    right_hips, left_hips = joints[:, HIP_INDICES, :2][order[:-1]].swapaxes(0, 1)
    left_vectors = left_hips - right_hips
    cross_products = steps[:, 0] * left_vectors[:, 1] - steps[:, 1] * left_vectors[:, 0]
    return bool(np.nansum(cross_products) < 0)
