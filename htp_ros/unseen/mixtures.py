"""Summarises the particles of remembered people as Gaussian mixtures."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from htp_ros.core.arrays import Floats, to_points
from htp_ros.core.unseen import OccludedPeople
from htp_ros.unseen.config import UnseenConfig
from htp_ros.unseen.listed_people import ListedPeople
from htp_ros.unseen.occluded import RememberedPeople, compute_particle_variances
from htp_ros.unseen.particles import WALKING_GROUP_COUNT

_MODE_INDICES = np.arange(1 + WALKING_GROUP_COUNT)[:, None]


@dataclass(frozen=True, eq=False)
class RememberedMixtures:
    """The mixtures of M `people` from `stamp` on. They are computed when first read.

    Mode 0 stands until the end of the horizon. Each other mode is one group of particles. All
    queries until the next update share the mixtures, shifted in time.
    """

    people: RememberedPeople
    stamp: float
    config: UnseenConfig

    def get_occluded(self, stamp: float, listed: ListedPeople) -> OccludedPeople | None:
        """Return the people who are not `listed`, from `stamp` on; None if there are none."""
        people = self.people
        rows = (listed.find_rows(people.keys, people.ids.tolist()) < 0).nonzero()[0]
        if not len(rows):
            return None
        if stamp - self.stamp > self.config.update_period:
            return RememberedMixtures(people, stamp, self.config).get_occluded(stamp, listed)
        mode_weights, moments = self._mixtures
        existence = mode_weights.sum(axis=1)
        rows = rows[existence[rows] >= self.config.occluded.min_existence]
        if not len(rows):
            return None
        first_index, fraction = divmod(max(stamp - self.stamp, 0) / self.config.timing.step, 1)
        point_count = self.config.timing.horizon + 1
        moments = moments[rows, :, int(first_index) :]
        starts = moments[:, :, :point_count]
        moments = starts + fraction * (moments[:, :, 1 : point_count + 1] - starts)
        return OccludedPeople(
            ids=people.ids[rows].tolist(),
            existence=existence[rows],
            since_seen=stamp - people.last_stamps[rows],
            modes=np.ascontiguousarray(moments[..., :2]),
            mode_probability=mode_weights[rows] / existence[rows, None],
            mode_covariance=moments[..., 2:].reshape(*moments.shape[:3], 2, 2),
        )

    @cached_property
    def _mixtures(self) -> tuple[Floats, Floats]:
        """(M, K) weights that sum to the existence, and (M, K, S, 6) x, y and the covariance."""
        people = self.people
        config = self.config.occluded
        timing = self.config.timing
        point_count = timing.horizon + 2 + math.floor(self.config.update_period / timing.step)
        weights = people.get_weights(self.stamp, config)
        walking_times = people.get_walking_times(self.stamp)[..., None]
        walking_times = walking_times + timing.step * np.arange(point_count)
        origins = people.paths[:, :1, :1]  # Second moments lose precision with UTM coordinates.
        offsets = people.locate(walking_times, timing.step) - origins
        x = offsets.real
        y = offsets.imag
        variances = compute_particle_variances(walking_times, config)
        moments = np.concatenate([x, y, x * x + variances, x * y, y * y + variances], axis=-1)

        mode_indices = np.where(walking_times[..., timing.horizon] > 0, people.groups + 1, 0)
        particle_weights = (mode_indices[:, None] == _MODE_INDICES) * weights[:, None]  # (M, K, P)
        mode_weights = particle_weights.sum(axis=-1, keepdims=True)
        # A mode with no weight takes the moments of all particles, so that it is a valid Gaussian.
        particle_weights = np.where(mode_weights > 0, particle_weights, weights[:, None] + 1e-12)
        means = (particle_weights / particle_weights.sum(axis=-1, keepdims=True)) @ moments
        x, y, xx, xy, yy = means.reshape(*means.shape[:2], 5, -1).transpose(2, 0, 1, 3)
        covariance = np.stack([xx - x * x, xy - x * y, xy - x * y, yy - y * y], axis=-1)
        positions = to_points(origins + x + 1j * y)
        return mode_weights[..., 0], np.concatenate([positions, covariance], axis=-1)
