"""The shapes and frames of the animation."""

import numpy as np
import pytest
from PIL import Image

from htp_ros.core.displacement import ConstantVelocity, compute_mahalanobis_squared
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.forecast import Forecaster
from htp_ros.visualization.animation import write_animation
from htp_ros.visualization.colours import get_track_colour
from htp_ros.visualization.frame_renderer import LEGEND_HEIGHT, FrameRenderer
from htp_ros.visualization.segment import AnimationSegment
from htp_ros.visualization.shapes import (
    build_display_skeletons,
    compute_ellipse_outlines,
    rasterize_walls,
)


def test_ellipse_outline_is_at_the_chi_squared_bound():
    covariance = np.array([[2.0, 0.6], [0.6, 0.5]])
    centre = np.array([3.0, 4.0])
    outline = compute_ellipse_outlines(centre, covariance)
    assert compute_mahalanobis_squared(outline - centre, covariance) == pytest.approx(4.60517)


def test_hidden_joint_is_flagged_and_drawn_at_its_rest_position():
    forecaster = Forecaster(ConstantVelocity())
    joints = REST_POSE + np.array([5, 6, 0.92])
    is_hidden = np.isin(np.arange(22), [5, 6, 21])
    forecaster.observe_tracks(1, ["a"], [[5, 6]])
    forecaster.observe_skeletons(1, ["a"], [np.where(is_hidden[:, None], np.nan, joints)], "jta22")
    skeletons, is_visible = build_display_skeletons(forecaster.predict().window)
    assert (is_visible[0] == ~is_hidden).all()
    assert skeletons[0] == pytest.approx(joints, abs=1e-5)


def test_wall_thinner_than_a_pixel_is_rasterized_without_gaps():
    cells = np.zeros((200, 200), np.int8)
    cells[10] = 100  # After the map's rotation, this row lies along x = 4.475.
    occupancy_map = OccupancyMap(cells, 0.05, (5, 0, np.pi / 2))
    mask = rasterize_walls(occupancy_map, np.zeros(2), 0.2 * np.eye(2), (40, 30))
    assert mask[:, 22].all() and mask.sum() == 30


@pytest.mark.parametrize(
    "robot, expected_in_view",
    [(None, [[0, 3.5], [0, -3.5], [3.5, 0], [-3.5, 0]]), ([14.0, 3.0], [[0, 0], [14.0, 3.0]])],
)
def test_view_of_a_standing_person_includes_a_margin_and_the_robot(robot, expected_in_view):
    forecaster = Forecaster(ConstantVelocity())
    forecaster.observe_tracks(1.0, ["a"], [[0.0, 0.0]], robot=robot)
    camera = FrameRenderer(AnimationSegment([forecaster.predict()]), 760).camera
    pixels = camera.project(np.array(expected_in_view))
    assert ((pixels > 0) & (pixels < camera.size)).all()


def test_each_gif_frame_contains_exactly_the_colours_of_its_tracks(tmp_path):
    forecaster = Forecaster(ConstantVelocity())
    forecasts = []
    for frame in range(12):
        ids = ["2", "1"] if frame < 3 else ["1"]
        positions = [[frame / 2, 3 * int(track_id)] for track_id in ids]
        forecaster.observe_tracks(0.4 * frame, ids, positions)
        forecasts.append(forecaster.predict())
    write_animation([AnimationSegment(forecasts)], tmp_path / "a.gif")
    colours = {track_id: np.multiply(get_track_colour(track_id), 255) // 1 for track_id in "12"}
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (12, 400)
        for frame, forecast in enumerate(forecasts):
            gif.seek(frame)
            pixels = np.asarray(gif.convert("RGB"))[:-LEGEND_HEIGHT]
            drawn_ids = {
                track_id
                for track_id, colour in colours.items()
                if (pixels == colour).all(axis=-1).any()
            }
            assert drawn_ids == set(forecast.ids)
    assert drawn_ids == {"1"}
