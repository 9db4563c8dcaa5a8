"""The Kalman filter, the social force model, their tuning, and the causal metric."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.window import Samples, Timing
from htp_ros.data.synthetic.degradation import Degradation
from htp_ros.evaluation.baselines.kalman import Kalman
from htp_ros.evaluation.baselines.social_force import SocialForce
from htp_ros.evaluation.baselines.tuning import (
    CONSTANT_VELOCITY,
    KALMAN,
    SOCIAL_FORCE,
    build_baselines,
)
from htp_ros.evaluation.causal import measure_causal_effects
from htp_ros.evaluation.scoring import evaluate


def run_reference_filter(kalman, times, measurements):
    """Return the position and velocity at time 0 and the variance at 4.8 s, by dense matrices."""

    def propagate(state, covariance, dt):
        transition = block_diag([[1, dt], [0, 1]], np.exp(-dt))
        motion_noise = kalman.acceleration**2 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        process_noise = block_diag(motion_noise, kalman.drift**2 * (1 - np.exp(-2 * dt)))
        return transition @ state, transition @ covariance @ transition.T + process_noise

    state = np.vstack([measurements[-1], np.zeros((2, 2))])
    covariance = np.diag([10, kalman.speed, kalman.drift]) ** 2
    observation = np.array([1, 0, 1])
    for dt, measurement in zip(np.diff(times, append=0), measurements, strict=True):
        gain = covariance @ observation / (observation @ covariance @ observation + kalman.noise**2)
        state = state + np.outer(gain, measurement - observation @ state)
        covariance = covariance - np.outer(gain, observation @ covariance)
        state, covariance = propagate(state, covariance, dt)
    _, future_covariance = propagate(state, covariance, 4.8)
    return state[0], state[1], future_covariance[0, 0]


def test_batched_kalman_filter_matches_the_reference_for_unequal_sample_counts():
    rng = np.random.default_rng(0)
    kalman = Kalman(noise=0.05, drift=0.1)
    sample_counts = [7, 1, 30]
    times = [np.sort(rng.uniform(-3, 0, count)) for count in sample_counts]
    measurements = [5e5 + time[:, None] + rng.normal(0, 0.1, (len(time), 2)) for time in times]
    person = np.repeat([0, 1, 2], sample_counts)
    samples = Samples(person, np.concatenate(times), np.concatenate(measurements))
    position, velocity, variance = kalman.filter_samples(samples)
    for row in range(3):
        actual = np.hstack([position[row], velocity[row], variance[row, -1]])
        expected = np.hstack(run_reference_filter(kalman, times[row], measurements[row]))
        assert actual == pytest.approx(expected, abs=1e-6, rel=0)


def test_social_force_separates_a_head_on_pair_and_ignores_a_distant_person():
    start = np.array([[-2, 0.1], [2, -0.1], [0, 30]])
    velocity = np.array([[1, 0], [-1, 0], [0, 1.0]])
    paths = SocialForce(Kalman(), strength=3, reach=0.4).simulate_paths(start, velocity)
    assert paths[0, -1, 1] > 0.2 and paths[1] == pytest.approx(-paths[0])
    assert paths[2] == pytest.approx(start[2] + Timing().future[:, None] * velocity[2])


def test_tuning_adapts_to_noise_that_was_not_declared(make_recording, straight_paths):
    noise = np.random.default_rng(0).normal(0, 0.1, straight_paths.shape)
    recording = make_recording(straight_paths + noise)
    untuned = evaluate([recording], build_baselines(Timing()))
    tuned = evaluate([recording], build_baselines(Timing(), validation=[recording]))
    for name in (KALMAN, SOCIAL_FORCE):
        assert tuned.compute_error(name).mean() < 0.5 * untuned.compute_error(name).mean()


def test_kalman_filter_beats_constant_velocity_under_declared_noise(make_recording, straight_paths):
    degradation = Degradation(noise=0.05)
    baselines = build_baselines(Timing(), degradation)
    results = evaluate([make_recording(straight_paths)], baselines, degradation)
    constant_velocity_ade = results.compute_error(CONSTANT_VELOCITY).mean()
    assert results.compute_error(KALMAN).mean() < 0.5 * constant_velocity_ade


def test_causal_error_equals_the_true_effect_for_a_model_that_ignores_neighbours():
    models = {"independent": ConstantVelocity(), "social": SocialForce(Kalman(), 3, 0.4)}
    independent, social = measure_causal_effects(models).values()
    assert independent["effect"].value == 0
    assert independent["error"].value == independent["true_effect"].value > 0.1
    assert social["effect"].value > 0
    assert social["error"].value < independent["error"].value
