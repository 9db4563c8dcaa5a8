"""Random tracker characteristics: rates, noise, gaps, short histories and outliers.

A batch has N people and M position samples. These arguments recur:

- `scene_indices`: (N,) sorted; the people of one scene share a sensor.
- `person_indices`: (M,) sorted; the person of each sample.
- `times`: (M,) seconds from the window's stamp, at most 0.
- `hard_case_weight`: from 1; raises the frequency of slow sensors, heavy noise and new tracks.
"""

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, mark_run_ends, to_complex, to_points
from htp_ros.core.noise import sample_track_noise
from htp_ros.core.window import Timing

NEW_TRACK_PROBABILITY = 0.13  # that a person has been seen only 1 to MAX_NEW_TRACK_SAMPLES times
MAX_NEW_TRACK_SAMPLES = 6
REPORTED_VELOCITY_PROBABILITY = 0.35  # that a scene's tracker reports velocities
# That a generated scene of constant velocities has a sensor of 0.9 to 2 Hz. In recordings, a slow
# walker at that rate is mostly someone who is about to stop.
STEADY_SLOW_SENSOR_PROBABILITY = 0.5
MIN_FAULT_RATE = 4  # Hz; from a slower sensor, an outlier or an id swap looks like a sharp turn


def sample_sensor_rates(
    scene_indices: Ints,
    recorded_rates: Floats,
    is_steady: Bools,
    timing: Timing,
    hard_case_weight: float,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Choose a sensor for each scene: about half of the time, the one that recorded it.

    Args:
        scene_indices: (N,) each person's scene.
        recorded_rates: (N,) Hz of each person's recording.
        is_steady: (N,) true in generated scenes of constant velocities.
        timing: Some sensors run at exactly the model's step.
        hard_case_weight: Multiplies the probability of a sensor of 0.9 to 2 Hz.
        rng: Source of randomness.

    Returns:
        (N,) rates in Hz, and (N,) the largest timing jitter as a fraction of the period.
    """
    scene_count = int(scene_indices.max()) + 1
    kinds = _sample_categories((0.12, 0.32, 0.04, 0.03 * hard_case_weight, 0.49), scene_count, rng)
    last_rows = mark_run_ends(scene_indices)
    kinds[is_steady[last_rows] & (rng.random(scene_count) < STEADY_SLOW_SENSOR_PROBABILITY)] = 3
    rates_by_kind = [
        np.full(scene_count, 1 / timing.step),
        _sample_log_uniform(6, 32, scene_count, rng),
        _sample_log_uniform(1, 100, scene_count, rng),
        _sample_log_uniform(0.9, 2, scene_count, rng),
        recorded_rates[last_rows],
    ]
    has_random_rate = (kinds > 0) & (kinds < 4)
    jitter = _select_at_random(0.5, rng.uniform(0, 0.3, scene_count) * has_random_rate, rng)
    return np.choose(kinds, rates_by_kind)[scene_indices], jitter[scene_indices]


def sample_observation_times(
    rates: Floats, jitter: Floats, timing: Timing, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """List the times within the history of `timing` at which each person is sampled.

    Args:
        rates: (N,) Hz.
        jitter: (N,) the largest timing jitter, as a fraction of the period.
        timing: Gives the duration of the history.
        rng: Source of the jitter.

    Returns:
        (M,) person indices and (M,) times, sorted. Each person's last time is exactly 0.
    """
    sample_counts = np.ceil((timing.lookback - 1e-3) * rates).astype(np.intp)
    person_indices = np.arange(len(rates)).repeat(sample_counts)
    periods_back = np.cumsum(sample_counts)[person_indices] - 1 - np.arange(len(person_indices))
    offsets = (periods_back > 0) * jitter[person_indices] * rng.uniform(-1, 1, len(person_indices))
    return person_indices, -(periods_back + offsets) / rates[person_indices]


def sample_detection_mask(
    scene_indices: Ints,
    person_indices: Ints,
    times: Floats,
    hard_case_weight: float,
    rng: np.random.Generator,
) -> Bools:
    """Return (M,) true for the samples that misses, occlusions and short tracks leave.

    The module's docstring describes the arguments.
    """
    person_count = int(person_indices[-1]) + 1
    miss_rate = _select_at_random(0.1, rng.uniform(0, 0.5, person_count), rng)
    miss_rate += _select_at_random(0.3, rng.uniform(0, 0.15, person_count), rng)[scene_indices]
    occlusion_start = rng.uniform(-3.5, -0.5, person_count)
    occlusion_duration = _select_at_random(0.06, rng.uniform(0.3, 1.6, person_count), rng)
    time_since_seen = _select_at_random(0.06, rng.uniform(0, 2.6, person_count), rng)
    is_new_track = rng.random(person_count) < 0.04
    track_duration = np.where(is_new_track, 2.5 * rng.random(person_count) ** 2, np.inf)
    # At start-up, or when the robot turns a corner, all tracks of a scene are new at once.
    scene_duration = 0.05 + 1.25 * rng.random(person_count) ** hard_case_weight
    is_new_scene = rng.random(person_count) < 0.04 * hard_case_weight
    scene_duration = np.where(is_new_scene, scene_duration, np.inf)
    track_duration = np.minimum(track_duration, scene_duration[scene_indices])

    is_detected = rng.random(len(times)) >= miss_rate[person_indices]
    occlusion_time = times - occlusion_start[person_indices]
    is_detected &= (occlusion_time < 0) | (occlusion_time >= occlusion_duration[person_indices])
    is_detected &= times <= -time_since_seen[person_indices]
    is_detected &= times >= -(time_since_seen + track_duration)[person_indices]
    return is_detected


def shorten_to_new_tracks(person_indices: Ints, rng: np.random.Generator) -> Bools:
    """Return (M,) true for the samples to keep, where some people keep only their newest few."""
    row_ends = np.flatnonzero(mark_run_ends(person_indices))
    sample_counts = 1 + MAX_NEW_TRACK_SAMPLES * rng.random(len(row_ends)) ** 1.3 // 1
    sample_counts[rng.random(len(row_ends)) >= NEW_TRACK_PROBABILITY] = np.inf
    return np.arange(len(person_indices)) > (row_ends - sample_counts)[person_indices]


def sample_reported_velocities(
    velocities: Floats, scene_indices: Ints, sample_counts: Ints, rng: np.random.Generator
) -> Floats:
    """Return (N, 2) m/s as each scene's tracker reports true `velocities`; NaN where it does not.

    A velocity of exactly zero reaches a model as NaN, so that fault is among the absent ones.

    Args:
        velocities: (N, 2) m/s.
        scene_indices: (N,) each person's scene.
        sample_counts: (N,) samples so far. The filter of some trackers starts at zero velocity.
        rng: Source of randomness.
    """
    person_count = len(velocities)
    scene_count = int(scene_indices.max()) + 1
    time_constants = _select_at_random(0.3, rng.uniform(0.5, 4, scene_count), rng)  # in samples
    gains = 1 - np.exp((0.7 - sample_counts) / (time_constants[scene_indices] + 1e-9))
    noise_stds = _sample_log_uniform(0.03, 0.4, scene_count, rng)[scene_indices]
    noise = to_complex(rng.standard_normal((person_count, 2)))
    # In another frame, in other units, or random.
    faults = _sample_categories((0.89, 0.05, 0.03, 0.03), scene_count, rng)[scene_indices]
    rotations = np.exp(1j * rng.uniform(0, 2 * np.pi, scene_count))[scene_indices]
    scales = _sample_log_uniform(0.1, 4, scene_count, rng)[scene_indices]
    reported = gains * (to_complex(velocities) + noise_stds * noise)
    reported = np.choose(faults, (reported, reported * rotations, reported * scales, noise))
    is_reported = (rng.random(scene_count) < REPORTED_VELOCITY_PROBABILITY)[scene_indices]
    return np.where(is_reported[:, None], to_points(reported), np.nan)


def sample_position_noise(
    scene_indices: Ints,
    person_indices: Ints,
    times: Floats,
    rates: Floats,
    hard_case_weight: float,
    rng: np.random.Generator,
) -> Floats:
    """Return (M, 2) metres of noise, of one kind per scene: none, mild, strong or drifting.

    `rates` (N,) is each person's sensor rate in Hz. The module's docstring describes the rest.
    """
    scene_count = int(scene_indices.max()) + 1
    kinds = _sample_categories((0.45, 0.34, 0.08 * hard_case_weight**0.5, 0.13), scene_count, rng)
    # A few samples cannot show their own noise, and a fast sensor always has some. A model that
    # expected none would trust the velocity between two of them.
    is_fast = rates[mark_run_ends(scene_indices)] > MIN_FAULT_RATE
    kinds[(kinds == 0) & is_fast & (rng.random(scene_count) < 0.35)] = 1
    mild_std = rng.uniform(0.005, 0.08, scene_count)
    strong_std = rng.uniform(0.05, 0.33, scene_count)
    std_beside_drift = _select_at_random(0.5, mild_std, rng)
    white_std = np.choose(kinds, (np.zeros(scene_count), mild_std, strong_std, std_beside_drift))
    drift_std = _sample_log_uniform(0.02, 0.35, scene_count, rng) * (kinds == 3)
    # People far from a sensor are noisier than those near it.
    person_gains = np.exp(rng.normal(0, 0.15, len(scene_indices)))
    drift_time_constants = _sample_log_uniform(0.3, 4.0, scene_count, rng)
    return sample_track_noise(
        person_indices,
        times,
        white_std[scene_indices] * person_gains,
        drift_std[scene_indices] * person_gains,
        rng,
        drift_time_constants[scene_indices],
    )


def sample_tracking_errors(
    person_indices: Ints, times: Floats, rates: Floats, rng: np.random.Generator
) -> Floats:
    """Return (M, 2) metres: for a few people one outlier, or another's track before an id swap.

    `rates` (N,) is each person's sensor rate in Hz. The module's docstring describes the rest.
    """
    person_count = len(rates)
    kinds = _sample_categories((0.955, 0.03, 0.015), person_count, rng)  # none, outlier, swap
    fault_times = -2.0 * rng.random(person_count) ** 2
    position_errors = rng.normal(0, 0.6, (person_count, 2))[person_indices]
    velocity_errors = rng.normal(0, 0.8, (person_count, 2))[person_indices]

    sample_kinds = (kinds * (rates > MIN_FAULT_RATE))[person_indices, None]
    time_to_fault = (fault_times[person_indices] - times)[:, None]
    is_outlier = (sample_kinds == 1) & (np.abs(time_to_fault) < 0.5 / rates[person_indices, None])
    is_swapped = (sample_kinds == 2) & (time_to_fault > 0.15)
    offsets = position_errors * (is_outlier | is_swapped)
    return offsets + velocity_errors * time_to_fault * is_swapped


def _select_at_random(probability: float, values: Floats, rng: np.random.Generator) -> Floats:
    """Keep each of `values` with `probability`, and set the others to 0."""
    return values * (rng.random(values.shape) < probability)


def _sample_log_uniform(low: float, high: float, count: int, rng: np.random.Generator) -> Floats:
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def _sample_categories(weights: tuple[float, ...], count: int, rng: np.random.Generator) -> Ints:
    """Return `count` indices into `weights`, each with a probability proportional to its weight."""
    return rng.choice(len(weights), count, p=np.array(weights) / sum(weights))
