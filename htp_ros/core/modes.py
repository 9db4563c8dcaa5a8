"""Reduction of a mixture of K weighted paths (modes) to fewer. N people, T steps; metres."""

import numpy as np

from htp_ros.core.arrays import Floats, Ints, to_complex, to_points

MIN_MODE_COVARIANCE_FRACTION = 0.2  # of the forecast's covariance


def compute_mode_covariance(
    path: Floats, covariance: Floats, modes: Floats, weight: Floats
) -> Floats:
    """Return (N, K, T, 2, 2) covariances around the modes.

    Each is the forecast's covariance, scaled down by the fraction of its variance that the scatter
    of the modes already explains.

    Args:
        path: (N, T, 2) best paths.
        covariance: (N, T, 2, 2) covariance around `path`.
        modes: (N, K, T, 2) alternative paths.
        weight: (N, K) probability of each mode.
    """
    offset = to_complex(modes) - to_complex(path)[:, None]
    explained_variance = (weight[:, None] @ (offset.real**2 + offset.imag**2))[:, 0]
    total_variance = covariance[..., 0, 0] + covariance[..., 1, 1]
    fraction = 1 - explained_variance / np.maximum(total_variance, 1e-12)
    fraction = np.maximum(fraction, MIN_MODE_COVARIANCE_FRACTION)
    return np.broadcast_to((covariance * fraction[..., None, None])[:, None], (*modes.shape, 2))


def merge_modes(
    modes: Floats, weight: Floats, covariance: Floats, count: int
) -> tuple[Floats, Floats, Floats]:
    """Cluster similar modes, and replace each cluster with a Gaussian of the same moments.

    Args:
        modes: (N, K, T, 2) paths.
        weight: (N, K) probability of each mode.
        covariance: (N, K, T, 2, 2) covariance around each mode.
        count: Number of clusters C, at most K.

    Returns:
        (N, C, T, 2) modes, (N, C) weights and (N, C, T, 2, 2) covariances, most probable first.
    """
    person_count, mode_count, step_count = modes.shape[:3]
    person = np.arange(person_count)[:, None]
    # Relative to a nearby point, because the squares of UTM coordinates would lose precision.
    origin = to_complex(modes[:, :1, :1])
    relative_modes = to_points(to_complex(modes) - origin)
    vectors = relative_modes.reshape(person_count, mode_count, 2 * step_count)

    cluster = _cluster_by_medoids(vectors, weight, count)
    is_member = cluster[:, None] == np.arange(count)[:, None]
    membership = is_member * (weight[:, None] + 1e-12)  # (N, C, K); the offset avoids 0 / 0
    cluster_weight = membership.sum(axis=2)
    order = np.argsort(-cluster_weight, axis=1, kind="stable")
    membership = (membership / cluster_weight[..., None])[person, order]
    cluster_weight = cluster_weight[person, order]
    sorted_cluster = order.argsort(axis=1)[person, cluster]

    mean = (membership @ vectors).reshape(person_count, count, step_count, 2)
    covariance = covariance.reshape(person_count, mode_count, 4 * step_count)
    merged_covariance = (membership @ covariance).reshape(*mean.shape, 2)
    offset = relative_modes - mean[person, sorted_cluster]
    x = offset[..., 0]
    y = offset[..., 1]
    cross_moment = membership @ (x * y)
    merged_covariance[..., 0, 0] += membership @ (x * x)
    merged_covariance[..., 0, 1] += cross_moment
    merged_covariance[..., 1, 0] += cross_moment
    merged_covariance[..., 1, 1] += membership @ (y * y)
    return (
        to_points(to_complex(mean) + origin),
        cluster_weight / cluster_weight.sum(axis=1, keepdims=True),
        merged_covariance,
    )


def _cluster_by_medoids(vectors: Floats, weight: Floats, count: int) -> Ints:
    """Assign each of (N, K, D) `vectors` to one of `count` clusters, and return (N, K) indices.

    Each medoid in turn is the vector that most reduces the `weight`ed distance to the nearest
    medoid, so every sufficiently probable branch of a junction gets its own cluster.
    """
    person_count, vector_count = weight.shape
    person = np.arange(person_count)[:, None]
    gram = vectors @ vectors.swapaxes(1, 2)
    squared_norm = np.diagonal(gram, axis1=1, axis2=2)
    distance = squared_norm[:, :, None] + squared_norm[:, None]
    distance -= 2 * gram
    np.sqrt(np.abs(distance, out=distance), out=distance)

    medoids = np.empty((person_count, count), dtype=np.intp)
    medoid_distance = np.full((person_count, 1, vector_count), np.inf)
    for index in range(count):
        cost = (np.minimum(distance, medoid_distance) @ weight[..., None])[..., 0]
        cost[person, medoids[:, :index]] = np.inf
        medoids[:, index] = cost.argmin(axis=1)
        medoid_distance = np.minimum(medoid_distance, distance[person, medoids[:, index, None]])
    cluster = distance[person, medoids].argmin(axis=1)
    cluster[person, medoids] = np.arange(count)  # Identical vectors must leave no cluster empty.
    return cluster
