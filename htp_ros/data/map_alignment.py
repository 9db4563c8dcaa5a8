"""Keeping a recording's map aligned with its people while the localiser corrects the robot.

A bag's people are in the fixed frame, usually `odom`, which drifts against the map's frame. Each
`Tracks.map_frame` holds the localiser's estimate at that time. `Recording.map` is placed by one
pose, `Recording.map_frame`, so by itself it is right only on average.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from htp_ros.core.arrays import Floats, Ints
from htp_ros.core.geometry import IDENTITY_POSE, Pose, compose_poses, invert_pose, transform_points
from htp_ros.core.recording import MessageT, Recording, Tracks
from htp_ros.forecast.odometry import transform_message

if TYPE_CHECKING:
    from htp_ros.forecast import Forecaster

KEYFRAME_INTERVAL = 1.0  # seconds between the filtered poses
FILTER_RADIUS = 4.0  # seconds; the median filter removes localisation errors that are shorter
# A larger step between two keyframes is a relocalisation. Interpolating it would look like motion.
MAX_DRIFT_DISTANCE = 0.3  # metres
MAX_DRIFT_ANGLE = 0.05  # radians


def apply_recording_map(forecaster: "Forecaster", recording: Recording) -> None:
    """Give `forecaster` the map of `recording`, such that the map then follows the localiser."""
    if recording.map_frame is not None:
        forecaster.set_map_frame(recording.map_frame)
    forecaster.set_occupancy_map(recording.map)


def estimate_map_frame(messages: Sequence[Tracks]) -> Pose | None:
    """Return the median of the `map_frame` poses of `messages`, or None if there are none."""
    poses = [tracks.map_frame for tracks in messages if tracks.map_frame is not None]
    if len(set(poses)) < 2:
        return poses[0] if poses else None
    # A change of yaw shifts points in proportion to their distance from the origin, so the
    # translation is measured at the people.
    anchor = _compute_anchor(messages)
    anchors_in_map = np.array([transform_points(anchor, invert_pose(pose)) for pose in poses])
    yaws = np.array(poses)[:, 2]
    reference_yaw = np.angle(np.exp(1j * yaws).sum())
    median_yaw = float(reference_yaw + np.median(_wrap_angle(yaws - reference_yaw)))
    rotated_anchor = transform_points(np.median(anchors_in_map, axis=0), (0.0, 0.0, median_yaw))
    x, y = (anchor - rotated_anchor).tolist()
    return x, y, median_yaw


class MapAlignment:
    """The time-varying transform from the fixed frame to the coordinates of `Recording.map`.

    It follows the median-filtered localiser, and is the identity for a recording without one.
    """

    def __init__(self, recording: Recording) -> None:
        self._stamps = np.zeros(0)  # (K,) seconds of the keyframes
        self._poses = np.zeros((0, 3))  # (K, 3) the transform at each keyframe
        self._is_continuous = np.zeros(0, bool)  # (K - 1,) False across a relocalisation
        if recording.map is not None and recording.map_frame is not None:
            self._compute_keyframes(recording.tracks, recording.map_frame)

    @property
    def is_identity(self) -> bool:
        """Whether the localiser never moves the map."""
        return not len(self._stamps)

    def align_points(self, points: Floats, stamps: Floats) -> Floats:
        """Return `points` in the coordinates in which `Recording.map` is right at `stamps`.

        Args:
            points: (N, ..., 2) metres in the fixed frame.
            stamps: (N,) seconds; one for all the points of a row.
        """
        if self.is_identity:
            return points
        aligned_points = np.empty_like(points)
        for row, pose in enumerate(self.interpolate_poses(stamps)):
            aligned_points[row] = transform_points(points[row], pose)
        return aligned_points

    def interpolate_poses(self, stamps: Floats) -> list[Pose]:
        """Return the transform at each of the (N,) `stamps`, in seconds."""
        if self.is_identity:
            return [IDENTITY_POSE] * len(stamps)
        indices = np.interp(stamps, self._stamps, np.arange(len(self._stamps)))
        previous = np.minimum(indices.astype(int), len(self._stamps) - 2)
        fractions = indices - previous
        fractions = np.where(self._is_continuous[previous], fractions, fractions.round())
        steps = self._poses[previous + 1] - self._poses[previous]
        poses = self._poses[previous] + fractions[:, None] * steps
        return [(x, y, yaw) for x, y, yaw in poses.tolist()]

    def count_relocalisations(self, stamps: Floats) -> Ints:
        """Return (N,) how many relocalisations precede each of the (N,) `stamps`, in seconds."""
        midpoints = (self._stamps[:-1] + self._stamps[1:]) / 2
        return np.searchsorted(midpoints[~self._is_continuous], stamps)

    def _compute_keyframes(self, messages: Sequence[Tracks], reference_pose: Pose) -> None:
        """Filter the `map_frame` of `messages`, relative to the pose that placed the map."""
        messages = [tracks for tracks in messages if tracks.map_frame is not None]
        if all(tracks.map_frame == reference_pose for tracks in messages):
            return
        messages.sort(key=lambda tracks: tracks.stamp)
        message_stamps = np.array([tracks.stamp for tracks in messages])
        interval_indices = np.unique(message_stamps // KEYFRAME_INTERVAL)
        self._stamps = np.union1d(interval_indices, interval_indices + 1) * KEYFRAME_INTERVAL
        starts = np.searchsorted(message_stamps, self._stamps - FILTER_RADIUS)
        ends = np.searchsorted(message_stamps, self._stamps + FILTER_RADIUS)

        poses: list[Pose] = []
        drift_distances = []
        for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
            neighbors = messages[start:end]
            filtered_pose = estimate_map_frame(neighbors) or reference_pose
            poses.append(compose_poses(reference_pose, invert_pose(filtered_pose)))
            if len(poses) > 1:
                anchor = _compute_anchor(neighbors)
                shift = transform_points(anchor, poses[-1]) - transform_points(anchor, poses[-2])
                drift_distances.append(np.linalg.norm(shift))
        self._poses = np.array(poses)
        self._poses[:, 2] = np.unwrap(self._poses[:, 2])
        is_small_rotation = np.abs(np.diff(self._poses[:, 2])) <= MAX_DRIFT_ANGLE
        self._is_continuous = is_small_rotation & (np.array(drift_distances) <= MAX_DRIFT_DISTANCE)


def align_recording_to_map(recording: Recording) -> list[Recording]:
    """Move the people of `recording` so that its map is right at every stamp, for training.

    Returns:
        One recording for each period between relocalisations, so that no track jumps. They share
        the map. Without a moving localiser, the list holds `recording` itself.
    """
    alignment = MapAlignment(recording)
    if alignment.is_identity:
        return [recording]
    parts: dict[int, Recording] = defaultdict(lambda: replace(recording, tracks=[], skeletons=[]))
    for part_index, tracks in _align_messages(recording.tracks, alignment):
        parts[part_index].tracks.append(replace(tracks, map_frame=recording.map_frame))
    for part_index, skeletons in _align_messages(recording.skeletons, alignment):
        parts[part_index].skeletons.append(skeletons)
    return [part for part in parts.values() if part.tracks]


def _align_messages(
    messages: Sequence[MessageT], alignment: MapAlignment
) -> Iterator[tuple[int, MessageT]]:
    """Yield each of `messages` transformed by `alignment`, after its count of relocalisations."""
    stamps = np.array([message.stamp for message in messages])
    poses = alignment.interpolate_poses(stamps)
    counts = alignment.count_relocalisations(stamps).tolist()
    for message, pose, count in zip(messages, poses, counts, strict=True):
        yield count, replace(transform_message(message, pose), odometry=None)


def _compute_anchor(messages: Sequence[Tracks]) -> Floats:
    """Return (2,) the median position of the people in `messages`; the origin if there are none."""
    positions = np.concatenate([tracks.positions[:, :2] for tracks in messages])
    positions = positions[np.isfinite(positions).all(axis=1)]
    return np.median(positions, axis=0) if len(positions) else np.zeros(2)


def _wrap_angle(angles: Floats) -> Floats:
    """Return `angles` in the range from -pi to pi."""
    return (angles + np.pi) % (2 * np.pi) - np.pi
