"""Tables of positions: CSV of time, id, x and y; ETH/UCY text and obsmat; PeTrack."""

import logging
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.recording import Recording
from htp_ros.data.checks import MAX_HUMAN_SPEED, WALKING_SPEED_RANGE, NotARecordingError
from htp_ros.data.formats.delimited_text import Table, read_table
from htp_ros.data.formats.forecast_csv import FORECAST_COLUMNS
from htp_ros.data.formats.table_clock import (
    TrackRows,
    check_fps_consistency,
    infer_frame_rate,
    infer_time_rate,
)
from htp_ros.data.formats.table_columns import (
    METRES_PER_UNIT,
    NO_COLUMN,
    ROBOT_ID,
    Column,
    ColumnRoles,
    assign_column_roles,
    find_z_column,
    get_unit_factor,
)
from htp_ros.data.formats.table_filters import select_person_rows
from htp_ros.data.formats.timestamps import is_timestamp, parse_timestamps
from htp_ros.data.list_index_ids import discard_list_index_ids
from htp_ros.data.options import ReadOptions
from htp_ros.data.rows import (
    ConflictingRowsError,
    build_recording,
    describe_unit,
    estimate_period,
    index_ids,
)

MAX_HEIGHT_RANGE = 0.5  # metres that the heights of people span
MIN_GROUND_RANGE = 3.0  # metres that a walk spans
MIN_PERSON_SPACING = 0.25  # metres; two people's centres are never this close for long
_NULL_ID = re.compile(r"NA|None|(?i:nan|null|#?n/a)")  # "Na" may be a name.
_ID_ADVICE = f"name the people's ids with --columns id=NAME, or pass --columns id={NO_COLUMN}"

log = logging.getLogger(__name__)


def read_file(path: Path, options: ReadOptions) -> Recording:
    """Read the table `path`. In a row without a position, the person was not observed."""
    table = read_table(path)
    if (table.header or [])[: len(FORECAST_COLUMNS)] == FORECAST_COLUMNS and not options.columns:
        raise NotARecordingError("holds forecasts, not a recording")
    requested_roles = options.parse_columns()
    roles = assign_column_roles(table, requested_roles)
    table = select_person_rows(path, table, roles, options)
    clock_column = roles.frame if options.fps and roles.frame else roles.time or roles.frame
    assert clock_column is not None
    axis_columns = [column for pair in roles.positions.values() for column in pair]
    ticks, coordinates, date_description = _parse_values(table, roles, clock_column, axis_columns)
    scales = [
        options.scale or get_unit_factor(column, METRES_PER_UNIT, "--scale")
        for column in axis_columns
    ]

    # From here on, a table with a pair of columns per person has one row per pair.
    positions = (coordinates * scales).reshape(-1, 2)
    ticks = ticks.repeat(len(roles.positions))
    unique_ids, person_indices = index_ids(_parse_ids(table, roles, options.ignore_ids))
    has_position = np.isfinite(positions).all(axis=1)
    if "" in roles.positions:
        if not has_position.all():
            log.warning(
                f"{path}: dropped {np.sum(~has_position)} rows without a position, from line"
                f" {table.line_numbers[has_position.argmin()]}"
            )
        if "y" not in requested_roles and has_position.any():
            _warn_if_y_is_up(path, table, axis_columns[1], positions[has_position, 1], scales[1])
    is_robot = np.array([person_id.lower() == ROBOT_ID for person_id in unique_ids])[person_indices]
    person_mask = has_position & ~is_robot
    robot_mask = has_position & is_robot
    rows = TrackRows(ticks[person_mask], person_indices[person_mask], positions[person_mask])
    ids = np.array(unique_ids, dtype=object)[rows.person_indices]
    if roles.id and not options.ignore_ids:
        _check_ids_repeat(rows, roles.id)

    if date_description:
        rate = 1.0
        clock_description = date_description
        check_fps_consistency(rate, rows, options.fps)
    elif clock_column is roles.time:
        rate, clock_description = infer_time_rate(clock_column, rows, options.fps)
    else:
        rate, clock_description = infer_frame_rate(table, rows, options.fps)
    if roles.id and (table.header is None or "id" in requested_roles):
        _check_not_swapped(rows, ids.tolist(), rate, clock_column, roles.id)
    stamps = ticks / rate

    unit_names = " and ".join(dict.fromkeys(map(describe_unit, scales)))
    notes = [
        f"clock: {clock_description} ({clock_column.name})",
        f"unit: {unit_names} ({axis_columns[0].name}, {axis_columns[1].name})",
    ]
    if not any(ids) and _is_single_person(stamps[person_mask], rows.positions):
        ids[:] = "1"
        notes.append("no ids, and one person")
    elif not any(ids):
        notes.append("no ids, so people are tracked by position")
    elif not roles.id:
        notes.append("a pair of columns a person")
    if robot_mask.any():
        notes.append("with the robot")
    try:
        recording = build_recording(
            path.stem,
            stamps[person_mask],
            ids,
            rows.positions,
            robot_track=(stamps[robot_mask], positions[robot_mask]) if robot_mask.any() else None,
            is_unit_known=bool(options.scale or axis_columns[0].unit),
            unit_description="; ".join(notes),
        )
    except ConflictingRowsError as error:
        raise InputError(f"{error}; if a column was mistaken, {_ID_ADVICE}") from None
    return discard_list_index_ids(recording, path)


