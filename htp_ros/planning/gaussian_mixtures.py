"""Gaussian mixtures over people's positions, and the probability that one is near a point."""

import math
from dataclasses import dataclass, replace

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints

MIN_PROBABILITY = 1e-3  # a Gaussian is ignored where it contributes less
CHUNK_SIZE = 100_000  # values that are evaluated at once, so that they stay in the CPU cache
MIN_SWEEP_LENGTH = 1e-3  # radii; avoids a division by zero for a mean that does not move
MAX_FLOAT32_EXTENT = 60.0  # radii from a group's centre; farther points need float64
MIN_VARIANCE = 4e-4  # squared radii
# Least-squares fits of `_compute_logistic_terms` to the exact integral.
MAJOR_AXIS_WEIGHT = 0.34
SHARPNESS_GAIN = 0.863
SHARPNESS_DECAY = 3.6
ANISOTROPY_GAIN = 4.25


@dataclass(frozen=True)
class GaussianMixtures:
    """P mixtures of K Gaussians, each for one person at one time. Metres, fixed frame."""

    origin: Floats  # (2, P) float64
    # (6 or 8, K, P) float32: the weight, the mean's x and y from `origin`, and the covariance's xx,
    # xy and yy. A mixture's weights sum to the probability that the person exists. Two more rows
    # are a sweep: the Gaussian moves from mean - sweep to mean + sweep, and its largest probability
    # on the way counts.
    table: Floats

    def __getitem__(self, indices: Ints) -> "GaussianMixtures":
        return GaussianMixtures(self.origin.take(indices, axis=1), self.table.take(indices, axis=2))

    @property
    def has_sweep(self) -> bool:
        """Whether `table` has the two rows of a sweep."""
        return len(self.table) > 6

    def make_relative(self, origins: Floats) -> "GaussianMixtures":
        """Return the mixtures with their positions measured from `origins` (P, 2)."""
        return replace(self, origin=self.origin - origins.T)

    def compute_bounds(self, radius: float) -> Floats:
        """Return (P, 4) min x, min y, max x and max y of the points that each mixture affects.

        Outside this box, none of its Gaussians has MIN_PROBABILITY of being within `radius` metres.
        """
        # A disc has a variance of radius^2 / 4 on each axis.
        variances = self.table[3:6:2] + radius**2 / 4
        peak = self.table[0] * (radius**2 / 2 / MIN_PROBABILITY)
        peak /= np.sqrt(np.maximum(variances[0] * variances[1] - self.table[4] ** 2, 1e-20))
        half_size = np.sqrt(2 * np.log(np.maximum(peak, 1)) * variances)
        if self.has_sweep:
            half_size += np.abs(self.table[6:])
        np.copyto(half_size, -np.inf, where=peak <= 1)
        lower = (self.table[1:3] - half_size).min(axis=1) + self.origin
        upper = (self.table[1:3] + half_size).max(axis=1) + self.origin
        return np.concatenate([lower, upper]).T


def compute_point_bounds(points: Floats) -> Floats:
    """Return (..., 4) min x, min y, max x and max y of `points` (..., C, 2)."""
    x = points[..., 0]
    y = points[..., 1]
    return np.stack([x.min(axis=-1), y.min(axis=-1), x.max(axis=-1), y.max(axis=-1)], axis=-1)


def find_overlaps(first_bounds: Floats, second_bounds: Floats) -> Bools:
    """Return (...) whether the boxes `first_bounds` and `second_bounds`, (..., 4), intersect."""
    overlaps = (first_bounds[..., :2] < second_bounds[..., 2:]) & (
        first_bounds[..., 2:] > second_bounds[..., :2]
    )
    return overlaps[..., 0] & overlaps[..., 1]


