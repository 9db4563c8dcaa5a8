"""NavWareSet, from its repositories NavWareSet-Quant and NavWareSet-Tutorials."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_closing

from htp_ros.core.arrays import Floats
from htp_ros.core.geometry import transform_points
from htp_ros.core.occupancy_map import OCCUPIED_CELL, OccupancyMap
from htp_ros.data.formats.map_yaml import write_map

from .files import MAP_RESOLUTION, TrackRow, find_file, find_files, write_track_csv

SCENES_BY_SPLIT = {
    "train": "3 6 8 12 15 16 19 20 22 23 27 28 31 32 35 36 38 39 43 46 47 51 52",
    "val": "2 10 26 34 42",
    "test": "1 5 9 13 17 21 25 29 41 45 49",
}
# The scenes of one day are rotated relative to the others, and so to the map.
ROTATED_SCENES = {*range(15, 27), 41, 42, 43, 45, 47, 49, 51}
ROTATION_ANGLE = np.radians(6.5)


def prepare_navware(source_directory: Path, output_directory: Path) -> None:
    """Convert NavWareSet's selected tracks, with a map from the lidar points of one scene."""
    points_path = find_file(source_directory, "13_occupancy_xy_points.json")
    wall_points = [(point["x"], point["y"]) for point in json.loads(points_path.read_bytes())]
    occupancy_map = _rasterize_walls(np.array(wall_points))
    for split, scenes in SCENES_BY_SPLIT.items():
        for scene in map(int, scenes.split()):
            rows = _read_scene(source_directory, scene)
            write_track_csv(rows, output_directory / split / f"scene{scene:02}.csv")
        write_map(occupancy_map, output_directory / split / "map.yaml")


def _read_scene(source_directory: Path, scene: int) -> Iterator[TrackRow]:
    """Yield the rows of all files of `scene`, in the map's frame and with time starting at 0."""
    position_by_key = {}  # by stamp in nanoseconds and id
    # NavWareSet-Tutorials has other tracks under the same names, outside selected_tracks.
    for path in find_files(source_directory, f"selected_tracks/*/track_scene{scene}_*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                for person_id, position in _parse_positions(row).items():
                    position_by_key[int(row["timestamp"]), person_id] = position
    start_stamp = min(stamp for stamp, _ in position_by_key)
    rotation = ROTATION_ANGLE if scene in ROTATED_SCENES else 0.0
    positions = transform_points(np.array(list(position_by_key.values())), (0.0, 0.0, rotation))
    for (stamp, person_id), (x, y) in zip(position_by_key, positions, strict=True):
        yield (stamp - start_stamp) / 1e9, person_id, x, y


def _parse_positions(row: dict[str, str]) -> dict[str, tuple[float, float]]:
    """Return the positions in `row` by id: the robot, and one person or up to five."""
    if "column" in row:
        columns_by_id = {row["column"]: ("x", "y")}
    else:
        columns_by_id = {str(number): (f"x{number}", f"y{number}") for number in range(1, 6)}
    columns_by_id["robot"] = ("robot_x", "robot_y")
    return {
        person_id: (float(row[x_column]), float(row[y_column]))
        for person_id, (x_column, y_column) in columns_by_id.items()
        if row.get(x_column) and row.get(y_column)
    }


def _rasterize_walls(points: Floats) -> OccupancyMap:
    """Return a map, with a margin of 1 m, in which the cells of the (N, 2) `points` are walls."""
    origin = np.floor(points.min(axis=0)) - 1
    columns, rows = ((points - origin) / MAP_RESOLUTION).astype(int).T
    margin = round(1 / MAP_RESOLUTION)
    has_point = np.zeros((rows.max() + margin, columns.max() + margin), bool)
    has_point[rows, columns] = True
    # Closing fills the small gaps between neighbouring lidar points.
    cells = OCCUPIED_CELL * binary_closing(has_point)
    return OccupancyMap.from_cells(cells, MAP_RESOLUTION, (*origin, 0.0))
