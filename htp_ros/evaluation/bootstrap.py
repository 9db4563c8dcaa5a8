"""Means with 95% intervals from a cluster bootstrap, since one person's windows are correlated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from htp_ros.core.arrays import Floats, Ints

RESAMPLE_COUNT = 1000


@dataclass(frozen=True)
class Estimate:
    """A value and the bounds of its 95% interval: numbers or arrays, NaN where undefined."""

    value: Any
    low: Any
    high: Any

    @classmethod
    def from_means(cls, means: Floats) -> "Estimate":
        """Build from `means`: the statistic in row 0, and that of each resample in the rest."""
        low, high = np.percentile(means[1:], [2.5, 97.5], axis=0)
        return cls(means[0], low, high)

    def __getitem__(self, index: int) -> "Estimate":
        return Estimate(self.value[index], self.low[index], self.high[index])

    def format(self, number_format: str = ".3f", with_interval: bool = True) -> str:
        """Return text such as `0.385 (0.351 to 0.420)`, or `-` if the value is undefined.

        Args:
            number_format: Format specification of each number.
            with_interval: Append the interval, if it is defined.
        """
        if not np.isfinite(self.value):
            return "-"
        text = f"{self.value:{number_format}}"
        if with_interval and np.isfinite(self.low):
            text += f" ({self.low:{number_format}} to {self.high:{number_format}})"
        return text


class Bootstrap:
    """Resamples whole groups of rows. Every call uses the same resamples, so results are paired."""

    def __init__(self, group: Ints) -> None:
        """`group` (W,) labels each row; rows with one label are resampled together."""
        group_index = np.unique(group, return_inverse=True)[1]
        row_index = np.arange(len(group))
        self._membership = csr_array((np.ones(len(group)), (group_index, row_index)))  # (G, W)
        self._group_sizes = np.bincount(group_index)[:, None]
        self.group_count = len(self._group_sizes)

        probabilities = np.full(self.group_count, 1 / self.group_count)
        rng = np.random.default_rng(0)
        draw_counts = rng.multinomial(self.group_count, probabilities, RESAMPLE_COUNT).astype(float)
        if self.group_count == 1:
            draw_counts[:] = np.nan  # Every resample is identical, which would give a zero width.
        self._group_weights = np.vstack([np.ones(self.group_count), draw_counts])

    def resample_means(self, values: np.ndarray) -> Floats:
        """Return (1 + RESAMPLE_COUNT, ...): the mean of (W, ...) `values`, then each resample's.

        NaN values are excluded from the means.
        """
        columns = values.reshape(len(values), -1).astype(float)
        is_missing = np.isnan(columns)
        group_sizes = self._group_sizes
        if is_missing.any():
            columns[is_missing] = 0
            group_sizes = self._membership @ ~is_missing
        group_sums = self._membership @ columns
        with np.errstate(invalid="ignore"):
            means = self._group_weights @ group_sums / (self._group_weights @ group_sizes)
        return means.reshape(-1, *values.shape[1:])

    def estimate_mean(self, values: np.ndarray) -> Estimate:
        """Return the mean of (W, ...) `values` over the first axis, with its interval."""
        return Estimate.from_means(self.resample_means(values))