def _parse_values(
    table: Table, roles: ColumnRoles, clock_column: Column, axis_columns: list[Column]
) -> tuple[Floats, Floats, str]:
    """Parse the `clock_column` and the `axis_columns` of `table`.

    Returns:
        The (rows,) ticks, the (rows, len(axis_columns)) coordinates, and a description of the clock
        if it holds dates or times of day. The ticks are then seconds; otherwise it is "".
    """
    axis_indices = [column.index for column in axis_columns]
    if is_timestamp(table.columns[clock_column.index][0]):
        seconds, date_description = _parse_dates(table, clock_column, roles.date)
        return seconds, table.parse_numbers(*axis_indices), date_description
    values = table.parse_numbers(clock_column.index, *axis_indices)
    ticks = values[:, 0]
    if roles.nanoseconds and clock_column is roles.time and not (ticks % 1).any():
        ticks = ticks + table.parse_numbers(roles.nanoseconds.index)[:, 0] / 1e9
    if not np.isfinite(ticks).all():
        raise InputError(f"line {table.line_numbers[np.isfinite(ticks).argmin()]} has no time")
    return ticks, values[:, 1:], ""


def _parse_dates(
    table: Table, time_column: Column, date_column: Column | None
) -> tuple[Floats, str]:
    """Return `parse_timestamps` of `time_column`, joined with `date_column` if that holds dates."""
    cells = list(table.iter_cells(time_column.index))
    if date_column:
        dated_cells = [
            (line_number, f"{date} {time}")
            for date, (line_number, time) in zip(
                table.columns[date_column.index], cells, strict=True
            )
        ]
        if is_timestamp(dated_cells[0][1]):
            cells = dated_cells
    return parse_timestamps(cells)


def _parse_ids(table: Table, roles: ColumnRoles, ignore_ids: bool) -> list[str]:
    """Return an id per row and pair of position columns. `ignore_ids` keeps only the robot's."""
    if roles.id:
        cells = table.columns[roles.id.index]
    else:
        cells = tuple(roles.positions) * len(table.line_numbers)
    if ignore_ids:
        return [cell if cell.lower() == ROBOT_ID else "" for cell in cells]
    if not roles.id:
        return list(cells)
    id_by_cell = {cell: _normalize_id(cell) for cell in set(cells)}
    ids = [id_by_cell[cell] for cell in cells]
    if "" in id_by_cell.values():
        line_number = table.line_numbers[ids.index("")]
        raise InputError(f"line {line_number} has no id; fill it in, or {_ID_ADVICE}")
    fraction_count = sum(map(_is_decimal_fraction, id_by_cell.values()))
    if table.header is None and fraction_count > len(id_by_cell) / 2:
        raise InputError(
            f"{roles.id.name} holds fractions, not ids; say which column is which, as in"
            f" --columns time=0,id={NO_COLUMN},x=1,y=2"
        )
    return ids


