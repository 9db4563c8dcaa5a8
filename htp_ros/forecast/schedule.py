"""Decides when to forecast. The node and the commands share it, so their results agree."""

import math
from collections import deque
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from htp_ros.core.forecast import Forecast
from htp_ros.core.rate_limiter import RateLimiter
from htp_ros.core.recording import Message, Tracks
from htp_ros.forecast.forecaster import Forecaster
from htp_ros.tracking.config import STAMP_TOLERANCE

MAX_LATE_SKELETON_COUNT = 10  # consecutive late messages after which forecasts stop waiting
MAX_QUEUE_LENGTH = 1024  # stamps


class _PendingStamp(NamedTuple):
    stamp: float
    deadline: float  # steady-clock time at which the wait for its skeletons ends


class Schedule:
    """Feeds a forecaster, and selects the stamps to forecast.

    Call `add` for each message and then `poll`; call `poll` again when `deadline` passes. Every
    `now` is in seconds on any steady clock.

    Args:
        forecaster: Its settings give the rate limit and the wait for skeletons.
        stamps: If given, no other stamp is forecast.
    """

    def __init__(self, forecaster: Forecaster, stamps: Container[float] | None = None) -> None:
        self.forecaster = forecaster
        self._allowed_stamps = stamps
        self._reset()

    @property
    def deadline(self) -> float | None:
        """When the oldest pending forecast stops waiting for skeletons; None if none is pending."""
        return self._pending_forecasts[0].deadline if self._pending_forecasts else None

    def add(self, message: Message, now: float) -> bool:
        """Pass `message`, received at `now`, to the forecaster and return its `observe` result."""
        is_used = self.forecaster.observe(message)
        if self._reset_count != self.forecaster.reset_count:
            self._reset()
        if not isinstance(message, Tracks):
            self._record_skeletons(message.stamp, now)
        elif is_used and (self._allowed_stamps is None or message.stamp in self._allowed_stamps):
            self._schedule_forecast(message.stamp, now)
        return is_used

    def poll(self, now: float) -> Forecast | None:
        """Return the newest forecast that is due at `now`. Older ones are skipped."""
        if self._reset_count != self.forecaster.reset_count:
            self._reset()
        due_stamps = [stamp for stamp, deadline in self._pending_forecasts if deadline <= now]
        if not due_stamps:
            return None
        while self._pending_forecasts and self._pending_forecasts[0].stamp <= due_stamps[-1]:
            self._pending_forecasts.popleft()
        return self.forecaster.predict(due_stamps[-1])

    def _reset(self) -> None:
        self._reset_count = self.forecaster.reset_count
        self._rate_limiter = RateLimiter()
        self._last_scheduled_stamp = -math.inf
        self._pending_forecasts: deque[_PendingStamp] = deque(maxlen=MAX_QUEUE_LENGTH)
        # These stay after they are forecast, to measure whether their skeletons come too late.
        self._missing_skeletons: deque[_PendingStamp] = deque(maxlen=MAX_QUEUE_LENGTH)
        self._last_skeleton_stamp = -math.inf
        self._skeleton_timeout_stamp = -math.inf  # no skeletons are expected for later tracks
        self._late_skeleton_count = 0

    @property
    def _are_skeletons_always_late(self) -> bool:
        """If so, waiting for them would only add latency."""
        return self._late_skeleton_count >= MAX_LATE_SKELETON_COUNT

    def _schedule_forecast(self, stamp: float, now: float) -> None:
        """Queue a forecast at the track `stamp`, received at `now`, if `max_rate` allows it."""
        settings = self.forecaster.settings
        if stamp <= self._last_scheduled_stamp:
            return
        if not self._rate_limiter.try_acquire(stamp, settings.max_rate):
            return
        if self._last_scheduled_stamp == -math.inf:
            # The first tracks may have overtaken the first skeletons.
            initial_timeout_stamp = stamp + 2 * settings.skeleton_wait
            self._skeleton_timeout_stamp = max(self._skeleton_timeout_stamp, initial_timeout_stamp)
        self._last_scheduled_stamp = stamp

        deadline = -math.inf
        if self._last_skeleton_stamp + STAMP_TOLERANCE < stamp < self._skeleton_timeout_stamp:
            self._missing_skeletons.append(_PendingStamp(stamp, now + settings.skeleton_wait))
            if not self._are_skeletons_always_late:
                deadline = now + settings.skeleton_wait
        else:
            self._late_skeleton_count = 0
        self._pending_forecasts.append(_PendingStamp(stamp, deadline))

    def _record_skeletons(self, stamp: float, now: float) -> None:
        """Release the forecasts that wait for the skeletons at `stamp`, received at `now`."""
        self._last_skeleton_stamp = stamp
        self._skeleton_timeout_stamp = stamp + self.forecaster.settings.stale_after
        max_covered_stamp = stamp + STAMP_TOLERANCE
        deadline = None
        while self._missing_skeletons and self._missing_skeletons[0].stamp <= max_covered_stamp:
            deadline = self._missing_skeletons.popleft().deadline
        if deadline is not None:
            self._late_skeleton_count = self._late_skeleton_count + 1 if now > deadline else 0
        for index, pending in enumerate(list(self._pending_forecasts)):
            if pending.stamp <= max_covered_stamp or self._are_skeletons_always_late:
                self._pending_forecasts[index] = _PendingStamp(pending.stamp, -math.inf)


def replay_messages(
    forecaster: Forecaster, messages: Iterable[Message], stamps: Container[float] | None = None
) -> Iterator[Forecast]:
    """Yield the forecasts that a node would publish if it were never overloaded.

    Args:
        forecaster: Receives the messages.
        messages: In order of arrival.
        stamps: If given, no other stamp is forecast.
    """
    schedule = Schedule(forecaster, stamps)

    def poll_deadlines_until(now: float) -> Iterator[Forecast]:
        while (deadline := schedule.deadline) is not None and deadline <= now:
            if (forecast := schedule.poll(deadline)) is not None:
                yield forecast

    for message in messages:
        now = message.receive_time
        yield from poll_deadlines_until(now)
        schedule.add(message, now)
        if (forecast := schedule.poll(now)) is not None:
            yield forecast
    yield from poll_deadlines_until(math.inf)
