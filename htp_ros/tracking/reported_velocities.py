"""The velocities that upstream trackers report, and whether they agree with the positions."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from htp_ros.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_norm,
    mark_run_ends,
    mark_run_starts,
    to_complex,
)
from htp_ros.core.window import Window
from htp_ros.tracking.config import TrackerConfig, VelocityConfig
from htp_ros.tracking.history import History
from htp_ros.tracking.people import People
from htp_ros.tracking.row_buffer import Rows


class VelocityMonitor:
    """Passes on a reported velocity only if there is evidence that it is right.

    A track's first samples cannot show that their velocity is in the wrong frame or unit, but the
    sensor's longer tracks can. So a sensor is not trusted until those have agreed.
    """

    def __init__(self, config: TrackerConfig) -> None:
        self._scores: dict[str, float] = {}  # by sensor name; see `VelocityConfig`
        # (the stamp from which it applies, the trusted sensors), for each recent second.
        self._results: deque[tuple[float, frozenset[str]]] = deque(
            [(-math.inf, frozenset())], maxlen=math.ceil(config.max_query_age) + 2
        )

    def update(self, history: History, stamp: float, config: TrackerConfig) -> int:
        """Once a second, score the rows of `history` before `stamp` that can no longer change.

        Returns:
            The number of sensors that this call has found inconsistent.
        """
        second = math.floor(stamp)
        if second <= self._results[-1][0]:
            return 0
        limits = config.velocities
        end_stamp = second - config.max_reorder_delay
        rows = history.tracks.get_rows(end_stamp - limits.comparison_duration, end_stamp)
        keys, excess_errors = _compute_excess_errors(rows, limits)
        for key, excess_error in zip(keys.tolist(), excess_errors.tolist(), strict=True):
            sensor = history.registry.get_name(key).sensor
            score = limits.decay * self._scores.get(sensor, 0.0) + excess_error
            self._scores[sensor] = min(max(score, -limits.max_score), limits.max_score)
        trusted_sensors = frozenset(sensor for sensor, score in self._scores.items() if score < 0)
        self._results.append((second, trusted_sensors))
        return sum(score > limits.mismatch_score for score in self._scores.values())

    def attach_velocities(
        self,
        window: Window,
        people: People,
        person_indices: Ints,
        last_stamp: float,
        config: VelocityConfig,
    ) -> Window:
        """Return `window` with the velocity that came with each person's newest sample, or NaN.

        Args:
            window: The P people.
            people: Their N tracks.
            person_indices: (N,) each track's row in `window`, or -1.
            last_stamp: The stamp of the last message that `people` was made from.
            config: The tolerances.
        """
        trusted_sensors = next(
            (sensors for stamp, sensors in reversed(self._results) if stamp <= last_stamp),
            self._results[0][1],
        )
        rows = people.rows
        report_rows = people.active.last_report_rows
        # An outlier, a coasted position or another person's is not the track's newest sample.
        is_usable = to_complex(rows["position"])[report_rows] == to_complex(
            people.samples.last_positions
        )
        (tracks,) = (is_usable & rows["observed"][report_rows] & (person_indices >= 0)).nonzero()
        # Of several sensors' tracks of one person, the newest is assigned last.
        tracks = tracks[people.samples.end_times[tracks].argsort(kind="stable")]
        owners = person_indices[tracks]
        track_velocities = rows["velocity"][report_rows[tracks]]
        names = people.metadata.names
        is_trusted = np.array([names[track].sensor in trusted_sensors for track in tracks], bool)
        is_accepted = _check_velocities(window, owners, track_velocities, is_trusted, config)

        velocities = np.full((len(window), 2), np.nan)
        velocities[owners[is_accepted]] = track_velocities[is_accepted]
        return replace(window, reported_velocity=velocities)


def _compute_excess_errors(rows: Rows, config: VelocityConfig) -> tuple[Ints, Floats]:
    """Compare the mean reported velocity of each moving track in `rows` with its displacement.

    Returns:
        (K,) the tracks' keys, and (K,) their squared errors minus the squared tolerances.
    """
    order = (rows["observed"] & ~np.isnan(rows["velocity"][:, 0])).nonzero()[0]
    if not len(order):
        return order, np.empty(0)
    order = order[rows["key"][order].argsort(kind="stable")]
    keys = rows["key"][order]
    starts = mark_run_starts(keys).nonzero()[0]
    ends = mark_run_ends(keys).nonzero()[0]
    durations = rows["stamp"][order[ends]] - rows["stamp"][order[starts]]
    positions = to_complex(rows["position"])
    displacements = positions[order[ends]] - positions[order[starts]]
    fitted = displacements / np.maximum(durations, config.min_track_duration)
    reported = np.add.reduceat(to_complex(rows["velocity"])[order], starts) / (ends - starts + 1)
    tolerances = config.error_tolerance + config.relative_tolerance * abs(fitted)
    is_evidence = durations >= config.min_track_duration
    is_evidence &= np.maximum(abs(fitted), abs(reported)) >= config.min_speed
    return keys[starts[is_evidence]], (abs(reported - fitted) ** 2 - tolerances**2)[is_evidence]


def _check_velocities(
    window: Window, owners: Ints, velocities: Floats, is_trusted: Bools, config: VelocityConfig
) -> Bools:
    """Return (K,) whether each of (K, 2) `velocities` agrees with row `owners` of `window`.

    `is_trusted` (K,) is true where its sensor's velocities have agreed with the positions.
    """
    # Approximately the standard error of the slope of a line through evenly spaced samples. It is
    # unbounded for a single sample, which can neither contradict nor confirm a velocity.
    sample_counts = np.add.reduce(window.sample_count, axis=1)[owners]
    durations = window.observed_duration[owners]
    noise_stds = np.maximum(window.intra_slot_noise_std[owners], config.min_noise_std)
    standard_errors = noise_stds * np.sqrt(12 / (sample_counts + 3)) / (durations + 1e-6)
    tolerances = config.max_error * (durations > 0)
    tolerances += config.max_standard_errors * standard_errors * is_trusted
    return compute_norm(velocities - window.velocity[owners]) < tolerances
