"""Serialises `Predictions` directly from the forecast's arrays, in the field order of msg/.

rclpy's serialiser needs about 30 Python objects per person, which costs a tenth of the cycle.
"""

import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from std_msgs.msg import Header

from htp_ros.core.arrays import Ints
from htp_ros.core.forecast import Forecast
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.ros.messages.cdr import (
    ENCAPSULATION_HEADER,
    make_padding,
    serialize_header,
    serialize_string,
)


class _PersonLayout(NamedTuple):
    """A `PersonPrediction` after its id, as 4-byte words that start on an 8-byte boundary."""

    template: Ints  # uint32: zero except for the sequence lengths; padded to an even word count
    word_count: int  # without that padding
    float64_indices: Ints  # of each float64 field, in a float64 view of the words
    float32_indices: Ints  # of each float32 field of the paths, in a float32 view of the words


def serialize_predictions(
    header: Header, status: int, step: float, forecast: Forecast | None
) -> bytes:
    """Return a serialised `Predictions`, which an rclpy publisher accepts as it is.

    Args:
        header: The stamp and frame of the forecast.
        status: `Predictions.OK`, `DEGRADED` or `STALE`.
        step: Seconds between the points of a path.
        forecast: The people, with the modes to publish. None gives an empty list.
    """
    person_ids = forecast.ids if forecast else []
    step_sec, step_nanosec = divmod(round(step * NANOSECONDS_PER_SECOND), NANOSECONDS_PER_SECOND)
    data = bytearray(serialize_header(header, trailing_bytes=bytes([status])))
    data += struct.pack("<iII", step_sec, step_nanosec, len(person_ids))
    if forecast and person_ids:
        for person_id, words in zip(person_ids, _pack_persons(forecast), strict=True):
            data += serialize_string(person_id)
            data += make_padding(len(data), 8) + words.tobytes()
    return ENCAPSULATION_HEADER + data


def _pack_persons(forecast: Forecast) -> Ints:
    """Return (N, word_count) uint32: each person's `PersonPrediction` after its id."""
    person_count, mode_count, step_count = forecast.modes.shape[:3]
    layout = _compute_person_layout(step_count, mode_count)
    # Along axis 1, the best path comes first and the modes follow, as in the message.
    paths = np.concatenate([forecast.path[:, None], forecast.modes], axis=1)
    covariances = np.concatenate([forecast.covariance[:, None], forecast.mode_covariance], axis=1)

    position_and_velocity = np.zeros((person_count, 6))  # Both have z = 0.
    position_and_velocity[:, :2] = forecast.position
    position_and_velocity[:, 3:5] = forecast.velocity
    path_coordinates = paths.swapaxes(2, 3).reshape(person_count, -1)  # all x, then all y, per path
    float64_values = np.hstack([position_and_velocity, path_coordinates])

    # Per path: probability (1 for the best path), cov_xx, cov_xy and cov_yy.
    float32_values = np.ones((person_count, 1 + mode_count, 1 + 3 * step_count))
    float32_values[:, 1:, 0] = forecast.mode_probability
    float32_values[..., 1:] = np.concatenate(
        [covariances[..., 0, 0], covariances[..., 0, 1], covariances[..., 1, 1]], axis=2
    )

    words = np.tile(layout.template, (person_count, 1))
    words.view("<f8")[:, layout.float64_indices] = float64_values
    words.view("<f4")[:, layout.float32_indices] = float32_values.reshape(person_count, -1)
    words = words[:, : layout.word_count]
    words[:, -3].view("<f4")[:] = forecast.since_seen
    words[:, -2] = forecast.frames_observed  # one byte, and three of padding
    words[:, -1].view("<f4")[:] = forecast.visible_joint_fraction
    return words


@lru_cache(maxsize=8)
def _compute_person_layout(step_count: int, mode_count: int) -> _PersonLayout:
    """Return the layout for a best path and `mode_count` modes, each of `step_count` points."""
    words: list[int] = []
    float64_indices: list[int] = []
    float32_indices: list[int] = []

    def append_float64(count: int) -> None:
        words.extend([0] * (len(words) % 2))  # 8-byte alignment
        first_index = len(words) // 2
        float64_indices.extend(range(first_index, first_index + count))
        words.extend([0] * 2 * count)

    def append_float32(count: int) -> None:
        float32_indices.extend(range(len(words), len(words) + count))
        words.extend([0] * count)

    def append_path() -> None:
        append_float32(1)  # probability
        for _sequence in ("x", "y"):
            words.append(step_count)
            append_float64(step_count)
        for _sequence in ("cov_xx", "cov_xy", "cov_yy"):
            words.append(step_count)
            append_float32(step_count)

    append_float64(6)  # position and velocity
    append_path()  # best
    words.append(mode_count)
    for _ in range(mode_count):
        append_path()
    words.extend([0, 0, 0])  # since_seen, frames_observed and visible_joint_fraction
    template = np.array(words + [0] * (len(words) % 2), "<u4")
    return _PersonLayout(template, len(words), np.array(float64_indices), np.array(float32_indices))