def compute_group_probabilities(
    mixtures: GaussianMixtures, group_indices: Ints, group_count: int, points: Floats, radius: float
) -> Floats:
    """Return (G, C) the probability that any mixture of a group is within `radius` of a point.

    A group is a set of mixtures with the C points at which they are evaluated, for example all
    people at one time. Its mixtures are treated as independent.

    Args:
        mixtures: P mixtures.
        group_indices: (P,) the group of each mixture, in ascending order.
        group_count: G.
        points: (G, C, 2) metres, or (1, C, 2) if all groups have the same points.
        radius: Collision distance, in metres.
    """
    point_count = points.shape[1]
    free_probability = np.ones((group_count, point_count), np.float32)
    if not len(group_indices):
        return 1 - free_probability

    # Coordinates relative to one point of each group keep float32 accurate in a UTM frame.
    centres = points[:, point_count // 2]
    component_count = mixtures.table.shape[1]
    mixtures_per_chunk = max(CHUNK_SIZE // (component_count * point_count), 1)
    buffer_shape = (1 + 2 * mixtures.has_sweep, mixtures_per_chunk * component_count * point_count)
    monomials, buffers = _make_workspace(points, centres, radius, buffer_shape)
    table = mixtures.table.astype(monomials.dtype)
    offsets = mixtures.origin - centres.T.take(group_indices, axis=1, mode="clip")
    table[1:3] += offsets[:, None].astype(table.dtype)
    fields = _compute_logistic_terms(table, radius)

    # A chunk is several groups of similar size, padded with a last mixture of amplitude 0.
    terms = np.zeros((len(group_indices) + 1, component_count, len(fields)), table.dtype)
    terms[:-1] = np.array(fields).T
    group_sizes = np.bincount(group_indices)
    mixture_indices = np.full((len(group_sizes), group_sizes.max()), -1)
    is_member = np.arange(mixture_indices.shape[1]) < group_sizes[:, None]
    mixture_indices[is_member] = np.arange(len(group_indices))
    remaining_groups = np.argsort(-group_sizes, kind="stable")[: np.count_nonzero(group_sizes)]
    while len(remaining_groups):
        max_size = int(group_sizes[remaining_groups[0]])
        chunk_group_count = max(mixtures_per_chunk // max_size, 1)
        groups: Ints | slice = remaining_groups[:chunk_group_count]
        if chunk_group_count == 1:  # A slice copies nothing.
            groups = slice(remaining_groups[0], remaining_groups[0] + 1)
        remaining_groups = remaining_groups[chunk_group_count:]
        chunk_terms = terms.take(mixture_indices[groups, :max_size], axis=0)
        chunk_monomials = monomials[groups] if len(points) > 1 else monomials
        for start in range(0, max_size, mixtures_per_chunk):
            free_probability[groups] *= _compute_free_probability(
                chunk_terms[:, start : start + mixtures_per_chunk], chunk_monomials, buffers
            )
    probability = np.subtract(1, free_probability, out=free_probability)
    return np.asarray(probability.clip(0, 1, out=probability))


def _compute_free_probability(terms: Floats, monomials: Floats, buffers: Floats) -> Floats:
    """Return (G, C) the probability that none of a group's M mixtures is near a point.

    Args:
        terms: (G, M, K, 7 or 11) from `_compute_logistic_terms`.
        monomials: (G or 1, 6, C) from `_make_workspace`.
        buffers: (1 or 3, at least G * M * K * C), which are overwritten.
    """
    group_count, mixture_count, component_count = terms.shape[:3]
    point_count = monomials.shape[-1]
    rows = terms.reshape(len(monomials), -1, terms.shape[-1])
    buffers = buffers[:, : rows[..., 0].size * point_count].reshape(
        -1, *rows.shape[:2], point_count
    )
    values = np.matmul(rows[..., 1:7], monomials, out=buffers[0])
    if len(buffers) > 1:
        excess = np.matmul(rows[..., 7:10], monomials[:, 3:], out=buffers[1])
        excess -= excess.clip(-1, 1, out=buffers[2])
        excess *= excess
        excess *= rows[..., 10:]
        values += excess
    np.tanh(values, out=values)
    half_amplitudes = np.ascontiguousarray(terms[:, :, None, :, 0])
    components = values.reshape(group_count, mixture_count, component_count, point_count)
    free_probability = (half_amplitudes @ components)[:, :, 0]
    free_probability += 1 - np.add.reduce(half_amplitudes, axis=-1)
    return np.asarray(np.multiply.reduce(free_probability, axis=1))


def _make_workspace(
    points: Floats,
    centres: Floats,
    radius: float,
    buffer_shape: tuple[int, int],
    dtype: type = np.float32,
) -> tuple[Floats, Floats]:
    """Return the points' monomials, and an uninitialised array of `buffer_shape` and the same type.

    The monomials are (G, 6, C) x^2, xy, y^2, x, y and 1, in units of `radius`. x and y are those of
    `points` (G, C, 2), relative to `centres` (G, 2). The type is float64 if they need it.

    Both arrays are one allocation. With several large ones, glibc returns the memory to the system
    after each query, and the page faults take a quarter of the time.
    """
    group_count, point_count = points.shape[:2]
    monomial_count = group_count * 6 * point_count
    workspace: Floats = np.empty(monomial_count + math.prod(buffer_shape), dtype)
    monomials = workspace[:monomial_count].reshape(group_count, 6, point_count)
    coordinates = monomials[:, 3:5]
    with np.errstate(over="ignore"):
        np.subtract(points.swapaxes(1, 2), centres[..., None], out=coordinates)
        coordinates /= radius
    if dtype is np.float32 and max(coordinates.max(), -coordinates.min()) > MAX_FLOAT32_EXTENT:
        return _make_workspace(points, centres, radius, buffer_shape, np.float64)
    np.multiply(monomials[:, 3:4], coordinates, out=monomials[:, :2])
    np.square(monomials[:, 4], out=monomials[:, 2])
    monomials[:, 5] = 1
    return monomials, workspace[monomial_count:].reshape(buffer_shape)


def _compute_logistic_terms(table: Floats, radius: float) -> list[Floats]:
    """Approximate each weighted Gaussian's probability of being within `radius` of a point.

    The exact probability is a disc convolved with the Gaussian, which has no closed form. The
    approximation is a logistic function of a quadratic form: it has a flat top for a narrow
    Gaussian, tends to the Gaussian for a wide one, and has the exact volume. One matrix product
    evaluates the quadratic form at all points.

    Args:
        table: A `GaussianMixtures.table`, with means from the origin of the monomials.
        radius: Collision distance, in metres.

    Returns:
        Seven (K, P) arrays: half the amplitude, and the quadratic form's coefficients of (x^2, xy,
        y^2, x, y, 1), with x and y in radii. The probability is
        half_amplitude * (1 - tanh(form)).
        With a sweep there are four more: the coefficients of (x, y, 1) that give the
        position s along the sweep, and a factor. Then factor * max(|s| - 1, 0)^2 is added to the
        form, which is itself constant along the sweep.
    """
    mean_x, mean_y = table[1:3] / radius
    xx, xy, yy = table[3:6] / radius**2

    # Eigenvalues of the covariance.
    half_difference = (xx - yy) / 2
    half_trace = (xx + yy) / 2
    half_eigenvalue_gap = np.sqrt(half_difference * half_difference + xy * xy) + 1e-12
    major_variance = np.maximum(half_trace + half_eigenvalue_gap, MIN_VARIANCE)
    minor_variance = np.maximum(half_trace - half_eigenvalue_gap, MIN_VARIANCE)

    # Shape of the logistic function along the two principal axes.
    variance = MAJOR_AXIS_WEIGHT * major_variance + (1 - MAJOR_AXIS_WEIGHT) * minor_variance
    sharpness = SHARPNESS_GAIN / (np.sqrt(variance) * (1 + SHARPNESS_DECAY * variance))
    saturation = -np.expm1(-sharpness)
    peak_probability = np.sqrt(np.expm1(-0.5 / major_variance) * np.expm1(-0.5 / minor_variance))
    amplitude = peak_probability / saturation
    major_extent = 1 + (ANISOTROPY_GAIN * major_variance) ** 2
    minor_extent = 1 + (ANISOTROPY_GAIN * minor_variance) ** 2
    aspect_ratio = np.sqrt(np.sqrt(major_extent / minor_extent))
    major_precision = amplitude * sharpness / aspect_ratio / 2
    minor_precision = amplitude * sharpness * aspect_ratio / 2

    # The same precision matrix along x and y.
    isotropic_part = (major_precision + minor_precision) / 2
    anisotropic_part = (major_precision - minor_precision) / (2 * half_eigenvalue_gap)
    precision_xx = isotropic_part + anisotropic_part * half_difference
    precision_xy = anisotropic_part * xy
    precision_yy = isotropic_part - anisotropic_part * half_difference

    sweep_terms = []
    if len(table) > 6:
        sweep_x, sweep_y = table[6:] / radius
        sweep_x = np.where(np.abs(sweep_x) < MIN_SWEEP_LENGTH, MIN_SWEEP_LENGTH, sweep_x)
        gradient_x = precision_xx * sweep_x + precision_xy * sweep_y
        gradient_y = precision_xy * sweep_x + precision_yy * sweep_y
        factor = gradient_x * sweep_x + gradient_y * sweep_y
        along_x = gradient_x / factor
        along_y = gradient_y / factor
        sweep_terms = [along_x, along_y, -along_x * mean_x - along_y * mean_y, factor]
        precision_xx -= gradient_x * along_x
        precision_xy -= gradient_x * along_y
        precision_yy -= gradient_y * along_y

    # Expansion of (point - mean)^T precision (point - mean) into the monomials.
    linear_x = precision_xx * mean_x + precision_xy * mean_y
    linear_y = precision_xy * mean_x + precision_yy * mean_y
    constant = linear_x * mean_x + linear_y * mean_y - (sharpness + np.log(saturation)) / 2
    form = [precision_xx, 2 * precision_xy, precision_yy, -2 * linear_x, -2 * linear_y, constant]
    return [table[0] * amplitude / 2, *form, *sweep_terms]
