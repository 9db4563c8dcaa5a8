"""Moves the probability of people's Gaussian mixtures inside the map's walls.

A `table` is a `MixturePaths.table`: (6, N, K, T + 1), with means relative to each person.
"""

import numpy as np

from htp_ros.core.arrays import GOLDEN_ANGLE, Bools, Floats, Ints, compute_norm, make_unit_vectors
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.planning.walking_range import WalkingRange, crop_walls

SAMPLE_COUNT = 24  # points at which each Gaussian is tested against the walls
# Each sample stands for a Gaussian with this fraction of the covariance, so the covariance stays
# positive if only one sample is reachable.
SAMPLE_VARIANCE_FRACTION = 0.05
DETOUR_ALLOWANCE = 0.4  # metres by which a walk may exceed a path's length, to pass an obstacle
# Metres from a person's centre. A wall cell this close shows that the map or the localisation is
# wrong there, so the walls do not confine that person.
WALL_CONTACT_DISTANCE = 0.15

# Someone who walks head-on at a wall is evidence of an open door. The probability of passing
# through it is interpolated from the seconds until they reach the wall.
DOOR_ARRIVAL_TIMES = (2.8, 4.0)
DOOR_PROBABILITIES = (0.45, 0.0)
MIN_DOOR_SPEED = 0.4  # m/s
HEAD_ON_ANGLES = np.radians([0.0, -35.0, 35.0])  # from the velocity; all must lead into a wall
MIN_SOLID_THICKNESS = 0.9  # metres of coarse wall cells along the velocity; too thick for a door
DOOR_INITIAL_STD = 0.1  # metres
DOOR_STD_RATE = 0.1  # m/s


