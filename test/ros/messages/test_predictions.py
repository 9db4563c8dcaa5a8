"""The serialised `Predictions`, deserialised by rclpy."""

from dataclasses import replace

import numpy as np
import pytest
from htp_ros.msg import Predictions
from rclpy.serialization import deserialize_message, serialize_message

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.window import Timing
from htp_ros.forecast import Forecaster
from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.messages.predictions_cdr import serialize_predictions

IDS = ["", *("x" * id_length for id_length in range(1, 9)), "Zoë"]  # These cover every padding.


def make_random_forecast(step_count, mode_count):
    """Return a forecast for IDS in which every published array has random values."""
    rng = np.random.default_rng(0)
    person_count = len(IDS)
    forecaster = Forecaster(ConstantVelocity(Timing(horizon=step_count)))
    forecaster.observe_tracks(1.0, None, 10 * rng.random((person_count, 2)))
    shape_per_person = {
        "path": (step_count, 2),
        "covariance": (step_count, 2, 2),
        "modes": (mode_count, step_count, 2),
        "mode_probability": (mode_count,),
        "explicit_mode_covariance": (mode_count, step_count, 2, 2),
        "velocity": (2,),
        "since_seen": (),
        "visible_joint_fraction": (),
    }
    arrays = {name: rng.random((person_count, *shape)) for name, shape in shape_per_person.items()}
    return replace(forecaster.predict(), ids=IDS, frames_observed=np.arange(person_count), **arrays)


def assert_path_equal(path_message, probability, points, covariances):
    assert path_message.probability == np.float32(probability)
    np.testing.assert_array_equal([path_message.x, path_message.y], points.T)
    np.testing.assert_array_equal(path_message.cov_xx, np.float32(covariances[:, 0, 0]))
    np.testing.assert_array_equal(path_message.cov_xy, np.float32(covariances[:, 0, 1]))
    np.testing.assert_array_equal(path_message.cov_yy, np.float32(covariances[:, 1, 1]))


@pytest.mark.parametrize("frame", ["map", "odom", "world", "camera"])
@pytest.mark.parametrize("mode_count", [0, 1, 2])
@pytest.mark.parametrize("step_count", [3, 12])
def test_every_field_round_trips_at_every_alignment(step_count, mode_count, frame):
    forecast = make_random_forecast(step_count, mode_count)
    header = make_header(1_800_000_000_123_456_789, frame)
    data = serialize_predictions(header, Predictions.DEGRADED, 1.25, forecast)
    message = deserialize_message(data, Predictions)
    assert len(serialize_message(message)) == len(data)
    assert (message.header, message.status) == (header, Predictions.DEGRADED)
    assert (message.step.sec, message.step.nanosec) == (1, 250_000_000)
    assert [person.id for person in message.persons] == IDS
    for index, person in enumerate(message.persons):
        position = person.position
        velocity = person.velocity
        assert [position.x, position.y, position.z] == [*forecast.position[index], 0]
        assert [velocity.x, velocity.y, velocity.z] == [*forecast.velocity[index], 0]
        assert person.frames_observed == index
        assert person.since_seen == np.float32(forecast.since_seen[index])
        assert person.visible_joint_fraction == np.float32(forecast.visible_joint_fraction[index])
        assert_path_equal(person.best, 1, forecast.path[index], forecast.covariance[index])
        assert len(person.modes) == mode_count
        for mode_index, mode in enumerate(person.modes):
            assert_path_equal(
                mode,
                forecast.mode_probability[index, mode_index],
                forecast.modes[index, mode_index],
                forecast.mode_covariance[index, mode_index],
            )


def test_message_without_a_forecast_has_no_persons():
    data = serialize_predictions(make_header(0, "odom"), Predictions.STALE, 0.4, None)
    message = deserialize_message(data, Predictions)
    assert (message.status, message.persons) == (Predictions.STALE, [])
