"""Writing a recording as a ROS 2 bag."""

import math
import re
from collections.abc import Iterator
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import StoragePlugin, Writer

from htp_ros.core.arrays import Floats
from htp_ros.core.errors import InputError
from htp_ros.core.field_of_view import FieldOfView
from htp_ros.core.geometry import IDENTITY_POSE, Pose, invert_pose
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Message, Recording, Skeletons, Tracks
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.data.bags.message_types import get_builtin_typestore
from htp_ros.forecast.odometry import transform_message
from htp_ros.sources.adapters import SOURCES
from htp_ros.sources.field_of_view import FIELD_OF_VIEW_SUFFIX
from htp_ros.sources.settings import InputSettings
from htp_ros.sources.velocities import VELOCITIES_SUFFIX

STORAGE_FORMATS = ("sqlite3", "mcap")
START_TIME_OFFSET = 1000  # seconds added to a recording that starts at 0, which ROS reads as unset
LIDAR_FRAME = "laser"
_LATCHED_TOPICS = ("/tf_static", "/map")
_VALID_NAMESPACE = re.compile(r"[A-Za-z](_?[A-Za-z0-9])*")


class _SqlitePath(type(Path())):  # type: ignore[misc]
    """A path that is percent-encoded when rosbags formats it into a SQLite URI."""

    def __format__(self, format_spec: str) -> str:
        return quote(str(self))


def write_bag(
    recording: Recording,
    path: Path,
    storage: str = "sqlite3",
    frame: str = "odom",
    lidar_position: Floats | None = None,
) -> None:
    """Write `recording` as a bag, with each message logged at its `stamp + delay`.

    The map is on /map, the robot is TF's base_link, and each named sensor has a namespace. A
    sensor's field of view and reported velocities are on topics below that of its tracks.

    Args:
        recording: The people, and any map and robot.
        path: The bag's directory, which must not exist.
        storage: One of STORAGE_FORMATS.
        frame: The name of the recording's fixed frame.
        lidar_position: (2,) metres in `frame`. If given, the people are written without ids, as the
            PoseArray of a detector at that position.
    """
    typestore = get_builtin_typestore("htp_ros")
    # Version 9 stores QoS in a form that Humble cannot parse.
    writer = Writer(path, version=8, storage_plugin=StoragePlugin[storage.upper()])
    writer.path = _SqlitePath(path)

    @cache
    def get_connection(topic: str, message_type: str) -> Any:
        qos_profiles = [_make_qos(is_latched=topic in _LATCHED_TOPICS)]
        return writer.add_connection(
            topic, message_type, typestore=typestore, offered_qos_profiles=qos_profiles
        )

    with writer:
        for topic, time, ros_message in _iter_bag_entries(recording, frame, lidar_position):
            message_type = ros_message.__msgtype__
            data = typestore.serialize_cdr(ros_message, message_type)
            writer.write(get_connection(topic, message_type), time, data)


def _iter_bag_entries(
    recording: Recording, frame: str, lidar_position: Floats | None
) -> Iterator[tuple[str, int, Any]]:
    """Yield the topic, the log time in nanoseconds and the ROS message of each entry, in order."""
    messages = recording.merge_messages()
    if not messages:
        raise InputError(f"{recording.name} has no messages to write")
    earliest_time = min(message.stamp + min(message.delay, 0) for message in messages)
    time_offset = START_TIME_OFFSET - min(int(earliest_time), 0) if earliest_time < 1 else 0
    map_frames = [tracks.map_frame for tracks in recording.tracks if tracks.map_frame]
    has_moving_map = frame != "map" and len(set(map_frames)) > 1
    namespace_by_sensor = _make_namespaces(messages)
    sensors_with_view = {tracks.sensor for tracks in recording.tracks if tracks.field_of_view}
    sensors_with_velocities = {
        tracks.sensor for tracks in recording.tracks if tracks.velocities is not None
    }

    for index, message in enumerate(messages):
        stamp = _to_nanoseconds(message.stamp, time_offset)
        entries = []
        if index == 0:
            first_map_frame = map_frames[0] if map_frames else IDENTITY_POSE
            entries += _make_initial_entries(
                recording, stamp, frame, first_map_frame, has_moving_map, lidar_position
            )
        if has_moving_map and isinstance(message, Tracks) and message.map_frame:
            frame_pose = invert_pose(message.map_frame)
            entries.append(("/tf", _make_tf_message(stamp, "map", frame, frame_pose)))
        has_view_topic = message.sensor in sensors_with_view
        if lidar_position is not None and isinstance(message, Tracks):
            entries += _convert_lidar_tracks(message, stamp, lidar_position, has_view_topic)
        else:
            namespace = namespace_by_sensor[message.sensor]
            has_velocities_topic = message.sensor in sensors_with_velocities
            entries += _convert_message(
                message, stamp, frame, namespace, has_view_topic, has_velocities_topic
            )
        log_time = _to_nanoseconds(message.stamp + message.delay, time_offset)
        for topic, ros_message in entries:
            yield topic, log_time, ros_message


