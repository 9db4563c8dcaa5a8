"""Building a Recording from one row per person and stamp, to which every file format reduces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.errors import InputError
from htp_ros.core.limits import MAX_ID_LENGTH, MAX_PEOPLE_IN_MESSAGE
from htp_ros.core.recording import Recording, Skeletons, Tracks
from htp_ros.data.checks import check_coordinate_range, check_metric_detections, check_metric_tracks

MIN_PERIOD = 0.0005  # seconds between a person's rows
MAX_PERIOD = 2.5  # seconds
MAX_STAMP = 1e10  # seconds; Unix time reaches this in 2286
MAX_FILLED_GAP = 60.0  # seconds; a longer gap gets empty messages only near its ends
GAP_END_DURATION = 5.0  # seconds at each end of a longer gap
MIN_EMPTY_PERIOD = 0.01  # seconds between empty messages
# A file may imply this many empty messages, plus so many per row. A day in an atrium has 1.2.
MAX_EMPTY_MESSAGE_COUNT = 100_000
MAX_EMPTY_MESSAGES_PER_ROW = 20

_UNIT_NAME_BY_METRES = {1: "metres", 0.0254: "inches", 0.01: "centimetres", 0.001: "millimetres"}
_CLOCK_ADVICE = "pass --fps with its ticks per second, or --columns if it is the wrong column"


class ConflictingRowsError(InputError):
    """One id has two positions at one stamp."""


def build_recording(
    name: str,
    stamps: Floats,
    ids: Sequence[str] | NDArray[Any],
    positions: Floats,
    joints: Floats | None = None,
    *,
    robot_track: tuple[Floats, Floats] | None = None,
    is_unit_known: bool = True,
    unit_description: str = "",
) -> Recording:
    """Check M rows, in any order, and group them into messages.

    A row without a finite position is dropped, and a duplicate row counts once.

    Args:
        name: The recording's name.
        stamps: (M,) seconds.
        ids: (M,) ids. If all are "", people are tracked by position.
        positions: (M, 2 or 3) metres.
        joints: (M, 22, 3) metres, if the file has skeletons.
        robot_track: The robot's (R,) stamps in seconds and (R, 2) positions in metres.
        is_unit_known: Whether the file or the user stated the unit. If not, checks are stricter.
        unit_description: The clock and unit that the reader assumed; the rate is appended.
    """
    unique_ids, person_indices = index_ids(ids)
    has_ids = unique_ids != [""]
    rows = _select_unique_rows(stamps, unique_ids, person_indices, positions)

    rows_by_time = rows[np.argsort(stamps[rows], kind="stable")]
    message_stamps, starts, person_counts = np.unique(
        stamps[rows_by_time], return_index=True, return_counts=True
    )
    if person_counts.max() > MAX_PEOPLE_IN_MESSAGE:
        raise InputError(
            f"lists {person_counts.max()} people at once; the limit is {MAX_PEOPLE_IN_MESSAGE}"
        )
    row_slices = list(map(slice, starts.tolist(), (starts + person_counts).tolist()))
    slice_by_stamp = dict(zip(message_stamps.tolist(), row_slices, strict=True))
    sorted_ids = np.array(unique_ids, dtype=object)[person_indices[rows_by_time]].tolist()
    sorted_positions = positions[rows_by_time].astype(np.float64)

    if period := estimate_period(stamps[rows], person_indices[rows]):
        _check_period(period)
        if has_ids:
            check_metric_tracks(
                stamps[rows], person_indices[rows], positions[rows], period, is_unit_known
            )
        elif not is_unit_known:
            detections = [sorted_positions[row_slice] for row_slice in row_slices]
            check_metric_detections(message_stamps, detections, period)
        if unit_description:
            unit_description += f"; rate: {1 / period:.3g} Hz"

    if robot_track is not None:
        robot_stamps = _select_distant_stamps(robot_track[0], message_stamps, 0.6 * (period or 0))
        message_stamps = np.union1d(message_stamps, robot_stamps)
    if period:
        empty_stamps = _generate_empty_stamps(message_stamps, period, len(rows))
        message_stamps = np.union1d(message_stamps, empty_stamps)
    robot_positions = _interpolate_robot(message_stamps, robot_track)

    tracks = []
    for stamp, robot_position in zip(message_stamps.tolist(), robot_positions, strict=True):
        row_slice = slice_by_stamp.get(stamp, slice(0))
        tracks.append(
            Tracks(stamp, sorted_ids[row_slice], sorted_positions[row_slice], robot=robot_position)
        )
    skeletons = []
    if joints is not None:
        sorted_joints = joints[rows_by_time].astype(np.float64, copy=False)
        for stamp, row_slice in slice_by_stamp.items():
            skeletons.append(Skeletons(stamp, sorted_ids[row_slice], sorted_joints[row_slice]))
    return Recording(name, tracks, skeletons, unit_description=unit_description)


def index_ids(ids: Sequence[str] | NDArray[Any]) -> tuple[list[str], Ints]:
    """Return the sorted distinct `ids` as strings, and (M,) each row's index among them."""
    # `np.unique` would pad every row to the length of the longest id.
    values = ids.tolist() if isinstance(ids, np.ndarray) else ids
    index_by_value = {value: index for index, value in enumerate(sorted(set(values)))}
    unique_ids = [str(value) for value in index_by_value]
    for person_id in unique_ids:
        if len(person_id) > MAX_ID_LENGTH:
            raise InputError(
                f"has an id over {MAX_ID_LENGTH} characters, which begins {person_id[:20]!r}"
            )
    return unique_ids, np.fromiter(map(index_by_value.__getitem__, values), np.intp, len(values))


