"""The probability that the robot and a person are at the same position at the same time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError
from htp_ros.core.forecast import Forecast
from htp_ros.core.unseen import UndetectedDensity
from htp_ros.planning.gaussian_mixtures import (
    compute_group_probabilities,
    compute_point_bounds,
    find_overlaps,
)
from htp_ros.planning.mixture_paths import MixturePaths
from htp_ros.planning.staleness import StaleForecast
from htp_ros.planning.undetected_risk import compute_undetected_probability


def collision_probability(
    forecast: Forecast, positions: ArrayLike, times: ArrayLike, radius: float = 0.6
) -> Floats:
    """Return (C, S) the probability that any person's centre is within `radius` of the robot's.

    Listed, occluded and undetected people count. Before the stamp and after the last step, people
    keep their first or last position, so call `check_forecast_age` first. With `forecast.map`,
    people stay inside its walls as far as it is trusted.

    Args:
        forecast: The people.
        positions: (C, S, 2) C candidate trajectories, in metres in the forecast's frame.
        times: (S,) seconds after `forecast.stamp`.
        radius: Collision distance between centres, in metres.

    Raises:
        StaleForecast: `forecast.stale` is set. Any probability would let a planner drive on.
        InputError: An argument has the wrong shape or is not finite.
    """
    query = _make_query(positions, times, radius)
    lower = query.bounds[:, :2].min(axis=0, initial=np.inf) - radius
    upper = query.bounds[:, 2:].max(axis=0, initial=-np.inf) + radius
    model = CollisionModel.from_forecast(forecast, np.concatenate([lower, upper]))
    return _combine_probabilities(model._evaluate(query))


class _Query(NamedTuple):
    """The validated arguments of `collision_probability`."""

    points: Floats  # (S, C, 2), with x and y each contiguous in memory
    times: Floats  # (S,)
    radius: float
    bounds: Floats  # (S, 4) min x, min y, max x and max y of the points at each time


class ProbabilityParts(NamedTuple):
    """The collision probability by its source, as arrays of one shape.

    Only the first part passes if the robot waits. The others pass once it sees the space.
    """

    listed: Floats
    occluded: Floats
    undetected: Floats

    def combine(self) -> Floats:
        """Return the probability of a collision with anyone."""
        return _combine_probabilities(self)


@dataclass(frozen=True)
class CollisionModel:
    """A forecast prepared for several queries, which share the work on modes and walls."""

    listed: MixturePaths
    occluded: MixturePaths | None = None
    undetected: UndetectedDensity | None = None

    @classmethod
    def from_forecast(cls, forecast: Forecast, bounds: Floats | None = None) -> "CollisionModel":
        """Prepare `forecast`, or raise StaleForecast if it is stale.

        Args:
            forecast: The people.
            bounds: (4,) min x, min y, max x and max y of a box that will contain every queried
                disc, in metres. It saves the work for distant people. Default: no limit.
        """
        if forecast.stale:
            raise StaleForecast
        occluded = None
        if forecast.occluded is not None:
            occluded = MixturePaths.from_occluded(forecast.occluded, forecast.step, forecast.map)
        return cls(MixturePaths.from_forecast(forecast, bounds), occluded, forecast.undetected)

    def compute_probability(
        self, positions: ArrayLike, times: ArrayLike, radius: float = 0.6
    ) -> Floats:
        """Return `collision_probability` for the same `positions`, `times` and `radius`."""
        return _combine_probabilities(self._evaluate(_make_query(positions, times, radius)))

    def compute_parts(
        self, positions: ArrayLike, times: ArrayLike, radius: float = 0.6
    ) -> ProbabilityParts:
        """Return that probability by its source, for `positions`, `times` and `radius`."""
        parts = self._evaluate(_make_query(positions, times, radius))
        return ProbabilityParts._make(
            np.zeros_like(parts[0]) if part is None else part for part in parts
        )

    def _evaluate(self, query: _Query) -> tuple[Floats, Floats | None, Floats | None]:
        """Return the (C, S) float32 `ProbabilityParts`, with None for a part that is absent."""
        points, times, radius, _ = query
        if not points.size:
            return np.zeros(points.shape[1::-1], np.float32), None, None
        occluded = None
        if self.occluded is not None:
            occluded = _evaluate_paths(self.occluded, query).T
        undetected = None
        if self.undetected is not None:
            step_indices = times / self.listed.step
            undetected = compute_undetected_probability(
                self.undetected, points, step_indices, radius
            ).T
        return _evaluate_paths(self.listed, query).T, occluded, undetected


def _combine_probabilities(parts: Sequence[Floats | None]) -> Floats:
    """Return the float64 probability of any of the independent events `parts` that are not None."""
    probability, *others = (part for part in parts if part is not None)
    for other in others:
        probability = 1 - (1 - probability) * (1 - other)
    return probability.astype(float)


def _evaluate_paths(paths: MixturePaths, query: _Query) -> Floats:
    """Return (S, C) the probability that anyone in `paths` is near the points of `query`."""
    points, times, radius, point_bounds = query
    mixtures = paths.interpolate(times)
    mixture_bounds = mixtures.compute_bounds(radius).reshape(len(times), len(paths.origin), 4)
    is_near = find_overlaps(mixture_bounds, point_bounds[:, None])
    return compute_group_probabilities(
        mixtures[np.flatnonzero(is_near)], np.nonzero(is_near)[0], len(times), points, radius
    )


def _make_query(positions: ArrayLike, times: ArrayLike, radius: float) -> _Query:
    """Validate the arguments of `collision_probability`, or raise InputError."""
    positions = np.asarray(positions, dtype=float)
    times = np.asarray(times, dtype=float)
    if times.ndim != 1 or positions.shape[1:] != (len(times), 2):
        raise InputError(
            f"positions must be (C, S, 2) and times (S,), not {positions.shape} and {times.shape}"
        )
    for name, values in (("positions", positions), ("times", times)):
        if not np.isfinite(values).all():
            raise InputError(f"{name} must be finite, but holds {values[~np.isfinite(values)][0]}")
    if not 0 < radius < math.inf:
        raise InputError(f"radius must be a positive number of metres, not {radius}")
    points = np.ascontiguousarray(positions.T).transpose(1, 2, 0)
    bounds = compute_point_bounds(points) if points.size else np.empty((0, 4))
    return _Query(points, times, radius, bounds)
