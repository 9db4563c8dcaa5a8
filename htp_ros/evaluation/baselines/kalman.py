"""A nearly-constant-velocity Kalman filter that receives every raw sample."""

from dataclasses import dataclass, field

import numpy as np

from htp_ros.core.arrays import Floats, mark_run_ends
from htp_ros.core.displacement import extrapolate_positions, make_isotropic_prediction
from htp_ros.core.forecast import Prediction
from htp_ros.core.window import Samples, Timing, Window

DRIFT_TIME_CONSTANT = 1.0  # s; the sensor's drift is a first-order Gauss-Markov process
INITIAL_POSITION_STD = 10.0  # m, before the first sample

_POSITION, _VELOCITY, _DRIFT = range(3)  # the state of one axis


@dataclass(frozen=True)
class Kalman:
    """A model whose state, for each axis, is a position, a velocity and the sensor's drift."""

    tracks_only = True

    timing: Timing = field(default_factory=Timing)
    acceleration: float = 0.14  # m/s^1.5: square root of the process noise's spectral density
    noise: float = 0.01  # m per axis: standard deviation of the white measurement noise
    drift: float = 0.0  # m per axis: standard deviation of the correlated measurement noise
    speed: float = 0.5  # m/s per axis: standard deviation of the velocity before the first sample

    def __call__(self, window: Window) -> Prediction:
        """Return one straight path for each person in `window`."""
        position, velocity, variance = self.filter_samples(window.samples)
        path = extrapolate_positions(position, velocity, self.timing.future)
        return make_isotropic_prediction(path, variance)

    def filter_samples(self, samples: Samples) -> tuple[Floats, Floats, Floats]:
        """Filter the `samples` of N people, which are sorted by person and then by time.

        Returns:
            (N, 2) positions and (N, 2) velocities at time 0, and the (N, T) position variance per
            axis at each future step. Metres and seconds, in the frame of `samples`.
        """
        person = samples.person
        newest_rows = np.flatnonzero(mark_run_ends(person))
        person_count = len(newest_rows)
        origin = samples.values[newest_rows]

        # All people are filtered together, one sample each per iteration, aligned at their newest
        # sample. A last iteration with no measurement advances the state to time 0.
        max_sample_count = int(np.bincount(person).max(initial=0))
        iteration = np.arange(len(person)) - newest_rows[person] + max_sample_count - 1
        time = np.full((max_sample_count + 1, person_count), np.nan)
        time[iteration, person] = samples.time
        measurements = np.zeros((max_sample_count + 1, 2, person_count))
        measurements[iteration, :, person] = samples.values - origin[person]
        is_measured = np.isfinite(time)
        time[-1] = 0
        time_steps = np.nan_to_num(np.diff(time, axis=0, prepend=np.nan))

        # People are the last axis, so that NumPy operates on long rows and not on 3x3 matrices.
        state = np.zeros((3, 2, person_count))
        initial_variance = np.diag([INITIAL_POSITION_STD, self.speed, self.drift]) ** 2
        covariance = np.repeat(initial_variance[..., None], person_count, axis=-1)
        for time_step, measurement, mask in zip(time_steps, measurements, is_measured, strict=True):
            self._propagate_state(state, covariance, time_step)
            # A measurement is the position plus the drift.
            cross_covariance = covariance[_POSITION] + covariance[_DRIFT]
            innovation_variance = (
                cross_covariance[_POSITION] + cross_covariance[_DRIFT] + self.noise**2
            )
            gain = (cross_covariance * (mask / innovation_variance))[:, None]
            state += gain * (measurement - state[_POSITION] - state[_DRIFT])
            covariance -= gain * cross_covariance

        future_covariance = np.repeat(covariance[..., None], self.timing.horizon, axis=-1)
        unused_state = np.zeros_like(future_covariance)
        self._propagate_state(unused_state, future_covariance, self.timing.future)
        position = origin + state[_POSITION].T
        return position, state[_VELOCITY].T, future_covariance[_POSITION, _POSITION]

    def _propagate_state(self, state: Floats, covariance: Floats, time_step: Floats) -> None:
        """Advance (3, 2, ...) `state` and (3, 3, ...) `covariance` by `time_step` s, in place."""
        drift_decay = np.exp(time_step / -DRIFT_TIME_CONSTANT)
        # The transition matrix F is applied to the state, and to both sides of the covariance.
        for rows in (state, covariance, covariance.swapaxes(0, 1)):
            rows[_POSITION] += time_step * rows[_VELOCITY]
            rows[_DRIFT] *= drift_decay
        velocity_variance = self.acceleration**2 * time_step
        covariance[_POSITION, _POSITION] += velocity_variance * time_step**2 / 3
        covariance[_POSITION, _VELOCITY] += velocity_variance * time_step / 2
        covariance[_VELOCITY, _POSITION] = covariance[_POSITION, _VELOCITY]
        covariance[_VELOCITY, _VELOCITY] += velocity_variance
        covariance[_DRIFT, _DRIFT] += self.drift**2 * (1 - drift_decay**2)
