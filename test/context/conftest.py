"""A forecaster with scripted walkers, and maps of floors that have the same outer walls."""

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.surroundings import RAY_ANGLES, ROUTE_PAST
from htp_ros.forecast import Forecaster, Settings

FORWARD_RAY = np.abs(RAY_ANGLES).argmin()
EMPTY_DURATION = 8.0  # s after a walk; enough for its last segment to be learned


def get_corner_positions(elapsed):
    """Walk east along y = 0 at 1 m/s from (-3, 0) to (3, 0), and then north."""
    return np.array([[min(elapsed - 3, 3), max(elapsed - 6, 0)]])


class ObservingForecaster(Forecaster):
    """A forecaster with methods that feed it walkers and query its scene context."""

    def feed_walk(
        self, get_positions=get_corner_positions, duration=12.0, rate=10, start=None, pause=None
    ):
        """Feed the (N, 2) `get_positions(elapsed)` for `duration` s, then `pause` s of no one.

        The first stamp is `start`; by default the next one, or 100.
        """
        if start is None:
            start = 100.0 if self.newest_stamp is None else self.newest_stamp + 1 / rate
        pause = EMPTY_DURATION if pause is None else pause
        for index in range(round((duration + pause) * rate)):
            is_walking = index < duration * rate
            positions = get_positions(index / rate) if is_walking else np.empty((0, 2))
            ids = [f"{start}/{row}" for row in range(len(positions))]
            self.observe_tracks(start + index / rate, ids, positions)

    def feed_lane(self, y, **options):
        """Feed one person who walks from x = 1 to x = 7 at this `y`."""
        self.feed_walk(lambda elapsed: np.array([[1 + elapsed, y]]), 6.0, rate=5, **options)

    def get_lanes(self):
        """Return the set of y of all learned routes, rounded to 0.1 m."""
        return set(self.route_segments()[..., 1].round(1).ravel().tolist())

    def get_surroundings(self, stamp=None):
        """Return what a model is given at `stamp`; by default, after one more message."""
        if stamp is None:
            stamp = (self.newest_stamp or 0) + 0.1
            self.observe_tracks(stamp, ["distant"], [[500.0, 500.0]])
        return self.predict(stamp).window.surroundings

    def get_route_end(self, position=(0.0, 0.0), velocity=(1.0, 0.0)):
        """Return the end of the nearest route, relative to `position`; None if there is none."""
        routes = self.get_surroundings().routes(np.array([position]), np.array([velocity]))
        points = routes.points[0, routes.known[0] > 0]
        if not len(points):
            return None
        return points[np.linalg.norm(points[:, ROUTE_PAST], axis=1).argmin(), -1]

    def get_wall_distance(self, position=(1.0, 0.0), heading=0.0):
        """Return the metres from `position` to the first wall along `heading`."""
        rays = self.get_surroundings().rays(np.array([position]), np.array([heading]))
        return rays[0, FORWARD_RAY]


@pytest.fixture
def make_forecaster():
    """`make_forecaster(model=None, **settings)` returns an `ObservingForecaster`."""

    def make(model=None, **settings):
        return ObservingForecaster(model or ConstantVelocity(), Settings(**settings))

    return make


@pytest.fixture
def forecaster(make_forecaster):
    return make_forecaster()


@pytest.fixture
def make_room():
    """`make_room()` returns `set_map`'s arguments: a wall across x = 4, and two along x."""

    def make(wall_column=80, row_count=200):
        cells = np.zeros((row_count, 200), dtype=np.int8)
        cells[:, wall_column] = 100
        cells[2, : wall_column + 1] = 100
        cells[-3, wall_column:] = 100
        return cells, 0.05, (0.0, -5.0, 0.0)

    return make


@pytest.fixture
def make_floor():
    """`make_floor(*partition_xs)` returns `set_map`'s arguments for a floor of 30 by 12 m.

    Each partition is a wall of 6 m that starts at y = 0. Floors differ only in their partitions.
    """

    def make(*partition_xs):
        cells = np.full((120, 300), 100, dtype=np.int8)
        cells[2:-2, 2:-2] = 0
        for x in partition_xs:
            cells[:60, round(10 * x) + np.arange(2)] = 100
        return cells, 0.1, (0.0, 0.0, 0.0)

    return make


@pytest.fixture
def route_path(tmp_path):
    return tmp_path / "routes"
