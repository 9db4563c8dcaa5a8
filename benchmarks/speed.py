"""Time start-up and whole forecast cycles on one CPU thread.

Given a checkout of release 421cdf1, it compares this checkout with that one. Linux only; use an
idle machine. See also node.py, features.py and gpu.py.

example:
  git worktree add ../htp_ros-421cdf1 421cdf1
  scripts/env python benchmarks/speed.py ../htp_ros-421cdf1
  scripts/env python benchmarks/speed.py --only crowds reference
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from cycles import HIGH_DENSITY, Crowd, CycleTimer
from splits import print_table

from htp_ros.evaluation.bootstrap import Bootstrap
from htp_ros.forecast import Forecaster
from htp_ros.model.config import PRESETS
from htp_ros.model.serving.network_model import NetworkModel

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
SKELETON_LABELS = {"jta22": "all 22 joints", None: "none"}
# The two checkouts alternate for this many rounds, so that both see the same machine load.
ROUND_COUNT = 15
# The rounds are repeated in new processes, whose memory layout changes the speed by a few percent.
PROCESS_PAIR_COUNT = 6
START_UP_ROUND_COUNT = 5
ROUND_DURATION = 1.2  # s of sensor time: the period at which routes are learned

FIRST_FORECAST_SCRIPT = """
import json, sys, time
from htp_ros.forecast import Forecaster
forecaster = Forecaster.load(sys.argv[1] or None, "cpu")
forecaster.observe_tracks(1.0, ["a"], [[0.0, 0.0]])
forecaster.predict()
peak_kibibytes = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
print(json.dumps([peak_kibibytes * 1024 / 1e6, time.process_time()]))
"""


def make_environment(checkout: Path, bytecode_directory: str) -> dict[str, str]:
    """Return the environment of a single-threaded process that imports htp_ros from `checkout`."""
    environment = os.environ | {
        "PYTHONPATH": str(checkout),
        "PYTHONPYCACHEPREFIX": bytecode_directory,  # Nothing is written into the checkout.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def compare_first_forecast(args: argparse.Namespace, bytecode_directory: str) -> None:
    """Print the peak memory and the CPU time from process start to the first forecast."""

    def measure_process(checkout: Path, checkpoint: str | None) -> list[float]:
        command = [sys.executable, "-c", FIRST_FORECAST_SCRIPT, checkpoint or ""]
        environment = make_environment(checkout, bytecode_directory)
        return json.loads(subprocess.check_output(command, cwd=checkout, env=environment))

    measurements = [
        [measure_process(args.release, None), measure_process(THIS_CHECKOUT, args.checkpoint)]
        for _ in range(1 + START_UP_ROUND_COUNT)
    ]
    # The first round compiles the bytecode.
    memory, cpu_time = np.median(measurements[1:], axis=0).T
    rows = [
        ["Peak memory, MB", f"{memory[0]:.0f}", f"{memory[1]:.0f}", f"{memory[1] / memory[0]:.0%}"],
        [
            "CPU time, s",
            *(f"{value:.2f}" for value in cpu_time),
            f"{cpu_time[1] / cpu_time[0]:.0%}",
        ],
    ]
    header = ["Measure", "Release", "This checkout", "Ratio"]
    print_table("From process start to the first forecast", header, rows)


@contextmanager
def start_cycle_worker(
    checkout: Path, checkpoint: str | None, clock_name: str, bytecode_directory: str
) -> Iterator[Callable[[Crowd], list[float]]]:
    """Run cycles.py on `checkout`, and yield a function that times one round of a crowd there."""
    command = [sys.executable, Path(__file__).with_name("cycles.py"), clock_name, checkpoint or ""]
    environment = make_environment(checkout, bytecode_directory)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
    ) as worker:

        def time_round(crowd: Crowd) -> list[float]:
            cycle_count = round(ROUND_DURATION * crowd.rate)
            print(json.dumps([*crowd, cycle_count]), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        imported_path = json.loads(worker.stdout.readline())
        assert Path(imported_path).is_relative_to(checkout), imported_path
        yield time_round


def compare_cycles(args: argparse.Namespace, bytecode_directory: str) -> None:
    """Print the duration of a whole cycle in both checkouts, for 1, 8 and 32 people."""
    worker_options = ("process_time" if args.cpu_time else "perf_counter", bytecode_directory)
    rounds_by_crowd: dict[Crowd, list] = {
        Crowd(person_count, layout, args.rate): []
        for layout, person_count in product(SKELETON_LABELS, (1, 8, 32))
    }
    for _ in range(PROCESS_PAIR_COUNT):
        with (
            start_cycle_worker(args.release, None, *worker_options) as time_release,
            start_cycle_worker(THIS_CHECKOUT, args.checkpoint, *worker_options) as time_current,
        ):
            for crowd, rounds in rounds_by_crowd.items():
                rounds += [[time_release(crowd), time_current(crowd)] for _ in range(ROUND_COUNT)]

    pairs = Bootstrap(np.arange(PROCESS_PAIR_COUNT))
    rows = []
    for crowd, rounds in rounds_by_crowd.items():
        durations_ms = 1000 * np.array(rounds)  # (rounds, 2 checkouts, cycles)
        # The mean within a round, because a median would omit the cycles that learn routes.
        release_means, current_means = durations_ms.mean(axis=2).T
        pair_ratios = np.median((current_means / release_means).reshape(-1, ROUND_COUNT), axis=1)
        rows.append(
            [
                str(crowd.person_count),
                SKELETON_LABELS[crowd.layout],
                f"{np.median(release_means):.2f}",
                f"{np.median(current_means):.2f}",
                f"{np.percentile(durations_ms[:, 1], 99):.2f}",
                pairs.estimate_mean(pair_ratios).format(".2f"),
            ]
        )
    header = ["People", "Skeletons", "Release, ms", "This checkout, ms", "99th percentile, ms"]
    print_table("A whole cycle, with a map and routes", [*header, "Ratio (95% interval)"], rows)


def time_large_crowds(args: argparse.Namespace) -> None:
    """Print the duration and the peak memory of a whole cycle for each of `args.people`."""
    model = NetworkModel.load(args.checkpoint, args.device)
    rows = []
    for person_count in args.people:
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident size
        crowd = Crowd(person_count, "coco17", args.rate, HIGH_DENSITY)
        durations_ms = 1000 * np.array(CycleTimer(Forecaster(model), crowd).time_cycles(48))
        status = Path("/proc/self/status").read_text()
        peak_megabytes = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
        figures = (durations_ms.mean(), durations_ms.max(), peak_megabytes)
        rows.append([f"{person_count:,}", *(f"{figure:.0f}" for figure in figures)])
    header = ["People", "Mean, ms", "Maximum, ms", "Peak memory, MB"]
    print_table("A whole cycle, at one person per square metre", header, rows)


def compare_with_reference(args: argparse.Namespace) -> None:
    """Print the duration of a cycle for 32 people, beside the published way of serving them."""
    # Imported here, so that torch does not count towards the other table's memory.
    import torch
    from reference import ReferenceNetwork

    from htp_ros.model.checkpoint import save_checkpoint
    from htp_ros.model.network import Network

    torch.set_num_threads(1)
    reference = ReferenceNetwork().eval()
    with tempfile.TemporaryDirectory() as temporary_directory:
        paper_checkpoint = Path(temporary_directory, "paper")
        save_checkpoint(Network(PRESETS["paper"]), paper_checkpoint)
        models = [
            ("`paper`", NetworkModel.load(paper_checkpoint, "cpu")),
            ("`paper`", NetworkModel.load(paper_checkpoint, "cpu", backend="torch")),
            ("`robot`, as shipped", NetworkModel.load(args.checkpoint, "cpu")),
        ]
    rows = []
    for label, model in models:
        timer = CycleTimer(Forecaster(model), Crowd(32, rate=2.5))
        window = timer.forecaster.predict().window
        rounds = [
            (np.mean(timer.time_cycles(3)), reference.estimate_duration(window, time_budget=1.2))
            for _ in range(3)
        ]
        cycle_ms, reference_ms = 1000 * np.median(rounds, axis=0)
        cells = [f"{cycle_ms:,.1f}", f"{reference_ms:,.0f}", f"{reference_ms / cycle_ms:,.1f}"]
        rows.append([label, model.backend.name, *cells])
    header = ["Preset", "Back end", "Cycle, ms", "One pass per person, ms", "Speed-up"]
    print_table("A whole cycle for 32 people with skeletons", header, rows)


def main() -> None:
    tables = {"crowds": time_large_crowds, "reference": compare_with_reference}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("release", nargs="?", type=Path, help="only compare with this checkout")
    selection.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--rate", type=float, default=10.0, help="the sensor's rate in Hz (10)")
    parser.add_argument("--cpu-time", action="store_true", help="compare CPU time, not wall time")
    parser.add_argument("--people", type=int, nargs="+", default=[100, 1000], help="for `crowds`")
    parser.add_argument("--device", default="cpu", help="for `crowds` (cpu)")
    parser.add_argument("--checkpoint", type=os.path.abspath, help="default: the shipped weights")
    args = parser.parse_args()
    if args.release is None:
        for name in args.only:
            tables[name](args)
        return
    args.release = args.release.resolve()
    if not (args.release / "htp_ros" / "forecast").is_dir():
        parser.error(f"{args.release} is not a checkout of htp_ros")
    with tempfile.TemporaryDirectory() as bytecode_directory:
        compare_first_forecast(args, bytecode_directory)
        compare_cycles(args, bytecode_directory)


if __name__ == "__main__":
    main()
