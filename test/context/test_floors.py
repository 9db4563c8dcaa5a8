"""Each floor has its own routes and doors, in memory and in one file."""

from dataclasses import replace

import numpy as np
import pytest

from htp_ros.context.map_fingerprint import is_same_floor
from htp_ros.context.route_file import read_route_file
from htp_ros.context.scene_context import SceneContext
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.surroundings import RAY_REACH
from htp_ros.data.synthetic.floor_plan import generate_floor_plan


def crop_to_explored(occupancy_map, fraction):
    """Return the map as SLAM has it after exploring that `fraction` of it, from its high x."""
    first_column = int((1 - fraction) * occupancy_map.cells.shape[1])
    x, y, yaw = occupancy_map.origin
    origin = (x + first_column * occupancy_map.resolution, y, yaw)
    return OccupancyMap(occupancy_map.cells[:, first_column:], occupancy_map.resolution, origin)


@pytest.mark.parametrize("other_partitions", [(20,), (11,), (), (10, 20)])
def test_floors_with_equal_outer_walls_keep_their_own_routes(
    forecaster, make_floor, other_partitions
):
    forecaster.set_map(*make_floor(10))
    forecaster.feed_lane(1)
    forecaster.set_map(*make_floor(*other_partitions))
    assert len(forecaster.routes) == 0
    forecaster.feed_lane(2)
    forecaster.set_map(*make_floor(10))
    assert forecaster.get_lanes() == {1}
    forecaster.set_map(*make_floor(*other_partitions))
    assert forecaster.get_lanes() == {2}


def test_person_in_view_during_a_floor_change_is_learned_only_on_the_first_floor(
    forecaster, make_floor
):
    forecaster.set_map(*make_floor(10))
    forecaster.feed_lane(1, pause=0)
    forecaster.set_map(*make_floor(6.6))
    forecaster.feed_lane(8)
    assert forecaster.get_lanes() == {8}
    assert forecaster.get_wall_distance((5.0, 1.0)) < 2
    forecaster.set_map(*make_floor(10))
    assert forecaster.get_lanes() == {1}


def test_map_id_tells_apart_floors_with_equal_walls(forecaster, make_floor):
    for lane, map_id in enumerate(["", "2", "Étage 3"], start=1):
        forecaster.set_map(*make_floor(10), map_id=map_id)
        forecaster.feed_lane(lane)
    for lane, map_id in enumerate(["", "2", "Étage 3"], start=1):
        forecaster.set_map(*make_floor(10), map_id=map_id)
        assert forecaster.get_lanes() == {lane}


@pytest.mark.parametrize("is_id_first", [False, True])
def test_map_and_map_id_may_change_in_either_order(forecaster, make_floor, is_id_first):
    context = forecaster.context
    partitions = {"1": 10, "2": 20}

    def select_floor(map_id):
        changes = [
            lambda: forecaster.set_map(*make_floor(partitions[map_id]), map_id=context.map_id),
            lambda: context.set_map_id(map_id),
        ]
        first_change, second_change = changes[::-1] if is_id_first else changes
        first_change()
        forecaster.feed_lane(9)
        second_change()

    forecaster.set_map(*make_floor(10), map_id="1")
    forecaster.feed_lane(1)
    select_floor("2")
    forecaster.feed_lane(2)
    select_floor("1")
    assert forecaster.get_lanes() == {1}
    select_floor("2")
    assert forecaster.get_lanes() == {2}


def test_map_id_separates_floors_without_a_map(forecaster):
    for map_id in "12":
        forecaster.set_map(None, map_id=map_id)
        forecaster.feed_lane(int(map_id))
    forecaster.set_map(None, map_id="1")
    assert forecaster.get_lanes() == {1}


def test_routes_learned_before_the_first_map_belong_to_its_floor(forecaster, make_floor):
    forecaster.feed_lane(1)
    forecaster.set_map(*make_floor(10))
    forecaster.set_map(*make_floor(20))
    forecaster.set_map(*make_floor(10))
    assert forecaster.get_lanes() == {1}


@pytest.mark.parametrize("seed", range(8))
def test_map_that_slam_extends_stays_one_floor(forecaster, seed):
    rng = np.random.default_rng(seed)
    full_map = generate_floor_plan(rng).map
    forecaster.set_occupancy_map(crop_to_explored(full_map, 0.15))
    forecaster.feed_lane(50)
    for fraction in (0.2, 0.5, 0.55, 1.0, 1.0):
        explored = crop_to_explored(full_map, fraction)
        cells = explored.cells.copy()
        cells[(cells == 0) & (rng.random(cells.shape) < 0.001)] = 100  # specks
        pose_error = (*rng.uniform(-0.1, 0.1, 2), rng.uniform(-0.003, 0.003))
        forecaster.set_occupancy_map(replace(explored, cells=cells).transform(pose_error))
        assert len(forecaster.routes) > 0
    assert forecaster.context.floor_count == 1


def test_loop_closure_stays_on_the_floor(make_floor):
    before = OccupancyMap.from_cells(*make_floor(10, 20))
    cells = np.insert(before.cells, [150] * 9, before.cells[:, 150:151], axis=1)
    assert is_same_floor(before, replace(before, cells=cells))


def test_furniture_and_a_closed_door_do_not_make_a_new_floor(make_floor):
    before = OccupancyMap.from_cells(*make_floor(10))
    cells = before.cells.copy()
    cells[60:72, 100:102] = 100
    for column in range(130, 290, 30):
        cells[50:58, column : column + 12] = 100
    assert is_same_floor(before, replace(before, cells=cells))


