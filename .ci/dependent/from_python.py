#!/usr/bin/env python3
"""Fails unless the installed predictor forecasts a track that another package publishes."""

import rclpy
from htp_ros.msg import TrackedPerson, TrackedPersons

from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.testing.isolation import isolate_dds_domain
from htp_ros.ros.testing.predictor_process import PredictionsListener, run_predictor_process

isolate_dds_domain()
rclpy.init()
node = rclpy.create_node("dependent")
tracks = node.create_publisher(TrackedPersons, "tracked_persons", 1)
message = TrackedPersons(header=make_header(10**9, "odom"), persons=[TrackedPerson(id="person")])
with run_predictor_process() as process:
    listener = PredictionsListener(node, process)
    listener.wait_until(lambda: tracks.publish(message) or listener.receive_times, "a forecast")
assert [person.id for person in listener.received[-1].persons] == ["person"]
rclpy.shutdown()
