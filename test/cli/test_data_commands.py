"""`htp simulate`, `htp convert` and `htp predict`."""

import csv
import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from htp_ros.cli.main import main
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Recording, Tracks
from htp_ros.data.bags.writer import write_bag
from htp_ros.data.formats.map_yaml import write_map
from htp_ros.data.read import read_recording
from htp_ros.forecast import Forecaster
from htp_ros.forecast.schedule import replay_messages


def format_walk_csv(step_count):
    return "t,id,x,y\n" + "".join(f"{n * 0.4:.1f},a,{n * 0.5},0\n" for n in range(step_count))


WALK_CSV = format_walk_csv(5)
ROWS_PER_PERSON = 13  # step 0 and the 12 forecast steps


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("walk.csv").write_text(WALK_CSV)


@pytest.fixture
def stationary_model(tmp_path, monkeypatch):
    """The module of a model that predicts no motion, and records the nearest wall of each call."""
    Path("stationary.py").write_text(
        "wall_distances = []\n"
        "def model(window):\n"
        "    wall_distances.append(window.surroundings and window.surroundings.rays(\n"
        "        window.position, 0 * window.position[:, 0]).min())\n"
        "    return window.position[:, None].repeat(12, axis=1)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("stationary")
    del sys.modules["stationary"]


def run_htp(command_line):
    return main(command_line.split())


def read_csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def get_values(rows, column_names):
    return np.array([[float(row[name]) for name in column_names] for row in rows])


def test_predict_on_a_converted_simulation_writes_the_forecasts_of_the_python_api():
    assert run_htp("simulate --people 3 --seconds 1 --out crowd.json") == 0
    assert run_htp("convert crowd.json --out bag") == 0
    assert run_htp("predict bag --device cpu --out out.csv") == 0
    rows = read_csv_rows("out.csv")
    assert list(rows[0])[:8] == ["stamp", "id", "step", "x", "y", "cov_xx", "cov_xy", "cov_yy"]
    messages = read_recording("bag").merge_messages()
    forecasts = list(replay_messages(Forecaster.load(device="cpu"), messages))
    assert len(forecasts) == 10
    expected_ids = [person_id for forecast in forecasts for person_id in forecast.ids]
    assert [row["id"] for row in rows[::ROWS_PER_PERSON]] == expected_ids
    values = get_values(rows, ["stamp", "step", "x", "y", "cov_xx", "cov_xy", "cov_xy", "cov_yy"])
    for forecast, written in zip(forecasts, values.reshape(10, 3, ROWS_PER_PERSON, 8), strict=True):
        assert written[..., 0] == pytest.approx(forecast.stamp, abs=1e-6)
        assert (written[..., 1] == np.arange(ROWS_PER_PERSON)).all()
        assert written[:, 0, 2:4] == pytest.approx(forecast.position, abs=1e-4)
        assert written[:, 1:, 2:4] == pytest.approx(forecast.path, abs=1e-4)
        covariance = written[:, 1:, 4:].reshape(3, 12, 2, 2)
        assert covariance == pytest.approx(forecast.covariance, rel=1e-3, abs=1e-6)
    assert run_htp("predict bag --max-rate 0 --no-calibrate --out out.csv --force") == 0
    assert len({row["stamp"] for row in read_csv_rows("out.csv")}) == 30


def test_ids_stay_text_and_only_formulas_are_escaped():
    plain_ids = ["007", "-1", "a,b", 'say "hi"', "50%d", "it's", "x;y", "ü", "a=b"]
    formula_ids = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "'=1"]
    with open("ids.csv", "w", newline="", encoding="utf-8") as file:
        rows = [(person_id, 0.5, x, 0) for x, person_id in enumerate(plain_ids + formula_ids)]
        csv.writer(file).writerows([("id", "t", "x", "y"), *rows])
    assert run_htp("predict ids.csv --out out.csv") == 0
    expected_ids = {*plain_ids, *(f"'{person_id}" for person_id in formula_ids)}
    assert {row["id"] for row in read_csv_rows("out.csv")} == expected_ids


def test_each_input_is_forecast_independently():
    Path("again.csv").write_text(WALK_CSV)
    assert run_htp("predict walk.csv again.csv --out out.csv") == 0
    rows = read_csv_rows("out.csv")
    assert [row.pop("recording") for row in rows] == ["walk"] * 65 + ["again"] * 65
    assert rows[:65] == rows[65:]


