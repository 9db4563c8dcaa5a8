"""The reports that the node publishes, on a simulated steady clock."""

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.forecast import Forecaster, Settings
from htp_ros.forecast.health import HealthLevel
from htp_ros.sources.pipeline import Pipeline
from htp_ros.sources.settings import SensorSettings

ROS_TIME_OFFSET = 1000.0  # s from the steady clock to the ROS clock
SENSORS = {"camera": SensorSettings(topic="/camera"), "lidar": SensorSettings(topic="/lidar")}


class PipelineDriver:
    """Calls a pipeline as the node does, and collects its reports with their times."""

    def __init__(self, factory, transformer, settings):
        self.pipeline = Pipeline(Forecaster(ConstantVelocity(), settings), transformer, 0.0)
        self.reports = []
        self._factory = factory
        self._now = 0.0

    def run_until(self, now):
        while (deadline := max(self.pipeline.deadline, self._now)) <= now:
            self._now = deadline
            if report := self.pipeline.poll(deadline):
                self.reports.append((deadline, report))
        self._now = now

    def send_person(self, now, topic_index=0, clock_offset=0.0, frame="odom"):
        """Send one person, whose id is `topic_index`, with a latency of 10 ms."""
        self.run_until(now)
        topic = self.pipeline.input_transformer.topics[topic_index]
        ros_time = ROS_TIME_OFFSET + now
        people = {topic_index: (1.0, 5.0 * topic_index, 0.0)}
        fields = self._factory.make_fields("htp", people, ros_time - 0.01 + clock_offset, frame)
        message = self._factory.make_message(topic.message_type, fields)
        self.pipeline.add_message(topic, message, now, ros_time)
        self.run_until(now)

    def get_stale_times(self):
        """Return the times of the STALE reports, except for the one at start-up."""
        return [now for now, report in self.reports[1:] if report.health is HealthLevel.STALE]


@pytest.fixture
def make_driver(factory, make_transformer):
    return lambda sensors=None, **settings: PipelineDriver(
        factory, make_transformer(sensors=sensors), Settings(skeleton_wait=0.0, **settings)
    )


@pytest.mark.parametrize("stale_after", [0.5, 1.5, 6.0])
def test_stale_starts_after_the_timeout_and_its_covariance_grows(make_driver, stale_after):
    driver = make_driver(stale_after=stale_after)
    for now in np.arange(11) / 10:
        driver.send_person(now)
    _, last_report = driver.reports[-1]
    driver.run_until(1 + stale_after + 3.5)
    assert driver.get_stale_times() == pytest.approx(1 + stale_after + np.arange(4))
    for (_, report), added_std in zip(driver.reports[-4:], [0, 0.5, 1, 1], strict=True):
        assert report.stamp_ns == last_report.stamp_ns
        expected_covariance = last_report.forecast.covariance + added_std**2 * np.eye(2)
        np.testing.assert_allclose(report.forecast.covariance, expected_covariance)


@pytest.mark.parametrize("max_rate", [5e-324, 1e-3, 0.1])
def test_low_max_rate_does_not_suppress_stale(make_driver, max_rate):
    driver = make_driver(max_rate=max_rate)
    for now in np.arange(65) / 10:
        driver.send_person(now)
    assert driver.get_stale_times() == pytest.approx([3, 4, 5, 6])


@pytest.mark.parametrize("max_rate", [0, 0.5, 1, 10])
def test_continuous_input_is_not_stale_at_ordinary_rates(make_driver, max_rate):
    driver = make_driver(max_rate=max_rate)
    for now in np.arange(65) / 10:
        driver.send_person(now)
    assert driver.get_stale_times() == []


@pytest.mark.parametrize("stale_after", [0.5, 4.0])
def test_sensor_times_out_unless_its_tracks_are_usable(make_driver, stale_after):
    driver = make_driver(SENSORS, stale_after=stale_after)
    pipeline = driver.pipeline
    driver.send_person(0.0)
    assert pipeline.get_timed_out_sensors(0.9 * stale_after) == set()
    now = 1.1 * stale_after
    driver.send_person(now - 0.01, topic_index=1, frame="")
    driver.send_person(now)
    assert pipeline.get_timed_out_sensors(now) == {"lidar"}
    assert pipeline.last_report.health is HealthLevel.DEGRADED
    assert pipeline.input_transformer.rejections.details["empty frame"].startswith("lidar: ")
    driver.send_person(2 * now, topic_index=1)
    assert pipeline.get_timed_out_sensors(2 * now) == {"camera"}


def test_dropped_message_degrades_only_the_next_report(make_driver):
    driver = make_driver()
    driver.send_person(0.0, frame="")
    driver.send_person(0.1)
    driver.send_person(0.2)
    assert [report.health.name for _, report in driver.reports] == ["STALE", "DEGRADED", "OK"]


@pytest.mark.parametrize("clock_offset", [-990, -3, 3, 3600])
def test_ros_clock_identifies_the_wrong_sensor_even_if_it_publishes_first(
    make_driver, clock_offset
):
    driver = make_driver(SENSORS)
    for frame in range(120):
        driver.send_person(frame / 30, topic_index=0, clock_offset=clock_offset)
        if frame >= 30 and frame % 3 == 0:
            driver.send_person(frame / 30, topic_index=1)
    reports = [report for now, report in driver.reports if now > 1.15]
    assert [report.forecast.ids.count("1") for report in reports] == [1] * 28
    assert {report.health for report in reports} == {HealthLevel.DEGRADED}
    assert driver.pipeline.get_timed_out_sensors(4.0) == {"camera"}
