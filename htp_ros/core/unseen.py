"""The people whom the sensors do not see: those who were seen earlier, and those never seen."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from htp_ros.core.arrays import Floats, rotate_covariance
from htp_ros.core.field_of_view import VisibleRegion
from htp_ros.core.geometry import Pose, compose_poses, transform_points


@dataclass(frozen=True, eq=False)
class OccludedPeople:
    """M people whose tracks have ended out of view. None of them is in `Forecast.ids`.

    Each is a mixture of K Gaussians, in metres in the fixed frame. Index i of the time axis is at
    `stamp + i * step`, so index 0 is at the stamp.
    """

    ids: list[str]  # the ids under which they were last forecast
    existence: Floats  # (M,) the probability that the person exists and has not been seen again
    since_seen: Floats  # (M,) seconds since the last observed position
    modes: Floats  # (M, K, T + 1, 2)
    mode_probability: Floats  # (M, K) given that the person exists; rows sum to 1; may hold 0
    mode_covariance: Floats  # (M, K, T + 1, 2, 2) m^2

    @property
    def likeliest_positions(self) -> Floats:
        """(M, 2) where each person's most probable mode is at the stamp."""
        return self.modes[np.arange(len(self.modes)), self.mode_probability.argmax(axis=1), 0]

    def transform(self, pose: Pose) -> "OccludedPeople":
        """Return the people in another frame, in which their current frame has `pose`."""
        return replace(
            self,
            modes=transform_points(self.modes, pose),
            mode_covariance=rotate_covariance(self.mode_covariance, pose[2]),
        )


@dataclass(frozen=True, eq=False)
class UndetectedDensity:
    """The expected number of people per m^2 who are neither listed nor among the occluded.

    Layer i is at `stamp + i * step`. Outside the grid, the nearest cell applies.
    """

    origin: Pose  # of the outer corner of cell (0, 0), in the fixed frame; its yaw may be any
    resolution: float  # metres per cell
    density: Floats  # (T + 1, rows, columns) float32; rows go along the origin's y axis

    def transform(self, pose: Pose) -> "UndetectedDensity":
        """Return the density in another frame, in which its current frame has `pose`."""
        return replace(self, origin=compose_poses(pose, self.origin))


class Unseen(Protocol):
    """What `Forecast.unseen` provides. The forecaster's computes each part when it is read."""

    @property
    def visible_regions(self) -> dict[str, VisibleRegion]:
        """What each sensor sees at the stamp, by sensor name. A silent sensor has no entry."""

    @property
    def occluded(self) -> OccludedPeople | None:
        """None if nobody is remembered."""

    @property
    def undetected(self) -> UndetectedDensity | None:
        """None if undetected people are not modelled."""

    def transform(self, pose: Pose) -> "Unseen":
        """Return the same in another frame, in which the current frame has `pose`."""


@dataclass(frozen=True, eq=False)
class StoredUnseen:
    """An `Unseen` of given values, as from a message."""

    visible_regions: dict[str, VisibleRegion]
    occluded: OccludedPeople | None = None
    undetected: UndetectedDensity | None = None

    def transform(self, pose: Pose) -> "StoredUnseen":
        """Return the same in another frame, in which the current frame has `pose`."""
        return StoredUnseen(
            {sensor: region.transform(pose) for sensor, region in self.visible_regions.items()},
            self.occluded and self.occluded.transform(pose),
            self.undetected and self.undetected.transform(pose),
        )
