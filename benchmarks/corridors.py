"""Drive the example planner through real buildings' maps, with a limited sensor.

The people are simulated by JuPedSim (pip install jupedsim), and half of them give way to the robot.

example:
  python benchmarks/corridors.py --split test --plot out/collisions.png
"""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from closed_loop_simulation.forecasts import make_static_forecast, replace_path
from closed_loop_simulation.planner import COLLISION_COST_LIMITS
from corridor_simulation.drive import DRIVE_TIMEOUT, DriveResult, simulate_drive
from corridor_simulation.people import People
from corridor_simulation.site import Drive, Site
from matplotlib.figure import Figure
from splits import add_dataset_options, print_table

from htp_ros.core.arrays import compute_norm
from htp_ros.core.forecast import Forecast, Model
from htp_ros.core.recording import Tracks
from htp_ros.data.formats.map_yaml import read_map
from htp_ros.data.synthetic.degradation import Degradation
from htp_ros.data.synthetic.robot_sensor import SENSOR_MODELS, SimulatedSensor
from htp_ros.evaluation.baselines.tuning import KALMAN, build_baselines
from htp_ros.evaluation.bootstrap import Bootstrap, Estimate
from htp_ros.forecast import Forecaster, Settings
from htp_ros.planning.local_planner import LocalPlannerSettings

# The centre of each site, in metres in its map's frame.
SITE_CENTERS = {
    "val": {"freiburg-079": (0.0, -1.0), "aces": (-20.0, -20.0)},
    "test": {"intel": (8.0, -15.0), "csail": (14.0, 6.0)},
}
STANDSTILL_WEIGHT = 0.3  # the planner's; it then stops for a contact that it cannot evade
UNDETECTED_COST = 5.0  # the planner's; 10 took 7% longer on the validation sites, and was no safer
COST_GAIN = 0.03  # change in log(collision_cost) for each second by which a drive misses the target


@dataclass(frozen=True)
class Arm:
    """One kind of forecast."""

    title: str
    initial_cost: float  # the planner's collision_cost, from the validation sites
    uses_network: bool = True
    is_static: bool = False
    is_oracle: bool = False
    remember_occluded: bool = False
    expect_undetected: bool = False


ARMS = {
    "static": Arm("static people", 100, uses_network=False, is_static=True),
    "kalman": Arm(KALMAN, 60, uses_network=False),
    "oracle": Arm("true routes of listed people", 100, uses_network=False, is_oracle=True),
    "listed": Arm("htp, listed people only", 40),
    "occluded": Arm("htp, plus occluded people", 30, remember_occluded=True),
    "undetected": Arm("htp, plus undetected people", 25, expect_undetected=True),
    "htp": Arm("htp", 20, remember_occluded=True, expect_undetected=True),
}


def compute_forecast(arm: Arm, forecaster: Forecaster, people: People, tracks: Tracks) -> Forecast:
    """Pass `tracks` to `forecaster`, and return the forecast that `arm` plans with.

    Only the oracle reads `people`.
    """
    if not (arm.remember_occluded or arm.expect_undetected):
        tracks = replace(tracks, field_of_view=None)
    forecaster.observe(tracks)
    forecast = forecaster.predict()
    if arm.is_oracle:
        return make_oracle_forecast(forecast, people)
    return make_static_forecast(forecast) if arm.is_static else forecast


def make_oracle_forecast(forecast: Forecast, people: People) -> Forecast:
    """Return `forecast` with each listed person on the route of the nearest of `people`."""
    paths = people.compute_intended_paths(forecast.step * np.arange(forecast.path.shape[1] + 1))
    if not len(paths):
        return forecast
    paths = paths[compute_norm(forecast.position[:, None] - paths[:, 0]).argmin(axis=1)]
    return replace_path(replace(forecast, position=paths[:, 0]), paths[:, 1:])


def run_arm(
    arm: Arm, model: Model, site: Site, drives: Sequence[Drive], args: argparse.Namespace
) -> list[DriveResult]:
    """Return the result of each of `drives`. One forecaster learns `site` over all of them.

    A slower robot is safer with any forecast. So after each drive, the planner's collision cost
    is corrected towards a mean duration of `args.seconds`. Collisions have no effect on it.
    """
    settings = Settings(
        learn_routes=arm.uses_network,
        remember_occluded=arm.remember_occluded,
        expect_undetected=arm.expect_undetected,
    )
    forecaster = Forecaster(model, settings)
    forecaster.set_occupancy_map(site.map)
    cost = arm.initial_cost
    results = []
    for index, drive in enumerate(drives):
        forecaster.forget_people()
        people = People(site, args.give_way, index, drive.start)
        result = simulate_drive(
            site,
            drive,
            people,
            SimulatedSensor(
                SENSOR_MODELS[args.sensor], site.true_map, np.random.default_rng(index)
            ),
            partial(compute_forecast, arm, forecaster, people),
            LocalPlannerSettings(
                collision_cost=cost,
                standstill_weight=STANDSTILL_WEIGHT,
                undetected_cost=UNDETECTED_COST,
            ),
            start_stamp=2 * DRIVE_TIMEOUT * (index + 1),
        )
        results.append(result)
        cost *= math.exp(COST_GAIN * (args.seconds - result.duration))
        cost = float(np.clip(cost, *COLLISION_COST_LIMITS))
    print(f"{arm.title}: collision_cost ended at {cost:.0f} s", flush=True)
    return results


