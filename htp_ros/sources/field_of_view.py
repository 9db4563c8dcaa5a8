"""Determines a sensor's field of view for each message of tracks, from TF or from a topic."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError
from htp_ros.core.field_of_view import FieldOfView
from htp_ros.core.recording import Tracks
from htp_ros.sources.adapters import CAMERA_DEFAULTS, SENSOR_DEFAULTS
from htp_ros.sources.adapters.base import stack_points
from htp_ros.sources.companion_topics import CompanionBuffer
from htp_ros.sources.frames import (
    OptionalFrameLookup,
    get_frame_chain,
    is_frame_connected,
    is_optical_frame,
    is_robot_base_frame,
    is_world_frame,
)
from htp_ros.sources.sensor_poses import TracksContext
from htp_ros.sources.settings import InputSettings, SensorSettings

FIELD_OF_VIEW_TYPE = "htp_ros/msg/FieldOfView"
FIELD_OF_VIEW_SUFFIX = "/field_of_view"  # appended to the name of the tracks' topic
MAX_PITCH = 60.0  # degrees; what a steeper sensor observes of the floor is not a sector
BEARING_SAMPLE_COUNT = 100  # the latest messages with people, whose bearings are checked
MIN_MISALIGNED_COUNT = 50  # of those, with a person outside the opening angle, for a warning
BEARING_TOLERANCE = 15.0  # degrees; a body is detected while its centre is outside the image


class FieldOfViewPendingError(Exception):
    """The sensor's pose at the stamp has not arrived yet, so the caller should retry."""


class _UnavailableError(Exception):
    """The sensor should have a field of view at this stamp. The message says why it has none."""


class _Sector(NamedTuple):
    """A field of view in three dimensions."""

    position: Floats  # (3,) metres
    direction: Floats  # (3,) of any length
    angle: float  # radians
    max_range: float  # metres


