"""The simulated building of features.py, and timers for Python, topics and commands in it."""

import gc
import io
import math
import shutil
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from feed import InputFeeder, serialize_frames
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from rclpy.serialization import serialize_message

from htp_ros.cli.main import main as run_htp
from htp_ros.core.recording import Message, Recording, Tracks
from htp_ros.data.bags.writer import write_bag
from htp_ros.data.ground_truth import GroundTruth
from htp_ros.data.synthetic.degradation import Degradation, degrade_recording
from htp_ros.data.synthetic.simulate import simulate_indoors
from htp_ros.forecast import FieldOfView, Forecast, Forecaster, Settings
from htp_ros.forecast.odometry import transform_message
from htp_ros.forecast.plugin import load_model
from htp_ros.forecast.schedule import replay_messages
from htp_ros.ros.example_planner import CONTROL_PERIOD
from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.testing.predictor_process import build_node_command, run_predictor_process

PEOPLE_PER_BUILDING = 8
BUILDING_COUNTS = (1, 10)
SENSOR_RATE = 10  # Hz of the stamps
PUBLISH_RATE = 20.0  # Hz at which frames are sent to the node
LEARNING_FRAME_COUNT = 1200  # from which the routes are learned in advance
REPLAY_FRAME_COUNT = 100  # that follow those
WARM_UP_FRAME_COUNT = 40  # of the replayed frames; they fill the windows and are not timed
BUILDING_FRAME_OFFSET = 50  # by which each copy of the building is ahead of the previous one
LIDAR_VIEW = FieldOfView(0.0, 0.0, 0.0, math.radians(270), 10.0)  # everyone is still reported


@dataclass(frozen=True)
class InputCase:
    """The features that a forecaster gets in addition to tracks with ids."""

    has_map: bool = False
    has_routes: bool = False
    has_skeletons: bool = False
    has_field_of_view: bool = False
    has_velocities: bool = False
    no_ids: bool = False
    sensors: tuple[str, ...] = ()
    model: str = ""  # package.module:name, or empty for the shipped weights


FULL_CASE = InputCase(has_map=True, has_routes=True, has_skeletons=True)
FIELD_OF_VIEW_CASE = replace(FULL_CASE, has_field_of_view=True)


def merge_buildings(messages: list[Message], offsets: list[np.ndarray]) -> Message:
    """Return one message with the first one's stamp, and each one's people at its (2,) offset."""
    parts = [
        transform_message(message, (*offset, 0.0))
        for message, offset in zip(messages, offsets, strict=False)
    ]
    ids = [f"{track_id}.{index}" for index, part in enumerate(parts) for track_id in part.ids]
    field_name = "positions" if isinstance(parts[0], Tracks) else "joints"
    coordinates = np.concatenate([getattr(part, field_name) for part in parts])
    return replace(parts[0], ids=ids, **{field_name: coordinates})


def add_true_velocities(messages: list[Tracks], truth: GroundTruth) -> list[Tracks]:
    """Return `messages` with each person's velocity in `truth` over the last frame."""
    results = []
    for message in messages:
        stamps = message.stamp - np.array([1 / SENSOR_RATE, 0.0])
        positions = truth.interpolate_positions(truth.get_person_indices(message.ids), stamps)
        velocities = (positions[:, 1] - positions[:, 0]) * SENSOR_RATE
        results.append(replace(message, velocities=velocities))
    return results


