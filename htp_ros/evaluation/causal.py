"""How well a model predicts the effect of a neighbour, in simulated encounters of two people."""

from collections.abc import Mapping

import numpy as np

from htp_ros.core.arrays import Floats, compute_norm, turned
from htp_ros.core.forecast import Model
from htp_ros.core.window import Timing
from htp_ros.data.synthetic.plaza import VELOCITY_TIME_CONSTANT, compute_avoidance_acceleration
from htp_ros.evaluation.bootstrap import Bootstrap, Estimate
from htp_ros.forecast import Forecaster

ENCOUNTER_COUNT = 200
ENCOUNTER_SPACING = 100.0  # m; all encounters share one scene, too far apart to interact
SUBSTEP_COUNT = 8  # integration steps for each forecast step


def measure_causal_effects(models: Mapping[str, Model]) -> dict[str, dict[str, Estimate]]:
    """Measure how removing a neighbour changes each model's forecast of a walker.

    The walker's past is the same with and without the neighbour.

    Args:
        models: Models with equal timing, by name.

    Returns:
        For each model, in metres averaged over the steps: the shift of the true future
        (`true_effect`), the shift of the forecast (`effect`), and their difference (`error`).
    """
    timing = next(iter(models.values())).timing
    past, true_shift = _simulate_encounters(timing)
    bootstrap = Bootstrap(np.arange(ENCOUNTER_COUNT))
    effects = {}
    for name, model in models.items():
        shift = _predict_walkers(model, past) - _predict_walkers(model, past[:ENCOUNTER_COUNT])
        shifts = {"true_effect": true_shift, "effect": shift, "error": shift - true_shift}
        effects[name] = {
            key: bootstrap.estimate_mean(compute_norm(vectors).mean(axis=1))
            for key, vectors in shifts.items()
        }
    return effects


def _simulate_encounters(timing: Timing) -> tuple[Floats, Floats]:
    """Simulate E = ENCOUNTER_COUNT pairs of people on collision courses.

    Returns:
        (2 E, H, 2) past positions, first of the walkers and then of their neighbours, and the
        (E, T, 2) shift of each walker's future that the neighbour causes. Metres.
    """
    rng = np.random.default_rng(0)
    speed = rng.uniform(0.9, 1.6, (2 * ENCOUNTER_COUNT, 1))
    neighbour_heading = rng.uniform(np.pi / 3, 5 * np.pi / 3, ENCOUNTER_COUNT)
    heading = np.concatenate([np.zeros(ENCOUNTER_COUNT), neighbour_heading])
    desired_velocity = turned(speed * [1, 0], heading)
    meeting_y = np.tile(ENCOUNTER_SPACING * np.arange(ENCOUNTER_COUNT), 2)
    meeting_point = meeting_y[:, None] * np.array([0, 1])
    meeting_time = np.tile(rng.uniform(1.5, 3.5, ENCOUNTER_COUNT), 2)[:, None]  # after the stamp
    target = meeting_point + rng.normal(0, 0.3, meeting_point.shape)
    start = target - desired_velocity * (meeting_time - timing.past[0])
    past, velocity = _simulate_paths(
        start, desired_velocity, desired_velocity, timing.history - 1, timing.step
    )

    def simulate_future(rows: slice) -> Floats:
        paths, _ = _simulate_paths(
            past[rows, -1], velocity[rows], desired_velocity[rows], timing.horizon, timing.step
        )
        return paths[:ENCOUNTER_COUNT, 1:]

    return past, simulate_future(slice(None)) - simulate_future(slice(ENCOUNTER_COUNT))


def _simulate_paths(
    position: Floats, velocity: Floats, desired_velocity: Floats, step_count: int, step: float
) -> tuple[Floats, Floats]:
    """Move N people who avoid each other for `step_count` steps of `step` seconds.

    Returns:
        (N, step_count + 1, 2) positions, starting with `position`, and the (N, 2) final velocity.
    """
    time_step = step / SUBSTEP_COUNT
    group_ids = np.arange(len(position))  # Each person is a group of one, so all pairs avoid.
    positions = [position]
    for _ in range(step_count * SUBSTEP_COUNT):
        relaxation = (desired_velocity - velocity) / VELOCITY_TIME_CONSTANT
        avoidance = compute_avoidance_acceleration(positions[-1], velocity, group_ids)
        velocity = velocity + time_step * (relaxation + avoidance)
        positions.append(positions[-1] + time_step * velocity)
    return np.stack(positions[::SUBSTEP_COUNT], axis=1), velocity


def _predict_walkers(model: Model, past: Floats) -> Floats:
    """Forecast all of (N, H, 2) `past`, and return the paths of the first ENCOUNTER_COUNT."""
    forecaster = Forecaster(model)
    ids = [str(row) for row in range(len(past))]
    for stamp, positions in zip(model.timing.past, past.swapaxes(0, 1), strict=True):
        forecaster.observe_tracks(stamp, ids, positions)
    forecast = forecaster.predict()
    input_order = np.argsort(np.array(forecast.ids, dtype=int))
    return forecast.path[input_order[:ENCOUNTER_COUNT]]
