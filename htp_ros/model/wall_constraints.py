"""Keeping forecast paths out of the walls of a trusted map."""

import numpy as np

from htp_ros.core.arrays import Floats, to_complex, to_points
from htp_ros.core.forecast import Prediction
from htp_ros.core.occupancy_map import MAX_WALL_CROSSING_RATE
from htp_ros.core.window import Window

BLOCKED_MODE_WEIGHT = 0.1  # factor on the probability of a mode that crosses a wall
# A person who faces a wall may turn either way. The free modes on each side are raised towards
# MIN_BRANCH_PROBABILITY, by a limited factor so that an implausible turn stays improbable.
MIN_BRANCH_PROBABILITY = 0.15
MAX_BRANCH_GAIN = 3.0
MIN_BRANCH_OFFSET = 1.5  # m from the line of the present velocity to a mode's last point

_SIDES = np.array([1, -1])[:, None, None]


def apply_wall_constraints(prediction: Prediction, window: Window) -> Prediction:
    """Keep the best path and every mode out of the walls, if the map is trusted.

    A mode that enters a wall is truncated before it, and loses probability. A best path that does
    is replaced by the candidate with the least expected error: itself truncated, or a mode. If
    a wall lies straight ahead, an improbable turn that the map allows gains probability. The
    modes keep their order.

    Args:
        prediction: The model's output for `window`, in the fixed frame.
        window: Supplies the start positions and the map.
    """
    surroundings = window.surroundings
    if surroundings is None or surroundings.map_doubt(1)[0] > MAX_WALL_CROSSING_RATE:
        return prediction
    person_count, mode_count, step_count, _ = prediction.modes.shape
    # (N, 2 + K, 1 + T) as x + iy, from the start: the best path, the modes, and constant velocity.
    polylines = np.empty((person_count, 2 + mode_count, 1 + step_count), complex)
    start = to_complex(window.position)[:, None]
    velocity = to_complex(window.velocity)[:, None]
    polylines[:, :, 0] = start
    polylines[:, 0, 1:] = to_complex(prediction.path)
    polylines[:, 1:-1, 1:] = to_complex(prediction.modes)
    polylines[:, -1, 1:] = start + velocity * window.timing.future
    is_step_blocked = surroundings.blocked(to_points(polylines))
    if not np.count_nonzero(is_step_blocked):
        return prediction

    is_blocked = np.logical_or.reduce(is_step_blocked, axis=2)
    people, candidates = is_blocked.nonzero()
    last_free_indices = is_step_blocked[people, candidates].argmax(axis=1)[:, None]
    point_indices = np.minimum(np.arange(1 + step_count), last_free_indices)
    polylines[people, candidates] = polylines[people[:, None], candidates[:, None], point_indices]
    paths = polylines[:, :-1, 1:]

    is_mode_blocked = is_blocked[:, 1:-1]
    probability = prediction.mode_probability * np.where(is_mode_blocked, BLOCKED_MODE_WEIGHT, 1)
    probability /= np.add.reduce(probability, axis=1, keepdims=True)
    best_paths = paths[:, 0].copy()
    (people,) = is_blocked[:, 0].nonzero()
    if len(people):
        expected_errors = _compute_expected_errors(to_points(paths[people]), probability[people])
        best_paths[people] = paths[people, expected_errors.argmin(axis=1)]

    if np.count_nonzero(is_blocked[:, -1]):
        to_person_frame = velocity.conj() / (abs(velocity) + 1e-12)
        lateral_offsets = ((paths[:, 1:, -1] - start) * to_person_frame).imag
        is_turn = is_blocked[:, -1:] & ~is_mode_blocked
        probability = _raise_weak_branches(probability, lateral_offsets * is_turn)

    return Prediction(
        to_points(best_paths),
        prediction.covariance,
        to_points(paths[:, 1:]),
        probability,
        explicit_mode_covariance=prediction.explicit_mode_covariance,
    )


def _raise_weak_branches(probability: Floats, lateral_offsets: Floats) -> Floats:
    """Return the (N, K) mode `probability` with each side raised towards MIN_BRANCH_PROBABILITY.

    `lateral_offsets` (N, K) are metres to the left at each mode's last point; 0 excludes a mode.
    """
    is_on_side = _SIDES * lateral_offsets > MIN_BRANCH_OFFSET  # (2, N, K)
    side_probability = np.add.reduce(is_on_side * probability, axis=2, keepdims=True)
    gains = np.minimum(MIN_BRANCH_PROBABILITY / (side_probability + 1e-12), MAX_BRANCH_GAIN)
    gains = np.maximum(gains * is_on_side, 1)
    probability = probability * gains[0] * gains[1]
    return probability / np.add.reduce(probability, axis=1, keepdims=True)


def _compute_expected_errors(candidates: Floats, mode_probability: Floats) -> Floats:
    """Return each candidate's (P, 1 + K) mean distance to the modes, weighted by probability.

    `candidates` is (P, 1 + K, T, 2), of which the last K are the modes.
    """
    # Every third step ranks the candidates as well as all steps do. The short axes go first,
    # which NumPy reduces faster: (2, steps, P, 1 + K).
    points = np.ascontiguousarray(candidates[:, :, ::-3].transpose(3, 2, 0, 1))
    squared_offsets = np.square(points[..., None] - points[..., None, 1:])
    mean_distance = np.sqrt(squared_offsets[0] + squared_offsets[1]).mean(axis=0)
    return (mean_distance @ mode_probability[..., None])[..., 0]
