"""Finding the files of a ROS 2 bag, with or without its metadata.yaml."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import yaml

METADATA_FILE_NAME = "metadata.yaml"
STORAGE_SUFFIXES = (".db3", ".mcap", ".zstd")
MAX_METADATA_SIZE = 2**24  # bytes

_SQLITE_SIDECAR_SUFFIXES = (".db3-wal", ".db3-shm", ".db3-journal")
_DATE_PATTERN = r"_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"
# How the recorder names a split file: INDEX_NAME_DATE from Lyrical on, and NAME_INDEX before. The
# second pattern also matches the first form, taking the date's seconds for the index.
_SPLIT_NAME_WITH_DATE = re.compile(rf"(?P<index>\d+)_(?P<bag_name>.*){_DATE_PATTERN}")
_SPLIT_NAME_WITHOUT_DATE = re.compile(r"(?P<bag_name>.*)_(?P<index>\d+)")
_STORAGE_FILE_NAME = re.compile(r"(?P<stem>.*)\.(?:db3|mcap)(?:\.zstd)?")


class _SplitFile(NamedTuple):
    """A storage file whose name has the form that the recorder gives to split files."""

    path: Path
    stem: str  # the name without any suffix
    bag_name: str
    split_index: int
    has_date: bool


def find_bag(path: Path) -> Path | None:
    """Return the bag that `path` is or belongs to: a directory, a single storage file, or None."""
    if path.is_dir():
        return path if _read_metadata(path) or _find_split_files(path) else None
    is_metadata = path.name == METADATA_FILE_NAME
    if not is_metadata and path.suffix not in STORAGE_SUFFIXES:
        return None
    if metadata := _read_metadata(path.parent):
        if is_metadata or path.name.encode() in metadata:
            return path.parent
    else:
        split_names = [split_path.name for split_path in _find_split_files(path.parent)]
        if len(split_names) > 1 and path.name in split_names:
            return path.parent
    return None if is_metadata else path


def list_bag_files(bag_path: Path) -> list[Path]:
    """Return every file that reading the directory `bag_path` may open; none for any other path."""
    entries = sorted(bag_path.iterdir()) if bag_path.is_dir() else []
    suffixes = STORAGE_SUFFIXES + _SQLITE_SIDECAR_SUFFIXES
    return [path for path in entries if path.name == METADATA_FILE_NAME or path.suffix in suffixes]


def list_storage_files(bag_path: Path) -> tuple[list[Path], int]:
    """Return the storage files of `bag_path` in order, and the message count in its metadata.

    A file that the metadata lists may be missing. Without usable metadata, the count is 0.
    """
    if not bag_path.is_dir():
        return [bag_path], 0
    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        metadata = yaml.load(_read_metadata(bag_path), loader)["rosbag2_bagfile_information"]
        names = dict.fromkeys(PurePosixPath(name).name for name in metadata["relative_file_paths"])
        paths = [bag_path / name for name in names]
        if any(path.is_file() for path in paths):
            return paths, int(metadata["message_count"])
    except (yaml.YAMLError, RecursionError, LookupError, TypeError, ValueError):
        pass  # The recorder writes it last, so a power cut may truncate it anywhere.
    if split_paths := _find_split_files(bag_path):
        return split_paths, 0
    paths = [path for path in list_bag_files(bag_path) if path.suffix in STORAGE_SUFFIXES]
    return sorted(paths, key=_get_split_index), 0


def count_missing_splits(paths: list[Path]) -> int:
    """Return how many split indices are skipped between the lowest and the highest of `paths`."""
    indices = {split.split_index for split in map(_parse_split_file, paths) if split}
    return max(indices) - min(indices) + 1 - len(indices) if indices else 0


def _parse_split_file(path: Path) -> _SplitFile | None:
    file_match = _STORAGE_FILE_NAME.fullmatch(path.name)
    if not file_match:
        return None
    stem = file_match["stem"]
    for pattern in (_SPLIT_NAME_WITH_DATE, _SPLIT_NAME_WITHOUT_DATE):
        if match := pattern.fullmatch(stem):
            has_date = pattern is _SPLIT_NAME_WITH_DATE
            return _SplitFile(path, stem, match["bag_name"], int(match["index"]), has_date)
    return None


def _get_split_index(path: Path) -> int:
    split = _parse_split_file(path)
    return split.split_index if split else 0


def _find_split_files(directory: Path) -> list[Path]:
    """Return the storage files of `directory` in order, if they are the splits of one bag.

    Numbered files may also be separate recordings, such as walk_1 and walk_2. They count as one bag
    if the directory has the bag's name, or holds nothing else and the numbering is the recorder's.
    """
    if not directory.is_dir():
        return []
    entries = [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]
    storage_paths = [path for path in entries if path.suffix in STORAGE_SUFFIXES]
    splits = [split for split in map(_parse_split_file, storage_paths) if split]
    if len(splits) != len(storage_paths) or len({split.bag_name for split in splits}) != 1:
        return []
    # Of a file and its compressed copy, the copy is the one that a power cut leaves incomplete.
    path_by_index = {split.split_index: split.path for split in reversed(splits)}
    has_dates = all(split.has_date for split in splits)
    if has_dates and len({split.stem for split in splits}) > len(path_by_index):
        return []  # An index occurs with two dates, so these are several recordings.

    directory_name = directory.resolve().name
    if has_dates:  # The recorder drops the date of the directory from the files' names.
        directory_name = re.sub(f"{_DATE_PATTERN}$", "", directory_name)
    # A recorder that limits the number of files deletes the first ones.
    has_recorder_numbering = has_dates or 0 in path_by_index
    has_only_bag_files = set(entries) <= set(list_bag_files(directory))
    if directory_name == splits[0].bag_name or (has_recorder_numbering and has_only_bag_files):
        return [path_by_index[index] for index in sorted(path_by_index)]
    return []


def _read_metadata(directory: Path) -> bytes:
    """Return the content of the bag metadata in `directory`; empty if there is none."""
    path = directory / METADATA_FILE_NAME
    if not path.is_file() or path.stat().st_size > MAX_METADATA_SIZE:
        return b""
    content = path.read_bytes()
    return content if b"rosbag2_bagfile_information" in content else b""
