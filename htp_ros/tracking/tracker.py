"""The tracker: messages in, and one history and one id for each person out."""

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Ints
from htp_ros.core.limits import MAX_SENSORS
from htp_ros.core.recording import Skeletons, Tracks
from htp_ros.core.rejections import Rejection, RejectionReason, list_rejections
from htp_ros.core.surroundings import Surroundings
from htp_ros.core.time_reset import ResetKind, TimeReset
from htp_ros.core.window import Samples, Window
from htp_ros.tracking.config import TrackerConfig
from htp_ros.tracking.coverage import count_unmatched_detections, detect_misplaced_tracks
from htp_ros.tracking.gap_predictor import GapPredictor, MotionModel
from htp_ros.tracking.history import History, InsertResult
from htp_ros.tracking.identities import IdentityLog
from htp_ros.tracking.joint_filter import AxesMonitor, drop_joints_off_track, filter_joints
from htp_ros.tracking.people import People, find_people, select_present_people
from htp_ros.tracking.registry import ROBOT_KEY
from htp_ros.tracking.reported_velocities import VelocityMonitor
from htp_ros.tracking.scene import TrackedScene
from htp_ros.tracking.skeleton_matching import assign_skeletons
from htp_ros.tracking.track_samples import TrackSamples
from htp_ros.tracking.windows import build_slot_joints, build_window

_COMMIT_TOLERANCE = 1e-3  # s


class _Selection(NamedTuple):
    """The P people who are present at a stamp, of N tracks."""

    people: People
    last_stamp: float  # of the last message
    extrapolation: float  # seconds from `last_stamp` to the stamp
    tracks: TrackSamples  # one for each person
    lead_tracks: Ints  # (P,) each person's most recently reported track
    person_indices: Ints  # (N,) each track's person, or -1


class _PositionQuery(NamedTuple):
    """The arguments and the results of a call of `get_positions`."""

    arguments: tuple[float, MotionModel | None, TrackerConfig]
    selection: _Selection
    scene: TrackedScene


