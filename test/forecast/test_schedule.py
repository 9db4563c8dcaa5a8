"""Which stamps are forecast, and how long a forecast waits for skeletons."""

import numpy as np
import pytest

from htp_ros.core.recording import Recording, Skeletons, Tracks
from htp_ros.core.skeleton.joints import JOINT_NAMES, REST_POSE
from htp_ros.forecast import Settings
from htp_ros.forecast.schedule import MAX_LATE_SKELETON_COUNT, Schedule, replay_messages

PELVIS_INDEX = JOINT_NAMES.index("pelvis")


def make_tracks(stamp):
    return Tracks(stamp, ["a"], np.zeros((1, 2)))


def make_skeletons(stamp, delay=0.0):
    """The pelvis height equals `stamp`, which identifies the message in a window."""
    return Skeletons(stamp, ["a"], REST_POSE[None] + (0, 0, stamp), delay=delay)


def merge_with_tracks(skeletons):
    """Return `skeletons` and one tracks message for each stamp, in order of arrival."""
    tracks = [make_tracks(message.stamp) for message in skeletons]
    return Recording("", tracks, skeletons).merge_messages()


@pytest.mark.parametrize(("rate", "expected_count"), [(2.5, 25), (10, 100), (30, 100), (100, 100)])
def test_forecast_rate_is_the_lower_of_max_rate_and_a_jittered_input_rate(
    make_forecaster, rate, expected_count
):
    stamps = np.arange(10 * rate) / rate
    stamps += np.random.default_rng(0).uniform(0, 0.004, len(stamps))
    forecasts = list(replay_messages(make_forecaster(), map(make_tracks, stamps)))
    assert len(forecasts) in (expected_count, expected_count + 1)


@pytest.mark.parametrize(("delay", "is_in_time"), [(-0.01, True), (0.045, True), (0.06, False)])
def test_forecast_waits_50_ms_for_the_skeletons_of_its_stamp(make_forecaster, delay, is_in_time):
    stamps = np.arange(1, 60) / 30
    messages = merge_with_tracks([make_skeletons(stamp, delay) for stamp in stamps])
    forecasts = list(replay_messages(make_forecaster(max_rate=0), messages))
    assert [forecast.stamp for forecast in forecasts] == stamps.tolist()
    for forecast in forecasts:
        skeleton_stamp = forecast.window.joints[0, -1, PELVIS_INDEX, 2]
        assert (abs(skeleton_stamp - forecast.stamp) < 1e-4) == is_in_time


@pytest.mark.parametrize("recovered_delay", [-0.01, 0.03])
def test_wait_is_disabled_while_skeletons_are_always_late(make_forecaster, recovered_delay):
    stamps = np.arange(1, 41) / 10
    delays = [0.07] * 29 + [recovered_delay] * 10 + [0.03]
    schedule = Schedule(make_forecaster())
    has_waited = []
    for message in merge_with_tracks(list(map(make_skeletons, stamps, delays))):
        schedule.add(message, message.receive_time)
        forecast = schedule.poll(message.receive_time)
        if isinstance(message, Tracks):
            has_waited.append(forecast is None)
    assert all(has_waited[:MAX_LATE_SKELETON_COUNT])
    assert not any(has_waited[MAX_LATE_SKELETON_COUNT:29])
    assert has_waited[30:] == [recovered_delay > 0] * 9 + [True]


@pytest.mark.parametrize("stale_after", [0.5, 1.5, 4.0])
def test_wait_is_disabled_when_skeletons_time_out(make_forecaster, stale_after):
    schedule = Schedule(make_forecaster(stale_after=stale_after))
    schedule.add(make_skeletons(0.0), now=0.0)
    stamp = stale_after - 0.1
    schedule.add(make_tracks(0.0), now=0.0)
    assert schedule.poll(0.0).stamp == 0.0
    schedule.add(make_tracks(stamp), now=stamp)
    assert schedule.poll(stamp + 0.01) is None
    assert schedule.deadline == pytest.approx(stamp + 0.05)
    assert schedule.poll(stamp + 0.06).stamp == stamp
    stamp = stale_after + 0.1
    schedule.add(make_tracks(stamp), now=stamp)
    assert schedule.poll(stamp).stamp == stamp


def test_only_the_newest_stamp_is_forecast_under_overload(make_forecaster):
    schedule = Schedule(make_forecaster())
    for stamp in np.arange(100) * 0.4:
        schedule.add(make_tracks(stamp), now=0.0)
    assert schedule.poll(0.0).stamp == pytest.approx(39.6)
    assert schedule.poll(9.0) is None


def test_forecasts_resume_after_an_outlier_stamp_and_after_a_loop(make_forecaster):
    stamps = [10.0, 10.4, 10.8, 14.8, 11.2, 11.6, 12.0, 1.0, 1.4, 1.8]
    schedule = Schedule(make_forecaster(skeleton_wait=0))
    forecast_stamps = []
    for now, stamp in enumerate(stamps):
        schedule.add(make_tracks(stamp), now)
        if forecast := schedule.poll(now):
            forecast_stamps.append(forecast.stamp)
    assert forecast_stamps == [10.0, 10.4, 10.8, 14.8, 11.6, 12.0, 1.4, 1.8]


def test_changed_max_rate_applies_from_the_next_message(make_forecaster):
    schedule = Schedule(make_forecaster(max_rate=0.01, skeleton_wait=0))
    forecast_stamps = []
    for stamp in np.arange(20) / 10:
        if stamp == 1:
            schedule.forecaster.settings = Settings(max_rate=5.0, skeleton_wait=0)
        schedule.add(make_tracks(stamp), stamp)
        if schedule.poll(stamp):
            forecast_stamps.append(stamp)
    assert forecast_stamps == [0, 1, 1.2, 1.4, 1.6, 1.8]
