"""The probability that an undetected person is near a point."""

import math

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.unseen import UndetectedDensity
from htp_ros.forecast.occupancy import compute_interpolation_weights

# Expected counts are computed at nodes and interpolated. With one node for each cell, the
# interpolation would lower the peak in front of a narrow door by up to a fifth.
NODES_PER_CELL = 2


def compute_undetected_probability(
    undetected: UndetectedDensity, points: Floats, step_indices: Floats, radius: float
) -> Floats:
    """Return (S, C) the probability that any undetected person is within `radius` of a point.

    Undetected people are a Poisson process, so this is 1 - exp(-expected count).

    Args:
        undetected: Their density.
        points: (S, C, 2) metres in the fixed frame, or (1, C, 2) for the same points at all times.
        step_indices: (S,) the times, in steps after the stamp; clamped to the horizon.
        radius: Collision distance between centres, in metres.
    """
    origin_x, origin_y, yaw = undetected.origin
    x = ((points[..., 0] - origin_x) / undetected.resolution).astype(np.float32)
    y = ((points[..., 1] - origin_y) / undetected.resolution).astype(np.float32)
    layer_count, row_count, column_count = undetected.density.shape
    radius_cells = radius / undetected.resolution
    columns, column_weights = _make_nodes(
        math.cos(yaw) * x + math.sin(yaw) * y, column_count, radius_cells
    )
    rows, row_weights = _make_nodes(math.cos(yaw) * y - math.sin(yaw) * x, row_count, radius_cells)

    counts = (math.pi * radius**2 * row_weights) @ undetected.density @ column_weights.T
    weights = compute_interpolation_weights(step_indices.clip(0, layer_count - 1), layer_count)
    layers = weights.astype(np.float32) @ counts.reshape(layer_count, -1)
    return -np.expm1(-_interpolate_layers(layers.reshape(-1, *counts.shape[1:]), columns, rows))


def _make_nodes(coordinates: Floats, cell_count: int, radius_cells: float) -> tuple[Floats, Floats]:
    """Place L nodes along one axis of a grid, so that they enclose `coordinates` (..., in cells).

    Returns:
        (...) the coordinates as fractional node indices, below L - 1; and (L, cell_count) weights
        that average the axis over a disc at each node. The disc is replaced by the square of the
        same area, which is separable.
    """
    node_indices = coordinates.clip(0, cell_count) * NODES_PER_CELL
    first_index = math.floor(node_indices.min())
    nodes = np.arange(first_index, math.floor(node_indices.max()) + 2) / NODES_PER_CELL
    half_side = radius_cells * math.sqrt(math.pi) / 2
    edges = np.arange(cell_count + 1.0)
    edges[[0, -1]] = (-np.inf, np.inf)  # The outer cells extend without limit.
    covered = np.clip(edges - nodes[:, None], -half_side, half_side)
    weights = (covered[:, 1:] - covered[:, :-1]) / (2 * half_side)
    return node_indices - np.float32(first_index), weights.astype(np.float32)


def _interpolate_layers(layers: Floats, columns: Floats, rows: Floats) -> Floats:
    """Return (S, C) bilinear samples of `layers` (S, R, L), at (S or 1, C) `columns` and `rows`."""
    layer_count, row_count, column_count = layers.shape
    first_columns = np.floor(columns)
    first_rows = np.floor(rows)
    indices = first_rows.astype(np.intp) * column_count + first_columns.astype(np.intp)
    indices = indices + row_count * column_count * np.arange(layer_count)[:, None]
    column_fractions = columns - first_columns

    def interpolate_row(values: Floats) -> Floats:
        left = values.take(indices)
        return np.asarray(left + column_fractions * (values[1:].take(indices) - left))

    first_row = interpolate_row(layers.reshape(-1))
    second_row = interpolate_row(layers.reshape(-1)[column_count:])
    return first_row + (rows - first_rows) * (second_row - first_row)
