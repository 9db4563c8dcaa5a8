"""The node's outputs and diagnostics, over DDS."""

import itertools
import sys
from dataclasses import replace

import numpy as np
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticStatus
from htp_ros.msg import Predictions, TrackedPersons
from nav_msgs.msg import Path
from rclpy.qos import qos_profile_sensor_data
from rclpy.serialization import serialize_message
from std_msgs.msg import String
from visualization_msgs.msg import Marker, MarkerArray

from htp_ros.model.checkpoint_files import read_checkpoint
from htp_ros.model.serving.backends import Backend, list_backends
from htp_ros.model.serving.network_model import NetworkModel
from htp_ros.ros.predictor import outputs
from htp_ros.ros.subscriptions import INPUT_QUEUE_DEPTH
from htp_ros.sources.adapters import SOURCES


def get_points(path):
    """Return the (T, 2) points of a `PredictedPath`."""
    return np.transpose([path.x, path.y])


def get_covariances(path):
    """Return the (T, 2, 2) covariances of a `PredictedPath`."""
    return np.transpose([[path.cov_xx, path.cov_xy], [path.cov_xy, path.cov_yy]])


def make_hooked_model(hook, device="cpu"):
    """Return the shipped model with a first back end, named "hooked", that calls `hook` per run.

    That back end reports `device`, but computes on the CPU.
    """
    checkpoint = read_checkpoint()
    cpu_backends = list_backends(checkpoint, "cpu")
    run_on_cpu = cpu_backends[0].start()

    def run_with_hook(arrays):
        hook()
        return run_on_cpu(arrays)

    backends = [Backend("hooked", device, "", lambda: run_with_hook), *cpu_backends]
    return NetworkModel(checkpoint.config, checkpoint.calibration, backends)


def test_predictions_have_the_exact_stamp_and_the_forecasters_values(start_predictor):
    harness = start_predictor(max_modes=2)
    message = harness.send_walk(0, 3.200000123)
    assert (message.header, message.status) == (harness.make_header(3.200000123), Predictions.OK)
    assert (message.step.sec, message.step.nanosec) == (0, 400_000_000)
    person = harness.get_person(message)
    expected = harness.node.forecaster.predict().with_modes(2)
    assert (person.frames_observed, person.since_seen, person.best.probability) == (9, 0, 1)
    assert get_points(person.best) == pytest.approx(expected.path[0])
    assert get_covariances(person.best) == pytest.approx(expected.covariance[0], rel=1e-5)
    mode_points = np.array([get_points(mode) for mode in person.modes])
    assert mode_points == pytest.approx(expected.modes[0])
    mode_probabilities = [mode.probability for mode in person.modes]
    assert mode_probabilities == pytest.approx(expected.mode_probability[0])
    assert sum(mode_probabilities) == pytest.approx(1)
    mode_covariances = np.array([get_covariances(mode) for mode in person.modes])
    assert mode_covariances == pytest.approx(expected.mode_covariance[0], rel=1e-5)


def test_model_is_warmed_up_and_its_backend_logged_before_ready(
    start_predictor, monkeypatch, capfd
):
    def load_and_log_runs(*arguments, **options):
        return make_hooked_model(lambda: print("the model ran", file=sys.stderr))

    monkeypatch.setattr(NetworkModel, "load", load_and_log_runs)
    start_predictor(device="cpu")
    log = capfd.readouterr().err
    backend_entry = "weights on cpu, with hooked"
    assert log.index("the model ran") < log.index(backend_entry) < log.index("ready: ")


def test_stale_repeats_from_start_up_until_the_first_input(harness):
    for _ in range(2):
        assert harness.wait_for_stale().header.frame_id == "odom"
    assert harness.request_forecast(0, []).status == Predictions.OK


def test_forecast_waits_for_the_skeletons_of_its_stamp(start_predictor):
    harness = start_predictor(skeleton_wait=1.0)
    for stamp in (0, 0.4):
        harness.send_tracks(stamp)
        harness.send_skeletons(stamp, [harness.make_skeleton(*harness.make_walker(stamp))])
        assert harness.get_person(harness.wait_for_forecast(stamp)).visible_joint_fraction == 1


