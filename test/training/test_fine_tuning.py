"""`htp train` writes new weights only if the held-out data shows them to be better."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

from htp_ros.cli.main import main
from htp_ros.model.checkpoint import load_network

FORMAT_1_CHECKPOINT = Path(__file__).parents[1] / "model" / "version1" / "robot"
# Metres per step.
STOP_AND_GO = [0.8, 0.8, 0.8, 0, 0, 0]
CONSTANT_SPEED = [0.5]


class FineTuningResult(NamedTuple):
    stdout: str
    table: dict  # the words of each printed line, by its first word
    weights_changed: bool
    directory: Path


def write_tracks(path, step_lengths, person_count=8, step_count=100, steps_per_id=999):
    """Write a CSV file of people, far apart, who walk straight and repeat `step_lengths`."""
    rng = np.random.default_rng(0)
    lines = ["time,id,x,y"]
    for person in range(person_count):
        direction = np.exp(2j * np.pi * rng.random())
        distances = np.cumsum(np.resize(step_lengths, step_count + person))[person:]
        positions = 50 * person + direction * distances
        positions += rng.normal(0, 0.03, (step_count, 2)) @ [1, 1j]
        for step, position in enumerate(positions):
            person_id = f"p{person}-{step // steps_per_id}"
            lines.append(f"{0.4 * step:.1f},{person_id},{position.real},{position.imag}")
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def run_fine_tuning(tmp_path, capsys):
    def run_command(data_path, settings, *options, base_checkpoint=None):
        config_path = tmp_path / "settings.yaml"
        config_path.write_text(f"fine_tune: {{batch_size: 64, {settings}}}")
        directory = tmp_path / "out"
        arguments = ["train", data_path, "--config", config_path, "--out", directory, *options]
        if base_checkpoint:
            arguments += ["--from", base_checkpoint]
        assert main(list(map(str, arguments))) == 0
        stdout = capsys.readouterr().out
        table = {words[0]: words[1:] for words in map(str.split, stdout.splitlines())}
        weights = load_network(directory).parameters()
        base_weights = load_network(base_checkpoint).parameters()
        weights_changed = not all(map(torch.equal, weights, base_weights))
        return FineTuningResult(stdout, table, weights_changed, directory)

    return run_command


def test_new_motion_pattern_is_learned_and_table_shows_the_selecting_score(
    run_fine_tuning, tmp_path
):
    result = run_fine_tuning(write_tracks(tmp_path / "tracks.csv", STOP_AND_GO), "epochs: 2")
    assert result.weights_changed
    assert "adapted from the shipped" in result.stdout
    ade, _, coverage = result.table["after"]
    assert float(ade) < 0.95 * float(result.table["before"][0])
    assert float(coverage.rstrip("%")) > 80
    description = json.loads((result.directory / "config.json").read_text())
    assert "mocap.cs.cmu.edu" in description["terms"]
    assert float(ade) == pytest.approx(description["training"]["validation_loss"], abs=6e-4)


def test_harmful_training_keeps_the_base_weights_and_reports_it(run_fine_tuning, tmp_path):
    data_path = write_tracks(tmp_path / "training.csv", STOP_AND_GO, step_count=40)
    validation_path = write_tracks(tmp_path / "validation.csv", CONSTANT_SPEED, step_count=20)
    settings = "epochs: 0.3, learning_rate: 0.3, keep: 0, schedule: constant"
    result = run_fine_tuning(data_path, settings, "--validation", validation_path)
    assert not result.weights_changed
    assert "NOT adapted: nothing was clearly better" in result.stdout
    assert result.table["after"][:2] == result.table["before"][:2]


def test_too_few_validation_windows_give_a_copy_of_the_base(run_fine_tuning, tmp_path):
    data_path = write_tracks(tmp_path / "tracks.csv", STOP_AND_GO, person_count=2)
    result = run_fine_tuning(data_path, "epochs: 2")
    assert not result.weights_changed
    assert "too little is held out" in result.stdout
    assert "after" not in result.table
    assert "change" not in result.table
    assert torch.equal(load_network(result.directory).calibration, load_network().calibration)


def test_format_1_checkpoint_is_fine_tuned_on_tracks_shorter_than_a_window(
    run_fine_tuning, tmp_path
):
    # Each track lasts 3 s, and one more person is observed only once.
    data_path = write_tracks(tmp_path / "tracks.csv", CONSTANT_SPEED, step_count=80, steps_per_id=8)
    data_path.write_text(data_path.read_text() + "\n28.0,single_sample,-99,0")
    result = run_fine_tuning(
        data_path, "epochs: 1, learning_rate: 1e-2", base_checkpoint=FORMAT_1_CHECKPOINT
    )
    assert "held out: 112 windows of 16 people, 94% of 17" in result.stdout
    ade, fde, _ = result.table["after"]
    assert fde == "-"
    assert result.weights_changed
    assert float(ade) < float(result.table["before"][0])
    assert load_network(result.directory).config == load_network(FORMAT_1_CHECKPOINT).config


def test_recording_too_short_to_validate_on_is_rejected_before_training(tmp_path, capsys):
    data_path = write_tracks(tmp_path / "tracks.csv", CONSTANT_SPEED, person_count=1, step_count=5)
    assert main(["train", str(data_path), "--out", str(tmp_path / "out")]) == 1
    assert "held-out data has nothing to score" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [data_path]
