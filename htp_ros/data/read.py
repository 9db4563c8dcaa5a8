"""Reading any supported file or bag, or a directory of them."""

import importlib
import logging
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from tokenize import TokenError

from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Recording
from htp_ros.data.bags.layout import find_bag, list_bag_files
from htp_ros.data.checks import NotARecordingError
from htp_ros.data.formats.forecast_csv import format_csv_header
from htp_ros.data.options import ReadOptions

__all__ = ["ReadOptions", "find_inputs", "read_inputs", "read_recording", "read_recordings"]

MAP_FILE_NAME = "map.yaml"
# Each module of `formats` has `read_file(path, options)`. It is imported when first needed, so
# that a command loads only the libraries of the formats that it reads.
_READER_MODULE_BY_SUFFIX = {
    ".txt": "track_table",
    ".csv": "track_table",
    ".tsv": "track_table",
    ".json": "jta",
    ".npy": "jta",
    ".ndjson": "trajnet",
    ".npz": "mocap_npz",
    ".bvh": "bvh",
}
_SUPPORTED_SUFFIXES = ", ".join(_READER_MODULE_BY_SUFFIX)
_DEFAULT_OPTIONS = ReadOptions()
# What NumPy's parsers and zipfile raise for a corrupt file.
_CORRUPTION_ERRORS = (
    ValueError,
    EOFError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
)

log = logging.getLogger(__name__)
reader_log = logging.getLogger("htp_ros.reading")  # reports the clock, unit and map in use


@dataclass(frozen=True)
class Input:
    """One file or bag."""

    path: Path
    name: str  # the stem, or as much of the path as distinguishes it from the other inputs
    is_explicit: bool  # named by the user, as opposed to found in a directory
    load_map: Callable[[Path], OccupancyMap | None]  # cached, so a directory's map is read once

    def read(self, options: ReadOptions) -> list[Recording]:
        """Read the input with `options`.

        Returns:
            One recording, or `name.1`, `name.2`... for a bag that is split at jumps or floor
            changes. No recording for a file in a directory that is not one, such as a licence.
        """
        map_paths = [Path(options.map)] if options.map else _find_adjacent_maps(self.path)

        def load_map_file() -> OccupancyMap | None:
            return self.load_map(map_paths[0]) if map_paths and not options.no_map else None

        try:
            parts = _read_path(self.path, options, load_map_file)
        except NotARecordingError as error:
            if self.is_explicit:
                raise
            log.warning(f"skipped {error}")
            return []
        if len(parts) == 1:
            return [replace(parts[0], name=self.name)]
        return [replace(part, name=f"{self.name}.{number}") for number, part in enumerate(parts, 1)]


def find_inputs(paths: Sequence[Path]) -> list[Input]:
    """Return each file and bag that `paths` name or contain, once; a directory's in name order."""
    entry_by_resolved_path: dict[Path, tuple[Path, bool]] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist")
        bag_path = find_bag(path)
        is_explicit = bag_path is not None or not path.is_dir()
        input_paths = [bag_path or path] if is_explicit else list(_scan_directory(path))
        if not input_paths:
            raise InputError(f"{path} holds no bag and no {_SUPPORTED_SUFFIXES} file")
        for input_path in input_paths:
            entry_by_resolved_path.setdefault(input_path.resolve(), (input_path, is_explicit))

    entries = entry_by_resolved_path.values()
    names = _make_unique_names([Path(os.path.abspath(path)) for path, _ in entries])
    load_map = lru_cache(maxsize=1)(_try_read_map)
    return [
        Input(path, name, is_explicit, load_map)
        for (path, is_explicit), name in zip(entries, names, strict=True)
    ]


