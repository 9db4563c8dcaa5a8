"""A detector whose ids are only the indices in its list."""

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.forecast import Forecaster

FRAME_COUNT = 40


@pytest.mark.parametrize(
    "is_reversed",
    [np.arange(FRAME_COUNT) % 2 == 1, np.random.default_rng(0).random(FRAME_COUNT) < 0.5],
    ids=["alternating", "random"],
)
def test_rejection_names_the_option_that_ignores_ids(is_reversed):
    forecaster = Forecaster(ConstantVelocity())
    for frame in range(FRAME_COUNT):
        time = frame / 10
        positions = np.array([[1.2 * time, 0], [6, 4 - 0.9 * time]])
        order = [1, 0] if is_reversed[frame] else [0, 1]
        forecaster.observe_tracks(100 + time, ["0", "1"], positions[order])
        forecaster.predict()
    rejections = forecaster.status.rejections
    assert any("ignore_ids" in rejections.describe(key) for key in rejections.counts)
