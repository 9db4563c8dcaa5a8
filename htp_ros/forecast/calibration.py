"""Calibrates the covariance online, by adaptive conformal prediction.

A running forecaster observes the outcome a few seconds after each forecast. Each outcome outside
the 90% ellipse widens later ellipses, and each one inside narrows them a ninth as much, so in the
long run nine in ten fall inside. Only the covariance changes.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm
from htp_ros.core.displacement import compute_ellipse_bound, compute_mahalanobis_squared
from htp_ros.core.forecast import Prediction
from htp_ros.core.time_reset import ResetKind, TimeReset
from htp_ros.core.window import Timing, Window
from htp_ros.forecast.forecast_history import TIME_TOLERANCE, ForecastHistory, Outcomes

TARGET_COVERAGE = 0.9
MAX_SCALE_HISTORY = 64  # scales kept for forecasts at earlier stamps

_MAX_MAHALANOBIS_SQUARED = compute_ellipse_bound(TARGET_COVERAGE)
_GROUPS = np.arange(2)[:, None]  # 0 for standing people, 1 for moving people


@dataclass(frozen=True)
class CalibratorConfig:
    """`timing` is fixed. If `adapt` is False, forecasts are scored and the scale stays at 1."""

    timing: Timing = Timing()
    adapt: bool = True
    min_moving_speed: float = 0.3  # m/s over the forecast; slower people have their own scales
    min_variance_scale: float = 1 / 4  # half the ellipse's width
    max_variance_scale: float = 25.0  # five times its width
    # m / s^1.5, of a variance added to every forecast. Nine in ten standing people do not move, so
    # no scale would leave room for the one who starts to walk.
    variance_floor_std: float = 0.025
    # A mixture has modes of its own for that person, so the ellipse of a model that gives one may
    # shrink further, to this scale. A scale below 1 then applies to the added variance too.
    min_mixture_ellipse_scale: float = 1 / 16
    learning_rate: float = 0.06  # change of the log variance for one outcome
    # Outcomes at one step and one instant are correlated, so more count as this many.
    max_effective_outcomes: int = 6
    # Steps over which an outcome is distributed, because sensors are not aligned with the steps.
    step_kernel_std: float = 0.7
    statistics_decay_count: int = 20_000  # outcomes after which a running figure's weight is 1/e


class ErrorStatistics(NamedTuple):
    """Running figures over recent outcomes; None until the first is scored."""

    outcome_count: int = 0  # in total
    ade: float | None = None  # metres
    constant_velocity_ade: float | None = None  # metres
    coverage: float | None = None  # fraction inside the published 90% ellipse
    # Of the forecast steps that fell due. The person was out of view at the others.
    scored_fraction: float | None = None


class Calibrator:
    """Scores forecasts once per step, and keeps a variance scale for each step and group.

    Attributes:
        statistics: Of the outcomes that were scored.
    """

    def __init__(self, config: CalibratorConfig | None = None) -> None:
        self._config = config or CalibratorConfig()
        self.reset(TimeReset(ResetKind.FULL))

    @property
    def config(self) -> CalibratorConfig:
        """May be replaced between calls. Turning `adapt` off discards the learned scales."""
        return self._config

    @config.setter
    def config(self, config: CalibratorConfig) -> None:
        self._config = config
        self._compute_step_constants()
        if not config.adapt:
            self._log_scale[:] = 0.0
            self._restart_scale_history()

    def reset(self, time_reset: TimeReset) -> None:
        """Discard the unscored forecasts, and the scales if `time_reset` may repeat outcomes."""
        if time_reset.kind is ResetKind.FULL:
            self.statistics = ErrorStatistics()
            self._compute_step_constants()
        if time_reset.kind in (ResetKind.FULL, ResetKind.LOOP, ResetKind.CLOCK_RESTART):
            self._log_scale = np.zeros((len(_GROUPS), self._config.timing.horizon))
            # Outcome count, error, constant velocity's error, and outcomes inside the ellipse.
            self._decayed_sums = np.zeros(4)
            self._decayed_due_count = 0.0
        self._forecast_history = ForecastHistory(self._config.timing)
        self._restart_scale_history()

    def calibrate(
        self,
        stamp: float,
        keys: Ints,
        window: Window,
        observed: Bools,
        prediction: Prediction,
        learn: bool,
    ) -> Prediction:
        """Return `prediction` with its covariance, and those of its modes, calibrated.

        Args:
            stamp: Of `window`, in seconds.
            keys: (N,) identify the people across calls.
            window: The N people.
            observed: (N,) False for people known only from coasted positions.
            prediction: The model's, for `window`.
            learn: Whether to score earlier forecasts and store this one. If False, nothing changes.
        """
        has_mixture = prediction.explicit_mode_covariance is not None
        displacement = compute_norm(prediction.path[:, -1] - window.position)
        groups = (displacement > self._min_moving_displacement).view(np.int8)
        next_update_stamp = self._scale_history[-1][0] + self._config.timing.step
        is_update_due = learn and stamp >= next_update_stamp - TIME_TOLERANCE
        if is_update_due:
            outcomes = self._forecast_history.match(stamp, keys, window, observed)
            if outcomes is not None:
                self._score_outcomes(outcomes, window, has_mixture)
            self._update_scored_fraction(self._forecast_history.count_due_steps(stamp))
            self._scale_history.append((stamp, np.exp(self._log_scale)))
        variance_scale = self._get_scale_at(stamp).take(groups, axis=0)
        if is_update_due:
            self._forecast_history.store(
                stamp, window, observed, prediction, groups, variance_scale
            )
        covariance = prediction.covariance * variance_scale[..., None, None]
        floor_scale = np.minimum(variance_scale, 1)[..., None, None] if has_mixture else 1.0
        covariance += self._covariance_floor * floor_scale
        mode_covariance = prediction.explicit_mode_covariance
        if mode_covariance is not None:
            # The scale is repeated, because broadcasting over an innermost axis of 2 is slow.
            mode_scale = np.maximum(variance_scale, self._config.min_variance_scale)
            element_scale = mode_scale.repeat(4, axis=1).reshape(covariance.shape)
            mode_covariance = mode_covariance * element_scale[:, None]
        return Prediction(
            prediction.path,
            covariance,
            prediction.modes,
            prediction.mode_probability,
            explicit_mode_covariance=mode_covariance,
        )

    def _compute_step_constants(self) -> None:
        future_times = self._config.timing.future
        self._step_numbers = np.arange(1.0, len(future_times) + 1)[:, None]
        self._min_moving_displacement = self._config.min_moving_speed * future_times[-1]
        variance_floor = self._compute_variance_floor(future_times)
        self._covariance_floor = variance_floor[:, None, None] * np.eye(2)

    def _compute_variance_floor(self, times_ahead: Floats) -> Floats:
        """Return the variance per axis, in m^2, that is added at `times_ahead` seconds."""
        return self._config.variance_floor_std**2 * times_ahead * times_ahead * times_ahead

    def _restart_scale_history(self) -> None:
        # Each scale has the stamp from which it applies, so no later outcome changes a forecast.
        initial_entry = (-math.inf, np.exp(self._log_scale))
        self._scale_history = deque([initial_entry], maxlen=MAX_SCALE_HISTORY)

    def _get_scale_at(self, stamp: float) -> Floats:
        """Return the (2, T) variance scale that applied at `stamp`."""
        for start_stamp, scale in reversed(self._scale_history):
            if start_stamp <= stamp:
                return scale
        return self._scale_history[0][1]

    def _score_outcomes(self, outcomes: Outcomes, window: Window, has_mixture: bool) -> None:
        """Update the statistics and the scales from `outcomes` of the people in `window`."""
        timing = self._config.timing
        # The statistics use the published scale. Learning uses the current one, or it would keep
        # correcting an error that it has already corrected.
        nearest_steps = np.minimum(np.rint(outcomes.steps_ahead).astype(np.intp), timing.horizon)
        current_scale = self._scale_history[-1][1][outcomes.group, nearest_steps - 1]
        scales = np.array([outcomes.variance_scale, current_scale])
        covariances = scales[:, None] * outcomes.covariance  # (2, 4, M)

        # The observation has noise of its own, which is not an error of the forecast.
        noise_variance = (window.inter_slot_noise_std**2).take(outcomes.person_index)
        variance_floor = self._compute_variance_floor(outcomes.steps_ahead * timing.step)
        if has_mixture:
            variance_floor = variance_floor * np.minimum(scales, 1)[:, None]
        diagonals = covariances[:, ::3]
        diagonals += noise_variance + variance_floor
        matrices = covariances.reshape(2, 2, 2, -1).transpose(0, 3, 1, 2)  # (2, M, 2, 2)
        distances_squared = compute_mahalanobis_squared(outcomes.error.T, matrices)
        is_inside_published, is_inside_current = distances_squared <= _MAX_MAHALANOBIS_SQUARED

        self._update_statistics(outcomes, is_inside_published)
        if self._config.adapt:
            self._update_scales(outcomes, is_inside_current, has_mixture)

    def _update_statistics(self, outcomes: Outcomes, is_inside: Bools) -> None:
        """Add `outcomes` to the running figures; `is_inside` (M,) refers to the 90% ellipse."""
        outcome_count = len(is_inside)
        squared_errors = np.square([outcomes.error, outcomes.baseline_error])  # (2, xy, M)
        distances = np.sqrt(squared_errors[:, 0] + squared_errors[:, 1])
        error_sums = np.add.reduce(distances, axis=1).tolist()
        decay = math.exp(-outcome_count / self._config.statistics_decay_count)
        self._decayed_due_count *= decay
        self._decayed_sums *= decay
        self._decayed_sums += (outcome_count, *error_sums, int(np.count_nonzero(is_inside)))
        means = (self._decayed_sums[1:] / self._decayed_sums[0]).tolist()
        self.statistics = ErrorStatistics(self.statistics.outcome_count + outcome_count, *means)

    def _update_scored_fraction(self, due_count: int) -> None:
        """Add `due_count` forecast steps that fell due, whether or not they could be scored."""
        self._decayed_due_count += due_count
        if self._decayed_due_count:
            fraction = min(float(self._decayed_sums[0]) / self._decayed_due_count, 1.0)
            self.statistics = self.statistics._replace(scored_fraction=fraction)

    def _update_scales(self, outcomes: Outcomes, is_inside: Bools, has_mixture: bool) -> None:
        """Raise the scales where too few `outcomes` are inside (`is_inside`), else lower them."""
        config = self._config
        step_offsets = self._step_numbers - outcomes.steps_ahead  # (T, M)
        step_weights = np.exp(np.square(step_offsets) * (-0.5 / config.step_kernel_std**2))
        group_weights = (outcomes.group == _GROUPS) / np.add.reduce(step_weights)  # (2, M)
        coverage_deficit = (group_weights * (TARGET_COVERAGE - is_inside)) @ step_weights.T
        outcome_weight = group_weights @ step_weights.T  # (2, T)
        coverage_deficit /= np.maximum(outcome_weight, config.max_effective_outcomes)
        gain = config.learning_rate * config.max_effective_outcomes
        log_scale = self._log_scale + gain * coverage_deficit
        min_scale = config.min_mixture_ellipse_scale if has_mixture else config.min_variance_scale
        log_scale = np.maximum(log_scale, math.log(min_scale))
        self._log_scale = np.minimum(log_scale, math.log(config.max_variance_scale))
