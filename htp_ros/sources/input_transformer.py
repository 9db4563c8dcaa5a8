"""Converts the sensors' messages to observations in the fixed frame, live or from a bag."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from htp_ros.core.arrays import Floats
from htp_ros.core.field_of_view import FieldOfView
from htp_ros.core.recording import Skeletons, Tracks
from htp_ros.core.rejections import RejectionCounter, RejectionReason
from htp_ros.core.skeleton.body_root import is_root_relative
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.sources.adapters import SOURCES, SourceTopic
from htp_ros.sources.adapters.base import AdapterContext, InvalidMessageError, SensorMeasurement
from htp_ros.sources.companion_topics import CompanionTopic
from htp_ros.sources.field_of_view import (
    FIELD_OF_VIEW_SUFFIX,
    FIELD_OF_VIEW_TYPE,
    FieldOfViewPendingError,
    FieldOfViewResolver,
)
from htp_ros.sources.frames import (
    OptionalFrameLookup,
    TransformSource,
    is_frame_connected,
    lookup_pose,
    to_planar_pose,
    transform_points_3d,
)
from htp_ros.sources.hri_frames import lookup_people_in_tf
from htp_ros.sources.sensor_poses import (
    SensorPoses,
    TracksContext,
    lookup_map_pose,
    lookup_sensor_poses,
    transform_joints,
)
from htp_ros.sources.settings import InputSettings, SensorSettings, resolve_sensors, resolve_topics
from htp_ros.sources.tf_jumps import FrameJump, PoseJumpDetector
from htp_ros.sources.velocities import VELOCITIES_SUFFIX, VELOCITIES_TYPE, VelocityResolver

InputEvent = Tracks | Skeletons | FrameJump

MAX_PENDING_MESSAGES = 256


@dataclass
class _Sensor:
    context: AdapterContext
    ignore_ids: bool
    # One for each sensor, because a wait that times out may be due to this sensor's clock.
    optional_frames: OptionalFrameLookup
    field_of_view: FieldOfViewResolver
    velocities: VelocityResolver
    latency_ns: int = 0  # from the stamp of its last stamped message to its reception


@dataclass(frozen=True)
class _PendingMessage:
    """A decoded message that waits for its transforms."""

    topic: SourceTopic
    measurement: SensorMeasurement
    stamp_ns: int
    frame: str
    delay: float  # seconds from the stamp to its reception
    deadline: float  # on the steady clock


class InputTransformer:
    """Decodes messages, and transforms each to the fixed frame at its own stamp. It never blocks.

    Call `add_message` for each message. Call `poll` when transforms arrive and when `deadline`
    passes. Both return the events that became ready. Every `now` is in seconds on any steady clock.

    Args:
        settings: The frames, and the source if there are no `sensors`.
        transforms: The TF tree.
        sensors: By name. Without any there is one, named "", that reads `settings.source`.

    Attributes:
        topics: To subscribe to.
        rejections: Of messages, people and skeletons.
        dropped_message_count: Tracks messages that were dropped, or may have omitted people.
        reported_person_count: People in the decoded messages, whether or not they were usable.
        map_frame: The frame of the map, whose pose is attached to the tracks.
    """

    def __init__(
        self,
        settings: InputSettings,
        transforms: TransformSource,
        sensors: Mapping[str, SensorSettings] | None = None,
    ) -> None:
        self.settings = settings
        self.topics = resolve_topics(settings, sensors or {})
        self.rejections = RejectionCounter()
        self.dropped_message_count = 0
        self.reported_person_count = 0
        self.map_frame = "map"
        self._transforms = transforms
        self._sensors: dict[str, _Sensor] = {}
        timeout_ns = round(settings.transform_wait * NANOSECONDS_PER_SECOND)
        for name, sensor in resolve_sensors(settings, sensors or {}).items():
            optional_frames = OptionalFrameLookup(transforms, timeout_ns)
            self._sensors[name] = _Sensor(
                AdapterContext(sensor.person_classes, settings.fixed_frame, self.rejections),
                sensor.ignore_ids,
                optional_frames,
                FieldOfViewResolver(sensor, settings, optional_frames),
                VelocityResolver(transforms, settings.robot_frame, self.rejections),
            )
        self.reset()

    def reset(self) -> None:
        """Discard pending messages and stored poses, because time went back. The counts stay."""
        self._pending_messages: deque[_PendingMessage] = deque()
        self._pose_jump_detector = PoseJumpDetector()
        self._missing_frames_by_topic: dict[str, str] = {}  # if its last message was dropped
        self._history_frame = self.settings.fixed_frame
        for sensor in self._sensors.values():
            sensor.optional_frames.missing_since.clear()

    @property
    def deadline(self) -> float | None:
        """When the oldest pending message stops waiting for TF; None if none is pending."""
        return self._pending_messages[0].deadline if self._pending_messages else None

    @property
    def missing_frames(self) -> list[str]:
        """The frames whose transform to the fixed frame timed out at their latest message."""
        frames = list(self._missing_frames_by_topic.values())
        robot_frame = self.settings.robot_frame
        is_robot_missing = any(
            robot_frame in sensor.optional_frames.missing_since for sensor in self._sensors.values()
        )
        if is_robot_missing and robot_frame != InputSettings.robot_frame:
            frames.append(robot_frame)
        return frames

    @property
    def missing_transform_description(self) -> str | None:
        """Text that names the first of `missing_frames`; None if there is none."""
        if not (frames := self.missing_frames):
            return None
        return f"transform from {frames[0][:100]!r} to {self.settings.fixed_frame!r}"

    @property
    def warnings(self) -> dict[str, str]:
        """The current warnings, by a key that does not change with their text."""
        return {
            f"classes {name}": f"{name}: {text}" if name else text
            for name, sensor in self._sensors.items()
            if (text := sensor.context.unknown_classes_warning)
        }

    @property
    def fields_of_view(self) -> dict[str, FieldOfViewResolver]:
        """By sensor name."""
        return {name: sensor.field_of_view for name, sensor in self._sensors.items()}

    def list_companion_topics(self) -> list[CompanionTopic]:
        """Return the optional topics that supplement the tracks of `topics`."""
        companions = []
        for topic in self.topics:
            sensor = self._sensors[topic.sensor]
            if not topic.is_optional:
                add_view = sensor.field_of_view.add_message
                companions.append(
                    CompanionTopic(topic, FIELD_OF_VIEW_SUFFIX, FIELD_OF_VIEW_TYPE, add_view)
                )
            if topic.message_type == SOURCES["htp"][0].message_type:
                add_velocities = sensor.velocities.add_message
                companions.append(
                    CompanionTopic(topic, VELOCITIES_SUFFIX, VELOCITIES_TYPE, add_velocities)
                )
        return companions

    def add_message(
        self, topic: SourceTopic, message: object, now: float, ros_time: float | None = None
    ) -> list[InputEvent]:
        """Decode and queue `message`, and then `poll`. An invalid message is counted, not raised.

        Args:
            topic: One of `topics`.
            message: Of that topic's type.
            now: Its receive time on the steady clock.
            ros_time: Its receive time in seconds on the clock of the stamps, if that is not `now`.
        """
        sensor = self._sensors[topic.sensor]
        try:
            measurement = topic.adapter(message, sensor.context)
            stamp_ns = _resolve_stamp(measurement, sensor, now if ros_time is None else ros_time)
            frame = self._resolve_frame(measurement)
        except InvalidMessageError as error:
            self._drop_message(topic, error.reason, error.detail)
            return self.poll(now)

        self.dropped_message_count += measurement.has_unknown_classes
        self.reported_person_count += len(measurement.ids)
        self._clear_root_relative_positions(measurement)
        delay = sensor.latency_ns / NANOSECONDS_PER_SECOND
        deadline = now + self.settings.transform_wait
        pending = _PendingMessage(topic, measurement, stamp_ns, frame, delay, deadline)
        self._pending_messages.append(pending)
        if measurement.tf_lookup:
            # Queued separately, so that tracks never wait for the frames of the joints.
            joints_topic = replace(topic, is_optional=True)
            joints = replace(measurement, tf_lookup="joints")
            self._pending_messages.append(replace(pending, topic=joints_topic, measurement=joints))
        return self.poll(now)

    def poll(self, now: float) -> list[InputEvent]:
        """Return the events of pending messages whose transforms have arrived by `now`.

        A message without a transform is dropped after its deadline.
        """
        events: list[InputEvent] = []
        for _ in range(len(self._pending_messages)):
            is_queue_full = len(self._pending_messages) > MAX_PENDING_MESSAGES
            pending = self._pending_messages.popleft()
            deadline_expired = is_queue_full or pending.deadline <= now
            message_events = self._try_transform(pending, deadline_expired)
            if message_events is None:
                self._pending_messages.append(pending)
            else:
                events += message_events
        return events

    def _drop_message(self, topic: SourceTopic, reason: RejectionReason, detail: str) -> None:
        self.rejections.add(reason, f"{topic.sensor}: {detail}" if topic.sensor else detail)
        self.dropped_message_count += not topic.is_optional

    def _clear_root_relative_positions(self, measurement: SensorMeasurement) -> None:
        """Set to NaN, in place, the positions that were derived from root-relative skeletons."""
        if measurement.positions is None or measurement.joints is None:
            return
        is_relative = is_root_relative(measurement.joints, measurement.layout)
        if is_relative.any():
            self.rejections.add(
                RejectionReason.SKELETON_WITHOUT_POSITION,
                "joints relative to the hips give no position; publish tracks too (source htp)",
                int(is_relative.sum()),
            )
            measurement.positions[is_relative] = np.nan

    def _resolve_frame(self, measurement: SensorMeasurement) -> str:
        if measurement.frame is None:
            return self.settings.fixed_frame
        frame = measurement.frame.removeprefix("/")  # Drivers ported from ROS 1 still write one.
        if not frame:
            raise InvalidMessageError(
                RejectionReason.EMPTY_FRAME, "frame_id must name the frame of the coordinates"
            )
        return frame

    def _try_transform(
        self, pending: _PendingMessage, deadline_expired: bool
    ) -> list[InputEvent] | None:
        """Return the events of `pending`, [] if it is dropped, or None if it must wait longer."""
        fixed_frame = self.settings.fixed_frame
        sensor = self._sensors[pending.topic.sensor]
        if pending.measurement.tf_lookup:
            measurement = lookup_people_in_tf(
                pending.measurement, sensor.context, sensor.optional_frames, deadline_expired
            )
            if measurement is None:
                return None
            if measurement.positions is None and not measurement.ids:
                return []
            frame = measurement.frame or fixed_frame
            pending = replace(pending, measurement=measurement, frame=frame)

        poses = lookup_sensor_poses(
            self._transforms, self.settings, pending.frame, pending.stamp_ns
        )
        if poses is None:
            if not deadline_expired:
                return None
            self._missing_frames_by_topic[pending.topic.name] = pending.frame
            detail = f"none from {pending.frame[:100]!r} to {fixed_frame!r} at the message's stamp"
            self._drop_message(pending.topic, RejectionReason.NO_TRANSFORM, detail)
            return []
        if poses.odometry is not None:
            self._history_frame = poses.continuous_frame

        has_tracks = pending.measurement.positions is not None
        robot_pose = None
        if has_tracks and self._has_robot():
            robot_poses = sensor.optional_frames.lookup_poses(
                [self.settings.robot_frame], fixed_frame, pending.stamp_ns, deadline_expired
            )
            if robot_poses is None:
                return None
            (robot_pose,) = robot_poses
        field_of_view = None
        velocities = None
        if has_tracks:
            if sensor.velocities.buffer.should_wait(pending.stamp_ns, deadline_expired):
                return None
            frame_pose = poses.compute_sensor_pose_in_fixed_frame()
            tracks_context = TracksContext(
                pending.measurement, pending.stamp_ns, pending.frame, frame_pose, self.map_frame
            )
            try:
                field_of_view = sensor.field_of_view.resolve(tracks_context, deadline_expired)
            except FieldOfViewPendingError:
                return None
            velocities = sensor.velocities.resolve(tracks_context)
        self._missing_frames_by_topic.pop(pending.topic.name, None)

        stamp = pending.stamp_ns / NANOSECONDS_PER_SECOND
        if self._pose_jump_detector.is_before_jump(stamp):
            detail = "the message arrived after the fixed frame jumped"
            self._drop_message(pending.topic, RejectionReason.STAMP_BEFORE_FRAME_JUMP, detail)
            return []
        events: list[InputEvent] = []
        if has_tracks and self._detect_frame_jump(pending, poses, robot_pose):
            events.append(FrameJump(stamp))
        return events + self._make_observations(
            pending, poses, robot_pose, field_of_view, velocities
        )

    def _has_robot(self) -> bool:
        """A `robot_frame` that the user set is waited for; the default only if TF has it."""
        robot_frame = self.settings.robot_frame
        fixed_frame = self.settings.fixed_frame
        if robot_frame in ("", fixed_frame):
            return False
        if robot_frame != InputSettings.robot_frame:
            return True
        return is_frame_connected(self._transforms, robot_frame, fixed_frame)

    def _detect_frame_jump(
        self, pending: _PendingMessage, poses: SensorPoses, robot_pose: Floats | None
    ) -> bool:
        """Return whether the sensor or the robot has jumped in the frame of the histories.

        Args:
            pending: Gives the sensor's frame and the stamp.
            poses: Of that sensor.
            robot_pose: (4, 4) in the fixed frame; None without a robot.
        """
        robot_frame = self.settings.robot_frame
        if robot_pose is not None and self._history_frame != self.settings.fixed_frame:
            robot_pose = lookup_pose(
                self._transforms, robot_frame, self._history_frame, pending.stamp_ns
            )
        poses_by_frames = {
            (pending.frame, poses.continuous_frame): poses.sensor,
            (robot_frame, self._history_frame): robot_pose,
        }
        known_poses = {frames: pose for frames, pose in poses_by_frames.items() if pose is not None}
        stamp = pending.stamp_ns / NANOSECONDS_PER_SECOND
        return self._pose_jump_detector.detect_any_jump(stamp, known_poses)

    def _make_observations(
        self,
        pending: _PendingMessage,
        poses: SensorPoses,
        robot_pose: Floats | None,
        field_of_view: FieldOfView | None,
        velocities: Floats | None,
    ) -> list[InputEvent]:
        """Return the skeletons and tracks of `pending` in the fixed frame.

        The skeletons come first, so that the forecast of this stamp need not wait for them.
        """
        measurement = pending.measurement
        stamp = pending.stamp_ns / NANOSECONDS_PER_SECOND
        sensor_name = pending.topic.sensor
        ids = measurement.ids
        if self._sensors[sensor_name].ignore_ids:
            ids = [""] * len(ids)
        sensor_pose = poses.compute_sensor_pose_in_fixed_frame()
        odometry = None if poses.odometry is None else to_planar_pose(poses.odometry)

        observations: list[InputEvent] = []
        if measurement.joints is not None:
            rows = np.flatnonzero(~np.isnan(measurement.joints).all(axis=(1, 2)))
            skeletons = Skeletons(
                stamp,
                [ids[row] for row in rows.tolist()],
                transform_joints(measurement.joints[rows], measurement.layout, sensor_pose),
                measurement.layout,
                None if measurement.confidence is None else measurement.confidence[rows],
                delay=pending.delay,
                sensor=sensor_name,
                odometry=odometry,
            )
            observations.append(skeletons)
        if measurement.positions is not None:
            tracks = Tracks(
                stamp,
                ids,
                transform_points_3d(measurement.positions, sensor_pose),
                measurement.observed,
                None if robot_pose is None else robot_pose[:2, 3],
                delay=pending.delay,
                sensor=sensor_name,
                odometry=odometry,
                map_frame=lookup_map_pose(
                    self._transforms, self.map_frame, self.settings.fixed_frame
                ),
                field_of_view=field_of_view,
                velocities=velocities,
            )
            self._sensors[sensor_name].field_of_view.record_detections(tracks)
            observations.append(tracks)
        return observations


def _resolve_stamp(measurement: SensorMeasurement, sensor: _Sensor, ros_time: float) -> int:
    """Return the stamp in nanoseconds, and update the latency of `sensor`.

    A message with no stamp is dated by its receive time, `ros_time`, and the previous latency.
    """
    receive_time_ns = round(ros_time * NANOSECONDS_PER_SECOND)
    stamp_ns = measurement.stamp
    if stamp_ns is None:
        stamp_ns = receive_time_ns - sensor.latency_ns
    if stamp_ns <= 0:
        raise InvalidMessageError(
            RejectionReason.ZERO_STAMP, "header.stamp must be the time of the measurement"
        )
    sensor.latency_ns = receive_time_ns - stamp_ns
    return stamp_ns
