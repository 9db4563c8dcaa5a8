"""Moving best paths apart where two people would be in one position at one time.

Each best path minimises its own expected error, so many converge on the same lane.
"""

import numpy as np

from htp_ros.core.arrays import Floats, to_complex, to_points

MIN_SEPARATION = 0.3  # m between two people's centres


def separate_paths(position: Floats, path: Floats, robot_index: int = -1) -> Floats:
    """Return `path` with each pair pushed apart to MIN_SEPARATION at its closest approach.

    The shift grows linearly until then, and is shared in proportion to the distances walked, so a
    standing person stays. It is one pass: a shift can cause a new conflict in a dense crowd.

    Args:
        position: (N, 2) start points, in metres.
        path: (N, T, 2) best paths.
        robot_index: A row to ignore, or -1. People must not be assumed to avoid the robot.
    """
    if len(path) < 2:
        return path
    points = np.concatenate([to_complex(position)[:, None], to_complex(path)], axis=1)
    reach = np.maximum.reduce(abs(points - points[:, :1]), axis=1)
    if robot_index >= 0:
        reach[robot_index] = -np.inf
    can_meet = abs(points[:, :1] - points[:, 0]) < reach[:, None] + (reach + MIN_SEPARATION)
    indices = np.arange(len(path))
    first, second = (can_meet & (indices[:, None] > indices)).nonzero()

    offsets = points.take(first, axis=0) - points.take(second, axis=0)  # (pairs, T + 1)
    changes = offsets[:, 1:] - offsets[:, :-1]
    fractions = np.minimum(np.maximum(-(offsets[:, :-1] / (changes + 1e-12)).real, 0), 1)
    closest_offsets = offsets[:, :-1] + fractions * changes
    distances = abs(closest_offsets)
    # People who are already closer than MIN_SEPARATION only keep their distance.
    required_distances = np.minimum(abs(offsets[:, 0]), MIN_SEPARATION)
    deficits = required_distances - np.minimum.reduce(distances, axis=1)
    (pairs,) = (deficits > 0).nonzero()
    if not len(pairs):
        return path

    steps = distances[pairs].argmin(axis=1)
    # The sideways bias gives a direction to an exactly head-on pair: both keep to the right.
    directions = closest_offsets[pairs, steps] - 1e-6j * changes[pairs, steps]
    approach_steps = np.maximum(steps + fractions[pairs, steps], 1)[:, None]
    ramps = np.minimum(np.arange(1, points.shape[1]) / approach_steps, 1)
    shifts = (deficits[pairs] * np.exp(1j * np.angle(directions)))[:, None] * ramps
    first = first[pairs]
    second = second[pairs]
    first_fractions = (reach[first] / (reach[first] + reach[second]))[:, None]
    separated = points[:, 1:].copy()
    np.add.at(separated, first, shifts * first_fractions)
    np.add.at(separated, second, shifts * (first_fractions - 1))
    return to_points(separated)
