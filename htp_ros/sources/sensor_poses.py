"""The pose of a message's frame in the fixed frame, and its application to skeletons."""

from dataclasses import dataclass

from htp_ros.core.arrays import Floats
from htp_ros.core.geometry import Pose
from htp_ros.core.skeleton.body_root import center_root_relative_poses
from htp_ros.sources.adapters.base import SensorMeasurement
from htp_ros.sources.frames import (
    LATEST_STAMP,
    TransformSource,
    find_continuous_frame,
    is_frame_connected,
    lookup_pose,
    to_planar_pose,
    transform_points_3d,
)
from htp_ros.sources.settings import InputSettings


@dataclass(frozen=True)
class SensorPoses:
    """The transform from a sensor to the fixed frame, in two parts. None is the identity."""

    continuous_frame: str  # odom for a sensor on the robot, otherwise the fixed frame
    sensor: Floats | None  # (4, 4) from the sensor's frame to `continuous_frame`
    odometry: Floats | None  # (4, 4) from `continuous_frame` to the fixed frame

    def compute_sensor_pose_in_fixed_frame(self) -> Floats | None:
        """Return the product of both parts."""
        if self.odometry is None:
            return self.sensor
        return self.odometry if self.sensor is None else self.odometry @ self.sensor


@dataclass(frozen=True)
class TracksContext:
    """What is known about a message of tracks once its own transform has arrived."""

    measurement: SensorMeasurement
    stamp_ns: int
    frame: str  # of its coordinates
    frame_pose: Floats | None  # (4, 4) from `frame` to the fixed frame; None is the identity
    map_frame: str


def lookup_sensor_poses(
    transforms: TransformSource, settings: InputSettings, frame: str, stamp_ns: int
) -> SensorPoses | None:
    """Return the transforms from `frame` to `settings.fixed_frame` at `stamp_ns`.

    Returns None if `transforms` does not have one of them yet.
    """
    fixed_frame = settings.fixed_frame
    continuous_frame = find_continuous_frame(transforms, frame, fixed_frame, settings.odom_frame)
    odometry = None
    if continuous_frame != fixed_frame:
        odometry = lookup_pose(transforms, continuous_frame, fixed_frame, stamp_ns)
        if odometry is None:
            return None
    sensor_pose = None
    if frame != continuous_frame:
        sensor_pose = lookup_pose(transforms, frame, continuous_frame, stamp_ns)
        if sensor_pose is None:
            return None
    return SensorPoses(continuous_frame, sensor_pose, odometry)


def lookup_map_pose(transforms: TransformSource, map_frame: str, fixed_frame: str) -> Pose | None:
    """Return the latest pose of `map_frame` in `fixed_frame`; None if `transforms` has none."""
    if not is_frame_connected(transforms, map_frame, fixed_frame):
        return None
    pose = lookup_pose(transforms, map_frame, fixed_frame, LATEST_STAMP)
    return None if pose is None else to_planar_pose(pose)


def transform_joints(joints: Floats, layout: str, pose: Floats | None) -> Floats:
    """Transform the (N, J, 3) `joints` of `layout` by the (4, 4) `pose`; None is the identity.

    Root-relative skeletons are only rotated.
    """
    if pose is None:
        return joints
    centered, is_relative = center_root_relative_poses(joints, layout)
    transformed = transform_points_3d(centered, pose)
    transformed[is_relative] -= pose[:3, 3]
    return transformed
