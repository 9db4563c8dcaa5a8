"""Reading and writing maps in map_server's format."""

import numpy as np
import pytest
from PIL import Image

from htp_ros.core.errors import InputError
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.data.formats.map_yaml import read_map, write_map
from htp_ros.data.read import ReadOptions, read_recording, read_recordings

SHADES = np.array([[0, 50, 128], [205, 254, 255]], np.uint8)
TRINARY_CELLS = [[-1, 0, 0], [100, 100, -1]]
TRACK_TABLE = "t,id,x,y\n0,a,0,0\n0.4,a,0.5,0\n"


def write_test_map(directory, pixels=SHADES, name="map.png", **changes):
    """Write the image `name` and a map.yaml with `changes` to its keys; return the YAML path."""
    directory.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(directory / name)
    metadata = {"image": name, "resolution": "5e-2", "origin": "[-1, 2.5, 0.5]", "negate": 0}
    metadata |= {"occupied_thresh": 0.65, "free_thresh": 0.196} | changes
    (directory / "map.yaml").write_text(
        "".join(f"{key}: {value}\n" for key, value in metadata.items())
    )
    return directory / "map.yaml"


@pytest.mark.parametrize(
    "changes, cells",
    [
        ({}, TRINARY_CELLS),
        ({"name": "map.pgm", "mode": "Trinary", "negate": "false"}, TRINARY_CELLS),
        ({"pixels": np.dstack([SHADES] * 3)}, TRINARY_CELLS),
        ({"pixels": SHADES.astype(np.uint16) * 257}, TRINARY_CELLS),
        ({"pixels": 255 - SHADES, "negate": 1}, TRINARY_CELLS),
        (
            {"pixels": np.dstack([SHADES, 255 * (SHADES != 50).astype(np.uint8)])},
            [[-1, 0, 0], [100, -1, -1]],
        ),
        ({"free_thresh": 0.25, "occupied_thresh": 0.9}, [[0, 0, 0], [100, -1, -1]]),
        ({"mode": "scale"}, [[0, 0, 0], [100, 100, 67]]),
        ({"mode": "raw", "negate": 1}, [[-1, -1, -1], [0, 50, -1]]),
    ],
)
def test_shades_convert_to_map_server_cells_with_the_bottom_row_first(tmp_path, changes, cells):
    occupancy_map = read_map(write_test_map(tmp_path, **changes))
    assert (occupancy_map.cells.tolist(), occupancy_map.resolution, occupancy_map.origin) == (
        cells,
        0.05,
        (-1, 2.5, 0.5),
    )


def test_written_map_is_read_back_unchanged(tmp_path):
    occupancy_map = OccupancyMap.from_cells(
        np.random.default_rng(0).choice([-1, 0, 100], (7, 9)), 0.1, (1, 2, 3)
    )
    write_map(occupancy_map, tmp_path / "first floor.yaml")
    assert read_map(tmp_path / "first floor.yaml") == occupancy_map


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"image": "gone.pgm"}, "gone.pgm cannot be read: No such file"),
        ({"image": "map.yaml"}, "cannot be read"),
        ({"image": "[a"}, "not a map's YAML file"),
        ({"resolution": ".nan"}, "resolution"),
        ({"resolution": "0,05"}, "resolution"),
        ({"resolution": -1}, "resolution"),
        ({"origin": "[1, 2]"}, r"origin must be \[x, y, yaw\]"),
        ({"origin": "[1, .inf, 0]"}, "origin"),
        ({"origin": "[" * 5000}, "nested"),
        ({"mode": "binary"}, "trinary, scale or raw"),
        ({"negate": "perhaps"}, "negate"),
        ({"occupied_thresh": 65}, "from 0 to 1"),
    ],
)
def test_malformed_map_gives_a_one_line_error_with_its_cause(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"map\.yaml: .*{message}") as error:
        read_map(write_test_map(tmp_path, **changes))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "image, message",
    [
        (b"P5 11000 11000 255\n", "over 100,000,000 cells"),
        (b"P5 900000 900000 255\n", "over 100,000,000 cells"),
        (b"P5 100 100 255\nshort", "cannot be read"),
    ],
)
@pytest.mark.parametrize("is_map_explicit", [False, True])
def test_oversized_or_truncated_image_is_logged_and_tracks_are_still_read(
    tmp_path, caplog, image, message, is_map_explicit
):
    path = write_test_map(tmp_path, name="map.pgm")
    (tmp_path / "map.pgm").write_bytes(image)
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(TRACK_TABLE)
    recordings = list(
        read_recordings([tmp_path], ReadOptions(map=path if is_map_explicit else None))
    )
    assert [(len(recording.tracks), recording.map) for recording in recordings] == [(2, None)] * 2
    (record,) = caplog.records
    assert record.levelname == "ERROR" and message in record.message


def test_each_directory_uses_its_own_map_unless_the_options_name_one(tmp_path):
    for name, resolution in ("a", 0.1), ("b", 0.2):
        write_test_map(tmp_path / name, resolution=resolution)
        (tmp_path / name / "walk.csv").write_text(TRACK_TABLE)
    (tmp_path / "walk.csv").write_text(TRACK_TABLE)

    def read_resolutions(**options):
        recordings = read_recordings([tmp_path], ReadOptions(**options))
        return [recording.map and recording.map.resolution for recording in recordings]

    assert read_resolutions() == [0.1, 0.2, None]
    assert read_resolutions(map=tmp_path / "b/map.yaml") == [0.2] * 3
    assert read_resolutions(no_map=True) == [None] * 3
    with pytest.raises(InputError, match=r"--map .* is not a file"):
        read_recording(tmp_path / "walk.csv", ReadOptions(map=tmp_path / "typo.yaml"))
