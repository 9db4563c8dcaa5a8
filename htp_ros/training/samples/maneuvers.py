"""Generated people in open space who keep going, turn, stop or set off, and then continue so.

Recordings have few runners, and on a small floor a person who turns or stops soon turns back.
"""

import numpy as np

from htp_ros.core.arrays import Bools, Floats, to_points
from htp_ros.data.track_rows import TrackRows

_SAMPLE_PERIOD = 0.2  # seconds
_GROUP_DURATION = 14.0  # seconds
_GROUP_SIZE = 4  # people
_GROUP_DISTANCE = 200  # metres between groups, so that none is near another's routes
_MANEUVER_TIME = 4.0  # seconds after a group's start
_STEADY_DELAY = 4.0  # seconds after the maneuver begins, from which a history no longer shows it
_KEEP_GOING, _TURN, _STOP, _SET_OFF = range(4)
_MANEUVER_PROBABILITIES = (0.24, 0.46, 0.24, 0.06)


def compute_maneuver_weights(stamps: Floats) -> Floats:
    """Return a sampling weight for each of `stamps`: highest just after the maneuver begins."""
    elapsed = stamps % _GROUP_DURATION - _MANEUVER_TIME
    return np.select([elapsed < 0.3, elapsed < 2, elapsed < _STEADY_DELAY], [0.04, 1.0, 0.5], 0.15)


def mark_steady_stamps(stamps: Floats) -> Bools:
    """Return true for the `stamps` whose whole history and future have constant velocities."""
    return stamps % _GROUP_DURATION >= _MANEUVER_TIME + _STEADY_DELAY


def generate_maneuvers(group_count: int, rng: np.random.Generator) -> TrackRows:
    """Generate the tracks of `group_count` groups, one after the other, each in its own area."""
    times = np.arange(0, _GROUP_DURATION, _SAMPLE_PERIOD)
    paths_by_group = []
    for group in range(group_count):
        # (frames, people) complex numbers x + iy.
        paths = np.cumsum(_sample_velocities(times, rng), axis=0) * _SAMPLE_PERIOD
        midpoints = _GROUP_DISTANCE * group + [1, 1j] @ rng.normal(0, 12, (2, _GROUP_SIZE))
        paths_by_group.append((paths + midpoints - paths[len(times) // 2]).T)
    people = np.arange(group_count * _GROUP_SIZE)
    stamps = people[:, None] // _GROUP_SIZE * _GROUP_DURATION + times
    positions = to_points(np.concatenate(paths_by_group).ravel())
    return TrackRows(people.repeat(len(times)), stamps.ravel(), positions, _SAMPLE_PERIOD)


def _sample_velocities(times: Floats, rng: np.random.Generator) -> np.ndarray:
    """Return (frames, people) complex velocities in m/s of one group, at `times` in seconds."""
    maneuver = rng.choice(4, _GROUP_SIZE, p=_MANEUVER_PROBABILITIES)
    # Those who keep going stand, creep, walk or run. The others walk.
    constant_speed = np.exp(rng.uniform(np.log(0.2), np.log(7.0), _GROUP_SIZE))
    constant_speed *= rng.random(_GROUP_SIZE) > 0.15
    speed = np.where(maneuver == _KEEP_GOING, constant_speed, rng.uniform(0.5, 1.9, _GROUP_SIZE))

    start_time = _MANEUVER_TIME + rng.uniform(-0.2, 0.2, _GROUP_SIZE)
    duration = np.maximum(rng.uniform(-0.6, 0.9, _GROUP_SIZE), 0.01)  # 40% are abrupt
    progress = np.clip((times[:, None] - start_time) / duration, 0, 1)
    # Clipping makes a quarter of the turns reversals, where the mean velocity passes through 0.
    turn_angle = (maneuver == _TURN) * rng.uniform(-4.2, 4.2, _GROUP_SIZE).clip(-np.pi, np.pi)
    heading = turn_angle * progress + rng.uniform(0, 2 * np.pi, _GROUP_SIZE)
    speed_factor = np.select([maneuver == _STOP, maneuver == _SET_OFF], [1 - progress, progress], 1)
    return speed * speed_factor * np.exp(1j * heading)
