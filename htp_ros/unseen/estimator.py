"""The stage that turns fields of view and tracks into occluded and undetected people."""

import math
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from htp_ros.context.presence import NO_PRESENCE, PresenceGrid
from htp_ros.context.scene_context import SceneContext
from htp_ros.core.arrays import Floats
from htp_ros.core.field_of_view import FieldOfView, VisibleRegion
from htp_ros.core.forecast import Prediction
from htp_ros.core.geometry import IDENTITY_POSE, Pose, compose_poses
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.surroundings import Surroundings
from htp_ros.core.time_reset import ResetKind, TimeReset
from htp_ros.core.unseen import OccludedPeople, UndetectedDensity
from htp_ros.core.window import Window
from htp_ros.tracking.scene import TrackedScene
from htp_ros.unseen.config import UnseenConfig
from htp_ros.unseen.listed_people import SAME_SAMPLE_TOLERANCE, ListedPeople, list_people
from htp_ros.unseen.mixtures import RememberedMixtures
from htp_ros.unseen.occluded import (
    Observation,
    RememberedPeople,
    remember_lost_people,
    update_remembered_people,
)
from htp_ros.unseen.undetected import DensityField, StampedRegions, count_presence

_MAX_VIEWS = 4096  # for each sensor; 10 s at 400 Hz
_DEADLINE_TOLERANCE = 0.02  # s by which a stamp may precede the update that it starts
_get_stamp = attrgetter("stamp")


class _View(NamedTuple):
    stamp: float
    field_of_view: FieldOfView | None  # None if the message saw nothing


class _Site(NamedTuple):
    """What the scene context knows at one moment."""

    occupancy_map: OccupancyMap | None
    map_frame: Pose
    presence: PresenceGrid

    def is_same(self, other: "_Site") -> bool:
        """Return whether `other` has the same walls and presence. Its map frame may differ."""
        cells = self.occupancy_map and self.occupancy_map.cells
        other_cells = other.occupancy_map and other.occupancy_map.cells
        return cells is other_cells and self.presence is other.presence


class _State(NamedTuple):
    """The result of one update. It is never modified, so that forecasts can share it."""

    stamp: float
    listed: ListedPeople
    remembered: RememberedMixtures | None
    view_stamps: dict[str, float]  # of each sensor's newest message that has been used
    observations: list[Observation]
    history: tuple[StampedRegions, ...]
    center: Floats  # (2,) of the density's window
    site: _Site
    field: DensityField


