"""Saving and loading routes: frames, damage, and what a save does to the file system."""

import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from htp_ros.context.config import ContextConfig
from htp_ros.context.route_file import read_route_file
from htp_ros.context.scene_context import SceneContext
from htp_ros.core.window import Timing

CORNER_ROUTE_END = [3, 1.8]  # 4.8 s after (0, 0), on the default walk
FORMAT1_PATH = Path(__file__).with_name("format1_routes") / "map_frame.routes"


@pytest.fixture
def saved_path(make_forecaster, make_room, route_path):
    """A file with the default walk, learned in the default room at epoch stamps."""
    forecaster = make_forecaster()
    forecaster.set_map(*make_room())
    forecaster.feed_walk(start=1.8e9)
    forecaster.save_routes(route_path)
    return route_path


def test_saved_routes_follow_their_map_to_another_origin(forecaster, make_room, saved_path):
    forecaster.set_map(make_room()[0], 0.05, (10.0, -5.0, 0.0))
    forecaster.load_routes(saved_path)
    np.testing.assert_allclose(forecaster.get_route_end((10.0, 0.0)), CORNER_ROUTE_END, atol=0.3)


@pytest.mark.parametrize(("wall_column", "map_id"), [(140, ""), (80, "upper")])
def test_file_without_the_current_floor_is_rejected_and_changes_nothing(
    forecaster, make_room, saved_path, wall_column, map_id
):
    forecaster.set_map(*make_room(wall_column), map_id=map_id)
    forecaster.feed_lane(-2)
    with pytest.raises(ValueError, match="another map"):
        forecaster.load_routes(saved_path)
    assert forecaster.get_lanes() == {-2}


def test_load_replaces_the_routes_in_memory(forecaster, make_room, saved_path):
    forecaster.set_map(*make_room())
    forecaster.feed_lane(-2)
    forecaster.load_routes(saved_path)
    assert min(forecaster.get_lanes()) == 0


@pytest.mark.parametrize("is_load_first", [True, False])
@pytest.mark.parametrize("has_map", [True, False])
@pytest.mark.parametrize("has_map_frame", [True, False])
def test_saved_routes_follow_the_map_frame_only_if_learned_in_one(
    make_forecaster, make_room, route_path, has_map_frame, has_map, is_load_first
):
    earlier = make_forecaster()
    if has_map_frame:
        earlier.set_map_frame((0, 0, 0))
    if has_map:
        earlier.set_map(*make_room())
    earlier.feed_walk()
    earlier.save_routes(route_path)

    later = make_forecaster()
    if is_load_first:
        later.load_routes(route_path)
    later.set_map_frame((30, 0, 0))
    if not is_load_first:
        later.load_routes(route_path)
    x = 30.0 if has_map_frame else 0.0
    np.testing.assert_allclose(later.get_route_end((x, 0.0)), CORNER_ROUTE_END, atol=0.3)
    later.set_map(make_room()[0], 0.05, (x, -5.0, 0.0))
    np.testing.assert_allclose(later.get_route_end((x, 0.0)), CORNER_ROUTE_END, atol=0.3)


def test_first_map_frame_moves_neither_the_map_nor_loaded_routes(forecaster, make_room, saved_path):
    forecaster.load_routes(saved_path)
    forecaster.set_map(*make_room())
    forecaster.set_map_frame((30, 0, 0))
    assert forecaster.get_wall_distance() == pytest.approx(3, abs=0.16)
    np.testing.assert_allclose(forecaster.get_route_end(), CORNER_ROUTE_END, atol=0.3)


def test_empty_memory_can_be_saved_and_loaded(forecaster, route_path):
    forecaster.save_routes(route_path)
    forecaster.feed_lane(1)
    forecaster.load_routes(route_path)
    assert len(forecaster.routes) == 0


