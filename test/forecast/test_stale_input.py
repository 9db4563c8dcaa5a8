"""Sensors that stop, and upstream trackers that coast."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.forecast import Forecaster


def feed_walker_until_zero(forecaster, ids=("a",)):
    """Observe a person who walks along x at 1 m/s, and is at the origin at the last stamp, 0."""
    for stamp in np.arange(-30, 1) / 10:
        forecaster.observe_tracks(stamp, ids, [[stamp, 0]])
    return forecaster


@pytest.mark.parametrize("stamp", [None, 5.0])
def test_forecast_is_stale_before_any_tracks(make_forecaster, stamp):
    forecaster = make_forecaster()
    assert forecaster.predict(stamp).stale
    assert forecaster.status.degraded
    forecaster.observe_tracks(5.0, [], [])
    assert not forecaster.predict(stamp).stale
    assert not forecaster.status.degraded
    assert forecaster.predict(7.0).stale


@pytest.mark.parametrize("ids", [["a"], None])
@pytest.mark.parametrize("keep_absent", [0.0, 2.0])
@pytest.mark.parametrize("input_age", [0.05, 1.4, 1.6, 3, 10, 1e6])
def test_last_people_are_kept_at_any_input_age(make_forecaster, ids, keep_absent, input_age):
    forecaster = feed_walker_until_zero(make_forecaster(keep_absent=keep_absent), ids)
    forecast = forecaster.predict(input_age)
    assert forecast.stamp == input_age
    assert forecast.stale == forecaster.status.degraded == (input_age > 1.5)
    np.testing.assert_allclose(forecast.position, [[min(input_age, 1.5), 0]])
    np.testing.assert_allclose(forecast.since_seen, [input_age])
    assert forecast.covariance[0, 0, 0, 0] < 1.5
    assert not forecaster.predict().stale


@pytest.mark.parametrize("stale_after", [0.3, 1.5, 8.0])
@pytest.mark.parametrize("timeout_fraction", [0.9, 1.1])
def test_stale_after_is_the_timeout_of_all_input(make_forecaster, stale_after, timeout_fraction):
    forecaster = feed_walker_until_zero(make_forecaster(stale_after=stale_after))
    input_age = timeout_fraction * stale_after
    forecast = forecaster.predict(input_age)
    assert forecast.stale == forecaster.status.stale == (timeout_fraction > 1)
    np.testing.assert_allclose(forecast.since_seen, [input_age])


@pytest.mark.parametrize("stale_after", [0.35, 1.55, 8.05])
def test_stale_after_is_the_timeout_of_each_sensor(make_forecaster, stale_after):
    forecaster = make_forecaster(stale_after=stale_after)
    forecaster.expect_sensors(["front", "rear", "never"])
    forecaster.observe_tracks(0.0, [], [], sensor="rear")
    for stamp in np.arange(100) / 10:
        forecaster.observe_tracks(stamp, [], [], sensor="front")
        assert forecaster.status.silent == (["never", "rear"] if stamp > stale_after else [])


@pytest.mark.parametrize(("stale_duration", "added_std"), [(0.5, 0.25), (1.0, 0.5), (30.0, 1.0)])
def test_stale_covariance_grows_at_half_a_metre_per_second_up_to_one_metre(
    make_forecaster, stale_duration, added_std
):
    forecaster = feed_walker_until_zero(make_forecaster(calibrate=False))
    at_timeout = forecaster.predict(1.5)
    stale = forecaster.predict(1.5 + stale_duration)
    np.testing.assert_allclose(stale.covariance, at_timeout.covariance + added_std**2 * np.eye(2))


def test_person_coasted_beyond_the_models_range_gets_constant_velocity():
    class ShortRangeModel(ConstantVelocity):
        def __call__(self, window):
            velocity = window.velocity * (window.since_seen[:, None] < 2.05)
            return super().__call__(replace(window, velocity=velocity))

    forecaster = Forecaster(ShortRangeModel())
    for stamp in np.arange(-30, 70) / 10:
        forecaster.observe_tracks(stamp, ["a"], [[1.2 * stamp, 0]], observed=[stamp <= 0])
        forecast = forecaster.predict()
        if stamp > 0:
            expected_x = 1.2 * (stamp + 0.4 * np.arange(1, 13))
            np.testing.assert_allclose(forecast.position[0, 0], 1.2 * stamp)
            np.testing.assert_allclose(forecast.path[0, :, 0], expected_x)
            assert forecast.since_seen[0] >= min(stamp, 3.4) - 1e-9