def compute_drive_figures(results: Sequence[DriveResult]) -> dict[str, list[float]]:
    """Return each figure's value for each of `results`, by the figure's name."""
    return {
        "Collisions": [len(result.collisions) for result in results],
        "At blind spots": [
            sum(collision.is_at_blind_spot for collision in result.collisions) for result in results
        ],
        "Seen late": [
            sum(collision.is_seen_late for collision in result.collisions) for result in results
        ],
        "With people who give way": [
            sum(collision.person_gives_way for collision in result.collisions) for result in results
        ],
        "All contacts": [len(result.contact_names) for result in results],
        "Timeouts": [result.duration >= DRIVE_TIMEOUT for result in results],
        "Time to goal": [result.duration for result in results],
    }


def print_results(results: dict[str, list[DriveResult]]) -> None:
    """Print the totals of each arm in `results`, and then htp's change from each other arm."""
    figures = {name: compute_drive_figures(arm_results) for name, arm_results in results.items()}
    *count_names, _ = next(iter(figures.values()))
    drive_count = len(next(iter(results.values())))
    rows = [
        [
            ARMS[name].title,
            *(str(sum(values[count_name])) for count_name in count_names),
            f"{np.mean(values['Time to goal']):.2f}",
        ]
        for name, values in figures.items()
    ]
    print_table(f"{drive_count} drives", ["Forecast", *count_names, "Time to goal (s)"], rows)
    if "htp" not in figures:
        return

    bootstrap = Bootstrap(np.arange(drive_count))

    def format_change(baseline: str, figure: str) -> str:
        htp_means = bootstrap.resample_means(np.array(figures["htp"][figure]))
        baseline_means = bootstrap.resample_means(np.array(figures[baseline][figure]))
        ratios = htp_means / np.where(baseline_means > 0, baseline_means, np.nan)
        return Estimate.from_means(ratios - 1).format("+.0%")

    columns = ["Collisions", "At blind spots", "All contacts", "Time to goal"]
    rows = [
        [ARMS[name].title, *(format_change(name, column) for column in columns)]
        for name in figures
        if name != "htp"
    ]
    print_table("htp against each other forecast", ["Against", *columns], rows)


def plot_collisions(cases: Sequence[tuple[Site, DriveResult]], path: Path) -> None:
    """Save to `path` the 4 s before the first collision of up to 24 of `cases`."""
    figure = Figure(figsize=(18, 12), constrained_layout=True)
    cases = [(site, result) for site, result in cases if result.collisions]
    for axes, (site, result) in zip(figure.subplots(4, 6).flat, cases, strict=False):
        collision = result.collisions[0]
        end = np.flatnonzero((result.robot_path == collision.position).all(axis=1))[0] + 1
        ticks = slice(max(end - 20, 0), end)
        lower = collision.position - 4
        upper = collision.position + 4
        axes.plot(*site.true_map.get_wall_points(lower, upper).T, ",", color="black")
        axes.plot(*np.transpose(result.robot_path[ticks]), ".", color="tab:red")
        for name, position in result.person_paths[end - 1].items():
            points = [people[name] for people in result.person_paths[ticks] if name in people]
            axes.plot(*np.transpose(points), ".", color="tab:blue", markersize=3)
            axes.plot(*position, "o", color="tab:blue")
        title = "blind spot" if collision.is_at_blind_spot else "in the open"
        axes.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]), aspect=1, title=title)
    figure.savefig(path, dpi=80)


def parse_arguments() -> argparse.Namespace:
    """Return the command line's options."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_dataset_options(parser)
    parser.add_argument("--drives", type=int, default=100, help="for each site (default: 100)")
    parser.add_argument("--sensor", choices=SENSOR_MODELS, default="camera")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument(
        "--give-way", type=float, default=0.5, help="the fraction of people who do (default: 0.5)"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=14.0,
        help="the mean time to goal of every arm; an empty building takes about 10",
    )
    parser.add_argument("--plot", type=Path, help="output file for the last arm's collisions")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    network = Forecaster.load(args.checkpoint).model
    kalman = build_baselines(network.timing, Degradation(noise=SENSOR_MODELS[args.sensor].noise))[
        KALMAN
    ]
    results: dict[str, list[DriveResult]] = {name: [] for name in args.arms}
    site_by_drive = []
    for map_name, center in SITE_CENTERS[args.split].items():
        site = Site(read_map(args.data / "slam_maps" / map_name / "map.yaml"), center)
        drives = site.sample_drives(args.drives, np.random.default_rng(0))
        site_by_drive += [site] * len(drives)
        for name in args.arms:
            model = network if ARMS[name].uses_network else kalman
            results[name] += run_arm(ARMS[name], model, site, drives, args)
    print_results(results)
    if args.plot:
        plot_collisions(list(zip(site_by_drive, results[args.arms[-1]], strict=True)), args.plot)


if __name__ == "__main__":
    main()
