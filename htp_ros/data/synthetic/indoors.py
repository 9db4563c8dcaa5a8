"""Simulated people indoors, who walk from goal to goal, alone or in pairs."""

from collections import deque

import numpy as np
from scipy.ndimage import gaussian_filter1d

from htp_ros.core.arrays import Floats, Ints, compute_norm
from htp_ros.data.synthetic.floor_plan import FloorPlan
from htp_ros.data.synthetic.itineraries import TIME_STEP, ItinerarySampler, Trip
from htp_ros.data.synthetic.plaza import (
    GROUP_SPACING,
    CrowdTrajectories,
    compute_avoidance_acceleration,
    normalize_vectors,
    rotate_left,
)
from htp_ros.data.synthetic.wayfinding import BODY_RADIUS, resample_path

MAX_WALKING_SPEED = 1.9  # m/s; one time step is then too short to jump a wall

_MAX_ACCELERATION = 1.8  # m/s^2
_VELOCITY_TIME_CONSTANT = 0.5  # s
_WAYPOINT_SPACING = 0.1  # m
_LOOKAHEAD_WAYPOINTS = 8
_WARM_UP_DURATION = 6.0  # s that are simulated before the first frame
_STALL_TIMEOUT = 3.0  # s
_MIN_ENTRY_DISTANCE = 1.3  # m between an entrance and everyone else, for a group to appear
_ABSENT_ID = 0


