"""THÖR's runs as pythor-tools stores them, with the map images of CLiFF-LHMP."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import FREE_CELL, OCCUPIED_CELL, UNKNOWN_CELL, OccupancyMap
from htp_ros.data.formats.map_yaml import write_map

from .files import MAP_RESOLUTION, TrackRow, find_file, write_track_csv

RUNS_BY_SPLIT = {  # as EXPERIMENT_RUN
    "train": "1_1 1_2 1_3 2_1 2_2 2_3 2_4",
    "val": "1_4 2_5",
    "test": "3_1 3_2 3_3 3_4",
}
PYTHOR_COMMIT = "b0ea686"  # Its other commits have the tracks at 2.5 Hz, or not at all.
FRAME_RATE = 10  # Hz
# Each row is the trailing mean of this many frames, so it describes the frame in their middle.
SMOOTHING_FRAME_COUNT = 5
MAX_INTERPOLATED_CURVATURE = 1e-6  # metres of second difference; real motion has far more

MAP_ORIGIN = (-11.0, -10.0, 0.0)  # where CLiFF-LHMP draws its maps
MAP_SIZE = (460, 470)  # columns and rows
MIN_FREE_BRIGHTNESS = 128  # of 255
WALL_THICKNESS = 3  # cells


def prepare_thor(source_directory: Path, output_directory: Path) -> None:
    """Write the runs and the map of each split under `output_directory`."""
    for split, runs in RUNS_BY_SPLIT.items():
        for experiment, run in (name.split("_") for name in runs.split()):
            path = find_file(source_directory, f"EXP{experiment}_RUN_{run}_sub_trajs.pkl")
            rows = _read_run(path)
            write_track_csv(rows, output_directory / split / f"exp{experiment}_run{run}.csv")
        image_name = "thor3.png" if split == "test" else "thor1.png"
        occupancy_map = read_floor_plan(find_file(source_directory, image_name))
        write_map(occupancy_map, output_directory / split / "map.yaml")


def _read_run(path: Path) -> Iterator[TrackRow]:
    """Yield the rows of `path`, a pickled list of data frames with 5 s of one person each."""
    import pandas  # Only THÖR needs it.

    for segment in pandas.read_pickle(path):
        period = np.median(np.diff(segment["Time"]))
        if abs(period - 1 / FRAME_RATE) > 0.02:
            raise InputError(
                f"{path} has a row every {period:.1f} s; check out commit {PYTHOR_COMMIT}"
            )
        person_id = str(segment["Person_ID"].iloc[0])
        positions = segment[["X", "Y"]].to_numpy() / 1000  # from millimetres
        yield from select_measured_rows(person_id, segment["Frame"].to_numpy(), positions)


def select_measured_rows(person_id: str, frames: Floats, positions: Floats) -> Iterator[TrackRow]:
    """Yield one segment's rows without the straight lines with which pythor-tools fills gaps.

    Args:
        person_id: The id for the rows.
        frames: (N,) consecutive frame numbers. A run's first frame is 1.
        positions: (N, 2) metres, after the trailing mean.
    """
    stamps = (frames - 1 - SMOOTHING_FRAME_COUNT // 2) / FRAME_RATE
    curvatures = compute_norm(np.diff(positions, 2, axis=0))
    is_linear = np.pad(curvatures < MAX_INTERPOLATED_CURVATURE, 1)
    # The trailing mean mixes interpolated frames into the rows on both sides of a line.
    is_measured = ~binary_dilation(is_linear, iterations=SMOOTHING_FRAME_COUNT - 1)
    for stamp, (x, y) in zip(stamps[is_measured], positions[is_measured], strict=True):
        yield stamp, person_id, x, y


def read_floor_plan(image_path: Path) -> OccupancyMap:
    """Return the map for an image that is white on the floor and black everywhere else.

    As in a SLAM map, only the cells beside the floor are walls, and those behind them are unknown.
    """
    with Image.open(image_path) as image:
        brightness = np.array(image.convert("L").resize(MAP_SIZE, Image.BOX))
    is_free = brightness[::-1] >= MIN_FREE_BRIGHTNESS
    cells = np.full(is_free.shape, UNKNOWN_CELL, np.int8)
    cells[binary_dilation(is_free, iterations=WALL_THICKNESS)] = OCCUPIED_CELL
    cells[is_free] = FREE_CELL
    return OccupancyMap.from_cells(cells, MAP_RESOLUTION, MAP_ORIGIN)