def _normalize_id(cell: str) -> str:
    """Return `cell` unchanged, except that `7.0` and `7.0e+00` become `7`, and a null value ""."""
    if re.fullmatch(r"-?\d+[.,](0*|\d+[eE]\+?\d+)", cell):
        number = float(cell.replace(",", "."))
        return f"{number:.0f}" if number.is_integer() else cell
    return "" if _NULL_ID.fullmatch(cell) else cell


def _is_decimal_fraction(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+[.,]\d+([eE][+-]?\d+)?", cell))


def _check_ids_repeat(rows: TrackRows, id_column: Column) -> None:
    """Raise InputError if `id_column` only numbers the rows."""
    has_repeated_id = estimate_period(rows.ticks, rows.person_indices) is not None
    if not has_repeated_id and len(np.unique(rows.ticks)) > 2:
        raise InputError(f"no id in {id_column.name} occurs twice; {_ID_ADVICE}")


def _check_not_swapped(
    rows: TrackRows, ids: list[str], rate: float, clock_column: Column, id_column: Column
) -> None:
    """Raise InputError if `clock_column` holds the ids and `id_column` the frames.

    Each stamp then lists one person's whole path, and each track jumps from person to person.

    Args:
        rows: The rows as read.
        ids: The id of each row.
        rate: Ticks per second.
        clock_column: The column that was read as the clock.
        id_column: The column that was read as the id.
    """
    try:
        id_numbers = np.array(ids, dtype=float)
    except ValueError:
        return
    if len(np.unique(id_numbers)) < 5:  # Too few to be the frames of a recording.
        return
    spacing = _compute_median_step(rows.ticks, id_numbers, rows.positions)
    step = _compute_median_step(id_numbers, rows.ticks, rows.positions)
    period = (estimate_period(rows.ticks, id_numbers) or np.inf) / rate
    is_overlapping = spacing < MIN_PERSON_SPACING < step and step > 2 * spacing
    is_too_fast = step > WALKING_SPEED_RANGE[1] * period and 4 * spacing < step < np.inf
    if is_overlapping or is_too_fast:
        raise InputError(
            f"{clock_column.name} and {id_column.name} seem to be swapped: at one time, consecutive"
            f" ids are {spacing:.2g} m apart, like one person's steps; pass --columns with"
            f" frame={id_column.index},id={clock_column.index}"
        )


def _compute_median_step(groups: Floats, sort_keys: Floats, positions: Floats) -> float:
    """Return the median distance between consecutive `positions` of a group, by `sort_keys`.

    It is infinite if no value occurs twice in `groups`.
    """
    order = np.lexsort((sort_keys, groups))
    is_step = (np.diff(groups[order]) == 0) & (np.diff(sort_keys[order]) > 0)
    distances = compute_norm(np.diff(positions[order], axis=0))[is_step]
    return float(np.median(distances)) if len(distances) else np.inf


def _is_single_person(stamps: Floats, positions: Floats) -> bool:
    """Return whether rows without ids are one track: one position per stamp, and few jumps."""
    order = np.argsort(stamps)
    durations = np.diff(stamps[order])
    distances = compute_norm(np.diff(positions[order], axis=0))
    is_jump = distances > np.where(durations > 0, 0.5 + MAX_HUMAN_SPEED * durations, 0)
    return not is_jump[durations == 0].any() and int(is_jump.sum()) <= 0.05 * len(is_jump)


def _warn_if_y_is_up(
    path: Path, table: Table, y_column: Column, y_values: Floats, metres_per_unit: float
) -> None:
    """Warn if `y_values`, in metres, barely vary while z does, as in a game engine's table."""
    if np.ptp(y_values) >= MAX_HEIGHT_RANGE or not (z_column := find_z_column(table, y_column)):
        return
    with suppress(InputError):  # The z column is not used, so it need not hold numbers.
        z_values = table.parse_numbers(z_column.index) * metres_per_unit
        z_values = z_values[np.isfinite(z_values)]
        if z_values.size and np.ptp(z_values) > MIN_GROUND_RANGE:
            log.warning(
                f"{path}: {y_column.name} looks like a height; try --columns y={z_column.index}"
            )
