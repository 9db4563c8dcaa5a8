"""The A/B test of imported routes, which may be outdated or belong to another site.

A few people are regularly forecast both with and without those routes, and both forecasts are
scored against what the people then do. Routes that increase the error are disabled, not deleted,
and are enabled again when they reduce it.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from htp_ros.context.config import ValidationConfig
from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm, find_indices
from htp_ros.core.window import Window

_MAX_OPEN_TRIALS = 8  # more than start within one horizon
_MAX_DECISIONS = 16  # kept for queries about earlier stamps


class ValidationTrial(NamedTuple):
    """A request to forecast the same N people twice."""

    stamp: float
    keys: Ints  # (N,)
    windows: tuple[Window, Window]  # with the imported routes, and without them


class _TrialPaths(NamedTuple):
    stamp: float
    keys: Ints  # (N,)
    paths: Floats  # (2, N, T, 2) with the imported routes, and without them


class RouteValidator:
    """Decides whether imported routes are used. It receives forecasts, and never runs a model."""

    def __init__(self, config: ValidationConfig) -> None:
        self._config = config
        self._update_count = 0
        self._excess_error = 0.0  # metres; decayed sum of (error with - error without)
        self._trials: deque[_TrialPaths] = deque(maxlen=_MAX_OPEN_TRIALS)
        self._decisions = deque([(-math.inf, True)], maxlen=_MAX_DECISIONS)  # (stamp, is_enabled)

    def is_enabled(self, stamp: float = math.inf) -> bool:
        """Return whether the imported routes were enabled at `stamp`; by default, now."""
        for decision_stamp, is_enabled in reversed(self._decisions):
            if decision_stamp <= stamp:
                return is_enabled
        return True

    def score_trials(self, stamp: float, keys: Ints, window: Window) -> None:
        """Compare the open trials with the current positions, and update the decision.

        Args:
            stamp: Seconds, on the same clock as the trials' stamps.
            keys: (N,) identify the people of `window`.
            window: The observed people.
        """
        is_current = _get_current_people(window)
        for trial in self._trials:
            step_index = round((stamp - trial.stamp) / window.timing.step) - 1
            trial_rows = find_indices(keys, trial.keys)
            is_scored = is_current & (trial_rows >= 0)
            if step_index < window.timing.horizon and is_scored.any():
                forecast_positions = trial.paths[:, trial_rows[is_scored], step_index]
                errors_with, errors_without = compute_norm(
                    forecast_positions - window.position[is_scored]
                )
                self._excess_error *= math.exp(-is_scored.sum() / self._config.decay_count)
                self._excess_error += float(np.nansum(errors_with - errors_without))
        is_enabled = self._excess_error <= self._config.max_excess_error
        if is_enabled != self.is_enabled():
            self._decisions.append((stamp, is_enabled))

    def select_trial_people(self, window: Window) -> Bools | None:
        """Return the (N,) mask of `window` to forecast in a new trial, or None if none is due.

        Call it once for each update. The robot is included, since it is everyone's neighbour.
        """
        self._update_count += 1
        is_due = (
            self._update_count <= self._config.initial_trial_count
            or self._update_count % self._config.trial_interval == 0
        )
        is_current = _get_current_people(window)
        if not is_due or not is_current.any():
            return None
        is_robot = np.arange(len(window)) == window.robot
        return is_robot | (is_current & (np.cumsum(is_current) <= self._config.max_people))

    def add_trial_paths(self, trial: ValidationTrial, paths: list[Floats]) -> None:
        """Open a `trial`, given the (N, T, 2) `paths` forecast for each of its two windows."""
        self._trials.append(_TrialPaths(trial.stamp, trial.keys, np.stack(paths)))

    def discard_trials(self) -> None:
        """Drop the open trials, because keys and stamps restart. The decision is kept."""
        self._trials.clear()
        self._decisions = deque([(-math.inf, self.is_enabled())], maxlen=_MAX_DECISIONS)


def _get_current_people(window: Window) -> Bools:
    """Return the (N,) mask of the people, not the robot, who were observed in the last step."""
    is_robot = np.arange(len(window)) == window.robot
    return (window.since_seen < window.timing.step) & ~is_robot
