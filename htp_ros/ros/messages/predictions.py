"""Forecasts as ROS messages.

Scalars are converted with `tolist`, because rclpy silently corrupts a NumPy scalar in a field.
"""

from dataclasses import replace

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from rclpy.time import Time
from std_msgs.msg import Header

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.forecast import Forecast
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND, get_stamp_ns

MIN_HEADING_STEP_LENGTH = 0.01  # metres; the direction of a shorter step is noise


def make_header(stamp_ns: int, frame: str) -> Header:
    """Return a header with the frame id `frame` and the stamp `stamp_ns`, in nanoseconds."""
    return Header(stamp=Time(nanoseconds=stamp_ns).to_msg(), frame_id=frame)


def reduce_modes(forecast: Forecast, mode_count: int) -> Forecast:
    """Return `forecast` with its modes merged into at most `mode_count`, which may be 0."""
    if not forecast.ids:
        return forecast
    if mode_count:
        return forecast.with_modes(mode_count)
    empty_modes = forecast.modes[:, :0]
    return replace(
        forecast,
        modes=empty_modes,
        mode_probability=forecast.mode_probability[:, :0],
        explicit_mode_covariance=np.empty((*empty_modes.shape, 2)),
    )


def make_nearest_path_message(header: Header, forecast: Forecast) -> Path:
    """Return the best path that passes closest to the robot, or to the origin if there is no robot.

    Args:
        header: The stamp and frame of the forecast.
        forecast: The forecast. If it has no people, the path is empty.

    Returns:
        A path that starts at the person's current position, with each pose stamped with its time.
    """
    message = Path(header=header)
    if not forecast.ids:
        return message
    paths = get_paths_with_start(forecast)
    robot_position = 0.0 if forecast.robot is None else forecast.robot
    path = paths[_compute_distances_to_origin(paths - robot_position).argmin()]

    steps = np.diff(path, axis=0)
    step_yaws = np.arctan2(steps[:, 1], steps[:, 0])
    step_yaws = np.where(compute_norm(steps) > MIN_HEADING_STEP_LENGTH, step_yaws, 0.0)
    half_yaws = np.append(step_yaws, step_yaws[-1]) / 2  # The last pose keeps the last heading.
    pose_rows = np.column_stack([path, np.sin(half_yaws), np.cos(half_yaws)]).tolist()

    start_stamp_ns = get_stamp_ns(header)
    step_ns = round(forecast.step * NANOSECONDS_PER_SECOND)
    for index, (x, y, quaternion_z, quaternion_w) in enumerate(pose_rows):
        pose = PoseStamped(header=make_header(start_stamp_ns + index * step_ns, header.frame_id))
        pose.pose.position.x = x
        pose.pose.position.y = y
        pose.pose.orientation.z = quaternion_z
        pose.pose.orientation.w = quaternion_w
        message.poses.append(pose)
    return message


def get_paths_with_start(forecast: Forecast) -> Floats:
    """Return (N, T + 1, 2): each person's current position in `forecast`, then their best path."""
    return np.concatenate([forecast.position[:, None], forecast.path], axis=1)


def _compute_distances_to_origin(paths: Floats) -> Floats:
    """Return the (N,) minimum distance from the origin to each of the (N, T, 2) polylines."""
    segment_starts = paths[:, :-1]
    segments = np.diff(paths, axis=1)
    squared_lengths = np.maximum((segments * segments).sum(axis=-1), 1e-12)
    nearest_fractions = (-(segment_starts * segments).sum(axis=-1) / squared_lengths).clip(0, 1)
    nearest_points = segment_starts + nearest_fractions[..., None] * segments
    return compute_norm(nearest_points).min(axis=1)
