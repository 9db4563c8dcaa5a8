"""The shipped network's collision probability at a T-junction, against what scripted walkers do."""

import numpy as np

from htp_ros.forecast import Forecaster
from htp_ros.planning import collision_probability

SPEED = 1.3  # m/s
TURN_RADIUS = 1.0  # metres
LATERAL_STD = 0.25  # metres between the walkers' lanes
STEP = 0.4  # seconds
WALKER_COUNT = 24
SCORED_WALKER_COUNT = 8  # the last ones
QUERY_STEP_INDEX = 8  # at which a walker is 2.8 m before the junction's centre
QUERY_TIME = 3.2  # seconds ahead; the walker is then about 2 m into an arm


def get_walker_position(time, side, offset):
    """Return (2,) metres for a walker who goes up x = 0 and turns to `side` along y = 0."""
    distance = SPEED * time - 7.0 + TURN_RADIUS  # past the start of the turn
    angle = np.clip(distance / TURN_RADIUS, 0, np.pi / 2)
    x = TURN_RADIUS * (1 - np.cos(angle)) + max(distance - TURN_RADIUS * np.pi / 2, 0)
    y = TURN_RADIUS * (np.sin(angle) - 1) + min(distance, 0)
    return np.array([side * x, y]) + offset


def test_peak_in_each_arm_is_at_least_half_of_the_observed(make_map):
    junction = make_map(
        (-10, 1.2, 10, 1.3),
        (-10, -1.3, -1.2, -1.2),
        (1.2, -1.3, 10, -1.2),
        (-1.3, -10, -1.2, -1.2),
        (1.2, -10, 1.3, -1.2),
    )
    forecaster = Forecaster.load(device="cpu")
    forecaster.set_map(junction.cells, junction.resolution, junction.origin)
    arm = np.mgrid[1.2:5:0.1, -1:1:0.1].reshape(2, -1).T
    points = np.concatenate([arm, arm * (-1, 1)])
    offsets = np.random.default_rng(0).normal(0, LATERAL_STD, (WALKER_COUNT, 2))
    stated = []
    observed = []
    for index, offset in enumerate(offsets):
        side = (-1) ** index
        for step_index in range(28):
            time = STEP * step_index
            position = get_walker_position(time, side, offset)
            forecaster.observe_tracks(10 + 14 * index + time, [str(index)], [position])
            forecast = forecaster.predict()
            if step_index == QUERY_STEP_INDEX and index >= WALKER_COUNT - SCORED_WALKER_COUNT:
                stated.append(collision_probability(forecast, points[:, None], [QUERY_TIME]))
        future_position = get_walker_position(STEP * QUERY_STEP_INDEX + QUERY_TIME, side, offset)
        observed.append(np.linalg.norm(points - future_position, axis=1) < 0.6)

    stated_peaks = np.mean(stated, axis=0).reshape(2, -1).max(axis=1)
    observed_peaks = np.mean(observed, axis=0).reshape(2, -1).max(axis=1)
    assert (stated_peaks >= observed_peaks / 2).all()
    assert stated_peaks.min() >= 0.8 * stated_peaks.max()