class _IndoorCrowd:
    """N people in groups of one or two. Each pursues a waypoint ahead on their group's trip.

    Attributes:
        ids: (N,) _ABSENT_ID while a person is outside the building; a new id at each entry.
        positions: (N, 2) metres.
    """

    def __init__(
        self, plan: FloorPlan, person_count: int, duration: float, rng: np.random.Generator
    ) -> None:
        sampler = ItinerarySampler(plan, rng)
        self._clearance_field = sampler.planner.clearance_field
        self._assign_groups(person_count, rng)
        self._plan_trips(sampler, duration)

        self.ids = np.full(person_count, _ABSENT_ID)
        self.positions = np.zeros((person_count, 2))
        self._last_id = _ABSENT_ID
        self._velocities: Floats = np.zeros((person_count, 2))
        self._accelerations = np.zeros((person_count, 2))
        self._is_walking = np.zeros(person_count, dtype=bool)
        self._waypoint_indices = np.zeros(person_count, dtype=int)  # the nearest waypoint
        self._last_waypoint_indices = np.zeros(person_count, dtype=int)  # of the current trip
        self._preferred_speeds = np.zeros(person_count)
        self._braking_gains = np.zeros(person_count)  # speed limit over sqrt(metres to the goal)
        self._stall_durations = np.zeros(person_count)

        group_count = len(self._group_members)
        self._current_trips = [self._trips[0]] * group_count  # unused until a group starts
        self._wait_durations = rng.uniform(0, 1.5 * _WARM_UP_DURATION, group_count)

    def step(self, speed_factors: Floats, heading_offsets: Floats) -> None:
        """Advance by TIME_STEP.

        Args:
            speed_factors: (N,) multiply the preferred speeds; a pair uses its leader's.
            heading_offsets: (N,) radians to the left of the direction to the waypoint.
        """
        self._finish_trips()
        self._start_trips()
        self._advance_waypoints()
        desired_velocities = self._compute_desired_velocities(speed_factors, heading_offsets)
        clearance, wall_normals = self._clearance_field.lookup(self.positions)
        accelerations = self._compute_accelerations(desired_velocities, wall_normals)
        self._accelerations += 0.7 * (accelerations - self._accelerations)
        velocities = self._velocities + self._accelerations * TIME_STEP
        velocities = _limit_norm(velocities, MAX_WALKING_SPEED)

        # People approach a wall no faster than they could stop. If that fails, they do not move.
        max_approach_speeds = (clearance - BODY_RADIUS) / (1.5 * TIME_STEP)
        excess_speeds = -(velocities * wall_normals).sum(axis=1) - max_approach_speeds
        velocities += np.maximum(excess_speeds, 0)[:, None] * wall_normals
        next_clearance, _ = self._clearance_field.lookup(self.positions + velocities * TIME_STEP)
        is_allowed = next_clearance >= np.minimum(BODY_RADIUS - 0.07, clearance)
        self._velocities = velocities * is_allowed[:, None]
        self.positions += self._velocities * TIME_STEP

    def _assign_groups(self, person_count: int, rng: np.random.Generator) -> None:
        group_sizes = 1 + (rng.random(person_count) < rng.uniform(0, 0.35))
        self._groups = np.repeat(np.arange(person_count), group_sizes)[:person_count]  # (N,)
        self._group_members = [
            np.flatnonzero(self._groups == group) for group in np.unique(self._groups)
        ]
        self._leaders = np.array([members[0] for members in self._group_members])  # by group
        # (N,) the other person of a pair; a single person's own index.
        self._partners = np.concatenate([members[::-1] for members in self._group_members])
        # (N,) 1 for the left person of a pair, -1 for the right one, 0 for a single person.
        self._sides = np.sign(self._partners - np.arange(person_count))

    def _plan_trips(self, sampler: ItinerarySampler, duration: float) -> None:
        """Sample each group's trips, and store the waypoints of all trips in one array."""
        self._trips: list[Trip] = []
        self._pending_trips = []  # by group: indices into `_trips`, in order
        for members in self._group_members:
            first_trip = len(self._trips)
            self._trips += sampler.sample_trips(duration, is_pair=len(members) > 1)
            self._pending_trips.append(deque(range(first_trip, len(self._trips))))

        paths = sampler.planner.smooth_paths(
            [trip.path for trip in self._trips],
            np.array([trip.clearance for trip in self._trips]),
            np.array([trip.lateral_offset for trip in self._trips]),
        )
        paths = [resample_path(path, _WAYPOINT_SPACING) for path in paths]
        self._trip_starts = np.cumsum([0, *map(len, paths)])  # each trip's first waypoint
        self._waypoints = np.concatenate(paths)
        tangents = np.concatenate([np.gradient(path, axis=0) for path in paths])
        self._tangents = normalize_vectors(tangents)
        # Pairs walk side by side where there is room, and in single file where there is not.
        clearance, _ = self._clearance_field.lookup(self._waypoints)
        self._pair_offsets = np.clip(clearance - 0.4, 0, GROUP_SPACING / 2)  # from the path

    def _finish_trips(self) -> None:
        """Stop the groups that have arrived, and remove the people who are stuck."""
        remaining_distances = self._get_remaining_distances()[self._leaders]
        leader_speeds = compute_norm(self._velocities[self._leaders])
        is_goal_occupied = (remaining_distances < 1.2) & (leader_speeds < 0.15)
        has_arrived = (remaining_distances < 0.45) | is_goal_occupied
        for group in np.flatnonzero(self._is_walking[self._leaders] & has_arrived):
            members = self._group_members[group]
            trip = self._current_trips[group]
            self._is_walking[members] = False
            self._wait_durations[group] = trip.pause
            if trip.is_exit:
                self.ids[members] = _ABSENT_ID

        # A person who was pushed behind furniture finds no way back, so the group's tracks end.
        is_stalled = self._is_walking & (compute_norm(self._velocities) < 0.25)
        self._stall_durations = (self._stall_durations + TIME_STEP) * is_stalled
        stall_durations = np.maximum(self._stall_durations, self._stall_durations[self._partners])
        is_stuck = stall_durations > _STALL_TIMEOUT
        self.ids[is_stuck] = _ABSENT_ID
        self._is_walking[is_stuck] = False

    def _start_trips(self) -> None:
        self._wait_durations -= TIME_STEP
        is_ready = ~self._is_walking[self._leaders] & (self._wait_durations < 0)
        for group in np.flatnonzero(is_ready).tolist():
            if self._pending_trips[group]:
                self._start_trip(group)

    def _start_trip(self, group: int) -> None:
        """Start the next trip of `group`, unless it must enter and the entrance is occupied."""
        members = self._group_members[group]
        trip_index = self._pending_trips[group][0]
        trip = self._trips[trip_index]
        first_waypoint = self._trip_starts[trip_index]
        last_waypoint = self._trip_starts[trip_index + 1] - 1
        if self.ids[members[0]] == _ABSENT_ID:
            other_positions = self.positions[self.ids != _ABSENT_ID]
            distances = compute_norm(other_positions - self._waypoints[first_waypoint])
            if (distances < _MIN_ENTRY_DISTANCE).any():
                return
            self._spawn_group(members, first_waypoint, last_waypoint, trip.speed)
        elif len(members) > 1:
            # A pair that turns round swaps left and right, so that neither crosses the other.
            separation = self.positions[members[0]] - self.positions[members[1]]
            leader_side = np.copysign(1, separation @ rotate_left(self._tangents[first_waypoint]))
            self._sides[members] = (leader_side, -leader_side)

        self._pending_trips[group].popleft()
        self._current_trips[group] = trip
        self._is_walking[members] = True
        self._preferred_speeds[members] = trip.speed
        self._waypoint_indices[members] = first_waypoint
        self._last_waypoint_indices[members] = last_waypoint
        if trip.is_exit:
            self._braking_gains[members] = 9.0  # They leave at full speed.
        else:
            self._braking_gains[members] = 0.75 if trip.pause else 0.95

    def _spawn_group(
        self, members: Ints, first_waypoint: int, last_waypoint: int, speed: float
    ) -> None:
        """Put `members` at the start of a trip, with new ids, already walking at `speed`."""
        leads = (self._sides[members] > 0) * self._get_file_gaps(first_waypoint)
        lead_waypoints = np.rint(leads / _WAYPOINT_SPACING).astype(int)
        waypoint_indices = np.minimum(first_waypoint + lead_waypoints, last_waypoint)
        self.positions[members] = self._get_targets(waypoint_indices, self._sides[members])
        self._velocities[members] = speed * self._tangents[waypoint_indices]
        self._accelerations[members] = 0
        self.ids[members] = self._last_id + 1 + np.arange(len(members))
        self._last_id += len(members)

    def _advance_waypoints(self) -> None:
        indices = self._waypoint_indices
        progress = ((self.positions - self._waypoints[indices]) * self._tangents[indices]).sum(1)
        remaining_counts = self._last_waypoint_indices - indices
        indices += np.clip(np.rint(progress / _WAYPOINT_SPACING), 0, remaining_counts).astype(int)

    def _compute_desired_velocities(self, speed_factors: Floats, heading_offsets: Floats) -> Floats:
        indices = self._waypoint_indices
        target_indices = np.minimum(indices + _LOOKAHEAD_WAYPOINTS, self._last_waypoint_indices)
        targets = self._get_targets(target_indices, self._sides)
        headings = normalize_vectors(targets - self.positions)

        # Each person of a pair speeds up or slows down to keep the formation.
        lags = (indices[self._partners] - indices) * _WAYPOINT_SPACING
        lags += self._sides * self._get_file_gaps(target_indices)
        speeds = self._preferred_speeds * speed_factors[self._leaders[self._groups]]
        speeds += 0.3 * np.clip(lags, -1, 1)
        speeds = np.minimum(speeds, self._braking_gains * np.sqrt(self._get_remaining_distances()))
        speeds *= self._is_walking
        return speeds[:, None] * (headings + heading_offsets[:, None] * rotate_left(headings))

    def _compute_accelerations(self, desired_velocities: Floats, wall_normals: Floats) -> Floats:
        """Return (N, 2) m/s^2 towards `desired_velocities`, and away from walls and people.

        Args:
            desired_velocities: (N, 2) m/s.
            wall_normals: (N, 2) gradient of the clearance at the current positions.
        """
        accelerations = (desired_velocities - self._velocities) / _VELOCITY_TIME_CONSTANT
        positions_ahead = self.positions + 0.4 * self._velocities
        clearance_ahead, normals_ahead = self._clearance_field.lookup(positions_ahead)
        # Inside a wall, the gradient does not lead back out.
        normals = np.where(clearance_ahead[:, None] > 0, normals_ahead, wall_normals)
        accelerations += (4 * np.clip(0.45 - clearance_ahead, 0, 0.3))[:, None] * normals

        present = np.flatnonzero(self.ids != _ABSENT_ID)
        avoidance = compute_avoidance_acceleration(
            self.positions[present], self._velocities[present], self._groups[present]
        )
        avoidance_gains = np.where(self._is_walking[present], 0.85, 0.1)
        accelerations[present] += avoidance_gains[:, None] * avoidance
        return _limit_norm(accelerations, _MAX_ACCELERATION)

    def _get_remaining_distances(self) -> Floats:
        """Return (N,) metres to the end of the current trip."""
        return (self._last_waypoint_indices - self._waypoint_indices) * _WAYPOINT_SPACING

    def _get_file_gaps(self, waypoint_indices: Ints | int) -> Floats:
        """Return the metres by which the left person of a pair leads; 0 where both fit abreast."""
        return GROUP_SPACING - 2 * self._pair_offsets[waypoint_indices]

    def _get_targets(self, waypoint_indices: Ints, sides: Ints) -> Floats:
        """Return the (M, 2) waypoints, each shifted to its person's side of the path."""
        offsets = sides * self._pair_offsets[waypoint_indices]
        normals = rotate_left(self._tangents[waypoint_indices])
        return self._waypoints[waypoint_indices] + offsets[:, None] * normals


