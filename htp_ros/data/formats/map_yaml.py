"""Maps in map_server's format: a YAML file and the image that it names."""

import os
import reprlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray
from PIL import Image

from htp_ros.core.errors import InputError
from htp_ros.core.io.yaml_file import read_yaml
from htp_ros.core.occupancy_map import (
    FREE_CELL,
    MAX_CELLS,
    OCCUPIED_CELL,
    UNKNOWN_CELL,
    OccupancyMap,
)

# With these thresholds, the grey that map_saver writes for unknown cells reads as unknown.
_DEFAULT_FREE_THRESH = 0.196
_DEFAULT_OCCUPIED_THRESH = 0.65
_FREE_SHADE = 254
_UNKNOWN_SHADE = 205
_OCCUPIED_SHADE = 0


def read_map(path: Path) -> OccupancyMap:
    """Return the grid that map_server would publish for the YAML file `path`, in the map frame.

    Raises:
        InputError: The file or its image is malformed, or the map is too large.
    """
    path = Path(path)
    try:
        metadata = _read_metadata(path)
        cell_by_shade = _build_shade_table(metadata)
        shades, is_opaque = _read_image(_get_image_path(path, metadata))
        cells = cell_by_shade[shades]
        if is_opaque is not None and metadata["mode"] != "raw":
            cells[~is_opaque] = UNKNOWN_CELL
        (resolution,) = _parse_numbers(metadata, "resolution")
        origin = _parse_numbers(metadata, "origin", count=3)
        # An image's first row is its top, and a grid's first row is at the origin.
        return OccupancyMap.from_cells(cells[::-1], resolution, origin)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def write_map(occupancy_map: OccupancyMap, path: Path) -> None:
    """Write `occupancy_map` in trinary mode, as the YAML file `path` and a PNG file beside it."""
    cells = occupancy_map.cells[::-1]
    shades = np.full(cells.shape, _UNKNOWN_SHADE, np.uint8)
    shades[(cells >= FREE_CELL) & (cells <= OCCUPIED_CELL * _DEFAULT_FREE_THRESH)] = _FREE_SHADE
    shades[cells >= OCCUPIED_CELL * _DEFAULT_OCCUPIED_THRESH] = _OCCUPIED_SHADE
    image_path = get_output_image_path(path)
    Image.fromarray(shades).save(image_path)
    metadata = {
        "image": image_path.name,
        "mode": "trinary",
        "resolution": float(occupancy_map.resolution),
        "origin": [float(value) for value in occupancy_map.origin],
        "negate": 0,
        "occupied_thresh": _DEFAULT_OCCUPIED_THRESH,
        "free_thresh": _DEFAULT_FREE_THRESH,
    }
    text = yaml.safe_dump(metadata, sort_keys=False, default_flow_style=None, allow_unicode=True)
    path.write_text(text, encoding="utf-8")


def get_output_image_path(path: Path) -> Path:
    """Return where `write_map` puts the image for the YAML file `path`."""
    return path.with_suffix(".png")


def find_map_images(path: Path) -> list[Path]:
    """Return the image that a map's YAML file `path` names; an empty list for any other file."""
    try:
        return [_get_image_path(path, _read_metadata(path))]
    except InputError:
        return []


def _read_metadata(path: Path) -> dict[str, Any]:
    """Return the YAML file's keys, with defaults for the optional ones."""
    try:
        metadata = read_yaml(path)
    except OSError as error:
        raise InputError(f"cannot be opened: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"is not a map's YAML file: {str(error)[:200]}") from error
    image = metadata.get("image") if isinstance(metadata, dict) else None
    if not isinstance(metadata, dict) or not isinstance(image, str) or not image.isprintable():
        raise InputError("is not a map's YAML file, which gives image, resolution and origin")
    defaults = {
        "negate": "0",
        "free_thresh": _DEFAULT_FREE_THRESH,
        "occupied_thresh": _DEFAULT_OCCUPIED_THRESH,
    }
    return {**defaults, **metadata, "mode": _normalize_keyword(metadata.get("mode", "trinary"))}


def _normalize_keyword(value: object) -> str:
    """Return `value` in lower case, and short enough for an error message."""
    return str(value).lower()[:40]


def _get_image_path(yaml_path: Path, metadata: dict[str, Any]) -> Path:
    return yaml_path.parent / os.path.expanduser(metadata["image"])


def _parse_numbers(metadata: dict[str, Any], key: str, count: int = 1) -> list[float]:
    """Return the `count` numbers under `key`: one number, or an [x, y, yaw] list."""
    value = metadata.get(key, [])
    try:
        numbers = [float(item) for item in (value if isinstance(value, list) else [value])]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != count:
        expected = "a number" if count == 1 else "[x, y, yaw]"
        actual = f"not {reprlib.repr(value)}" if key in metadata else "but is missing"
        raise InputError(f"{key} must be {expected}, {actual}")
    return numbers


def _build_shade_table(metadata: dict[str, Any]) -> NDArray[np.int8]:
    """Return the (256,) cell value of each shade of grey."""
    mode = metadata["mode"]
    shades = np.arange(256)
    if mode == "raw":
        return np.where(shades <= OCCUPIED_CELL, shades, UNKNOWN_CELL).astype(np.int8)
    if mode not in ("trinary", "scale"):
        raise InputError(f"mode must be trinary, scale or raw, not {mode!r}")
    negate = _normalize_keyword(metadata["negate"])
    if negate not in ("0", "false", "1", "true"):
        raise InputError(f"negate must be 0 or 1, not {negate!r}")
    (free_thresh,) = _parse_numbers(metadata, "free_thresh")
    (occupied_thresh,) = _parse_numbers(metadata, "occupied_thresh")
    if not 0 <= free_thresh <= occupied_thresh <= 1:
        raise InputError(
            f"free_thresh ({free_thresh:g}) and occupied_thresh ({occupied_thresh:g}) must be "
            "from 0 to 1, in ascending order"
        )

    probability = (shades if negate in ("1", "true") else 255 - shades) / 255
    table = np.full(256, UNKNOWN_CELL, dtype=np.int8)
    if mode == "scale":
        thresholds = [free_thresh, occupied_thresh]
        table[:] = np.interp(probability, thresholds, [FREE_CELL, OCCUPIED_CELL]).round()
    table[probability >= occupied_thresh] = OCCUPIED_CELL
    table[probability <= free_thresh] = FREE_CELL
    return table


def _read_image(path: Path) -> tuple[NDArray[np.uint8], NDArray[np.bool_] | None]:
    """Return the (rows, columns) shades, and the mask of opaque pixels if there is transparency."""
    try:
        with warnings.catch_warnings():
            # Pillow's limit is lower than MAX_CELLS, which is checked below.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(path)
        with image:
            if image.width * image.height > MAX_CELLS:
                raise Image.DecompressionBombError
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
                return (np.asarray(image) >> 8).astype(np.uint8), None
            if "A" not in image.getbands() and "transparency" not in image.info:
                return np.asarray(image.convert("L")), None
            shades, alpha = image.convert("RGBA").convert("LA").split()
            return np.asarray(shades), np.asarray(alpha) == 255
    except Image.DecompressionBombError:
        raise InputError(
            f"its image has over {MAX_CELLS:,} cells; crop it or save it at a coarser resolution"
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"its image {path} cannot be read: {cause}") from error
