"""`htp pretrain` and `htp train` from their arguments to a checkpoint."""

import shutil
import sys

import pytest
import safetensors.torch
import torch

from htp_ros.cli.main import main
from htp_ros.forecast import Forecaster
from htp_ros.model.checkpoint_files import SHIPPED_CHECKPOINT
from htp_ros.model.config import PRESETS
from htp_ros.training.config import TRAINING_PRESETS

SETTINGS_TEMPLATE = """
preset: {preset}
model: {{encoder_width: 8, width: 16, feed_forward: 16, cross_layers: 1, social_layers: 1}}
pretrain: {{epochs: 0.5, batch_size: 16}}
train: {{epochs: 0.5, batch_size: 16}}
"""


def run_htp(*arguments):
    return main(list(map(str, arguments)))


def load_weights(directory):
    return safetensors.torch.load_file(directory / "model.safetensors")


@pytest.mark.parametrize("preset", TRAINING_PRESETS)
def test_stage_2_keeps_the_encoder_of_stage_1_and_can_be_served(clip_path, tmp_path, preset):
    config_path = tmp_path / "small.yaml"
    config_path.write_text(SETTINGS_TEMPLATE.format(preset=preset))
    encoder_directory = tmp_path / "encoder"
    model_directory = tmp_path / "model"
    arguments = [clip_path, "--validation", clip_path, "--config", config_path]
    assert run_htp("pretrain", *arguments, "--out", encoder_directory) == 0
    arguments += ["--encoder", encoder_directory]
    assert run_htp("train", *arguments, "--out", model_directory) == 0

    pretrained_weights = load_weights(encoder_directory)
    trained_weights = load_weights(model_directory)
    assert pretrained_weights["encoder.0.norm.running_mean"].abs().max() > 0
    for name, weight in pretrained_weights.items():
        if name.startswith("encoder"):
            assert torch.equal(trained_weights[name], weight), name
    forecaster = Forecaster.load(model_directory, "cpu")
    forecaster.observe_tracks(0.0, ["a"], [[1, 2]])
    assert forecaster.predict().modes.shape == (1, PRESETS[preset].modes, 12, 2)
    assert not forecaster.status.rejected


def test_seed_determines_the_weights_and_checkpoint_is_not_replaced_without_force(
    clip_path, tmp_path, capsys
):
    def train_model(name, seed):
        options = ["--anew", "--epochs", "1", "--seed", seed, "--out", tmp_path / name]
        return run_htp("train", clip_path, *options)

    assert train_model("first", seed=1) == 0
    assert train_model("same_seed", seed=1) == 0
    assert train_model("other_seed", seed=2) == 0
    assert train_model("first", seed=2) == 1
    assert "--force" in capsys.readouterr().err
    first, same_seed, other_seed = (
        load_weights(tmp_path / name)["history_projection.weight"]
        for name in ("first", "same_seed", "other_seed")
    )
    assert torch.equal(first, same_seed)
    assert not torch.equal(first, other_seed)


@pytest.mark.parametrize("option", ["--from", "--encoder", "--validation", "--config"])
def test_force_does_not_replace_the_input_of_an_option(
    clip_path, small_config_path, tmp_path, capsys, option
):
    directory = shutil.copytree(SHIPPED_CHECKPOINT, tmp_path / "out")
    input_file = {"--validation": clip_path, "--config": small_config_path}.get(option)
    input_path = shutil.copy(input_file, directory) if input_file else directory
    contents_before = {path: path.read_bytes() for path in directory.iterdir()}
    assert run_htp("train", clip_path, option, input_path, "--out", directory, "--force") == 1
    assert "would replace the input" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in directory.iterdir()} == contents_before


@pytest.mark.parametrize(
    ("command", "existing_file", "expected_message"),
    [
        (["pretrain", "unread.csv", "--force"], "out/notes.txt", "also holds notes.txt"),
        (["pretrain", "unread.csv", "--force"], "out.log", "is a file"),
        (["reproduce", "--quick"], "out/results.json", "holds something else"),
    ],
)
def test_unrelated_file_at_the_output_is_reported_before_training(
    tmp_path, capsys, command, existing_file, expected_message
):
    path = tmp_path / existing_file
    path.parent.mkdir(exist_ok=True)
    path.write_text("{}")
    assert run_htp(*command, "--out", tmp_path / "out") == 1
    assert expected_message in capsys.readouterr().err
    assert path.read_text() == "{}"


@pytest.mark.parametrize("worker_count", ["-1", "65", "many"])
def test_invalid_worker_count_is_rejected(capsys, worker_count):
    with pytest.raises(SystemExit):
        run_htp("train", "unread.csv", "--out", "unwritten", "--workers", worker_count)
    assert f"from 0 to 64, not '{worker_count}'" in capsys.readouterr().err


@pytest.mark.parametrize("subcommand", ["pretrain", "train", "reproduce"])
def test_error_without_torch_names_the_install_command(run_with_rlimits, tmp_path, subcommand):
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from htp_ros.cli.main import main\n"
        "assert main(sys.argv[1:]) == 1"
    )
    output = run_with_rlimits(script, subcommand, "unread.csv", "--out", tmp_path / "out")
    (message,) = output.splitlines()
    assert f"htp {subcommand} needs torch" in message
    assert f"{sys.executable} -m pip install torch" in message