def _make_initial_entries(
    recording: Recording,
    stamp: int,
    frame: str,
    first_map_frame: Pose,
    has_moving_map: bool,
    lidar_position: Floats | None,
) -> list[tuple[str, Any]]:
    """Return the topics and messages that start a bag: the first transforms and the map.

    Args:
        recording: The recording, for its map.
        stamp: The first message's stamp, in nanoseconds.
        frame: The name of the fixed frame.
        first_map_frame: The first pose of the map's frame in `frame`.
        has_moving_map: Whether that pose changes, and so is not static.
        lidar_position: (2,) metres in `frame`, or None.
    """
    # RViz shows nothing in a frame that TF does not know, so the fixed frame always has a parent.
    if frame == "map":
        tf_message = _make_tf_message(stamp, "earth", frame, IDENTITY_POSE)
        map_frame = IDENTITY_POSE
    else:
        tf_message = _make_tf_message(stamp, "map", frame, invert_pose(first_map_frame))
        map_frame = recording.map_frame or first_map_frame
    if lidar_position is not None:  # In the same message, since only the last one is latched.
        mount_pose = (lidar_position[0], lidar_position[1], 0.0)
        tf_message.transforms += _make_tf_message(stamp, frame, LIDAR_FRAME, mount_pose).transforms
    entries = [("/tf" if has_moving_map else "/tf_static", tf_message)]
    if recording.map is not None:
        occupancy_map = recording.map.transform(invert_pose(map_frame))
        entries.append(("/map", _make_occupancy_grid(occupancy_map, stamp)))
    return entries


def _to_nanoseconds(seconds: float, offset: int) -> int:
    """Return `seconds + offset` in nanoseconds, which a float cannot hold for Unix time."""
    whole_seconds = int(seconds)
    nanoseconds = round((seconds - whole_seconds) * NANOSECONDS_PER_SECOND)
    return (whole_seconds + offset) * NANOSECONDS_PER_SECOND + nanoseconds


def _make_namespaces(messages: list[Message]) -> dict[str, str]:
    """Return each sensor's namespace: its name, or its index if ROS would reject the name."""
    namespace_by_sensor = {"": ""}
    for index, sensor in enumerate(dict.fromkeys(message.sensor for message in messages)):
        name = sensor if _VALID_NAMESPACE.fullmatch(sensor) else f"sensor_{index}"
        namespace_by_sensor.setdefault(sensor, f"/{name}")
    return namespace_by_sensor


def _convert_lidar_tracks(
    tracks: Tracks, stamp: int, lidar_position: Floats, has_view_topic: bool
) -> Iterator[tuple[str, Any]]:
    """Yield the topics and ROS messages for `tracks`, in the frame at the (2,) `lidar_position`."""
    topic = "/" + SOURCES["pose_array"][0].name
    tracks = transform_message(tracks, (-lidar_position[0], -lidar_position[1], 0.0))
    header = _make_header(stamp, LIDAR_FRAME)
    if has_view_topic:
        yield topic + FIELD_OF_VIEW_SUFFIX, _make_field_of_view(tracks.field_of_view, header)
    poses = [_make_pose(x, y) for x, y in tracks.positions[:, :2].tolist()]
    yield topic, _get_message_class("geometry_msgs/PoseArray")(header, poses)


def _convert_message(
    message: Message,
    stamp: int,
    frame: str,
    namespace: str,
    has_view_topic: bool,
    has_velocities_topic: bool,
) -> Iterator[tuple[str, Any]]:
    """Yield the topics and ROS messages for `message`: transforms, companions, then people."""
    if message.odometry is not None:
        # The people are written in the odometry frame, so that a reader keeps histories there too.
        odom_frame = "odom" if frame != "odom" else "robot/odom"
        yield "/tf", _make_tf_message(stamp, frame, odom_frame, message.odometry)
        fixed_frame_pose = invert_pose(message.odometry)
        message = transform_message(message, fixed_frame_pose)  # type: ignore[type-var]
        frame = odom_frame
    header = _make_header(stamp, frame)
    if isinstance(message, Skeletons):
        yield f"{namespace}/skeletons", _make_skeletons(message, header)
        return
    if message.robot is not None and frame != InputSettings.robot_frame:
        x, y = message.robot.tolist()
        yield "/tf", _make_tf_message(stamp, frame, InputSettings.robot_frame, (x, y, 0.0))
    topic = f"{namespace}/tracked_persons"
    if has_view_topic:
        yield topic + FIELD_OF_VIEW_SUFFIX, _make_field_of_view(message.field_of_view, header)
    if has_velocities_topic:
        yield topic + VELOCITIES_SUFFIX, _make_velocities(message, header)
    yield topic, _make_tracked_persons(message, header)


