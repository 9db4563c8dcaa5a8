"""Which people a robot's moving sensor would have seen, for many scenes at once.

Each sensor is aimed at one person, the anchor, from a point on that person's own track, which is in
free space. Positions and velocities are complex numbers x + iy, in the recording's frame.
"""

from typing import NamedTuple

import numpy as np

from htp_ros.context.ray_caster import RayCaster
from htp_ros.core.arrays import Bools, Floats, Ints, to_complex, to_points
from htp_ros.data.track_rows import TrackRows

CAMERA_PROBABILITY = 0.6  # the other sensors are lidars
_MAX_ROBOT_SPEED = 1.0  # m/s
_YAW_RATE_STD = 0.4  # rad/s
_MIN_ANCHOR_DISTANCE = 1.5  # m
# Fractions of a line of sight. It ends short of the person, who may stand against a wall.
_SIGHT_LINE_FRACTIONS = np.linspace(0, 0.95, 9)


class MovingSensors(NamedTuple):
    """S sensors, each at constant velocity and yaw rate. All fields are (S,)."""

    positions: np.ndarray  # metres, at time 0
    velocities: np.ndarray  # m/s
    yaws: Floats  # radians, at time 0
    yaw_rates: Floats  # rad/s
    angles: Floats  # full opening, in radians
    ranges: Floats  # metres

    def select_rows(self, rows: Ints) -> "MovingSensors":
        """Return the sensors at `rows`."""
        return MovingSensors(*(field[rows, None] for field in self))


def sample_sensors(
    tracks: TrackRows, anchors: Ints, stamps: Floats, rng: np.random.Generator
) -> MovingSensors:
    """Sample a sensor for each of the (S,) people `anchors` of `tracks`; time 0 is `stamps`."""
    count = len(anchors)
    times = stamps[:, None] + rng.uniform(-5, 5, (count, 1)) * [0, 1]
    anchor_positions, positions = to_complex(tracks.interpolate_positions(anchors, times)).T
    random_offsets = rng.uniform(_MIN_ANCHOR_DISTANCE, 4, count) * _sample_directions(count, rng)
    is_on_track = np.abs(positions - anchor_positions) > _MIN_ANCHOR_DISTANCE
    offsets = np.where(is_on_track, anchor_positions - positions, random_offsets)

    is_camera = rng.random(count) < CAMERA_PROBABILITY
    angles = np.radians(
        np.where(is_camera, rng.uniform(65, 120, count), rng.uniform(180, 360, count))
    )
    ranges = np.where(is_camera, rng.uniform(5, 10, count), rng.uniform(7, 15, count))
    yaws = np.angle(offsets) + angles * rng.uniform(-0.5, 0.5, count)
    return MovingSensors(
        positions=anchor_positions - offsets,
        velocities=rng.uniform(0, _MAX_ROBOT_SPEED, count) * np.exp(1j * yaws),
        yaws=yaws,
        yaw_rates=rng.normal(0, _YAW_RATE_STD, count),
        angles=angles,
        ranges=ranges,
    )


def find_people_in_view(
    sensors: MovingSensors, positions: np.ndarray, times: Floats
) -> tuple[Bools, np.ndarray]:
    """Return (N, T) which `positions` are in their sensor's sector, and the sensor's positions.

    Args:
        sensors: (N, 1) from `MovingSensors.select_rows`.
        positions: (N, T) metres; NaN is not in view.
        times: (T,) or (N, T) seconds.
    """
    origins = sensors.positions + sensors.velocities * times
    offsets = (positions - origins) * np.exp(-1j * (sensors.yaws + sensors.yaw_rates * times))
    is_in_sector = np.abs(np.angle(offsets)) < sensors.angles / 2
    return is_in_sector & (np.abs(offsets) < sensors.ranges), origins


def hide_people_behind_walls(
    is_visible: Bools, origins: np.ndarray, positions: np.ndarray, ray_caster: RayCaster
) -> None:
    """Clear `is_visible` where a wall of `ray_caster` is between `origins` and `positions`.

    The three arrays have one shape.
    """
    if not is_visible.any():
        return
    starts = origins[is_visible][:, None]
    lines = starts + (positions[is_visible][:, None] - starts) * _SIGHT_LINE_FRACTIONS
    is_visible[is_visible] = ~ray_caster.find_blocked_segments(to_points(lines)).any(axis=1)


def _sample_directions(count: int, rng: np.random.Generator) -> np.ndarray:
    return np.exp(2j * np.pi * rng.random(count))
