"""Outliers and swapped ids, and motion that must not be mistaken for them."""

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.forecast import Forecaster

# Each scenario runs for many people at once, 1 km apart, each with a different direction.
PERSON_COUNT = 100
ORIGINS = np.column_stack([1000.0 * np.arange(PERSON_COUNT), np.zeros(PERSON_COUNT)])
ANGLES = 2 * np.pi * np.arange(PERSON_COUNT) / PERSON_COUNT
DIRECTIONS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
X_AXIS = np.array([1.0, 0.0])
Y_AXIS = np.array([0.0, 1.0])


def run_scenario(get_positions, stamps, noise_std=0.02):
    """Return the last forecast, and (PERSON_COUNT,) its error at 2 s in metres.

    `get_positions(stamp)` gives the true positions, relative to ORIGINS.
    """
    rng = np.random.default_rng(0)
    forecaster = Forecaster(ConstantVelocity())
    for stamp in stamps:
        positions = ORIGINS + get_positions(stamp) + rng.normal(0, noise_std, (PERSON_COUNT, 2))
        forecaster.observe_tracks(stamp, range(PERSON_COUNT), positions)
    forecast = forecaster.predict()
    true_positions = ORIGINS + get_positions(stamps[-1] + 2)
    return forecast, np.linalg.norm(forecast.path[:, 4] - true_positions, axis=-1)


@pytest.mark.parametrize("speed", [0, 1.3, 3])
@pytest.mark.parametrize("later_sample_count", [1, 2, 6])
def test_outlier_of_one_meter_in_any_direction_is_removed(speed, later_sample_count):
    def get_positions(stamp):
        return speed * stamp * X_AXIS + DIRECTIONS * (stamp == 0)

    forecast, errors = run_scenario(get_positions, np.arange(-40, later_sample_count + 1) / 10)
    assert errors.max() < 0.5
    assert forecast.frames_observed.min() == 9


@pytest.mark.parametrize("outlier_distance", [0.7, 1.5, 30])
def test_outlier_degrades_only_forecast_of_its_stamp(outlier_distance):
    forecaster = Forecaster(ConstantVelocity())
    degraded_steps = []
    for step in range(30):
        position = [0.13 * step, outlier_distance * (step == 15)]
        forecaster.observe_tracks(step / 10, ["a"], [position])
        assert forecaster.predict().ids == ["a"]
        if forecaster.status.degraded:
            degraded_steps.append(step)
    assert degraded_steps == [15]


@pytest.mark.parametrize("separation", [0.2, 0.6, 1.0, 3.0])
def test_forecast_follows_new_person_soon_after_id_swap(separation):
    def get_positions(stamp):
        if stamp < 0:
            return 1.3 * stamp * X_AXIS
        return separation * Y_AXIS + 1.3 * stamp * DIRECTIONS

    forecast, errors = run_scenario(get_positions, np.arange(-40, 7) / 10)
    assert errors.max() < 0.5
    assert separation < 0.6 or forecast.window.observed_duration.max() < 0.7


@pytest.mark.parametrize("separation", [1.0, 3.0])
def test_history_before_id_swap_is_dropped_for_single_sensor(separation):
    forecaster = Forecaster(ConstantVelocity())
    for stamp in np.arange(46) / 10:
        ids = ["a", "b"] if stamp < 4 else ["b", "a"]
        forecaster.observe_tracks(stamp, ids, [[stamp, 0], [stamp, separation]])
    forecast = forecaster.predict()
    samples = forecast.window.samples
    assert samples.time.min() == pytest.approx(-0.5)
    expected_y = forecast.position[samples.person, 1]
    np.testing.assert_allclose(samples.values[:, 1], expected_y, atol=1e-9)


def test_history_before_id_swap_is_dropped_from_fused_person():
    """The lidar's id drifts onto a person whom the camera has tracked throughout."""
    forecaster = Forecaster(ConstantVelocity())
    for stamp in np.arange(41) / 10:
        lateral_offset = max(2.7 - stamp, 0)
        forecaster.observe_tracks(stamp, ["a"], [[stamp, 0]], sensor="camera")
        forecaster.observe_tracks(stamp, ["b"], [[stamp, lateral_offset]], sensor="lidar")
    forecast = forecaster.predict()
    assert len(forecast.ids) == 1
    np.testing.assert_allclose(forecast.window.samples.values[:, 1], 0, atol=1e-9)


@pytest.mark.parametrize("rate", [2.5, 10, 30])
@pytest.mark.parametrize("noise_std", [0.0, 0.05, 0.15, 0.3])
@pytest.mark.parametrize(("old_speed", "new_speed"), [(1.4, 1.4), (1.4, 0), (3, 3), (0, 3.5)])
def test_noise_corners_stops_and_sprints_keep_history(rate, noise_std, old_speed, new_speed):
    def get_positions(stamp):
        return stamp * (old_speed * X_AXIS if stamp < 0 else new_speed * DIRECTIONS)

    stamps = np.arange(round(-2.5 * rate), round(1.2 * rate) + 1) / rate
    forecast, _ = run_scenario(get_positions, stamps, noise_std)
    assert np.mean(forecast.window.observed_duration > 3) >= 0.95


@pytest.mark.parametrize("ids", [["a", "b"], None])
@pytest.mark.parametrize("rate", [1, 10, 30])
@pytest.mark.parametrize("units_per_meter", [100, 1000])
def test_positions_in_wrong_unit_degrade_status(ids, rate, units_per_meter):
    forecaster = Forecaster(ConstantVelocity())
    for stamp in np.arange(6 * rate) / rate:
        positions = np.array([[1.2 * stamp, 2], [3, 0.9 * stamp]])
        forecaster.observe_tracks(stamp, ids, units_per_meter * positions)
    forecaster.predict()
    assert forecaster.status.degraded
    assert any("metres" in reason for reason in forecaster.status.rejected)
