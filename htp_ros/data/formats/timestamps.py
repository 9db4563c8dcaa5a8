"""Parsing of dates and times of day, as loggers and spreadsheets write them."""

import re
from collections.abc import Iterable
from datetime import date
from functools import lru_cache

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86400
_DATE_PATTERN = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
# Python 3.10's `fromisoformat` accepts neither Z nor nanoseconds.
_TIMESTAMP = re.compile(
    rf"(?:(?P<date>{_DATE_PATTERN})(?:T|_|,? +))?"
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d):(?P<second>[0-5]\d(?:[.,]\d+)?)"
    r" ?(?P<meridiem>[AP]M)? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<zone_sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)


def is_date(cell: str) -> bool:
    """Return whether `cell` is a date without a time."""
    return bool(re.fullmatch(_DATE_PATTERN, cell))


def is_timestamp(cell: str) -> bool:
    """Return whether `cell` is a time of day, with or without a date."""
    return bool(_TIMESTAMP.fullmatch(cell))


def parse_timestamps(cells: Iterable[tuple[int, str]]) -> tuple[Floats, str]:
    """Parse `cells`, which are pairs of line number and text.

    Returns:
        (M,) seconds and a description of the clock. That is Unix time if the dates are unambiguous,
        with UTC for a time without a zone, and otherwise the time since midnight.
    """
    first_line_by_date: dict[str | None, int] = {}
    parsed_cells = []
    for line_number, cell in cells:
        match = _TIMESTAMP.fullmatch(cell)
        if not match:
            raise InputError(
                f"line {line_number}: {cell[:40]!r} is not a time like 2026-03-05T12:00:00.1"
            )
        parsed_cells.append((_parse_date(match["date"]), _compute_time_of_day(match)))
        first_line_by_date.setdefault(match["date"], line_number)
    midnights, times = np.array(parsed_cells).T
    if not np.isnan(midnights).any():
        return midnights + times, "dates, as Unix time"
    if len(first_line_by_date) > 1:
        ambiguous_date = next(text for text in first_line_by_date if np.isnan(_parse_date(text)))
        raise InputError(
            f"line {first_line_by_date[ambiguous_date]}: the date {ambiguous_date or ''!r} is"
            " ambiguous; write it as 2026-03-05"
        )
    is_evening = times >= 21 * SECONDS_PER_HOUR
    is_morning = times < 3 * SECONDS_PER_HOUR
    if None in first_line_by_date and is_evening.any() and (is_evening | is_morning).all():
        times = times + SECONDS_PER_DAY * is_morning  # The recording crosses midnight.
    return times, "times of day, as seconds since midnight"


def _compute_time_of_day(match: re.Match[str]) -> float:
    """Return the seconds since midnight UTC of a match of _TIMESTAMP."""
    hour = int(match["hour"])
    if match["meridiem"]:
        hour = hour % 12 + 12 * (match["meridiem"].upper() == "PM")
    zone_offset = 0
    if match["zone_sign"]:
        zone_offset = SECONDS_PER_HOUR * int(match["zone_hours"])
        zone_offset += 60 * int(match["zone_minutes"] or "0")
        zone_offset *= -1 if match["zone_sign"] == "-" else 1
    seconds = float(match["second"].replace(",", "."))
    return SECONDS_PER_HOUR * hour + 60 * int(match["minute"]) + seconds - zone_offset


@lru_cache(maxsize=64)
def _parse_date(text: str | None) -> float:
    """Return the Unix time at which the date `text` begins; NaN if absent, invalid or ambiguous."""
    if text is None:
        return np.nan
    first, second, third = map(int, re.split(r"\D", text))
    if first > 999:
        year_month_day = (first, second, third)
    elif third > 999 and ("." in text or first > 12 or first == second):
        year_month_day = (third, second, first)
    elif third > 999 and second > 12:
        year_month_day = (third, first, second)
    else:
        return np.nan
    try:
        return float(SECONDS_PER_DAY * (date(*year_month_day) - date(1970, 1, 1)).days)
    except ValueError:
        return np.nan