def test_input_backlog_gives_one_forecast_with_the_full_history(harness, monkeypatch):
    # The result must not depend on machine load.
    monkeypatch.setattr("htp_ros.ros.deferred_callback.MAX_DEFERRAL", 60.0)
    harness.request_forecast(0)
    stamps = np.arange(1, INPUT_QUEUE_DEPTH) * 0.2
    for stamp in stamps:  # The executor does not spin here, as during a slow forecast.
        message = harness.make_tracks_message(stamp, [harness.make_walker(stamp)])
        harness.tracks_publisher.publish(message)
    assert harness.get_person(harness.wait_for_forecast(stamps[-1])).frames_observed == 9
    assert len(harness.receive_times) == 2


def test_markers_and_nearest_path_are_not_built_without_subscribers(harness, monkeypatch):
    calls = []
    for function_name in ("serialize_forecast_markers", "make_nearest_path_message"):
        monkeypatch.setattr(outputs, function_name, lambda *arguments: calls.append(arguments))
    harness.send_walk(0, 1)
    assert not calls


def test_nearest_path_passes_closest_and_is_empty_for_an_empty_scene(harness):
    paths = harness.collect_messages(Path, "predictor/nearest_path")
    harness.send_walk(-6, -3, lambda stamp: [("currently nearer", 0, 3)])
    harness.wait_until(lambda: paths and paths[-1].header == harness.make_header(-3), "a path")
    poses = paths[-1].poses
    assert poses[0].pose.position.x == pytest.approx(-3 * harness.WALKING_SPEED)
    expected_headers = [harness.make_header(-3 + 0.4 * step) for step in range(13)]
    assert [pose.header for pose in poses] == expected_headers
    harness.request_forecast(0, [])
    harness.wait_until(lambda: not paths[-1].poses, "an empty path")


def test_stale_input_clears_the_markers_but_not_the_nearest_path(start_predictor):
    harness = start_predictor(stale_after=0.2)
    paths = harness.collect_messages(Path, "predictor/nearest_path")
    marker_arrays = harness.collect_messages(MarkerArray, "predictor/markers")
    harness.request_forecast(0)
    harness.wait_until(
        lambda: any(marker.text == "walker" for array in marker_arrays for marker in array.markers),
        "the walker's label",
    )
    harness.wait_until(lambda: marker_arrays[-1].markers[-1].text == "STALE", "the STALE label")
    assert [marker.action for marker in marker_arrays[-1].markers] == [Marker.DELETEALL, Marker.ADD]
    assert paths[-1].poses


def test_diagnostics_report_rate_clock_offset_device_latency_and_accuracy(harness):
    for stamp in np.linspace(0, 9, 46):  # Each is awaited, since a node under load skips stamps.
        harness.request_forecast(stamp)
    _, values = harness.wait_for_diagnostics("input", "this node's clock; check use_sim_time")
    topic = harness.tracks_publisher.topic_name
    assert (values[f"{topic} messages"], values[f"{topic} publishers"]) == ("46", "1")
    assert float(values[f"{topic} age (s)"]) >= 0
    assert float(values[f"{topic} rate (Hz)"]) >= 0
    status, values = harness.wait_for_diagnostics("forecast")
    assert (status.level, values["people"]) == (DiagnosticStatus.OK, "1")
    assert values["device"] == str(harness.node.forecaster.model.device)
    assert values["engine"] == harness.node.forecaster.model.backend.name
    assert 0 < float(values["median latency (ms)"]) <= float(values["worst latency (ms)"])
    assert values["forecasts"] == "46"
    assert values["ADE (m)"] == f"{harness.node.forecaster.status.ade:.3f}"
    assert 0 <= float(values["coverage of the 90% ellipse"]) <= 1


def test_routine_rejection_is_counted_without_a_warning(harness):
    skeleton = harness.make_skeleton(*harness.make_walker(0))
    skeleton.xyz[18] = 9.0
    harness.send_skeletons(0, [skeleton])
    harness.request_forecast(0)
    status, values = harness.wait_for_diagnostics("input")
    assert values["rejected: joint far from its body"] == "1"
    assert "rejected" not in status.message


