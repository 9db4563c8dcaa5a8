"""The error that a tracker adds to true positions, for training and evaluation alike."""

import numpy as np

from htp_ros.core.arrays import Floats, Ints

_SINUSOID_COUNT = 6  # summed for each person and axis, to give the drift


def sample_track_noise(
    person: Ints,
    time: Floats,
    white_std: float | Floats,
    drift_std: float | Floats,
    rng: np.random.Generator,
    drift_time: float | Floats = 1.0,
) -> Floats:
    """Return (M, 2) metres of white noise plus drift, to add to M samples of N people.

    Args:
        person: (M,) each sample's person index.
        time: (M,) each sample's time, in seconds.
        white_std: Metres an axis; a scalar, or (N,) with one value for each person.
        drift_std: The same for the drift, which averaging a fast sensor does not remove.
        rng: The source of randomness.
        drift_time: Seconds, a scalar or (N,). The drift's correlation is exp(-lag / drift_time).
    """
    person_count = int(person.max(initial=-1)) + 1
    shape = (person_count, 2, _SINUSOID_COUNT)
    # Sinusoids of Cauchy-distributed frequency have that correlation, at any sample times.
    frequencies = rng.standard_cauchy(shape) / np.reshape(drift_time, (-1, 1, 1))
    phases = rng.uniform(0, 2 * np.pi, shape)
    white_stds = np.broadcast_to(white_std, person_count)[person, None]
    noise = rng.standard_normal((len(person), 2)) * white_stds

    amplitudes = np.broadcast_to(drift_std, person_count)[person] * np.sqrt(2 / _SINUSOID_COUNT)
    rows = np.flatnonzero(amplitudes)
    sinusoids = np.cos(frequencies[person[rows]] * time[rows, None, None] + phases[person[rows]])
    noise[rows] += sinusoids.sum(axis=-1) * amplitudes[rows, None]
    return noise
