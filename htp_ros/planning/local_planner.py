"""A sampling-based local planner, which minimises travel time plus the cost of collision risk.

Each rollout starts with a manoeuvre (a heading offset, a lower speed or a stop), and then follows
the path to the goal. Arrays hold R independent robots, C rollouts and S times.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Bools, Floats
from htp_ros.core.forecast import Forecast
from htp_ros.core.settings import check_limits, define_setting
from htp_ros.planning.collision import CollisionModel, ProbabilityParts
from htp_ros.planning.gaussian_mixtures import compute_point_bounds
from htp_ros.planning.kinematics import Base, stack_xy
from htp_ros.planning.navigation import Navigation
from htp_ros.planning.staleness import DEFAULT_MAX_FORECAST_AGE, check_forecast_age

# Seconds ahead at which a rollout is scored. The first are close together, so that a fast person
# cannot pass between two of them.
ROLLOUT_TIMES = np.array([0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 1.8, 2.1, 2.4, 2.8, 3.2])
TIME_STEPS = np.diff(ROLLOUT_TIMES, prepend=0)
# Seconds by which driving at full speed in each time step lowers a rollout's travel cost.
PROGRESS_WEIGHTS = (TIME_STEPS * (1 - (ROLLOUT_TIMES - TIME_STEPS) / ROLLOUT_TIMES[-1])).astype(
    np.float32
)
# Seconds in which the weight of a risk falls to 1/e. A later risk leaves time to replan.
RISK_DISCOUNT_TIME = 0.7
EXPOSURE_WEIGHT = 0.3  # collisions that one second at a probability of 1 counts as
# The risk from undetected people does not pass while the robot waits, so a discounted cost would
# postpone every move for ever. It is a drag instead: factor * (speed / max_speed)^2 each second,
# weighted over time as progress is. The cheapest speed is then max_speed / (2 * factor).
MAX_DRAG_FACTOR = 1.2
# Only the excess over this probability of an occluded person has a cost. A robot that waited for
# an improbable one would never come to see that the space is empty.
OCCLUDED_TOLERANCE = 0.15
GOAL_TOLERANCE = 0.25  # metres
WALL_OVERLAP_COST = 1e4  # seconds for each metre of overlap with a wall
# Metres of overlap that have no cost. Without it, a robot beside a corner can have no rollout that
# avoids every cell whose centre is marginally too close.
WALL_OVERLAP_TOLERANCE = 0.02
# The speed of a waiting robot, as a fraction of full speed. At 0 the requested velocity would have
# no direction, and a differential base that faces a wall could not turn towards its path.
WAITING_SPEED_FRACTION = 1e-4

# (R, S, C, 2) metres from each robot -> (R, S, C) the collision probability at ROLLOUT_TIMES.
# A single array is all from listed people.
RiskFunction = Callable[[Floats], Floats | ProbabilityParts]


def _make_manoeuvres() -> Floats:
    """Return (3, C) heading offsets in radians, fractions of full speed and durations in seconds.

    The first manoeuvre is none: the robot follows the path at full speed.
    """
    degrees = [0, 15, -15, 30, -30, 50, -50, 75, -75, 105, -105, 140, -140, 180]
    offsets = np.radians(degrees).tolist()
    controls = [(offset, 1.0) for offset in offsets[1:]]
    controls += [(offset, 0.5) for offset in offsets]
    controls += [(0.0, 0.25), (0.0, WAITING_SPEED_FRACTION)]
    manoeuvres = [(*control, duration) for duration in (0.8, 1.8, 3.2) for control in controls]
    return np.array([(0.0, 1.0, 0.0), *manoeuvres], np.float32).T


_HEADING_OFFSETS, _SPEED_FRACTIONS, _DURATIONS = _make_manoeuvres()


@dataclass(frozen=True)
class LocalPlannerSettings:
    """The example planner declares a ROS parameter for each field."""

    max_speed: float = define_setting(1.0, "Maximum speed, in m/s.", (0.01, 10.0))
    max_acceleration: float = define_setting(1.5, "Maximum acceleration, in m/s^2.", (0.1, 20.0))
    margin: float = define_setting(
        0.7, "Distance to keep from a person, centre to centre, in metres.", (0.01, 10.0)
    )
    collision_cost: float = define_setting(
        45.0,
        "Delay that is accepted to avoid an immediate violation of `margin`, in seconds.",
        (0.01, 1000.0),
    )
    standstill_weight: float = define_setting(
        1.0,
        "Fraction of `collision_cost` that applies while the robot stands still. Lower values "
        "make it slow down for a risk rather than evade it.",
        (0.0, 1.0),
    )
    undetected_cost: float = define_setting(
        10.0,
        "How much to slow down where an undetected person may be. The robot slows from a "
        "probability of about 0.6 / undetected_cost, and never stops for it.",
        (0.0, 1000.0),
    )
    robot_radius: float = define_setting(
        0.3, "Distance to keep from a wall, in metres.", (0.05, 3.0)
    )
    max_forecast_age: float = define_setting(
        DEFAULT_MAX_FORECAST_AGE,
        "The robot stops while the stamps of the forecast and the odometry differ by more, in "
        "seconds.",
        (0.1, 4.0),
    )

    def __post_init__(self) -> None:
        check_limits(self)


class _Rollouts(NamedTuple):
    initial_velocity: Floats  # (R, C, 2) m/s
    offsets: Floats  # (R, S, C, 2) metres from the robot
    speeds: Floats  # (R, S, C) m/s
    is_en_route: Bools  # (R, S, C) false after the goal has been reached
    travel_cost: Floats  # (R, C) seconds, with walls and without people


class _PathTracking(NamedTuple):
    direction: Floats  # (R, C, 2) unit vector towards the next waypoint
    speed: Floats  # (R, C) m/s from which the robot can stop at the goal
    goal_distance: Floats  # (R, C) the remaining path's cost, in metres
    wall_overlap: Floats  # (R, C or 1) metres
    wall_penalty: Floats  # (R, C or 1) extra cost for each metre


def select_velocity(
    robot_positions: Floats,
    base: Base,
    navigation: Navigation,
    risk_function: RiskFunction,
    settings: LocalPlannerSettings,
) -> Floats:
    """Return (R, 2) the initial velocity of each robot's cheapest rollout, in m/s.

    It is zero for a robot that has no path to its goal.

    Args:
        robot_positions: (R, 2) metres, fixed frame.
        base: The robots' current state, with a batch shape of (R, 1).
        navigation: The paths to the R goals.
        risk_function: The collision probability of rollouts.
        settings: Limits and costs.
    """
    rollouts = _simulate_rollouts(robot_positions, base, navigation, settings)
    discount = np.exp(-ROLLOUT_TIMES / RISK_DISCOUNT_TIME).astype(np.float32)
    speed_fractions = rollouts.speeds / settings.max_speed
    costs = rollouts.travel_cost
    probability = risk_function(rollouts.offsets)
    if isinstance(probability, ProbabilityParts):
        drag_factors = settings.undetected_cost * probability.undetected
        drag = np.minimum(drag_factors, MAX_DRAG_FACTOR) * speed_fractions**2
        costs = costs + PROGRESS_WEIGHTS @ (drag * rollouts.is_en_route)
        likely_occluded = np.maximum(probability.occluded - OCCLUDED_TOLERANCE, 0)
        probability = probability.listed + (1 - probability.listed) * likely_occluded
    risk = probability * rollouts.is_en_route * discount[:, None]
    risk *= settings.standstill_weight + (1 - settings.standstill_weight) * speed_fractions
    # The peak dominates, so that a brief collision with a runner costs as much as a slow one.
    exposure = EXPOSURE_WEIGHT * TIME_STEPS.astype(np.float32) @ risk
    costs = costs + settings.collision_cost * (risk.max(axis=1) + exposure)
    velocity = rollouts.initial_velocity[np.arange(len(costs)), costs.argmin(axis=1)]
    has_path = np.isfinite(costs.min(axis=1))
    return velocity * has_path[:, None]


def make_risk_function(
    forecast: Forecast,
    robot_position: Floats,
    age: float,
    margin: float,
    max_age: float = DEFAULT_MAX_FORECAST_AGE,
) -> RiskFunction:
    """Return the `risk_function` of `select_velocity` for one robot.

    Args:
        forecast: The people.
        robot_position: (2,) metres, in the forecast's frame.
        age: The time of `robot_position` minus `forecast.stamp`, in seconds.
        margin: Collision distance between centres, in metres.
        max_age: The largest accepted magnitude of `age`, in seconds.

    Raises:
        StaleForecast: The magnitude of `age` exceeds `max_age`.
    """
    check_forecast_age(age, max_age)

    def compute_risk(offsets: Floats) -> Floats | ProbabilityParts:
        positions = robot_position + offsets[0].swapaxes(0, 1)
        bounds = compute_point_bounds(positions.reshape(-1, 2)) + margin * np.array([-1, -1, 1, 1])
        model = CollisionModel.from_forecast(forecast, bounds)
        parts = model.compute_parts(positions, age + ROLLOUT_TIMES, margin)
        if forecast.unseen is None:
            return parts.listed.T[None]
        return ProbabilityParts(*(part.T[None] for part in parts))

    return compute_risk


def _simulate_rollouts(
    robot_positions: Floats, base: Base, navigation: Navigation, settings: LocalPlannerSettings
) -> _Rollouts:
    """Simulate every manoeuvre for the robots at `robot_positions` (R, 2)."""
    shape = (len(robot_positions), len(ROLLOUT_TIMES), len(_DURATIONS))
    offsets = np.moveaxis(np.empty((2, *shape), np.float32), 0, -1)  # laid out as by `stack_xy`
    speeds = np.empty(shape, np.float32)
    goal_distances = np.empty(shape, np.float32)
    wall_penalties = np.empty(shape, np.float32)

    offset: Floats = np.zeros((len(robot_positions), 1, 2), np.float32)
    tracking = _track_path(robot_positions, offset, navigation, settings)
    accepted_wall_overlap = np.maximum(tracking.wall_overlap, WALL_OVERLAP_TOLERANCE)
    cos = np.cos(_HEADING_OFFSETS)
    sin = np.sin(_HEADING_OFFSETS)
    manoeuvre_x = tracking.direction[..., 0] * cos - tracking.direction[..., 1] * sin
    manoeuvre_y = tracking.direction[..., 0] * sin + tracking.direction[..., 1] * cos
    initial_speed = tracking.speed * _SPEED_FRACTIONS
    initial_velocity = stack_xy(initial_speed * manoeuvre_x, initial_speed * manoeuvre_y)

    total_wall_overlap = np.zeros_like(initial_speed)
    for index, time_step in enumerate(TIME_STEPS.tolist()):
        is_manoeuvring = ROLLOUT_TIMES[index] - time_step / 2 < _DURATIONS
        speed = tracking.speed * np.where(is_manoeuvring, _SPEED_FRACTIONS, np.float32(1))
        # A manoeuvre that only slows down follows the path, so that it can take a tight corner.
        is_off_path = is_manoeuvring & (_HEADING_OFFSETS != 0)
        velocity = stack_xy(
            speed * np.where(is_off_path, manoeuvre_x, tracking.direction[..., 0]),
            speed * np.where(is_off_path, manoeuvre_y, tracking.direction[..., 1]),
        )
        base, displacement = base.advance(velocity, settings.max_acceleration, time_step)
        offset = offset + displacement if index else displacement
        offsets[:, index] = offset
        speeds[:, index] = np.hypot(displacement[..., 0], displacement[..., 1]) / time_step
        tracking = _track_path(robot_positions, offset, navigation, settings)
        goal_distances[:, index] = tracking.goal_distance
        wall_penalties[:, index] = tracking.wall_penalty
        # Only additional overlap counts, so that a robot that starts too close to a wall can leave.
        total_wall_overlap += np.maximum(tracking.wall_overlap - accepted_wall_overlap, 0)

    is_en_route = np.ones(shape, dtype=bool)
    is_en_route[:, 1:] = np.logical_and.accumulate(goal_distances[:, :-1] > GOAL_TOLERANCE, axis=1)
    remaining_distances = np.where(is_en_route, np.maximum(goal_distances - GOAL_TOLERANCE, 0), 0)
    # The mean over time instead of the final value, so that an earlier arrival costs less.
    time_weights = (TIME_STEPS / ROLLOUT_TIMES[-1] / settings.max_speed).astype(np.float32)
    travel_cost = time_weights @ remaining_distances + WALL_OVERLAP_COST * total_wall_overlap
    # The remaining cost falls faster close to a wall, so a rollout would otherwise cut corners.
    travel_cost += PROGRESS_WEIGHTS @ (wall_penalties * speeds * is_en_route) / settings.max_speed
    return _Rollouts(initial_velocity, offsets, speeds, is_en_route, travel_cost)


def _track_path(
    robot_positions: Floats, offsets: Floats, navigation: Navigation, settings: LocalPlannerSettings
) -> _PathTracking:
    """Return how to follow the path from `offsets` (R, C, 2), in metres from `robot_positions`."""
    path = navigation.query_path(robot_positions, offsets)
    squares = path.waypoint_offset * path.waypoint_offset
    waypoint_distance = np.sqrt(squares[..., 0] + squares[..., 1]) + 1e-6
    goal_distance = waypoint_distance + path.waypoint_cost
    # This brakes at half of max_acceleration, as a reserve for the long time steps.
    speed = np.minimum(np.sqrt(settings.max_acceleration * goal_distance), settings.max_speed)
    direction = path.waypoint_offset / waypoint_distance[..., None]
    return _PathTracking(direction, speed, goal_distance, path.wall_overlap, path.wall_penalty)
