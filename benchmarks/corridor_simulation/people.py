"""People who walk between a site's destinations, moved by JuPedSim's anticipation velocity model.

JuPedSim keeps them clear of walls and of each other. It has no robot, so those who give way are
steered around it here.
"""

import math
from dataclasses import dataclass
from itertools import compress

import jupedsim
import numpy as np
import shapely
from shapely.ops import substring

from corridor_simulation.site import Site
from htp_ros.core.arrays import Floats

TIME_STEP = 0.05  # seconds for each of JuPedSim's iterations
BODY_RADIUS = 0.15  # metres
WALKING_SPEED_RANGE = (0.9, 1.6)  # m/s
ARRIVAL_RATE = 0.3  # people who start a walk each second
WAYPOINT_TOLERANCE = 0.7  # metres; at the last waypoint, a person leaves the site
TIME_GAP = 0.5  # seconds that a person stays behind another; JuPedSim's default jams doors
MAX_INITIAL_WALK_DURATION = 40.0  # seconds for which the first people have already walked
MIN_ROBOT_DISTANCE = 3.0  # metres; nobody appears closer to the robot

REACTION_DISTANCE = 3.0  # metres from the robot
REACTION_HORIZON = 2.0  # seconds in which a person anticipates the robot's motion
PASSING_DISTANCE = 0.9  # metres between centres
SIDESTEP_ANGLE = 0.8  # radians from the person's path
SIDESTEP_LENGTH = 0.8  # metres
STOP_DISTANCE = 0.8  # metres from the robot; the speed falls to 0 over the metre before that
REACTION_TIMEOUT = 4.0  # seconds of giving way, after which a person squeezes past
SQUEEZE_SPEED = 0.7  # m/s


@dataclass
class _Walker:
    name: str
    waypoints: list[tuple[float, float]]  # metres; those still ahead, ending at the destination
    speed: float  # m/s
    gives_way: bool
    reaction_duration: float = 0.0  # seconds spent giving way


