"""What a forecaster learns about one floor, and what a model is then given."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.context.scene_context import SceneContext
from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.geometry import transform_points
from htp_ros.core.surroundings import RAY_ANGLES, RAY_REACH, ROUTE_PAST

CORNER_ROUTE_END = [3, 1.8]  # 4.8 s after (0, 0), on the default walk


@pytest.mark.parametrize("rate", [1, 2.5, 10, 30])
def test_route_is_learned_from_tracks_in_both_directions(forecaster, rate):
    forecaster.feed_walk(rate=rate)
    np.testing.assert_allclose(forecaster.get_route_end(), CORNER_ROUTE_END, atol=0.45)
    reversed_end = forecaster.get_route_end((3.0, 2.0), velocity=(0.0, -1.0))
    np.testing.assert_allclose(reversed_end, [-2.8, -2], atol=0.45)
    assert forecaster.get_route_end((20.0, 0.0)) is None
    assert 6 <= forecaster.routes.area <= 16


def test_routes_are_learned_only_while_learn_routes_is_set(make_forecaster):
    forecaster = make_forecaster(learn_routes=False)
    forecaster.feed_lane(1)
    assert len(forecaster.routes) == 0
    forecaster.settings = replace(forecaster.settings, learn_routes=True)
    forecaster.feed_lane(2)
    forecaster.settings = replace(forecaster.settings, learn_routes=False)
    forecaster.feed_lane(3)
    assert forecaster.get_lanes() == {2}


def test_robot_path_is_not_learned(forecaster):
    for index in range(200):
        forecaster.observe_tracks(100 + index / 10, [], [], robot=[index / 10, 0.0])
    assert len(forecaster.routes) == 0


def test_later_samples_change_neither_routes_nor_walls_at_a_stamp(make_forecaster, make_room):
    def query_at_stamp_108(message_count):
        forecaster = make_forecaster()
        forecaster.set_map(*make_room())
        for index in range(message_count):
            forecaster.observe_tracks(100 + index / 10, ["a"], [[index / 10 - 4, 0]])
        view = forecaster.get_surroundings(108.0)
        routes = view.routes(np.array([[-2.0, 0.0]]), np.array([[1.0, 0.0]]))
        return routes, view.rays(np.array([[1.0, 0.0]]), np.zeros(1)), view.map_doubt(1)

    expected = query_at_stamp_108(message_count=81)
    np.testing.assert_equal(query_at_stamp_108(message_count=161), expected)
    assert expected[0].known.any()


def test_routes_and_walls_follow_the_map_frame_across_a_frame_jump(forecaster, make_room):
    forecaster.set_map_frame((0, 0, 0))
    forecaster.set_map(*make_room())
    forecaster.feed_walk()
    forecaster.restart()
    pose = (4e5, 5e6, np.pi / 2)
    forecaster.set_map_frame(pose)
    route_end = forecaster.get_route_end(pose[:2], velocity=(0.0, 1.0))
    np.testing.assert_allclose(route_end, [-1.8, 3], atol=0.3)
    assert forecaster.get_wall_distance((4e5, 5e6 + 1), np.pi / 2) == pytest.approx(3, abs=0.16)
    assert forecaster.predict().map.is_wall(transform_points(np.array([4.02, 0]), pose))


def test_frame_jump_clears_routes_that_have_no_map_frame(forecaster):
    forecaster.feed_walk()
    forecaster.restart()
    assert len(forecaster.routes) == 0


def test_routes_without_a_map_expire_as_the_robot_drives(forecaster):
    forecaster.context.config = replace(forecaster.context.config, route_lifetime=300.0)
    forecaster.feed_walk()
    for index in range(100):
        robot_position = np.array([50 + 0.4 * index, 0])
        stamp = 120 + 0.4 * index
        forecaster.observe_tracks(stamp, ["a"], [robot_position + 1], robot=robot_position)
    assert len(forecaster.routes) > 0
    assert forecaster.get_route_end() is None


def test_full_memory_evicts_from_the_busiest_locations(forecaster):
    forecaster.context = SceneContext(replace(forecaster.context.config, max_segments=1500))
    crowd_offsets = np.outer(np.arange(20), [0, 0.02])
    forecaster.feed_walk(rate=2.5)
    for _ in range(4):
        forecaster.feed_walk(lambda elapsed: crowd_offsets + np.array([elapsed, 50]), rate=2.5)
        assert len(forecaster.routes) <= 1500
    assert len(forecaster.routes) > 1300
    np.testing.assert_allclose(forecaster.get_route_end(), CORNER_ROUTE_END, atol=0.3)


@pytest.mark.parametrize("resolution", [0.025, 0.05, 0.1, 0.25])
def test_no_ray_passes_through_a_diagonal_wall(forecaster, resolution):
    forecaster.set_map(100 * np.eye(round(30 / resolution)), resolution, (-15, -15, 0))
    positions = np.random.default_rng(0).uniform(-3, 3, (50, 1)) + np.array([1.0, -1.0])
    headings = np.full(50, 0.75 * np.pi)
    is_forward = np.abs(RAY_ANGLES) < 1
    view = forecaster.get_surroundings()
    expected = 2**0.5 / np.cos(RAY_ANGLES[is_forward])
    errors = view.rays(positions, headings)[:, is_forward] - expected
    assert np.abs(errors).max() < 0.4 + 2 * resolution
    assert (view.rays(positions + 1e4, headings) == RAY_REACH).all()


def test_crossed_wall_stays_open_after_a_map_update(forecaster, make_room):
    forecaster.set_map(*make_room())
    assert forecaster.get_wall_distance() == pytest.approx(3, abs=0.16)
    forecaster.feed_walk(lambda elapsed: np.array([[elapsed, 0.1]]))
    forecaster.set_map(*make_room(row_count=220))

    assert forecaster.get_wall_distance((3.5, 0.1)) == RAY_REACH
    assert forecaster.get_wall_distance((1.0, 2.0)) == pytest.approx(3, abs=0.16)
    assert forecaster.get_surroundings().map_doubt(1) > 0
    is_wall = forecaster.predict().map.is_wall(np.array([[4.02, 0.3], [4.02, 2.0]]))
    assert is_wall.tolist() == [False, True]
    assert len(forecaster.routes) > 0
    forecaster.set_map(None)
    assert forecaster.get_wall_distance((1.0, 2.0)) == RAY_REACH


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resolution": -1}, "resolution"),
        ({"map_id": 2}, "map_id"),
        ({"map_id": "x" * 257}, "map_id"),
        ({"map_id": "first\nfloor"}, "map_id"),
    ],
)
def test_invalid_map_changes_nothing(forecaster, make_room, changes, message):
    forecaster.set_map(*make_room())
    forecaster.feed_walk()
    cells, resolution, origin = make_room(wall_column=180)
    with pytest.raises(ValueError, match=message):
        forecaster.set_map(cells, **({"resolution": resolution, "origin": origin} | changes))
    assert forecaster.get_wall_distance() < 4
    assert len(forecaster.routes) > 0


class RouteFollower(ConstantVelocity):
    """A model that follows the route whose anchor is nearest."""

    def __call__(self, window):
        prediction = super().__call__(window)
        routes = window.surroundings.routes(window.position, window.velocity)
        distances = np.linalg.norm(routes.points[:, :, ROUTE_PAST], axis=-1)
        distances[routes.known == 0] = np.inf
        for person, route in enumerate(distances.argmin(axis=1)):
            if routes.known[person, route]:
                points = routes.points[person, route]
                future = points[ROUTE_PAST + 1 :] - points[ROUTE_PAST]
                prediction.path[person] = window.position[person] + future
        return prediction


@pytest.mark.parametrize("method", ["load_routes", "merge_routes"])
def test_imported_routes_are_disabled_while_they_increase_error(
    make_forecaster, route_path, method
):
    teacher = make_forecaster()
    teacher.feed_walk()
    teacher.save_routes(route_path)
    forecaster = make_forecaster(RouteFollower(), learn_routes=False)
    getattr(forecaster, method)(route_path)

    forecaster.feed_walk(lambda elapsed: np.array([[elapsed - 3, 0]]))
    assert forecaster.get_route_end() is None
    assert len(forecaster.routes) == len(teacher.routes)
    for _ in range(6):
        forecaster.feed_walk(start=forecaster.newest_stamp + 1)
    assert forecaster.get_route_end() is not None
