"""Plausibility checks that reject a file whose numbers cannot be people in metres and seconds."""

from collections.abc import Sequence

import numpy as np

from htp_ros.core.arrays import Floats, Ints, compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.limits import MAX_COORDINATE
from htp_ros.core.skeleton.joints import JOINT_NAMES

MAX_HUMAN_SPEED = 10.0  # m/s; a sprinter
WALKING_SPEED_RANGE = (0.3, 4.0)  # m/s
MIN_SCENE_EXTENT = 0.05  # metres, for two people or more
MAX_CROWD_SPACING = 25.0  # metres between the closest two people of a crowd
STEP_DURATION = 0.4  # seconds; over a shorter interval, sensor noise inflates speeds
LEG_LENGTH_RANGE = (0.3, 1.4)  # metres, from a toddler's to well over any adult's

_MAX_DISTANCE_ROWS = 100  # people per instant whose distances are measured
_LEG_INDICES = [
    [JOINT_NAMES.index(f"{side}_{joint}") for joint in ("hip", "knee", "ankle")] for side in "rl"
]
_UNIT_ADVICE = "x and y must be metres on the ground; see --scale and --fps"
_SCALE_ADVICE = "pass --scale with the metres per unit: 0.01 for centimetres, or 1 for metres"


class NotARecordingError(InputError):
    """The file is not a recording at all, as opposed to a corrupt one."""


def check_coordinate_range(positions: Floats) -> None:
    """Raise InputError if x or y of the finite (M, 2 or 3) `positions` exceeds MAX_COORDINATE."""
    max_coordinate = np.abs(positions[:, :2]).max()
    if max_coordinate > MAX_COORDINATE:
        raise InputError(f"a coordinate of {max_coordinate:.3g} is too large: {_UNIT_ADVICE}")


