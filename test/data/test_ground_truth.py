"""Ground truth from a recording with several sensors."""

import numpy as np
import pytest

from htp_ros.core.recording import Recording, Tracks
from htp_ros.data.ground_truth import assign_track_ids


@pytest.mark.parametrize("clock_offset", [-995.0, 3.0])
def test_sensor_with_a_wrong_clock_adds_no_second_copy_of_a_person(clock_offset):
    messages = []
    for step in range(100):
        time = 1000 + step / 10
        position = np.array([[step / 10, 0.0]])
        offset = clock_offset if step >= 30 else 0.0
        messages.append(Tracks(time, ["a"], position, sensor="lidar"))
        messages.append(Tracks(time + offset, ["b"], position, delay=-offset, sensor="camera"))
    tracked = assign_track_ids(Recording("", messages)).tracks
    assert [tracks.stamp for tracks in tracked] == pytest.approx(1000 + np.arange(100) / 10)
    assert {len(tracks.ids) for tracks in tracked} == {1}
