"""Formatting forecasts as CSV, with one row per person and step."""

import re
from functools import lru_cache

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.forecast import Forecast

_POINT_COLUMNS = ["x", "y", "cov_xx", "cov_xy", "cov_yy"]
_POINT_FORMAT = ",%.4f,%.4f,%.6g,%.6g,%.6g"
_MODE_COLUMNS = ["probability", *_POINT_COLUMNS]
FORECAST_COLUMNS = ["stamp", "id", "step", *_POINT_COLUMNS, "recording"]

_SPREADSHEET_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def format_csv_header(mode_count: int = 0) -> str:
    """Return the header line. The columns of `mode_count` modes come last, so no index moves."""
    mode_columns = [
        f"mode{number}_{name}" for number in range(1, mode_count + 1) for name in _MODE_COLUMNS
    ]
    return ",".join(FORECAST_COLUMNS + mode_columns) + "\n"


def format_csv_rows(forecast: Forecast, recording_name: str, mode_count: int = 0) -> str:
    """Return the lines of `forecast`. Step 0 is the position at the stamp, with zero covariance.

    Args:
        forecast: The forecast to format.
        recording_name: The value of the `recording` column.
        mode_count: The number of modes in the header. Those that the model lacks are left empty.
    """
    step_count = forecast.path.shape[1] + 1
    value_blocks = [_stack_point_values(forecast.position, forecast.path, forecast.covariance)]
    available_mode_count = 0
    if mode_count:
        reduced = forecast.with_modes(mode_count)
        covariances = reduced.mode_covariance
        available_mode_count = reduced.modes.shape[1]
        for mode in range(available_mode_count):
            probabilities = reduced.mode_probability[:, mode, None, None]
            value_blocks.append(probabilities.repeat(step_count, axis=1))
            value_blocks.append(
                _stack_point_values(forecast.position, reduced.modes[:, mode], covariances[:, mode])
            )
    mode_format = f",%.6g{_POINT_FORMAT}" * available_mode_count
    mode_format += "," * len(_MODE_COLUMNS) * (mode_count - available_mode_count)

    # One format string for the whole forecast is several times faster than one call per row.
    line_ending = f"{_POINT_FORMAT},{_escape_cell(recording_name)}{mode_format}\n"
    step_formats = ["", *(f",{step}{line_ending}" for step in range(step_count))]
    line_prefixes = (f"{forecast.stamp:.6f},{_escape_cell(name)}" for name in forecast.ids)
    template = "".join(prefix.join(step_formats) for prefix in line_prefixes)
    return template % tuple(np.concatenate(value_blocks, axis=2).ravel().tolist())


def _stack_point_values(position: Floats, path: Floats, covariance: Floats) -> Floats:
    """Return (N, T + 1, 5) values of _POINT_COLUMNS, with the (N, 2) `position` as step 0."""
    values = np.zeros((len(path), path.shape[1] + 1, len(_POINT_COLUMNS)))
    values[:, 0, :2] = position
    values[:, 1:, :2] = path
    values[:, 1:, 2:] = covariance[..., [0, 0, 1], [0, 1, 1]]
    return values


@lru_cache(maxsize=4096)
def _escape_cell(text: str) -> str:
    """Escape `text` for CSV and for a % template. An apostrophe disables a spreadsheet formula."""
    if _SPREADSHEET_FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
        text = "'" + text
    if re.search(r'[",;\t\r\n]', text):
        text = '"' + text.replace('"', '""') + '"'
    return text.replace("%", "%%")
