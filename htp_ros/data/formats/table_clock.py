"""The rate of a table's time or frame column, from its name, its values and `--fps`."""

import re
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.errors import InputError
from htp_ros.data.checks import compute_walking_speeds
from htp_ros.data.formats.delimited_text import Table
from htp_ros.data.formats.table_columns import TICKS_PER_SECOND, Column, get_unit_factor
from htp_ros.data.rows import MAX_PERIOD, estimate_period, validate_frame_rate

ETH_PERIOD = 0.4  # seconds between annotations in ETH and UCY: 10 frames, or 6 in obsmat
# Limits on the upper quartile of the walking speeds, in m/s, where the clock is only assumed.
MIN_WALKING_SPEED = 0.7
TYPICAL_WALKING_SPEED_RANGE = (1.1, 1.9)  # for a table with a header, which ETH/UCY's files lack
UNIX_TIME_RANGE = (9e8, 4.2e9)  # seconds; 1998 to 2103

_UNIT_NAME_BY_RATE = {1: "seconds", 1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}
_FRAME_RATE_COMMENT = re.compile(  # "framerate: 25" or "25 fps"
    r"\b(?:frame[ _]?rate|fps)[\s:=]*(-?\d+(?:[.,]\d+)?|nan)|(?<![\d.,])(\d+(?:[.,]\d+)?) ?fps\b",
    re.IGNORECASE,
)


class TrackRows(NamedTuple):
    """The M rows of a table that hold a person's position."""

    ticks: Floats  # (M,) the values of the time or frame column
    person_indices: Ints  # (M,)
    positions: Floats  # (M, 2) metres


def infer_time_rate(column: Column, rows: TrackRows, fps: float | None) -> tuple[float, str]:
    """Return the ticks per second of a column that is named as a time, and their description.

    Args:
        column: The time column.
        rows: The table's rows.
        fps: The value of `--fps`.
    """
    period = estimate_period(rows.ticks, rows.person_indices) or 0
    is_integral = not (rows.ticks % 1).any()
    if fps and column.unit not in TICKS_PER_SECOND and (is_integral or period > MAX_PERIOD):
        return fps, f"frames at {fps:g} a second"
    rate = get_unit_factor(column, TICKS_PER_SECOND, "--fps with its ticks per second")
    if not column.unit and len(rows.ticks):
        min_time, max_time = UNIX_TIME_RANGE
        for candidate_rate in _UNIT_NAME_BY_RATE:
            if min_time < rows.ticks[0] / candidate_rate < max_time:
                rate = candidate_rate
        speed = _estimate_walking_speed(rows, rate) if is_integral and rate == 1 else None
        if speed and speed < MIN_WALKING_SPEED / 2 and period <= MAX_PERIOD:
            raise InputError(
                f"{column.name} seems to count frames: as seconds, people walk at {speed:.2g} m/s;"
                " pass --fps (1 if it holds seconds)"
            )
    check_fps_consistency(rate, rows, fps)
    return rate, _UNIT_NAME_BY_RATE[rate]


def check_fps_consistency(stated_rate: float, rows: TrackRows, fps: float | None) -> None:
    """Raise InputError if `fps` matches neither `stated_rate` nor the rate of a person's `rows`."""
    if not fps or fps == stated_rate:
        return
    period = (estimate_period(rows.ticks, rows.person_indices) or 0) / stated_rate
    if period and abs(fps * period - 1) > 0.05:
        raise InputError(
            f"--fps {fps:g} contradicts its times, by which rows are {period:.3g} s apart; leave it"
            " out, or name a column that counts frames with --columns frame=NAME"
        )


def infer_frame_rate(table: Table, rows: TrackRows, fps: float | None) -> tuple[float, str]:
    """Return the ticks per second of a frame column, and their description.

    Args:
        table: The table, whose preamble may state the rate.
        rows: Its rows.
        fps: The value of `--fps`, which takes precedence.
    """
    if fps:
        return fps, f"frames at {fps:g} a second"
    if table.header is None and (rows.ticks % 1).any():
        return 1.0, "seconds"
    if match := _FRAME_RATE_COMMENT.search(table.preamble):
        stated_rate = float((match[1] or match[2]).replace(",", "."))
        rate = validate_frame_rate(stated_rate, "its frame rate")
        return rate, f"frames at {rate:g} a second, as it says"
    rate = _infer_eth_frame_rate(table, rows)
    return rate, f"frames at {rate:g} a second, as in ETH/UCY"


def _infer_eth_frame_rate(table: Table, rows: TrackRows) -> float:
    """Return ETH/UCY's frame rate if the frame step and the walking speed both agree with it."""
    advice = "pass --fps (1 if the column holds seconds)"
    frame_step = estimate_period(rows.ticks, rows.person_indices) or 10
    is_obsmat = frame_step == 6 and table.header is None and len(table.columns) >= 8
    if frame_step != 10 and not is_obsmat:
        raise InputError(
            f"the frame rate is unknown: a person's rows are {frame_step:g} frames apart, unlike"
            f" ETH/UCY's; {advice}"
        )
    rate = frame_step / ETH_PERIOD
    speed = _estimate_walking_speed(rows, rate)
    if table.header is None:
        is_plausible = speed is None or speed >= MIN_WALKING_SPEED
    else:
        min_speed, max_speed = TYPICAL_WALKING_SPEED_RANGE
        is_plausible = speed is not None and min_speed <= speed <= max_speed
    if not is_plausible:
        cause = f"people would walk at {speed:.2g} m/s" if speed else "no walker confirms it"
        raise InputError(f"the frame rate is unknown: at ETH/UCY's {rate:g}, {cause}; {advice}")
    return rate


def _estimate_walking_speed(rows: TrackRows, rate: float) -> float | None:
    """Return the upper quartile of the walkers' speeds in m/s at `rate` ticks a second, or None."""
    stamps = rows.ticks / rate
    order = np.lexsort((stamps, rows.person_indices))
    period = estimate_period(stamps, rows.person_indices) or 1.0
    speeds = compute_walking_speeds(
        stamps[order], rows.person_indices[order], rows.positions[order], period
    )
    speeds = speeds[speeds > 0.005]
    return float(np.quantile(speeds, 0.75)) if len(speeds) else None
