"""Wrong sensor clocks, input timeouts and stale forecasts, through the real node."""

import itertools

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from htp_ros.msg import Predictions, TrackedPersons

from htp_ros.forecast import Forecaster

LIDAR_PERIOD = 0.1  # seconds
CAMERA_FRAMES_PER_SCAN = 3  # The camera runs at 30 Hz.
LIDAR_PERSON_Y = 0.0  # metres
CAMERA_PERSON_Y = 10.0
CAMERA_UPTIME = 20.0  # seconds


class CameraAndLidar:
    """A 30 Hz camera and a 10 Hz lidar in simulated time. Each sees a different walking person."""

    def __init__(self, start_predictor, **parameters):
        topics = {"camera.topic": "camera/people", "lidar.topic": "lidar/people"}
        self.harness = start_predictor(
            sensors=["camera", "lidar"], use_sim_time=True, max_rate=0, **topics, **parameters
        )
        self._camera_publisher = self.harness.create_publisher(TrackedPersons, "camera/people")
        self._lidar_publisher = self.harness.create_publisher(TrackedPersons, "lidar/people")
        self._scan_indices = itertools.count(1)

    def send_scans(self, scan_count, camera_clock_error=0.0, is_camera_running=True):
        """Publish `scan_count` lidar periods, and return the forecast at each lidar stamp."""
        harness = self.harness
        forecasts = []
        for scan_index in itertools.islice(self._scan_indices, scan_count):
            lidar_stamp = scan_index * LIDAR_PERIOD
            harness.set_clock(lidar_stamp)
            if is_camera_running:
                self._send_camera_frames(lidar_stamp, camera_clock_error)
            person = ("1", harness.WALKING_SPEED * lidar_stamp, LIDAR_PERSON_Y)
            harness.publish(
                self._lidar_publisher, harness.make_tracks_message(lidar_stamp, [person])
            )
            forecasts.append(harness.wait_for_forecast(lidar_stamp))
        return forecasts

    def _send_camera_frames(self, lidar_stamp, clock_error):
        """Publish the frames since the previous scan, stamped `clock_error` seconds too late."""
        camera_period = LIDAR_PERIOD / CAMERA_FRAMES_PER_SCAN
        for frame_index in range(CAMERA_FRAMES_PER_SCAN):
            true_stamp = lidar_stamp - LIDAR_PERIOD + (frame_index + 0.5) * camera_period
            person = ("1", self.harness.WALKING_SPEED * true_stamp, CAMERA_PERSON_Y)
            message = self.harness.make_tracks_message(true_stamp + clock_error, [person])
            self.harness.publish(self._camera_publisher, message)


def find_person_at(message, y):
    """Return the only person of the `Predictions` message who is within 1 m of `y`."""
    (person,) = (person for person in message.persons if abs(person.position.y - y) < 1)
    return person


@pytest.mark.parametrize("clock_fault", ["restarted", "3 s ahead", "1 h ahead"])
def test_camera_with_a_wrong_clock_is_dropped_reported_and_accepted_again(
    start_predictor, clock_fault
):
    sensors = CameraAndLidar(start_predictor)
    harness = sensors.harness
    clock_error = {
        "restarted": CAMERA_UPTIME - harness.START_TIME,
        "3 s ahead": 3.0,
        "1 h ahead": 3600.0,
    }[clock_fault]
    assert sensors.send_scans(10)[-1].status == Predictions.OK

    forecasts = sensors.send_scans(25, clock_error)
    lidar_people = [find_person_at(forecast, LIDAR_PERSON_Y) for forecast in forecasts]
    assert [person.since_seen for person in lidar_people] == [0] * len(forecasts)
    assert lidar_people[-1].frames_observed == 9
    assert (forecasts[-1].status, len(forecasts[-1].persons)) == (Predictions.DEGRADED, 1)
    sensors.send_scans(1, clock_error)
    status, _ = harness.wait_for_diagnostics("input", "camera")
    assert status.level == DiagnosticStatus.WARN
    assert "lidar is silent" not in status.message
    assert "lidar stamps" not in status.message

    recovered_forecast = sensors.send_scans(10)[-1]
    assert recovered_forecast.status == Predictions.OK
    camera_person = find_person_at(recovered_forecast, CAMERA_PERSON_Y)
    lidar_person = find_person_at(recovered_forecast, LIDAR_PERSON_Y)
    assert camera_person.position.x == pytest.approx(lidar_person.position.x, abs=0.01)


def test_stale_after_sets_the_timeout_of_each_sensor(start_predictor):
    sensors = CameraAndLidar(start_predictor, stale_after=60.0)
    harness = sensors.harness
    sensors.send_scans(3)
    forecasts = sensors.send_scans(30, is_camera_running=False)  # twice the default timeout
    assert {forecast.status for forecast in forecasts} == {Predictions.OK}
    status, _ = harness.wait_for_diagnostics("input")
    assert "silent" not in status.message

    assert harness.set_parameters(stale_after=2.5).successful
    (forecast,) = sensors.send_scans(1, is_camera_running=False)
    assert forecast.status == Predictions.DEGRADED
    harness.wait_for_diagnostics("input", "sensor camera is silent")


def test_stale_covariance_grows_by_half_a_metre_per_second_up_to_one_metre(start_predictor):
    harness = start_predictor()
    fresh_person = harness.get_person(harness.send_walk(0, 3))
    assert harness.set_parameters(stale_after=0.2).successful
    added_stds = []
    while len(added_stds) < 4:
        stale_person = harness.get_person(harness.wait_for_stale())
        stale_duration = stale_person.since_seen
        expected_std = min(0.5 * stale_duration, 1.0)
        for name in ("cov_xx", "cov_yy"):
            added_variance = np.subtract(
                getattr(stale_person.best, name), getattr(fresh_person.best, name)
            )
            assert added_variance == pytest.approx(expected_std**2, abs=1e-4)
        added_stds.append(expected_std)
    assert added_stds == sorted(added_stds)
    assert added_stds[-1] == 1.0


@pytest.mark.parametrize("is_input_flowing", [True, False])
def test_low_max_rate_does_not_suppress_stale(start_predictor, is_input_flowing):
    harness = start_predictor(max_rate=0.001, stale_after=0.2)
    harness.request_forecast(0)
    harness.send_tracks(0.1)
    stamps = itertools.count(0.2, 0.01)

    def send_tracks_and_check_stale():
        if is_input_flowing:
            harness.send_tracks(next(stamps))
        return harness.received[-1].status == Predictions.STALE

    harness.wait_until(send_tracks_and_check_stale, "STALE")
    assert len(harness.receive_times) == 1


@pytest.mark.parametrize("old_stamp", [-1000.0, 1.0], ids=["before the run", "inside the run"])
def test_two_old_stamps_do_not_shrink_the_routes_file(start_predictor, tmp_path, old_stamp):
    def run_and_count_saved_segments(routes_path, extra_stamps):
        harness = start_predictor(routes_file=str(routes_path))
        harness.send_walk(0, 20)
        for stamp in range(21, 31):  # A segment is learned only once its future has passed.
            harness.request_forecast(stamp, [])
        for stamp in extra_stamps:
            harness.send_tracks(stamp, [])
        harness.stop()
        forecaster = Forecaster.load(device="cpu")
        forecaster.load_routes(routes_path)
        return len(forecaster.routes)

    expected_count = run_and_count_saved_segments(tmp_path / "reference.routes", [])
    assert expected_count > 0
    extra_stamps = [old_stamp, old_stamp + 0.1, 30.2, 30.3]
    assert run_and_count_saved_segments(tmp_path / "faulty.routes", extra_stamps) == expected_count
