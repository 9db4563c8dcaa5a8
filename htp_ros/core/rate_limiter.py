"""Rate limiting for forecasts, markers and grids."""

import math

# The fraction of a period by which an event may be early, so that jitter does not halve the rate.
JITTER_TOLERANCE = 0.2
MIN_RATE = 1e-9  # Hz; keeps the period finite


class RateLimiter:
    """Limits the mean rate of events. An early event delays the next one by as much.

    In every method, `now` is in seconds on any monotonic clock, and `max_rate` is in Hz, with 0 for
    no limit. `max_rate` may change between calls.
    """

    def __init__(self) -> None:
        self._last_event_time = -math.inf
        self._last_nominal_time = -math.inf  # of the last event, had it not been early

    def try_acquire(self, now: float, max_rate: float) -> bool:
        """Record an event at `now` and return True if one is due at `max_rate`."""
        is_due = self.is_due(now, max_rate)
        if is_due:
            self.record(now, max_rate)
        return is_due

    def is_due(self, now: float, max_rate: float) -> bool:
        """Return whether an event at `now` is within `max_rate`."""
        period = compute_period(max_rate)
        return now >= self._get_next_nominal_time(period) - JITTER_TOLERANCE * period

    def record(self, now: float, max_rate: float) -> None:
        """Record an event at `now`, whether or not it was due at `max_rate`."""
        self._last_nominal_time = max(now, self._get_next_nominal_time(compute_period(max_rate)))
        self._last_event_time = now

    def _get_next_nominal_time(self, period: float) -> float:
        # The bound applies after a forced event, and after `max_rate` was raised.
        max_nominal_time = self._last_event_time + JITTER_TOLERANCE * period
        return min(self._last_nominal_time, max_nominal_time) + period


def compute_period(max_rate: float) -> float:
    """Return the period in seconds of `max_rate` in Hz; 0 for a `max_rate` of 0 (no limit)."""
    return 1 / max(max_rate, MIN_RATE) if max_rate else 0.0
