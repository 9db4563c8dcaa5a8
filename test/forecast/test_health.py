"""`HealthMonitor` alone."""

import math

import pytest

from htp_ros.core.limits import MAX_SENSORS
from htp_ros.core.time_reset import ResetKind, TimeReset
from htp_ros.forecast.health import HealthConfig, HealthLevel, HealthMonitor


def record_stamp(monitor, sensor, stamp, has_dropped_people=False):
    monitor.register_sensor(sensor)
    monitor.record_accepted_stamp(sensor, stamp, stamp)
    monitor.record_message(sensor, stamp, has_dropped_people)


@pytest.mark.parametrize(
    ("input_age", "is_forecast_degraded", "expected_level"),
    [
        (0.0, False, HealthLevel.OK),
        (2.0, False, HealthLevel.OK),
        (0.0, True, HealthLevel.DEGRADED),
        (2.1, False, HealthLevel.STALE),
        (math.inf, True, HealthLevel.STALE),
    ],
)
def test_level_follows_input_age_and_forecast(input_age, is_forecast_degraded, expected_level):
    monitor = HealthMonitor(HealthConfig(stale_after=2.0))
    assert monitor.evaluate(10.0, input_age, is_forecast_degraded).level is expected_level


def test_dropped_person_degrades_until_that_sensor_sends_a_valid_message():
    monitor = HealthMonitor()
    record_stamp(monitor, "rear", 0.0, has_dropped_people=True)
    record_stamp(monitor, "front", 0.5)
    assert monitor.evaluate(0.5, 0.0).level is HealthLevel.DEGRADED
    record_stamp(monitor, "rear", 0.6)
    assert monitor.evaluate(0.6, 0.0).level is HealthLevel.OK


def test_person_dropped_between_two_forecasts_degrades_the_second():
    monitor = HealthMonitor()
    record_stamp(monitor, "", 0.03, has_dropped_people=True)
    record_stamp(monitor, "", 0.1)
    assert monitor.evaluate(0.1, 0.0).level is HealthLevel.DEGRADED
    assert monitor.evaluate(0.2, 0.0).level is HealthLevel.OK


@pytest.mark.parametrize("kind", ResetKind)
def test_unexpected_sensor_is_unregistered_only_for_a_new_recording(kind):
    monitor = HealthMonitor()
    monitor.expect_sensors(["expected"])
    record_stamp(monitor, "stopped", 0.0)
    monitor.reset(TimeReset(kind, 0.0))
    record_stamp(monitor, "running", 1.0)
    record_stamp(monitor, "running", 3.0)
    is_new_recording = kind in (ResetKind.END_OF_RECORDING, ResetKind.FULL)
    expected_sensors = ["expected"] if is_new_recording else ["expected", "stopped"]
    assert monitor.evaluate(3.0, 0.0).timed_out_sensors == expected_sensors


def test_sensor_count_is_limited():
    monitor = HealthMonitor()
    monitor.expect_sensors(map(str, range(MAX_SENSORS)))
    with pytest.raises(ValueError, match=f"'extra' exceeds the limit of {MAX_SENSORS} sensors"):
        monitor.register_sensor("extra")


def test_watchdog_deadline_follows_input_and_a_replaced_timeout():
    monitor = HealthMonitor()
    monitor.start_watchdog(100.0)
    assert monitor.stale_deadline == 100.0
    monitor.record_stale_report(100.0, None)
    assert monitor.stale_deadline == 101.0
    monitor.record_receive_time("", 100.2, has_advanced_time=True)
    monitor.record_forecast_report(100.25)
    monitor.record_receive_time("", 101.0, has_advanced_time=False)
    assert monitor.stale_deadline == pytest.approx(101.7)
    monitor.config = HealthConfig(stale_after=10.0)
    assert monitor.stale_deadline == pytest.approx(110.2)
