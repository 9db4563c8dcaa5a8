"""What the predictor node adds to a forecast: latency over DDS, idle load, start-up and memory.

    scripts/env python benchmarks/node.py

The node runs in its own process, with 32 simulated people at 30 Hz, punctual skeletons, a map and
learned routes. Latency is the time from publishing a frame's first message to receiving its
forecast. With --field-of-view, the sensor turns, and covers 270 degrees and 10 m. The same people
are reported, so both runs have equal input otherwise. Linux only; run it on an idle machine.
"""

import argparse
import gc
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from feed import InputFeeder, serialize_frames, start_isolated_ros
from htp_ros.msg import FieldOfView as FieldOfViewMessage
from htp_ros.msg import Skeletons, TrackedPersons
from rclpy.serialization import deserialize_message, serialize_message

from htp_ros.core.io.markdown import format_table
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.data.bags.transforms import BagTransforms
from htp_ros.data.synthetic.simulate import simulate_crowd
from htp_ros.forecast import FieldOfView, Forecaster
from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.testing.predictor_process import (
    make_map_message,
    read_resident_megabytes,
    run_predictor_process,
)
from htp_ros.sources.input_transformer import InputTransformer
from htp_ros.sources.settings import InputSettings

PERSON_COUNT = 32
FRAME_RATE = 30  # Hz
WARM_UP_FRAMES = 8 * FRAME_RATE  # to fill the histories and the calibration
MAP_CHANGE_FRAMES = 3 * FRAME_RATE  # published while the large map arrives
ROUTE_LEARNING_PASSES = 10  # over the recording, before the measurement
MAP_RESOLUTION = 0.05  # metres
MAP_SIZE = 1600  # cells per side: 80 m
LARGE_MAP_SIZE = 4000  # 200 m
# A row label's suffix -> the optional topics that have a subscriber.
SUBSCRIBER_SETS = {
    "": (),
    ", markers and grid": ("markers", "occupancy"),
    ", risk": ("risk",),
    ", scene forecast": ("scene_forecast",),
}
SENSOR_TURN_RATE = 0.5  # rad/s
HEADINGS = ("Measure", "Result")
BASELINE_NODE_SCRIPT = """
import sys, rclpy, rclpy.lifecycle
from htp_ros.msg import TrackedPersons
rclpy.init()
node = rclpy.lifecycle.LifecycleNode("baseline", namespace=sys.argv[1])
node.create_subscription(TrackedPersons, "tracked_persons", lambda message: None, 10)
rclpy.spin(node)
"""


def make_pillar_map(cells_per_side):
    """Return a square map centred on the origin, with a 0.4 m pillar every 8 m."""
    is_pillar = np.arange(cells_per_side) % 160 < 8
    cells = 100 * np.outer(is_pillar, is_pillar).astype(np.int8)
    corner = -MAP_RESOLUTION * cells_per_side / 2
    return OccupancyMap(cells, MAP_RESOLUTION, (corner, corner, 0.0))


def add_field_of_view(recording):
    """Return `recording` with the field of view of a lidar that turns in the crowd."""
    x, y = recording.tracks[0].positions[:, :2].mean(axis=0)
    tracks_with_views = []
    for tracks in recording.tracks:
        view = FieldOfView(x, y, SENSOR_TURN_RATE * tracks.stamp, math.radians(270), 10.0)
        tracks_with_views.append(replace(tracks, field_of_view=view))
    return replace(recording, tracks=tracks_with_views)


def make_forecaster_with_routes(recording, checkpoint):
    """Return a CPU forecaster that has the map, and routes learned from `recording`."""
    forecaster = Forecaster.load(checkpoint, "cpu")
    forecaster.set_occupancy_map(make_pillar_map(MAP_SIZE))
    for _ in range(ROUTE_LEARNING_PASSES):
        for tracks in recording.tracks[::6]:
            forecaster.observe(tracks)
        forecaster.forget_people()
    return forecaster


