"""Simulation of robots that cross a replayed crowd. The people do not react to them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from closed_loop_simulation.crowd import CROSSING_TIMEOUT, ROBOT_SETTINGS, TICK_DURATION, Crowd
from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm
from htp_ros.evaluation.metrics import compute_closest_approach
from htp_ros.planning.kinematics import Base, DifferentialBase, OmniBase

ARRIVAL_DISTANCE = 0.3  # metres from the goal
COLLISION_DISTANCE = 0.6  # metres between centres
MAX_WALL_OVERLAP = 0.1  # metres of the robot's radius that allow for the planner's coarse grid
MAX_CLEARANCE = 5.0  # metres; a larger clearance counts as this


@dataclass(frozen=True)
class RobotStates:
    """The R robots that are still driving, at one tick."""

    crossing_indices: Ints  # (R,) ascending
    frames: Ints  # (R,)
    tick: int  # ticks since those frames
    positions: Floats  # (R, 2) metres, fixed frame
    base: Base | None  # None during the warm-up, which has one tick for each frame


# Returns (R, 2) requested velocities, in m/s.
Controller = Callable[[RobotStates], Floats]


@dataclass(frozen=True)
class CrossingResults:
    """The results of R crossings. A robot drives on after a collision, so that times compare."""

    clearance: Floats  # (R,) minimum metres from the robot's centre to a person's
    duration: Floats  # (R,) seconds to the goal, or CROSSING_TIMEOUT
    hit_wall: Bools  # (R,)

    @property
    def collided(self) -> Bools:
        """(R,) whether the robot collided with a person."""
        return self.clearance < COLLISION_DISTANCE

    @property
    def timed_out(self) -> Bools:
        """(R,) whether the robot did not reach its goal."""
        return self.duration >= CROSSING_TIMEOUT

    @property
    def failed(self) -> Bools:
        """(R,) whether the robot collided, hit a wall or timed out."""
        return self.collided | self.hit_wall | self.timed_out


def simulate_crossings(
    crowd: Crowd, controller: Controller, crossing_indices: Ints, latency: float = 0.0
) -> CrossingResults:
    """Simulate crossings in parallel, with a differential base if there is a map, else an omni.

    Args:
        crowd: The people and the crossings.
        controller: Called for each frame of the warm-up, and then for each tick.
        crossing_indices: (R,) ascending indices into `crowd.crossings`.
        latency: Seconds by which each frame reaches the controller late.
    """
    people_by_tick = [
        crowd.get_true_positions(latency + tick * TICK_DURATION)
        for tick in range(crowd.ticks_per_frame + 1)
    ]
    start_frames = crowd.crossings.start_frames[crossing_indices]
    positions = crowd.crossings.starts[crossing_indices]
    goals = crowd.crossings.goals[crossing_indices]
    navigation = crowd.crossings.navigation[crossing_indices]
    for frame_offset in range(-crowd.warm_up_frames, 0):
        controller(RobotStates(crossing_indices, start_frames + frame_offset, 0, positions, None))

    robot_count = len(crossing_indices)
    zero_offsets = np.zeros((robot_count, 1, 2), np.float32)
    direction = navigation.query_path(positions, zero_offsets).waypoint_offset
    base_type = OmniBase if crowd.map is None else DifferentialBase
    base: Base = base_type.create_at_rest(np.arctan2(direction[..., 1], direction[..., 0]))
    clearance = np.full(robot_count, MAX_CLEARANCE)
    duration = np.full(robot_count, CROSSING_TIMEOUT)
    hit_wall = np.zeros(robot_count, dtype=bool)
    active = np.arange(robot_count)  # indices of the robots that have not arrived

    for tick_count in range(round(CROSSING_TIMEOUT / TICK_DURATION)):
        frame_offset, tick = divmod(tick_count, crowd.ticks_per_frame)
        frames = start_frames[active] + frame_offset
        previous_positions = positions[active]
        states = RobotStates(crossing_indices[active], frames, tick, previous_positions, base)
        velocity = controller(states).astype(np.float32)[:, None]
        base, displacement = base.advance(velocity, ROBOT_SETTINGS.max_acceleration, TICK_DURATION)
        positions[active] += displacement[:, 0]

        wall_overlap = navigation[active].query_path(previous_positions, displacement).wall_overlap
        hit_wall[active] |= wall_overlap[:, 0] > MAX_WALL_OVERLAP
        distances = compute_closest_approach(
            people_by_tick[tick][frames] - previous_positions[:, None],
            people_by_tick[tick + 1][frames] - positions[active, None],
        )
        distances[~crowd.is_collidable[frames]] = np.nan
        clearance[active] = np.fmin(clearance[active], np.fmin.reduce(distances, axis=1))

        has_arrived = compute_norm(goals[active] - positions[active]) < ARRIVAL_DISTANCE
        duration[active[has_arrived]] = (tick_count + 1) * TICK_DURATION
        base = base[~has_arrived]
        active = active[~has_arrived]
        if not len(active):
            break
    return CrossingResults(clearance, duration, hit_wall)
