"""Drive a simulated robot with the installed Nav2: unmodified, with the grid, and with the critic.

example:
  python benchmarks/nav2.py corner --split test --picture drives.png
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import rclpy
import yaml
from nav2_corner import generate_corner_scenes, save_observed_routes
from nav2_physics import IDEAL_SENSOR, SENSORS
from nav2_report import (
    CORNER_TABLES,
    SCRIPTED_TABLES,
    plot_drives,
    print_replayed_table,
    print_scene_tables,
)
from nav2_robot import PREDICTOR_PARAMETERS, DriveResult, SimulatedRobot
from nav2_scenes import DRIVE_TIMEOUT, Scene, generate_scripted_scenes, sample_replayed_scenes
from nav2_servers import build_arm_parameters, get_stock_params_file
from splits import add_dataset_options, load_crowds

from htp_ros.data.synthetic.robot_sensor import SensorModel
from htp_ros.ros.testing.isolation import isolate_dds_domain
from htp_ros.ros.testing.predictor_process import run_predictor_process

MAX_SCENES_PER_JOB = 15


class Arm(NamedTuple):
    """One configuration of Nav2 and the predictor."""

    avoidance: str
    nav2_overrides: dict[str, Any]
    predictor_overrides: dict[str, Any]


NO_REVERSING = {"controller_server": {"ros__parameters": {"FollowPath": {"vx_min": 0.0}}}}
ARMS = {
    "stock": Arm("stock", {}, {}),
    "grid": Arm("grid", {}, {}),
    "critic": Arm("critic", {}, {}),
    "critic-listed": Arm("critic", {}, {"remember_occluded": False, "expect_undetected": False}),
    "critic-forwards": Arm("critic", NO_REVERSING, {}),
}


class Job(NamedTuple):
    """Consecutive drives of one arm, for which Nav2 and the predictor are started once."""

    arm_name: str
    scenes: Sequence[Scene]
    nav2_parameters: dict[str, Any]
    predictor_parameters: dict[str, Any]
    sensor: SensorModel | None  # None if the predictor does not run


def run_job(job: Job) -> list[DriveResult]:
    """Drive the scenes of `job` in this process, in a DDS domain of its own."""
    isolate_dds_domain()
    rclpy.init()
    robot = SimulatedRobot(job.sensor)
    results = []
    with ExitStack() as stack:
        if job.sensor:
            stack.enter_context(run_predictor_process(parameters=job.predictor_parameters))
        stack.enter_context(robot.run_nav2(job.nav2_parameters, job.scenes[0].walls))
        for scene in job.scenes:
            results.append(robot.drive_scene(scene))
            print(f"{job.arm_name}: {scene.kind}", file=sys.stderr)
            if scene.kind == "Empty" and not results[-1].arrived:  # This build of Nav2 is faulty.
                raise RuntimeError(
                    f"{job.arm_name} did not cross an empty scene in {DRIVE_TIMEOUT} s"
                )
    return results


def create_jobs(args: argparse.Namespace, scenes: Sequence[Scene], directory: Path) -> list[Job]:
    """Return the jobs that drive `scenes` in order, for each arm in the options `args`.

    The predictor's route files are written to `directory`.
    """
    user_overrides = yaml.safe_load(args.changes.read_bytes()) if args.changes else {}
    params_file = args.params_file or get_stock_params_file()
    sensor = SENSORS[args.sensor]
    common_parameters = dict(PREDICTOR_PARAMETERS)
    if sensor != IDEAL_SENSOR:
        common_parameters |= {
            "sensor_frame": "base_link",
            "sensor_angle": sensor.angle,
            "sensor_range": sensor.range,
        }
    if args.checkpoint:
        common_parameters["checkpoint"] = args.checkpoint

    jobs = []
    for traffic, group in itertools.groupby(scenes, lambda scene: scene.observed_traffic):
        group_scenes = list(group)
        group_parameters = dict(common_parameters)
        if traffic is not None:
            routes_file = directory / f"traffic_{traffic:g}.safetensors"
            save_observed_routes(traffic, args.checkpoint, routes_file)
            group_parameters["routes_file"] = routes_file
        for name in dict.fromkeys(args.arms):
            arm = ARMS[name]
            overrides = [user_overrides, arm.nav2_overrides]
            jobs += [
                Job(
                    arm_name=name,
                    scenes=group_scenes[start : start + MAX_SCENES_PER_JOB],
                    nav2_parameters=build_arm_parameters(params_file, arm.avoidance, overrides),
                    predictor_parameters=group_parameters | arm.predictor_overrides,
                    sensor=None if name == "stock" else sensor,
                )
                for start in range(0, len(group_scenes), MAX_SCENES_PER_JOB)
            ]
    return jobs


def create_scenes(args: argparse.Namespace) -> list[Scene]:
    """Return the scenes that the options `args` select."""
    seed = int(args.split == "test")
    if args.scenes == "scripted":
        return list(generate_scripted_scenes(seed, args.count or 3))
    if args.scenes == "corner":
        return list(generate_corner_scenes(seed, args.count or 8))
    return list(sample_replayed_scenes(load_crowds(args.data, args.split), args.count or 60, seed))


def drive_scenes(args: argparse.Namespace, scenes: Sequence[Scene]) -> dict[str, list[DriveResult]]:
    """Return the results for `scenes`, for each arm in the options `args`."""
    with tempfile.TemporaryDirectory() as directory:
        jobs = create_jobs(args, scenes, Path(directory))
        with get_context("spawn").Pool(min(args.jobs, len(jobs)), maxtasksperchild=1) as pool:
            all_results = pool.map(run_job, jobs, chunksize=1)
    results_by_arm: dict[str, list[DriveResult]] = {}
    for job, results in zip(jobs, all_results, strict=True):
        results_by_arm.setdefault(job.arm_name, []).extend(results)
    return results_by_arm


def parse_arguments() -> argparse.Namespace:
    """Return the command line's options."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenes", choices=("scripted", "corner", "real"))
    add_dataset_options(parser)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=["stock", "grid", "critic"])
    parser.add_argument("--sensor", choices=SENSORS, default="lidar", help="the people tracker")
    parser.add_argument("--count", type=int, help="drives of each main kind (default: 3, 8 or 60)")
    parser.add_argument("--jobs", type=int, default=4, help="drives that run at the same time")
    parser.add_argument("--params-file", type=Path, help="default: that of nav2_bringup")
    parser.add_argument("--changes", type=Path, help="Nav2 parameters that override every arm's")
    parser.add_argument("--picture", type=Path, help="output file for a plot of every drive")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    scenes = create_scenes(args)
    results_by_arm = drive_scenes(args, scenes)
    if args.scenes == "real":
        print_replayed_table(scenes, results_by_arm)
    else:
        tables = CORNER_TABLES if args.scenes == "corner" else SCRIPTED_TABLES
        print_scene_tables(scenes, results_by_arm, tables)
    drives = [result for results in results_by_arm.values() for result in results]
    missed_tick_count = sum(drive.missed_tick_count for drive in drives)
    tick_count = sum(len(drive.positions) for drive in drives)
    print(f"\nThe lockstep was missed in {missed_tick_count} of {tick_count} ticks.")
    if args.picture:
        plot_drives(scenes, results_by_arm, args.picture)


if __name__ == "__main__":
    main()