class FieldOfViewResolver:
    """The field of view of one sensor. It is never guessed: an unknown pose gives None.

    Args:
        sensor: The sensor's settings.
        settings: Gives the fixed, odometry and robot frames.
        frames: Looks up the sensor's pose.

    Attributes:
        description: The latest field of view, or why there is none.
        failure_count: Messages that should have had a field of view, but had none.
        last_failure: The cause for the latest of those.
    """

    def __init__(
        self, sensor: SensorSettings, settings: InputSettings, frames: OptionalFrameLookup
    ) -> None:
        self.description = "none: no tracks yet"
        self.failure_count = 0
        self.last_failure = ""
        self._sensor = sensor
        self._settings = settings
        self._frames = frames
        self._defaults = SENSOR_DEFAULTS[sensor.source]
        self._has_failed = False  # for the latest message
        self._last_sensor_frame: str | None = None
        self._published_sectors: CompanionBuffer[_Sector] = CompanionBuffer()
        self._outside_flags: deque[bool] = deque(maxlen=BEARING_SAMPLE_COUNT)

    @property
    def warning(self) -> str | None:
        """Why the latest message had no field of view, or that it contradicts the detections."""
        if self._has_failed:
            return f"no field of view: {self.last_failure}"
        if sum(self._outside_flags) >= MIN_MISALIGNED_COUNT:
            return (
                f"people are detected outside the field of view ({self.description}); check "
                "sensor_angle and sensor_frame"
            )
        return None

    def add_message(self, message: Any) -> None:
        """Store an `htp_ros/FieldOfView` for the tracks of the same stamp."""
        position, direction = stack_points([message.position, message.direction])
        sector = _Sector(position, direction, message.angle, message.max_range)
        self._published_sectors.add_value(message.header, sector)

    def resolve(self, tracks: TracksContext, deadline_expired: bool) -> FieldOfView | None:
        """Return the field of view of `tracks` in the fixed frame, or None if it is unknown.

        Raises:
            FieldOfViewPendingError: Unless `deadline_expired`, if it may still arrive.
        """
        if self._sensor.ignore_field_of_view:
            self.description = "none: ignore_field_of_view is set"
            return None
        try:
            if self._published_sectors and not self._sensor.sensor_frame:
                sector = self._get_published_sector(tracks, deadline_expired)
                origin = "from its topic"
            else:
                sector = self._lookup_sector(tracks, deadline_expired)
                origin = f"at {self._last_sensor_frame!r:.100}"
            field_of_view = sector and self._project_sector(sector)
        except (_UnavailableError, InputError) as error:
            self._has_failed = True
            self.failure_count += 1
            self.last_failure = str(error)
            self.description = f"none: {error}"
            return None
        self._has_failed = False
        if field_of_view is not None:
            angle = math.degrees(field_of_view.angle)
            self.description = f"{angle:.0f} degrees and {field_of_view.max_range:g} m, {origin}"
        # Objects of an unknown class may be people, so the sector has not been observed empty.
        return None if tracks.measurement.has_unknown_classes else field_of_view

    def record_detections(self, tracks: Tracks) -> None:
        """Record whether `tracks` has an observed person outside the angle of its field of view."""
        field_of_view = tracks.field_of_view
        if field_of_view is None or not tracks.ids:
            return
        positions = tracks.positions
        if tracks.observed is not None:
            positions = positions[tracks.observed]
        x, y, yaw = field_of_view.pose
        bearings = np.arctan2(positions[:, 1] - y, positions[:, 0] - x) - yaw
        max_bearing = min(field_of_view.angle / 2 + math.radians(BEARING_TOLERANCE), math.pi)
        self._outside_flags.append(bool((np.cos(bearings) < math.cos(max_bearing)).any()))

    def _get_published_sector(
        self, tracks: TracksContext, deadline_expired: bool
    ) -> _Sector | None:
        """Return the topic's sector in the fixed frame; None if the sensor observed nothing."""
        if self._published_sectors.should_wait(tracks.stamp_ns, deadline_expired):
            raise FieldOfViewPendingError
        sector = self._published_sectors.get_value(tracks.stamp_ns, tracks.frame)
        if sector.angle == 0:
            self.description = "none: its topic gives the angle 0"
            return None
        if tracks.frame_pose is None:
            return sector
        rotation = tracks.frame_pose[:3, :3]
        with np.errstate(invalid="ignore", over="ignore"):  # `FieldOfView` rejects the result.
            position = rotation @ sector.position + tracks.frame_pose[:3, 3]
            return sector._replace(position=position, direction=rotation @ sector.direction)

    def _lookup_sector(self, tracks: TracksContext, deadline_expired: bool) -> _Sector | None:
        """Return the default sector at the sensor's pose in TF; None if its frame is unknown."""
        frame = self._sensor.sensor_frame or self._infer_sensor_frame(tracks)
        if frame is None:
            cause = f"{tracks.frame!r:.100} is not known to be a sensor's frame; set sensor_frame"
            if self._sensor.sensor_angle or self._sensor.sensor_range:
                raise _UnavailableError(cause)
            self.description = f"none: {cause}"
            return None
        self._last_sensor_frame = frame

        fixed_frame = self._settings.fixed_frame
        pose = None
        if frame == tracks.frame:
            pose = np.eye(4) if tracks.frame_pose is None else tracks.frame_pose
        elif self._sensor.sensor_frame or is_frame_connected(
            self._frames.transforms, frame, fixed_frame
        ):
            poses = self._frames.lookup_poses(
                [frame], fixed_frame, tracks.stamp_ns, deadline_expired
            )
            if poses is None:
                raise FieldOfViewPendingError
            (pose,) = poses
        if pose is None:
            raise _UnavailableError(
                f"no transform from {frame!r:.100} to {fixed_frame!r} at the stamp of the tracks"
            )
        is_camera = self._has_optical_axes(frame, pose)
        direction = pose[:3, 2] if is_camera else pose[:3, 0]
        defaults = self._defaults
        if is_camera and defaults.angle >= 180:  # That default is a lidar's.
            defaults = CAMERA_DEFAULTS
        return _Sector(pose[:3, 3], direction, math.radians(defaults.angle), defaults.max_range)

    def _infer_sensor_frame(self, tracks: TracksContext) -> str | None:
        """Return the frame that the message names, if it can only be the sensor's own."""
        frame = (tracks.measurement.sensor_frame or tracks.frame).removeprefix("/")
        if is_optical_frame(frame):
            return frame
        if self._defaults.is_tracker:
            return None
        settings = self._settings
        other_frames = {settings.fixed_frame, settings.odom_frame, tracks.map_frame}
        other_frames.update(get_frame_chain(self._frames.transforms, settings.robot_frame))
        if frame not in other_frames and not (is_world_frame(frame) or is_robot_base_frame(frame)):
            return frame
        # Some sources name the sensor only through the people, so an empty message names none.
        return None if tracks.measurement.ids else self._last_sensor_frame

    def _has_optical_axes(self, frame: str, pose: Floats) -> bool:
        """Return whether `frame`, with the (4, 4) `pose` in the fixed frame, looks along z."""
        if is_optical_frame(frame):
            return True
        if self._defaults.has_optical_axes is not None and not self._sensor.sensor_frame:
            return self._defaults.has_optical_axes
        # With x forward, y points left and is horizontal at any pitch. With z forward, y is down.
        return bool(abs(pose[2, 1]) > math.cos(math.radians(MAX_PITCH)))

    def _project_sector(self, sector: _Sector) -> FieldOfView:
        """Return `sector` on the floor, with the angle and the range that the settings override."""
        forward_x, forward_y, forward_z = sector.direction.tolist()
        if not any((forward_x, forward_y, forward_z)):
            raise _UnavailableError("its direction is zero")
        pitch = math.degrees(math.atan2(abs(forward_z), math.hypot(forward_x, forward_y)))
        if pitch > MAX_PITCH:
            raise _UnavailableError(
                f"the sensor points {pitch:.0f} degrees from the horizontal, and the limit is "
                f"{MAX_PITCH:g}; set sensor_frame to a level frame, or set ignore_field_of_view"
            )
        return FieldOfView(
            sector.position[0],
            sector.position[1],
            math.atan2(forward_y, forward_x),
            math.radians(self._sensor.sensor_angle) or sector.angle,
            self._sensor.sensor_range or sector.max_range,
        )
