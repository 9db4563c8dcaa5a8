"""Forschungszentrum Jülich's corridor experiments, from OpenTraj (HERMES) and PedPy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OCCUPIED_CELL, OccupancyMap
from htp_ros.data.formats.map_yaml import write_map

from .files import MAP_RESOLUTION, TrackRow, find_file, write_track_csv

Rectangle = tuple[float, float, float, float]  # min x, min y, max x and max y in metres

# The width in metres and the runs of each straight corridor, by its output directory.
STRAIGHT_CORRIDORS = {
    "oneway_180/train": (1.8, "uo-050-180-180 uo-060-180-180 uo-070-180-180"),
    "oneway_240/train": (2.4, "uo-065-240-240 uo-080-240-240 uo-095-240-240"),
    "oneway_300/test": (3.0, "uo-080-300-300 uo-100-300-300"),
    "twoway_300/val": (3.0, "boa-300-050-070 boa-300-frei bot-300-050-050"),
    "twoway_360/train": (3.6, "bo-360-050-050 bo-360-075-075 bot-360-050-050 bot-360-075-075"),
}
# The corner's arms are 3 m wide, and run along +x and +y. Its inner vertex is the origin.
CORNER_WALLS = [
    (-3.1, -3.1, -3.0, 7.05),
    (-3.1, -3.1, 7.0, -3.0),
    (0.0, 0.0, 0.1, 7.05),
    (0.0, 0.0, 7.0, 0.1),
]
MAP_HALF_WIDTH = 14.0  # metres; each map is a square centred on the origin
FRAME_RATE = 16  # Hz
FRAME_STRIDE = 2  # The output is at 8 Hz.


def prepare_corridors(source_directory: Path, output_directory: Path) -> None:
    """Write the runs and the map of each layout under `output_directory`."""
    for relative_path, (width, runs) in STRAIGHT_CORRIDORS.items():
        for run in runs.split():
            path = find_file(source_directory, f"HERMES/*/{run}.txt")
            rows = _read_run(path, metres_per_unit=0.01)
            write_track_csv(rows, output_directory / relative_path / f"{run}.csv")
        # The corridor is 8 m long, and runs along y between x = 0 and x = width, to within a cell.
        walls = [(-0.15, -4.0, -0.05, 4.05), (width - 0.05, -4.0, width + 0.05, 4.05)]
        write_map(_draw_walls(walls), output_directory / relative_path / "map.yaml")

    corner_path = find_file(source_directory, "reference_tests/data/corner/traj.txt")
    corner_directory = output_directory / "corner/train"
    write_track_csv(_read_run(corner_path, metres_per_unit=1.0), corner_directory / "eo-300.csv")
    write_map(_draw_walls(CORNER_WALLS), corner_directory / "map.yaml")


def _read_run(path: Path, metres_per_unit: float) -> Iterator[TrackRow]:
    """Yield the subsampled rows of the table `path` (id, frame, x, y, z), with time from 0."""
    try:
        table = np.loadtxt(path, usecols=range(4), ndmin=2)
        table = table[table[:, 1] % FRAME_STRIDE == 0]
        first_frame = table[:, 1].min()
    except (ValueError, IndexError) as error:
        raise InputError(f"{path} is not a table of id, frame, x and y: {error}") from error
    for person_id, frame, x, y in table:
        stamp = (frame - first_frame) / FRAME_RATE
        yield stamp, str(int(person_id)), x * metres_per_unit, y * metres_per_unit


def _draw_walls(walls: list[Rectangle]) -> OccupancyMap:
    """Return a map that is free except for `walls`."""
    cell_count = round(2 * MAP_HALF_WIDTH / MAP_RESOLUTION)
    cells = np.zeros((cell_count, cell_count), np.int8)
    cell_bounds = np.rint((np.array(walls) + MAP_HALF_WIDTH) / MAP_RESOLUTION).astype(int)
    for start_column, start_row, end_column, end_row in cell_bounds:
        cells[start_row:end_row, start_column:end_column] = OCCUPIED_CELL
    return OccupancyMap.from_cells(cells, MAP_RESOLUTION, (-MAP_HALF_WIDTH, -MAP_HALF_WIDTH, 0.0))