def list_input_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths`, and every file that reading them as recordings, maps or checkpoints opens."""
    existing_paths = [path for path in paths if path.exists()]
    files = list(existing_paths)
    for path in existing_paths:
        if path.is_dir() and (weight_files := list(path.glob("*.safetensors"))):
            files += [*weight_files, *path.glob("*.json"), *path.glob("*.onnx")]
        with suppress(InputError, OSError):  # The command reports it when it reads the path.
            for entry in find_inputs([path]):
                if entry.is_explicit or not _is_command_output(entry.path):
                    files.append(entry.path)
                    files += list_bag_files(entry.path)
                    files += _find_adjacent_maps(entry.path)
    files = list(dict.fromkeys(files))
    for yaml_path in [path for path in files if path.suffix.lower() in (".yaml", ".yml")]:
        from htp_ros.data.formats.map_yaml import find_map_images

        files += find_map_images(yaml_path)
    return files


def read_inputs(inputs: Sequence[Input], options: ReadOptions) -> Iterator[list[Recording]]:
    """Yield the recordings of each of `inputs` that has any, and log their clocks and units."""
    paths_by_description: dict[str, list[Path]] = {}
    for entry in inputs:
        if parts := entry.read(options):
            description = parts[0].unit_description
            if description not in paths_by_description:
                reader_log.info(f"{entry.path}: {description}")
            paths_by_description.setdefault(description, []).append(entry.path)
            yield parts
    for first_path, *other_paths in paths_by_description.values():
        if other_paths:
            reader_log.info(f"{len(other_paths)} more read like {first_path}")
    if inputs and not paths_by_description:
        directory = os.path.commonpath([entry.path.absolute().parent for entry in inputs])
        raise InputError(f"no recording in {directory}")


def read_recordings(
    paths: Sequence[Path], options: ReadOptions = _DEFAULT_OPTIONS
) -> Iterator[Recording]:
    """Yield the recordings in `paths`: files, bags or directories. One is in memory at a time."""
    for parts in read_inputs(find_inputs(paths), options):
        yield from parts


def read_recording(path: Path, options: ReadOptions = _DEFAULT_OPTIONS) -> Recording:
    """Return the only recording in the file or bag `path`."""
    recording, *other_recordings = islice(read_recordings([path], options), 2)
    if other_recordings:
        raise InputError(f"{path} holds several recordings; `htp convert` makes a bag of each")
    return recording


def _make_unique_names(paths: Sequence[Path]) -> list[str]:
    """Return a name for each absolute path: its stem, or if that is ambiguous a relative path."""
    names = [path.name if path.is_dir() else path.stem for path in paths]
    if len(set(names)) == len(names):
        return names
    common_directory = os.path.commonpath([path.parent for path in paths])
    for keep_suffix in (False, True):
        name_counts = Counter(names)
        for index, path in enumerate(paths):
            if name_counts[names[index]] > 1:
                relative_path = path.relative_to(common_directory)
                if not (keep_suffix or path.is_dir()):
                    relative_path = relative_path.with_suffix("")
                names[index] = relative_path.as_posix()
    return names


def _scan_directory(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the bags and supported files under `directory`. `ancestors` detects symlink cycles."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if bag_path := find_bag(path):
            yield bag_path
        elif path.is_dir():
            if path.resolve() not in ancestors:
                yield from _scan_directory(path, ancestors | {directory.resolve()})
        elif path.suffix.lower() in _READER_MODULE_BY_SUFFIX:
            yield path


def _is_command_output(path: Path) -> bool:
    """Return whether `path` is a JSON report, a checkpoint's config or a CSV of forecasts."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first_bytes = file.read(200)
    is_json_object = path.suffix == ".json" and first_bytes.startswith(b"{")
    return is_json_object or first_bytes.startswith(format_csv_header().strip().encode())


def _find_adjacent_maps(path: Path) -> list[Path]:
    """Return the map.yaml files inside the bag `path` and beside `path`, in that order."""
    if _READER_MODULE_BY_SUFFIX.get(path.suffix.lower()) == "jta" and path.is_file():
        return []  # A JTA clip's frame is fitted under its camera, so no map can share it.
    candidates = (path / MAP_FILE_NAME, Path(os.path.abspath(path)).parent / MAP_FILE_NAME)
    return [candidate for candidate in candidates if candidate.is_file()]


def _try_read_map(path: Path) -> OccupancyMap | None:
    """Return the map that the YAML file `path` describes, or log the error and return None."""
    from htp_ros.data.formats.map_yaml import read_map

    try:
        occupancy_map = read_map(path)
    except InputError as error:
        log.error(f"{error}; going on without this map")
        return None
    reader_log.info(f"{path}: taken as the map")
    return occupancy_map


def _read_path(
    path: Path, options: ReadOptions, load_map_file: Callable[[], OccupancyMap | None]
) -> list[Recording]:
    """Read the file or bag `path` with its format's reader. Every error names `path`."""
    if find_bag(path):
        from htp_ros.data.bags.reader import read_bag

        return read_bag(path, options, load_map_file)
    suffix = path.suffix.lower()
    if suffix == ".bag":
        raise InputError(f"{path} is a ROS 1 bag; convert it with rosbags-convert")
    if suffix not in _READER_MODULE_BY_SUFFIX:
        raise InputError(f"{path} is not a ROS 2 bag or a {_SUPPORTED_SUFFIXES} file")
    reader = importlib.import_module(f"htp_ros.data.formats.{_READER_MODULE_BY_SUFFIX[suffix]}")
    try:
        return [replace(reader.read_file(path, options), map=load_map_file())]
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
    except _CORRUPTION_ERRORS as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: is corrupt or truncated: {cause}") from error
