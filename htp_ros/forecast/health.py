"""Decides whether a forecast is OK, DEGRADED or STALE, for the node, the commands and Python."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError
from htp_ros.core.forecast import Forecast
from htp_ros.core.limits import MAX_SENSORS
from htp_ros.core.rate_limiter import compute_period
from htp_ros.core.time_reset import DEFAULT_SENSOR_TIMEOUT, ResetKind, TimeReset


class HealthLevel(IntEnum):
    """The values of `Predictions.status`."""

    OK = 0
    DEGRADED = 1
    STALE = 2


class Health(NamedTuple):
    """The result of `HealthMonitor.evaluate`."""

    level: HealthLevel
    timed_out_sensors: list[str]  # sorted


@dataclass(frozen=True)
class HealthConfig:
    """Times are in seconds."""

    stale_after: float = DEFAULT_SENSOR_TIMEOUT  # the timeout of each sensor, and of all input
    max_rate: float = 10.0  # Hz, of forecasts; 0 for no limit
    # How long a dropped person degrades the status: until the next forecast at 10 Hz.
    drop_hold_duration: float = 0.09
    stale_report_period: float = 1.0
    stale_std_rate: float = 0.5  # m/s at which a stale forecast's standard deviation grows
    # Metres. With an unbounded covariance, the collision probability tends to 0 everywhere.
    max_stale_std: float = 1.0


class HealthMonitor:
    """Tracks sensor timeouts and dropped people.

    Stamps alone cannot show that all input has stopped. A live caller therefore also reports
    receive times, from `start_watchdog` on; every `now` is in seconds on its steady clock.

    Attributes:
        config: May be replaced between calls.
    """

    def __init__(self, config: HealthConfig | None = None) -> None:
        self.config = config or HealthConfig()
        self._expected_sensors: list[str] = []
        self._last_stamps: dict[str, float | None] = {}  # newest accepted stamp by sensor
        self.reset(TimeReset(ResetKind.FULL))
        self.start_watchdog(-math.inf)

    def reset(self, time_reset: TimeReset) -> None:
        """Clear the stamps that `time_reset` invalidates."""
        if time_reset.kind is ResetKind.ROLLBACK:
            return
        # Within one recording the names stay, so that a sensor that has died is still reported.
        is_new_recording = time_reset.kind in (ResetKind.END_OF_RECORDING, ResetKind.FULL)
        sensors = self._expected_sensors if is_new_recording else self._last_stamps
        self._last_stamps = dict.fromkeys(sensors)
        self._first_stamp = math.inf
        self._dropping_sensors: set[str] = set()  # their latest message has a dropped person
        self._last_drop_stamp = -math.inf
        self._last_health = Health(HealthLevel.STALE, [])

    def expect_sensors(self, sensors: Iterable[str]) -> None:
        """Register `sensors` for this recording and all later ones."""
        expected_sensors = list(sensors)
        for sensor in expected_sensors:
            self.register_sensor(sensor)
        self._expected_sensors = expected_sensors

    def register_sensor(self, sensor: str) -> None:
        """Report `sensor` as timed out unless it publishes. Raises past MAX_SENSORS names."""
        if sensor in self._last_stamps:
            return
        if len(self._last_stamps) >= MAX_SENSORS:
            raise InputError(
                f"sensor {sensor!r} exceeds the limit of {MAX_SENSORS} sensors; "
                "each sensor must keep one name"
            )
        self._last_stamps[sensor] = None

    def record_accepted_stamp(self, sensor: str, stamp: float, newest_stamp: float) -> None:
        """Record an accepted `stamp` of `sensor`; `newest_stamp` is the newest of all sensors."""
        last_stamp = self._last_stamps.get(sensor)
        if last_stamp is not None:
            # `last_stamp` exceeds `newest_stamp` after a rollback.
            stamp = min(max(last_stamp, stamp), newest_stamp)
        self._last_stamps[sensor] = stamp
        self._first_stamp = min(self._first_stamp, stamp)

    def record_message(self, sensor: str, newest_stamp: float, has_dropped_people: bool) -> None:
        """Record whether the latest tracks message of `sensor` lost a person, at `newest_stamp`."""
        if has_dropped_people:
            self._dropping_sensors.add(sensor)
            self.record_dropped_people(newest_stamp)
        else:
            self._dropping_sensors.discard(sensor)

    def record_dropped_people(self, stamp: float) -> None:
        """Record that a person whom a sensor listed is missing from the forecast at `stamp`."""
        self._last_drop_stamp = stamp

    def evaluate(
        self, stamp: float, input_age: float, is_forecast_degraded: bool = False
    ) -> Health:
        """Return the health at `stamp`.

        Args:
            stamp: Of the forecast, or the newest accepted stamp.
            input_age: Seconds from the last accepted tracks to `stamp`; inf if there are none.
            is_forecast_degraded: Whether the tracker or the model may have misplaced a person.
        """
        min_stamp = stamp - self.config.stale_after
        timed_out_sensors = [
            sensor
            for sensor, last_stamp in self._last_stamps.items()
            if (self._first_stamp if last_stamp is None else last_stamp) < min_stamp
        ]
        timed_out_sensors.sort()
        is_drop_recent = abs(stamp - self._last_drop_stamp) < self.config.drop_hold_duration
        if self.is_stale(input_age):
            level = HealthLevel.STALE
        elif is_forecast_degraded or timed_out_sensors or self._dropping_sensors or is_drop_recent:
            level = HealthLevel.DEGRADED
        else:
            level = HealthLevel.OK
        self._last_health = Health(level, timed_out_sensors)
        return self._last_health

    def is_stale(self, input_age: float) -> bool:
        """Return whether tracks that are `input_age` seconds old have timed out."""
        return input_age > self.config.stale_after

    def apply_input_age(
        self, forecast: Forecast, input_age: float, max_extrapolation: float
    ) -> Forecast:
        """Return `forecast` with `stale` set and its covariance inflated if its input is old.

        Args:
            forecast: At any stamp.
            input_age: Seconds from the last accepted tracks to that stamp.
            max_extrapolation: Seconds after those tracks at which the tracker stops advancing
                people. From then on the covariance grows even if `stale_after` is longer.
        """
        growth_duration = input_age - min(self.config.stale_after, max_extrapolation)
        if growth_duration <= 0:
            return forecast
        return replace(
            forecast,
            stale=self.is_stale(input_age),
            covariance=self._inflate_covariance(forecast.covariance, growth_duration),
            since_seen=forecast.since_seen + max(input_age - max_extrapolation, 0.0),
        )

    def _inflate_covariance(self, covariance: Floats, duration: float) -> Floats:
        """Add to the (..., 2, 2) `covariance` the drift of `duration` seconds without input."""
        added_std = min(self.config.stale_std_rate * duration, self.config.max_stale_std)
        return covariance + added_std**2 * np.eye(2)

    def start_watchdog(self, now: float, sensors: Iterable[str] = ()) -> None:
        """Time out `sensors` by receive time from `now` on. STALE is due until a forecast."""
        self._watchdog_start_time = now
        self._receive_times = dict.fromkeys(sensors, now)  # of the latest accepted tracks
        self._last_input_time = -math.inf  # when a message last advanced the newest stamp
        self._last_forecast_time = -math.inf
        self._has_dropped_message = False  # since the last forecast
        self._first_stale_report_time: float | None = None  # None after a forecast
        self._last_stale_report_time = -math.inf

    @property
    def stale_deadline(self) -> float:
        """The steady-clock time at which a STALE report is next due."""
        config = self.config
        if self._first_stale_report_time is not None:
            return self._last_stale_report_time + config.stale_report_period
        # Input that leads to no forecast, because of a low max_rate or a failing model, leaves
        # subscribers with an old forecast just as missing input does.
        forecast_period = min(compute_period(config.max_rate), config.stale_after)
        last_update_time = min(self._last_input_time, self._last_forecast_time + forecast_period)
        return max(last_update_time + config.stale_after, self._watchdog_start_time)

    def record_receive_time(self, sensor: str, now: float, has_advanced_time: bool) -> None:
        """Record accepted tracks of `sensor`, and whether they changed the newest stamp."""
        self._receive_times[sensor] = now
        if has_advanced_time:
            self._last_input_time = now

    def record_dropped_message(self) -> None:
        """Record that a tracks message was dropped before it reached the forecaster."""
        self._has_dropped_message = True

    def get_timed_out_sensors(self, now: float) -> set[str]:
        """Return the sensors that have timed out, by receive time or at the last `evaluate`."""
        timed_out_sensors = set(self._last_health.timed_out_sensors)
        if len(self._receive_times) > 1:  # The timeout of a single sensor is STALE itself.
            for sensor, receive_time in self._receive_times.items():
                if self.is_stale(now - receive_time):
                    timed_out_sensors.add(sensor)
        return timed_out_sensors

    def record_forecast_report(self, now: float) -> HealthLevel:
        """Record that the forecast last evaluated is published at `now`, and return its level."""
        level = self._last_health.level
        if self._has_dropped_message or self.get_timed_out_sensors(now):
            level = max(level, HealthLevel.DEGRADED)
        if self.is_stale(now - self._last_input_time):
            # The forecast itself outlasted the timeout, and newer input may be in the queue.
            self._last_input_time = now
        self._last_forecast_time = now
        self._has_dropped_message = False
        self._first_stale_report_time = None
        return level

    def record_stale_report(self, now: float, forecast: Forecast | None) -> Forecast | None:
        """Record a STALE report at `now`, and return what it holds.

        That is `forecast`, the last one published, aged by the time since STALE began.
        """
        if self._first_stale_report_time is None:
            self._first_stale_report_time = now
        self._last_stale_report_time = now
        if forecast is None:
            return None
        stale_duration = now - self._first_stale_report_time
        return replace(
            forecast,
            stale=True,
            covariance=self._inflate_covariance(forecast.covariance, stale_duration),
            since_seen=forecast.since_seen + stale_duration,
        )