@dataclass(eq=False)
class _Update:
    """The step from the `previous` state to the `scene` at `stamp`. Each part is lazy."""

    stamp: float
    scene: TrackedScene
    views: dict[str, _View]  # each sensor's newest up to the stamp
    previous: _State | None
    site: _Site
    config: UnseenConfig

    @cached_property
    def listed(self) -> ListedPeople:
        previous = self.previous and self.previous.listed
        return list_people(self.stamp, self.scene, previous, self.config.occluded.standing_radius)

    @property
    def listed_ids(self) -> set[str]:
        robot = self.scene.window.robot
        return {person_id for row, person_id in enumerate(self.scene.ids) if row != robot}

    @cached_property
    def observed_window(self) -> Window:
        """The people who are in view now."""
        is_observed = self.stamp - self.listed.last_stamps < self.config.update_period
        return self.listed.window.select_people(is_observed)

    @cached_property
    def regions(self) -> dict[str, VisibleRegion]:
        return {
            sensor: view.field_of_view.compute_visible_region(
                self.site.occupancy_map, self.observed_window.position
            )
            for sensor, view in self.views.items()
            if view.field_of_view and self.stamp - view.stamp <= self.config.sensor_timeout
        }

    @cached_property
    def observations(self) -> list[Observation]:
        """The regions of the sensors that have published since the previous update."""
        used_stamps = self.previous.view_stamps if self.previous else {}
        observations = []
        for sensor, region in self.regions.items():
            stamp = self.views[sensor].stamp
            duration = stamp - used_stamps.get(sensor, stamp - self.config.update_period)
            if duration > 0:
                duration = min(duration, self.config.max_view_duration)
                observations.append(Observation(region, stamp, duration))
        return observations

    def compute_remembered(
        self, predict: Callable[[Window], Prediction] | None, surroundings: Surroundings | None
    ) -> RememberedMixtures | None:
        """Return the remembered people. The arguments are those of `remember_lost_people`."""
        if self.previous is None or not self.config.remember_occluded:
            return None
        config = self.config.occluded
        center = complex(*self.center)
        lost = remember_lost_people(
            self.previous.listed, self.listed, predict, surroundings, center, config
        )
        people = self.previous.remembered.people if self.previous.remembered else None
        if people and lost:
            people = RememberedPeople(*map(np.concatenate, zip(people, lost, strict=True)))
        people = people or lost
        step = self.config.timing.step
        people = people and update_remembered_people(
            people, self.listed, self.previous.stamp, self.observations, center, step, config
        )
        return RememberedMixtures(people, self.stamp, self.config) if people else None

    def get_reusable_field(self, max_age: float) -> DensityField | None:
        """Return the previous density, unless it is older than `max_age` or of another site."""
        previous = self.previous
        if previous is None or self.stamp - previous.field.stamp > max_age:
            return None
        is_aligned = previous.field.is_aligned_with(self.site.map_frame)
        return previous.field if is_aligned and previous.site.is_same(self.site) else None

    def make_state(
        self, remembered: RememberedMixtures | None, field: DensityField | None
    ) -> _State:
        """Return the state with these `remembered` people, and this `field` or else a new one."""
        oldest_stamp = self.stamp - self.config.view_history_duration - _DEADLINE_TOLERANCE
        history = (
            *(self.previous.history if self.previous else ()),
            *((item.stamp, [item.region]) for item in self.observations),
        )
        history = tuple(entry for entry in history if entry[0] >= oldest_stamp)
        view_stamps = {sensor: view.stamp for sensor, view in self.views.items()}
        center = self.center
        occupancy_map, map_frame, presence = self.site
        field = field or DensityField(
            self.stamp, center, history, presence, occupancy_map, map_frame, self.config
        )
        return _State(
            self.stamp,
            self.listed,
            remembered,
            view_stamps,
            self.observations,
            history,
            center,
            self.site,
            field,
        )

    @cached_property
    def center(self) -> Floats:
        """(2,) the position of the robot, or else the mean position of the sensors."""
        window = self.scene.window
        if window.robot >= 0:
            return window.position[window.robot]
        views = [view.field_of_view for view in self.views.values() if view.field_of_view]
        if views:
            return np.mean([(view.x, view.y) for view in views], axis=0)
        return self.previous.center if self.previous else np.zeros(2)


class _LazyUnseen:
    """The `Unseen` of a forecast: an update that is never stored, in the frame at `pose`."""

    def __init__(self, update: _Update, pose: Pose = IDENTITY_POSE) -> None:
        self._update = update
        self._pose = pose

    @cached_property
    def visible_regions(self) -> dict[str, VisibleRegion]:
        return {name: region.transform(self._pose) for name, region in self._update.regions.items()}

    @cached_property
    def occluded(self) -> OccludedPeople | None:
        update = self._update
        config = update.config
        previous = update.previous
        if previous is None or not config.remember_occluded:
            return None
        listed = previous.listed
        remembered = previous.remembered
        if changed_ids := update.listed_ids.symmetric_difference(listed.ids):
            # The particles are up to date if the only change is that remembered tracks have ended.
            if not changed_ids.issubset(compress(listed.ids, listed.is_remembered)):
                # Someone who was lost since then gets the model's forecast at the next update.
                remembered = update.compute_remembered(predict=None, surroundings=None)
            listed = update.listed
        people = remembered.get_occluded(update.stamp, listed) if remembered else None
        return people.transform(self._pose) if people and self._pose != IDENTITY_POSE else people

    @cached_property
    def undetected(self) -> UndetectedDensity | None:
        update = self._update
        config = update.config
        if not config.expect_undetected:
            return None
        field = update.get_reusable_field(config.density_period)
        field = field or update.make_state(None, None).field
        return field.get_density(update.stamp, compose_poses(self._pose, update.site.map_frame))

    def transform(self, pose: Pose) -> "_LazyUnseen":
        return _LazyUnseen(self._update, compose_poses(pose, self._pose))


