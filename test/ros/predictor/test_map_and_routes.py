"""The `map` topic, floors, and the routes in markers, in /diagnostics and in a file."""

import math

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from htp_ros.msg import Predictions
from nav_msgs.msg import OccupancyGrid
from rclpy.qos import DurabilityPolicy, QoSProfile
from visualization_msgs.msg import MarkerArray

from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.ros.testing.predictor_process import make_map_message

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
FAST_MODEL = "htp_ros.core.displacement:ConstantVelocity"


def make_wall_map(wall_y, frame="odom", side_cells=200):
    """Return a square map at 0.1 m from (-5, -5), with outer walls and one wall along x."""
    cells = np.full((side_cells, side_cells), 100, np.int8)
    cells[1:-1, 1:-1] = 0
    cells[round(10 * (wall_y + 5)) + np.arange(2)] = 100
    return make_map_message(OccupancyMap(cells, 0.1, (-5.0, -5.0, 0.0)), frame)


def is_wall(harness, stamp, x, y):
    """Request a forecast at `stamp`, and return whether its map has a wall at (x, y)."""
    harness.request_forecast(stamp)
    occupancy_map = harness.node.forecaster.predict().map
    return occupancy_map is not None and occupancy_map.is_wall(np.array([[x, y + 0.05]]))[0]


def send_lane(harness, start_stamp=0.0, y=0.0, odom_pose=None):
    """Publish one person who walks 10 m along x in 10 s, and `odom_pose` as map -> odom."""
    for elapsed in np.arange(0, 10, 0.4):
        if odom_pose:
            harness.send_tf(start_stamp + elapsed, ("map", "odom", *odom_pose))
        harness.send_tracks(start_stamp + elapsed, [(f"from {start_stamp}", elapsed, y)])


def get_lanes(harness):
    """Return the set of y of all learned routes, rounded to 0.1 m."""
    return set(harness.node.forecaster.route_segments()[..., 1].round(1).ravel().tolist())


@pytest.fixture
def map_publisher(probe_node):
    return probe_node.create_publisher(OccupancyGrid, "map", LATCHED_QOS)


@pytest.fixture
def route_path(tmp_path):
    return tmp_path / "site" / "routes"


@pytest.fixture
def start_with_file(start_predictor, route_path):
    """`start_with_file(**parameters)` starts a predictor whose `routes_file` is `route_path`."""

    def start(**parameters):
        return start_predictor(model=FAST_MODEL, routes_file=str(route_path), **parameters)

    return start


def test_latched_map_is_used_and_then_each_update(start_predictor, map_publisher):
    map_publisher.publish(make_wall_map(2))
    harness = start_predictor(model=FAST_MODEL)
    harness.wait_for_diagnostic_flag("map", "in use")
    assert is_wall(harness, 0, 1, 2)
    harness.publish(map_publisher, make_wall_map(4, side_cells=300))
    assert is_wall(harness, 1, 1, 4)
    assert not is_wall(harness, 2, 1, 2)
    status, values = harness.wait_for_diagnostics("map")
    assert (status.level, values["cells"]) == (DiagnosticStatus.OK, "300 x 300")


def test_diagnostics_are_ok_without_a_map(harness):
    status, values = harness.wait_for_diagnostics("map")
    assert (status.level, values["in use"]) == (DiagnosticStatus.OK, "False")


@pytest.mark.parametrize("fault", ["short", "huge", "resolution", "origin", "tilt", "frame"])
def test_malformed_map_is_reported_and_the_previous_one_stays(
    start_predictor, map_publisher, fault
):
    harness = start_predictor(model=FAST_MODEL)
    malformed = make_wall_map(4)
    if fault == "short":
        malformed.data = malformed.data[:-1]
    elif fault == "huge":
        malformed.info.width = 2**31
        malformed.info.height = 2**31
    elif fault == "resolution":
        malformed.info.resolution = 0.0
    elif fault == "origin":
        malformed.info.origin.position.x = math.nan
    elif fault == "tilt":
        malformed.info.origin.orientation.x = 0.1
    else:
        malformed.header.frame_id = ""
    harness.publish(map_publisher, make_wall_map(2))
    harness.publish(map_publisher, malformed)
    assert is_wall(harness, 0, 1, 2)
    assert harness.request_forecast(1).status == Predictions.OK
    status, _ = harness.wait_for_diagnostics("map", "rejected a map, and using the previous one")
    assert status.level == DiagnosticStatus.WARN