def measure_without_dds(frames, forecaster):
    """Return the median milliseconds of one cycle, and of ingesting one `Skeletons` message."""
    transformer = InputTransformer(InputSettings(), BagTransforms())
    tracks_topic, skeletons_topic = transformer.topics
    cycle_times = []
    ingestion_times = []
    for _, data_by_topic in frames:
        if view_data := data_by_topic.get("tracked_persons/field_of_view"):
            view_message = deserialize_message(view_data, FieldOfViewMessage)
            transformer.fields_of_view[""].add_message(view_message)
        tracks_message = deserialize_message(data_by_topic["tracked_persons"], TrackedPersons)
        (tracks,) = transformer.add_message(tracks_topic, tracks_message, 0.0)
        skeletons_message = deserialize_message(data_by_topic["skeletons"], Skeletons)
        ingestion_start = time.perf_counter()
        (skeletons,) = transformer.add_message(skeletons_topic, skeletons_message, 0.0)
        cycle_start = time.perf_counter()
        forecaster.observe(skeletons)
        ingestion_times.append(time.perf_counter() - ingestion_start)
        forecaster.observe(tracks)
        forecaster.predict()
        cycle_times.append(time.perf_counter() - cycle_start)
    cycle_ms = 1000 * np.median(cycle_times[WARM_UP_FRAMES:])
    ingestion_ms = 1000 * np.median(ingestion_times[WARM_UP_FRAMES:])
    return cycle_ms, ingestion_ms


def generate_empty_frames(frame_count):
    """Yield frames without people, each stamped with the time at which it is generated."""
    for _ in range(frame_count):
        stamp_ns = time.time_ns()
        message = TrackedPersons(header=make_header(stamp_ns, "odom"))
        yield stamp_ns, {"tracked_persons": serialize_message(message)}


def measure_idle_load(feeder, rate, duration):
    """Return the CPU load as text over `duration` seconds of empty messages at `rate` Hz (or 0)."""
    if rate:
        _, cpu_load = feeder.publish_frames(generate_empty_frames(round(duration * rate)), rate)
    else:
        _, cpu_load = feeder.publish_frames([(0, {})], 1 / duration)  # one frame without messages
    return f"{cpu_load:.1%} of a core"


def measure_idle_node(node, parameters, duration):
    """Yield the rows for a predictor in an empty scene, and for a node that only subscribes."""
    start_time = time.monotonic()
    with run_predictor_process(node.get_namespace(), parameters) as process:
        feeder = InputFeeder(node, process)

        def publish_and_check_forecast():
            feeder.publish_frames(generate_empty_frames(1), FRAME_RATE)
            return feeder.receive_times

        feeder.wait_until(publish_and_check_forecast, "the first forecast")
        yield "Start to first forecast", f"{time.monotonic() - start_time:.1f} s"
        for rate in (FRAME_RATE, 10, 0):
            tracker_state = f"at {rate} Hz" if rate else "silent"
            cpu_load = measure_idle_load(feeder, rate, duration)
            yield f"Nobody in view, tracker {tracker_state}", cpu_load
    command = [sys.executable, "-c", BASELINE_NODE_SCRIPT, node.get_namespace()]
    with subprocess.Popen(command) as baseline_process:
        feeder.process = baseline_process
        try:
            feeder.wait_until(lambda: "baseline" in node.get_node_names(), "the baseline node")
            measure_idle_load(feeder, FRAME_RATE, 0.5)  # warm-up
            cpu_load = measure_idle_load(feeder, FRAME_RATE, duration)
            yield f"A lifecycle node that only subscribes, {FRAME_RATE} Hz", cpu_load
        finally:
            baseline_process.kill()