def make_warehouse(wall_x=None, wall_length=0):
    """Return a map of 80 by 50 m, with one free-standing wall if `wall_x` is given."""
    cells = np.full((500, 800), 100, dtype=np.int8)
    cells[2:-2, 2:-2] = 0
    if wall_x is not None:
        cells[100 : 100 + 10 * wall_length, 10 * wall_x] = 100
    return OccupancyMap(cells, 0.1, (0.0, 0.0, 0.0))


@pytest.mark.parametrize(
    ("first_wall", "second_wall", "is_same"),
    [
        ((10, 4), (30, 4), False),
        ((), (30, 9), False),
        ((), (30, 5), True),
        ((10, 2), (30, 2), True),
    ],
    ids=["moved wall", "added long wall", "added short wall", "moved furniture"],
)
def test_one_wall_tells_apart_the_floors_of_a_large_building(first_wall, second_wall, is_same):
    first = make_warehouse(*first_wall)
    second = make_warehouse(*second_wall)
    assert is_same_floor(first, second) == is_same
    assert is_same_floor(second, first) == is_same


def test_routes_follow_an_edited_map_to_another_origin(forecaster, make_floor):
    cells, resolution, _ = make_floor(10)
    forecaster.set_map(cells, resolution, (0, 0, 0))
    forecaster.feed_lane(1)
    cells[80:85, 200:205] = 100
    forecaster.set_map(cells, resolution, (0, 7, 0))
    assert forecaster.get_lanes() == {8}


@pytest.mark.parametrize("second_floor", [((20,), ""), ((10,), "upper"), (None, "")])
def test_save_keeps_the_floors_of_a_file_that_was_not_loaded(
    make_forecaster, make_floor, route_path, second_floor
):
    first = make_forecaster()
    first.set_map(*make_floor(10))
    first.feed_lane(1)
    first.save_routes(route_path)

    partitions, map_id = second_floor
    second = make_forecaster()
    if partitions is not None:
        second.set_map(*make_floor(*partitions), map_id=map_id)
    for lane in (1, 2):  # The first has the same segment hashes as on the other floor.
        second.feed_lane(lane)
        second.save_routes(route_path)

    second_stored, first_stored = read_route_file(route_path).floors
    assert len(second_stored.routes.hashes) == len(second.routes)
    np.testing.assert_array_equal(first_stored.routes.segments.points, first.routes.segments.points)


def test_save_after_a_loop_closure_leaves_no_copy_of_the_floor(forecaster, make_floor, route_path):
    cells, resolution, origin = make_floor(10, 20)
    forecaster.set_map(cells, resolution, origin)
    forecaster.feed_lane(1)
    forecaster.save_routes(route_path)
    forecaster.set_map(np.insert(cells, [150] * 9, cells[:, 150:151], axis=1), resolution, origin)
    forecaster.save_routes(route_path)
    assert len(read_route_file(route_path).floors) == 1


def test_different_floor_plans_are_different_floors():
    maps = [generate_floor_plan(np.random.default_rng(seed)).map for seed in range(8)]
    for index, first in enumerate(maps):
        assert [is_same_floor(first, second) for second in maps[:index]] == [False] * index


def test_new_slam_run_in_a_shared_lobby_does_not_take_over_a_known_floor(forecaster, make_floor):
    other_floor = OccupancyMap.from_cells(*make_floor(15))
    forecaster.set_map(*make_floor(10))
    forecaster.feed_lane(1)
    for fraction in (0.2, 0.4, 1.0):
        forecaster.set_occupancy_map(crop_to_explored(other_floor, fraction))
    assert len(forecaster.routes) == 0
    forecaster.set_map(*make_floor(10))
    assert forecaster.get_lanes() == {1}


@pytest.mark.parametrize("is_load_first", [False, True])
def test_one_file_restores_the_routes_and_doors_of_each_floor(
    forecaster, make_forecaster, make_floor, route_path, is_load_first
):
    floors = {1: (4, ""), 2: (20, ""), 3: (4, "upper")}  # by lane: partition and map_id
    for lane, (partition, map_id) in floors.items():
        forecaster.set_map(*make_floor(partition), map_id=map_id)
        forecaster.feed_lane(lane)
    forecaster.save_routes(route_path)

    restarted = make_forecaster()
    if not is_load_first:
        restarted.set_map(*make_floor(20))
    restarted.load_routes(route_path)
    for lane, (partition, map_id) in floors.items():
        restarted.set_map(*make_floor(partition), map_id=map_id)
        assert restarted.get_lanes() == {lane}
    assert restarted.get_wall_distance((3.5, 3.0)) == RAY_REACH
    assert restarted.get_wall_distance((3.5, 1.0)) < 1
    assert not restarted.predict().map.is_wall(np.array([4.1, 3.0]))
    expected_rate = forecaster.get_surroundings().map_doubt(1)
    assert restarted.get_surroundings().map_doubt(1) == expected_rate > 0


def test_reset_clears_every_floor(forecaster, make_floor):
    for partition in (10, 20):
        forecaster.set_map(*make_floor(partition))
        forecaster.feed_lane(1)
    forecaster.reset()
    forecaster.set_map(*make_floor(10))
    assert len(forecaster.routes) == 0


def test_floors_and_their_segments_are_bounded(forecaster):
    config = replace(forecaster.context.config, max_floors=4, max_inactive_segments=45)
    forecaster.context = SceneContext(config)
    for floor_number in range(7):
        forecaster.set_map(None, map_id=str(floor_number))
        forecaster.feed_lane(1)
    current, *others = forecaster.context.export_routes().floors
    assert len(current.routes.hashes) > 15
    assert [len(floor.routes.hashes) for floor in others] == [15, 15, 15]
