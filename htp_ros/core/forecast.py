"""The model's output, `Prediction`, and the forecaster's output, `Forecast`."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.errors import InputError
from htp_ros.core.field_of_view import VisibleRegion
from htp_ros.core.mode_walls import replace_blocked_modes
from htp_ros.core.modes import compute_mode_covariance, merge_modes
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.unseen import OccludedPeople, UndetectedDensity, Unseen
from htp_ros.core.window import Timing, Window


@dataclass(frozen=True)
class Prediction:
    """Futures of a window's N people, in metres in the fixed frame; index 0 is one step ahead."""

    path: Floats  # (N, T, 2) the best single path
    covariance: Floats  # (N, T, 2, 2) m^2, around `path`
    modes: Floats  # (N, K, T, 2) distinct futures, likeliest first
    mode_probability: Floats  # (N, K) rows sum to 1
    # (N, K, T, 2, 2), if the modes have covariances of their own; read `mode_covariance`.
    explicit_mode_covariance: Floats | None = field(default=None, repr=False, kw_only=True)

    @property
    def mode_covariance(self) -> Floats:
        """(N, K, T, 2, 2) covariance around each mode, conditional on that mode."""
        if self.explicit_mode_covariance is not None:
            return self.explicit_mode_covariance
        return compute_mode_covariance(
            self.path, self.covariance, self.modes, self.mode_probability
        )


def sort_modes(prediction: Prediction) -> Prediction:
    """Return `prediction` with each person's modes in the order of descending probability."""
    person_count, mode_count = prediction.mode_probability.shape
    order = (-prediction.mode_probability).argsort(axis=1, kind="stable")
    order += np.arange(0, person_count * mode_count, mode_count)[:, None]

    def reorder(values: Floats) -> Floats:
        return values.reshape(order.size, *values.shape[2:]).take(order, axis=0)

    mode_covariance = prediction.explicit_mode_covariance
    return Prediction(
        prediction.path,
        prediction.covariance,
        reorder(prediction.modes),
        reorder(prediction.mode_probability),
        explicit_mode_covariance=None if mode_covariance is None else reorder(mode_covariance),
    )


class Model(Protocol):
    """Anything that forecasts a window: the network, or a baseline."""

    @property
    def timing(self) -> Timing:
        """The history steps that it reads and the future steps that it returns."""

    def __call__(self, window: Window) -> Prediction:
        """Forecast every row of `window`, which may be empty."""


@dataclass(frozen=True)
class Forecast(Prediction):
    """The forecast of N people. Index i of a path is at `stamp + (i + 1) * step`."""

    stamp: float  # seconds; 0 before the first tracks
    step: float  # seconds
    ids: list[str]  # no two are equal
    position: Floats  # (N, 2) at `stamp`
    velocity: Floats  # (N, 2) m/s
    since_seen: Floats  # (N,) seconds since the last observed position
    frames_observed: Ints  # (N,) history steps that hold an observation
    visible_joint_fraction: Floats  # (N,) of the model's 22 joints, over those steps
    window: Window | None  # the same people's input, for drawing; None if made from a message
    robot: Floats | None  # (2,) the robot's position, if the tracks gave one
    stale: bool = False  # no recent tracks: these are the last people known, not free space
    map: OccupancyMap | None = None  # in the fixed frame
    # In the fixed frame; None if no sensor has given a field of view. Read the three properties.
    unseen: Unseen | None = field(default=None, repr=False, kw_only=True)

    @property
    def visible_regions(self) -> dict[str, VisibleRegion]:
        """What each sensor sees at `stamp`, by sensor name. A silent sensor has no entry."""
        return {} if self.unseen is None else self.unseen.visible_regions

    @property
    def occluded(self) -> OccludedPeople | None:
        """The people whose tracks have ended out of view; None if there are none."""
        return None if self.unseen is None else self.unseen.occluded

    @property
    def undetected(self) -> UndetectedDensity | None:
        """The density of people whom no sensor has seen; None without a field of view."""
        return None if self.unseen is None else self.unseen.undetected

    def with_modes(self, count: int) -> "Forecast":
        """Return this forecast with its modes merged into at most `count`."""
        if count < 1:
            raise InputError(f"count must be at least one mode, not {count}")
        if count >= self.modes.shape[1]:
            return self
        if count not in self._merged_forecasts:
            self._merged_forecasts[count] = self._merge_modes(count)
        return self._merged_forecasts[count]

    @cached_property
    def _merged_forecasts(self) -> dict[int, "Forecast"]:
        """The results of `with_modes` by count; every output of a cycle needs the same one."""
        return {}

    def _merge_modes(self, count: int) -> "Forecast":
        modes, probability, covariance = merge_modes(
            self.modes, self.mode_probability, self.mode_covariance, count
        )
        modes, covariance = replace_blocked_modes(
            modes, covariance, self.modes, self.position, self.map
        )
        return replace(
            self, modes=modes, mode_probability=probability, explicit_mode_covariance=covariance
        )