class UnseenEstimator:
    """Keeps the sensors' fields of view and the occluded people, and learns where people walk.

    Call `add_view` for each accepted tracks message, and then `update` if `is_update_due`. Only
    these change its state, so the results do not depend on when forecasts are requested.

    Attributes:
        config: May be replaced between calls.
    """

    def __init__(self, context: SceneContext, config: UnseenConfig | None = None) -> None:
        self.config = config or UnseenConfig()
        self._context = context
        self.reset(TimeReset(ResetKind.FULL))

    def reset(self, time_reset: TimeReset) -> None:
        """Drop what came after `time_reset.stamp` for a rollback, and all state otherwise."""
        if time_reset.kind is ResetKind.ROLLBACK:
            last_stamp = time_reset.stamp + SAME_SAMPLE_TOLERANCE
            for views in self._views.values():
                del views[bisect_right(views, last_stamp, key=_get_stamp) :]
            while self._states and self._states[-1].stamp > last_stamp:
                self._states.pop()
            return
        self._views: dict[str, list[_View]] = {}  # by sensor name, in stamp order
        self._first_stamp = math.inf  # of any field of view
        self._states: deque[_State] = deque()
        self._floor_presence = self._context.presence

    def add_view(self, sensor: str, stamp: float, field_of_view: FieldOfView | None) -> None:
        """Record the `field_of_view` of `sensor` at `stamp`; None if the message had none."""
        if field_of_view is not None:
            self._first_stamp = min(self._first_stamp, stamp)
        elif sensor not in self._views:
            return
        views = self._views.setdefault(sensor, [])
        insort(views, _View(stamp, field_of_view), key=_get_stamp)
        oldest_stamp = stamp - self.config.max_query_age - self.config.sensor_timeout
        expired_count = bisect_right(views, oldest_stamp, key=_get_stamp)
        del views[: max(expired_count, len(views) - _MAX_VIEWS)]

    def is_active(self, stamp: float) -> bool:
        """Return whether any sensor has given a field of view up to `stamp`."""
        return stamp >= self._first_stamp - SAME_SAMPLE_TOLERANCE

    def is_update_due(self, stamp: float) -> bool:
        """Return whether `update` should be called at `stamp`, that of the newest message."""
        if not self._states:
            return self.is_active(stamp)
        return stamp >= self._states[-1].stamp + self.config.update_period - _DEADLINE_TOLERANCE

    def update(
        self, stamp: float, scene: TrackedScene, predict: Callable[[Window], Prediction]
    ) -> None:
        """Advance to `stamp`, whose people are `scene`. `predict` forecasts those who were lost."""
        if self._floor_presence is not self._context.presence:
            self._floor_presence = self._context.presence
            self._states.clear()
        update = self._start_update(stamp, scene)
        remembered = update.compute_remembered(predict, self._context.get_view(stamp))
        field = update.get_reusable_field(
            self.config.density_period - self.config.update_period / 2
        )
        previous = update.previous
        if self.config.learn_presence and previous and previous.observations:
            keys, durations = count_presence(
                [observation.region for observation in previous.observations],
                update.listed.window,
                stamp - previous.stamp,
                min(observation.duration for observation in previous.observations),
                compose_poses(update.site.map_frame, update.site.presence.origin),
                self.config.undetected,
            )
            if len(keys):
                self._context.add_presence(keys, durations, stamp)
                update.site = update.site._replace(presence=self._context.presence.grid)
        self._states.append(update.make_state(remembered, field))
        while len(self._states) > 1 and self._states[1].stamp < stamp - self.config.max_query_age:
            self._states.popleft()

    def get_unseen(self, stamp: float, scene: TrackedScene) -> _LazyUnseen:
        """Return the unseen people at `stamp`, whose listed people are `scene`."""
        return _LazyUnseen(self._start_update(stamp, scene))

    def _start_update(self, stamp: float, scene: TrackedScene) -> _Update:
        last_stamp = stamp + SAME_SAMPLE_TOLERANCE
        newest_views = {}
        for sensor, views in self._views.items():
            if index := bisect_right(views, last_stamp, key=_get_stamp):
                newest_views[sensor] = views[index - 1]
        context = self._context
        site = _Site(
            context.corrected_map, context.map_frame or IDENTITY_POSE, context.presence.grid
        )
        previous = None
        if self._floor_presence is context.presence:  # Nobody is remembered on another floor.
            previous = next((s for s in reversed(self._states) if s.stamp <= last_stamp), None)
            if self._states and previous is not self._states[-1]:
                presence = previous.site.presence if previous else NO_PRESENCE
                site = site._replace(presence=presence)
        return _Update(stamp, scene, newest_views, previous, site, self.config)
