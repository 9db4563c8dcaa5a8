"""Measure the node's memory over two simulated hours at 10 Hz, with 50,000 distinct ids.

    scripts/env python benchmarks/soak.py

Input is sent over DDS as fast as the node processes it: tracks in every frame, and skeletons in
every third. The node has a map, and learns and saves routes. To keep the run short, it forecasts
once per simulated second. With --field-of-view, a camera patrols the room, so most tracks end out
of view and become occluded people, and scene_forecast has a subscriber. That takes about ten
minutes. A row is printed after each sixth of the run. Linux only.
Exits with 1 if resident memory grows by 20 MB or more in the second half.
"""

import argparse
import math
import sys
import tempfile
from array import array

import numpy as np
import rclpy
from geometry_msgs.msg import Point, Vector3
from htp_ros.msg import (
    FieldOfView,
    SceneForecast,
    Skeleton,
    Skeletons,
    TrackedPerson,
    TrackedPersons,
)
from rclpy.signals import SignalHandlerOptions

from htp_ros.core.io.markdown import format_table
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.testing.isolation import isolate_dds_domain
from htp_ros.ros.testing.predictor_process import (
    PredictionsListener,
    read_cpu_seconds,
    read_resident_megabytes,
    run_predictor_process,
)

FRAME_RATE = 10  # Hz
FRAMES_PER_FORECAST = 10  # This many messages fit in the node's input queues.
FRAMES_PER_MINUTE = 60 * FRAME_RATE
FRAMES_PER_SKELETON_MESSAGE = 3
PERSON_COUNT = 20
FRAMES_PER_ID = 28  # gives 50,000 ids in two hours
WALKING_SPEED = 1.3  # m/s
LANE_SPACING = 1.5  # metres
PELVIS_HEIGHT = 0.9  # metres
PATROL_RATE = 0.05  # rad/s around an ellipse over the lanes
START_STAMP_NS = 1_800_000_000 * NANOSECONDS_PER_SECOND
MAX_MEMORY_GROWTH = 20  # MB
ROW_COUNT = 6
HEADINGS = ("Simulated minutes", "Ids forecast", "Resident memory, MB", "CPU seconds per minute")


def simulate_frame(frame_index):
    """Return the ids and (N, 3) pelvises of people who walk in lanes and are replaced in turn."""
    lanes = np.arange(PERSON_COUNT)
    lane_phases = lanes * FRAMES_PER_ID // PERSON_COUNT
    generations, track_ages = np.divmod(frame_index + lane_phases, FRAMES_PER_ID)
    ids = [str(person_id) for person_id in generations * PERSON_COUNT + lanes]
    x = WALKING_SPEED * track_ages / FRAME_RATE
    return ids, np.column_stack([x, LANE_SPACING * lanes, np.full(PERSON_COUNT, PELVIS_HEIGHT)])


def make_view_message(header, frame_index):
    """Return the field of view, with `header`, of a camera that looks along its patrol route."""
    phase = PATROL_RATE * frame_index / FRAME_RATE
    position = Point(x=2 + 4 * math.cos(phase), y=14 + 14 * math.sin(phase))
    direction = Vector3(x=-4 * math.sin(phase), y=14 * math.cos(phase))
    return FieldOfView(
        header=header, position=position, direction=direction, angle=1.5, max_range=6.0
    )


