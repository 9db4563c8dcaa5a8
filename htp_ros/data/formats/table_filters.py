"""Dropping the rows of a table that are not observed people: other classes, and lost tracks."""

import logging
from pathlib import Path

import numpy as np

from htp_ros.core.arrays import Bools
from htp_ros.core.errors import InputError
from htp_ros.data.formats.delimited_text import MISSING_VALUES, Table
from htp_ros.data.formats.table_columns import (
    GENERIC_CLASS_KEYS,
    NO_COLUMN,
    ROBOT_ID,
    Column,
    ColumnRoles,
)
from htp_ros.data.options import ReadOptions
from htp_ros.sources.adapters.base import is_person_class

_MAX_LISTED_CLASSES = 12
_FLAG_BY_WORD = {"true": True, "yes": True, "y": True, "false": False, "no": False, "n": False}

log = logging.getLogger(__name__)


def select_person_rows(path: Path, table: Table, roles: ColumnRoles, options: ReadOptions) -> Table:
    """Return `table` without the rows that its class, lost and valid columns exclude.

    Args:
        path: The file, for the warnings that report what was dropped.
        table: The parsed file.
        roles: The roles of its columns.
        options: Its `person_classes` are kept.
    """
    is_kept = np.ones(len(table.line_numbers), bool)
    if roles.object_class:
        is_kept &= _find_person_rows(path, table, roles.object_class, roles.id, options)
    elif options.person_classes != ReadOptions.person_classes:
        log.warning(
            f"{path}: --person-classes has no effect without a class column; see --columns"
            " class=NAME"
        )
    for role, column in (("lost", roles.lost), ("valid", roles.valid)):
        if column is None:
            continue
        is_flagged = _find_flagged_rows(table, column, role)
        advice = f"--columns {role}={NO_COLUMN} keeps them"
        if is_flagged.all():
            raise InputError(f"the column {column.name} flags all rows as not observed; {advice}")
        if is_flagged.any():
            log.warning(
                f"{path}: dropped {is_flagged.sum()} rows that the column {column.name} flags as"
                f" not observed; {advice}"
            )
        is_kept &= ~is_flagged
    if not is_kept.any():
        raise InputError("every row of a person is flagged as not observed")
    return table if is_kept.all() else table.select_rows(is_kept.tolist())


def _find_person_rows(
    path: Path, table: Table, class_column: Column, id_column: Column | None, options: ReadOptions
) -> Bools:
    """Return (rows,) whether each row is of a person class, or is the robot's."""
    labels = table.columns[class_column.index]
    is_robot = np.zeros(len(labels), bool)
    if id_column:
        is_robot = np.array([cell.lower() == ROBOT_ID for cell in table.columns[id_column.index]])
    classes = {label for label, skip in zip(labels, is_robot.tolist(), strict=True) if not skip}
    other_classes = {
        label
        for label in classes
        if label.lower() not in MISSING_VALUES
        and not is_person_class(label, options.person_classes)
    }
    is_requested = (
        "class" in options.parse_columns() or options.person_classes != ReadOptions.person_classes
    )
    # A constant `type` or `label` is more often a property of the file than a class.
    is_constant_note = len(classes) == 1 and class_column.key in GENERIC_CLASS_KEYS
    if not other_classes or (is_constant_note and not is_requested):
        return np.ones(len(labels), bool)

    listed = ", ".join(repr(name[:40]) for name in sorted(other_classes)[:_MAX_LISTED_CLASSES])
    advice = f"name the people's classes with --person-classes, or pass --columns class={NO_COLUMN}"
    if other_classes == classes:
        raise InputError(
            f"no class in the column {class_column.name} is a person: {listed}; {advice}"
        )
    is_kept = is_robot | np.array([label not in other_classes for label in labels])
    log.warning(
        f"{path}: dropped {np.sum(~is_kept)} rows whose {class_column.name} is {listed}; if those"
        f" are people, {advice}"
    )
    return is_kept


def _find_flagged_rows(table: Table, column: Column, role: str) -> Bools:
    """Return (rows,) where a `lost` column is true or a `valid` one false; `role` says which."""
    is_flagged_by_text = dict.fromkeys(MISSING_VALUES, False)
    for line_number, cell in table.iter_cells(column.index):
        text = cell.lower()
        if text in is_flagged_by_text:
            continue
        try:
            flag = _FLAG_BY_WORD[text] if text in _FLAG_BY_WORD else float(text.replace(",", "."))
        except ValueError:
            raise InputError(
                f"line {line_number}: {cell[:40]!r} in the column {column.name} is not 0, 1, true"
                f" or false; to ignore the column, pass --columns {role}={NO_COLUMN}"
            ) from None
        is_flagged_by_text[text] = bool(flag) == (role == "lost")
    return np.array([is_flagged_by_text[cell.lower()] for cell in table.columns[column.index]])
