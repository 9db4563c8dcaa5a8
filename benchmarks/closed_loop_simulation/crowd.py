"""A recorded crowd: its true positions, a noisy tracker's messages, and crossings of it."""

from dataclasses import dataclass, replace
from zlib import crc32

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints, compute_norm, turned
from htp_ros.core.errors import InputError
from htp_ros.core.recording import Recording, Tracks
from htp_ros.data.ground_truth import GroundTruth
from htp_ros.data.synthetic.degradation import Degradation, degrade_recording
from htp_ros.planning.local_planner import LocalPlannerSettings
from htp_ros.planning.navigation import (
    Navigation,
    NavigationFunction,
    StraightLineNavigation,
)

ROBOT_SETTINGS = LocalPlannerSettings()  # the simulated robot's speed, acceleration and radius
TICK_DURATION = 0.2  # seconds between commands
CROSSING_LENGTH = 8.0  # metres from the start to the goal
CROSSING_LENGTH_TOLERANCE = 0.5  # metres, for paths around walls
CROSSING_TIMEOUT = 24.0  # seconds
WARM_UP_DURATION = 3.2  # seconds of tracking before the robot starts
MIN_START_CLEARANCE = 1.5  # metres from the start to the nearest person
APPEARANCE_GRACE_TIME = 1.2  # seconds after a person appears or jumps in which no collision counts
MAX_PLAUSIBLE_SPEED = 3.0  # m/s; in these recordings, a faster step is a motion capture error
INDOOR_GOAL_COUNT = 32  # each goal needs a navigation function, so crossings share them


@dataclass(frozen=True)
class Crossings:
    """R tasks for a robot. Metres, fixed frame."""

    start_frames: Ints  # (R,)
    starts: Floats  # (R, 2)
    goals: Floats  # (R, 2)
    navigation: Navigation  # the paths to the goals

    def __len__(self) -> int:
        return len(self.start_frames)