class CrowdPublisher:
    """Publishes the simulated frames from `node`. The messages are reused, which is faster."""

    def __init__(self, node, has_field_of_view):
        depth = FRAMES_PER_FORECAST
        self._has_field_of_view = has_field_of_view
        view_topic = "tracked_persons/field_of_view"
        self._view_publisher = node.create_publisher(FieldOfView, view_topic, depth)
        self._tracks_publisher = node.create_publisher(TrackedPersons, "tracked_persons", depth)
        self._skeletons_publisher = node.create_publisher(Skeletons, "skeletons", depth)
        self._persons = [TrackedPerson() for _ in range(PERSON_COUNT)]
        self._skeletons = [Skeleton() for _ in range(PERSON_COUNT)]

    def publish_frame(self, frame_index):
        stamp_ns = START_STAMP_NS + frame_index * NANOSECONDS_PER_SECOND // FRAME_RATE
        header = make_header(stamp_ns, "odom")
        ids, pelvises = simulate_frame(frame_index)
        if self._has_field_of_view:
            self._view_publisher.publish(make_view_message(header, frame_index))
        if frame_index % FRAMES_PER_SKELETON_MESSAGE == 0:
            for skeleton, person_id, pelvis in zip(self._skeletons, ids, pelvises, strict=True):
                skeleton.id = person_id
                skeleton.xyz = array("d", (REST_POSE + pelvis).tobytes())
            message = Skeletons(header=header, layout="jta22", skeletons=self._skeletons)
            self._skeletons_publisher.publish(message)
        for person, person_id, (x, y, _) in zip(self._persons, ids, pelvises.tolist(), strict=True):
            person.id = person_id
            person.position.x = x
            person.position.y = y
        self._tracks_publisher.publish(TrackedPersons(header=header, persons=self._persons))


def run_soak(node, process, frame_count, has_field_of_view):
    """Feed the predictor `process`. Print the table; return its memory in the second half."""
    crowd_publisher = CrowdPublisher(node, has_field_of_view)
    if has_field_of_view:
        node.create_subscription(SceneForecast, "scene_forecast", lambda data: None, 1, raw=True)
    listener = PredictionsListener(node, process)
    room_cells = np.pad(np.zeros((800, 400), np.int8), 2, constant_values=100)
    listener.publish_map(OccupancyMap(room_cells, 0.05, (-5.0, -5.0, 0.0)))
    listener.wait_until(lambda: len(listener.received) > 1, "the first messages")
    forecast_ids = set()
    memory_samples = []
    frames_per_row = frame_count // ROW_COUNT
    previous_cpu_time = read_cpu_seconds(process)
    print(format_table(HEADINGS, []), flush=True)
    for frame_index in range(frame_count + 1):
        crowd_publisher.publish_frame(frame_index)
        if frame_index % FRAMES_PER_FORECAST:
            continue
        # To keep its rate, the node may forecast a frame shortly before this one.
        listener.wait_until(lambda: listener.receive_times, f"a forecast by frame {frame_index}")
        for message in listener.received:
            forecast_ids.update(person.id for person in message.persons)
        listener.received.clear()
        listener.receive_times.clear()
        if frame_index >= frame_count // 2:
            memory_samples.append(read_resident_megabytes(process))
        if frame_index and frame_index % frames_per_row == 0:
            cpu_time = read_cpu_seconds(process)
            cells = (
                f"{frame_index / FRAMES_PER_MINUTE:.3g}",
                f"{len(forecast_ids):,}",
                f"{read_resident_megabytes(process):.1f}",
                f"{(cpu_time - previous_cpu_time) * FRAMES_PER_MINUTE / frames_per_row:.1f}",
            )
            print(f"| {' | '.join(cells)} |", flush=True)
            previous_cpu_time = cpu_time
    return memory_samples


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=int, default=120, help="simulated time (default: 120)")
    parser.add_argument("--field-of-view", action="store_true", help="give the sensor one")
    args = parser.parse_args()
    if args.minutes < 1:
        parser.error(f"--minutes must be at least 1, not {args.minutes}")
    isolate_dds_domain()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("soak")
    with tempfile.TemporaryDirectory() as temporary_directory:
        parameters = {
            "max_rate": FRAME_RATE / FRAMES_PER_FORECAST,
            "routes_file": f"{temporary_directory}/routes",
            "routes_save_period": 10,
        }
        with run_predictor_process(parameters=parameters) as process:
            frame_count = args.minutes * FRAMES_PER_MINUTE
            memory_samples = run_soak(node, process, frame_count, args.field_of_view)
    rclpy.shutdown()

    memory_growth = max(memory_samples) - memory_samples[0]
    print(f"\nLargest growth in the second half: {memory_growth:.1f} MB")
    return 0 if memory_growth < MAX_MEMORY_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