def test_map_publisher_with_incompatible_qos_is_reported(harness):
    harness.create_publisher(OccupancyGrid, "map", qos=1)
    harness.wait_for_diagnostics("map", "incompatible QoS")


def test_map_waits_for_its_transform_and_then_follows_the_localiser(start_predictor, map_publisher):
    harness = start_predictor(model=FAST_MODEL)
    harness.publish(map_publisher, make_wall_map(2, "floor_1"))
    harness.wait_for_diagnostics("map", "waits for the transform from 'floor_1' to 'odom'")
    assert not is_wall(harness, 0, 1, 2)
    harness.send_tf(0.5, ("floor_1", "odom", 0, 1, 0))
    assert is_wall(harness, 1, 1, 1)
    harness.send_tf(1.5, ("floor_1", "odom", 0, 0, math.pi / 2))
    assert is_wall(harness, 2, 2.05, -1)
    assert not is_wall(harness, 3, 1, 1)


def test_routes_are_drawn_and_counted_but_not_written_by_default(
    start_predictor, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    harness = start_predictor(model=FAST_MODEL)
    send_lane(harness, y=3)
    marker_arrays = harness.collect_messages(MarkerArray, "predictor/markers")
    harness.request_forecast(10, [])

    def find_route_markers():
        markers = [marker for array in marker_arrays for marker in array.markers]
        return [marker for marker in markers if marker.ns == "routes"]

    route_markers = harness.wait_until(find_route_markers, "routes")
    assert {round(point.y, 1) for point in route_markers[0].points} == {3}
    _, values = harness.wait_for_diagnostics("routes")
    assert int(values["pieces"]) > 0
    assert float(values["area (m^2)"]) > 0
    harness.stop()
    assert not list(tmp_path.iterdir())


def test_routes_are_kept_across_deactivation(start_predictor):
    harness = start_predictor(model=FAST_MODEL)
    send_lane(harness, y=3)
    harness.node.trigger_deactivate()
    harness.node.trigger_activate()
    assert get_lanes(harness) == {3}


def test_routes_are_saved_periodically_and_at_shutdown(start_with_file, route_path):
    harness = start_with_file(routes_save_period=0.1)
    send_lane(harness, y=3)
    harness.wait_until(route_path.exists, "a save")
    harness.stop()
    harness = start_with_file()
    send_lane(harness, y=1)
    harness.stop()
    assert get_lanes(start_with_file()) == {1, 3}


def test_routes_in_the_map_frame_wait_for_tf_and_follow_a_new_odom(start_with_file, route_path):
    harness = start_with_file()
    send_lane(harness, y=3, odom_pose=(0, 5, 0))
    harness.stop()
    saved_bytes = route_path.read_bytes()

    harness = start_with_file(routes_save_period=0.1)
    send_lane(harness, y=40)
    harness.wait_for_diagnostics("routes", "waiting for TF")
    assert route_path.read_bytes() == saved_bytes
    harness.send_tf(10, ("map", "odom", 0, 1, 0))
    harness.request_forecast(10)
    assert get_lanes(harness) == {7}


def test_each_floor_gets_its_own_routes_from_memory_and_from_one_file(
    start_with_file, map_publisher
):
    harness = start_with_file()
    harness.publish(map_publisher, make_wall_map(2))
    send_lane(harness, y=3)
    harness.publish(map_publisher, make_wall_map(8))
    send_lane(harness, 10, y=6)
    assert get_lanes(harness) == {6}
    harness.publish(map_publisher, make_wall_map(2))
    assert get_lanes(harness) == {3}
    harness.publish(map_publisher, make_wall_map(11))
    harness.stop()

    # The restart is on a third floor, of which the file has no routes.
    harness = start_with_file()
    harness.wait_for_diagnostic_flag("routes", "file in use")
    send_lane(harness, y=9)
    harness.stop()

    harness = start_with_file()
    harness.wait_for_diagnostic_flag("routes", "file in use")
    for wall_y, lane in (2, 3), (8, 6), (11, 9):
        harness.publish(map_publisher, make_wall_map(wall_y))
        assert get_lanes(harness) == {lane}
    status, values = harness.wait_for_diagnostics("routes")
    assert (status.level, values["floors"]) == (DiagnosticStatus.OK, "3")


@pytest.mark.parametrize("is_id_first", [False, True])
def test_live_map_id_selects_the_floor(start_with_file, map_publisher, is_id_first):
    floors = {"1": (2, 3), "2": (2, 4), "3": (8, 6)}  # by map_id: wall_y and lane

    def select_floor(harness, map_id):
        if is_id_first:
            assert harness.set_parameters(map_id=map_id).successful
        harness.publish(map_publisher, make_wall_map(floors[map_id][0]))
        assert harness.set_parameters(map_id=map_id).successful

    harness = start_with_file(map_id="1")
    for index, (map_id, (_, lane)) in enumerate(floors.items()):
        select_floor(harness, map_id)
        send_lane(harness, 10 * index, y=lane)
    harness.stop()

    harness = start_with_file(map_id="3")
    harness.wait_for_diagnostic_flag("routes", "file in use")
    for map_id, (_, lane) in floors.items():
        select_floor(harness, map_id)
        assert get_lanes(harness) == {lane}
    assert harness.wait_for_diagnostics("map")[1]["map_id"] == "3"


def test_file_is_unchanged_while_it_waits_for_a_map(start_with_file, route_path, map_publisher):
    harness = start_with_file()
    harness.publish(map_publisher, make_wall_map(2))
    send_lane(harness, y=3)
    harness.stop()
    harness.probe_node.destroy_publisher(map_publisher)
    saved_bytes = route_path.read_bytes()

    harness = start_with_file()
    send_lane(harness, y=5)
    harness.wait_for_diagnostics("routes", "waiting for the map")
    harness.stop()
    assert route_path.read_bytes() == saved_bytes


def test_routes_that_an_odometry_reset_discards_stay_in_the_file(start_with_file):
    harness = start_with_file()
    harness.send_tf(None, ("odom", "base_link", 0, 0, 0))
    send_lane(harness, y=3)
    harness.send_tf(None, ("odom", "base_link", 50, 0, 0))
    send_lane(harness, 10, y=6)
    assert get_lanes(harness) == {6}
    harness.wait_for_diagnostics("routes", "the fixed frame jumped")
    harness.stop()
    assert get_lanes(start_with_file()) == {3}


@pytest.mark.parametrize("is_written_after_start", [False, True])
def test_file_from_another_program_is_never_replaced(
    start_with_file, route_path, is_written_after_start, capfd
):
    route_path.parent.mkdir()
    harness = start_with_file() if is_written_after_start else None
    route_path.write_text("notes")
    harness = harness or start_with_file()
    send_lane(harness)
    harness.stop()
    assert route_path.read_text() == "notes"
    assert f"{route_path} is not in use" in capfd.readouterr().err


def test_failed_save_is_reported_and_retried(start_with_file, route_path):
    harness = start_with_file(routes_save_period=0.1)
    route_path.parent.write_text("a file where the directory should be")
    send_lane(harness)
    harness.wait_for_diagnostics("routes", "cannot save the routes")
    route_path.parent.unlink()
    harness.wait_until(route_path.exists, "a save")
