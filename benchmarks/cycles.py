"""Timing whole `Forecaster` cycles, observation and prediction, on a synthetic crowd indoors.

As a program, it is the worker process of speed.py, and times whichever htp_ros is on its path. So
it may use only names that release 421cdf1 has too.
"""

import gc
import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

import htp_ros.forecast
from htp_ros.core.arrays import turned
from htp_ros.core.skeleton.joints import PELVIS, REST_POSE
from htp_ros.core.skeleton.layouts import LAYOUTS
from htp_ros.forecast import Forecaster, Settings

SPARSE_DENSITY = 0.08  # people per square metre: 32 in 20 x 20 m
HIGH_DENSITY = 1.0  # 100 in 10 x 10 m

ROUTE_LEARNING_RATE = 2.5  # Hz: the frame rate while routes are learned, before any timing
ROUTE_LEARNING_FRAME_COUNT = 300  # two minutes
WARM_UP_DURATION = 9  # s at the sensor's rate, which fill the windows and the calibration
MAP_RESOLUTION = 0.05  # m
MAP_MARGIN = 3.0  # m from the crowd to the outer walls
START_STAMP = 1.8e9  # s since the epoch


class Crowd(NamedTuple):
    """The parameters of a synthetic crowd."""

    person_count: int
    layout: str | None = "jta22"  # of the skeletons; None for tracks alone
    rate: float = 10.0  # Hz
    density: float = SPARSE_DENSITY


class CycleTimer:
    """Feeds a forecaster people who walk in circles among pillars, at a constant density."""

    def __init__(self, forecaster: Forecaster, crowd: Crowd) -> None:
        """Give `forecaster` a map, and let it learn routes from `crowd`."""
        self.forecaster = forecaster
        self._crowd = crowd
        self._ids = [str(index) for index in range(crowd.person_count)]
        self._rng = np.random.default_rng(0)
        side_length = np.sqrt(crowd.person_count / crowd.density)
        self._circle_centers = self._rng.uniform(0, side_length, (crowd.person_count, 2))
        map_origin = (-MAP_MARGIN, -MAP_MARGIN, 0.0)
        forecaster.set_map(self._make_map_cells(side_length), MAP_RESOLUTION, map_origin)
        self._frames = self._generate_frames()
        for _ in range(ROUTE_LEARNING_FRAME_COUNT):
            stamp, positions, _ = next(self._frames)
            forecaster.observe_tracks(stamp, self._ids, positions)
        self.time_cycles(round(WARM_UP_DURATION * crowd.rate))

    def time_cycles(
        self, cycle_count: int, clock: Callable[[], float] = time.perf_counter
    ) -> list[float]:
        """Run `cycle_count` cycles, and return the duration of each in seconds on `clock`."""
        forecaster = self.forecaster
        layout = self._crowd.layout
        durations = []
        gc.freeze()  # as the node does
        for _ in range(cycle_count):
            stamp, positions, joints = next(self._frames)
            start_time = clock()
            forecaster.observe_tracks(stamp, self._ids, positions)
            if layout:
                forecaster.observe_skeletons(stamp, self._ids, joints, layout)
            forecast = forecaster.predict()
            durations.append(clock() - start_time)
        gc.unfreeze()
        assert not forecaster.status.rejected, forecaster.status.rejected
        assert forecast.visible_joint_fraction.all() == bool(layout)
        return durations

    def _make_map_cells(self, side_length: float) -> np.ndarray:
        """Return a walled square room, with pillars that are clear of every person's circle."""
        map_length = side_length + 2 * MAP_MARGIN
        wall_thickness = 4  # cells
        pillar_size = 10  # cells
        interior_size = round(map_length / MAP_RESOLUTION) - 2 * wall_thickness
        interior = np.zeros((interior_size, interior_size), np.int8)
        cells = np.pad(interior, wall_thickness, constant_values=100)
        for corner in self._rng.uniform(0, map_length, (self._crowd.person_count + 8, 2)):
            if np.linalg.norm(self._circle_centers + MAP_MARGIN - corner, axis=1).min() > 2:
                column, row = (corner / MAP_RESOLUTION).astype(int)
                cells[row : row + pillar_size, column : column + pillar_size] = 100
        return cells

    def _generate_frames(self) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        """Yield each frame's stamp, (N, 3) positions and (N, J, 3) joints."""
        person_count = self._crowd.person_count
        layout = LAYOUTS[self._crowd.layout or "jta22"]
        phase = self._rng.uniform(0, 2 * np.pi, person_count)
        angular_speed = self._rng.uniform(0.6, 1.4, person_count)  # rad/s, on a radius of 1 m
        for frame_index in count(-ROUTE_LEARNING_FRAME_COUNT):
            rate = self._crowd.rate if frame_index > 0 else ROUTE_LEARNING_RATE
            elapsed_time = frame_index / rate
            angle = phase + angular_speed * elapsed_time
            joints = REST_POSE + self._rng.normal(0, 0.02, (person_count, *REST_POSE.shape))
            joints = turned(joints, angle + np.pi / 2)
            positions = self._circle_centers + np.c_[np.cos(angle), np.sin(angle)]
            joints[..., :2] += positions[:, None]
            yield START_STAMP + elapsed_time, joints[:, PELVIS], layout.from_model(joints)


def main() -> None:
    """Answer each input line, a JSON list of a crowd's fields and a cycle count, with durations.

    The arguments are the name of a clock in `time`, and a checkpoint or the empty string.
    """
    clock_name, checkpoint = sys.argv[1:]
    settings = Settings(threads=1)
    model = Forecaster.load(checkpoint or None, "cpu", settings).model
    print(json.dumps(htp_ros.forecast.__file__), flush=True)
    current_crowd = None
    for *crowd_fields, cycle_count in map(json.loads, sys.stdin):
        if Crowd(*crowd_fields) != current_crowd:
            current_crowd = Crowd(*crowd_fields)
            timer = CycleTimer(Forecaster(model, settings), current_crowd)
        print(json.dumps(timer.time_cycles(cycle_count, getattr(time, clock_name))), flush=True)


if __name__ == "__main__":
    main()
