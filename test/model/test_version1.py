"""Checkpoints of format 1 give the forecasts that release 271dc88 gave.

That release wrote version1/: a small checkpoint of each preset with random weights, and its
forecasts of a scene with skeletons, missing joints, neighbours, a robot, gaps and a new track.
Never regenerate those files.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from htp_ros.forecast import Forecaster
from htp_ros.model.checkpoint import upgrade_checkpoint

STORED_DIRECTORY = Path(__file__).parent / "version1"


def assert_stored_forecasts(forecaster, preset):
    scene = dict(np.load(STORED_DIRECTORY / "scene.npz"))
    forecasts = []
    for frame_index, stamp in enumerate(scene["stamp"]):
        is_tracked = scene["listed"][frame_index]
        ids = [str(index) for index in np.flatnonzero(is_tracked)]
        forecaster.observe_skeletons(stamp, ids, scene["joints"][frame_index, is_tracked], "jta22")
        forecaster.observe_tracks(
            stamp,
            ids,
            scene["xy"][frame_index, is_tracked],
            scene["observed"][frame_index, is_tracked],
            scene["robot"][frame_index],
        )
        forecasts.append(forecaster.predict())
    stored = dict(np.load(STORED_DIRECTORY / f"{preset}.npz"))
    assert len(stored) == 24
    for key, expected in stored.items():
        frame_index, field = key.split("/")
        forecast = forecasts[int(frame_index)]
        actual = getattr(forecast, field)[np.argsort(forecast.ids)]
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5, err_msg=key)


@pytest.mark.parametrize("preset", ["robot", "paper"])
def test_format_1_checkpoint_gives_the_stored_forecasts(preset):
    assert_stored_forecasts(Forecaster.load(STORED_DIRECTORY / preset, "cpu"), preset)


@pytest.mark.parametrize("preset", ["robot", "paper"])
def test_upgraded_checkpoint_gives_the_stored_forecasts_on_onnx_runtime(tmp_path, preset):
    pytest.importorskip("onnxruntime")
    directory = shutil.copytree(STORED_DIRECTORY / preset, tmp_path / preset)
    upgrade_checkpoint(directory)
    forecaster = Forecaster.load(directory, "cpu")
    assert_stored_forecasts(forecaster, preset)
    assert forecaster.model.backend.name == "ONNX Runtime"
