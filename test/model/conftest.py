"""Fixtures for the tests of the network, its checkpoints and its back ends."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from htp_ros.core.skeleton.joints import PELVIS, REST_POSE
from htp_ros.forecast import Forecaster
from htp_ros.model.checkpoint_files import SHIPPED_CHECKPOINT
from htp_ros.model.config import PRESETS
from htp_ros.model.network import Network

SMALL_PAPER_CONFIG = replace(
    PRESETS["paper"], encoder_width=16, width=16, feed_forward=32, cross_layers=2
)


@pytest.fixture(scope="session")
def make_random_network():
    """Return a function from a config to a network in which every weight affects the output."""

    def make_network(config):
        torch.manual_seed(0)
        network = Network(config).eval()
        for weight in network.state_dict().values():
            if weight.is_floating_point():
                weight += 0.03 * torch.randn_like(weight)
        return network

    return make_network


@pytest.fixture(
    scope="module", params=[PRESETS["robot"], SMALL_PAPER_CONFIG], ids=["robot", "paper"]
)
def network(request):
    """A network of each preset's structure, with random weights and an anisotropic calibration."""
    torch.manual_seed(0)
    network = Network(request.param).eval()
    with torch.no_grad():
        for parameter in network.head.parameters():
            # The head is initialised to almost ignore its input.
            parameter += 0.05 * torch.randn_like(parameter)
    network.calibration[:, 0] = 2.0
    return network


@pytest.fixture
def checkpoint_copy(tmp_path):
    """A copy of the shipped checkpoint, which a test may modify."""
    return shutil.copytree(SHIPPED_CHECKPOINT, tmp_path / "checkpoint")


@pytest.fixture(scope="session")
def make_walkers():
    """Return a function that makes (9, N, 22, 3) joints of walkers, 0.4 s apart."""

    def make_joints(person_count=8, seed=0):
        rng = np.random.default_rng(seed)
        steps = rng.normal(0, 0.4, (person_count, 2)) + rng.normal(0, 0.05, (9, person_count, 2))
        positions = rng.uniform(0, 6, (person_count, 2)) + np.cumsum(steps, axis=0)
        joints = REST_POSE + rng.normal(0, 0.04, (9, person_count, 22, 3))
        joints[..., :2] += positions[:, :, None]
        joints[:, :, :PELVIS][rng.random((9, person_count, PELVIS)) < 0.2] = np.nan
        return joints

    return make_joints


@pytest.fixture(scope="session")
def forecast_walkers():
    """Return a function that forecasts `make_walkers` joints with a model.

    Every third id has no skeleton, and every fourth is tracked only in the last three frames.
    """

    def forecast(model, joints, ids=None):
        ids = np.arange(joints.shape[1]) if ids is None else ids
        forecaster = Forecaster(model)
        has_skeleton = ids % 3 != 1
        for frame_index, frame_joints in enumerate(joints):
            stamp = 0.4 * frame_index
            is_tracked = (ids % 4 != 3) | (frame_index > 5)
            forecaster.observe_tracks(stamp, ids[is_tracked], frame_joints[is_tracked, PELVIS])
            forecaster.observe_skeletons(
                stamp, ids[has_skeleton], frame_joints[has_skeleton], "jta22"
            )
        return forecaster.predict()

    return forecast


@pytest.fixture
def run_python(tmp_path):
    """Return a function that runs a script in a new interpreter, and returns its result.

    Its `replaced_modules` maps a top-level module's name to source code that replaces it.
    """

    def run_script(script, *arguments, replaced_modules=None):
        module_directory = tmp_path / "replaced_modules"
        for name, source in (replaced_modules or {}).items():
            (module_directory / name).mkdir(parents=True)
            (module_directory / name / "__init__.py").write_text(source)
        python_path = os.pathsep.join([str(module_directory), *sys.path])
        return subprocess.run(
            [sys.executable, "-c", script, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": python_path},
            capture_output=True,
            text=True,
        )

    return run_script
