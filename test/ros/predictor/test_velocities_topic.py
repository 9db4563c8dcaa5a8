"""A tracker's own velocities in the node."""

import pytest
from geometry_msgs.msg import Vector3
from htp_ros.msg import Velocities


def test_published_velocity_directs_the_first_forecast_of_a_track(start_predictor):
    harness = start_predictor(transform_wait=5.0)
    publisher = harness.create_publisher(Velocities, "tracked_persons/velocities")

    def send_velocities(stamp, *velocities):
        header = harness.make_header(stamp)
        harness.publish(publisher, Velocities(header=header, velocities=list(velocities)))

    walker_velocity = Vector3(x=harness.WALKING_SPEED)
    for step in range(20):  # The walker shows that the sensor's velocities are correct.
        send_velocities(step / 5, walker_velocity)
        harness.send_tracks(step / 5)
    send_velocities(4, walker_velocity, Vector3(y=1.2), Vector3(y=-1.2))
    forecast = harness.request_forecast(4, [harness.make_walker(4), ("a", 20, 0), ("b", 40, 0)])
    y_after_two_seconds = [harness.get_person(forecast, name).best.y[4] for name in "ab"]
    assert y_after_two_seconds == pytest.approx([2.4, -2.4], abs=1.2)
