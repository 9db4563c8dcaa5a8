"""scripts/train_weights.py trains both stages, on no test data, with the shipped settings."""

import importlib.util
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

from htp_ros.model.batch import Batch
from htp_ros.model.checkpoint import load_network
from htp_ros.model.checkpoint_files import read_checkpoint
from htp_ros.model.serving.sample_input import make_sample_features
from htp_ros.training.config import load_config

SCRIPT_PATH = Path(__file__).parents[2] / "scripts" / "train_weights.py"
UNUSED_PATHS = [
    "crowds/train/biwi_hotel_train.txt",
    "crowds/train/crowds_zara01_train.txt",
    "corridors/oneway_300/test",
    "indoor/thor/test",
    "mocap/test/a.npz",
    "locomotion/train/cmu_123_01.npz",
]


@pytest.fixture
def script():
    spec = importlib.util.spec_from_file_location("train_weights", SCRIPT_PATH)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def run_script(script, tmp_path, monkeypatch):
    """Return a function that runs the script on empty files, and returns its `htp` commands."""
    patterns = script.CAPTURE_PATTERNS + script.TRACK_PATTERNS + script.TRAINING_ONLY_PATTERNS
    names = [
        pattern.format(split=split).replace("*", "a").replace("[23]", "2").replace("[13]", "1")
        for pattern in patterns
        for split in ("train", "val")
    ]
    for name in names + UNUSED_PATHS:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def run(*options):
        commands = []
        monkeypatch.setattr(script, "run_htp", commands.append)
        monkeypatch.setattr(script, "write_scaled_checkpoint", lambda *directories: None)
        arguments = ["--data", str(tmp_path), "--out", str(tmp_path / "out"), *options]
        monkeypatch.setattr(sys, "argv", ["train_weights.py", *arguments])
        assert script.main() == 0
        return commands

    return run


def test_predictor_trains_on_the_new_encoder_and_on_no_test_data(run_script, tmp_path):
    pretraining, training = run_script("--workers", "0")
    assert (pretraining[0], training[0]) == ("pretrain", "train")
    assert training[training.index("--encoder") + 1] == pretraining[pretraining.index("--out") + 1]
    assert training[-2:] == ["--workers", "0"]
    assert not {str(tmp_path / name) for name in UNUSED_PATHS} & {*pretraining, *training}


def test_finished_encoder_is_not_trained_again(run_script, tmp_path):
    (tmp_path / "out" / "encoder").mkdir(parents=True)
    assert [command[0] for command in run_script()] == ["train"]


def test_missing_data_set_is_named(run_script, tmp_path):
    (tmp_path / "indoor/navware/val").unlink()
    with pytest.raises(SystemExit, match="has no indoor/navware/val"):
        run_script()


def test_shipped_checkpoint_was_trained_with_the_recipes_settings(script):
    config = load_config(script.CONFIG_PATH)
    checkpoint = read_checkpoint()
    assert checkpoint.config == config.model
    assert checkpoint.terms == config.terms
    assert checkpoint.training.items() >= (asdict(config.train) | {"seed": config.seed}).items()
    assert checkpoint.training["pose_scale"] == script.POSE_SCALE


@torch.no_grad()
def test_scaled_checkpoint_equals_the_source_with_a_scaled_pose_validity(script, tmp_path):
    script.write_scaled_checkpoint(read_checkpoint().directory, tmp_path / "robot")
    source = load_network()
    batch = Batch.from_arrays(make_sample_features(source.config).arrays)
    unscaled_path = source(batch).path
    source.pose_gate.register_forward_hook(
        lambda _gate, _inputs, outputs: (
            (script.POSE_SCALE * outputs[0].sigmoid()).logit(),
            outputs[1],
        )
    )
    path = load_network(tmp_path / "robot")(batch).path
    torch.testing.assert_close(path, source(batch).path, atol=1e-4, rtol=0)
    assert (path - unscaled_path).abs().max() > 1e-3
