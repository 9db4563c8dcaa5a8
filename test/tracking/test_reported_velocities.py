import math
from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.recording import Tracks
from htp_ros.core.rejections import RejectionReason
from htp_ros.core.window import Timing
from htp_ros.forecast import Forecaster


def make_forecaster():
    return Forecaster(ConstantVelocity(Timing()))


def feed_walker(forecaster, velocity, duration=5.0, **arguments):
    """Observe a person who walks along x at 1 m/s, and whose tracker reports `velocity`."""
    velocities = None if velocity is None else [velocity]
    for stamp in np.arange(round(10 * duration)) / 10:
        forecaster.observe_tracks(stamp, ["a"], [[stamp, 0]], velocities=velocities, **arguments)
    return forecaster.predict()


def make_trusting_forecaster(**arguments):
    """Return a forecaster whose sensor reported true velocities, until 5 s before stamp 0."""
    forecaster = make_forecaster()
    for stamp in np.arange(-80, 0) / 10:
        positions = np.array([[stamp, 50]])[: int(stamp < -5)]
        ids = ["earlier"] * len(positions)
        velocities = np.eye(len(positions), 2)
        forecaster.observe_tracks(stamp, ids, positions, velocities=velocities, **arguments)
    return forecaster


def get_first_velocity(forecaster, stamp, **arguments):
    """Return the velocity that a model gets for a new person who is reported with (0, 1)."""
    forecaster.observe_tracks(stamp, ["new"], [[0, 20]], velocities=[[0, 1]], **arguments)
    forecast = forecaster.predict()
    return forecast.window.reported_velocity[forecast.position[:, 1].argmax()]


@pytest.mark.parametrize("sample_count", [1, 2])
@pytest.mark.parametrize("velocity", [(-1, 0), (0.7, 0.7), (0.5, 0), (0.01, 0)])
def test_wrong_velocity_of_a_new_sensor_is_ignored_from_the_first_sample(velocity, sample_count):
    forecast = feed_walker(make_forecaster(), velocity, duration=sample_count / 10)
    assert np.isnan(forecast.window.reported_velocity).all()


def test_velocity_of_a_new_sensor_is_used_once_its_own_track_confirms_it():
    forecast = feed_walker(make_forecaster(), (1, 0), duration=0.2)
    np.testing.assert_array_equal(forecast.window.reported_velocity, [[1, 0]])


def test_standing_people_give_a_sensor_no_trust():
    forecaster = make_forecaster()
    for stamp in np.arange(50) / 10:
        forecaster.observe_tracks(stamp, ["a"], [[0, 0]], velocities=[[0.02, 0]])
    assert np.isnan(get_first_velocity(forecaster, 5.0)).all()


def test_trust_is_per_sensor():
    forecaster = make_trusting_forecaster(sensor="front")
    assert np.isnan(get_first_velocity(forecaster, 0.0, sensor="rear")).all()


def test_one_contradicting_track_ends_trust_and_agreeing_ones_restore_it():
    forecaster = make_trusting_forecaster()
    feed_walker(forecaster, (-1, 0), duration=2.1)
    assert np.isnan(get_first_velocity(forecaster, 2.1)).all()
    # Later evidence does not change an earlier stamp.
    np.testing.assert_array_equal(forecaster.predict(0.0).window.reported_velocity, [[-1, 0]])
    for stamp in np.arange(22, 100) / 10:
        forecaster.observe_tracks(stamp, ["b"], [[stamp, -9]], velocities=[[1, 0]])
    np.testing.assert_array_equal(get_first_velocity(forecaster, 10.0), [0, 1])


@pytest.mark.parametrize("ids", [["a", "b", "c", "d", "e"], None])
def test_first_sample_has_its_velocity_unless_that_is_zero_or_invalid(ids):
    forecaster = make_trusting_forecaster()
    velocities = [[1, 0.5], [0, 0], [np.nan, 1], [np.inf, 0], [1e200, 0]]
    positions = np.outer(range(5), [5, 0])
    forecaster.observe_tracks(0.0, ids, positions, robot=[9, 9], velocities=velocities)
    forecast = forecaster.predict()
    reported = forecast.window.reported_velocity[forecast.position[:, 0].argsort()]
    np.testing.assert_array_equal(reported, [[1, 0.5]] + [[np.nan, np.nan]] * 4)


@pytest.mark.parametrize("velocity", [(-1, 0), (0, 1), (3.6, 0), (0.01, 0)])
def test_velocities_that_disagree_with_positions_are_ignored_and_reported(velocity):
    forecaster = make_forecaster()
    forecast = feed_walker(forecaster, velocity)
    assert np.isnan(forecast.window.reported_velocity).all()
    assert forecaster.status.rejected[RejectionReason.VELOCITY_MISMATCH.value] > 0
    expected = feed_walker(make_forecaster(), None)
    np.testing.assert_array_equal(forecast.velocity, expected.velocity)
    np.testing.assert_array_equal(forecast.path, expected.path)


@pytest.mark.parametrize("velocity", [(-1, 0), (0, 1), (3.6, 0)])
def test_third_sample_of_a_track_refutes_a_wrong_velocity(velocity):
    forecast = feed_walker(make_trusting_forecaster(), velocity, duration=0.3)
    assert np.isnan(forecast.window.reported_velocity).all()


def test_consistent_velocities_are_kept():
    forecaster = make_forecaster()
    forecast = feed_walker(forecaster, (0.9375, 0))
    np.testing.assert_array_equal(forecast.window.reported_velocity, [[0.9375, 0]])
    assert not forecaster.status.rejected


def test_fused_person_has_the_velocity_of_the_sensor_that_reports_one():
    forecaster = make_forecaster()
    for stamp in np.arange(10) / 10:
        forecaster.observe_tracks(stamp, ["a"], [[stamp, 0]], sensor="zed", velocities=[[1, 0]])
        forecaster.observe_tracks(stamp + 0.05, None, [[stamp + 0.05, 0]], sensor="lidar")
    np.testing.assert_array_equal(forecaster.predict().window.reported_velocity, [[1, 0]])


def test_velocity_follows_a_correction_of_the_fixed_frame():
    forecaster = make_trusting_forecaster()
    tracks = Tracks(0.0, ["a"], np.zeros((1, 2)), odometry=(0, 0, 0), velocities=np.eye(1, 2))
    forecaster.observe(tracks)
    forecaster.observe(
        replace(
            tracks,
            stamp=0.1,
            ids=["b"],
            positions=np.full((1, 2), 9.0),
            odometry=(0, 0, math.pi / 2),
        )
    )
    forecast = forecaster.predict()
    assert forecast.ids == ["b", "a"]
    np.testing.assert_allclose(forecast.window.reported_velocity, np.eye(2), atol=1e-6)


def test_velocities_of_the_wrong_shape_are_rejected():
    with pytest.raises(ValueError, match="velocities must have shape"):
        make_forecaster().observe_tracks(0.0, ["a"], [[0, 0]], velocities=[1, 0])
