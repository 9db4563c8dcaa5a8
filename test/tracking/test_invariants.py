"""Properties that hold for randomly generated sensors, through `Forecaster`."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.forecast import Forecaster, Settings

PERSON_COUNT = 5


class GeneratedMessage(NamedTuple):
    stamp: float
    ids: list
    positions: np.ndarray
    sensor: str


def send_message(forecaster, message):
    forecaster.observe_tracks(message.stamp, message.ids, message.positions, sensor=message.sensor)


def make_id(scheme, number, time):
    """Return an id that is, by `scheme`, stable, empty, shared by people, or often renewed."""
    return [str(number), "", str(number % 3), f"{number}.{time // 1.3}"][scheme]


def generate_messages(rng, has_faults):
    """Return 4 s of messages from up to three sensors, in the order in which they are sent.

    Each sensor has its own rate and id scheme, misses people, and has outliers. With `has_faults`,
    sensors can also share a name, have a clock offset, and send wrong stamps.
    """
    start_positions = rng.uniform(0, 8, (PERSON_COUNT, 2))
    velocities = rng.normal(0, 0.7, (PERSON_COUNT, 2))
    timed_messages = []
    for sensor_index in range(rng.integers(1, 4)):
        sensor = rng.choice(["", "a", "b"]).item() if has_faults else str(sensor_index)
        rate = rng.choice([2.5, 10, 20])
        id_scheme = rng.integers(4)
        clock_offset = rng.choice([0, 0, 0.03, -0.2, 2, -60]) if has_faults else 0.0
        is_in_view = rng.random(PERSON_COUNT) < 0.7
        for time in np.arange(4 * rate) / rate:
            people = np.flatnonzero(is_in_view & (rng.random(PERSON_COUNT) < 0.85))
            positions = (start_positions + velocities * time)[people]
            positions += rng.normal(0, 0.03, (len(people), 2))
            positions[rng.random(len(people)) < 0.02] += rng.choice([np.nan, np.inf, 1, 30])
            numbers = (people + sensor_index) % PERSON_COUNT
            ids = [make_id(id_scheme, number, time) for number in numbers]
            stamp = time + clock_offset
            if has_faults and rng.random() < 0.02:
                stamp += rng.choice([np.nan, 3, -9])
            timed_messages.append((time, GeneratedMessage(stamp, ids, positions, sensor)))
    return [message for _, message in sorted(timed_messages, key=lambda timed: timed[0])]


@pytest.mark.parametrize("seed", [*range(30), 105, 310, 373, 452])
def test_reported_person_is_forecast_or_status_is_degraded(seed):
    forecaster = Forecaster(ConstantVelocity())
    for message in generate_messages(np.random.default_rng(seed), has_faults=True):
        send_message(forecaster, message)
        forecast = forecaster.predict()
        assert len(set(forecast.ids) - {""}) == len(forecast.position)
        assert np.isfinite(forecast.path).all()
        distances = np.linalg.norm(message.positions[:, None] - forecast.position, axis=-1)
        max_distance = 0.7 + 3 * min(abs(forecast.stamp - message.stamp), 1)
        if not (distances.min(axis=1, initial=np.inf) < max_distance).all():
            assert forecaster.status.degraded
            # A late or an unconfirmed message is counted only after the next one has arrived.
            assert forecaster.status.rejected or forecast.stamp != message.stamp


@pytest.mark.parametrize("seed", [*range(20), 124])
def test_publishers_sharing_name_and_id_never_lose_person_under_ok_status(seed):
    rng = np.random.default_rng(seed)
    publisher_count = rng.choice([2, 2, 3])  # Each reports one person.
    ids = [["1"], None][rng.integers(2)]
    start_positions = rng.uniform(0.5, 1.6) * np.arange(publisher_count)[:, None] * (0, 1)
    common_velocity = rng.normal(0, 0.7, 2)
    velocities = common_velocity + rng.normal(0, rng.choice([0, 0.2]), (publisher_count, 2))
    noise_std = rng.choice([0, 0.02, 0.05])
    samples = []
    for start_position, velocity in zip(start_positions, velocities, strict=True):
        rate = rng.choice([2.5, 10, 10, 30])
        first_stamp = rng.choice([0, 0.03, rng.uniform(0, 0.4)])
        for stamp in first_stamp + np.arange(4 * rate) / rate:
            samples.append((stamp, rng.normal(start_position + velocity * stamp, noise_std)))

    forecaster = Forecaster(ConstantVelocity())
    for stamp, position in sorted(samples, key=lambda sample: sample[0]):
        forecaster.observe_tracks(stamp, ids, [position])
        # Without ids, a slow publisher's first detections expire like false ones.
        if 2 < stamp < 3.6:
            distances = cdist(start_positions + velocities * stamp, forecaster.predict().position)
            if distances.min(axis=1).max() > 0.7:
                assert forecaster.status.degraded
                assert forecaster.status.rejected


@pytest.mark.parametrize("seed", range(20))
def test_forecast_is_independent_of_later_messages_arrival_order_and_repeated_calls(seed):
    rng = np.random.default_rng(seed)
    messages = generate_messages(rng, has_faults=False)
    query_stamp = 2.8
    in_order = Forecaster(ConstantVelocity(), Settings(calibrate=False))
    for message in messages:
        if message.stamp <= query_stamp:
            send_message(in_order, message)
    shuffled = Forecaster(ConstantVelocity(), Settings(calibrate=False))
    for message in sorted(messages, key=lambda message: message.stamp + rng.uniform(0, 0.6)):
        send_message(shuffled, message)

    expected = in_order.predict(query_stamp)
    for forecast in (in_order.predict(query_stamp), shuffled.predict(query_stamp)):
        assert forecast.ids == expected.ids
        np.testing.assert_allclose(forecast.path, expected.path, atol=1e-9)