def measure_busy_node(node, parameters, frames):
    """Yield the rows for a predictor that forecasts every frame, with each set of subscribers."""
    frames_per_set = (len(frames) - WARM_UP_FRAMES - MAP_CHANGE_FRAMES) // len(SUBSCRIBER_SETS)
    with run_predictor_process(node.get_namespace(), parameters | {"max_rate": 0}) as process:
        feeder = InputFeeder(node, process)
        map_publisher = feeder.publish_map(make_pillar_map(MAP_SIZE))
        feeder.wait_for_diagnostic_flag("routes", "file in use")
        feeder.publish_frames(frames[:WARM_UP_FRAMES], FRAME_RATE)
        for set_index, (label, topics) in enumerate(SUBSCRIBER_SETS.items()):
            subscriptions = [feeder.subscribe(topic, lambda data: None) for topic in topics]
            feeder.spin_until(time.monotonic() + 0.5)  # for discovery
            first_frame = WARM_UP_FRAMES + set_index * frames_per_set
            measured_frames = frames[first_frame : first_frame + frames_per_set]
            latencies_ms, cpu_load = feeder.publish_frames(measured_frames, FRAME_RATE)
            median_ms, tail_ms = np.percentile(latencies_ms, (50, 99))
            yield f"Latency{label}: median", f"{median_ms:.1f} ms"
            yield f"Latency{label}: 99th percentile", f"{tail_ms:.1f} ms"
            yield f"Load{label}", f"{cpu_load:.0%} of a core"
            yield f"Frames answered{label}", f"{len(latencies_ms)} of {frames_per_set}"
            for subscription in subscriptions:
                node.destroy_subscription(subscription)
        yield "Resident memory", f"{read_resident_megabytes(process):.0f} MB"

        map_publisher.publish(serialize_message(make_map_message(make_pillar_map(LARGE_MAP_SIZE))))
        map_time = time.monotonic()
        feeder.publish_frames(frames[-MAP_CHANGE_FRAMES:], FRAME_RATE)
        later_times = [moment for moment in feeder.receive_times.values() if moment > map_time]
        max_gap_ms = 1000 * np.diff([map_time, *later_times]).max()
        yield "Longest gap between forecasts as a 200 m map at 5 cm arrives", f"{max_gap_ms:.0f} ms"


def measure_rows(checkpoint, duration, has_field_of_view):
    """Yield the table's rows. Each latency is measured over `duration` seconds."""
    unmeasured_duration = (WARM_UP_FRAMES + MAP_CHANGE_FRAMES) / FRAME_RATE
    recording = simulate_crowd(PERSON_COUNT, unmeasured_duration + len(SUBSCRIBER_SETS) * duration)
    if has_field_of_view:
        recording = add_field_of_view(recording)
    frames = serialize_frames(recording)
    forecaster = make_forecaster_with_routes(recording, checkpoint)
    parameters = {"device": "cpu"}
    if checkpoint:
        parameters["checkpoint"] = checkpoint
    with tempfile.TemporaryDirectory() as temporary_directory:
        routes_path = Path(temporary_directory, "routes")
        forecaster.save_routes(routes_path)
        yield "Route segments known at the start", f"{len(forecaster.routes):,}"
        gc.freeze()  # as the node does
        frame_count = WARM_UP_FRAMES + round(duration * FRAME_RATE)
        cycle_ms, ingestion_ms = measure_without_dds(frames[:frame_count], forecaster)
        yield f"Cycle without ROS, {PERSON_COUNT} people", f"{cycle_ms:.1f} ms"
        yield f"Ingesting {PERSON_COUNT} skeletons", f"{ingestion_ms:.2f} ms"
        gc.freeze()
        with start_isolated_ros() as create_node:
            busy_parameters = parameters | {"routes_file": routes_path}
            yield from measure_busy_node(create_node(), busy_parameters, frames)
            yield from measure_idle_node(create_node(), parameters, duration / 2)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--checkpoint", help="default: the shipped weights")
    parser.add_argument(
        "--seconds", type=float, default=6.0, help="duration of each measurement (default: 6)"
    )
    parser.add_argument("--field-of-view", action="store_true", help="give the sensor one")
    args = parser.parse_args()
    print(format_table(HEADINGS, measure_rows(args.checkpoint, args.seconds, args.field_of_view)))


if __name__ == "__main__":
    main()
