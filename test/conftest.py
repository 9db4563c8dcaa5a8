"""Fixtures for every directory, and an environment in which DDS cannot reach a robot nearby."""

import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from htp_ros.core.recording import Recording, Tracks
from htp_ros.ros.testing.isolation import isolate_dds_domain

isolate_dds_domain()
# A shell starts a background job with SIGINT ignored, which the processes under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# On a busy machine, threads that busy-wait for each other make training many times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Without this, a NumPy scalar in a message field is sent as garbage with no error.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"


@pytest.fixture(scope="session")
def data_directory():
    """The directory in HTP_DATA, with crowds/, mocap/ and formats/."""
    if not os.environ.get("HTP_DATA"):
        pytest.skip("set HTP_DATA to a directory of real recordings")
    return Path(os.environ["HTP_DATA"])


@pytest.fixture(scope="session")
def run_with_rlimits():
    """A function that runs a Python script with 2 GB and 60 CPU seconds, and returns its output."""
    limits = (
        "import resource as r; r.setrlimit(r.RLIMIT_DATA, (2 << 30,) * 2); "
        "r.setrlimit(r.RLIMIT_CPU, (60, 60))\n"
    )

    def run_script(script, *arguments):
        process = subprocess.run(
            [sys.executable, "-c", limits + script, *map(str, arguments)],
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert process.returncode == 0, process.stdout
        return process.stdout

    return run_script


@pytest.fixture(scope="session")
def make_recording():
    """A function from (F, N, 2) positions to a recording with ids 0, 1, ... from stamp 100."""

    def build_recording(paths, period=0.4):
        ids = [str(person) for person in range(paths.shape[1])]
        messages = [Tracks(100 + frame * period, ids, paths[frame]) for frame in range(len(paths))]
        return Recording("made", messages)

    return build_recording


@pytest.fixture(scope="session")
def straight_paths():
    """(40, 12, 2) positions of people with constant velocities, 50 m apart, every 0.4 s."""
    velocity = np.random.default_rng(0).uniform(-1, 1, (12, 2))
    return 0.4 * np.arange(40)[:, None, None] * velocity + 50 * np.arange(12)[:, None]


def pytest_collection_finish():
    """Importing ROS's `launch` stops every later logger from propagating, and so from caplog."""
    logging.setLoggerClass(logging.Logger)
    for name, logger in logging.root.manager.loggerDict.items():
        if name.startswith("htp_ros") and isinstance(logger, logging.Logger):
            logger.propagate = True