class FeatureScene:
    """Copies of one building, side by side. The robot is at the origin, which is in a corridor.

    Every `time_*` method returns milliseconds.
    """

    def __init__(
        self,
        building_count: int,
        directory: Path,
        seed: int,
        use_cpu_time: bool,
        create_node: Callable,
    ) -> None:
        """Simulate the people, and learn their routes.

        Args:
            building_count: 1, or an even number.
            directory: An empty directory for bags and outputs.
            seed: Seed of the building.
            use_cpu_time: Measure CPU time in place of wall time and latency.
            create_node: Returns a ROS node in a new namespace.
        """
        self.building_count = building_count
        self.directory = directory
        self._use_cpu_time = use_cpu_time
        self._create_node = create_node
        self._model = Forecaster.load(None, "cpu").model

        frame_count = LEARNING_FRAME_COUNT + REPLAY_FRAME_COUNT
        duration = (frame_count + max(BUILDING_COUNTS) * BUILDING_FRAME_OFFSET) / SENSOR_RATE
        building = simulate_indoors(
            duration, PEOPLE_PER_BUILDING, seed, "corridors", with_skeletons=True
        )
        row_count = min(building_count, 2)
        column_count = building_count // row_count
        robot_position = building.tracks[LEARNING_FRAME_COUNT].positions[0]
        self.map = replace(
            building.map.transform((*-robot_position, 0.0)),
            cells=np.tile(building.map.cells, (row_count, column_count)),
        )
        building_size = building.map.resolution * np.array(building.map.cells.shape[::-1])
        offsets = [
            building_size * index - robot_position for index in np.ndindex(column_count, row_count)
        ]
        tracks = [
            merge_buildings(building.tracks[frame::BUILDING_FRAME_OFFSET], offsets)
            for frame in range(frame_count)
        ]
        skeletons = [
            merge_buildings(building.skeletons[frame::BUILDING_FRAME_OFFSET], offsets)
            for frame in range(LEARNING_FRAME_COUNT, frame_count)
        ]
        self._clean_recording = Recording("building", tracks[LEARNING_FRAME_COUNT:], skeletons)
        self.goal = max(tracks[LEARNING_FRAME_COUNT].positions, key=np.linalg.norm)[None]

        # Two robots' files: one of the whole period, and one of its second half at other stamps.
        self.routes_path = directory / "routes"
        self.other_routes_path = directory / "other_routes"
        for path, first_frame in (
            (self.routes_path, 0),
            (self.other_routes_path, LEARNING_FRAME_COUNT // 2 + 1),
        ):
            forecaster = Forecaster(self._model)
            for message in tracks[first_frame:LEARNING_FRAME_COUNT:4]:
                forecaster.observe(message)
            forecaster.save_routes(path)

    def make_recording(self, case: InputCase) -> Recording:
        """Return the replayed frames for `case`, with independent noise for each sensor."""
        skeletons = "own" if case.has_skeletons else "none"
        degradation = Degradation(noise=0.03, no_ids=case.no_ids, skeletons=skeletons)
        sensors = case.sensors or ("",)
        recordings = [
            degrade_recording(self._clean_recording, degradation, [seed]).recording
            for seed in range(len(sensors))
        ]
        view = LIDAR_VIEW if case.has_field_of_view else None
        tracks = [
            replace(message, sensor=sensor, field_of_view=view)
            for frame in zip(*(recording.tracks for recording in recordings), strict=True)
            for message, sensor in zip(frame, sensors, strict=True)
        ]
        if case.has_velocities:
            tracks = add_true_velocities(tracks, GroundTruth(self._clean_recording))
        return replace(recordings[0], tracks=tracks, map=self.map if case.has_map else None)

    def make_forecaster(self, case: InputCase) -> Forecaster:
        """Return a forecaster with the model, map and routes of `case`."""
        model = load_model(case.model) if case.model else self._model
        forecaster = Forecaster(model, Settings(learn_routes=case.has_routes))
        forecaster.set_occupancy_map(self.map if case.has_map else None)
        if case.has_routes:
            forecaster.load_routes(self.routes_path)
        return forecaster

    def generate_forecasts(
        self, case: InputCase, read: Callable = lambda forecast: None
    ) -> Iterator[Forecast]:
        """Warm up a new forecaster, and `read` its last result. Return its later forecasts.

        They are computed as the iterator advances, so nothing in them has been cached yet.
        """
        messages = self.make_recording(case).merge_messages()
        forecasts = replay_messages(self.make_forecaster(case), messages)
        for _ in range(WARM_UP_FRAME_COUNT - 1):
            next(forecasts)
        read(next(forecasts))  # for the imports of a first call
        return forecasts

    def time_call(self, function: Callable[[], object], repeat_count: int = 1) -> float:
        """Return the median duration of `repeat_count` calls of `function`."""
        clock = time.process_time if self._use_cpu_time else time.perf_counter
        gc.freeze()  # as the node does
        durations = []
        for _ in range(repeat_count):
            start = clock()
            function()
            durations.append(1000 * (clock() - start))
        gc.unfreeze()
        return float(np.median(durations))

    def time_cycle(self, case: InputCase, read: Callable = lambda forecast: None) -> float:
        """Return the mean duration in Python of one frame of `case`, and `read` of its result."""
        forecasts = self.generate_forecasts(case, read)
        duration = self.time_call(lambda: deque(map(read, forecasts), maxlen=0))
        return duration / (REPLAY_FRAME_COUNT - WARM_UP_FRAME_COUNT)

    def time_per_forecast(
        self, case: InputCase, function: Callable, prepare: Callable = lambda forecast: forecast
    ) -> float:
        """Return the mean duration of `function`, on `prepare` of each new forecast of `case`."""
        forecasts = self.generate_forecasts(case, lambda forecast: function(prepare(forecast)))
        calls = (partial(function, prepare(forecast)) for forecast in forecasts)
        return float(np.mean([self.time_call(call) for call in calls]))

    def time_command(self, subcommand: str, *arguments: object) -> float:
        """Return the duration of `htp` with `subcommand` and `arguments`, without its imports."""
        if subcommand != "evaluate":
            output_name = "animation.gif" if subcommand == "render" else subcommand
            arguments = (*arguments, "--out", self.directory / output_name, "--force")

        def run_command() -> None:
            with redirect_stdout(output := io.StringIO()), redirect_stderr(output):
                status = run_htp([subcommand, *map(str, arguments)])
            assert status == 0, output.getvalue()

        return self.time_call(run_command)

    def time_bag_command(self, subcommand: str, case: InputCase, *arguments: object) -> float:
        """Return the duration of `subcommand` with `arguments`, on a bag of `case`."""
        bag_path = Path(tempfile.mkdtemp(dir=self.directory), "bag")
        write_bag(self.make_recording(case), bag_path)
        options = ["--device", "cpu"]
        if case.model:
            options += ["--model", case.model]
        if not case.has_routes:
            options.append("--no-learn-routes")
        return self.time_command(subcommand, bag_path, *options, *arguments)

    def time_topic(self, case: InputCase, topic: str = "predictions") -> float:
        """Return the node's median latency from a frame of `case` to its message on `topic`."""
        with self._run_node(case) as (feeder, frames):
            feeder.set_response_topic(topic)
            feeder.spin_until(time.monotonic() + 0.3)
            latencies, cpu_load = feeder.publish_frames(frames, PUBLISH_RATE)
        return 1000 * cpu_load / PUBLISH_RATE if self._use_cpu_time else float(np.median(latencies))

    def time_map_topic(self) -> float:
        """Return the node's largest latency in the second after it gets another floor's map."""
        with self._run_node(FULL_CASE) as (feeder, frames):
            feeder.publish_map(self.other_floor_map)
            latencies, _ = feeder.publish_frames(frames[: int(PUBLISH_RATE)], PUBLISH_RATE)
        return max(latencies)

    @property
    def other_floor_map(self):
        """The map's mirror image, which has the same size and other walls."""
        return replace(self.map, cells=self.map.cells[::-1, ::-1].copy())

    def time_planner_node(self, case: InputCase) -> float:
        """Return the example planner's CPU time per command, without a map (which needs tf2)."""
        control_rate = 1 / CONTROL_PERIOD
        with self._run_node(replace(case, has_map=False)) as (feeder, frames):
            goal_publisher = feeder.node.create_publisher(PoseStamped, "goal_pose", 1)
            goal = PoseStamped(header=make_header(0, "odom"))
            goal.pose.position.x, goal.pose.position.y = self.goal[0].tolist()
            for stamp, messages in frames:
                messages["odom"] = serialize_message(Odometry(header=make_header(stamp, "odom")))
            command = build_node_command("example_planner", feeder.node.get_namespace())
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as feeder.process:
                try:
                    feeder.wait_until(goal_publisher.get_subscription_count, "the planner's start")
                    feeder.publish_frames(frames[:10], control_rate)
                    goal_publisher.publish(goal)
                    _, cpu_load = feeder.publish_frames(frames[10:], control_rate)
                    return 1000 * CONTROL_PERIOD * cpu_load
                finally:
                    feeder.process.kill()

    @contextmanager
    def _run_node(self, case: InputCase) -> Iterator[tuple[InputFeeder, list]]:
        """Start and warm up a predictor for `case`. Yield its feeder and the remaining frames."""
        parameters = {
            "device": "cpu",
            "learn_routes": case.has_routes,
            "marker_rate": 100,
            "occupancy_rate": 100,
        }
        if case.model:
            parameters["model"] = case.model
        if case.sensors:
            parameters["sensors"] = ",".join(case.sensors)
            parameters |= {f"{name}.topic": f"{name}/tracked_persons" for name in case.sensors}
        if case.has_routes:
            parameters["routes_file"] = shutil.copy(
                self.routes_path, self.directory / "node_routes"
            )
        node = self._create_node()
        frames = serialize_frames(self.make_recording(case))
        with run_predictor_process(node.get_namespace(), parameters) as process:
            feeder = InputFeeder(node, process)
            _, first_messages = frames[0]
            publishers = [feeder.get_publisher(topic) for topic in first_messages]
            feeder.wait_until(
                lambda: all(publisher.get_subscription_count() for publisher in publishers),
                "the predictor's start",
            )
            if case.has_map:
                feeder.publish_map(self.map)
            feeder.publish_frames(frames[:WARM_UP_FRAME_COUNT], 2 * PUBLISH_RATE)
            yield feeder, frames[WARM_UP_FRAME_COUNT:]
        node.destroy_node()
