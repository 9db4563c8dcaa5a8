"""Bags that an earlier release's `htp convert` wrote. Never regenerate them.

Each holds two generated people, a skeleton, the robot and a map, in five messages at 4 Hz.
"""

from pathlib import Path

import numpy as np
import pytest

from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.data.read import read_recording

STORED_BAG_DIRECTORY = Path(__file__).parent / "stored"
ELAPSED_TIMES = np.arange(5) / 4  # seconds since the first stamp, which is 100


@pytest.fixture(scope="module", params=["sqlite3", "mcap"])
def recording(request):
    return read_recording(STORED_BAG_DIRECTORY / request.param)


def test_stored_bag_has_expected_tracks_and_robot(recording):
    for tracks, elapsed in zip(recording.tracks, ELAPSED_TIMES, strict=True):
        expected_positions = np.array([[1 + 1.2 * elapsed, 2, 0.9], [6, 5 - 0.9 * elapsed, 0.9]])
        assert tracks.stamp == 100 + elapsed
        assert tracks.ids == ["a", "b"]
        assert tracks.positions == pytest.approx(expected_positions)
        assert tracks.observed.tolist() == [True, elapsed != 0.75]
        assert tracks.robot == pytest.approx([0.5 * elapsed, 0])


def test_stored_bag_has_expected_skeletons(recording):
    for skeletons, elapsed in zip(recording.skeletons, ELAPSED_TIMES, strict=True):
        pelvis = np.array([1 + 1.2 * elapsed, 2, 0.9])
        assert skeletons.stamp == 100 + elapsed
        assert skeletons.delay == pytest.approx(0.03)
        assert skeletons.ids == ["a"]
        assert skeletons.layout == "jta22"
        assert skeletons.joints[0] == pytest.approx(REST_POSE + pelvis)
        assert (skeletons.confidence == 0.75).all()


def test_stored_bag_has_expected_map(recording):
    expected_cells = np.zeros((4, 6))
    expected_cells[1, 2] = 100
    expected_cells[3, 5] = -1
    assert np.array_equal(recording.map.cells, expected_cells)
    assert recording.map.resolution == 0.5
    assert recording.map.origin == pytest.approx((-1, -2, 0.25))