def estimate_period(times: Floats, person_indices: Ints) -> float | None:
    """Return the median time between a person's consecutive rows, or None if no person has two.

    Args:
        times: (M,) in any unit and order.
        person_indices: (M,) whom each row belongs to.
    """
    order = np.lexsort((times, person_indices))
    intervals = np.diff(times[order])[np.diff(person_indices[order]) == 0]
    intervals = np.sort(intervals[intervals > 0])
    return float(intervals[(len(intervals) - 1) // 2]) if len(intervals) else None


def validate_frame_rate(frame_rate: float, field_name: str) -> float:
    """Return `frame_rate`, in Hz, if it is plausible. An error names the file's `field_name`."""
    if not 1e-3 <= frame_rate < 1e12:
        raise InputError(f"{field_name} is {frame_rate:g}, which is no frame rate; pass --fps")
    return frame_rate


def describe_unit(metres_per_unit: float) -> str:
    """Return the plural name of the length unit of `metres_per_unit`."""
    return _UNIT_NAME_BY_METRES.get(metres_per_unit, f"units of {metres_per_unit:g} m")


def _select_unique_rows(
    stamps: Floats, unique_ids: list[str], person_indices: Ints, positions: Floats
) -> Ints:
    """Return the indices of the rows with a position, by person and time, without duplicates."""
    if unique_ids == [""]:  # Without ids, the position identifies a duplicate row.
        keys = np.unique(positions[:, 0] + 1j * positions[:, 1], return_inverse=True)[1]
    else:
        keys = person_indices
    rows = np.lexsort((stamps, keys))
    rows = rows[np.isfinite(positions[rows]).all(axis=1)]
    if not len(rows):
        raise InputError("has no row with a person's position")
    max_stamp = np.abs(stamps[rows]).max()
    if not max_stamp < MAX_STAMP:
        raise InputError(f"a time of {max_stamp:.3g} cannot be in seconds; {_CLOCK_ADVICE}")
    check_coordinate_range(positions[rows])

    is_repeated = (np.diff(keys[rows]) == 0) & (np.diff(stamps[rows]) == 0)
    is_conflicting = is_repeated & np.diff(positions[rows], axis=0).any(axis=1)
    if is_conflicting.any():
        row = rows[is_conflicting.argmax()]
        person_id = unique_ids[person_indices[row]]
        raise ConflictingRowsError(
            f"person {person_id[:40]!r} has two positions at {stamps[row]:.3f} s"
        )
    return rows[np.append(True, ~is_repeated)]


def _check_period(period: float) -> None:
    if not MIN_PERIOD <= period <= MAX_PERIOD:
        raise InputError(
            f"a person's rows are {period:g} s apart, so the time cannot be in seconds;"
            f" {_CLOCK_ADVICE}"
        )


def _select_distant_stamps(candidates: Floats, sorted_stamps: Floats, tolerance: float) -> Floats:
    """Return the `candidates` that have none of `sorted_stamps` within `tolerance` seconds."""
    starts = np.searchsorted(sorted_stamps, candidates - tolerance)
    ends = np.searchsorted(sorted_stamps, candidates + tolerance)
    return candidates[starts == ends]


def _interpolate_robot(
    stamps: Floats, robot_track: tuple[Floats, Floats] | None
) -> list[Floats | None]:
    """Return the robot's (2,) position at each of `stamps`; None in a gap of `robot_track`."""
    if robot_track is None:
        return [None] * len(stamps)
    robot_stamps, robot_positions = robot_track
    check_coordinate_range(robot_positions)
    robot_stamps, first_rows = np.unique(robot_stamps, return_index=True)
    positions = np.column_stack(
        [np.interp(stamps, robot_stamps, values) for values in robot_positions[first_rows].T]
    )
    padded_stamps = np.r_[-np.inf, robot_stamps, np.inf]
    previous_stamps = padded_stamps[np.searchsorted(padded_stamps, stamps, "right") - 1]
    next_stamps = padded_stamps[np.searchsorted(padded_stamps, stamps)]
    period = estimate_period(robot_stamps, np.zeros(len(robot_stamps), int)) or 0.0
    known_mask = next_stamps - previous_stamps <= 1.5 * min(period, MAX_PERIOD)
    return [
        position if is_known else None
        for position, is_known in zip(positions, known_mask.tolist(), strict=True)
    ]


def _generate_empty_stamps(stamps: Floats, period: float, row_count: int) -> Floats:
    """Return the stamps of the empty messages that a tracker would publish in the file's gaps.

    Args:
        stamps: (F,) the increasing stamps that have rows, in seconds.
        period: The usual time between messages, in seconds.
        row_count: The size of the file, which limits the size of the result.
    """
    period = max(period, MIN_EMPTY_PERIOD)
    intervals = np.diff(stamps)
    is_gap = intervals > 1.5 * period
    gap_starts = stamps[:-1][is_gap]
    gap_durations = intervals[is_gap]
    filled_durations = np.where(
        gap_durations <= MAX_FILLED_GAP, gap_durations, 2 * GAP_END_DURATION
    )
    empty_count = filled_durations.sum() / period
    if empty_count > MAX_EMPTY_MESSAGE_COUNT + MAX_EMPTY_MESSAGES_PER_ROW * row_count:
        raise InputError(
            f"its times lie too far apart: {row_count:,} rows imply {empty_count:,.0f} empty"
            f" messages. If the time is not in seconds, {_CLOCK_ADVICE}"
        )
    end_step_count = round(GAP_END_DURATION / period)
    empty_stamps = [stamps[:0]]
    for start, duration in zip(gap_starts.tolist(), gap_durations.tolist(), strict=True):
        step_count = round(duration / period)
        if duration <= MAX_FILLED_GAP:
            steps = np.arange(1, step_count)
        else:
            steps = np.r_[1:end_step_count, step_count - end_step_count : step_count]
        empty_stamps.append(start + period * steps)
    return np.concatenate(empty_stamps)
