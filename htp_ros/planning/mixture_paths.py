"""Each listed or occluded person in a forecast, as a small Gaussian mixture that moves in time."""

from dataclasses import dataclass

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm
from htp_ros.core.forecast import Forecast
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.unseen import OccludedPeople
from htp_ros.forecast.occupancy import compute_interpolation_weights, find_standing_people
from htp_ros.planning.gaussian_mixtures import GaussianMixtures, find_overlaps
from htp_ros.planning.wall_confinement import confine_to_walls, truncate_at_walls

# The model's modes are merged into this many. It equals the default of `max_modes`, so that
# `Predictions` gives the same probabilities as the forecast from which it was made.
RISK_MODE_COUNT = 3
# Errors are heavy-tailed, so the modes are narrowed, and one wide Gaussian is added around the best
# path. With a single mode, they keep 90% of the probability inside the covariance's 90% ellipse.
TAIL_WEIGHT = 0.3
TAIL_COVARIANCE_SCALE = 2.0
MODE_COVARIANCE_SCALE = 0.35
# With several modes, the shape depends on the person. The values are fitted to validation data.
# A standing person's large errors are rarer and larger, so the tail is interpolated by the speed.
TAIL_SPEEDS = (0.0, 0.8)  # m/s
TAIL_WEIGHTS = (0.1, 0.3)
TAIL_COVARIANCE_SCALES = (5.0, 1.4)
# The modes of a short track are narrowed less. The scale is interpolated by observed history steps.
TRACK_STEP_COUNTS = (4, 9)
MODE_COVARIANCE_SCALES = (0.6, 0.3)
# The calibration scores only people who stay in view, and the others' errors are larger. The tail's
# weight and its relative standard deviation grow at these rates while a person is not observed.
UNOBSERVED_TAIL_WEIGHT_RATE = 0.1  # 1/s
UNOBSERVED_TAIL_STD_RATE = 1.2  # 1/s
MAX_UNOBSERVED_DURATION = 2.0  # s
# At a junction the best path lies between the branches, where nobody walks, and a few wide modes
# dominate each branch's merged covariance. So the tail's weight and the modes' covariance have
# factors, which are interpolated by the fraction of the variance that lies between the modes.
BRANCH_VARIANCE_FRACTIONS = (0.5, 0.65)
BRANCH_TAIL_FACTORS = (1.0, 0.15)
BRANCH_COVARIANCE_FACTORS = (1.0, 0.5)
# A person can affect a point up to this many standard deviations beyond their farthest final
# position, plus this many metres for a path that turns back.
RANGE_STD_COUNT = 3.0
RANGE_MARGIN = 3.0


