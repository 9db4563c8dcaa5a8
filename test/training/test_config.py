"""Reading the YAML file of training settings."""

import pytest

from htp_ros.core.errors import InputError
from htp_ros.model.config import PRESETS
from htp_ros.training.config import load_config


def test_keys_and_values_are_read_in_common_spellings(tmp_path):
    path = tmp_path / "settings.yaml"
    text = (
        "\ufeffPreset: Paper\r\ntrain:\r\n  learning-rate: 3e-4\r\n  Batch_Size: '32'\r\nmodel:\r\n"
    )
    path.write_bytes(text.encode())
    config = load_config(path)
    assert config.train.learning_rate == 3e-4
    assert config.train.batch_size == 32
    assert config.model == PRESETS["paper"]


def test_former_model_keys_are_migrated(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text("model: {building: false, Neighbours: 5}")
    model_config = load_config(path).model
    assert not model_config.use_scene_context
    assert model_config.max_neighbors == 5


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("train: {epoch: 3}", "did you mean epochs"),
        ("epochs: 3", "epochs under train"),
        ("train: {batch_size: 2.5}", "batch_size must be an integer"),
        ("train: {learning_rate: fast}", "learning_rate must be a number"),
        ("train: {degrade: 1}", "degrade must be true or false"),
        ("model: {heads: 5}", r"width \(64\) must be divisible by heads \(5\)"),
        ("variant: unknown", "variant must be one of standard"),
        ("- a list", "key: value"),
        ("train: {", "line 1"),
        pytest.param("terms: " + "[" * 9999 + "]" * 9999, "nested", id="deep"),
    ],
)
def test_error_names_the_invalid_setting(tmp_path, text, expected_message):
    (tmp_path / "invalid.yaml").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        load_config(tmp_path / "invalid.yaml")