def _make_field_of_view(view: FieldOfView | None, header: Any) -> Any:
    """Return `view` as a message with `header`. None has the angle 0."""
    x, y, yaw, angle, max_range = astuple(view) if view else (0.0,) * 5
    position = _get_message_class("geometry_msgs/Point")(x, y, 0.0)
    direction = _get_message_class("geometry_msgs/Vector3")(math.cos(yaw), math.sin(yaw), 0.0)
    return _get_message_class("htp_ros/FieldOfView")(header, position, direction, angle, max_range)


def _make_velocities(tracks: Tracks, header: Any) -> Any:
    """Return the velocities of `tracks` as a message with `header`. They are NaN if it has none."""
    velocities = tracks.velocities
    if velocities is None:
        velocities = np.full((len(tracks.ids), 2), np.nan)
    vector_class = _get_message_class("geometry_msgs/Vector3")
    vectors = [vector_class(x, y, 0.0) for x, y in velocities.tolist()]
    return _get_message_class("htp_ros/Velocities")(header, vectors)


def _make_tracked_persons(tracks: Tracks, header: Any) -> Any:
    person_class = _get_message_class("htp_ros/TrackedPerson")
    point_class = _get_message_class("geometry_msgs/Point")
    positions = np.zeros((len(tracks.ids), 3))
    positions[:, : tracks.positions.shape[1]] = tracks.positions
    observed = [True] * len(positions) if tracks.observed is None else tracks.observed.tolist()
    points = [point_class(*position) for position in positions.tolist()]
    persons = [person_class(*fields) for fields in zip(tracks.ids, points, observed, strict=True)]
    return _get_message_class("htp_ros/TrackedPersons")(header, persons)


def _make_skeletons(skeletons: Skeletons, header: Any) -> Any:
    person_count, joint_count = skeletons.joints.shape[:2]
    coordinates = np.ascontiguousarray(skeletons.joints, np.float64)
    coordinates = coordinates.reshape(person_count, joint_count * 3)
    confidences = np.empty((person_count, 0), np.float32)
    if skeletons.confidence is not None:
        confidences = np.ascontiguousarray(skeletons.confidence, np.float32)
    skeleton_class = _get_message_class("htp_ros/Skeleton")
    entries = list(map(skeleton_class, skeletons.ids, coordinates, confidences))
    return _get_message_class("htp_ros/Skeletons")(header, skeletons.layout, entries)


def _make_occupancy_grid(occupancy_map: OccupancyMap, stamp: int) -> Any:
    header = _make_header(stamp, "map")
    height, width = occupancy_map.cells.shape
    origin = _make_pose(*occupancy_map.origin)
    metadata = _get_message_class("nav_msgs/MapMetaData")(
        header.stamp, occupancy_map.resolution, width, height, origin
    )
    cells = occupancy_map.cells.ravel()
    return _get_message_class("nav_msgs/OccupancyGrid")(header, metadata, cells)


def _make_tf_message(stamp: int, parent_frame: str, child_frame: str, pose: Pose) -> Any:
    x, y, yaw = pose
    translation = _get_message_class("geometry_msgs/Vector3")(x, y, 0.0)
    transform = _get_message_class("geometry_msgs/Transform")(translation, _make_quaternion(yaw))
    header = _make_header(stamp, parent_frame)
    stamped = _get_message_class("geometry_msgs/TransformStamped")(header, child_frame, transform)
    return _get_message_class("tf2_msgs/TFMessage")([stamped])


def _make_pose(x: float, y: float, yaw: float = 0.0) -> Any:
    position = _get_message_class("geometry_msgs/Point")(x, y, 0.0)
    return _get_message_class("geometry_msgs/Pose")(position, _make_quaternion(yaw))


def _make_quaternion(yaw: float) -> Any:
    quaternion_class = _get_message_class("geometry_msgs/Quaternion")
    return quaternion_class(0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2))


def _make_header(stamp: int, frame: str) -> Any:
    seconds, nanoseconds = divmod(stamp, NANOSECONDS_PER_SECOND)
    if seconds >= 2**31:
        raise InputError(f"a stamp of {seconds} s does not fit in a ROS message")
    time = _get_message_class("builtin_interfaces/Time")(seconds, nanoseconds)
    return _get_message_class("std_msgs/Header")(time, frame)


def _get_message_class(name: str) -> Any:
    """Return rosbags' class for the message `name`, given as package/Name."""
    return get_builtin_typestore("htp_ros").types[name.replace("/", "/msg/")]


def _make_qos(is_latched: bool) -> Qos:
    unspecified_duration = QosTime(0, 0)
    return Qos(
        history=QosHistory.KEEP_LAST,
        depth=10,
        reliability=QosReliability.RELIABLE,
        durability=QosDurability.TRANSIENT_LOCAL if is_latched else QosDurability.VOLATILE,
        deadline=unspecified_duration,
        lifespan=unspecified_duration,
        liveliness=QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unspecified_duration,
        avoid_ros_namespace_conventions=False,
    )
