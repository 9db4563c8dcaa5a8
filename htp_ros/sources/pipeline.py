"""Turns source messages into the reports that the node publishes. Imports no ROS."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import Any

from htp_ros.core.forecast import Forecast
from htp_ros.core.recording import Tracks
from htp_ros.core.rejections import RejectionReason
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND, get_stamp_ns
from htp_ros.forecast.forecaster import Forecaster
from htp_ros.forecast.health import HealthLevel
from htp_ros.forecast.schedule import Schedule
from htp_ros.sources.adapters import SourceTopic
from htp_ros.sources.input_transformer import InputEvent, InputTransformer
from htp_ros.sources.tf_jumps import FrameJump

MAX_RECEIPT_COUNT = 2048  # tracks messages whose exact stamp and receive time are kept


@dataclass(frozen=True)
class ForecastReport:
    """The content of one `Predictions` message. A stale one repeats the last forecast, if any."""

    health: HealthLevel
    forecast: Forecast | None
    stamp_ns: int  # exactly as in the input's header
    receive_time: float  # of those tracks, on the steady clock


class Pipeline:
    """Connects the input transformer, the schedule and the forecaster's health monitor.

    Call `poll` whenever `deadline` has passed. Every `now` is in seconds on any steady clock.

    Attributes:
        last_report: The latest result of `poll` or `make_stale_report`.
        clock_offsets: By sensor, the seconds from its latest stamp to that message's reception.
    """

    def __init__(
        self, forecaster: Forecaster, input_transformer: InputTransformer, now: float
    ) -> None:
        self.forecaster = forecaster
        self.input_transformer = input_transformer
        self.last_report = ForecastReport(HealthLevel.STALE, None, 0, now)
        self.clock_offsets: dict[str, float] = {}
        self._schedule = Schedule(forecaster)
        self._health_monitor = forecaster.health_monitor
        sensors = [topic.sensor for topic in input_transformer.topics]
        self._health_monitor.start_watchdog(now, sensors)
        self._last_forecast: Forecast | None = None
        # By stamp in seconds: the stamp in nanoseconds, and the receive time.
        self._receipts: OrderedDict[float, tuple[int, float]] = OrderedDict()
        self._dropped_message_count = input_transformer.dropped_message_count

    @property
    def deadline(self) -> float:
        """When `poll` next has something to do."""
        deadlines = (
            self._health_monitor.stale_deadline,
            self.input_transformer.deadline,
            self._schedule.deadline,
        )
        return min(deadline for deadline in deadlines if deadline is not None)

    def get_timed_out_sensors(self, now: float) -> set[str]:
        """Return those of several sensors that give no usable tracks at `now`."""
        return self._health_monitor.get_timed_out_sensors(now)

    def notify_clock_jump(self, is_backward: bool, ros_time: float) -> None:
        """Handle a jump of /clock to `ros_time` seconds; `is_backward` as when a bag loops."""
        self.forecaster.notify_clock_jump(is_backward, ros_time)
        if is_backward:
            self.input_transformer.reset()

    def add_message(self, topic: SourceTopic, message: Any, now: float, ros_time: float) -> None:
        """Process a ROS message.

        Args:
            topic: One of the input transformer's topics.
            message: Of that topic's type.
            now: Its receive time on the steady clock.
            ros_time: Its receive time in seconds on the clock of the stamps.
        """
        if not topic.is_optional and hasattr(message, "header"):
            stamp_ns = get_stamp_ns(message.header)
            stamp = stamp_ns / NANOSECONDS_PER_SECOND
            if stamp_ns:
                self.clock_offsets[topic.sensor] = ros_time - stamp
            # Seconds in a float lose the last digits, and subscribers match stamps exactly.
            self._receipts[stamp] = (stamp_ns, now)
            if len(self._receipts) > MAX_RECEIPT_COUNT:
                self._receipts.popitem(last=False)
        self._apply_events(self.input_transformer.add_message(topic, message, now, ros_time), now)

    def retry_pending_messages(self, now: float) -> None:
        """Process the pending messages whose transforms have arrived by `now`."""
        self._apply_events(self.input_transformer.poll(now), now)

    def poll(self, now: float) -> ForecastReport | None:
        """Return the report to publish at `now`, if one is due."""
        self.retry_pending_messages(now)
        forecast = self._schedule.poll(now)
        if forecast is None:
            is_stale_due = self._health_monitor.stale_deadline <= now
            return self.make_stale_report(now) if is_stale_due else None
        default_receipt = (round(forecast.stamp * NANOSECONDS_PER_SECOND), now)
        stamp_ns, receive_time = self._receipts.get(forecast.stamp, default_receipt)
        health = self._health_monitor.record_forecast_report(now)
        self._last_forecast = forecast
        self.last_report = ForecastReport(health, forecast, stamp_ns, receive_time)
        return self.last_report

    def make_stale_report(self, now: float) -> ForecastReport:
        """Return the last people as STALE, with the covariance that they have at `now`."""
        forecast = self._health_monitor.record_stale_report(now, self._last_forecast)
        self.last_report = replace(self.last_report, health=HealthLevel.STALE, forecast=forecast)
        return self.last_report

    def _apply_events(self, events: list[InputEvent], now: float) -> None:
        if self.input_transformer.dropped_message_count > self._dropped_message_count:
            self._dropped_message_count = self.input_transformer.dropped_message_count
            self._health_monitor.record_dropped_message()
        for event in events:
            if isinstance(event, FrameJump):
                self.forecaster.status.rejections.add(RejectionReason.FRAME_JUMP)
                self.forecaster.restart()
                continue
            previous_stamp = self.forecaster.newest_stamp
            is_used = self._schedule.add(event, now)
            if is_used and isinstance(event, Tracks):
                has_advanced_time = self.forecaster.newest_stamp != previous_stamp
                self._health_monitor.record_receive_time(event.sensor, now, has_advanced_time)
