"""One drive of a differential robot that plans with the forecast from its own sensor."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from closed_loop_simulation.crowd import TICK_DURATION
from closed_loop_simulation.simulation import ARRIVAL_DISTANCE, COLLISION_DISTANCE

from corridor_simulation.people import People
from corridor_simulation.site import Drive, Site
from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.forecast import Forecast
from htp_ros.core.recording import Tracks
from htp_ros.data.synthetic.robot_sensor import SimulatedSensor
from htp_ros.evaluation.metrics import compute_closest_approach
from htp_ros.planning.kinematics import DifferentialBase
from htp_ros.planning.local_planner import LocalPlannerSettings, make_risk_function, select_velocity

WARM_UP_DURATION = 1.0  # seconds of tracking before the robot starts
DRIVE_TIMEOUT = 30.0  # seconds
MIN_APPROACH_SPEED = 0.1  # m/s towards a person, from which a contact is the robot's collision
BLIND_SPOT_DURATION = 2.0  # seconds before a collision in which a wall hid the person
# A person is seen late unless they were detected in this range of seconds before a collision.
TIMELY_DETECTION_RANGE = (0.8, 3.0)

# Takes a sensor's message, and returns the forecast at its stamp.
ForecastFunction = Callable[[Tracks], Forecast]


@dataclass(frozen=True)
class Collision:
    """A contact that began while the robot drove towards the person."""

    position: Floats  # (2,) the robot's, in metres
    is_at_blind_spot: bool  # a wall was between the two within the last BLIND_SPOT_DURATION
    is_seen_late: bool  # or not at all; see TIMELY_DETECTION_RANGE
    person_gives_way: bool


@dataclass
class DriveResult:
    """What happened in one drive. The robot drives on after a contact, so that times compare."""

    robot_path: list[Floats] = field(default_factory=list)  # (2,) metres at each tick
    person_paths: list[dict[str, Floats]] = field(default_factory=list)  # by name, at each tick
    detected_names: list[set[str]] = field(default_factory=list)  # at each tick
    contact_names: set[str] = field(default_factory=set)  # each person counts once
    collisions: list[Collision] = field(default_factory=list)
    duration: float = DRIVE_TIMEOUT  # seconds to the goal


def simulate_drive(
    site: Site,
    drive: Drive,
    people: People,
    sensor: SimulatedSensor,
    compute_forecast: ForecastFunction,
    settings: LocalPlannerSettings,
    start_stamp: float,
) -> DriveResult:
    """Drive to the goal. Each forecast reaches the planner one tick after its stamp.

    Args:
        site: The walls.
        drive: The start and the goal.
        people: At the start of the warm-up.
        sensor: On the robot, facing forwards.
        compute_forecast: Called once for each tick.
        settings: The planner's.
        start_stamp: Seconds, at the end of the warm-up.
    """
    position = drive.start
    path = drive.navigation.query_path(position[None], np.zeros((1, 1, 2), np.float32))
    base = DifferentialBase.create_at_rest(np.arctan2(*path.waypoint_offset.T[::-1]))
    velocity = np.zeros(2)
    forecast = None
    result = DriveResult()
    for time in np.arange(-WARM_UP_DURATION, DRIVE_TIMEOUT, TICK_DURATION).tolist():
        names, positions = people.get_positions()
        result.robot_path.append(position)
        result.person_paths.append(dict(zip(names, positions, strict=True)))
        if time > 0:
            record_contacts(result, site, people.get_names_giving_way())
        if compute_norm(drive.goal - position) < ARRIVAL_DISTANCE:
            result.duration = time
            break

        pose = (*position, base.heading.item())
        tracks, detected_rows = sensor.detect(start_stamp + time, pose, names, positions)
        result.detected_names.append({names[row] for row in detected_rows})
        if forecast is not None and time > -TICK_DURATION / 2:
            risk = make_risk_function(forecast, position, TICK_DURATION, settings.margin)
            command = select_velocity(position[None], base, drive.navigation, risk, settings)
            base, step = base.advance(command[:, None], settings.max_acceleration, TICK_DURATION)
            velocity = step[0, 0] / TICK_DURATION
        forecast = compute_forecast(replace(tracks, robot=position))
        people.advance(TICK_DURATION, position, velocity)
        position = position + velocity * TICK_DURATION
    return result


def record_contacts(result: DriveResult, site: Site, names_giving_way: set[str]) -> None:
    """Add to `result` the contacts that began in its last tick."""
    previous_robot, robot = result.robot_path[-2:]
    previous_people, people = result.person_paths[-2:]
    history_length = round(BLIND_SPOT_DURATION / TICK_DURATION)
    min_age, max_age = (round(age / TICK_DURATION) for age in TIMELY_DETECTION_RANGE)
    timely_names = set[str]().union(*result.detected_names[-max_age:-min_age])
    for name in sorted(people.keys() & previous_people.keys() - result.contact_names):
        offset = previous_people[name] - previous_robot
        if compute_closest_approach(offset, people[name] - robot) >= COLLISION_DISTANCE:
            continue
        result.contact_names.add(name)
        approach_speed = (robot - previous_robot) @ offset / compute_norm(offset) / TICK_DURATION
        if approach_speed >= MIN_APPROACH_SPEED:
            history = zip(result.robot_path, result.person_paths, strict=True)
            sight_lines = [(point, others[name]) for point, others in history if name in others]
            was_hidden = site.true_map.is_crossed_by(np.array(sight_lines[-history_length:])).any()
            result.collisions.append(
                Collision(
                    position=robot,
                    is_at_blind_spot=bool(was_hidden),
                    is_seen_late=name not in timely_names,
                    person_gives_way=name in names_giving_way,
                )
            )