class Crowd:
    """A recording, resampled into frames. A frame is the time of one forecast.

    Attributes:
        truth: The recorded positions.
        map: The recording's map, or None outdoors.
        ticks_per_frame: Control ticks in a frame.
        frame_period: Seconds between frames.
        warm_up_frames: Frames of tracking before a robot starts.
        messages_by_frame: For each frame, the noisy tracks since the previous one.
        max_person_count: N, the most people in one frame.
        is_collidable: (F, N) whether a collision with each person of a frame counts.
        crossings: Each leads through a position at which a person is about to be.
    """

    def __init__(
        self, recording: Recording, crossing_count: int, noise_std: float, seed: int = 0
    ) -> None:
        """Sample `crossing_count` crossings, and add `noise_std` metres of noise to each axis."""
        seed_sequence = [seed, crc32(recording.name.encode())]
        self.truth = GroundTruth(recording)
        self.map = recording.map
        if not self.truth.period:
            raise InputError(f"{recording.name}: the recording is too short for a crossing")
        self.ticks_per_frame = max(round(self.truth.period / TICK_DURATION), 1)
        self.frame_period = self.ticks_per_frame * TICK_DURATION
        self.warm_up_frames = round(WARM_UP_DURATION / self.frame_period)

        messages_per_frame = max(round(self.frame_period / self.truth.period), 1)
        messages = self._resample_tracks(self.frame_period / messages_per_frame)
        noisy_messages = degrade_recording(
            replace(recording, tracks=messages), Degradation(noise=noise_std), seed_sequence
        ).recording.tracks
        self.messages_by_frame = [
            noisy_messages[max(end - messages_per_frame, 0) : end]
            for end in range(1, len(messages) + 1, messages_per_frame)
        ]

        frames = messages[::messages_per_frame]
        self.max_person_count = max(len(message.ids) for message in messages)
        self._frame_stamps = np.array([frame.stamp for frame in frames])
        self._person_indices = np.full((len(frames), self.max_person_count), -1)
        for row, frame in zip(self._person_indices, frames, strict=True):
            row[: len(frame.ids)] = self.truth.get_person_indices(frame.ids)
        self.is_collidable = self._find_collidable_people()
        self.crossings = self._sample_crossings(
            crossing_count, np.random.default_rng(seed_sequence)
        )

    def get_true_positions(self, time_offset: float) -> Floats:
        """Return (F, N, 2) where each frame's people are `time_offset` seconds later, or NaN."""
        times = np.repeat(self._frame_stamps + time_offset, self.max_person_count)[:, None]
        positions = self.truth.interpolate_positions(self._person_indices.ravel(), times)
        return positions.reshape(-1, self.max_person_count, 2)

    def _resample_tracks(self, period: float) -> list[Tracks]:
        """Return a message every `period` seconds, also where the recording has no person."""
        first_stamp, last_stamp = self.truth.stamps[[0, -1]]
        stamps = first_stamp + period * np.arange(round((last_stamp - first_stamp) / period) + 1)
        ids = np.array(list(self.truth.index_by_id), dtype=object)
        all_positions = self.truth.interpolate_positions(np.arange(len(ids)), stamps).swapaxes(0, 1)
        messages = []
        for stamp, positions in zip(stamps.tolist(), all_positions, strict=True):
            is_present = np.isfinite(positions[:, 0])
            messages.append(Tracks(stamp, ids[is_present].tolist(), positions[is_present]))
        return messages

    def _find_collidable_people(self) -> Bools:
        """Return (F, N) false for a person who has just appeared, or whose track has jumped."""
        ticks = range(-round(APPEARANCE_GRACE_TIME / TICK_DURATION), self.ticks_per_frame + 1)
        positions = [self.get_true_positions(TICK_DURATION * tick) for tick in ticks]
        step_lengths = compute_norm(np.diff(positions, axis=0))
        # A person who leaves the recording during the frame still counts.
        was_recorded = np.isfinite(step_lengths[: -self.ticks_per_frame]).all(axis=0)
        has_jumped = (step_lengths > MAX_PLAUSIBLE_SPEED * TICK_DURATION).any(axis=0)
        return np.asarray(was_recorded & ~has_jumped)

    def _sample_crossings(self, count: int, rng: np.random.Generator) -> Crossings:
        """Return `count` crossings, by rejection sampling."""
        positions = self.get_true_positions(0.0)
        frame_indices, person_indices = np.nonzero(np.isfinite(positions[..., 0]))
        candidate_count = (50 if self.map is None else 1000) * max(count, 50)
        samples = rng.integers(len(frame_indices), size=candidate_count)
        midpoints = positions[frame_indices[samples], person_indices[samples]]
        time_to_midpoint = CROSSING_LENGTH / 2 / ROBOT_SETTINGS.max_speed
        lead_times = time_to_midpoint + rng.uniform(-1, 1, candidate_count)
        start_frames = frame_indices[samples] - np.rint(lead_times / self.frame_period).astype(int)
        headings = rng.uniform(0, 2 * np.pi, candidate_count)
        half_paths = turned(np.tile([CROSSING_LENGTH / 2, 0], (candidate_count, 1)), headings)
        starts = midpoints - half_paths
        goals = midpoints + half_paths

        end_frames = start_frames + CROSSING_TIMEOUT / self.frame_period
        is_valid = (start_frames >= self.warm_up_frames) & (end_frames < len(positions))
        navigation: Navigation = StraightLineNavigation(goals)
        if self.map is not None:
            # Uniform over the half-metre cells that people visit, so that a goal is no more
            # likely where people stand and would block it.
            visited_cells = np.unique(np.round(midpoints * 2) / 2, axis=0)
            shared_goals = rng.choice(visited_cells, INDOOR_GOAL_COUNT)
            goal_indices = rng.integers(INDOOR_GOAL_COUNT, size=candidate_count)
            goals = shared_goals[goal_indices]
            navigation = NavigationFunction.compute(
                shared_goals, midpoints, self.map, ROBOT_SETTINGS.robot_radius
            )[goal_indices]
            is_valid &= _find_valid_indoor_paths(navigation, starts, midpoints, goals)

        indices = np.flatnonzero(is_valid)
        start_distances = compute_norm(positions[start_frames[indices]] - starts[indices, None])
        indices = indices[~(start_distances < MIN_START_CLEARANCE).any(axis=1)][:count]
        if len(indices) < count:
            raise InputError(f"the recording is too short or too crowded for {count} crossings")
        return Crossings(
            start_frames[indices], starts[indices], goals[indices], navigation[indices]
        )


def measure_path_lengths(navigation: Navigation, starts: Floats) -> Floats:
    """Return (R,) metres from `starts` (R, 2) to the goals of `navigation`; inf without a path."""
    offsets = np.zeros((len(starts), 1, 2), np.float32)
    lengths = np.zeros(len(starts))
    while True:
        path = navigation.query_path(starts, offsets)
        offsets = offsets + path.waypoint_offset
        lengths += compute_norm(path.waypoint_offset)[:, 0]
        costs = path.waypoint_cost[:, 0]
        if (np.isinf(costs) | (costs == 0)).all():
            return lengths + costs


def _find_valid_indoor_paths(
    navigation: Navigation, starts: Floats, midpoints: Floats, goals: Floats
) -> Bools:
    """Return (R,) whether a path has the right length, and both its ends are clear of walls.

    `starts`, `midpoints` and `goals` are (R, 2). The midpoint must be half as far from the goal.
    """
    is_valid = np.ones(len(starts), dtype=bool)
    for points, expected_length in ((starts, CROSSING_LENGTH), (midpoints, CROSSING_LENGTH / 2)):
        error = measure_path_lengths(navigation, points) - expected_length
        is_valid &= np.abs(error) < CROSSING_LENGTH_TOLERANCE
    for points in (starts, goals):
        path = navigation.query_path(points, np.zeros((len(points), 1, 2)))
        is_valid &= path.wall_overlap[:, 0] == 0
    return is_valid
