"""Where the simulated people of one floor plan go: sequences of trips between its goals."""

from dataclasses import dataclass

import numpy as np

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.data.synthetic.floor_plan import FloorPlan
from htp_ros.data.synthetic.wayfinding import COST_MAP_COUNT, PathPlanner

TIME_STEP = 0.25  # seconds between steps of the simulation; frames are interpolated


@dataclass(frozen=True)
class Trip:
    """One group's walk from one goal to the next."""

    path: Floats  # (P, 2) metres, not yet smoothed
    speed: float  # m/s
    clearance: float  # preferred distance from walls, in metres
    lateral_offset: float  # metres to the left of the shortest path
    is_exit: bool  # the group disappears at the end, and new people take the next trip
    pause: float  # seconds between the end of this trip and the start of the next


class ItinerarySampler:
    """The traffic pattern of one floor plan. It is the same for all groups, so it can be learned.

    Attributes:
        planner: The paths between the plan's goals.
    """

    def __init__(self, plan: FloorPlan, rng: np.random.Generator) -> None:
        """Draw a pattern for `plan` from `rng`, which the itineraries are also drawn from."""
        self._rng = rng
        self.planner = PathPlanner(plan, rng)
        goals = self.planner.goals

        # Popularity follows a power law, and trips of under 6 m are rare.
        ranks = 1.0 + rng.permutation(len(goals))
        popularity = ranks ** -rng.uniform(0.8, 1.8)
        distances = compute_norm(goals - goals[:, None])
        weights = popularity * rng.lognormal(0, 0.8, distances.shape)
        weights = weights * np.minimum(distances / 6, 1) ** 4 + 1e-9
        self._transition_probabilities = weights / weights.sum(axis=1, keepdims=True)
        entry_weights = popularity * (plan.is_entrance + 0.01)
        self._entry_probabilities = entry_weights / entry_weights.sum()

        self._exit_probabilities = np.where(plan.is_entrance, rng.choice([0.3, 0.9, 1.0]), 0.04)
        self._stop_probabilities = rng.beta(0.9, 0.7, len(goals))
        self._stop_durations = rng.lognormal(1.3, 0.6, len(goals))  # seconds
        goal_clearances, _ = self.planner.clearance_field.lookup(goals)
        self._goal_radii = np.minimum(goal_clearances - 0.4, rng.uniform(0.4, 1.2))  # metres
        self._mean_speed = rng.uniform(0.9, 1.45)  # m/s
        self._mean_lateral_offset = rng.choice([-0.35, 0.0, 0.35], p=[0.5, 0.35, 0.15])  # metres

    def sample_trips(self, duration: float, is_pair: bool) -> list[Trip]:
        """Return the trips of one group, and of the groups that replace it after it exits.

        Args:
            duration: Seconds that the trips must outlast.
            is_pair: Whether the group is two people, who walk a little more slowly.
        """
        rng = self._rng
        goal_count = len(self.planner.goals)
        trips: list[Trip] = []
        while duration > 0:
            if not trips or trips[-1].is_exit:
                goal = int(rng.choice(goal_count, p=self._entry_probabilities))
                position = self._sample_position(goal)
                mean_speed = self._mean_speed - 0.1 * is_pair
                group_speed = float(np.clip(rng.normal(mean_speed, 0.19), 0.5, 1.7))
                clearance = rng.uniform(0.55, 1.15)
                group_offset = rng.normal(self._mean_lateral_offset, 0.35)

            start_goal = goal
            goal = int(rng.choice(goal_count, p=self._transition_probabilities[start_goal]))
            cost_map = int(COST_MAP_COUNT * rng.random() ** 1.5)
            path = self.planner.find_path(start_goal, goal, cost_map)
            path[0] = position
            position = self._sample_position(goal)
            path[-1] = position

            is_exit = rng.random() < self._exit_probabilities[goal]
            is_stop = rng.random() < self._stop_probabilities[goal]
            if is_exit:
                pause = rng.uniform(1, 6)
            else:
                pause = is_stop * self._stop_durations[goal] * rng.lognormal(0, 0.7)
            speed = group_speed * rng.uniform(0.94, 1.06)
            lateral_offset = group_offset + rng.normal(0, 0.2)
            trips.append(Trip(path, speed, clearance, lateral_offset, is_exit, pause))

            # A lower bound, since smoothing shortens the path.
            min_length = 0.75 * float(compute_norm(np.diff(path, axis=0)).sum())
            duration -= min_length / speed + pause + TIME_STEP
        return trips

    def _sample_position(self, goal: int) -> Floats:
        """Return a (2,) point near the goal with this index."""
        return self.planner.goals[goal] + self._goal_radii[goal] * self._rng.uniform(-0.7, 0.7, 2)