def test_best_effort_publisher_is_compatible(harness):
    harness.probe_node.destroy_publisher(harness.tracks_publisher)
    harness.tracks_publisher = harness.create_publisher(
        TrackedPersons, "tracked_persons", qos_profile_sensor_data
    )
    assert harness.request_forecast(0).persons


def test_incompatible_qos_after_an_override_is_reported(start_predictor, probe_node):
    topic = f"{probe_node.get_namespace()}/tracked_persons"
    harness = start_predictor(**{f"qos_overrides.{topic}.subscription.reliability": "reliable"})
    probe_node.create_publisher(TrackedPersons, "tracked_persons", qos_profile_sensor_data)
    status, _ = harness.wait_for_diagnostics("input", "incompatible QoS")
    assert "probe publishes" in status.message


def test_second_publisher_and_wrong_message_type_are_reported(harness):
    harness.create_publisher(TrackedPersons, "tracked_persons")
    harness.wait_for_diagnostics("input", "has 2 publishers")
    other_context = rclpy.Context()  # One DDS participant cannot give a topic two types.
    other_context.init()
    namespace = harness.probe_node.get_namespace()
    other_node = rclpy.create_node("other", namespace=namespace, context=other_context)
    other_node.create_publisher(String, "skeletons", 1)
    harness.wait_for_diagnostics("input", "as std_msgs/msg/String")
    other_node.destroy_node()
    other_context.shutdown()


def test_raw_subscription_falls_back_to_rclpy_and_skips_undecodable_bytes(
    start_predictor, monkeypatch, capfd
):
    raw_topic = replace(SOURCES["htp"][0], fast_deserializer=lambda data: None)
    monkeypatch.setitem(SOURCES, "htp", (raw_topic,))
    harness = start_predictor()
    data = serialize_message(harness.make_tracks_message(0, [harness.make_walker(0)]))
    harness.publish(harness.tracks_publisher, data[:-20])
    assert harness.request_forecast(0.2).persons
    assert "cannot decode" in capfd.readouterr().err


def test_persistent_warning_is_logged_once(harness, capfd):
    for _ in range(2):
        harness.send_tracks(0, frame="")
        harness.wait_for_diagnostics("input", "empty frame")
    assert capfd.readouterr().err.count("empty frame") == 1


def test_device_error_falls_back_to_the_cpu_and_is_reported(start_predictor, monkeypatch):
    gpu_errors = []

    def raise_gpu_error():
        if gpu_errors:
            raise gpu_errors[0]

    model = make_hooked_model(raise_gpu_error, device="cuda")
    monkeypatch.setattr(NetworkModel, "load", lambda *arguments, **options: model)
    harness = start_predictor()
    assert model.device == "cuda"
    gpu_errors.append(RuntimeError("the GPU has failed"))
    harness.assert_walker_continues(harness.send_walk(0, 3), 3)
    status, values = harness.wait_for_diagnostics("forecast", "running on the CPU")
    assert "the GPU has failed" in status.message
    assert values["device"] == "cpu"


def test_model_that_keeps_raising_causes_stale_and_an_error(start_predictor, monkeypatch, capfd):
    harness = start_predictor(stale_after=0.2)
    harness.request_forecast(0)
    stamps = itertools.count(0.1, 0.1)

    def send_tracks_and_check_stale():
        harness.send_tracks(next(stamps))
        return harness.received[-1].status == Predictions.STALE

    with monkeypatch.context() as patch:
        patch.setattr(type(harness.node.forecaster.model), "__call__", lambda *_: 1 / 0)
        harness.wait_until(send_tracks_and_check_stale, "STALE")
        status, _ = harness.wait_for_diagnostics("forecast", "ZeroDivisionError")
    assert status.level == DiagnosticStatus.ERROR
    assert capfd.readouterr().err.count("Traceback") == 1
    assert harness.request_forecast(next(stamps) + 0.1).status == Predictions.OK
