"""A stored replay through the public API, whose forecasts with the shipped weights must not change.

reference_replay/calls.jsonl.gz holds 60 s of generated input, one `Forecaster` call a line (read it
with `zcat`). People cross an L-shaped hall with a map, and most turn left at the same point, so
that routes are learned. A robot drives along one wall. The sensors are:

- "camera": tracks with ids at 10 Hz, and coco17 skeletons with missing joints at 5 Hz.
- "lidar": detections without ids at 5 Hz, in an area that overlaps the camera's.

| Seconds after the start | Fault in the input |
|---|---|
| 21.8 to 23.0 | The camera misses one person |
| 26.8 | A camera message is repeated |
| 31.0 | One position is 3 m off |
| 34.8 | One joint is 4 m from its body |
| 40.7 | A camera message arrives 0.3 s late |
| 43.2 to 44.3 | The camera's tracker coasts for one person |
| 50.2 | One position is NaN |
| 53.5 to 57.0 | The lidar publishes nothing |

reference_replay/expected.json.gz holds the forecast and status of each call marked `compare`.
When the weights or the forecast change on purpose, store new outputs with

    python test/forecast/test_reference_replay.py
"""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from htp_ros.forecast import Forecaster, Settings

CALLS_PATH = Path(__file__).with_name("reference_replay") / "calls.jsonl.gz"
EXPECTED_PATH = CALLS_PATH.with_name("expected.json.gz")
# In each field's own unit. It covers the float32 differences between back ends and between CPUs.
TOLERANCE = 1e-3
STORED_DECIMALS = 4
FORECAST_ARRAYS = (
    "position",
    "velocity",
    "path",
    "covariance",
    "modes",
    "mode_probability",
    "since_seen",
    "frames_observed",
    "visible_joint_fraction",
)
STATUS_SCORES = ("ade", "constant_velocity_ade", "coverage")


def replay_calls(settings=None):
    """Make the stored calls on a new forecaster; return a snapshot for each marked `compare`."""
    forecaster = Forecaster.load(device="cpu", settings=settings)
    snapshots = []
    for line in gzip.decompress(CALLS_PATH.read_bytes()).splitlines():
        arguments = json.loads(line)
        method = getattr(forecaster, arguments.pop("method"))
        is_compared = arguments.pop("compare", False)
        result = method(**arguments)
        if is_compared:
            snapshots.append(make_snapshot(result, forecaster.status))
    return snapshots


def make_snapshot(forecast, status):
    """Copy the public fields of a forecast and of the status into JSON types."""
    snapshot = {
        name: np.round(np.asarray(getattr(forecast, name), float), STORED_DECIMALS).tolist()
        for name in FORECAST_ARRAYS
    }
    snapshot["stamp"] = forecast.stamp
    snapshot["ids"] = list(forecast.ids)
    snapshot["scores"] = {name: getattr(status, name) for name in STATUS_SCORES}
    snapshot["status"] = {
        "degraded": bool(status.degraded),
        "stale": bool(status.stale),
        "silent": list(status.silent),
        "rejected": dict(status.rejected),
    }
    return snapshot


@pytest.fixture(scope="module")
def snapshot_pairs():
    """(actual, expected) for each compared forecast."""
    expected_snapshots = json.loads(gzip.decompress(EXPECTED_PATH.read_bytes()))
    return list(zip(replay_calls(), expected_snapshots, strict=True))


@pytest.mark.parametrize("field", ["stamp", "ids", "status"])
def test_exact_field_equals_reference(snapshot_pairs, field):
    for actual, expected in snapshot_pairs:
        assert actual[field] == expected[field], f"at stamp {expected['stamp']}"


@pytest.mark.parametrize("field", [name for name in FORECAST_ARRAYS if not name.startswith("mode")])
def test_forecast_array_matches_reference(snapshot_pairs, field):
    for actual, expected in snapshot_pairs:
        message = f"at stamp {expected['stamp']}, ids {expected['ids']}"
        assert_allclose(actual[field], expected[field], rtol=0, atol=TOLERANCE, err_msg=message)


def test_modes_match_reference(snapshot_pairs):
    for actual, expected in snapshot_pairs:
        message = f"at stamp {expected['stamp']}, ids {expected['ids']}"
        assert_allclose(
            actual["mode_probability"],
            expected["mode_probability"],
            rtol=0,
            atol=TOLERANCE,
            err_msg=message,
        )
        for row, probabilities in enumerate(np.array(expected["mode_probability"])):
            # Modes are sorted by probability, so rounding can swap two that are equally likely.
            # The probability is one more coordinate, which allows such swaps and no others.
            actual_modes, expected_modes = (
                np.column_stack([np.reshape(modes[row], (len(probabilities), -1)), probabilities])
                for modes in (actual["modes"], expected["modes"])
            )
            differences = cdist(actual_modes, expected_modes, "chebyshev")
            assert differences[linear_sum_assignment(differences)].max() <= TOLERANCE, message


def test_running_scores_match_reference(snapshot_pairs):
    for actual, expected in snapshot_pairs:
        assert actual["scores"] == pytest.approx(expected["scores"], abs=TOLERANCE)


def test_reference_depends_on_learned_routes(snapshot_pairs):
    snapshots_without_routes = replay_calls(Settings(learn_routes=False))
    path_differences = [
        np.abs(np.subtract(without_routes["path"], expected["path"])).max()
        for without_routes, (_, expected) in zip(
            snapshots_without_routes, snapshot_pairs, strict=True
        )
    ]
    assert path_differences[0] <= TOLERANCE
    assert max(path_differences) > 1.0


if __name__ == "__main__":
    EXPECTED_PATH.write_bytes(gzip.compress(json.dumps(replay_calls()).encode(), mtime=0))
