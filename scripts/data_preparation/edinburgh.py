"""Two days of the Edinburgh Informatics Forum, from OpenTraj."""

import re
from pathlib import Path

import numpy as np

from .files import TrackRow, find_file, write_track_csv

DAY_BY_SPLIT = {"train": "01Jul", "test": "01Aug"}
PIXEL_SIZE = 0.0247  # metres
IMAGE_HEIGHT = 480  # pixels
FRAME_RATE = 9  # Hz


def prepare_edinburgh(source_directory: Path, output_directory: Path) -> None:
    """Write each day's tracks under `output_directory`, converted from pixels to metres."""
    for split, day in DAY_BY_SPLIT.items():
        text = find_file(source_directory, f"tracks.{day}.txt").read_text("utf-8")
        rows: list[TrackRow] = []
        for person_id, track_text in re.findall(r"TRACK\.R(\d+)\s*=(.*)", text):
            samples = np.array(re.findall(r"[\d.]+", track_text), dtype=float).reshape(-1, 3)
            # Where a track lists a frame twice, the last sample is kept.
            pixel_by_frame = {frame: (pixel_x, pixel_y) for pixel_x, pixel_y, frame in samples}
            for frame, (pixel_x, pixel_y) in pixel_by_frame.items():
                x = pixel_x * PIXEL_SIZE
                y = (IMAGE_HEIGHT - pixel_y) * PIXEL_SIZE
                rows.append((frame / FRAME_RATE, person_id, x, y))
        write_track_csv(rows, output_directory / split / f"{day}.csv")
