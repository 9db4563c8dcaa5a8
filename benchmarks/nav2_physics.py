"""The base and the sensors of the simulated robot in nav2.py. Needs no ROS."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from nav2_scenes import TICK_DURATION

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.geometry import Pose
from htp_ros.core.recording import Tracks
from htp_ros.data.synthetic.robot_sensor import Detections, SensorModel, SimulatedSensor

MAX_ACCELERATION = np.array([2.5, 3.2])  # m/s^2 and rad/s^2, as in Nav2's stock velocity smoother
PERSON_RADIUS = 0.25  # metres
BEAM_ANGLES = np.linspace(-np.pi, np.pi, 360, endpoint=False)
NO_HIT_RANGE = 10.0  # metres; finite, so that a beam that hits nothing still clears the costmap
# People trackers, at the centre of the base and facing forwards.
IDEAL_SENSOR = SensorModel(angle=360.0, range=8.0, missed=0.0, noise=0.03)
SENSORS = {
    "ideal": IDEAL_SENSOR,
    "lidar": SensorModel(angle=270.0, range=8.0, missed=0.0, noise=0.03),
    "camera": SensorModel(angle=86.0, range=6.0, missed=0.0, noise=0.03),
}


class RobotState(NamedTuple):
    """The pose of a differential base in the fixed frame, and its velocity."""

    x: float = 0.0  # metres
    y: float = 0.0
    yaw: float = 0.0  # radians
    speed: float = 0.0  # m/s
    angular_velocity: float = 0.0  # rad/s

    @property
    def position(self) -> Floats:
        """(2,) metres."""
        return np.array([self.x, self.y])


class IdealSensor(SimulatedSensor):
    """Detects everyone within its range, through walls and people, and has no field of view."""

    def detect(self, stamp: float, pose: Pose, ids: Sequence[str], positions: Floats) -> Detections:
        """Return the message at `stamp`: the true `ids` and noisy `positions` near `pose`."""
        rows = np.flatnonzero(compute_norm(positions - pose[:2]) < self.model.range)
        reported_positions = self._rng.normal(positions[rows], self.model.noise)
        return Detections(Tracks(stamp, [ids[row] for row in rows], reported_positions), rows)


def detect_people(
    sensor: SimulatedSensor, stamp: float, state: RobotState, people: Floats
) -> Tracks:
    """Return what `sensor` reports at `stamp`, on a base with the pose of `state`.

    `people` is (N, 2) in metres, with NaN for an absent person.
    """
    indices = np.flatnonzero(np.isfinite(people[:, 0]))
    pose = (state.x, state.y, state.yaw)
    return sensor.detect(stamp, pose, [str(index) for index in indices], people[indices]).tracks


def advance_state(state: RobotState, command: Floats) -> RobotState:
    """Return `state` one tick later. `command` is (2,): a speed and an angular velocity."""
    velocity = np.array([state.speed, state.angular_velocity])
    max_change = TICK_DURATION * MAX_ACCELERATION
    velocity += np.clip(command - velocity, -max_change, max_change)
    speed, angular_velocity = velocity.tolist()
    mean_yaw = state.yaw + angular_velocity * TICK_DURATION / 2
    return RobotState(
        x=state.x + speed * TICK_DURATION * math.cos(mean_yaw),
        y=state.y + speed * TICK_DURATION * math.sin(mean_yaw),
        yaw=state.yaw + angular_velocity * TICK_DURATION,
        speed=speed,
        angular_velocity=angular_velocity,
    )


def cast_rays(people: Floats, walls: Floats, state: RobotState) -> Floats:
    """Return (len(BEAM_ANGLES),) metres to the nearest person or wall along each beam.

    Args:
        people: (N, 2) metres; NaN for an absent person.
        walls: (W, 4) boxes: min x, min y, max x, max y.
        state: The lidar's pose.
    """
    angles = BEAM_ANGLES + state.yaw
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    centres = people[np.isfinite(people[:, 0])] - state.position
    projections = centres @ directions.T
    squared_distances = (centres**2).sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        # NaN where a beam misses a person's disc.
        person_ranges = projections - np.sqrt(projections**2 + PERSON_RADIUS**2 - squared_distances)
        # The slab method: (W, 2 corners, beams, 2 axes) ranges at which a beam meets each side.
        side_ranges = (walls.reshape(-1, 2, 1, 2) - state.position) / directions
    entry_ranges = side_ranges.min(axis=1).max(axis=-1)
    exit_ranges = side_ranges.max(axis=1).min(axis=-1)
    wall_ranges = np.where(entry_ranges <= exit_ranges, entry_ranges, NO_HIT_RANGE)
    ranges = np.vstack([person_ranges, wall_ranges])
    return np.where(ranges > 0, ranges, NO_HIT_RANGE).min(axis=0, initial=NO_HIT_RANGE)
