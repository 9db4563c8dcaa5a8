"""Saving and loading checkpoints, and rejecting damaged ones."""

import json
import re
import shutil
from dataclasses import replace

import pytest
import torch

from htp_ros.core.errors import InputError
from htp_ros.model.checkpoint import load_network, load_pretrained_encoder, save_checkpoint
from htp_ros.model.checkpoint_files import FORMAT_VERSION, SHIPPED_CHECKPOINT, read_checkpoint
from htp_ros.model.config import PRESETS
from htp_ros.model.encoder import Autoencoder
from htp_ros.model.network import Network
from htp_ros.model.serving.network_model import NetworkModel


def make_json_edit(**changes):
    """Return a function that applies `changes` to the bytes of a config.json."""
    return lambda contents: json.dumps(json.loads(contents) | changes).encode()


def test_saved_network_is_restored_exactly(tmp_path):
    network = Network(PRESETS["robot"])
    network.calibration += torch.rand(12, 2)
    save_checkpoint(network, tmp_path / "model")
    assert network.training
    loaded = load_network(tmp_path / "model" / "model.safetensors")
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=0, rtol=0)
    assert torch.equal(loaded.calibration, network.calibration)


def test_shipped_checkpoint_is_the_robot_preset_with_its_terms_and_files_under_5_mb():
    description = json.loads((SHIPPED_CHECKPOINT / "config.json").read_text())
    assert description["format_version"] == FORMAT_VERSION
    assert "mocap.cs.cmu.edu" in description["terms"]
    assert load_network().config == PRESETS["robot"]
    assert max(file.stat().st_size for file in SHIPPED_CHECKPOINT.iterdir()) < 5e6


def test_checkpoint_without_a_graph_replaces_one_with_a_graph(checkpoint_copy):
    save_checkpoint(Network(PRESETS["robot"]), checkpoint_copy, overwrite=True, with_graph=False)
    assert not (checkpoint_copy / "model.onnx").exists()
    assert "without an ONNX graph" in read_checkpoint(checkpoint_copy).graph_problem


def test_directory_with_other_files_is_not_modified(checkpoint_copy):
    (checkpoint_copy / "notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        save_checkpoint(load_network(), checkpoint_copy, overwrite=True, with_graph=False)
    assert read_checkpoint(checkpoint_copy).graph is not None


@pytest.mark.parametrize(
    ("file_name", "corrupt", "expected_message"),
    [
        ("model.safetensors", lambda contents: contents[:-100], "damaged"),
        ("model.safetensors", lambda contents: contents[:-4000] + b"\xff" * 4000, "not finite"),
        (
            "model.safetensors",
            lambda contents: contents[:50_000].ljust(len(contents), b"\0"),
            "weights are zero",
        ),
        ("config.json", lambda contents: contents[:50], "damaged"),
        ("config.json", lambda contents: b"[]", "damaged"),
        ("config.json", lambda contents: b"[" * 100_000, "damaged"),
        ("config.json", lambda contents: contents + b" " * 1_000_000, "too large"),
        ("config.json", make_json_edit(format_version=99, model={"new": 1}), "upgrade"),
        ("config.json", make_json_edit(format_version=float("nan")), "damaged"),
        ("config.json", make_json_edit(format_version=2, model=[]), "damaged"),
        ("config.json", make_json_edit(calibration=10**400), "calibration"),
        ("config.json", make_json_edit(calibration=[[0, 1]] * 12), "calibration"),
        ("config.json", make_json_edit(model={"heads": 5}), r"width \(64\).*heads \(5\)"),
        (
            "config.json",
            make_json_edit(model={"width": 32}),
            r"time_encoding has shape \(9, 64\), expected \(9, 32\)",
        ),
    ],
)
def test_damaged_or_newer_checkpoint_is_rejected_with_a_one_line_error(
    checkpoint_copy, file_name, corrupt, expected_message
):
    path = checkpoint_copy / file_name
    path.write_bytes(corrupt(path.read_bytes()))
    for load in (load_network, lambda directory: NetworkModel.load(directory, "cpu")):
        with pytest.raises(InputError, match=expected_message) as error:
            load(checkpoint_copy)
        assert "\n" not in str(error.value)


def test_oversized_config_is_rejected_before_allocation(tmp_path, run_with_rlimits):
    sizes_by_limit = {
        "weights": {"width": 2048, "feed_forward": 8192, "cross_layers": 32, "query_tokens": 3},
        "tokens": {
            "update_all_tokens": True,
            "max_neighbors": 256,
            "target_tokens": 12,
            "neighbor_tokens": 12,
        },
    }
    for limit, sizes in sizes_by_limit.items():
        path = shutil.copytree(SHIPPED_CHECKPOINT, tmp_path / limit) / "config.json"
        path.write_bytes(make_json_edit(model=sizes)(path.read_bytes()))
    script = """
import sys
from htp_ros.forecast import Forecaster
for directory in sys.argv[1:]:
    try:
        Forecaster.load(directory, "cpu")
    except ValueError as error:
        print(error)
"""
    lines = run_with_rlimits(script, *(tmp_path / limit for limit in sizes_by_limit)).splitlines()
    for limit, line in zip(sizes_by_limit, lines, strict=True):
        assert re.search(rf"too large: [\d,]+ {limit}", line)


def test_error_names_the_wrong_kind_of_directory(tmp_path):
    with pytest.raises(InputError, match="not a checkpoint"):
        load_network(tmp_path)
    save_checkpoint(Autoencoder(PRESETS["robot"]), tmp_path / "encoder")
    with pytest.raises(InputError, match="only a skeleton encoder"):
        load_network(tmp_path / "encoder")
    with pytest.raises(InputError, match="htp pretrain"):
        load_pretrained_encoder(Network(PRESETS["paper"]), tmp_path / "encoder")
    with pytest.raises(InputError, match=r"pose_imputer\..* is missing"):
        load_pretrained_encoder(Network(replace(PRESETS["robot"], reconstruct=True)))