@dataclass(frozen=True)
class MixturePaths:
    """P independent mixtures of K Gaussians, at the stamp and after each of T steps."""

    step: float  # seconds
    origin: Floats  # (P, 2) metres, fixed frame
    # (6, P, K, T + 1): the weight, the mean's x and y from `origin`, and the covariance's xx, xy
    # and yy. They share one table, so that one matrix product interpolates them.
    table: Floats
    is_standing: Bools  # (P,) see `find_standing_people`

    @classmethod
    def from_forecast(cls, forecast: Forecast, bounds: Floats | None = None) -> "MixturePaths":
        """Return the mixtures of the listed people.

        A person who may pass through a wall of the map has a second mixture for that case.

        Args:
            forecast: The people and the map.
            bounds: (4,) min x, min y, max x and max y, in metres. People who cannot enter this box
                may be left out. Default: no limit.
        """
        return cls.from_people(forecast, np.flatnonzero(_find_people_in_range(forecast, bounds)))

    @classmethod
    def from_occluded(
        cls, people: OccludedPeople, step: float, occupancy_map: OccupancyMap | None = None
    ) -> "MixturePaths":
        """Return the mixtures of `people`, whose modes are `step` seconds apart.

        Their means avoid the walls of `occupancy_map` already; this keeps their spread inside too.
        """
        origin = people.likeliest_positions
        table = np.empty((6, *people.modes.shape[:3]))
        table[0] = (people.existence[:, None] * people.mode_probability)[..., None]
        _fill_moments(table, people.modes - origin[:, None, None], people.mode_covariance)
        if occupancy_map is not None:
            truncate_at_walls(table, origin, occupancy_map)
        return cls(step, origin, table, np.zeros(len(origin), dtype=bool))

    @classmethod
    def from_people(cls, forecast: Forecast, indices: Ints) -> "MixturePaths":
        """Return the mixtures of the listed people of `forecast` at `indices` (N,)."""
        origin = forecast.position[indices]
        is_standing = find_standing_people(forecast)[indices]
        if not len(indices):
            table = np.zeros((6, 0, 1, forecast.path.shape[1] + 1))
            return cls(forecast.step, origin, table, is_standing)
        table = _tabulate_listed_people(forecast, indices)
        if forecast.map is None:
            return cls(forecast.step, origin, table, is_standing)
        table, rows = confine_to_walls(
            table, origin, forecast.velocity[indices], forecast.step, forecast.map
        )
        return cls(forecast.step, origin[rows], table, is_standing[rows])

    @classmethod
    def concatenate(cls, parts: list["MixturePaths"]) -> "MixturePaths":
        """Return the mixtures of all `parts`, which have the same times, in order."""
        component_count = max(part.table.shape[2] for part in parts)
        return cls(
            parts[0].step,
            np.concatenate([part.origin for part in parts]),
            np.concatenate([_pad_components(part.table, component_count) for part in parts], 1),
            np.concatenate([part.is_standing for part in parts]),
        )

    def interpolate(self, times: Floats, duration: float = 0.0) -> GaussianMixtures:
        """Return the mixtures at S times. Index s * P + p is mixture p at time s.

        Args:
            times: (S,) seconds after the stamp. Those outside the horizon are clamped.
            duration: If not 0, each mean sweeps its path for this many seconds around each time.
        """
        rows = np.ascontiguousarray(self.table.transpose(0, 2, 3, 1), dtype=np.float32)
        table = self._compute_weights(times) @ rows  # (6, K, S, P)
        if duration:
            starts = self._compute_weights(times - duration / 2) @ rows[1:3]
            ends = self._compute_weights(times + duration / 2) @ rows[1:3]
            table[1:3] = (starts + ends) / 2
            table = np.concatenate([table, (ends - starts) / 2])
        table = table.reshape(*table.shape[:2], len(times) * len(self.origin))
        return GaussianMixtures(np.tile(self.origin.T, len(times)), table)

    def _compute_weights(self, times: Floats) -> Floats:
        """Return (S, T + 1) float32 weights that interpolate the table at `times` (S,) seconds."""
        point_count = self.table.shape[-1]
        step_indices = (times / self.step).clip(0, point_count - 1)
        return compute_interpolation_weights(step_indices, point_count).astype(np.float32)


def _pad_components(table: Floats, component_count: int) -> Floats:
    """Return `table` (6, P, K, T + 1) with Gaussians of weight 0 added, up to `component_count`."""
    if table.shape[2] == component_count:
        return table
    padded_table = table[:, :, np.minimum(np.arange(component_count), table.shape[2] - 1)]
    padded_table[0, :, table.shape[2] :] = 0
    return padded_table


def _find_people_in_range(forecast: Forecast, bounds: Floats | None) -> Bools:
    """Return (N,) false for listed people who stay outside the box `bounds` (4,)."""
    if bounds is None or not forecast.ids:
        return np.ones(len(forecast.ids), dtype=bool)
    position = forecast.position
    horizon = forecast.step * forecast.path.shape[1]
    mode_distance = compute_norm(forecast.modes[:, :, -1] - position[:, None]).max(axis=1)
    distance = np.maximum(mode_distance, horizon * compute_norm(forecast.velocity))
    final_variance = forecast.covariance[:, -1, 0, 0] + forecast.covariance[:, -1, 1, 1]
    reach = (distance + RANGE_STD_COUNT * np.sqrt(final_variance) + RANGE_MARGIN)[:, None]
    return find_overlaps(np.hstack([position - reach, position + reach]), bounds)