class Tracker:
    """Stores the messages of all sensors, and returns the people whom they show at a stamp.

    Messages can be added in any order within `config.max_reorder_delay`. The histories at a stamp
    depend on neither that order nor later messages. The caller checks shapes and stamps.

    Attributes:
        config: The thresholds. It can be replaced between calls, with the same `timing`.
    """

    def __init__(self, config: TrackerConfig | None = None) -> None:
        self.config = config or TrackerConfig()
        self._clear()

    def reset(self, time_reset: TimeReset) -> None:
        """Drop the tracks after `time_reset.stamp` for a rollback, and all state otherwise."""
        self._position_query: _PositionQuery | None = None
        if time_reset.kind is ResetKind.ROLLBACK:
            self._history.rollback_to(time_reset.stamp)
            self._published_identities.rollback_to(time_reset.stamp)
            self._route_identities.rollback_to(time_reset.stamp)
        else:
            self._clear()

    def advance(self, stamp: float, motion_model: MotionModel | None = None) -> None:
        """Prune old rows, and pass ids from track to track even if `get_tracks` is not called.

        Args:
            stamp: The newest accepted stamp. Call this before each `add_tracks`.
            motion_model: As for `get_tracks`.
        """
        self._position_query = None
        # Once a second, at a stamp that is too old for a late message to change.
        commit_stamp = math.floor(stamp)
        settled_stamp = commit_stamp - self.config.max_reorder_delay
        identities = self._published_identities
        if identities.committed_stamp < settled_stamp + _COMMIT_TOLERANCE and self._creates_ids:
            last_stamp = self.get_last_stamp(settled_stamp)
            people = self._find_people(last_stamp, 0.0, motion_model, identities)
            identities.assign_identities(people.grouped_tracks, settled_stamp, commit_stamp)
        self._history.prune(stamp, self.config)

    def add_tracks(self, tracks: Tracks) -> InsertResult:
        """Store `tracks`. Invalid values in it are left out and returned as rejections."""
        self._position_query = None
        inserted = self._history.add_tracks(tracks, self.config)
        if self._history.has_velocities:
            count = self._velocity_monitor.update(self._history, tracks.stamp, self.config)
            inserted.rejections.extend(list_rejections(RejectionReason.VELOCITY_MISMATCH, count))
        return inserted

    def add_skeletons(self, skeletons: Skeletons) -> list[Rejection]:
        """Store the plausible joints of `skeletons`, and return the rejections."""
        limits = self.config.skeletons
        filtered = filter_joints(skeletons, self.config.min_joint_confidence, limits)
        self._history.add_skeletons(skeletons, filtered)
        axes_monitor = self._axes_monitors.pop(skeletons.sensor, None) or AxesMonitor()
        self._axes_monitors[skeletons.sensor] = axes_monitor
        if len(self._axes_monitors) > MAX_SENSORS:  # Drop the least recently used.
            del self._axes_monitors[next(iter(self._axes_monitors))]
        return filtered.rejections + axes_monitor.update(skeletons.stamp, filtered, limits)

    def get_last_stamp(self, stamp: float) -> float:
        """Return the stamp of the last tracks message up to `stamp`, or -inf if there is none."""
        return self._history.get_last_stamp(stamp)

    def is_empty(self, stamp: float) -> bool:
        """Whether all stored tracks are too old to be in the scene at `stamp`. This is cheap."""
        oldest_stamp = self.get_last_stamp(stamp) - self.config.history_duration
        return self._history.tracks.newest_stamp < oldest_stamp

    def get_tracks(
        self,
        stamp: float,
        motion_model: MotionModel | None = None,
        commit_ids: bool = False,
        surroundings: Surroundings | None = None,
    ) -> TrackedScene:
        """Return everyone who was reported within `config.track_timeout` of the last message.

        Args:
            stamp: The end of the window. People are extrapolated to it, but by at most
                `config.max_extrapolation` beyond the last message.
            motion_model: Forecasts a track through a gap, to match it with a later track. Without
                one, constant velocity is used.
            commit_ids: Whether later stamps inherit the ids of this scene.
            surroundings: The map and the routes, for the window's field of that name.
        """
        identities = self._published_identities
        query = self._position_query
        self._position_query = None
        if query is not None and query.arguments == (stamp, motion_model, self.config):
            selection = query.selection
            skeletons = self._get_skeletons(selection)
            window = query.scene.window
            joints = build_slot_joints(window.timing, skeletons, window.position)
            window = replace(window, joints=joints, surroundings=surroundings)
            observed = query.scene.observed
        else:
            selection = self._select_people(stamp, motion_model, identities)
            skeletons = self._get_skeletons(selection)
            window, observed = self._fit_window(selection, skeletons, surroundings)
        keys, ids = _identify_people(selection, identities, stamp, commit_ids)

        people = selection.people
        rejections = _list_track_faults(selection, window, self.config)
        is_degraded = bool(rejections) or people.has_unconfirmed_branch
        if people.branch_positions:
            rejections.append(Rejection(RejectionReason.DUPLICATE_ID, len(people.branch_positions)))
        if skeletons is not None:
            far_count = drop_joints_off_track(window, self.config.skeletons.max_joint_distance)
            rejections += list_rejections(RejectionReason.SKELETON_FAR_FROM_TRACK, far_count)
        return TrackedScene(window, keys, ids, observed, rejections, is_degraded)

    def get_positions(self, stamp: float, motion_model: MotionModel | None = None) -> TrackedScene:
        """Return `get_tracks(stamp, motion_model)` without skeletons or rejections.

        If that call follows before any new tracks, it reuses this one's work.
        """
        selection = self._select_people(stamp, motion_model, self._published_identities)
        window, observed = self._fit_window(selection)
        keys, ids = _identify_people(selection, self._published_identities, stamp, commit=False)
        scene = TrackedScene(window, keys, ids, observed, [], False)
        self._position_query = _PositionQuery((stamp, motion_model, self.config), selection, scene)
        return scene

    def get_route_tracks(self, stamp: float) -> TrackedScene:
        """Return the observed people at `stamp` without skeletons or rejections, to learn routes.

        Stamps must ascend. The keys are separate from those of `get_tracks`, so that what is
        learned does not depend on when forecasts are requested.
        """
        selection = self._select_people(stamp, None, self._route_identities)
        window, observed = self._fit_window(selection)
        keys, ids = _identify_people(selection, self._route_identities, stamp, commit=True)
        ids = list(itertools.compress(ids, observed))
        window = window.select_people(observed)
        return TrackedScene(window, keys[observed], ids, observed[observed], [], False)

    def check_late_messages(self, stamp: float, window: Window) -> list[Rejection]:
        """Return a rejection if a late message has people who are not in `window` at `stamp`.

        Such people can have timed out on arrival, and their message's stamp may have been forecast
        already. Each late message is checked once.
        """
        messages = self._history.pop_late_messages(stamp, self.config.max_reorder_delay)
        if not messages:
            return []
        unmatched_count = count_unmatched_detections(messages, window, stamp, self.config)
        return list_rejections(RejectionReason.LATE_DETECTION_UNMATCHED, unmatched_count)

    @property
    def _creates_ids(self) -> bool:
        """False while one sensor's own ids are all that is needed."""
        sensors = self._history.sensors.values()
        return len(sensors) > 1 or any(sensor.tracklets.created_count for sensor in sensors)

    def _clear(self) -> None:
        self._history = History(self.config)
        self._gap_predictor = GapPredictor(self._history.tracks)
        self._published_identities = IdentityLog(self._history.registry, self.config.max_query_age)
        self._route_identities = IdentityLog(self._history.registry, self.config.max_reorder_delay)
        self._velocity_monitor = VelocityMonitor(self.config)
        self._position_query = None
        self._axes_monitors: dict[str, AxesMonitor] = {}  # by sensor name

    def _find_people(
        self,
        last_stamp: float,
        extrapolation: float,
        motion_model: MotionModel | None,
        identities: IdentityLog,
    ) -> People:
        predict_track = motion_model and partial(
            self._gap_predictor.predict_positions, motion_model=motion_model, config=self.config
        )
        return find_people(
            self._history,
            last_stamp,
            extrapolation,
            predict_track,
            identities.branch_positions,
            self.config,
        )

    def _select_people(
        self, stamp: float, motion_model: MotionModel | None, identities: IdentityLog
    ) -> _Selection:
        last_stamp = self.get_last_stamp(stamp)
        extrapolation = min(max(stamp - last_stamp, 0.0), self.config.max_extrapolation)
        people = self._find_people(last_stamp, extrapolation, motion_model, identities)
        present_people = select_present_people(people, self.config)
        return _Selection(people, last_stamp, extrapolation, *present_people)

    def _fit_window(
        self,
        selection: _Selection,
        skeletons: Samples | None = None,
        surroundings: Surroundings | None = None,
    ) -> tuple[Window, Bools]:
        """Return the window of `selection`, and its (P,) `TrackedScene.observed`."""
        people, last_stamp, extrapolation, tracks, lead_tracks, person_indices = selection
        # The robot's key is the lowest, so its track is the first.
        has_robot = len(person_indices) and people.active.keys[0] == ROBOT_KEY
        times = np.minimum(tracks.times - extrapolation, 0.0)
        window = build_window(
            self.config.timing,
            Samples(tracks.track_indices, times, tracks.positions),
            skeletons,
            robot=int(person_indices[0]) if has_robot else -1,
            surroundings=surroundings,
        )
        if self._history.has_velocities:
            window = self._velocity_monitor.attach_velocities(
                window, people, person_indices, last_stamp, self.config.velocities
            )

        coast_start_times = people.active.coast_start_times
        if coast_start_times is None:
            return window, lead_tracks >= 0  # all true
        # Bin 0 collects the tracks of absent people, whose person index is -1.
        observed = np.bincount(person_indices + 1, np.isnan(coast_start_times))[1:] > 0
        coast_durations = extrapolation - coast_start_times[lead_tracks]
        since_seen = np.where(observed, window.since_seen, coast_durations)
        return replace(window, since_seen=since_seen), observed

    def _get_skeletons(self, selection: _Selection) -> Samples | None:
        """Return the skeletons in the window of `selection`."""
        people, last_stamp, extrapolation, tracks, _, person_indices = selection
        end_stamp = last_stamp + extrapolation
        rows = self._history.skeletons.get_rows(end_stamp - self.config.timing.lookback, end_stamp)
        if not len(rows["key"]) or not tracks.track_count:
            return None
        skeletons = assign_skeletons(
            rows,
            rows["stamp"] - last_stamp,
            people.active.keys,
            person_indices,
            tracks,
            self._history.registry,
            self.config.skeletons.max_match_distance,
        )
        if not extrapolation:
            return skeletons
        return Samples(skeletons.person, skeletons.time - extrapolation, skeletons.values)


