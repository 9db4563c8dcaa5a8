"""Occupancy grids of real buildings, from the Radish laser logs in acschaefer/ple."""

import gzip
import zlib
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_closing, binary_opening

from htp_ros.core.arrays import Floats, make_unit_vectors
from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import FREE_CELL, OCCUPIED_CELL, UNKNOWN_CELL, OccupancyMap
from htp_ros.data.formats.map_yaml import write_map

from .files import MAP_RESOLUTION, find_file

MAP_NAMES = ("aces", "csail", "edmonton", "fhw", "freiburg-079", "intel")
MAX_RANGE = 15.0  # metres; a longer beam is ignored
MAP_MARGIN = 1.0  # metres around the returns
MIN_HIT_FRACTION = 0.25  # A cell is occupied if more of the beams that reach it end in it.


def prepare_slam_maps(source_directory: Path, output_directory: Path) -> None:
    """Write one map for each of MAP_NAMES under `output_directory`."""
    for name in MAP_NAMES:
        ranges, poses = _read_scans(find_file(source_directory, f"{name}-corrected.log.gz"))
        (output_directory / name).mkdir(parents=True)
        write_map(_build_map(ranges, poses), output_directory / name / "map.yaml")


def _read_scans(path: Path) -> tuple[Floats, Floats]:
    """Return the (S, B) ranges in metres and the (S, 3) poses of the Carmen log `path`.

    A scan is the line `FLASER B range_1 ... range_B x y yaw ...`.
    """
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            scans = [line.split() for line in file if line.startswith("FLASER ")]
        table = np.array([fields[2 : int(fields[1]) + 5] for fields in scans], float)
        return table[:, :-3], table[:, -3:]
    except (ValueError, IndexError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a Carmen log with FLASER scans: {error}") from error


def _build_map(ranges: Floats, poses: Floats) -> OccupancyMap:
    """Return the map of 180-degree scans with (S, B) `ranges` from (S, 3) `poses`."""
    beam_count = ranges.shape[1]
    # A log with an even beam count omits the beam at +90 degrees.
    bearings = np.linspace(-np.pi / 2, np.pi / 2, beam_count, endpoint=beam_count % 2 == 1)
    has_return = ranges < MAX_RANGE
    lengths = ranges[has_return]
    directions = make_unit_vectors(poses[:, 2:] + bearings)[has_return]
    end_points = poses[np.nonzero(has_return)[0], :2] + lengths[:, None] * directions
    origin = np.floor(end_points.min(axis=0) - MAP_MARGIN)
    width, height = ((end_points.max(axis=0) + MAP_MARGIN - origin) / MAP_RESOLUTION).astype(int)

    def add_points(counts: Floats, points: Floats) -> None:
        columns, rows = ((points - origin) / MAP_RESOLUTION).astype(int).T
        np.add.at(counts, (rows, columns), 1)

    hit_counts = np.zeros((height, width))
    add_points(hit_counts, end_points)
    pass_counts = np.zeros((height, width))
    for distance in np.arange(MAP_RESOLUTION, MAX_RANGE, MAP_RESOLUTION):
        is_longer = lengths > distance
        add_points(pass_counts, end_points[is_longer] - distance * directions[is_longer])

    # Closing fills the gaps between adjacent beams, and opening removes isolated beams.
    is_free = binary_opening(binary_closing(pass_counts > 0), iterations=2)
    cells = np.where(is_free, FREE_CELL, UNKNOWN_CELL)
    cells[hit_counts > MIN_HIT_FRACTION * (hit_counts + pass_counts)] = OCCUPIED_CELL
    return OccupancyMap.from_cells(cells, MAP_RESOLUTION, (*origin, 0.0))
