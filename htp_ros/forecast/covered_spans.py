"""The spans of time that a run has covered, which tell a looping bag from a restarted clock."""

from collections import deque
from dataclasses import dataclass

from htp_ros.core.time_reset import MAX_REORDER_DELAY

# Seconds by which a stamp may lie outside a span and still belong to it. A node usually misses a
# bag's first messages, so the second lap starts before the first one did.
SPAN_MARGIN = 30.0
MAX_LOOP_DURATION = 86_400.0  # s; a longer step back is never a looping bag
MAX_SPAN_COUNT = 256


@dataclass
class _Span:
    first_stamp: float
    last_stamp: float

    def is_near(self, stamp: float) -> bool:
        """Return whether `stamp` is within SPAN_MARGIN of this span."""
        return self.first_stamp - SPAN_MARGIN <= stamp <= self.last_stamp + SPAN_MARGIN


class CoveredSpans:
    """Intervals of accepted stamps, in seconds."""

    def __init__(self) -> None:
        self._spans: deque[_Span] = deque(maxlen=MAX_SPAN_COUNT)
        self._current: _Span | None = None

    def add(self, stamp: float) -> None:
        """Extend the span that is near `stamp`, or start a new one."""
        span = self._current
        if span is not None and 0 <= stamp - span.last_stamp <= SPAN_MARGIN:
            span.last_stamp = stamp
            return
        if span is None or not span.is_near(stamp):
            span = self._find_span(stamp)
        if span is None:
            span = _Span(stamp, stamp)
            self._spans.append(span)
        span.first_stamp = min(span.first_stamp, stamp)
        span.last_stamp = max(span.last_stamp, stamp)
        self._current = span

    def is_loop(self, previous_stamp: float, stamp: float) -> bool:
        """Return whether a step back from `previous_stamp` to `stamp` repeats covered time."""
        span = self._find_span(stamp)
        return (
            span is not None
            and stamp < span.last_stamp - MAX_REORDER_DELAY
            and previous_stamp - stamp <= MAX_LOOP_DURATION
        )

    def _find_span(self, stamp: float) -> _Span | None:
        return next((span for span in self._spans if span.is_near(stamp)), None)
