"""Pooling the routes of several robots, in Python and with `htp merge-routes`."""

from pathlib import Path

import pytest

from htp_ros.cli.main import main
from htp_ros.core.surroundings import RAY_REACH


@pytest.fixture
def make_robot(make_forecaster, make_floor):
    """`make_robot(lane)` returns a forecaster that has learned one lane on a mapped floor."""

    def make(lane, partition=10, map_id=""):
        robot = make_forecaster()
        robot.set_map(*make_floor(partition), map_id=map_id)
        robot.feed_lane(lane)
        return robot

    return make


@pytest.fixture
def save_routes(tmp_path):
    """`save_routes(robot, name)` returns the path of the file that it writes."""

    def save(robot, name):
        robot.save_routes(tmp_path / name)
        return tmp_path / name

    return save


def test_merge_adds_each_segment_once_by_any_route(make_robot, save_routes):
    first, second, third = map(make_robot, (1, 2, 3))
    lane_size = len(first.routes)
    second_path = save_routes(second, "second")
    first.merge_routes(second_path)
    first.merge_routes(second_path)
    assert first.get_lanes() == {1, 2}
    assert len(first.routes) == 2 * lane_size

    first.feed_lane(4)
    first_count = len(first.routes)
    third.merge_routes(second_path)
    third.merge_routes(save_routes(first, "first"))
    first.load_routes(save_routes(first, "first"))
    for path in (second_path, save_routes(third, "third"), save_routes(first, "first")):
        first.merge_routes(path)
    assert first.get_lanes() == {1, 2, 3, 4}
    assert len(first.routes) == len(third.routes) == first_count + lane_size


def test_merged_segments_are_recognised_in_another_frame(
    make_robot, make_forecaster, make_floor, save_routes
):
    first = make_robot(1)
    segment_count = len(first.routes)
    second = make_forecaster()
    second.set_map(make_floor(10)[0], 0.1, (40.0, -7.0, 1.0))
    second.merge_routes(save_routes(first, "first"))
    assert len(second.routes) == segment_count
    first.merge_routes(save_routes(second, "second"))
    assert len(first.routes) == segment_count


def test_merge_keeps_floors_apart_and_adds_doors(make_robot, make_floor, save_routes):
    robot = make_robot(1, partition=4)
    robot.merge_routes(save_routes(make_robot(2, partition=20), "other walls"))
    robot.merge_routes(save_routes(make_robot(3, partition=4, map_id="upper"), "other id"))
    robot.merge_routes(save_routes(make_robot(5, partition=4), "same floor"))
    assert robot.get_lanes() == {1, 5}
    assert robot.get_wall_distance((3.5, 5.0)) == RAY_REACH
    assert robot.get_wall_distance((3.5, 3.0)) < 1
    robot.set_map(*make_floor(20))
    assert robot.get_lanes() == {2}
    robot.set_map(*make_floor(4), map_id="upper")
    assert robot.get_lanes() == {3}


def test_format1_file_is_merged_once(forecaster, save_routes):
    format1_path = Path(__file__).with_name("format1_routes") / "map.routes"
    forecaster.merge_routes(format1_path)
    segment_count = len(forecaster.routes)
    forecaster.load_routes(save_routes(forecaster, "migrated"))
    forecaster.merge_routes(format1_path)
    assert len(forecaster.routes) == segment_count > 0
    assert forecaster.context.floor_count == 1


def test_command_pools_every_floor_and_is_idempotent(
    make_robot, make_forecaster, make_floor, save_routes, tmp_path, capsys
):
    robots = [make_robot(1), make_robot(2), make_robot(3, partition=20, map_id="upper")]
    inputs = [str(save_routes(robot, f"robot{index}")) for index, robot in enumerate(robots)]
    pooled_path = tmp_path / "pooled"
    assert main(["merge-routes", *inputs, "--out", str(pooled_path)]) == 0
    assert "floor 2 (map_id 'upper')" in capsys.readouterr().out
    assert main(["merge-routes", str(pooled_path), *inputs, "--out", str(tmp_path / "again")]) == 0
    assert (tmp_path / "again").read_bytes() == pooled_path.read_bytes()

    robot = make_forecaster()
    robot.set_map(*make_floor(10))
    robot.load_routes(pooled_path)
    assert robot.get_lanes() == {1, 2}
    robot.set_map(*make_floor(20), map_id="upper")
    assert robot.get_lanes() == {3}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("missing", "does not exist"),
        ("text", "not a file of routes"),
        ("frame", "learned in a map frame"),
    ],
)
def test_command_names_a_bad_input_and_writes_nothing(
    make_forecaster, save_routes, tmp_path, capsys, fault, message
):
    robot = make_forecaster()
    robot.feed_lane(1)
    good_path = save_routes(robot, "good")
    bad_path = tmp_path / "bad"
    if fault == "text":
        bad_path.write_text("notes")
    elif fault == "frame":
        robot.set_map_frame((5, 0, 0))
        robot.save_routes(bad_path)
    assert (
        main(["merge-routes", str(good_path), str(bad_path), "--out", str(tmp_path / "out")]) == 1
    )
    error = capsys.readouterr().err
    assert str(bad_path) in error
    assert message in error
    assert not (tmp_path / "out").exists()


def test_command_replaces_neither_an_input_nor_another_kind_of_file(
    make_robot, save_routes, tmp_path
):
    input_path = save_routes(make_robot(1), "robot")
    notes_path = tmp_path / "notes"
    notes_path.write_text("notes")
    for output_path in (input_path, notes_path):
        contents = output_path.read_bytes()
        assert main(["merge-routes", str(input_path), "--out", str(output_path), "--force"]) == 1
        assert output_path.read_bytes() == contents
