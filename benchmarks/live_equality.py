"""Replay recordings through a bag, DDS and the node, and compare its paths with `htp predict`'s.

    scripts/env python benchmarks/live_equality.py crowds_zara01.txt biwi_hotel.txt

The recording's map and robot are replayed too, if it has them; those need tf2.
The replay pauses whenever the node falls behind, since an overloaded node skips forecasts.
Exits with 1 unless both give the same stamps and people, and paths within 1 mm.
"""

import argparse
import csv
import re
import sys
import tempfile
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import rclpy
from htp_ros.msg import Predictions
from rclpy.signals import SignalHandlerOptions

from htp_ros.cli.main import main as run_htp
from htp_ros.core.io.markdown import escape_markdown, format_table
from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.data.bags.storage import open_bag
from htp_ros.forecast import Settings
from htp_ros.ros.player import BagPlayer
from htp_ros.ros.testing.isolation import isolate_dds_domain
from htp_ros.ros.testing.predictor_process import (
    PredictionsListener,
    extract_best_paths,
    read_tracks_stamp,
    run_predictor_process,
)
from htp_ros.ros.transforms import TF_IMPORT_ERROR

MAX_PATH_DIFFERENCE = 0.001  # metres
DEFAULT_SKELETON_WAIT = Settings().skeleton_wait  # seconds
HEADINGS = ("Recording", "Forecasts", "Paths", "Unmatched", "Largest difference, mm")


def round_stamp(stamp):
    """Round seconds to milliseconds. The offset keeps common frame rates off a rounding tie."""
    return round(stamp + 1e-5, 3)


def read_offline_paths(csv_path):
    """Return {(stamp, id): points of steps 1 to T} from the CSV file of `htp predict`."""
    paths = defaultdict(list)
    with csv_path.open(encoding="utf-8", newline="") as csv_file:
        for row in csv.DictReader(csv_file):
            if int(row["step"]) > 0:
                stamp = round_stamp(float(row["stamp"]))
                paths[stamp, row["id"]].append((float(row["x"]), float(row["y"])))
    return paths


class ReplayPacer:
    """Pauses the replay until `listener` has received the forecasts at `expected_stamps`."""

    def __init__(self, listener, expected_stamps):
        self._listener = listener
        self._pending_stamps = deque(sorted(expected_stamps))
        self._previous_topic_name = None

    def on_message_due(self, topic, data):
        if self._previous_topic_name == "/map":  # `htp predict` has the map from the first tracks.
            self._listener.wait_for_diagnostic_flag("map", "in use")
        self._previous_topic_name = topic.name
        stamp_ns = read_tracks_stamp(topic, data)
        if stamp_ns is not None:
            self.wait_for_forecasts(stamp_ns / NANOSECONDS_PER_SECOND - DEFAULT_SKELETON_WAIT)

    def wait_for_forecasts(self, end_stamp):
        """Block until every expected forecast before `end_stamp` has arrived."""
        while self._pending_stamps and self._pending_stamps[0] < end_stamp:
            description = f"the forecast at {self._pending_stamps[0]}"
            self._listener.wait_until(self._has_next_forecast, description)
            self._pending_stamps.popleft()

    def _has_next_forecast(self):
        newest_stamp_ns = next(reversed(self._listener.receive_times), 0)
        return round_stamp(newest_stamp_ns / NANOSECONDS_PER_SECOND) >= self._pending_stamps[0]


def collect_live_paths(bag_path, expected_stamps, rate, parameters):
    """Return {(stamp, id): path} from a node with `parameters`, replaying the bag at `rate`."""
    node = rclpy.create_node("replay")
    with run_predictor_process(parameters=parameters) as process, open_bag(bag_path) as bag:
        if TF_IMPORT_ERROR and {"/map", "/tf"} & {topic.name for topic in bag.topics}:
            sys.exit(f"a recording with a map or a robot needs TF: {TF_IMPORT_ERROR}")
        excluded_topics = re.compile("^/tf") if TF_IMPORT_ERROR else None
        listener = PredictionsListener(node, process)
        pacer = ReplayPacer(listener, expected_stamps)
        player = BagPlayer(node, bag, excluded_topics, listener.executor.spin_once)
        listener.wait_until(lambda: listener.received, "the first message")
        player.wait_for_subscriber()
        player.play(rate, pacer.on_message_due)
        pacer.wait_for_forecasts(np.inf)
    node.destroy_node()
    paths = {}
    for message in listener.received:
        if message.status != Predictions.STALE:
            forecast = extract_best_paths(message)
            for person_id, path in zip(forecast.ids, forecast.path, strict=True):
                paths[round_stamp(forecast.stamp), person_id] = path
    return paths


def compare_recording(recording_path, rate, parameters):
    """Return the table row of one recording, and whether the node and `htp predict` agree."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        bag_path = Path(temporary_directory, "bag")
        csv_path = Path(temporary_directory, "forecasts.csv")
        for command in (
            ["convert", str(recording_path), "--out", str(bag_path)],
            ["predict", str(bag_path), "--out", str(csv_path)],
        ):
            if exit_status := run_htp(command):
                sys.exit(exit_status)
        offline_paths = read_offline_paths(csv_path)
        stamps = {stamp for stamp, _ in offline_paths}
        live_paths = collect_live_paths(bag_path, stamps, rate, parameters)
    matched_keys = offline_paths.keys() & live_paths.keys()
    unmatched_keys = offline_paths.keys() ^ live_paths.keys()
    differences = [
        np.linalg.norm(live_paths[key] - offline_paths[key], axis=1).max() for key in matched_keys
    ]
    max_difference = max(differences, default=np.inf)
    counts = [f"{len(keys):,}" for keys in (stamps, matched_keys, unmatched_keys)]
    row = (escape_markdown(recording_path.name), *counts, f"{1000 * max_difference:.3f}")
    return row, not unmatched_keys and max_difference <= MAX_PATH_DIFFERENCE


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recordings", type=Path, nargs="+", help="any input of htp convert")
    parser.add_argument("--rate", type=float, default=20, help="playback speed (default: 20)")
    parser.add_argument(
        "--skeleton-wait",
        type=float,
        default=DEFAULT_SKELETON_WAIT,
        help="the node's parameter; raise it if machine load delays skeleton messages",
    )
    args = parser.parse_args()
    isolate_dds_domain()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    parameters = {"use_sim_time": True, "skeleton_wait": args.skeleton_wait}
    results = [compare_recording(path, args.rate, parameters) for path in args.recordings]
    rclpy.shutdown()
    rows, agreements = zip(*results, strict=True)
    print(format_table(HEADINGS, rows))
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
