"""Decides, sensor by sensor, which stamps are accepted and when time has jumped.

All sensors share one timeline, which ends at the newest accepted track stamp. A message near that
stamp is accepted. Any other is pending until one of two things happens:

- A message is accepted on the timeline. The pending messages are then rejected.
- A second message confirms the new time, and no active sensor with a better claim remains on the
  timeline. The timeline then moves to the pending messages.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from htp_ros.core.recording import Message, Skeletons, Tracks
from htp_ros.core.rejections import Rejection, RejectionReason
from htp_ros.core.time_reset import (
    DEFAULT_SENSOR_TIMEOUT,
    MAX_FORWARD_STEP,
    MAX_REORDER_DELAY,
    ResetKind,
    TimeReset,
)
from htp_ros.core.window import Timing
from htp_ros.forecast.covered_spans import CoveredSpans
from htp_ros.forecast.sensor_clock import SensorClock, has_priority

# Seconds after a backward /clock jump in which messages from before the jump may still arrive.
IN_FLIGHT_DURATION = 0.5


@dataclass(frozen=True)
class StampFilterConfig:
    """Times are in seconds."""

    sensor_timeout: float = DEFAULT_SENSOR_TIMEOUT  # `Settings.stale_after`
    max_skeleton_age: float = Timing().lookback  # older skeletons are in no window
    max_pending_skeletons: int = 16  # messages kept in case the timeline moves to their stamps
    max_pending_tracks: int = 256  # messages of one sensor


@dataclass(slots=True)
class FilterResult:
    """The outcome of one `StampFilter.push`."""

    # A reset, if there is one, and then the accepted messages, including formerly pending ones.
    # It is empty unless the pushed message is accepted.
    events: list[Message | TimeReset] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    has_dropped_people: bool = False  # a rejected tracks message listed at least one person


class StampFilter:
    """Accepts or rejects each message by its stamp. Only tracks move the timeline.

    Attributes:
        config: May be replaced between calls.
        newest_stamp: The newest accepted track stamp in seconds; None before the first.
    """

    def __init__(self, config: StampFilterConfig | None = None) -> None:
        self.config = config or StampFilterConfig()
        self.reset(TimeReset(ResetKind.FULL))

    def reset(self, time_reset: TimeReset) -> None:
        """Start a new timeline after `time_reset`, unless this filter reported it itself."""
        if time_reset.kind in (ResetKind.ROLLBACK, ResetKind.LOOP, ResetKind.CLOCK_RESTART):
            return
        self.newest_stamp: float | None = None
        self._second_newest_stamp = -math.inf  # where a rollback returns to
        self._last_receive_time = -math.inf  # of an accepted tracks message
        self._clocks: dict[str, SensorClock] = defaultdict(SensorClock)
        self._has_pending_tracks = False
        self._pending_skeletons: deque[Skeletons] = deque()
        self._covered_spans = CoveredSpans()
        self._is_jump_expected = False
        self._in_flight_deadline = -math.inf  # a receive time
        self._max_in_flight_stamp = -math.inf

    def notify_clock_jump(self, is_backward: bool, clock_time: float) -> None:
        """Accept the next track stamp without confirmation, because /clock has jumped.

        Args:
            is_backward: Whether the clock went back.
            clock_time: The clock's value after the jump, in seconds.
        """
        self._is_jump_expected = True
        self._in_flight_deadline = clock_time + IN_FLIGHT_DURATION if is_backward else -math.inf
        self._max_in_flight_stamp = (self.newest_stamp or clock_time) + MAX_FORWARD_STEP

    def push(self, message: Message) -> FilterResult:
        """Classify the stamp of `message`, and return the messages that are now accepted."""
        result = FilterResult()
        if not isinstance(message, Tracks):
            self._push_skeletons(message, result)
        elif not math.isfinite(message.stamp):
            result.rejections.append(Rejection(RejectionReason.STAMP_NOT_FINITE))
            result.has_dropped_people = bool(message.ids)
        elif not self._is_from_before_clock_jump(message):
            self._push_tracks(message, result)
        return result

    @property
    def _activity_timeout(self) -> float:
        """A short `sensor_timeout` must not let a wrong clock in between a slow sensor's stamps."""
        return max(self.config.sensor_timeout, DEFAULT_SENSOR_TIMEOUT)

    def _push_tracks(self, tracks: Tracks, result: FilterResult) -> None:
        clock = self._clocks[tracks.sensor]
        is_jump_expected = self._is_jump_expected and not clock.is_faulty
        if is_jump_expected:
            self._is_jump_expected = False

        is_rollback = bool(clock.pending) and self._is_rollback_confirmed(tracks, clock)
        if not is_rollback and self._is_on_timeline(tracks, clock):
            self._accept([tracks], result)
            return
        if not clock.is_continued_by(tracks.stamp):
            self._reject_pending(clock, result)
            clock.mismatch_count = 0
        elif len(clock.pending) >= self.config.max_pending_tracks:
            self._reject_pending(clock, result, max_count=1)
        clock.add_pending(tracks)
        self._has_pending_tracks = True

        challengers = [each for each in self._clocks.values() if each.is_consistent_with(clock)]
        if is_jump_expected or self._should_move_timeline(tracks, challengers):
            self._move_timeline(challengers, is_jump_expected, result)

    def _push_skeletons(self, skeletons: Skeletons, result: FilterResult) -> None:
        clock = self._clocks.get(skeletons.sensor)
        if self.newest_stamp is not None and not (clock and clock.is_mismatch_confirmed):
            step = skeletons.stamp - self.newest_stamp
            if -self.config.max_skeleton_age <= step <= MAX_FORWARD_STEP:
                result.events.append(skeletons)
                return
        self._pending_skeletons.append(skeletons)
        if len(self._pending_skeletons) > self.config.max_pending_skeletons:
            self._pending_skeletons.popleft()
            result.rejections.append(Rejection(RejectionReason.SKELETON_STAMP_OUT_OF_RANGE))

    def _is_from_before_clock_jump(self, tracks: Tracks) -> bool:
        """Such a message would put the people of a bag's previous lap beside the current ones."""
        if tracks.delay >= -MAX_REORDER_DELAY or tracks.receive_time >= self._in_flight_deadline:
            return False
        # The deadline never passes if the clock is paused, so the stamp must fit the old lap too.
        is_on_new_timeline = (
            not self._is_jump_expected
            and self.newest_stamp is not None
            and tracks.stamp <= self.newest_stamp + MAX_REORDER_DELAY
        )
        return not is_on_new_timeline and tracks.stamp <= self._max_in_flight_stamp

    def _is_on_timeline(self, tracks: Tracks, clock: SensorClock) -> bool:
        """Return whether the stamp of `tracks`, from `clock`, needs no confirmation."""
        if self.newest_stamp is None:
            return True
        step = tracks.stamp - self.newest_stamp
        if abs(step) <= MAX_REORDER_DELAY:
            return True
        if not 0 < step <= MAX_FORWARD_STEP:
            return False
        # If only this sensor's clock has stepped, accepting it makes the others' stamps too old.
        other_clocks = self._get_active_clocks(excluded=[clock])
        if not other_clocks or 0 < tracks.delay <= MAX_REORDER_DELAY:
            return True
        min_period = min(each.period for each in (clock, *other_clocks))
        return step <= MAX_REORDER_DELAY + min_period

    def _is_rollback_confirmed(self, tracks: Tracks, clock: SensorClock) -> bool:
        """Return whether `tracks` is the second message in a row to precede an outlier stamp.

        It may be within MAX_REORDER_DELAY of that stamp, and so also pass for a late message.
        """
        assert self.newest_stamp is not None
        return (
            clock.is_continued_by(tracks.stamp)
            and self._second_newest_stamp < clock.last_stamp < tracks.stamp < self.newest_stamp
            and not self._get_active_clocks(excluded=[clock])
        )

    def _get_active_clocks(self, excluded: list[SensorClock]) -> list[SensorClock]:
        """Return the clocks, other than `excluded`, with a recent stamp on the timeline."""
        assert self.newest_stamp is not None
        min_stamp = self.newest_stamp - self._activity_timeout
        return [
            clock
            for clock in self._clocks.values()
            if clock.last_accepted_stamp >= min_stamp and clock not in excluded
        ]

    def _should_move_timeline(self, tracks: Tracks, challengers: list[SensorClock]) -> bool:
        """Return whether `challengers`, the clocks that agree with `tracks`, take the timeline."""
        assert self.newest_stamp is not None
        if sum(clock.mismatch_count for clock in challengers) < 2:
            return False
        incumbents = self._get_active_clocks(excluded=challengers)
        if not incumbents or has_priority(challengers, incumbents):
            return True

        # The incumbents may have stopped. Without receive times, only the sensor's stamps show it.
        if tracks.delay:
            idle_duration = tracks.receive_time - self._last_receive_time
        else:
            idle_duration = tracks.stamp - self._clocks[tracks.sensor].first_pending_stamp
        if tracks.stamp > self.newest_stamp:
            return idle_duration > self._activity_timeout
        # Old stamps may be a backlog that arrives in one burst, and a step back clears all tracks.
        return idle_duration > max(self._activity_timeout, MAX_FORWARD_STEP)

    def _move_timeline(
        self, challengers: list[SensorClock], is_clock_jump: bool, result: FilterResult
    ) -> None:
        """Continue the timeline with the pending messages of `challengers`.

        Args:
            challengers: The clocks that agree on the new time.
            is_clock_jump: Whether /clock has jumped.
            result: Receives the reset and the messages.
        """
        assert self.newest_stamp is not None
        messages = [tracks for clock in challengers for tracks in clock.pending]
        messages.sort(key=lambda tracks: tracks.stamp)
        first_stamp = messages[0].stamp
        for clock in challengers:
            clock.pending.clear()
        for clock in self._clocks.values():
            self._reject_pending(clock, result)
            clock.last_accepted_stamp = -math.inf

        if -math.inf < self._second_newest_stamp < first_stamp < self.newest_stamp:
            result.events.append(TimeReset(ResetKind.ROLLBACK, self._second_newest_stamp))
            result.rejections.append(Rejection(RejectionReason.STAMP_OUTLIER))
            self.newest_stamp = self._second_newest_stamp
        else:
            if first_stamp < self.newest_stamp:
                is_loop = is_clock_jump or self._covered_spans.is_loop(
                    self.newest_stamp, first_stamp
                )
                kind = ResetKind.LOOP if is_loop else ResetKind.CLOCK_RESTART
                result.events.append(TimeReset(kind, first_stamp))
            self.newest_stamp = None
            self._second_newest_stamp = -math.inf
        self._accept(messages, result)

    def _accept(self, messages: list[Tracks], result: FilterResult) -> None:
        """Add `messages`, sorted by stamp, to the timeline and to `result`."""
        if self._has_pending_tracks:
            self._has_pending_tracks = False
            for clock in self._clocks.values():
                self._reject_pending(clock, result)
        for tracks in messages:
            if self.newest_stamp is None or tracks.stamp > self.newest_stamp:
                if self.newest_stamp is not None:
                    self._second_newest_stamp = self.newest_stamp
                self.newest_stamp = tracks.stamp
                self._covered_spans.add(tracks.stamp)
            self._last_receive_time = tracks.receive_time
            clock = self._clocks[tracks.sensor]
            clock.record_accepted(tracks)
            if clock.is_faulty and self._get_active_clocks(excluded=[clock]):
                clock.is_faulty = False

        # Skeletons come first, so that the forecast for these tracks can use them.
        for _ in range(len(self._pending_skeletons)):
            self._push_skeletons(self._pending_skeletons.popleft(), result)
        result.events += messages

    def _reject_pending(
        self, clock: SensorClock, result: FilterResult, max_count: int | None = None
    ) -> None:
        """Move the oldest `max_count` pending messages of `clock`, or all, to the rejections."""
        rejected = clock.pending[:max_count]
        if not rejected:
            return
        assert self.newest_stamp is not None
        del clock.pending[:max_count]
        offset = rejected[-1].stamp - self.newest_stamp
        reason = RejectionReason.STAMP_OUTLIER
        if clock.is_mismatch_confirmed:
            clock.is_faulty = True
            reason = RejectionReason.CLOCK_AHEAD if offset > 0 else RejectionReason.CLOCK_BEHIND
        detail = f"{offset:+.6g} s from the newest accepted stamp"
        if sensor := rejected[-1].sensor:
            detail = f"sensor {sensor}: {detail}"
        result.rejections.append(Rejection(reason, len(rejected), detail))
        result.has_dropped_people |= any(tracks.ids for tracks in rejected)


def split_at_backward_jumps(messages: Iterable[Message]) -> list[list[Message]]:
    """Split `messages`, in order of arrival, wherever a live forecaster would clear all tracks.

    Every message is kept, so a forecaster that replays a part rejects what a live one would.
    """
    stamp_filter = StampFilter()
    parts: list[list[Message]] = [[]]
    undecided: list[Message] = []  # the messages since the last accepted tracks
    for message in messages:
        undecided.append(message)
        previous_stamp = stamp_filter.newest_stamp
        if not isinstance(message, Tracks) or not (events := stamp_filter.push(message).events):
            continue
        if isinstance(events[0], TimeReset) and events[0].kind is not ResetKind.ROLLBACK:
            assert previous_stamp is not None
            midpoint = (events[0].stamp + previous_stamp) / 2
            parts[-1] += [each for each in undecided[:-1] if each.stamp > midpoint]
            parts.append([each for each in undecided[:-1] if not each.stamp > midpoint] + [message])
        else:
            parts[-1] += undecided
        undecided = []
    parts[-1] += undecided
    return [part for part in parts if part]