def _make_samples() -> Floats:
    """Return (SAMPLE_COUNT, 2) equally likely points of a standard Gaussian, on a double spiral."""
    indices = np.arange(SAMPLE_COUNT // 2)
    radii = np.sqrt(-2 * np.log1p(-(indices + 0.5) / len(indices)))
    half = radii[:, None] * make_unit_vectors(indices * GOLDEN_ANGLE / 2)
    samples = np.concatenate([half, -half])
    covariance = samples.T @ samples / SAMPLE_COUNT / (1 - SAMPLE_VARIANCE_FRACTION)
    return np.asarray(samples @ np.linalg.inv(np.linalg.cholesky(covariance)).T)


_SAMPLES = _make_samples()
_MAX_SAMPLE_RADIUS = float(compute_norm(_SAMPLES).max())
# (6, SAMPLE_COUNT): 1, u, v, uu, uv and vv.
_SAMPLE_MONOMIALS = np.array(
    [[1, u, v, u * u, u * v, v * v] for u, v in _SAMPLES], dtype=np.float32
).T


def confine_to_walls(
    table: Floats, positions: Floats, velocities: Floats, step: float, occupancy_map: OccupancyMap
) -> tuple[Floats, Ints]:
    """Keep each mixture where its person can walk to, as far as the map is trusted.

    A mean that passes through a wall stops before it. Each Gaussian is then replaced by the one
    with the moments of its reachable part. The distribution at the stamp does not change.

    Args:
        table: The mixtures of N people. The last Gaussian of each is the tail.
        positions: (N, 2) metres, fixed frame.
        velocities: (N, 2) m/s.
        step: Seconds between the table's times.
        occupancy_map: The walls, in the fixed frame.

    Returns:
        A table of the N confined mixtures, followed by one more for each person who may pass
        through a wall; and the index of the person of each mixture.
    """
    walls = crop_walls(occupancy_map, positions)
    if walls is None:
        return table, np.arange(len(positions))
    means = table[1:3]
    walking_range, path_lengths, max_distances = _search_walls(table, positions, walls)

    times = step * np.arange(table.shape[-1])
    is_behind_wall, door_probability = _find_doors(walking_range, velocities, times)
    is_confined = ~walking_range.find_wall_contacts(WALL_CONTACT_DISTANCE)[:, None, None]
    is_blocked = is_confined & ~_find_reachable(walking_range, means, path_lengths)
    wall_probability = occupancy_map.wall_trust * (1 - door_probability)
    crossing_weight = table[0] * is_blocked * (1 - wall_probability)[:, None, None]
    # The constant-velocity path through the door adds what the modes do not already put there. It
    # takes nothing from them, because the same motion precedes a turn at a junction.
    blocked_fraction = (table[0] * is_blocked).sum(axis=1)
    door_weight = door_probability[:, None] * is_behind_wall * (1 - blocked_fraction)
    crossing_indices = np.flatnonzero((door_weight + blocked_fraction).any(axis=1))
    crossing_table = _tabulate_crossings(
        table[:, crossing_indices],
        crossing_weight[crossing_indices],
        door_weight[crossing_indices],
        velocities[crossing_indices].T[..., None] * times,
        times,
    )

    table = table.copy()
    if is_blocked.any():
        table[0] -= crossing_weight
        last_free_indices = np.maximum.accumulate(np.arange(len(times)) * ~is_blocked, axis=-1)
        table[1:3] = np.take_along_axis(means, last_free_indices[None], axis=-1)
    # Squared, because a little distant mass would widen the whole Gaussian.
    blocked_likelihood = (1 - occupancy_map.wall_trust * is_confined) ** 2
    _truncate_gaussians(
        table[1:, ..., 1:],
        walking_range,
        max_distances[..., 1:],
        blocked_likelihood,
    )
    person_indices = np.concatenate([np.arange(len(positions)), crossing_indices])
    return np.concatenate([table, crossing_table], axis=1), person_indices


def truncate_at_walls(table: Floats, origins: Floats, occupancy_map: OccupancyMap) -> None:
    """Keep each Gaussian of `table` on its mean's side of the walls, in place.

    For mixtures whose means already avoid the walls. A Gaussian whose mean cannot be reached from
    its origin does not change.

    Args:
        table: The mixtures of N people.
        origins: (N, 2) metres, fixed frame.
        occupancy_map: The walls, in the fixed frame.
    """
    walls = crop_walls(occupancy_map, origins)
    if walls is None:
        return
    walking_range, path_lengths, max_distances = _search_walls(table, origins, walls)
    is_reachable = _find_reachable(walking_range, table[1:3], path_lengths)
    blocked_likelihood = (1 - occupancy_map.wall_trust * is_reachable) ** 2
    _truncate_gaussians(table[1:], walking_range, max_distances, blocked_likelihood)


def _search_walls(
    table: Floats, positions: Floats, walls: OccupancyMap
) -> tuple[WalkingRange, Floats, Floats]:
    """Search `walls` from `positions` (N, 2), as far as the mixtures of `table` extend.

    Returns:
        The search, and (N, K, T + 1) the longest walks to each mean and to its samples, in metres.
    """
    means = table[1:3]
    segments = means.copy()
    segments[..., 1:] -= means[..., :-1]
    path_lengths = np.sqrt(segments[0] ** 2 + segments[1] ** 2).cumsum(axis=-1) + DETOUR_ALLOWANCE
    max_distances = path_lengths + _MAX_SAMPLE_RADIUS * np.sqrt(np.maximum(table[3], table[5]))
    centre_offsets = (table[0, ..., -1] * means[..., -1]).sum(axis=-1).T / 2
    walking_range = WalkingRange.search(
        walls, positions, centre_offsets, float(max_distances.max())
    )
    return walking_range, path_lengths, max_distances


def _find_reachable(walking_range: WalkingRange, offsets: Floats, distances: Floats) -> Bools:
    """Return (N, ...) whether a walk of `distances` reaches `offsets` (2, N, ...), in metres."""
    cells = (walking_range.to_cells @ offsets.reshape(2, -1)).astype(np.float32)
    columns, rows = cells.reshape(offsets.shape)
    return walking_range.contains_points(columns, rows, distances)


def _find_doors(
    walking_range: WalkingRange, velocities: Floats, times: Floats
) -> tuple[Bools, Floats]:
    """Find the people who walk head-on at a wall that is thin enough to be a door.

    Args:
        walking_range: Of N people.
        velocities: (N, 2) m/s.
        times: (S,) seconds after the stamp.

    Returns:
        (N, S) whether constant velocity has reached a wall by each time or the next, and (N,) the
        probability that the person passes through it.
    """
    directions = (velocities[:, :1] + 1j * velocities[:, 1:]) * np.exp(1j * HEAD_ON_ANGLES)
    offsets = np.stack([directions.real, directions.imag])[..., None] * times
    speed = compute_norm(velocities)
    distances = speed[:, None, None] * times + DETOUR_ALLOWANCE
    is_behind = np.logical_or.accumulate(
        ~_find_reachable(walking_range, offsets, distances), axis=2
    )
    arrival_time = np.where(is_behind.all(axis=1), times, np.inf).min(axis=1)
    probability = np.interp(arrival_time, DOOR_ARRIVAL_TIMES, DOOR_PROBABILITIES)
    probability *= speed > MIN_DOOR_SPEED
    if probability.any():
        probability *= ~walking_range.find_thick_walls(velocities, MIN_SOLID_THICKNESS)
    is_behind_wall = is_behind[:, 0]
    is_behind_wall[:, 1:-1] = is_behind_wall[:, 2:].copy()
    return is_behind_wall, probability


def _tabulate_crossings(
    table: Floats, mode_weight: Floats, door_weight: Floats, door_path: Floats, times: Floats
) -> Floats:
    """Return the mixtures of M people for the case that they pass through a wall.

    Args:
        table: Their unconfined mixtures, which are overwritten.
        mode_weight: (M, K, S) the weight of each of those Gaussians that is behind a wall.
        door_weight: (M, S) the weight of the path through the door, which replaces the tail.
        door_path: (2, M, S) that path, in metres from each person.
        times: (S,) seconds after the stamp.
    """
    table[0] = mode_weight
    tail = table[:, :, -1]
    has_door_path = door_weight.any(axis=1) & ~mode_weight[:, -1].any(axis=1)
    variance = (DOOR_INITIAL_STD + DOOR_STD_RATE * times) ** 2
    tail[0] += door_weight
    tail[1:3, has_door_path] = door_path[:, has_door_path]
    tail[3:, has_door_path] = np.outer([1, 0, 1], variance)[:, None]
    return table


def _truncate_gaussians(
    moments: Floats, walking_range: WalkingRange, max_distances: Floats, blocked_likelihood: Floats
) -> None:
    """Replace `moments` in place by those of each Gaussian's reachable part.

    Args:
        moments: (5, N, K, T) x, y, xx, xy and yy.
        walking_range: Of the N people. Its wall cells are excluded.
        max_distances: (N, K, T) the longest walk to a sample of each Gaussian, in metres.
        blocked_likelihood: (N, K, T) the weight of an unreachable sample; a reachable one has 1.
    """
    x, y, xx, xy, yy = moments
    # The Cholesky factor maps a sample (u, v) to (x + x_u * u, y + y_u * u + y_v * v).
    x_u = np.sqrt(xx + 1e-12)
    y_u = xy / x_u
    y_v = np.sqrt(np.maximum(yy - y_u * y_u, 0))
    affine = np.array([[x, x_u, np.zeros_like(x)], [y, y_u, y_v]], dtype=np.float32)
    affine = (walking_range.to_cells.astype(np.float32) @ affine.reshape(2, -1)).reshape(2, 3, -1)
    cells = affine.swapaxes(1, 2) @ _SAMPLE_MONOMIALS[:3]
    columns, rows = cells.reshape(2, *x.shape, SAMPLE_COUNT)
    walking_range.exclude_walls()
    is_reachable = walking_range.contains_points(columns, rows, max_distances[..., None])

    sums = _SAMPLE_MONOMIALS @ is_reachable.reshape(-1, SAMPLE_COUNT).astype(np.float32).T
    blocked_sums = _SAMPLE_MONOMIALS.sum(axis=1)[:, None] - sums
    sums = sums.reshape(6, *x.shape) + blocked_likelihood * blocked_sums.reshape(6, *x.shape)
    u, v, uu, uv, vv = sums[1:] / sums[0]
    uu += SAMPLE_VARIANCE_FRACTION - u * u
    uv -= u * v
    vv += SAMPLE_VARIANCE_FRACTION - v * v
    x += x_u * u
    y += y_u * u + y_v * v
    xx[...] = x_u * x_u * uu
    xy[...] = x_u * (y_u * uu + y_v * uv)
    yy[...] = y_u * y_u * uu + 2 * y_u * y_v * uv + y_v * y_v * vv
