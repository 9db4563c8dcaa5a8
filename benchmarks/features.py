"""Time each feature through Python, topics and commands, at the usual size and at ten times that.

The usual size is a simulated building with up to 8 people, seen at 10 Hz with 3 cm of noise. Ten
times is ten such buildings side by side. Linux only; use an idle machine.

example:
  scripts/env python benchmarks/features.py
  scripts/env python benchmarks/features.py --only outputs --through Python --cpu-time
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from feature_scene import (
    BUILDING_COUNTS,
    FIELD_OF_VIEW_CASE,
    FULL_CASE,
    PEOPLE_PER_BUILDING,
    REPLAY_FRAME_COUNT,
    SENSOR_RATE,
    FeatureScene,
    InputCase,
)
from feed import start_isolated_ros
from htp_ros.msg import Predictions, SceneForecast
from rclpy.serialization import deserialize_message, serialize_message
from splits import print_table

from htp_ros.data.formats.jta import write_annotations
from htp_ros.data.synthetic.simulate import simulate_camera_clip
from htp_ros.forecast.occupancy import OccupancySettings, cost_grid
from htp_ros.planning import collision_probability, forecast_from_message
from htp_ros.planning.kinematics import DifferentialBase
from htp_ros.planning.local_planner import LocalPlannerSettings, make_risk_function, select_velocity
from htp_ros.planning.navigation import NavigationFunction
from htp_ros.planning.risk_grid import compute_risk_grid
from htp_ros.ros.messages.markers import serialize_forecast_markers
from htp_ros.ros.messages.predictions import make_header
from htp_ros.ros.messages.predictions_cdr import serialize_predictions
from htp_ros.ros.messages.scene_forecast import make_scene_message

INTERFACES = ("Python", "Topics", "Command")
COLUMN_NAMES = [name + suffix for name in INTERFACES for suffix in ("", ", 10x")]
INPUT_CASES = {
    "Tracks alone": InputCase(),
    "A map": InputCase(has_map=True),
    "Routes": InputCase(has_routes=True),
    "Skeletons": InputCase(has_skeletons=True),
    "Velocities": InputCase(has_velocities=True),
    "No ids": InputCase(no_ids=True),
    "Two sensors": InputCase(sensors=("front", "rear")),
    # The model itself costs almost nothing, so this measures the checks around it.
    "Your own model": InputCase(model="htp_ros.core.displacement:ConstantVelocity"),
    "Map, routes and skeletons": FULL_CASE,
    "The same with a field of view": FIELD_OF_VIEW_CASE,
}


class Timers(NamedTuple):
    """Functions that measure one feature through each of INTERFACES, and return milliseconds."""

    python: Callable[[], float] | None = None
    topics: Callable[[], float] | None = None
    command: Callable[[], float] | None = None


def time_predict_per_frame(scene: FeatureScene, case: InputCase, *arguments: object) -> float:
    """Return the milliseconds per frame of `htp predict` with `arguments`, on `case` in `scene`."""
    return scene.time_bag_command("predict", case, *arguments) / REPLAY_FRAME_COUNT


def make_input_timers(scene: FeatureScene) -> dict[str, Timers]:
    """Milliseconds per frame"""
    timers = {
        name: Timers(
            partial(scene.time_cycle, case),
            partial(scene.time_topic, case),
            partial(time_predict_per_frame, scene, case),
        )
        for name, case in INPUT_CASES.items()
    }
    return timers | {
        "The same, reading the unseen people": Timers(
            partial(scene.time_cycle, FIELD_OF_VIEW_CASE, attrgetter("occluded", "undetected"))
        ),
    }


def make_output_timers(scene: FeatureScene) -> dict[str, Timers]:
    """Milliseconds per forecast, with map, routes, skeletons and a field of view"""
    case = FIELD_OF_VIEW_CASE
    robot_position = np.zeros((1, 2))
    grid_settings = OccupancySettings()
    planner_settings = LocalPlannerSettings()
    header = make_header(1, "odom")
    times = 0.2 * np.arange(1, 25)
    velocities = np.random.default_rng(0).uniform(-1, 1, (1000 * scene.building_count, 1, 2))
    rollouts = velocities * times[:, None]
    route_segments = scene.make_forecaster(case).route_segments()
    navigation_function = NavigationFunction.compute(
        scene.goal, robot_position, scene.map, planner_settings.robot_radius
    )

    def merge_modes(forecast):
        return forecast.with_modes(3)

    def serialize_forecast(forecast):
        return serialize_predictions(header, Predictions.OK, forecast.step, merge_modes(forecast))

    def serialize_scene(forecast):
        message = make_scene_message(header, Predictions.OK, forecast.step, forecast)
        return serialize_message(message)

    def plan_velocity(forecast):
        compute_risk = make_risk_function(forecast, robot_position[0], 0.0, planner_settings.margin)
        base = DifferentialBase.create_at_rest(robot_position[:, :1])
        return select_velocity(
            robot_position, base, navigation_function, compute_risk, planner_settings
        )

    def make_timer(*functions):
        return partial(scene.time_per_forecast, case, *functions)

    return {
        "Three modes": Timers(
            make_timer(merge_modes),
            command=partial(time_predict_per_frame, scene, case, "--modes", 3),
        ),
        "Writing `Predictions`, with three modes": Timers(
            make_timer(serialize_forecast), partial(scene.time_topic, case)
        ),
        "Reading it as a `Forecast`": Timers(
            make_timer(
                lambda data: forecast_from_message(deserialize_message(data, Predictions)),
                serialize_forecast,
            )
        ),
        "Writing `SceneForecast`": Timers(
            make_timer(serialize_scene), partial(scene.time_topic, case, "scene_forecast")
        ),
        "Reading that as a `Forecast`": Timers(
            make_timer(
                lambda data: forecast_from_message(deserialize_message(data, SceneForecast)),
                serialize_scene,
            )
        ),
        "`collision_probability`": Timers(
            make_timer(lambda forecast: collision_probability(forecast, rollouts, times))
        ),
        "Risk": Timers(
            make_timer(
                lambda forecast: compute_risk_grid(forecast, robot_position[0], grid_settings)
            ),
            partial(scene.time_topic, case, "risk"),
        ),
        "Occupancy": Timers(
            make_timer(lambda forecast: cost_grid(forecast, grid_settings)),
            partial(scene.time_topic, case, "occupancy"),
        ),
        "Markers": Timers(
            make_timer(
                lambda forecast: serialize_forecast_markers(
                    header, merge_modes(forecast), route_segments
                )
            ),
            partial(scene.time_topic, case, "markers"),
        ),
        "The example planner": Timers(
            make_timer(plan_velocity), partial(scene.time_planner_node, case)
        ),
    }


def make_setup_timers(scene: FeatureScene) -> dict[str, Timers]:
    """Milliseconds for one-off operations"""
    forecaster = scene.make_forecaster(FULL_CASE)
    floor_maps = cycle([scene.other_floor_map, scene.map])
    robot_radius = LocalPlannerSettings().robot_radius

    def make_timer(function, *arguments):
        return partial(scene.time_call, partial(function, *arguments), 6)

    def set_map(occupancy_map):
        forecaster.set_map(occupancy_map.cells, occupancy_map.resolution, occupancy_map.origin)

    def time_merge():
        merge_routes = scene.make_forecaster(FULL_CASE).merge_routes
        return scene.time_call(partial(merge_routes, scene.other_routes_path))

    def time_convert():
        person_count = PEOPLE_PER_BUILDING * scene.building_count
        clip = simulate_camera_clip(person_count, REPLAY_FRAME_COUNT / SENSOR_RATE)
        write_annotations(clip.annotations, scene.directory / "clip.json")
        return scene.time_command("convert", scene.directory / "clip.json")

    route_paths = (scene.routes_path, scene.other_routes_path)
    return {
        "Setting the map": Timers(make_timer(set_map, scene.map)),
        "Changing floor": Timers(
            make_timer(lambda: set_map(next(floor_maps))), scene.time_map_topic
        ),
        "Saving routes": Timers(make_timer(forecaster.save_routes, scene.directory / "saved")),
        "Loading routes": Timers(make_timer(forecaster.load_routes, scene.routes_path)),
        "Merging routes": Timers(
            time_merge, command=partial(scene.time_command, "merge-routes", *route_paths)
        ),
        "The planner's navigation function": Timers(
            make_timer(
                NavigationFunction.compute, scene.goal, np.zeros((1, 2)), scene.map, robot_radius
            )
        ),
        "`htp convert`, 10 s of JTA": Timers(command=time_convert),
        "`htp predict`, 10 s": Timers(
            command=partial(scene.time_bag_command, "predict", FULL_CASE)
        ),
        "`htp evaluate`, 10 s": Timers(
            command=partial(scene.time_bag_command, "evaluate", FULL_CASE)
        ),
        "`htp evaluate --view lidar`, 10 s": Timers(
            command=partial(scene.time_bag_command, "evaluate", FULL_CASE, "--view", "lidar")
        ),
        "`htp render`, 2 s with a field of view": Timers(
            command=partial(scene.time_bag_command, "render", FIELD_OF_VIEW_CASE, "--seconds", 2)
        ),
        "`htp export`, for any size": Timers(command=partial(scene.time_command, "export")),
    }


# Each function's docstring is the title of its table.
TABLES = {"inputs": make_input_timers, "outputs": make_output_timers, "once": make_setup_timers}


def measure_rows(
    timers_by_scene: list[dict[str, Timers]], interfaces: list[str]
) -> Iterator[list[str]]:
    """Run the timers of `interfaces`, and yield a row for each feature with a value per scene."""
    for feature in timers_by_scene[0]:
        cells = []
        for index, interface in enumerate(INTERFACES):
            timers = [scene_timers[feature][index] for scene_timers in timers_by_scene]
            durations = [timer() for timer in timers if timer and interface in interfaces]
            cells += map(format_milliseconds, durations) if durations else [""] * len(timers)
        yield [feature, *cells]


def format_milliseconds(duration: float) -> str:
    """Return `duration` with one decimal, or with none from 100 on."""
    return f"{duration:.1f}" if duration < 100 else f"{duration:,.0f}"


def print_scene_sizes(scenes: list[FeatureScene]) -> None:
    """Print the number of people, the map's area and the number of routes of each of `scenes`."""
    sizes = {
        "People forecast": [
            np.mean([len(forecast.ids) for forecast in scene.generate_forecasts(FULL_CASE)])
            for scene in scenes
        ],
        "Map, square metres": [scene.map.cells.size * scene.map.resolution**2 for scene in scenes],
        "Route segments": [len(scene.make_forecaster(FULL_CASE).routes) for scene in scenes],
    }
    rows = ([name, *(f"{value:,.0f}" for value in values)] for name, values in sizes.items())
    print_table("Sizes", ["Quantity", "Usual size", "10x"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--seed", type=int, default=7000, help="of the building")
    parser.add_argument("--cpu-time", action="store_true", help="also in place of latency")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root_directory, start_isolated_ros() as create_node:
        scenes = []
        for building_count in BUILDING_COUNTS:
            directory = Path(tempfile.mkdtemp(dir=root_directory))
            scenes.append(
                FeatureScene(building_count, directory, args.seed, args.cpu_time, create_node)
            )
        print_scene_sizes(scenes)
        for name in args.only:
            make_timers = TABLES[name]
            rows = measure_rows([make_timers(scene) for scene in scenes], args.through)
            print_table(make_timers.__doc__, ["Feature", *COLUMN_NAMES], rows)


if __name__ == "__main__":
    main()