def check_metric_tracks(
    stamps: Floats, person_indices: Ints, positions: Floats, period: float, is_unit_known: bool
) -> None:
    """Raise InputError if the tracks' speeds or distances are implausible in metres and seconds.

    Args:
        stamps: (M,) seconds. The rows are sorted by person and then by time.
        person_indices: (M,) whom each row belongs to.
        positions: (M, 2 or 3) positions; z is ignored.
        period: The usual time between a person's rows, in seconds.
        is_unit_known: Whether the file or the user stated the unit. If not, checks are stricter.
    """
    positions = positions[:, :2]
    has_several_people = person_indices[0] != person_indices[-1]
    extent = np.ptp(positions, axis=0).max()
    if has_several_people and extent < MIN_SCENE_EXTENT:
        raise InputError(f"all positions are within {extent:.2g} of each other: {_UNIT_ADVICE}")
    _check_typical_speed(stamps, person_indices, positions, period)
    if is_unit_known:
        return
    # If most people stand, only the few who walk show the unit, or else the spacing of the crowd.
    speeds = compute_walking_speeds(stamps, person_indices, positions, period)
    excessive_speeds = speeds[speeds > 2 * MAX_HUMAN_SPEED]
    walking_count = np.sum((speeds > WALKING_SPEED_RANGE[0]) & (speeds < WALKING_SPEED_RANGE[1]))
    if len(excessive_speeds) > 0.1 * walking_count:
        raise InputError(
            f"some people move at {np.median(excessive_speeds):.0f} units a second: {_SCALE_ADVICE}"
        )
    if walking_count < 0.05 * len(stamps):
        unique_stamps = np.unique(stamps)
        sampled_stamps = unique_stamps[:: len(unique_stamps) // 20 + 1]
        _check_crowd_spacing([positions[stamps == stamp] for stamp in sampled_stamps])


def check_metric_detections(stamps: Floats, detections: Sequence[Floats], period: float) -> None:
    """Raise InputError if detections without ids are implausible in metres and seconds.

    A detection's speed is estimated from the nearest detection STEP_DURATION later.

    Args:
        stamps: (F,) increasing seconds.
        detections: For each stamp, (N, 2 or 3) positions.
        period: The usual time between stamps, in seconds.
    """
    lag = min(max(round(STEP_DURATION / period), 1), len(stamps) - 1)
    sampled_indices = range(0, len(stamps) - lag, len(stamps) // 50 + 1)
    speeds = []
    for index in sampled_indices:
        distances = compute_distance_matrix(detections[index], detections[index + lag])
        speeds.append(distances.min(axis=1) / (stamps[index + lag] - stamps[index]))
    median_speed = np.median(np.concatenate(speeds))
    if median_speed > _get_speed_limit(lag * period):
        raise InputError(f"people move at {median_speed:.0f} units a second: {_SCALE_ADVICE}")
    _check_crowd_spacing([detections[index] for index in sampled_indices])


def compute_walking_speeds(
    stamps: Floats, person_indices: Ints, positions: Floats, period: float
) -> Floats:
    """Return the speed wherever someone takes three even, collinear steps, as noise seldom does.

    Args:
        stamps: (M,) seconds. The rows are sorted by person and then by time.
        person_indices: (M,) whom each row belongs to.
        positions: (M, 2) in any unit; the speeds are in that unit per second.
        period: The usual time between a person's rows, in seconds.
    """
    lag = max(round(STEP_DURATION / period), 1)
    rows = np.arange(len(stamps) - 3 * lag)[:, None] + lag * np.arange(4)  # (R, 4)
    is_same_person = person_indices[rows[:, 0]] == person_indices[rows[:, 3]]
    rows = rows[is_same_person & np.diff(stamps[rows]).all(axis=1)]
    with np.errstate(all="ignore"):
        velocities = np.diff(positions[rows], axis=1) / np.diff(stamps[rows])[..., None]
        step_speeds = compute_norm(velocities)
        net_speeds = compute_norm(velocities.mean(axis=1))
        is_collinear = net_speeds > 0.95 * step_speeds.mean(axis=1)
        is_even = step_speeds.min(axis=1) > 0.6 * net_speeds
    return net_speeds[is_collinear & is_even]


def compute_distance_matrix(positions: Floats, other_positions: Floats) -> Floats:
    """Return the ground distances from up to 100 of `positions` to all of `other_positions`."""
    return compute_norm(positions[:_MAX_DISTANCE_ROWS, None, :2] - other_positions[:, :2])


def estimate_leg_length(joints: Floats) -> float | None:
    """Return the median leg length of (M, 22, 3) `joints`, or None if no leg is complete."""
    sampled_legs = joints[:: len(joints) // 500 + 1, _LEG_INDICES]
    leg_lengths = compute_norm(np.diff(sampled_legs, axis=2)).sum(axis=-1)
    leg_lengths = leg_lengths[np.isfinite(leg_lengths)]
    return float(np.median(leg_lengths)) if len(leg_lengths) else None


def check_human_size(joints: Floats) -> None:
    """Raise InputError if the legs of (M, 22, 3) `joints` are outside LEG_LENGTH_RANGE."""
    leg_length = estimate_leg_length(joints)
    if leg_length is not None and not LEG_LENGTH_RANGE[0] <= leg_length <= LEG_LENGTH_RANGE[1]:
        raise InputError(f"legs are {leg_length:.3g} units long, so the joints cannot be in metres")


def _check_typical_speed(
    stamps: Floats, person_indices: Ints, positions: Floats, period: float
) -> None:
    """Check the upper quartile of the speeds, over about 1 s if the tracks are that long."""
    for lag in (max(round(1 / period), 1), 1):
        is_same_person = person_indices[lag:] == person_indices[:-lag]
        if not is_same_person.any():
            continue
        distances = compute_norm(positions[lag:] - positions[:-lag])[is_same_person]
        durations = (stamps[lag:] - stamps[:-lag])[is_same_person]
        speed = np.quantile(distances / durations, 0.75)
        if speed > _get_speed_limit(lag * period):
            raise InputError(
                f"people move at {speed:.0f} units a second: {_UNIT_ADVICE}, or pass --ignore-ids"
                " if the ids are list indices"
            )
        return


def _get_speed_limit(interval: float) -> float:
    """Return the highest plausible speed in m/s, with noise, measured over `interval` seconds."""
    return MAX_HUMAN_SPEED * max(STEP_DURATION / interval, 1)


def _check_crowd_spacing(crowds: Sequence[Floats]) -> None:
    """Check the median distance between the closest two people of the (N, 2 or 3) `crowds`."""
    # Column 0 of the sorted distances is each person's distance to themself.
    spacings = [
        np.sort(compute_distance_matrix(crowd, crowd), axis=1)[:, 1].min()
        for crowd in crowds
        if len(crowd) > 2
    ]
    if spacings and (spacing := np.median(spacings)) > MAX_CROWD_SPACING:
        raise InputError(
            f"no person walks, and the closest two are {spacing:.0f} units apart: {_SCALE_ADVICE}"
        )
