"""The shipped weights use a tracker's velocity and a standing person's facing direction."""

import numpy as np
import pytest

from htp_ros.core.arrays import make_unit_vectors, to_complex, to_points, turned
from htp_ros.core.displacement import compute_displacement_error
from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.forecast import Forecaster, Settings

PERSON_COUNT = 48
HEADINGS = np.linspace(0, 2 * np.pi, PERSON_COUNT, endpoint=False)
DIRECTIONS = make_unit_vectors(HEADINGS)
VELOCITIES = np.linspace(0.8, 1.6, PERSON_COUNT)[:, None] * DIRECTIONS
END_POSITIONS = np.outer(np.arange(PERSON_COUNT), [50.0, 0])  # too far apart to be neighbours


@pytest.fixture(scope="module")
def model():
    return Forecaster.load(device="cpu").model


def feed_earlier_walker(forecaster, velocity_factor):
    """Observe a walker until stamp 96, whose velocity is reported times `velocity_factor`."""
    velocities = to_points(np.array([velocity_factor], complex))
    for stamp in np.arange(93, 96, 0.2):
        forecaster.observe_tracks(stamp, ["earlier"], [[stamp, 50]], velocities=velocities)


def forecast_people(model, sample_count, velocities, velocity_factor=None, joints=None):
    """Forecast people at constant `velocities`, seen `sample_count` times at 10 Hz with noise.

    Their sensor has always reported velocities times the complex `velocity_factor`, or none.
    """
    rng = np.random.default_rng(0)
    forecaster = Forecaster(model, Settings(learn_routes=False))
    reported_velocities = None
    if velocity_factor is not None:
        reported_velocities = to_points(velocity_factor * to_complex(velocities))
        feed_earlier_walker(forecaster, velocity_factor)
    ids = [f"{index:02}" for index in range(PERSON_COUNT)]
    for time in np.arange(1 - sample_count, 1) / 10:
        positions = END_POSITIONS + time * velocities + rng.normal(0, 0.03, (PERSON_COUNT, 2))
        forecaster.observe_tracks(100 + time, ids, positions, velocities=reported_velocities)
        if joints is not None:
            offsets = np.pad(positions, ((0, 0), (0, 1)))[:, None]
            forecaster.observe_skeletons(100 + time, ids, joints + offsets, "jta22")
    forecast = forecaster.predict()
    assert forecast.ids == ids
    return forecast


def compute_walkers_ade(model, sample_count, velocity_factor):
    forecast = forecast_people(model, sample_count, VELOCITIES, velocity_factor)
    truth = END_POSITIONS[:, None] + VELOCITIES[:, None] * model.timing.future[:, None]
    return compute_displacement_error(forecast.path, truth).mean()


@pytest.mark.parametrize("sample_count", [1, 2])
def test_true_velocity_halves_the_error_of_a_new_track(model, sample_count):
    ade_without_velocity = compute_walkers_ade(model, sample_count, None)
    assert compute_walkers_ade(model, sample_count, 1) < ade_without_velocity / 2


@pytest.mark.parametrize("sample_count", [1, 3, 10])
def test_all_zero_velocity_changes_nothing(model, sample_count):
    expected = compute_walkers_ade(model, sample_count, None)
    assert compute_walkers_ade(model, sample_count, 0) == expected


@pytest.mark.parametrize("sample_count", [1, 2, 3, 10])
@pytest.mark.parametrize("factor", [-1, 1j, 2, 0.3])
def test_wrong_velocity_costs_under_2_percent(model, sample_count, factor):
    ade_without_velocity = compute_walkers_ade(model, sample_count, None)
    assert compute_walkers_ade(model, sample_count, factor) < 1.02 * ade_without_velocity


def test_standing_person_is_likelier_to_start_forwards_than_backwards(model):
    joints = turned(np.tile(REST_POSE, (PERSON_COUNT, 1, 1)), HEADINGS)
    forecast = forecast_people(model, 30, 0 * VELOCITIES, joints=joints)
    offsets = forecast.modes[:, :, -1] - forecast.position[:, None]
    distances_ahead = (offsets @ DIRECTIONS[..., None])[..., 0]
    forward_probability = forecast.mode_probability[distances_ahead > 1].sum()
    assert forward_probability > 2 * forecast.mode_probability[distances_ahead < -1].sum()