def _tabulate_listed_people(forecast: Forecast, indices: Ints) -> Floats:
    """Return the `MixturePaths.table` of the people at `indices`. The last Gaussian is the tail."""
    merged = forecast.with_modes(RISK_MODE_COUNT)
    modes = merged.modes[indices]
    weight = merged.mode_probability[indices]
    covariance = merged.mode_covariance[indices]
    person_count, mode_count, step_count = modes.shape[:3]

    table = np.zeros((6, person_count, mode_count + 1, step_count + 1))
    _fill_moments(table[:, :, :-1, 1:], modes, covariance)
    _fill_moments(table[:, :, -1, 1:], forecast.path[indices], forecast.covariance[indices])
    table[1:3, :, :, 1:] -= forecast.position[indices].T[..., None, None]
    tail = table[:, :, -1]
    if mode_count == 1:
        tail[0] = TAIL_WEIGHT
        tail[3:] *= TAIL_COVARIANCE_SCALE
        table[3:, :, :-1] *= MODE_COVARIANCE_SCALE
    else:
        speed = compute_norm(forecast.velocity[indices])[:, None]
        unobserved = np.minimum(forecast.since_seen[indices], MAX_UNOBSERVED_DURATION)[:, None]
        tail[0] = np.interp(speed, TAIL_SPEEDS, TAIL_WEIGHTS)
        fraction = _compute_variance_fractions(table[:, :, :-1, 1:], weight)
        tail[0, :, 1:] *= np.interp(fraction, BRANCH_VARIANCE_FRACTIONS, BRANCH_TAIL_FACTORS)
        tail[0] += UNOBSERVED_TAIL_WEIGHT_RATE * unobserved
        scale = np.interp(speed, TAIL_SPEEDS, TAIL_COVARIANCE_SCALES)
        tail[3:] *= scale * (1 + UNOBSERVED_TAIL_STD_RATE * unobserved) ** 2
        step_counts = forecast.frames_observed[indices]
        mode_scale = np.interp(step_counts, TRACK_STEP_COUNTS, MODE_COVARIANCE_SCALES)
        branch_scale = np.interp(fraction, BRANCH_VARIANCE_FRACTIONS, BRANCH_COVARIANCE_FACTORS)
        table[3:, :, :-1, 1:] *= (mode_scale[:, None] * branch_scale)[:, None]
    table[0, :, :-1] = (1 - tail[0, :, None]) * weight[..., None]
    # The current position is uncertain too. Its standard deviation is half of the first step's
    # for an observed person, and approaches the first step's as `since_seen` grows.
    unobserved_steps = forecast.since_seen[indices] / forecast.step
    std_ratio = (unobserved_steps + 1) / (unobserved_steps + 2)
    table[3:, ..., 0] = table[3:, ..., 1] * (std_ratio**2)[:, None]
    return table


def _compute_variance_fractions(table: Floats, weight: Floats) -> Floats:
    """Return (N, T) the fraction of the variance between modes (6, N, K, T) of `weight` (N, K)."""
    rows = weight[:, None]
    mean_x, mean_y = (rows @ table[1:3])[:, :, 0]
    between = (rows @ (table[1] ** 2 + table[2] ** 2))[:, 0] - mean_x**2 - mean_y**2
    within = (rows @ (table[3] + table[5]))[:, 0]
    return np.asarray(between / (between + within + 1e-12))


def _fill_moments(table: Floats, mean: Floats, covariance: Floats) -> None:
    """Write `mean` (..., 2) and `covariance` (..., 2, 2) into rows 1 to 5 of `table` (6, ...)."""
    table[1] = mean[..., 0]
    table[2] = mean[..., 1]
    table[3] = covariance[..., 0, 0]
    table[4] = covariance[..., 0, 1]
    table[5] = covariance[..., 1, 1]
