"""Selecting each person's neighbours, and describing each neighbour in that person's frame.

N is the number of people and M that of neighbours per person.
"""

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, to_complex, to_points

EDGE_FEATURE_COUNT = 22
OFFSET_SCALE = 3.0  # m; edge features 0 and 1 are the offset to the neighbour divided by it

_TIE_TOLERANCE = 1e-5  # m
_MAX_APPROACH_TIME = 5.0  # s

# Edge features 0 to 15 are eight 2-D vectors:
#   0 offset, 1 offset (saturated), 2 offset at the closest approach (saturated),
#   3 the neighbour's heading, 4 their velocity (saturated),
#   5 to 7 the three smoothed relative velocities (saturated).
# Saturation limits a vector's length to 2, and maps the lengths below (m or m/s) to 1.
_SATURATION_LENGTHS = np.array([1, 1, 1, 1, 2, 0.5, 0.5, 0.5])[:, None, None]
# Proximity features peak where a vector is zero, and fall off with their sharpness.
_PROXIMITY_FEATURE_INDICES = np.array([17, 19, 20, 21])
_PROXIMITY_VECTOR_INDICES = np.array([1, 2, 6, 7])
_PROXIMITY_SHARPNESS = np.array([1.0, 4.0, 16.0, 16.0])[:, None, None]


def find_nearest_neighbors(
    position: Floats, scene_indices: Ints | None, max_count: int, radius: float
) -> tuple[Ints, Bools]:
    """Return the (N, M) indices of each person's neighbours, nearest first, and an (N, M) mask.

    The mask is false for padding. M is the largest number of neighbours that anyone has.

    Args:
        position: (N, 2) metres.
        scene_indices: (N,) only people with the same index are neighbours; None for one scene.
        max_count: The maximum number of neighbours per person.
        radius: The maximum distance to a neighbour, in metres.
    """
    person_count = len(position)
    if person_count == 1:
        return np.zeros((1, 0), np.intp), np.zeros((1, 0), bool)
    x, y = position.T
    rows = np.arange(person_count)[:, None]
    members = rows.T if scene_indices is None else _list_scene_members(scene_indices)
    squared_distance = (x[members] - x[:, None]) ** 2 + (y[members] - y[:, None]) ** 2
    squared_distance[members == rows] = np.inf

    # One candidate more than the limit is kept, to detect a tie for the last neighbour.
    max_count = min(max_count, members.shape[1] - 1)
    candidates = squared_distance.argpartition(max_count, axis=1)[:, : max_count + 1]
    candidates = candidates[rows, squared_distance[rows, candidates].argsort(axis=1)]
    distance = np.sqrt(squared_distance[rows, candidates])
    # People who tie with the extra candidate are excluded too, or input order would decide.
    cutoff_distance = np.minimum(distance[:, -1:] - _TIE_TOLERANCE, radius + _TIE_TOLERANCE)
    neighbor_mask = distance[:, :-1] < cutoff_distance
    column_count = np.count_nonzero(np.logical_or.reduce(neighbor_mask))
    if scene_indices is not None:
        candidates = members[rows, candidates]
    return candidates[:, :column_count], neighbor_mask[:, :column_count]


def _list_scene_members(scene_indices: Ints) -> Ints:
    """Return (N, S) indices of the people in each person's scene, padded with their own index.

    S is the size of the largest scene, so the cost of a batch is linear in its number of scenes.
    """
    order = scene_indices.argsort(kind="stable")
    sorted_indices = scene_indices[order]
    starts = sorted_indices.searchsorted(scene_indices)[:, None]
    sizes = sorted_indices.searchsorted(scene_indices, "right")[:, None] - starts
    columns = np.arange(sizes.max())
    members = order.take(starts + columns, mode="clip")
    return np.where(columns < sizes, members, np.arange(len(order))[:, None])


def compute_edge_features(
    position: Floats,
    velocities: Floats,
    heading: Floats,
    to_person_frame: np.ndarray,
    neighbor_indices: Ints,
    neighbor_mask: Bools,
) -> Floats:
    """Return (N, M, EDGE_FEATURE_COUNT) features of each neighbour, in the person's own frame.

    Args:
        position: (N, 2) metres, in the fixed frame.
        velocities: (N, 3, 2) m/s, smoothed over a short, a medium and a long time.
        heading: (N, 2) unit vectors; zero for a person without a heading.
        to_person_frame: (N, 1) unit complex numbers that rotate x + iy into each person's frame.
        neighbor_indices: (N, M) indices along N.
        neighbor_mask: (N, M) false for padding.
    """
    edge_shape = neighbor_indices.shape
    features = np.empty((*edge_shape, EDGE_FEATURE_COUNT), np.float32)
    if not neighbor_indices.size:
        return features
    # Vectors are complex numbers here, because NumPy is slow along an axis of length 2.
    complex_position = to_complex(position)
    complex_velocities = to_complex(velocities)
    world_offset = complex_position[neighbor_indices] - complex_position[:, None]
    offset = world_offset * to_person_frame * neighbor_mask
    neighbor_velocities = complex_velocities[neighbor_indices] * to_person_frame[..., None]
    relative_velocities = neighbor_velocities - (complex_velocities * to_person_frame)[:, None]

    # The time of the closest approach, if both keep their medium-term velocity.
    relative_velocity = relative_velocities[..., 1]
    closing_rate = -(offset * relative_velocity.conj()).real
    approach_time = closing_rate / (abs(relative_velocity) ** 2 + 0.05)
    approach_time = np.minimum(np.maximum(approach_time, 0), _MAX_APPROACH_TIME)

    vectors = np.zeros((8, *edge_shape), complex)
    vectors[1] = offset
    vectors[2] = offset + relative_velocity * approach_time
    vectors[4] = neighbor_velocities[..., 1]
    vectors[5:] = relative_velocities.transpose(2, 0, 1)
    lengths = abs(vectors)
    vectors = 2 * vectors / (lengths + _SATURATION_LENGTHS)
    vectors[0] = offset / OFFSET_SCALE
    vectors[3] = to_complex(heading)[neighbor_indices] * to_person_frame
    proximity = 2 / (1 + _PROXIMITY_SHARPNESS * lengths[_PROXIMITY_VECTOR_INDICES] ** 2)

    features[..., :16] = to_points(vectors.transpose(1, 2, 0)).reshape(*edge_shape, 16)
    features[..., 16] = lengths[1] / OFFSET_SCALE
    features[..., 18] = approach_time / (_MAX_APPROACH_TIME / 2)
    features[..., _PROXIMITY_FEATURE_INDICES] = proximity.transpose(1, 2, 0)
    return features
