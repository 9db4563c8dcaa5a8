import math
from dataclasses import replace

import numpy as np
import pytest

from htp_ros.context import presence
from htp_ros.context.route_file import read_route_file
from htp_ros.core.geometry import invert_pose, transform_points
from htp_ros.forecast import FieldOfView
from htp_ros.planning import CollisionModel

LIDAR = FieldOfView(0, 0, 0, math.tau, 9)
ORIGIN = (-10, -10, 0)
BUSY_DOOR = (3.0, 0.6)  # in the corridor, in front of each door
UNUSED_DOOR = (-3.0, 0.6)


def make_corridor():
    """Return a corridor along x, 2.4 m wide, with rooms behind doors at x = 3 and -3 m."""
    cells = np.zeros((200, 200))
    cells[[87, 112]] = 100
    cells[112:, 100] = 100
    cells[112, 125:135] = 0
    cells[112, 65:75] = 0
    return cells


def get_door_traffic(time):
    """Every 8 s, a person comes out of the busy door and walks away along the corridor."""
    distance = 1.25 * (time % 8)
    return {str(time // 8): (3 + max(distance - 3, 0), max(3 - distance, 0))}


def get_density(forecast, position, step):
    grid = forecast.undetected
    point = transform_points(np.array(position, float), invert_pose(grid.origin))
    column, row = (point / grid.resolution).astype(int)
    return grid.density[step, row, column]


@pytest.fixture(scope="module")
def route_path(make_harness, tmp_path_factory):
    """A route file of 64 s of `get_door_traffic`."""
    harness = make_harness(make_corridor(), ORIGIN)
    harness.run(64, LIDAR, get_door_traffic)
    path = tmp_path_factory.mktemp("routes") / "corridor.routes"
    harness.forecaster.save_routes(path)
    return path


def test_prior_applies_out_of_view_and_spreads_at_walking_speed(make_harness):
    forecast = make_harness().run(0.2, replace(LIDAR, max_range=4))
    outside = get_density(forecast, (7, 0), 0)
    assert 0.01 < outside < 0.03
    center = np.array([get_density(forecast, (0, 0), step) for step in range(13)])
    assert 0 < center[0] < 0.05 * outside
    assert (np.diff(center) > 0).all()
    assert center[4] < 0.2 * outside  # Few people walk 4 m in 1.6 s.
    assert center[12] > 0.6 * outside


def test_undetected_density_does_not_enter_a_closed_room(make_harness):
    cells = np.full((200, 200), 0)
    cells[79:121, 79:121] = 100
    cells[80:120, 80:120] = 0
    walled = get_density(make_harness(cells, ORIGIN).run(2, LIDAR), (0, 0), 6)
    unwalled = get_density(make_harness().run(2, replace(LIDAR, max_range=2)), (0, 0), 6)
    assert walled < 0.3 * unwalled


def test_silent_sensor_stops_clearing_its_sector(make_harness):
    harness = make_harness()
    front = replace(LIDAR, angle=2.0, max_range=4)
    seen = get_density(harness.run(2, front, sensor="front"), (2, 0), 0)
    unseen = get_density(harness.run(4, replace(front, yaw=math.pi), sensor="rear"), (2, 0), 0)
    assert unseen > 10 * seen


@pytest.mark.parametrize("origin", [ORIGIN, (4e5, 5e6, 2.0)])
@pytest.mark.parametrize("method", ["load_routes", "merge_routes"])
def test_busy_door_counts_and_unused_door_does_not(make_harness, route_path, method, origin):
    pose = (*transform_points(np.array([10.0, 10.0]), origin), origin[2])
    harness = make_harness(make_corridor(), origin)
    unlearned = harness.run(1, LIDAR.transform(pose))
    getattr(harness.forecaster, method)(route_path)
    forecast = harness.forecaster.predict()
    busy, unused = transform_points(np.array([BUSY_DOOR, UNUSED_DOOR]), pose)
    assert get_density(forecast, busy, 5) > 10 * get_density(forecast, unused, 5)
    assert get_density(forecast, busy, 5) > 3 * get_density(unlearned, busy, 5)
    assert get_density(forecast, unused, 5) < get_density(unlearned, unused, 5)


def test_busy_door_is_stated_at_close_to_its_rate(make_harness):
    harness = make_harness(make_corridor(), ORIGIN)
    forecast = harness.run(160, LIDAR, get_door_traffic)
    points = BUSY_DOOR + np.outer(np.linspace(-1, 1, 21), (1, 0))  # across the stream of walkers
    positions = [[*get_door_traffic(time).values()] for time in np.arange(0, 8, 0.01)]
    observed = (np.linalg.norm(positions - points, axis=-1) < 0.6).mean(axis=0)
    parts = CollisionModel.from_forecast(forecast).compute_parts(points[:, None], [3.2])
    assert parts.undetected.mean() == pytest.approx(observed.mean(), rel=0.25)
    assert parts.undetected.max() > 0.6 * observed.max()


@pytest.mark.parametrize("track_duration", [0.8, 4.0])
def test_walker_counts_for_the_whole_track(make_harness, track_duration):
    harness = make_harness()
    harness.run(track_duration, LIDAR, lambda time: {"a": (1.2 * time, 2)})
    harness.run(2, LIDAR)
    walker_time = harness.forecaster.context.presence.grid.durations[:, 1:].sum()
    assert walker_time == pytest.approx(track_duration)


def test_density_moves_with_the_map_frame(make_harness, route_path):
    harness = make_harness(make_corridor(), ORIGIN)
    harness.forecaster.set_map_frame((0, 0, 0))
    harness.forecaster.load_routes(route_path)
    expected = get_density(harness.run(1, LIDAR), BUSY_DOOR, 5)
    pose = (1.0, 2.0, 0.5)
    harness.forecaster.set_map_frame(pose)
    forecast = harness.run(4, LIDAR.transform(pose))
    moved_door = transform_points(np.add(BUSY_DOOR, 0.01), pose)
    assert get_density(forecast, moved_door, 5) == pytest.approx(expected, rel=0.3)


def test_jump_of_the_map_frame_leaves_the_visible_region_clear(make_harness):
    harness = make_harness()
    harness.forecaster.set_map_frame((0, 0, 0))
    expected = get_density(harness.run(2, replace(LIDAR, max_range=3)), (0, 0), 0)
    harness.forecaster.set_map_frame((6, 0, 1))
    assert get_density(harness.forecaster.predict(), (0, 0), 0) < 3 * expected


def test_each_floor_keeps_its_own_presence(make_harness, route_path):
    harness = make_harness(make_corridor(), ORIGIN)
    forecaster = harness.forecaster
    forecaster.load_routes(route_path)
    learned = get_density(harness.run(1, LIDAR), BUSY_DOOR, 5)
    forecaster.set_map(make_corridor(), 0.1, ORIGIN, map_id="upstairs")
    assert get_density(harness.run(1, LIDAR), BUSY_DOOR, 5) < learned / 3
    forecaster.set_map(make_corridor(), 0.1, ORIGIN)
    assert get_density(harness.run(1, LIDAR), BUSY_DOOR, 5) > 0.8 * learned


def test_merging_twice_and_saving_changes_nothing(make_harness, route_path, tmp_path):
    forecaster = make_harness(make_corridor(), ORIGIN).forecaster
    forecaster.merge_routes(route_path)
    forecaster.merge_routes(route_path)
    forecaster.save_routes(tmp_path / "copy.routes")
    expected = read_route_file(route_path).floors[0].presence
    stored = read_route_file(tmp_path / "copy.routes").floors[0].presence
    np.testing.assert_array_equal(stored.keys, expected.keys)
    np.testing.assert_allclose(stored.durations, expected.durations, atol=1e-5)


def test_looping_bag_repeats_its_forecasts_and_loses_nothing(make_harness):
    harness = make_harness(make_corridor(), ORIGIN)
    start_stamp = harness.stamp
    expected = harness.run(8, LIDAR, get_door_traffic).undetected.density
    harness.run(8, LIDAR, get_door_traffic)
    learned = harness.forecaster.context.presence.export()
    harness.stamp = start_stamp
    repeated = harness.run(8, LIDAR, get_door_traffic).undetected.density
    np.testing.assert_allclose(repeated, expected, atol=1e-6)
    exported = harness.forecaster.context.presence.export()
    np.testing.assert_allclose(exported.durations, learned.durations, atol=1e-5)


def test_nothing_is_learned_without_learn_routes(make_harness):
    harness = make_harness(learn_routes=False)
    assert harness.run(4, LIDAR, get_door_traffic).undetected is not None
    assert not len(harness.forecaster.context.presence.grid.keys)


def test_full_grid_drops_distant_cells_and_old_habits_fade(monkeypatch):
    monkeypatch.setattr(presence, "MAX_CELLS", 100)
    grid = presence.NO_PRESENCE
    busy = np.full((10, 1 + presence.HEADING_COUNT), 100, np.float32)
    for row in range(-20, 20):
        keys = presence.encode_cells(np.c_[np.arange(-5, 5), np.full(10, row)])
        grid = grid.add(keys, busy)
        assert len(grid.keys) <= 100
        np.testing.assert_array_equal(grid.get_durations(keys), busy)
    for _ in range(60):
        grid = grid.add(keys, busy * np.eye(1, busy.shape[1], dtype=np.float32))
    durations = grid.get_durations(keys)
    np.testing.assert_allclose(durations[:, 0], presence.MAX_EXPOSURE, rtol=1e-5)
    assert durations[:, 1:].max() < 5
