"""The rate limiter that forecasts, markers and grids share."""

import numpy as np
import pytest

from htp_ros.core.rate_limiter import RateLimiter


def count_permitted_events(times, max_rate):
    limiter = RateLimiter()
    return sum(limiter.try_acquire(time, max_rate) for time in times)


@pytest.mark.parametrize(
    ("max_rate", "expected_count"), [(0, 1000), (10, 101), (0.5, 6), (1e-3, 1), (5e-324, 1)]
)
def test_mean_rate_is_limited_to_max_rate(max_rate, expected_count):
    assert count_permitted_events((np.arange(1000) / 100).tolist(), max_rate) == expected_count


def test_jitter_at_max_rate_drops_no_event():
    times = np.arange(100) / 10 + np.random.default_rng(0).uniform(0, 0.015, 100)
    assert count_permitted_events(times, max_rate=10) == 100


def test_forced_events_delay_the_next_event_by_at_most_one_period():
    limiter = RateLimiter()
    for _ in range(50):
        limiter.record(0.0, max_rate=10)
    assert not limiter.is_due(0.09, max_rate=10)
    assert limiter.is_due(0.101, max_rate=10)