def _identify_people(
    selection: _Selection, identities: IdentityLog, stamp: float, commit: bool
) -> tuple[Ints, list[str]]:
    """Return the (P,) keys and the ids at `stamp`. If `commit`, later stamps inherit them."""
    track_keys, track_ids = identities.assign_identities(
        selection.people.grouped_tracks, stamp, stamp if commit else None
    )
    if commit:
        identities.branch_positions = selection.people.branch_positions
    lead_tracks = selection.lead_tracks
    return track_keys[lead_tracks], [track_ids[track] for track in lead_tracks.tolist()]


def _list_track_faults(
    selection: _Selection, window: Window, config: TrackerConfig
) -> list[Rejection]:
    """Return rejections for tracks that keep jumping, or whose newest sample `window` lacks."""
    people = selection.people
    cleaned = people.cleaned
    if cleaned is None and people.groups is None:  # Every sample is in the window, unchanged.
        return []
    is_human = people.metadata.sensor_indices >= 0
    has_outlier = is_human & detect_misplaced_tracks(
        people.active.samples, selection.person_indices, window, selection.extrapolation, config
    )
    if cleaned is None:
        return list_rejections(RejectionReason.POSITION_OUTLIER, has_outlier)
    is_current = is_human & (people.active.last_report_times > -config.max_extrapolation)
    has_outlier |= is_current & cleaned.has_pending_outlier
    is_discontinuous = is_current & cleaned.is_discontinuous
    return [
        *list_rejections(RejectionReason.POSITION_OUTLIER, has_outlier),
        *list_rejections(RejectionReason.TRACK_DISCONTINUOUS, is_discontinuous),
    ]
