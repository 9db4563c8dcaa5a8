"""No subcommand replaces its inputs or unrelated files, or leaves a partial output."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from htp_ros.cli.main import SUBCOMMANDS, main
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.data.formats.map_yaml import write_map

TRACK_CSV = "t,id,x,y\n" + "".join(f"{step * 0.4:.1f},a,{step * 0.5},0\n" for step in range(200))
CHECKPOINT_DIRECTORY = Path(__file__).parents[1] / "model/version1/robot"


def run_htp(command_line):
    return main(command_line.split())


def read_directory_tree(directory):
    """Return the content of each file under `directory`, and False for each subdirectory."""
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    for name in ("walk.csv", "other.csv", "data/walk.csv", "notes/thesis.tex", "notes/run.mcap"):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(TRACK_CSV)
    empty_map = OccupancyMap.from_cells(np.zeros((4, 4)), 0.1, (0, 0, 0))
    write_map(empty_map, directory / "data/map.yaml")
    shutil.copytree(CHECKPOINT_DIRECTORY, directory / "model")
    (directory / "settings.yaml").write_text("seed: 1")
    (directory / "link.csv").symlink_to("walk.csv")
    (directory / "linked").symlink_to("data")
    assert run_htp(f"simulate --people 2 --seconds 0.2 --out {directory}/crowd.json") == 0
    assert run_htp(f"convert {directory}/walk.csv --out {directory}/bag") == 0
    return directory


@pytest.fixture(autouse=True)
def working_directory(template_directory, tmp_path, monkeypatch):
    directory = shutil.copytree(template_directory, tmp_path / "work", symlinks=True)
    monkeypatch.chdir(directory)
    return directory


COMMANDS_REPLACING_INPUT = [
    "convert bag --out bag",
    "convert bag/bag.db3 --out bag",
    "convert data/walk.csv --out linked",
    "convert walk.csv --cache bag --out bag",
    "predict link.csv --out walk.csv",
    "predict walk.csv --out link.csv",
    "predict walk.csv --out new/../walk.csv",
    "predict linked --out data/walk.csv",
    "predict bag --out bag/bag.db3",
    "predict bag/bag.db3 --out bag/metadata.yaml",
    "predict data/walk.csv --out data/map.yaml",
    "predict walk.csv --checkpoint model --out model/config.json",
    "render data --out data/map.png",
    "render walk.csv --map data/map.yaml --out data/map.png",
    "evaluate crowd.json --out crowd.html",
    "evaluate walk.csv --validation crowd.json --out crowd.html",
    "evaluate walk.csv --dress crowd.json --out crowd.json",
    "evaluate walk.csv --checkpoint model --out model/config.html",
    "pretrain crowd.json --validation bag --out bag",
    "pretrain crowd.json --config settings.yaml --out settings.yaml",
    "train walk.csv --validation data --out data",
    "train walk.csv --from model --out model",
    "train walk.csv --encoder model --out model",
    "export --checkpoint model --out model/model.safetensors",
    "merge-routes other.csv walk.csv --out link.csv",
]
COMMANDS_REPLACING_UNRELATED_FILES = [
    "convert walk.csv --out notes",
    "convert walk.csv --out other.csv",
    "convert walk.csv other.csv --out bag",
    "evaluate walk.csv --out crowd.html",
    "simulate --indoors --seconds 1 --out notes",
    "pretrain crowd.json --out notes",
    "train walk.csv --out notes",
    "train walk.csv --out other.csv",
]
CONFLICTING_COMMANDS = COMMANDS_REPLACING_INPUT + COMMANDS_REPLACING_UNRELATED_FILES


@pytest.mark.parametrize("command_line", CONFLICTING_COMMANDS)
def test_force_replaces_no_input_and_no_unrelated_file(working_directory, capsys, command_line):
    expected_tree = read_directory_tree(working_directory)
    assert run_htp(f"{command_line} --force") == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert "choose another --out" in message
    if command_line in COMMANDS_REPLACING_INPUT:
        assert "would replace the input" in message
    assert read_directory_tree(working_directory) == expected_tree


def test_force_does_not_replace_a_directory_with_a_csv_file(working_directory, capsys):
    expected_tree = read_directory_tree(working_directory)
    assert run_htp("predict walk.csv --out notes --force") == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert "notes is a directory" in message
    assert read_directory_tree(working_directory) == expected_tree


def test_every_subcommand_with_force_is_covered():
    covered = {command_line.split()[0] for command_line in CONFLICTING_COMMANDS}
    assert SUBCOMMANDS.keys() - covered == {"replay", "doctor", "reproduce"}


def test_reproduce_does_not_replace_an_unrelated_report(working_directory):
    (working_directory / "notes/report.md").write_text("user data")
    expected_tree = read_directory_tree(working_directory)
    assert run_htp("reproduce --quick --budget 0.01 --out notes") == 1
    assert read_directory_tree(working_directory) == expected_tree


def test_force_replaces_a_bag_of_the_other_storage_format():
    assert run_htp("convert walk.csv --out bag --storage mcap --force") == 0
    assert sorted(os.listdir("bag")) == ["bag.mcap", "metadata.yaml"]


@pytest.mark.parametrize(
    ("command_line", "user_file"),
    [
        ("convert walk.csv --out bag --force", "bag/run.db3"),
        ("convert walk.csv other.csv --out bags --force", "bags/walk/a.txt"),
    ],
)
def test_force_does_not_replace_a_bag_that_holds_a_user_file(command_line, user_file):
    for _ in range(2):
        assert run_htp(command_line) == 0
    Path(user_file).write_text("user data")
    assert run_htp(command_line) == 1
    assert Path(user_file).read_text() == "user data"


def test_earlier_output_in_the_input_directory_is_skipped_and_replaced():
    Path("data/walk.csv").write_text(TRACK_CSV[:57])
    for _ in range(2):
        assert run_htp("predict data --out data/forecasts.csv --force") == 0


def test_pipe_is_not_replaced_by_a_file():
    os.mkfifo("pipe")
    assert run_htp("predict walk.csv --out pipe --force") == 1
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize(
    "command_line",
    [
        "convert walk.csv --out bag",
        "convert walk.csv --out bag --storage mcap",
        "predict walk.csv --model stationary:model --out other.csv",
        "simulate --people 2 --seconds 1 --out new/directory/crowd.json",
    ],
)
def test_full_disk_gives_one_error_line_and_keeps_the_old_output(working_directory, command_line):
    model_source = "def model(window): return window.position[:, None].repeat(12, axis=1)"
    Path("stationary.py").write_text(model_source)
    expected_tree = read_directory_tree(working_directory)
    result = subprocess.run(
        [sys.executable, "-B", "-m", "htp_ros.cli", *command_line.split(), "--force"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        capture_output=True,
        text=True,
    )
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert message.startswith("htp: cannot write")
    assert read_directory_tree(working_directory) == expected_tree


@pytest.fixture
def blocked_writer(working_directory):
    """An `htp predict` process that blocks while it writes other.csv, and the tree before it."""
    Path("blocking.py").write_text("import time; print('writing', flush=True); time.sleep(100)")
    initial_tree = read_directory_tree(working_directory)
    command_line = "predict walk.csv --model blocking:model --out other.csv --force"
    with subprocess.Popen(
        [sys.executable, "-B", "-m", "htp_ros.cli", *command_line.split()],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout.readline() == "writing\n"
        assert list(working_directory.glob(".htp-*"))
        yield process, initial_tree
        process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_gives_one_error_line_and_leaves_no_files(
    working_directory, blocked_writer, signal_number
):
    process, initial_tree = blocked_writer
    process.send_signal(signal_number)
    (message,) = process.stderr.read().splitlines()
    assert f"stopped by {signal_number.name}" in message
    assert process.wait() == 128 + signal_number
    assert read_directory_tree(working_directory) == initial_tree


def test_staging_directory_is_removed_only_after_its_writer_is_killed(
    working_directory, blocked_writer
):
    process, initial_tree = blocked_writer
    assert run_htp("convert walk.csv --out new_bag") == 0
    assert list(working_directory.glob(".htp-*/new/other.csv"))
    process.kill()
    process.wait()
    assert run_htp("convert walk.csv --out new_bag --force") == 0
    shutil.rmtree("new_bag")
    assert read_directory_tree(working_directory) == initial_tree