def simulate_indoor_walks(
    plan: FloorPlan, person_count: int, frame_count: int, fps: float, rng: np.random.Generator
) -> CrowdTrajectories:
    """Simulate the people on a floor. A person who is absent in a frame has the id 0.

    Args:
        plan: The floor.
        person_count: The largest number of people who are present at once.
        frame_count: Number of frames to return.
        fps: Frames per second.
        rng: The source of randomness.
    """
    frame_steps = (_WARM_UP_DURATION + np.arange(frame_count) / fps) / TIME_STEP  # fractional
    step_count = int(frame_steps[-1]) + 3
    crowd = _IndoorCrowd(plan, person_count, step_count * TIME_STEP, rng)
    shape = (step_count, person_count)
    speed_factors = 1 + 0.06 * _sample_smooth_noise(shape, 1.5 / TIME_STEP, rng)
    heading_offsets = 0.06 * _sample_smooth_noise(shape, 0.7 / TIME_STEP, rng)
    ids = np.empty(shape, dtype=int)
    positions = np.empty((*shape, 2))
    for step in range(step_count):
        crowd.step(speed_factors[step], heading_offsets[step])
        ids[step] = crowd.ids
        positions[step] = crowd.positions

    # A quadratic B-spline stays between its control points, and therefore off the walls.
    nearest_steps = np.rint(frame_steps).astype(int)
    offsets = (frame_steps - nearest_steps)[:, None, None]
    frame_positions = (
        (0.5 - offsets) ** 2 / 2 * positions[nearest_steps - 1]
        + (0.75 - offsets**2) * positions[nearest_steps]
        + (0.5 + offsets) ** 2 / 2 * positions[nearest_steps + 1]
    )
    sway = 0.012 * _sample_smooth_noise((frame_count, person_count, 2), 0.25 * fps, rng)
    is_continuous = ids[nearest_steps - 1] == ids[nearest_steps + 1]
    frame_ids = np.where(is_continuous, ids[nearest_steps], _ABSENT_ID)
    return CrowdTrajectories(frame_ids, frame_positions + sway)


def _limit_norm(vectors: Floats, max_norm: float) -> Floats:
    """Return (N, 2) `vectors`, with those longer than `max_norm` scaled down to it."""
    return vectors * (max_norm / np.maximum(compute_norm(vectors), max_norm)[:, None])


def _sample_smooth_noise(shape: tuple[int, ...], width: float, rng: np.random.Generator) -> Floats:
    """Return noise of unit variance, smoothed along axis 0 by a Gaussian of `width` samples."""
    noise = gaussian_filter1d(rng.standard_normal(shape), width, axis=0, mode="wrap")
    return noise * np.sqrt(2 * np.sqrt(np.pi) * width)
