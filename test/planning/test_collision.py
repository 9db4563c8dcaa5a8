"""`collision_probability`."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.arrays import compute_norm, make_rotation_matrix
from htp_ros.core.displacement import compute_ellipse_bound
from htp_ros.planning import StaleForecast, collision_probability
from htp_ros.planning.mixture_paths import (
    MODE_COVARIANCE_SCALE,
    TAIL_COVARIANCE_SCALE,
    TAIL_WEIGHT,
)


def compute_probability(forecast, point, time, radius=0.6):
    return collision_probability(forecast, [[point]], [time], radius).item()


@pytest.mark.parametrize("std", [0.05, 0.15, 0.4, 1.5])
@pytest.mark.parametrize("aspect_ratio, tolerance", [(1, 0.05), (2, 0.1)])
def test_probability_matches_monte_carlo_estimate(make_forecast, std, aspect_ratio, tolerance):
    rng = np.random.default_rng(0)
    scale_matrix = make_rotation_matrix(np.array(0.6)) * [std, std / aspect_ratio]
    points = rng.uniform(-1, 1, (200, 1, 2)) * (0.6 + 2 * std)
    is_tail = rng.random((5000, 1)) < TAIL_WEIGHT
    scales = np.sqrt(np.where(is_tail, TAIL_COVARIANCE_SCALE, MODE_COVARIANCE_SCALE))
    samples = scales * rng.normal(size=(5000, 2)) @ scale_matrix.T
    expected = (compute_norm(samples - points) < 0.6).mean(axis=1)

    forecast = make_forecast([(0, 0)], covariance=scale_matrix @ scale_matrix.T)
    probability = collision_probability(forecast, points, [2.0])[:, 0]
    assert np.abs(probability - expected).max() < tolerance
    assert probability.mean() == pytest.approx(expected.mean(), rel=0.07)


def test_mixture_keeps_the_coverage_of_the_90_percent_ellipse(make_forecast):
    forecast = make_forecast([(0, 0)], covariance=0.3**2 * np.eye(2))
    radius = 0.3 * compute_ellipse_bound(0.9) ** 0.5
    assert compute_probability(forecast, (0, 0), 2, radius) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("time", [0.0, 0.13, 1.0, 4.75])
@pytest.mark.parametrize("origin", [(0, 0), (500_000.0, 5_400_000.0)])
def test_fast_person_counts_only_at_the_interpolated_position(make_forecast, time, origin):
    forecast = make_forecast([origin], [(4, 0)], 0.01 * np.eye(2))
    offsets = np.array([[[0, 0]], [[1.1, 0]], [[-1.1, 0]], [[9000, 0]]])
    probability = collision_probability(forecast, np.add(origin, (4 * time, 0)) + offsets, [time])
    assert probability[:, 0] == pytest.approx([1, 0, 0, 0], abs=0.01)


def test_times_outside_the_horizon_are_clamped(make_forecast):
    forecast = make_forecast([(0, 0)], [(1, 0)], 0.01 * np.eye(2))
    assert compute_probability(forecast, (0, 0), time=-1) > 0.99
    assert compute_probability(forecast, (4.8, 0), time=60) > 0.99


def test_people_and_candidates_are_independent(make_forecast):
    rng = np.random.default_rng(1)
    positions = rng.uniform(-6, 6, (9, 2))
    velocities = rng.normal(size=(9, 2))
    points = rng.uniform(-3, 3, (40, 7, 2))
    times = rng.uniform(0, 4.8, 7)
    individual = [
        collision_probability(make_forecast([position], [velocity]), points, times)
        for position, velocity in zip(positions, velocities, strict=True)
    ]
    crowd = make_forecast(positions, velocities)
    combined = collision_probability(crowd, points, times)
    np.testing.assert_allclose(combined, 1 - np.prod(1 - np.array(individual), axis=0), atol=0.005)
    first_candidate = collision_probability(crowd, points[:1], times)
    np.testing.assert_allclose(first_candidate, combined[:1], atol=0.005)


def test_probability_is_zero_for_empty_forecast(make_forecast):
    assert not collision_probability(make_forecast([]), np.zeros((3, 2, 2)), [0, 1]).any()


def test_no_candidates_give_an_empty_result(make_forecast):
    probability = collision_probability(make_forecast([(0, 0)]), np.zeros((0, 2, 2)), [0, 1])
    assert probability.shape == (0, 2)


def test_stale_forecast_raises_even_if_empty(make_forecast):
    with pytest.raises(StaleForecast):
        compute_probability(replace(make_forecast([]), stale=True), (0, 0), 1)


@pytest.mark.parametrize(
    "positions, times, radius, expected_message",
    [
        (np.zeros((3, 2)), [0, 1, 2], 0.6, "must be .C, S, 2."),
        (np.zeros((1, 3, 2)), [0, 1], 0.6, "must be .C, S, 2."),
        (np.full((1, 1, 2), np.nan), [0], 0.6, "positions must be finite"),
        (np.zeros((1, 1, 2)), [np.nan], 0.6, "times must be finite"),
        (np.zeros((1, 1, 2)), [0], 0, "radius"),
    ],
)
def test_invalid_argument_is_named(make_forecast, positions, times, radius, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        collision_probability(make_forecast([(0, 0)]), positions, times, radius)


def test_map_noise_and_a_false_wall_at_a_person_hide_no_person(make_forecast, make_map):
    rng = np.random.default_rng(0)
    noise_cells = [(x, y, x + 0.05, y + 0.05) for x, y in rng.uniform(-6, 6, (150, 2))]
    occupancy_map = make_map(*noise_cells, (7, 7, 8, 8))
    crowd = make_forecast([*rng.uniform(-4, 4, (10, 2)), (7.5, 7.5)], rng.normal(0, 0.6, (11, 2)))
    points = rng.uniform(-9, 9, (2000, 3, 2))
    times = [0, 1.3, 4]
    np.testing.assert_allclose(
        collision_probability(replace(crowd, map=occupancy_map), points, times),
        collision_probability(crowd, points, times),
        atol=0.03,
    )


@pytest.mark.parametrize(
    "change",
    [
        {"since_seen": np.array([1.5])},
        {"frames_observed": np.array([2])},
        {"velocity": np.array([[1.2, 0.0]])},
    ],
)
def test_mixture_is_sharpest_for_a_long_track_that_stands_in_view(make_forecast, change):
    forecast = make_forecast([(0, 0)], covariance=0.5**2 * np.eye(2))
    forecast = replace(
        forecast,
        modes=forecast.modes.repeat(2, axis=1),
        mode_probability=np.full((1, 2), 0.5),
        frames_observed=np.array([9]),
    )
    changed = replace(forecast, **change)
    assert compute_probability(changed, (0, 0), 2) < compute_probability(forecast, (0, 0), 2) - 0.03
    points = np.mgrid[-8:8:0.1, -8:8:0.1].reshape(2, -1).T[:, None]
    mass = collision_probability(changed, points, [2], radius=0.2).sum() * 0.1**2 / (np.pi * 0.2**2)
    assert mass == pytest.approx(1, abs=0.05)
