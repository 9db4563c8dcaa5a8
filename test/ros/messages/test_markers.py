"""The serialised RViz markers, deserialised by rclpy."""

import numpy as np
import pytest
from geometry_msgs.msg import Point, Vector3
from rclpy.serialization import deserialize_message
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.core.skeleton.layouts import LAYOUTS
from htp_ros.forecast import Forecaster
from htp_ros.ros.messages.marker_cdr import MARKER_LIFETIME, MarkerSpec, serialize_marker_array
from htp_ros.ros.messages.markers import MAX_DRAWN_PEOPLE, serialize_forecast_markers
from htp_ros.ros.messages.predictions import make_header
from htp_ros.visualization.colours import get_track_colour

HEADER = make_header(10**9, "odom")
NO_ROUTES = np.empty((0, 2, 2))


def make_markers(ids, joints=None, layout="jta22", header=HEADER, routes=NO_ROUTES):
    """Return the markers of people who walk along x at y = 10 * id. The first has `joints`."""
    forecaster = Forecaster(ConstantVelocity())
    for stamp in (0.2, 0.6, 1.0):
        positions = np.array([(stamp, 10 * int(person_id)) for person_id in ids]).reshape(-1, 2)
        forecaster.observe_tracks(stamp, ids, positions)
    if joints is not None:
        forecaster.observe_skeletons(1.0, ids[:1], joints[None], layout)
    data = serialize_forecast_markers(header, forecaster.predict(), routes)
    return deserialize_message(data, MarkerArray).markers


def get_marker(markers, namespace):
    (marker,) = (marker for marker in markers if marker.ns == namespace)
    return marker


def get_points(markers, namespace):
    """Return the (P, 3) points of the only marker in `namespace`."""
    points = get_marker(markers, namespace).points
    return np.array([(point.x, point.y, point.z) for point in points])


def test_array_starts_with_deleteall_and_markers_have_header_lifetime_and_unique_key():
    all_markers = make_markers(["0", "1"])
    delete_all, *markers = all_markers
    assert (delete_all.action, delete_all.ns, delete_all.header) == (Marker.DELETEALL, "", HEADER)
    assert all(marker.header == HEADER and marker.lifetime.sec > 0 for marker in markers)
    assert len({(marker.ns, marker.id) for marker in all_markers}) == len(all_markers)
    expected_namespaces = {"people", "history", "path", "arrows", "modes", "ellipses", "id"}
    assert {marker.ns for marker in markers} == expected_namespaces
    assert [marker.action for marker in make_markers([])] == [Marker.DELETEALL]


@pytest.mark.parametrize("ids", [["2"], ["0", "2"], ["3", "2", "1"]])
def test_color_of_a_person_depends_only_on_their_id(ids):
    markers = make_markers(ids)
    colors = [marker.color for marker in markers if marker.text == "2"]
    for marker in markers:
        points_and_colors = zip(marker.points, marker.colors, strict=True)
        colors += [color for point, color in points_and_colors if abs(point.y - 20) < 5]
    (rgb,) = {(color.r, color.g, color.b) for color in colors}
    assert rgb == pytest.approx(get_track_colour("2"))


def test_hidden_bones_are_a_separate_layer_and_skeleton_keeps_its_measured_height():
    joints = LAYOUTS["coco17"].from_model(REST_POSE + np.array([1.0, 0, 5.9]))
    joints[9] = np.nan  # the left wrist
    markers = make_markers(["0", "1"], joints, "coco17")
    visible_points = get_points(markers, "skeleton")
    hidden_points = get_points(markers, "hidden")
    assert len(visible_points) == 2 * 7  # four leg bones and three arm bones
    assert len(hidden_points) == 2 * 14
    assert visible_points[:, 0] == pytest.approx(1.0)
    assert visible_points[:, 2].max() == pytest.approx(5.9 + 0.48)
    assert np.isfinite(hidden_points).all()
    assert len(get_points(markers, "hidden_joints")) == 22 - 11


def test_arrowhead_points_along_the_path():
    markers = make_markers(["0"])
    left_barb, tip, _, right_barb = get_points(markers, "arrows")
    assert tip == pytest.approx(get_points(markers, "path")[-1])
    assert left_barb[0] == pytest.approx(right_barb[0])
    assert left_barb[0] < tip[0]
    assert left_barb[1] > 0 > right_barb[1]


def test_larger_ellipses_are_more_transparent():
    markers = make_markers(["0"])
    colors = get_marker(markers, "ellipses").colors
    x_coordinates = get_points(markers, "ellipses")[:, 0]
    assert colors[x_coordinates.argmax()].a < colors[x_coordinates.argmin()].a


@pytest.mark.parametrize("frame_length", range(1, 9))
def test_points_round_trip_at_every_alignment(frame_length):
    markers = make_markers(["3"], header=make_header(10**9, "f" * frame_length))
    expected_x = np.arange(13).repeat(2)[1:-1] * 0.4 + 1
    assert get_points(markers, "path") == pytest.approx(np.array([(x, 30, 0) for x in expected_x]))
    assert markers[-1].text == "3"


def test_routes_are_drawn_in_an_empty_scene():
    routes = np.array([[(1.0, 2.0), (1.5, 2.0)], [(4.0, 4.0), (4.0, 3.5)]])
    points = get_points(make_markers([], routes=routes), "routes")
    assert points.tolist() == [[1, 2, 0], [1.5, 2, 0], [4, 4, 0], [4, 3.5, 0]]


@pytest.mark.parametrize("text", ["", "a", "ab", "abc", "abcd", "Zoë 歩"])
def test_serialized_marker_equals_the_marker_built_with_rclpy(text):
    expected = Marker(header=HEADER, ns=text, id=7, type=Marker.SPHERE_LIST, text=text)
    expected.pose.position = Point(x=1.0, y=2.0, z=3.0)
    expected.scale = Vector3(x=0.5, y=0.5, z=0.5)
    expected.color = ColorRGBA(r=0.25, g=0.5, b=0.75, a=1.0)
    expected.points = [expected.pose.position]
    expected.colors = [expected.color]
    expected.lifetime.sec = MARKER_LIFETIME
    points = np.array([[1.0, 2.0, 3.0]])
    colors = np.array([[0.25, 0.5, 0.75, 1.0]])
    spec = MarkerSpec(text, Marker.SPHERE_LIST, 0.5, colors[0], points, colors, points[0], text, 7)
    message = deserialize_message(serialize_marker_array(HEADER, [spec, spec]), MarkerArray)
    assert message.markers[1:] == [expected, expected]


def test_only_the_nearest_people_are_drawn_over_the_limit():
    ids_farthest_first = [str(index) for index in reversed(range(MAX_DRAWN_PEOPLE + 5))]
    labels = {marker.text for marker in make_markers(ids_farthest_first) if marker.ns == "id"}
    assert labels == set(ids_farthest_first[5:])
