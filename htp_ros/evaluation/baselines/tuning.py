"""Construction of the three baselines, with parameters that suit the input's noise."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.optimize import minimize

from htp_ros.core.arrays import Floats
from htp_ros.core.displacement import (
    ConstantVelocity,
    compute_displacement_error,
    extrapolate_positions,
)
from htp_ros.core.forecast import Model
from htp_ros.core.recording import Recording
from htp_ros.core.window import Samples, Timing, Window
from htp_ros.data.synthetic.degradation import NO_DEGRADATION, Degradation
from htp_ros.evaluation.baselines.kalman import Kalman
from htp_ros.evaluation.baselines.social_force import MAX_INTERACTION_DISTANCE, SocialForce
from htp_ros.evaluation.replay import MatchedForecast, Replay
from htp_ros.evaluation.scoring import make_no_windows_error

CONSTANT_VELOCITY = "constant velocity"
KALMAN = "Kalman filter"
SOCIAL_FORCE = "social force"

# Limits on the cost of tuning. Larger inputs are subsampled.
MAX_TUNING_FRAMES = 2000
MAX_KALMAN_SAMPLES = 100_000
MAX_SOCIAL_FORCE_FRAMES = 100

STRENGTH_GRID = (0.1, 0.3, 1.0, 3.0)  # m/s^2
REACH_GRID = (0.1, 0.2, 0.4)  # m


def build_baselines(
    timing: Timing,
    degradation: Degradation = NO_DEGRADATION,
    validation: Iterable[Recording] | None = None,
    input_noise_std: float = 0.0,
    complete: bool = True,
) -> dict[str, Model]:
    """Return constant velocity, the Kalman filter and the social force model, by name.

    Args:
        timing: Window lengths and step of the models.
        degradation: The faults that will be added to the input.
        validation: Recordings to tune on, under the same `degradation`. Without them, the
            parameters follow from the noise by a rule that was fitted on ETH/UCY validation crowds.
        input_noise_std: The input's noise before `degradation`, in metres per axis.
        complete: Tune only on windows whose whole past and future are known.
    """
    white_std = float(np.hypot(input_noise_std, degradation.noise))
    drift_std = degradation.drift
    kalman = Kalman(
        timing,
        noise=math.hypot(0.002, 1.35 * white_std),
        drift=math.hypot(0.004, 0.5 * white_std, 1.4 * drift_std),
    )
    # The noisier a track is, the more the forces contribute beyond the filter.
    strength = float(np.clip(20 * (white_std + drift_std), 0.1, 3.0))
    social_force = SocialForce(kalman, strength)
    if validation is not None:
        matches = sample_tuning_set(validation, timing, degradation, complete)
        social_force = tune_social_force(tune_kalman(kalman, matches), matches)
    return {
        CONSTANT_VELOCITY: ConstantVelocity(timing),
        KALMAN: social_force.kalman,
        SOCIAL_FORCE: social_force,
    }


def sample_tuning_set(
    validation: Iterable[Recording], timing: Timing, degradation: Degradation, complete: bool = True
) -> list[MatchedForecast]:
    """Return a reservoir sample of at most MAX_TUNING_FRAMES windows with their ground truth.

    Args:
        validation: The recordings to sample from.
        timing: Window lengths and step.
        degradation: The faults to add to the input.
        complete: Use only windows whose whole past and future are known.
    """
    rng = np.random.default_rng(0)
    tracks_only_degradation = replace(degradation, skeletons="none")
    matches: list[MatchedForecast] = []
    frame_count = 0
    for recording in validation:
        replay = Replay(recording, timing, tracks_only_degradation, complete=complete)
        for match in replay.run(ConstantVelocity(timing), calibrate=False):
            frame_count += 1
            if frame_count <= MAX_TUNING_FRAMES:
                matches.append(match)
            elif (index := rng.integers(frame_count)) < MAX_TUNING_FRAMES:
                matches[index] = match
    if not matches:
        raise make_no_windows_error(timing, "tune on", complete)
    return matches


def tune_kalman(initial: Kalman, matches: Sequence[MatchedForecast]) -> Kalman:
    """Return the filter with the lowest ADE on `matches`, searching from `initial`.

    The ADE determines only the ratios of the four standard deviations. Their common scale is then
    set to its maximum-likelihood value.
    """
    sample_count = sum(
        int(match.window.sample_count[match.scored_forecast_rows].sum()) for match in matches
    )
    samples, truth = collect_scored_samples(matches[:: sample_count // MAX_KALMAN_SAMPLES + 1])

    def make_kalman(log_stds: Floats) -> Kalman:
        noise, drift, speed = np.clip(np.exp(log_stds), 1e-4, 1e2).tolist()
        return replace(initial, noise=noise, drift=drift, speed=speed)

    def compute_ade(log_stds: Floats) -> float:
        error, _ = compute_kalman_errors(make_kalman(log_stds), samples, truth)
        return float(np.nanmean(error))

    start = np.log([initial.noise, max(initial.drift, initial.noise / 3), initial.speed])
    simplex = np.vstack([start, start + np.eye(3)])
    options = {"initial_simplex": simplex, "maxfev": 60, "xatol": 0.05, "fatol": 1e-4}
    best = make_kalman(minimize(compute_ade, start, method="Nelder-Mead", options=options).x)

    error, variance = compute_kalman_errors(best, samples, truth)
    scale = max(float(np.sqrt(np.nanmean(error**2 / variance) / 2)), 0.01)
    stds = (best.acceleration, best.noise, best.drift, best.speed)
    return Kalman(best.timing, *(scale * std for std in stds))


def tune_social_force(kalman: Kalman, matches: Sequence[MatchedForecast]) -> SocialForce:
    """Return the model on top of `kalman` whose strength and reach give the lowest ADE.

    The frames in `matches` are shifted along x until they cannot interact, and simulated at once.
    """
    positions = []
    velocities = []
    scored_rows = []
    futures = []
    next_x = 0.0
    person_count = 0
    for match in matches[:: len(matches) // MAX_SOCIAL_FORCE_FRAMES + 1]:
        position, velocity, _ = kalman.filter_samples(match.window.samples)
        shift = np.array([next_x, 0]) - position.min(axis=0)
        positions.append(position + shift)
        velocities.append(velocity)
        scored_rows.append(match.scored_forecast_rows + person_count)
        futures.append(match.truth.future[match.scored_truth_rows] + shift)
        next_x = float(positions[-1][:, 0].max()) + 2 * MAX_INTERACTION_DISTANCE
        person_count += len(position)

    def compute_ade(model: SocialForce) -> float:
        paths = model.simulate_paths(np.concatenate(positions), np.concatenate(velocities))
        scored_paths = paths[np.concatenate(scored_rows)]
        return float(np.nanmean(compute_displacement_error(scored_paths, np.concatenate(futures))))

    grid = product(STRENGTH_GRID, REACH_GRID)
    return min((SocialForce(kalman, strength, reach) for strength, reach in grid), key=compute_ade)


def compute_kalman_errors(kalman: Kalman, samples: Samples, truth: Floats) -> tuple[Floats, Floats]:
    """Return the (W, T) errors in metres, and the (W, T) predicted variances per axis.

    Args:
        kalman: The filter to run.
        samples: The observations of W windows, as from `collect_scored_samples`.
        truth: (W, T, 2) true future positions, in metres.
    """
    position, velocity, variance = kalman.filter_samples(samples)
    path = extrapolate_positions(position, velocity, kalman.timing.future)
    return compute_displacement_error(path, truth), variance


def collect_scored_samples(matches: Sequence[MatchedForecast]) -> tuple[Samples, Floats]:
    """Return the samples of the W scored people in `matches`, and their (W, T, 2) true futures."""
    windows = []
    futures = []
    for match in matches:
        forecast_rows = match.scored_forecast_rows
        is_scored = np.isin(np.arange(len(match.forecast.ids)), forecast_rows)
        windows.append(match.window.select_people(is_scored))
        futures.append(match.truth.future[match.scored_truth_rows[np.argsort(forecast_rows)]])
    return Window.concatenate(windows).samples, np.concatenate(futures)
