"""`htp train` adapts a checkpoint of format 2. test_fine_tuning.py covers format 1."""

from pathlib import Path

import torch

from htp_ros.cli.main import main
from htp_ros.model.checkpoint import load_network

FORMAT_2_CHECKPOINT = Path(__file__).parents[1] / "model" / "version2" / "predictor"


def test_format_2_checkpoint_is_adapted_with_its_architecture_and_encoder(tmp_path):
    data_path = tmp_path / "crowd.json"
    assert main(["simulate", "--people", "8", "--seconds", "8", "--out", str(data_path)]) == 0
    config_path = tmp_path / "settings.yaml"
    config_path.write_text("fine_tune: {batch_size: 32, epochs: 1, learning_rate: 3e-3}")
    arguments = ["train", data_path, "--validation", data_path, "--from", FORMAT_2_CHECKPOINT]
    arguments += ["--config", config_path, "--workers", 0, "--out", tmp_path / "out"]
    assert main(list(map(str, arguments))) == 0

    base = load_network(FORMAT_2_CHECKPOINT)
    adapted = load_network(tmp_path / "out")
    assert adapted.config == base.config
    assert all(map(torch.equal, adapted.encoder.parameters(), base.encoder.parameters()))
    assert not all(map(torch.equal, adapted.parameters(), base.parameters()))
