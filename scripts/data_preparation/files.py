"""Locating the files of a download, and writing track tables."""

from collections.abc import Iterable
from pathlib import Path

from htp_ros.core.errors import InputError

TrackRow = tuple[float, str, float, float]  # seconds, id, and x and y in metres

MAP_RESOLUTION = 0.05  # metres per cell


def find_files(directory: Path, pattern: str) -> list[Path]:
    """Return the sorted matches of the glob `pattern` at any depth of `directory`; at least one."""
    paths = sorted(directory.rglob(pattern))
    if not paths:
        raise InputError(f"{directory} holds no {pattern}")
    return paths


def find_file(directory: Path, pattern: str) -> Path:
    """Return the first match of the glob `pattern` at any depth of `directory`."""
    return find_files(directory, pattern)[0]


def write_track_csv(rows: Iterable[TrackRow], path: Path) -> None:
    """Write `rows` to `path` in time order, rounded to milliseconds and millimetres."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (f"{time:.3f},{person_id},{x:.3f},{y:.3f}\n" for time, person_id, x, y in sorted(rows))
    path.write_text("time,id,x,y\n" + "".join(lines), "utf-8")
