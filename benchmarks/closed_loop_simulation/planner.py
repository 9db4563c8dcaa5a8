"""The local planner as the simulated robots' controller, and the tuning of its settings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from closed_loop_simulation.crowd import ROBOT_SETTINGS
from closed_loop_simulation.perception import View
from closed_loop_simulation.simulation import CrossingResults, RobotStates, simulate_crossings
from htp_ros.core.arrays import Floats
from htp_ros.planning.local_planner import LocalPlannerSettings, select_velocity

CANDIDATE_MARGINS = (0.65, 0.8)  # metres
COLLISION_COST_LIMITS = (0.5, 1000.0)  # seconds
MAX_TUNING_ITERATIONS = 4
DURATION_TOLERANCE = 0.01  # as a fraction of the target
# Seconds of mean duration for each unit of log(collision_cost).
INITIAL_SLOPE = 0.8
MIN_SLOPE = 0.2

Evaluator = Callable[[LocalPlannerSettings], CrossingResults]


def run_planner(views: Sequence[View], settings: LocalPlannerSettings) -> CrossingResults:
    """Return the results, in order, of all crossings of each of `views`, driven with `settings`."""
    batches = [
        simulate_crossings(
            view.crowd, partial(_compute_velocities, view, settings), indices, view.latency
        )
        for view in views
        for indices in view.iter_batches()
    ]
    return CrossingResults(
        clearance=np.concatenate([batch.clearance for batch in batches]),
        duration=np.concatenate([batch.duration for batch in batches]),
        hit_wall=np.concatenate([batch.hit_wall for batch in batches]),
    )


def tune_planner(evaluate: Evaluator, target_duration: float) -> LocalPlannerSettings:
    """Return the settings with the fewest failures among those that take `target_duration`.

    With equal durations only safety is left to compare, and a duration is a far less noisy target
    than a failure rate.

    Args:
        evaluate: Simulates the tuning crossings.
        target_duration: Mean seconds to the goal.
    """
    candidates = []
    initial_cost = ROBOT_SETTINGS.collision_cost
    for margin in CANDIDATE_MARGINS:
        initial_settings = replace(ROBOT_SETTINGS, margin=margin, collision_cost=initial_cost)
        settings, failure_rate = _fit_collision_cost(evaluate, initial_settings, target_duration)
        candidates.append((settings, failure_rate))
        initial_cost = max(settings.collision_cost / 2, COLLISION_COST_LIMITS[0])
    return min(candidates, key=lambda candidate: candidate[1])[0]


def _fit_collision_cost(
    evaluate: Evaluator, settings: LocalPlannerSettings, target_duration: float
) -> tuple[LocalPlannerSettings, float]:
    """Return `settings` with the cost that takes `target_duration`, and the last failure rate.

    This is the secant method on the cost's logarithm, with which the duration grows smoothly.
    """
    slope = INITIAL_SLOPE
    samples = []  # log(collision_cost) and mean duration
    for _ in range(MAX_TUNING_ITERATIONS):
        results = evaluate(settings)
        samples.append((np.log(settings.collision_cost), results.duration.mean()))
        if len(samples) > 1:
            log_cost_change, duration_change = np.subtract(samples[-1], samples[-2])
            slope = max(duration_change / log_cost_change, MIN_SLOPE)
        duration_error = target_duration - results.duration.mean()
        unlimited_cost = settings.collision_cost * np.exp(duration_error / slope)
        cost = float(np.clip(unlimited_cost, *COLLISION_COST_LIMITS))
        is_at_limit = cost == settings.collision_cost
        settings = replace(settings, collision_cost=cost)
        if is_at_limit or abs(duration_error) < DURATION_TOLERANCE * target_duration:
            break
    return settings, float(results.failed.mean())


def _compute_velocities(view: View, settings: LocalPlannerSettings, robots: RobotStates) -> Floats:
    """Return (R, 2) m/s. The forecast is updated once a frame, and used until the next."""
    if robots.tick == 0:
        view.update_forecasts(robots)
    if robots.base is None:
        return np.zeros_like(robots.positions)
    navigation = view.crowd.crossings.navigation[robots.crossing_indices]
    risk_function = view.make_risk_function(robots, settings.margin)
    return select_velocity(robots.positions, robots.base, navigation, risk_function, settings)