def test_directory_is_converted_to_a_directory_of_bags():
    for split in ("train", "val"):
        Path("data", split).mkdir(parents=True)
        Path("data", split, "a.csv").write_text(WALK_CSV)
    assert run_htp("convert data --storage mcap --out bags") == 0
    written_paths = sorted(path.as_posix() for path in Path().rglob("*.mcap"))
    assert written_paths == ["bags/train/a/a.mcap", "bags/val/a/a.mcap"]


@pytest.mark.parametrize(
    "command_line, expected_error",
    [
        ("convert walk.csv --out broken.csv", "exists"),
        ("convert walk.csv --out walk.csv --force", "would replace the input"),
        ("predict . --out walk.csv --force", "would replace the input"),
        ("convert walk.csv broken.csv --out bags", "truncated"),
        ("predict walk.csv broken.csv --out out.csv", "truncated"),
        ("predict walk.csv --max-rate -1 --out out.csv", "max_rate"),
        ("predict walk.csv --source zedd --out out.csv", "source must be one of"),
        ("convert walk.csv --fps 0 --out bag", "--fps"),
        ("simulate --out crowd.txt", ".json or .npy"),
        ("simulate --people 0 --out crowd.json", "limits"),
    ],
)
def test_failure_prints_one_line_and_changes_no_file(capsys, command_line, expected_error):
    Path("broken.csv").write_text(WALK_CSV + "2.0,a")
    expected_contents = {path: path.read_bytes() for path in Path().iterdir()}
    assert run_htp(command_line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert expected_error in message
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected_contents


def test_mode_columns_follow_the_other_columns_and_change_none():
    assert run_htp("predict walk.csv --out plain.csv") == 0
    assert run_htp("predict walk.csv --modes 2 --out modes.csv") == 0
    rows = read_csv_rows("modes.csv")
    expected_cells = [list(row.items()) for row in read_csv_rows("plain.csv")]
    assert [list(row.items())[:9] for row in rows] == expected_cells
    *_, forecast = replay_messages(Forecaster.load(), read_recording("walk.csv").merge_messages())
    expected = forecast.with_modes(2)
    for mode in range(2):
        names = [f"mode{mode + 1}_{name}" for name in ("probability", "x", "y", "cov_xy")]
        written = get_values(rows[-12:], names)
        assert written[:, 0] == pytest.approx(expected.mode_probability[0, mode], abs=1e-5)
        assert written[:, 1:3] == pytest.approx(expected.modes[0, mode], abs=1e-4)
        assert written[:, 3] == pytest.approx(expected.mode_covariance[0, mode, :, 0, 1], abs=1e-4)


def test_user_model_writes_the_same_columns(stationary_model, capsys):
    assert run_htp("predict walk.csv --model stationary:model --modes 2 --out out.csv") == 0
    for row in read_csv_rows("out.csv")[-ROWS_PER_PERSON:]:
        assert (row["x"], row["mode1_x"], row["mode2_x"]) == ("2.0000", "2.0000", "")
    assert run_htp("predict walk.csv --model stationary:model --checkpoint . --out b.csv") == 1
    assert run_htp("predict walk.csv --model stationary:model --out stationary.py --force") == 1
    assert "would replace the input" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments, expects_map",
    [("walk.csv", True), ("other/bag", True), ("walk.csv --no-map", False)],
)
def test_map_reaches_the_model_also_through_a_bag(stationary_model, capsys, arguments, expects_map):
    cells = np.zeros((40, 60))
    cells[:, 40] = 100  # at x = 3, which is 1 m ahead of the last position
    write_map(OccupancyMap.from_cells(cells, 0.1, (-1, -2, 0)), Path("map.yaml"))
    assert run_htp("convert walk.csv --out other/bag") == 0
    capsys.readouterr()
    assert run_htp(f"predict {arguments} --model stationary:model --out out.csv") == 0
    assert (stationary_model.wall_distances[-1] == pytest.approx(1, abs=0.25)) == expects_map
    assert ("taken as the map" in capsys.readouterr().err) == expects_map


