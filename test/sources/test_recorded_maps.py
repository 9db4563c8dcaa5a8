"""The map of a bag whose localiser errs or whose floor changes, in every command that uses it."""

import importlib
import sys

import numpy as np
import pytest

from htp_ros.cli.main import main
from htp_ros.core.displacement import ConstantVelocity
from htp_ros.data.read import read_recording, read_recordings
from htp_ros.evaluation.scoring import evaluate
from htp_ros.training.samples.dataset import Dataset

RESOLUTION = 0.1  # metres per cell
DURATION = 30  # seconds


def make_floor_cells(wall_y, mapped_length=40.0):
    """Return a hall of 40 m by 10 m with an inner wall along `wall_y`, mapped up to some x."""
    cells = np.full((100, 400), 100)
    cells[1:-1, 1:-1] = 0
    cells[round(wall_y / RESOLUTION)] = 100
    cells[:, round(mapped_length / RESOLUTION) :] = -1
    return cells


def make_map_entry(factory, time, cells):
    info = {"resolution": RESOLUTION, "width": cells.shape[1], "height": cells.shape[0]}
    fields = {"header": factory.make_header(time, "map"), "info": info, "data": cells.ravel()}
    return time, "/map", "nav_msgs/msg/OccupancyGrid", fields


def make_walk_entries(factory, get_drift=lambda elapsed: 0.0, get_error=lambda elapsed: 0.0):
    """Return a person who walks along y = 4 of the map at 1 m/s, in odom, with the localiser's TF.

    Args:
        factory: Builds the messages.
        get_drift: The true y of odom in the map, after some seconds.
        get_error: What the localiser wrongly adds to that.
    """
    entries = []
    for elapsed in np.arange(5 * DURATION) / 5:
        stamp = 100 + elapsed
        drift = get_drift(elapsed)
        link = factory.make_tf_fields(stamp, "map", "odom", (0, drift + get_error(elapsed), 0))
        people = factory.make_fields("htp", {1: (2 + elapsed, 4 - drift, 0)}, stamp)
        entries.append((stamp, "/tf", "tf2_msgs/msg/TFMessage", link))
        entries.append((stamp + 0.01, "/people", "htp_ros/msg/TrackedPersons", people))
    return entries


def get_path(recording):
    return np.concatenate([tracks.positions[:, :2] for tracks in recording.tracks])


def count_wall_crossings(recording):
    path = get_path(recording)
    return recording.map.is_crossed_by(np.stack([path[:-1], path[1:]], axis=1)).sum()


@pytest.fixture
def predict_wall_distances(tmp_path, monkeypatch):
    """Run `htp predict` on a bag, and return the nearest wall that the model saw at each call."""
    (tmp_path / "wall_probe.py").write_text(
        "distances = []\n"
        "def model(window):\n"
        "    if window.surroundings and len(window.position) == 1:\n"
        "        rays = window.surroundings.rays(window.position, 0 * window.position[:, 0])\n"
        "        distances.append(float(rays.min()))\n"
        "    return window.position[:, None].repeat(12, axis=1)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    probe = importlib.import_module("wall_probe")

    def run_predict(bag_path):
        arguments = ["--model", "wall_probe:model", "--out", str(tmp_path / "out.csv")]
        assert main(["predict", str(bag_path), *arguments]) == 0
        return np.array(probe.distances[-5 * DURATION :])

    yield run_predict
    del sys.modules["wall_probe"]


@pytest.fixture(params=["wrong first second", "odometry drift"])
def localised_bag(request, factory, write_test_bag):
    """A walk 0.5 m beside a wall, which one pose of the localiser would put inside the wall."""
    if request.param == "wrong first second":
        entries = make_walk_entries(factory, get_error=lambda elapsed: 0.55 * (elapsed < 1))
    else:
        entries = make_walk_entries(factory, get_drift=lambda elapsed: 0.06 * elapsed)
    return write_test_bag([make_map_entry(factory, 99, make_floor_cells(4.5)), *entries])


def test_predict_moves_the_map_with_the_localiser(localised_bag, predict_wall_distances):
    assert predict_wall_distances(localised_bag)[10:] == pytest.approx(0.5, abs=0.2)


def test_evaluate_finds_no_true_path_through_a_wall(localised_bag):
    results = evaluate([read_recording(localised_bag)], {"baseline": ConstantVelocity()})
    assert len(results.cases.through_wall) > 40
    assert not results.cases.through_wall.any()


def test_training_data_has_no_path_through_a_wall(localised_bag):
    dataset = Dataset.from_recordings(read_recordings([localised_bag]))
    recordings = dataset.training + dataset.validation
    assert sum(len(recording.tracks) for recording in recordings) == 5 * DURATION
    assert sum(map(count_wall_crossings, recordings)) == 0


def test_converted_bag_keeps_the_map_and_the_localiser(localised_bag, tmp_path):
    assert main(["convert", str(localised_bag), "--out", str(tmp_path / "converted")]) == 0
    original = read_recording(localised_bag)
    converted = read_recording(tmp_path / "converted")
    assert converted.map.origin == pytest.approx(original.map.origin, abs=1e-6)
    assert converted.map_frame == pytest.approx(original.map_frame, abs=1e-6)


def test_each_floor_has_its_own_map_in_its_time(factory, write_test_bag, predict_wall_distances):
    wall_y_by_time = {99: 4.5, 110.1: 5.5, 120.1: 4.5}
    entries = [
        make_map_entry(factory, time, make_floor_cells(wall_y))
        for time, wall_y in wall_y_by_time.items()
    ]
    bag_path = write_test_bag(entries + make_walk_entries(factory))
    recordings = list(read_recordings([bag_path]))
    assert [len(recording.tracks) for recording in recordings] == [51, 50, 49]
    for recording, wall_y in zip(recordings, wall_y_by_time.values(), strict=True):
        assert np.array_equal(recording.map.cells, make_floor_cells(wall_y))
    expected_distances = np.repeat([0.5, 1.5, 0.5], [51, 50, 49])
    assert predict_wall_distances(bag_path) == pytest.approx(expected_distances, abs=0.2)


def test_map_that_slam_extends_is_one_floor_with_the_last_map(factory, write_test_bag):
    entries = [
        make_map_entry(factory, 95 + mapped_length / 2, make_floor_cells(4.5, mapped_length))
        for mapped_length in (10, 20, 30, 40)
    ]
    recording = read_recording(write_test_bag(entries + make_walk_entries(factory)))
    assert np.array_equal(recording.map.cells, make_floor_cells(4.5))
