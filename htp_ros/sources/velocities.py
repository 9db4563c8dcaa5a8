"""A tracker's own velocities, from its message or from a companion topic, in the fixed frame."""

from typing import Any

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError
from htp_ros.core.rejections import RejectionCounter, RejectionReason
from htp_ros.sources.adapters.base import stack_points
from htp_ros.sources.companion_topics import CompanionBuffer
from htp_ros.sources.frames import TransformSource, get_frame_chain, is_robot_base_frame
from htp_ros.sources.sensor_poses import TracksContext

VELOCITIES_TYPE = "htp_ros/msg/Velocities"
VELOCITIES_SUFFIX = "/velocities"  # appended to the name of the tracks' topic


class VelocityResolver:
    """The reported velocities of one sensor.

    Args:
        transforms: The TF tree.
        robot_frame: A frame at or below this one moves with the robot.
        rejections: Counts the messages of tracks that the companion topic does not match.

    Attributes:
        buffer: The (N, 3) velocities of the companion topic, in m/s.
    """

    def __init__(
        self, transforms: TransformSource, robot_frame: str, rejections: RejectionCounter
    ) -> None:
        self.buffer: CompanionBuffer[Floats] = CompanionBuffer()
        self._transforms = transforms
        self._robot_frame = robot_frame
        self._rejections = rejections

    def add_message(self, message: Any) -> None:
        """Store the `htp_ros/Velocities` `message` for the tracks of the same stamp."""
        self.buffer.add_value(message.header, stack_points(message.velocities))

    def resolve(self, tracks: TracksContext) -> Floats | None:
        """Return the (N, 2) velocities of `tracks` over the ground, in m/s in the fixed frame.

        Returns None if it has none, or if they include the motion of the robot.
        """
        velocities = self._get_published(tracks) if self.buffer else tracks.measurement.velocities
        if velocities is None:
            return None
        if tracks.frame_pose is None:
            return velocities[:, :2]
        if tracks.measurement.has_relative_velocities and self._is_on_robot(tracks.frame):
            return None
        with np.errstate(invalid="ignore", over="ignore"):  # The tracker ignores invalid values.
            return velocities @ tracks.frame_pose[:2, :3].T

    def _get_published(self, tracks: TracksContext) -> Floats | None:
        """Return the (N, 3) velocities of the companion topic; None if they do not fit `tracks`."""
        person_count = len(tracks.measurement.ids)
        try:
            velocities = self.buffer.get_value(tracks.stamp_ns, tracks.frame)
            if len(velocities) != person_count:
                raise InputError(f"{len(velocities)} velocities for {person_count} persons")
        except InputError as error:
            self._rejections.add(RejectionReason.VELOCITIES_UNMATCHED, str(error))
            return None
        return velocities

    def _is_on_robot(self, frame: str) -> bool:
        chain = get_frame_chain(self._transforms, frame)
        return self._robot_frame in chain or any(map(is_robot_base_frame, chain))
