"""`htp render`."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from htp_ros.cli.render import predict_segments
from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.recording import Recording, Tracks
from htp_ros.forecast import Forecaster
from htp_ros.visualization.animation import write_animation


def test_animation_continues_after_a_jump_of_the_fixed_frame(tmp_path):
    messages = [Tracks(100 + 0.4 * step, ["a"], np.array([[0.4 * step, 0]])) for step in range(10)]
    shifted_messages = [replace(tracks, positions=tracks.positions + 50) for tracks in messages[5:]]
    parts = [Recording("bag.1", messages[:5]), Recording("bag.2", shifted_messages)]
    segments = list(predict_segments(Forecaster(ConstantVelocity()), parts, 0.3, 2.5))
    assert [len(segment.forecasts) for segment in segments] == [4, 3]
    assert segments[1].forecasts[-1].velocity[0] == pytest.approx([1, 0])
    write_animation(segments, tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as image:
        assert image.n_frames == 7


@pytest.mark.parametrize("name, frame_count", [("a.gif", 3), ("a.webp", 3), ("a.png", 1)])
def test_render_draws_the_requested_time_range(run_htp, name, frame_count):
    assert run_htp(f"render walk.csv --start 1 --seconds 1.1 --width 800 --out {name}") == 0
    with Image.open(name) as image:
        assert (image.width, image.n_frames) == (800, frame_count)
