"""Assigning a table's columns to roles, by their names, by their order or by `--columns`."""

import re
from dataclasses import dataclass

from htp_ros.core.errors import InputError
from htp_ros.data.checks import NotARecordingError
from htp_ros.data.formats.delimited_text import Table
from htp_ros.data.formats.timestamps import is_timestamp

TICKS_PER_SECOND = {"s": 1, "sec": 1, "seconds": 1, "ms": 1e3, "us": 1e6, "µs": 1e6, "ns": 1e9}
METRES_PER_UNIT = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001}
NO_COLUMN = "none"  # the value in `--columns` that leaves an optional role unassigned
ROBOT_ID = "robot"
# Names of a class column that other columns have too, such as the type of a message.
GENERIC_CLASS_KEYS = ("label", "category", "type")

# Lower case and without punctuation, in order of preference. A database's `id` may number its
# rows, so the names that state whose id it is come first.
_KEYS_BY_ROLE = {
    "time": "time stamp timestamp t seconds sec secs datetime",
    "frame": "frame frameid framenumber frameno fr f",
    "id": "trackid trackerid trackingid personid persid pedid pedestrianid agentid objectid id"
    " track person pedestrian ped agent name p",
    "x": "x posx positionx xpos xposition",
    "y": "y posy positiony ypos yposition",
    "date": "date",
    "nanoseconds": "nanosec nsec nsecs",
    "class": "classname class objectclass objecttype agenttype classid "
    + " ".join(GENERIC_CLASS_KEYS),
    "lost": "lost islost outside",
    "valid": "valid isvalid observed detected tracked",
}
_OPTIONAL_ROLES = ("id", "class", "lost", "valid")
_UNIT_SUFFIXES = "|".join([*TICKS_PER_SECOND, *METRES_PER_UNIT, "px"])
_NAME_AND_UNIT = re.compile(
    rf"(?P<name>.+?)(?:[(\[](?P<bracketed_unit>.*)[)\]]|[_ /](?P<suffix_unit>{_UNIT_SUFFIXES}))?"
)
# The keys of one person's coordinate, as of x1, p1_x and robot_x. The group is the id.
_PERSON_KEY_PATTERNS = (r"{axis}(\d+|robot)", r"([a-z]*\d+|robot){axis}")
_ZERO = re.compile(r"[+-]?0*[.,]?0*([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Column:
    """One column of a table."""

    index: int
    name: str  # as the header spells it, or else "column 3"
    key: str = ""  # the name without case, punctuation and unit
    unit: str = ""


@dataclass(frozen=True)
class ColumnRoles:
    """The column of each role. Without a header the first is `frame`, even if it holds seconds."""

    time: Column | None
    frame: Column | None
    id: Column | None
    positions: dict[str, tuple[Column, Column]]  # x and y: under "", or under each person's id
    date: Column | None
    nanoseconds: Column | None  # beside whole seconds, as in a ROS stamp
    object_class: Column | None
    lost: Column | None  # true in the rows that hold no observation
    valid: Column | None  # false in those rows


def assign_column_roles(table: Table, requested: dict[str, str]) -> ColumnRoles:
    """Return the roles of the columns of `table`.

    Args:
        table: The parsed file.
        requested: A column name or number for some roles. The header, or without one the order of
            the columns, determines the other roles.
    """
    columns = _describe_columns(table)
    roles = {role: _find_requested_column(columns, role, text) for role, text in requested.items()}
    if "time" in roles or "frame" in roles:
        roles = {"time": None, "frame": None} | roles
    if table.header is None:
        roles, positions = _assign_roles_by_order(table, columns, roles)
    else:
        roles, positions = _assign_roles_by_name(table, columns, roles)
    return ColumnRoles(
        time=roles.get("time"),
        frame=roles.get("frame"),
        id=roles.get("id"),
        positions=positions,
        date=roles.get("date"),
        nanoseconds=roles.get("nanoseconds"),
        object_class=roles.get("class"),
        lost=roles.get("lost"),
        valid=roles.get("valid"),
    )


def find_z_column(table: Table, y_column: Column) -> Column | None:
    """Return the column of `table` whose name is that of `y_column` with z for y."""
    z_key = y_column.key.replace("y", "z")
    if z_key == y_column.key:
        return None
    return next((column for column in _describe_columns(table) if column.key == z_key), None)


def get_unit_factor(column: Column, factor_by_unit: dict[str, float], option: str) -> float:
    """Return the entry of `factor_by_unit` for the unit of `column`; 1 if it states none.

    The error for an unknown unit advises the command-line `option`.
    """
    if column.unit and column.unit not in factor_by_unit:
        raise InputError(
            f"gives {column.key} in {column.unit!r}, not in {', '.join(factor_by_unit)};"
            f" pass {option}"
        )
    return factor_by_unit.get(column.unit, 1.0)


def _describe_columns(table: Table) -> list[Column]:
    columns = []
    for index in range(len(table.columns)):
        name = " ".join(table.header[index][:200].split()) if table.header else ""
        if match := _NAME_AND_UNIT.fullmatch(name.lower()):
            unit = match["bracketed_unit"] or match["suffix_unit"] or ""
            columns.append(Column(index, name, _make_key(match["name"]), unit.strip()))
        else:
            columns.append(Column(index, f"column {index}"))
    return columns


def _make_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _find_requested_column(columns: list[Column], role: str, text: str) -> Column | None:
    """Return the column that `--columns role=text` names; None for NO_COLUMN."""
    key = _make_key(text)
    matches = (
        [column for column in columns if column.name == text]
        or [column for column in columns if column.name.lower() == text.lower()]
        or [column for column in columns if str(column.index) == text]
        or [column for column in columns if key and column.key == key]
    )
    if not matches and key == NO_COLUMN and role in _OPTIONAL_ROLES:
        return None
    if len(matches) != 1:
        raise InputError(
            f"has {len(matches) or 'no'} columns that match --columns {role}={text}; they count"
            f" from 0 and are {_format_names(columns)}"
        )
    return matches[0]


def _assign_roles_by_name(
    table: Table, columns: list[Column], requested: dict[str, Column | None]
) -> tuple[dict[str, Column | None], dict[str, tuple[Column, Column]]]:
    """Complete the `requested` roles from the header. Return them and the position columns."""
    unassigned = [column for column in columns if column not in requested.values()]
    roles = {
        role: requested[role] if role in requested else _find_named_column(table, unassigned, role)
        for role in _KEYS_BY_ROLE
    }
    positions = {}
    if roles["x"] and roles["y"]:
        positions = {"": (roles["x"], roles["y"])}
    elif not (roles["x"] or roles["y"] or roles["id"]):
        positions = _find_per_person_columns(unassigned)
    if positions and (roles["time"] or roles["frame"]):
        return roles, positions

    missing_roles = ["time"] if positions else [role for role in "xy" if not roles[role]]
    example = ",".join(f"{role}={_suggest_column(unassigned, role)}" for role in missing_roles)
    is_other_table = len(columns) < 4 and not (requested or positions)
    raise (NotARecordingError if is_other_table else InputError)(
        f"has no column named {' or '.join(missing_roles)}; say which it is, as in --columns"
        f" {example}. Its header is {_format_names(columns)}"
    )


def _find_named_column(table: Table, columns: list[Column], role: str) -> Column | None:
    """Return the one of `columns` with the most preferred name for `role`."""
    keys = _KEYS_BY_ROLE[role].split()
    candidates = [column for key in keys for column in columns if column.key == key]
    if role == "id":
        # A column without repeated values numbers the rows, so it is the last resort.
        row_count = len(table.line_numbers)
        candidates = [column for column in candidates if any(table.columns[column.index])]
        candidates.sort(key=lambda column: len(set(table.columns[column.index])) == row_count)
    if not candidates:
        return None
    best = candidates[0]
    same_name_count = sum(column.key == best.key for column in candidates)
    if same_name_count > 1 and role not in ("date", "nanoseconds"):
        raise InputError(
            f"has {same_name_count} columns named {best.key}; choose one, as in --columns"
            f" {role}={best.index}"
        )
    return best


def _find_per_person_columns(columns: list[Column]) -> dict[str, tuple[Column, Column]]:
    """Return each id's x and y column, for a header such as x1, y1, x2, y2; else nothing."""

    def find_axis_columns(axis: str) -> dict[str, Column]:
        return {
            match[1]: column
            for column in columns
            for pattern in _PERSON_KEY_PATTERNS
            if (match := re.fullmatch(pattern.format(axis=axis), column.key))
        }

    x_columns = find_axis_columns("x")
    y_columns = find_axis_columns("y")
    if x_columns.keys() != y_columns.keys() or not x_columns.keys() - {ROBOT_ID}:
        return {}
    return {person_id: (x_columns[person_id], y_columns[person_id]) for person_id in x_columns}


def _assign_roles_by_order(
    table: Table, columns: list[Column], requested: dict[str, Column | None]
) -> tuple[dict[str, Column | None], dict[str, tuple[Column, Column]]]:
    """Complete the `requested` roles by convention. Return them and the position columns."""
    filled = [column for column in columns if any(table.columns[column.index])]
    conventional: dict[str, Column] = {}
    if len(filled) == 3:
        conventional = dict(zip(("frame", "x", "y"), filled, strict=True))
        if not requested and not _is_time_column(table.columns[filled[0].index]):
            raise NotARecordingError(
                "has 3 columns and no header; if it is a recording, say which is which, as in"
                " --columns time=0,x=1,y=2"
            )
    elif len(filled) == 4:
        conventional = dict(zip(("frame", "id", "x", "y"), filled, strict=True))
    elif len(filled) == 8 and not requested and _is_obsmat(table, filled):
        conventional = {"frame": filled[0], "id": filled[1], "x": filled[2], "y": filled[4]}
    roles: dict[str, Column | None] = {
        role: column for role, column in conventional.items() if column not in requested.values()
    }
    roles |= requested
    x_column = roles.get("x")
    y_column = roles.get("y")
    if not (x_column and y_column and (roles.get("time") or roles.get("frame"))):
        raise InputError(
            f"has {len(filled)} columns and no header; say which is which, as in --columns"
            " time=0,id=1,x=2,y=3 (or frame=0), with --scale if x and y are not in metres"
        )
    return roles, {"": (x_column, y_column)}


def _is_time_column(cells: tuple[str, ...]) -> bool:
    """Return whether `cells` are timestamps or increasing seconds, unlike a homography's column."""
    try:
        times = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return is_timestamp(cells[0])
    return len(times) > 3 and times == sorted(set(times)) and any(time % 1 for time in times)


def _is_obsmat(table: Table, columns: list[Column]) -> bool:
    """Return whether `columns` are ETH's frame, id, x, z, y, vx, vz, vy, with z and vz all 0."""
    vertical_cells = table.columns[columns[3].index] + table.columns[columns[6].index]
    return all(_ZERO.fullmatch(cell[:40]) for cell in vertical_cells)


def _suggest_column(columns: list[Column], role: str) -> str:
    """Return the name of a column that may have `role`, for the example in an error message."""
    pattern = re.compile(rf"(?<![a-z]){role}(?![a-z])" if role in "xy" else "time|stamp|sec")
    names = [column.name for column in columns if pattern.search(column.name.lower())]
    return next((name for name in names if re.fullmatch(r"[\w.]+", name)), "NAME")


def _format_names(columns: list[Column]) -> str:
    return ", ".join(column.name for column in columns)[:200]
