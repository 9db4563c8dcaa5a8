"""The node's lifecycle services, including requests for transitions that are not available."""

import pytest
from htp_ros.msg import Predictions
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetAvailableStates, GetAvailableTransitions, GetState
from nav_msgs.msg import OccupancyGrid
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile

from htp_ros.core.errors import InputError
from htp_ros.ros.predictor.node import Predictor

LATCHED_QOS = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# Public, internal and undefined transitions.
TRANSITION_LABELS = {"configure", "cleanup", "activate", "deactivate", "shutdown"}
TRANSITION_LABELS |= {"transition_success", "?"}
TRANSITION_IDS = {*range(13), 20, 30, 31, 40, 50, 60, 97, 99, 255}


def call_service(harness, service_type, service_name, **request_fields):
    client = harness.probe_node.create_client(service_type, f"predictor/{service_name}")
    harness.wait_until(client.service_is_ready, service_name)
    future = client.call_async(service_type.Request(**request_fields))
    harness.wait_until(future.done, f"the response of {service_name}")
    harness.probe_node.destroy_client(client)
    return future.result()


def request_transition(harness, **transition_fields):
    """Return whether the transition with the given `id` or `label` succeeded."""
    transition = Transition(**transition_fields)
    return call_service(harness, ChangeState, "change_state", transition=transition).success


def get_state_label(harness):
    return call_service(harness, GetState, "get_state").current_state.label


def assert_unavailable_transitions_fail(harness):
    call_service(harness, GetAvailableStates, "get_available_states")
    call_service(harness, GetAvailableTransitions, "get_transition_graph")
    response = call_service(harness, GetAvailableTransitions, "get_available_transitions")
    available = [description.transition for description in response.available_transitions]
    for transition_id in TRANSITION_IDS - {transition.id for transition in available}:
        assert not request_transition(harness, id=transition_id)
    for label in TRANSITION_LABELS - {transition.label for transition in available}:
        assert not request_transition(harness, label=label)


def test_node_can_be_activated_again_after_deactivation(start_predictor):
    harness = start_predictor(autostart=False)
    grids = harness.collect_messages(OccupancyGrid, "predictor/occupancy", LATCHED_QOS)
    assert request_transition(harness, label="configure")
    assert not harness.received
    for stamp in (0, 4):
        assert request_transition(harness, label="activate")
        assert harness.get_person(harness.request_forecast(stamp)).frames_observed == 1
        harness.wait_until(lambda: grids and any(grids[-1].data), "a grid with the walker")
        assert request_transition(harness, label="deactivate")
        harness.wait_until(lambda: harness.received[-1].status == Predictions.STALE, "STALE")
        harness.wait_until(lambda: not any(grids[-1].data), "an empty grid")
    assert request_transition(harness, label="cleanup")


def test_unavailable_transition_while_active_keeps_tracks_and_grid(harness, capfd):
    grids = harness.collect_messages(OccupancyGrid, "predictor/occupancy", LATCHED_QOS)
    harness.send_walk(0, 3)
    harness.wait_until(lambda: grids and any(grids[-1].data), "a grid with the walker")
    start_index = len(grids) - 1
    assert_unavailable_transitions_fail(harness)
    assert get_state_label(harness) == "active"
    assert harness.get_person(harness.request_forecast(3.2)).frames_observed == 9
    assert all(any(grid.data) for grid in grids[start_index:])
    assert "Traceback" not in capfd.readouterr().err


def test_unavailable_transition_fails_in_every_inactive_state(start_predictor):
    harness = start_predictor(autostart=False)
    for transition_label, expected_state in (
        (None, "unconfigured"),
        ("configure", "inactive"),
        ("shutdown", "finalized"),
    ):
        if transition_label is not None:
            assert request_transition(harness, label=transition_label)
        assert_unavailable_transitions_fail(harness)
        assert get_state_label(harness) == expected_state


def test_invalid_checkpoint_fails_configure_and_is_logged(start_predictor, tmp_path, capfd):
    harness = start_predictor(autostart=False, checkpoint=str(tmp_path))
    assert not request_transition(harness, label="configure")
    assert str(tmp_path) in capfd.readouterr().err


def test_partly_constructed_node_can_be_destroyed(ros):
    """From Kilted on, `rclpy.shutdown` destroys a node even if its constructor raised."""
    node = Predictor.__new__(Predictor)
    with pytest.raises(InputError):
        node.__init__(parameter_overrides=[Parameter("max_modes", value=-1)])
    node.destroy_node()
    assert not list(node.services)