def test_file_holds_no_person_id_and_no_time_of_day(saved_path):
    assert b"1800000000" not in saved_path.read_bytes()
    assert max(np.abs(tensor).max(initial=0) for tensor in load_file(saved_path).values()) < 1000


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data[:-9],
        lambda data: b"time,id,x,y\n",
        lambda data: data[:3000] + bytes(512) + data[3512:],
    ],
    ids=["truncated", "text", "zeroed"],
)
def test_damaged_file_is_rejected_and_never_replaced(forecaster, saved_path, corrupt):
    data = corrupt(saved_path.read_bytes())
    saved_path.write_bytes(data)
    for method in (forecaster.load_routes, forecaster.merge_routes, forecaster.save_routes):
        with pytest.raises(ValueError, match="not a file of routes"):
            method(saved_path)
    assert saved_path.read_bytes() == data
    assert list(saved_path.parent.iterdir()) == [saved_path]


def test_any_flipped_bit_or_zeroed_block_is_detected(saved_path):
    data = saved_path.read_bytes()
    rng = np.random.default_rng(0)
    for offset in [*rng.integers(len(data), size=150), *rng.integers(1400, size=150)]:
        flipped = bytearray(data)
        flipped[offset] ^= 1 << rng.integers(8)
        zeroed = (data[:offset] + bytes(512) + data[offset + 512 :])[: len(data)]
        for damaged in {bytes(flipped), zeroed} - {data}:
            saved_path.write_bytes(damaged)
            with pytest.raises(ValueError, match=saved_path.name):
                read_route_file(saved_path)


@pytest.mark.parametrize("block_size", [512, 4096])
def test_zeroed_block_in_format1_is_detected(route_path, block_size):
    data = FORMAT1_PATH.read_bytes()
    for offset in range(0, len(data), block_size):
        damaged = (data[:offset] + bytes(block_size) + data[offset + block_size :])[: len(data)]
        route_path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            read_route_file(route_path)


def test_zeroed_direction_flags_in_format1_are_detected(route_path):
    tensors = load_file(FORMAT1_PATH)
    tensors["backwards"][:] = 0
    save_file(tensors, route_path)
    with pytest.raises(ValueError, match="'backwards' has a block of zeros"):
        read_route_file(route_path)


def test_newer_format_asks_for_an_upgrade(forecaster, route_path):
    save_file({"htp_routes_version": np.array([3])}, route_path)
    with pytest.raises(ValueError, match=r"format 3.*upgrade"):
        forecaster.load_routes(route_path)


@pytest.mark.parametrize("timing", [Timing(horizon=8), Timing(step=0.2)])
def test_routes_of_another_timing_are_rejected(saved_path, timing):
    with pytest.raises(ValueError, match=r"12 steps of 0\.4 s"):
        SceneContext(ContextConfig(timing)).load_routes(saved_path)


def test_save_keeps_the_mode_and_writes_through_a_symlink(forecaster, saved_path, tmp_path):
    saved_path.chmod(0o600)
    link_path = tmp_path / "link"
    link_path.symlink_to(saved_path.name)
    forecaster.save_routes(link_path)
    assert link_path.is_symlink()
    assert stat.S_IMODE(saved_path.stat().st_mode) == 0o600
    assert read_route_file(saved_path).floors[0].is_empty


def test_killed_save_keeps_the_file_and_the_next_save_removes_its_remains(forecaster, saved_path):
    data = saved_path.read_bytes()
    script = (
        "import os, pathlib, signal, sys\n"
        "from htp_ros.context.scene_context import SceneContext\n"
        "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)\n"
        "SceneContext().save_routes(pathlib.Path(sys.argv[1]))\n"
    )
    process = subprocess.run([sys.executable, "-c", script, saved_path])
    assert process.returncode == -signal.SIGKILL
    assert saved_path.read_bytes() == data
    forecaster.save_routes(saved_path)
    assert list(saved_path.parent.iterdir()) == [saved_path]
