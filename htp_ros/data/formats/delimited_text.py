"""Parsing of text tables with any usual separator, with or without a title and a header."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice, zip_longest
from pathlib import Path

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError
from htp_ros.data.checks import NotARecordingError
from htp_ros.data.formats.timestamps import is_date, is_timestamp

MAX_COLUMN_COUNT = 5_000
MISSING_VALUES = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
# In order of precedence: a comma may be a decimal mark, and a space may pad any other separator.
_SEPARATORS = ";\t,| "
_SEPARATOR_SAMPLE_SIZE = 200  # rows
_MAX_QUOTED_CELL_LINES = 50
_NUMBER = re.compile(r"[+\-\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_X_COLUMN_NAME = re.compile(r"(?<![a-z])x(?![a-z])|posx|xpos")
_NAME_WITH_OPTIONAL_UNIT = re.compile(r"[^\s(\[]+(?: ?[(\[]\S*)?")

_Row = tuple[int, list[str]]  # the line number, from 1, and the cells


@dataclass(frozen=True)
class Table:
    """Columns of stripped text, each as long as `line_numbers`."""

    header: list[str] | None
    columns: list[tuple[str, ...]]
    line_numbers: tuple[int, ...]  # of each row in the file
    preamble: str  # the title, comments and header above the rows

    def parse_numbers(self, *column_indices: int) -> Floats:
        """Return (rows, len(column_indices)) values; NaN where a cell is in MISSING_VALUES."""
        column_texts = ["\n".join(self.columns[index]) for index in column_indices]
        if any("," in text for text in column_texts) and any("." in text for text in column_texts):
            line_number, cell = next(
                (line_number, cell)
                for index in column_indices
                for line_number, cell in self.iter_cells(index)
                if "," in cell
            )
            raise InputError(
                f"line {line_number}: {cell[:40]!r} has a comma, but the table also has decimal"
                " points; use one decimal mark and no thousands separator"
            )
        values = [
            [_parse_number(line_number, cell) for line_number, cell in self.iter_cells(index)]
            for index in column_indices
        ]
        return np.array(values).T

    def iter_cells(self, column_index: int) -> Iterator[tuple[int, str]]:
        """Yield the line number and the text of each cell of column `column_index`."""
        return zip(self.line_numbers, self.columns[column_index], strict=True)

    def select_rows(self, row_mask: Sequence[bool]) -> "Table":
        """Return the table with only the rows where `row_mask` is true."""
        return replace(
            self,
            columns=[tuple(compress(column, row_mask)) for column in self.columns],
            line_numbers=tuple(compress(self.line_numbers, row_mask)),
        )


def read_table(path: Path) -> Table:
    """Parse the UTF-8 file `path`, from its header or else its first row of numbers onwards."""
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    separator = next((mark for mark in _SEPARATORS if _is_separator(mark, lines)), None)
    if separator is None:
        raise NotARecordingError("is not a table: no rows hold time, x and y as plain numbers")
    rows = list(_split_rows(lines, separator))

    first_data_index = next(index for index, (_, cells) in enumerate(rows) if _is_data_row(cells))
    _, first_cells = rows[first_data_index]
    column_count = len(first_cells)
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(f"has {column_count} columns; the limit is {MAX_COLUMN_COUNT}")
    leading_rows = [cells for _, cells in rows[:first_data_index]]
    header, body_start = _find_header(leading_rows, column_count)
    first_line_number, _ = rows[body_start]
    preamble = "\n".join(lines[: first_line_number - 1])
    body = [row for row in rows[body_start:] if row[1] != header and not _is_comment(row[1])]
    _, first_body_cells = body[0]
    if header and not any(map(_NUMBER.fullmatch, first_body_cells)):
        _, units = body.pop(0)
        header = [_append_unit(*pair) for pair in zip_longest(header, units, fillvalue="")]

    last_filled_index = max(index for index, cell in enumerate(first_cells) if cell)
    _pad_rows(body, header, column_count, last_filled_index)
    line_numbers, cells_by_row = zip(*body, strict=True)
    columns = list(zip(*cells_by_row, strict=False))
    if header and len(header) == last_filled_index:
        header, columns = _align_short_header(header, columns)
    if header:
        header = (header + [""] * column_count)[: len(columns)]
    return Table(header, columns, line_numbers, preamble)


def _pad_rows(
    rows: list[_Row], header: list[str] | None, column_count: int, last_filled_index: int
) -> None:
    """Pad each of `rows` to `column_count` cells, and reject truncated or overlong rows.

    `last_filled_index` is the last non-empty cell of the first row of numbers. Under a header, any
    row but the last may omit trailing cells.
    """
    cell_count = sum(len(cells) for _, cells in rows)
    if len(rows) * column_count > 1e6 + 10 * cell_count:  # Padding would exhaust the memory.
        raise InputError(f"most rows are truncated: the first has {column_count} cells")
    max_cell_count = max(column_count, len(header or ()))
    last_line_number, _ = rows[-1]
    for line_number, cells in rows:
        if len(cells) <= last_filled_index:
            if header is None or line_number == last_line_number:
                raise InputError(
                    f"line {line_number} is truncated: {len(cells)} of {column_count} cells"
                )
        elif any(cells[max_cell_count:]):
            raise InputError(
                f"line {line_number} has {len(cells)} cells, and the first row {column_count}"
            )
        cells += [""] * (column_count - len(cells))


def _split_rows(lines: list[str], separator: str) -> Iterator[_Row]:
    """Yield the non-empty rows of `lines`. A row with a quoted cell may span several lines."""
    next_index = 0
    for index, line in enumerate(lines):
        if index < next_index:
            continue
        if '"' in line:
            cells, next_index = _split_quoted_row(lines, index, separator)
        else:
            cells = _split_line(line, separator)
        if any(cells):
            yield index + 1, cells


def _split_line(line: str, separator: str) -> list[str]:
    return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]


def _split_quoted_row(lines: list[str], index: int, separator: str) -> tuple[list[str], int]:
    """Return the cells of the row that starts at `lines[index]`, and the next row's line index.

    A quoted cell may span lines, but never a row of data: its quote is then an ordinary character.
    """

    def split_without_quoting(line: str) -> list[str]:
        return [cell.strip('"') for cell in _split_line(line, separator)]

    literal_cells = split_without_quoting(lines[index])

    def iter_row_lines() -> Iterator[str]:
        for offset, line in enumerate(lines[index : index + _MAX_QUOTED_CELL_LINES]):
            is_later_data_row = offset > 0 and _is_data_row(split_without_quoting(line))
            if is_later_data_row and ('"' not in line or _is_data_row(literal_cells)):
                return
            yield (line.replace("\t", " ") if separator == " " else line) + "\n"

    reader = csv.reader(iter_row_lines(), delimiter=separator, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error:
        return literal_cells, index + 1
    next_index = index + reader.line_num
    is_unclosed = cells[-1].endswith("\n") and not lines[next_index - 1].startswith('"')
    if is_unclosed:
        return literal_cells, index + 1
    return [cell.strip() for cell in cells if cell or separator != " "], next_index


def _is_separator(separator: str, lines: list[str]) -> bool:
    """Return whether `separator` turns at least half of the first rows of `lines` into data."""
    rows = list(islice(_split_rows(lines, separator), _SEPARATOR_SAMPLE_SIZE))
    data_indices = [index for index, (_, cells) in enumerate(rows) if _is_data_row(cells)]
    return bool(data_indices) and 2 * len(data_indices) >= len(rows) - data_indices[0]


def _is_data_row(cells: list[str]) -> bool:
    """Return whether `cells` hold three numbers, or two and a timestamp."""
    number_count = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    has_values = number_count >= 3 or (number_count == 2 and any(map(is_timestamp, cells)))
    return has_values and not _is_comment(cells)


def _is_comment(cells: list[str]) -> bool:
    """Return whether the row is a `#` comment. One that starts with `#7` or `#DIV/0!` is data."""
    return cells[0].startswith("#") and (len(cells) < 4 or not cells[0][1:2].strip(" #"))


def _find_header(leading_rows: list[list[str]], column_count: int) -> tuple[list[str] | None, int]:
    """Find the header among `leading_rows`, which precede the first complete row of numbers.

    Returns:
        The column names, or None, and the index of the first row of the body.
    """
    for index in reversed(range(len(leading_rows))):
        names = _parse_column_names(leading_rows[index], column_count)
        if any(_X_COLUMN_NAME.search(name.lower()) for name in names):
            return names, index + 1
    body_start = len(leading_rows)
    for index, cells in enumerate(leading_rows):
        if _NUMBER.fullmatch(cells[0]) or is_timestamp(cells[0]):
            body_start = index
            break
    # Unknown names are still a header, so that the order of the columns is not guessed.
    names = leading_rows[body_start - 1] if body_start else [""]
    has_enough_names = sum(map(bool, names)) >= min(column_count, 4)
    if len(names) == column_count and has_enough_names and "#" not in names[0]:
        return names, body_start
    return None, body_start


def _parse_column_names(cells: list[str], column_count: int) -> list[str]:
    """Return `cells` as column names, without a comment mark."""
    names = cells[1:] if cells[0] == "#" else [cells[0].lstrip("# "), *cells[1:]]
    # Spaces may separate a comment's names in any table, and a name from its unit in some.
    if len(names) != column_count and (len(cells) == 1 or " " not in "".join(names)):
        words = _NAME_WITH_OPTIONAL_UNIT.findall(" ".join(names))
        if len(words) == column_count:
            return words
    return names


def _align_short_header(
    header: list[str], columns: list[tuple[str, ...]]
) -> tuple[list[str], list[tuple[str, ...]]]:
    """Match `columns` to a `header` that is one name short.

    Either a space separates a date from its time, or the first column holds R's row numbers.
    """
    for index in range(len(columns) - 1):
        if is_date(columns[index][0]) and is_timestamp(columns[index + 1][0]):
            timestamps = tuple(map(" ".join, zip(columns[index], columns[index + 1], strict=True)))
            return header, [*columns[:index], timestamps, *columns[index + 2 :]]
    has_row_numbers = all(cell == str(number) for number, cell in enumerate(columns[0], 1))
    if len(columns[0]) > 1 and has_row_numbers:
        return ["", *header], columns
    return header, columns


def _append_unit(name: str, unit: str) -> str:
    unit = unit.strip("()[]")
    return name if unit.lower() in MISSING_VALUES else f"{name} ({unit})"


def _parse_number(line_number: int, cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        if cell.lower() in MISSING_VALUES:
            return np.nan
        raise InputError(f"line {line_number}: {cell[:40]!r} is not a number") from None
