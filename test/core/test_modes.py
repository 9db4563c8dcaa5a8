"""Merging many modes into a few."""

import numpy as np
import pytest

from htp_ros.core.forecast import Forecast

STEP_NUMBERS = np.arange(1, 13)[:, None]


def make_forecast(modes, mode_probability):
    """Return a forecast with (N, K, 12, 2) `modes` and a unit covariance."""
    person_count = len(modes)
    return Forecast(
        path=modes[:, 0],
        covariance=np.broadcast_to(np.eye(2), (person_count, 12, 2, 2)),
        modes=modes,
        mode_probability=mode_probability,
        stamp=0.0,
        step=0.4,
        ids=[""] * person_count,
        position=np.zeros((person_count, 2)),
        velocity=np.zeros((person_count, 2)),
        since_seen=np.zeros(person_count),
        frames_observed=np.zeros(person_count),
        visible_joint_fraction=np.zeros(person_count),
        window=None,
        robot=None,
    )


def compute_mixture_moments(forecast):
    """Return the mixture's (N, T, 2) first and (N, T, 2, 2) second moments."""
    modes = forecast.modes
    second_moments = forecast.mode_covariance + modes[..., None] * modes[..., None, :]
    return [
        np.einsum("nk,nk...->n...", forecast.mode_probability, moments)
        for moments in (modes, second_moments)
    ]


def test_each_branch_of_a_junction_gets_one_mode_with_its_probability():
    branch_steps = np.array([[0.5, 0], [0, 0.5], [0, -0.5]])
    branch_of_mode = np.repeat([0, 1, 2], [14, 4, 2])
    mode_steps = branch_steps[branch_of_mode] + np.random.default_rng(0).normal(0, 0.02, (20, 2))
    utm_offset = 5e6
    modes = STEP_NUMBERS * mode_steps[:, None] + utm_offset
    merged = make_forecast(modes[None], np.full((1, 20), 0.05)).with_modes(3)
    np.testing.assert_allclose(merged.mode_probability, [[0.7, 0.2, 0.1]])
    np.testing.assert_allclose(merged.modes[0, :, -1] - utm_offset, 12 * branch_steps, atol=0.4)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_merging_preserves_the_mean_and_covariance_of_the_mixture(count):
    rng = np.random.default_rng(count)
    modes = rng.normal(0, 0.3, (6, 20, 1, 2)) * STEP_NUMBERS
    original = make_forecast(modes, rng.dirichlet(np.ones(20), 6))
    merged = original.with_modes(count)
    moment_pairs = zip(*map(compute_mixture_moments, (merged, original)), strict=True)
    for actual, expected in moment_pairs:
        np.testing.assert_allclose(actual, expected, atol=1e-8)
    assert merged.mode_covariance.shape == (6, count, 12, 2, 2)
    assert (np.linalg.eigvalsh(merged.mode_covariance) > 0).all()
    assert (np.diff(merged.mode_probability) <= 0).all()
    assert merged.path is original.path


def test_identical_modes_merge_into_the_same_path():
    merged = make_forecast(np.ones((1, 20, 12, 2)), np.full((1, 20), 0.05)).with_modes(3)
    np.testing.assert_allclose(merged.modes, 1)
    np.testing.assert_allclose(merged.mode_probability.sum(), 1)


def test_empty_forecast_has_the_requested_mode_count():
    forecast = make_forecast(np.ones((0, 20, 12, 2)), np.ones((0, 20)))
    assert forecast.with_modes(3).mode_covariance.shape == (0, 3, 12, 2, 2)


def test_mode_count_above_the_model_is_a_no_op_and_zero_is_an_error():
    forecast = make_forecast(np.ones((1, 20, 12, 2)), np.full((1, 20), 0.05))
    assert forecast.with_modes(50) is forecast
    with pytest.raises(ValueError, match="at least"):
        forecast.with_modes(0)