class People:
    """The people of one drive. Their starts and destinations depend on the seed alone."""

    def __init__(self, site: Site, give_way_fraction: float, seed: int, robot: Floats) -> None:
        """Fill `site` with people. `robot` is the robot's (2,) start, in metres."""
        self._site = site
        self._give_way_fraction = give_way_fraction
        self._rng = np.random.default_rng(seed)
        self._simulation = jupedsim.Simulation(
            model=jupedsim.AnticipationVelocityModel(rng_seed=seed),
            geometry=site.walkable_area,
            dt=TIME_STEP,
        )
        self._stage_id = self._simulation.add_direct_steering_stage()
        journey = jupedsim.JourneyDescription([self._stage_id])
        self._journey_id = self._simulation.add_journey(journey)
        self._walkers: dict[int, _Walker] = {}
        self._arrival_count = 0
        for _ in range(self._rng.poisson(ARRIVAL_RATE * MAX_INITIAL_WALK_DURATION)):
            self._add_walker(robot, self._rng.uniform(0, MAX_INITIAL_WALK_DURATION))

    def get_positions(self) -> tuple[list[str], Floats]:
        """Return N names and their (N, 2) positions, in metres."""
        names = [walker.name for walker in self._walkers.values()]
        positions = [self._simulation.agent(agent_id).position for agent_id in self._walkers]
        return names, np.reshape(positions, (-1, 2))

    def compute_intended_paths(self, times: Floats) -> Floats:
        """Return (N, len(times), 2) metres: each person after `times` seconds on their route."""
        paths = []
        for walker, position in zip(self._walkers.values(), self.get_positions()[1], strict=True):
            route = shapely.LineString([position, position, *walker.waypoints])
            paths.append(shapely.get_coordinates(route.interpolate(walker.speed * times)))
        return np.reshape(paths, (-1, len(times), 2))

    def get_names_giving_way(self) -> set[str]:
        """Return the names of the people who give way to the robot."""
        return {walker.name for walker in self._walkers.values() if walker.gives_way}

    def advance(self, duration: float, robot: Floats, robot_velocity: Floats) -> None:
        """Simulate `duration` seconds, with the robot at `robot` (2,), at `robot_velocity` (2,)."""
        for _ in range(self._rng.poisson(ARRIVAL_RATE * duration)):
            self._add_walker(robot)
        for agent_id, walker in list(self._walkers.items()):
            agent = self._simulation.agent(agent_id)
            position = agent.position
            # JuPedSim would search the whole path in every iteration, which is slow.
            while (
                walker.waypoints and math.dist(walker.waypoints[0], position) < WAYPOINT_TOLERANCE
            ):
                del walker.waypoints[0]
            if not walker.waypoints:
                self._remove_walker(agent_id)
                continue
            target, speed = self._avoid_robot(walker, position, robot, robot_velocity)
            if (target, speed) != (walker.waypoints[0], walker.speed):
                walker.reaction_duration += duration
            # The router offsets a waypoint from its corner, which can put it into another wall.
            if shapely.contains_xy(self._site.walkable_area, *target):
                agent.target = target
            else:
                del walker.waypoints[0]
            agent.model.desired_speed = speed
        for _ in range(round(duration / TIME_STEP)):
            self._simulation.iterate()
            self._remove_people_in_walls()

    def _remove_people_in_walls(self) -> None:
        """Remove anyone whom a crowd has pushed into a wall, since JuPedSim would then raise."""
        is_inside = shapely.contains_xy(self._site.walkable_area, self.get_positions()[1])
        for agent_id in list(compress(self._walkers, ~is_inside)):
            self._remove_walker(agent_id)

    def _remove_walker(self, agent_id: int) -> None:
        self._simulation.mark_agent_for_removal(agent_id)
        del self._walkers[agent_id]

    def _add_walker(self, robot: Floats, walk_duration: float = 0.0) -> None:
        """Add a person who has walked for `walk_duration` seconds, unless they would not fit.

        `robot` is the robot's (2,) position, in metres.
        """
        path = self._site.find_path(*self._site.sample_walk(self._rng))
        speed = self._rng.uniform(*WALKING_SPEED_RANGE)
        gives_way = self._rng.random() < self._give_way_fraction
        self._arrival_count += 1
        waypoints = list(substring(path, speed * walk_duration, path.length).coords)
        start = waypoints[0]
        if (
            len(waypoints) < 2
            or math.dist(start, robot) < MIN_ROBOT_DISTANCE
            or self._site.walkable_area.boundary.distance(shapely.Point(start)) <= BODY_RADIUS
            or any(self._simulation.agents_in_range(start, 3 * BODY_RADIUS))
        ):
            return
        agent_id = self._simulation.add_agent(
            jupedsim.AnticipationVelocityModelAgentParameters(
                position=start,
                desired_speed=speed,
                time_gap=TIME_GAP,
                radius=BODY_RADIUS,
                journey_id=self._journey_id,
                stage_id=self._stage_id,
            )
        )
        self._simulation.agent(agent_id).target = start
        self._walkers[agent_id] = _Walker(str(self._arrival_count), waypoints, speed, gives_way)

    def _avoid_robot(
        self, walker: _Walker, point: tuple[float, float], robot: Floats, robot_velocity: Floats
    ) -> tuple[tuple[float, float], float]:
        """Return the target, and the speed in m/s, of `walker`, who is at `point`.

        A person who sees the robot ahead and would pass it too closely steps to the side if there
        is room, and slows down as it comes near.
        """
        waypoint = walker.waypoints[0]
        position = complex(*point)
        offset = complex(*robot) - position
        if not walker.gives_way or abs(offset) > REACTION_DISTANCE:
            return waypoint, walker.speed
        heading = np.exp(1j * np.angle(complex(*waypoint) - position))
        # From here on, x is along the person's path and y is to their left.
        offset /= heading
        relative_velocity = complex(*robot_velocity) / heading - walker.speed
        closest_time = np.clip(-(offset / (relative_velocity + 1e-9)).real, 0, REACTION_HORIZON)
        closest_offset = offset + relative_velocity * closest_time
        is_visible = self._site.walkable_area.contains(shapely.LineString([point, robot]))
        if offset.real < 0 or abs(closest_offset) > PASSING_DISTANCE or not is_visible:
            return waypoint, walker.speed
        if walker.reaction_duration > REACTION_TIMEOUT:
            return waypoint, SQUEEZE_SPEED

        speed = walker.speed * np.clip(abs(offset) - STOP_DISTANCE, 0, 1)
        angle = -np.copysign(SIDESTEP_ANGLE, closest_offset.imag)
        sidestep = position + heading * SIDESTEP_LENGTH * np.exp(1j * angle)
        target = (sidestep.real, sidestep.imag)
        has_room = self._site.walkable_area.contains(shapely.LineString([point, target]))
        return (target if has_room else waypoint), speed
