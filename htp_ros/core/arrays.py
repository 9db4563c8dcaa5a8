"""Array type aliases, and vectorised operations on points and sorted labels."""

import cmath
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    Floats = NDArray[np.floating[Any]]
    Ints = NDArray[np.integer[Any]]
else:  # NumPy 1.21 cannot subscript its scalar types.
    Floats = NDArray[np.floating]
    Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]

GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))  # rad; any number of its multiples spread evenly

_MIN_EINSUM_SIZE = 512  # elements; on fewer, its call overhead outweighs its speed
# A 2-D covariance is an isotropic part plus an anisotropic part, which rotates by twice the angle
# of the frame. These (3, 3, 4) coefficients multiply the cosine and sine of that, and 1.
_COVARIANCE_ROTATION_TERMS = np.array(
    [
        [[0.5, 0, 0, -0.5], [0, 1, 1, 0], [-0.5, 0, 0, 0.5]],
        [[0, 0.5, 0.5, 0], [-1, 0, 0, 1], [0, -0.5, -0.5, 0]],
        [[0.5, 0, 0, 0.5], [0, 0, 0, 0], [0.5, 0, 0, 0.5]],
    ]
).reshape(3, 12)
# (4, 3) from a flattened symmetric matrix to its xx, xy and yy.
_DISTINCT_ELEMENTS = np.eye(4)[:, [0, 1, 3]]


def compute_norm(vectors: Floats) -> Floats:
    """Return the (...,) Euclidean norms of (..., D) `vectors`.

    This is several times faster than `np.linalg.norm` on a short last axis.
    """
    if vectors.size < _MIN_EINSUM_SIZE and vectors.shape[-1] == 2:
        return np.hypot(vectors[..., 0], vectors[..., 1])
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def make_unit_vectors(angles: ArrayLike) -> Floats:
    """Return (..., 2) unit vectors for (...,) `angles`, in radians anticlockwise from +x."""
    angles = np.asarray(angles)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def make_rotation_matrix(angle: Floats) -> Floats:
    """Return (..., 2, 2) matrices that rotate column vectors anticlockwise by `angle` radians."""
    cos = np.cos(angle)
    sin = np.sin(angle)
    matrix = np.empty((*cos.shape, 2, 2), cos.dtype)
    matrix[..., 0, 0] = cos
    matrix[..., 0, 1] = -sin
    matrix[..., 1, 0] = sin
    matrix[..., 1, 1] = cos
    return matrix


def make_covariance_rotation(rotation: np.ndarray) -> Floats:
    """Return (N, 3, 4) matrices from xx, xy and yy to the flattened, rotated 2 x 2 covariance.

    `rotation` is (N, 1) unit complex numbers. One product with such a matrix is far faster than a
    stack of 2 x 2 products, and its result is exactly symmetric.
    """
    double_angle = (rotation * rotation).view(np.float64)
    matrices = double_angle.dot(_COVARIANCE_ROTATION_TERMS[:2]) + _COVARIANCE_ROTATION_TERMS[2]
    return matrices.reshape(-1, 3, 4)


def rotate_covariance(covariance: Floats, angle: float) -> Floats:
    """Return R C R^T for (..., 2, 2) `covariance` C and the rotation R by `angle` radians."""
    (matrix,) = make_covariance_rotation(np.array([[cmath.rect(1.0, angle)]]))
    return (covariance.reshape(-1, 4) @ (_DISTINCT_ELEMENTS @ matrix)).reshape(covariance.shape)


def turned(points: Floats, angle: Floats) -> Floats:
    """Rotate each row of `points` anticlockwise about the z axis, by its own angle.

    Args:
        points: (N, ..., 2) or (N, ..., 3) coordinates.
        angle: (N,) rotation of each row, in radians.
    """
    axis_count = points.shape[-1]
    # The points are row vectors, so they take the transposed matrix: that of the opposite angle.
    matrix = np.zeros((len(points), axis_count, axis_count), points.dtype)
    matrix[:, -1, -1] = 1
    matrix[:, :2, :2] = make_rotation_matrix(-angle)
    flat_points = points.reshape(len(points), math.prod(points.shape[1:-1]), axis_count)
    return (flat_points @ matrix).reshape(points.shape)


def to_complex(points: Floats) -> np.ndarray:
    """View (..., 2) `points` as (...,) numbers x + iy, copying only if the layout requires it.

    NumPy broadcasts and reduces slowly along an axis of length 2, which the view removes.
    """
    if points.dtype == np.float32:
        return np.ascontiguousarray(points).view(np.complex64)[..., 0]
    return np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0]


def to_points(numbers: np.ndarray) -> Floats:
    """View (...,) complex `numbers` x + iy as (..., 2) points. The inverse of `to_complex`."""
    return np.ascontiguousarray(numbers).view(numbers.real.dtype).reshape(*numbers.shape, 2)


def mark_run_starts(labels: Ints) -> Bools:
    """Return an (M,) mask of the first element of each run of equal values in (M,) `labels`."""
    is_start = np.empty(len(labels), dtype=bool)
    is_start[:1] = True
    is_start[1:] = labels[1:] != labels[:-1]
    return is_start


def mark_run_ends(labels: Ints) -> Bools:
    """Return an (M,) mask of the last element of each run of equal values in (M,) `labels`."""
    return mark_run_starts(labels[::-1])[::-1]


def find_indices(values: Ints, table: Ints) -> Ints:
    """Return the (M,) index in `table` of each of `values`, or -1 where it is absent.

    Args:
        values: (M,) values to look up.
        table: (K,) unique values, in any order.
    """
    if not len(table):
        return np.full(len(values), -1)
    order = table.argsort()
    sorted_indices = np.minimum(table.searchsorted(values, sorter=order), len(table) - 1)
    indices = order[sorted_indices]
    return np.where(table[indices] == values, indices, -1)