@pytest.mark.parametrize("option", ["", "--share-routes"])
def test_inputs_share_routes_only_on_request(monkeypatch, stationary_model, option):
    for name in ("a.csv", "b.csv"):
        Path(name).write_text(format_walk_csv(40))
    initial_route_counts = []

    def count_routes_and_replay(forecaster, messages):
        initial_route_counts.append(len(forecaster.routes))
        return replay_messages(forecaster, messages)

    monkeypatch.setattr("htp_ros.cli.predict.replay_messages", count_routes_and_replay)
    assert run_htp(f"predict a.csv b.csv --model stationary:model --out out.csv {option}") == 0
    assert [count > 0 for count in initial_route_counts] == [False, bool(option)]


def test_clock_and_unit_are_reported_once_for_similar_inputs(capsys):
    for name in ("a.csv", "b.csv", "c.csv"):
        Path(name).write_text(WALK_CSV)
    assert run_htp("convert a.csv b.csv c.csv --scale 0.5 --out bags") == 0
    assert capsys.readouterr().err.splitlines() == [
        "a.csv: clock: seconds (t); unit: units of 0.5 m (x, y); rate: 2.5 Hz",
        "2 more read like a.csv",
    ]


@pytest.mark.parametrize("clock_offset", [-995.0, 3.0, 3600.0])
def test_camera_with_a_wrong_clock_is_dropped_until_it_is_right_again(
    stationary_model, caplog, clock_offset
):
    messages = []
    for tick in range(360):  # 12 s at 30 Hz; the camera's clock is wrong from 3 s to 8 s.
        time = 1000 + tick / 30
        offset = clock_offset if 90 <= tick < 240 else 0.0
        camera_position = np.array([[tick / 30, 5.0]])
        messages.append(
            Tracks(time + offset, ["c"], camera_position, delay=-offset, sensor="camera")
        )
        if tick % 3 == 0:
            messages.append(Tracks(time, ["l"], np.array([[tick / 30, 0.0]]), sensor="lidar"))
    write_bag(Recording("", messages), Path("bag"))
    assert run_htp("predict bag --model stationary:model --out out.csv") == 0

    rows = [row for row in read_csv_rows("out.csv") if row["step"] == "0"]
    assert {row["recording"] for row in rows} == {"bag"}
    stamps, x, y = get_values(rows, ["stamp", "x", "y"]).T
    is_lidar_person = np.abs(y) < 1
    assert stamps[is_lidar_person] == pytest.approx(1000 + np.arange(120) / 10, abs=0.04)
    assert x[is_lidar_person][5:] == pytest.approx(stamps[is_lidar_person][5:] - 1000, abs=0.1)
    camera_times = stamps[~is_lidar_person] - 1000
    assert not ((camera_times > 5.5) & (camera_times < 7.9)).any()
    assert np.sum(camera_times > 8.45) == 35
    assert "camera" in caplog.text.partition("another sensor's")[2]


def test_list_index_ids_give_the_forecasts_of_input_without_ids():
    rng = np.random.default_rng(0)
    lines = [
        f"{step / 10},{index},{step / 10},{y}\n"
        for step in range(30)
        for index, y in enumerate(rng.permutation([0, 3]))
    ]
    Path("indices.csv").write_text("t,id,x,y\n" + "".join(lines))
    results = []
    for option in ("", "--ignore-ids", "--columns id=none"):
        assert run_htp(f"predict indices.csv {option} --out out.csv --force") == 0
        values = get_values(read_csv_rows("out.csv")[-2 * ROWS_PER_PERSON :], ["x", "y"])
        results.append(np.sort(values.reshape(2, ROWS_PER_PERSON, 2)[:, -1], axis=0))
    assert results[0] == pytest.approx(np.array([[7.7, 0], [7.7, 3]]), abs=1.0)
    assert results[1:] == [pytest.approx(results[0], abs=1e-3)] * 2


def test_predict_on_a_table_imports_no_unused_library():
    pytest.importorskip("onnxruntime")
    script = (
        "import sys; from htp_ros.cli.main import main; "
        "assert main('predict walk.csv --device cpu --out out.csv'.split()) == 0; "
        "print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    unused_libraries = {"torch", "onnx", "matplotlib", "PIL", "rosbags", "mcap", "pytransform3d"}
    unused_libraries |= {"scipy", "jinja2", "multiprocessing.resource_tracker"}
    assert not unused_libraries & set(output.split())
