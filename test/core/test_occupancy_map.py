"""Queries on an occupancy map, its wall rasters, and its validation."""

import numpy as np
import pytest

from htp_ros.core.geometry import compose_poses, invert_pose, transform_points
from htp_ros.core.occupancy_map import MAX_CELLS, OccupancyMap
from htp_ros.core.wall_raster import WallRaster


def make_wall_map(origin=(0.0, 0.0, 0.0)):
    """Return a map with a wall at x = 2, unknown cells at x = 3 and uncertain ones at x = 3.5."""
    cells = np.zeros((80, 100))
    cells[:, 40] = 100
    cells[:, 60] = -1
    cells[:, 70] = 50
    return OccupancyMap.from_cells(cells, 0.05, origin)


def test_only_occupied_cells_are_walls_and_row_0_is_at_the_origin():
    points = np.array([[2.02, 0.01], [1.99, 1], [3.02, 1], [3.52, 1], [2.02, -0.01], [np.nan, 0]])
    assert make_wall_map().is_wall(points).tolist() == [True] + [False] * 5


@pytest.mark.parametrize("seed", range(5))
def test_crossing_of_a_thin_wall_is_detected_at_any_map_pose(seed):
    rng = np.random.default_rng(seed)
    pose = (*rng.uniform(-5e6, 5e6, 2), rng.uniform(-3, 3))
    paths = rng.uniform(0.2, 3.8, (200, 3, 2))
    paths = paths[(abs(paths[..., 0] - 2.025) > 0.03).all(axis=1)]
    expected = (paths[..., 0] > 2).any(axis=1) & (paths[..., 0] < 2).any(axis=1)
    actual = make_wall_map().transform(pose).is_crossed_by(transform_points(paths, pose))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_allclose(compose_poses(pose, invert_pose(pose)), 0, atol=1e-8)


def test_wall_points_are_the_centres_of_the_wall_cells_in_a_box():
    points = make_wall_map((10.0, 0.0, np.pi / 2)).get_wall_points((9.0, 0), (20, 20))
    assert len(points) == 20
    np.testing.assert_allclose(points[:, 1], 2.025)


@pytest.mark.parametrize("factor", [1, 2, 3, 7])
def test_both_wall_rasters_agree_where_their_cells_coincide(factor):
    cells = np.random.default_rng(factor).choice([-1, 0, 100], (50, 61), p=[0.49, 0.49, 0.02])
    occupancy_map = OccupancyMap.from_cells(cells, 0.05, (3.0, -2.0, 0.0))
    whole = WallRaster.from_map(occupancy_map, 0.05 * factor)
    corner = np.array([3.0, -2.0])
    box = WallRaster.from_box(occupancy_map, corner, whole.cell_size, whole.is_wall.shape)
    assert whole.is_wall.any()
    np.testing.assert_array_equal(box.is_wall, whole.is_wall)


@pytest.mark.parametrize(
    ("cells", "resolution", "origin", "message"),
    [
        (np.zeros(4), 0.05, (0, 0, 0), "shape"),
        (np.zeros((0, 4)), 0.05, (0, 0, 0), "shape"),
        (np.full((4, 4), 255), 0.05, (0, 0, 0), "0 to 100"),
        (np.full((4, 4), np.nan), 0.05, (0, 0, 0), "0 to 100"),
        (np.zeros((4, 4)), 0.0, (0, 0, 0), "resolution"),
        (np.zeros((4, 4)), np.nan, (0, 0, 0), "resolution"),
        (np.zeros((4, 4)), 0.05, (0, np.inf, 0), "origin"),
        (np.zeros((4, 4)), 0.05, (0, 0), "origin"),
        (np.broadcast_to(np.int8(0), (2, MAX_CELLS)), 0.05, (0, 0, 0), "limit"),
    ],
)
def test_malformed_or_oversized_map_is_rejected_with_its_cause(cells, resolution, origin, message):
    with pytest.raises(ValueError, match=message):
        OccupancyMap.from_cells(cells, resolution, origin)
