"""Check a GPU's forecasts against the CPU's, and time serving, the node and training on it.

It takes about three minutes, and exits with 1 if a path differs from the CPU's by over 1 cm. The
crowds are synthetic. The node is timed only where ROS and this package's messages are installed.

example:
  scripts/env python benchmarks/gpu.py
  PYTHONPATH=. python benchmarks/gpu.py --only serving training
"""

import argparse
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from cycles import HIGH_DENSITY, Crowd, CycleTimer
from splits import print_table

from htp_ros.core.errors import InputError
from htp_ros.data.synthetic.simulate import simulate_crowd
from htp_ros.forecast import Forecaster
from htp_ros.model.checkpoint_files import read_predictor_checkpoint
from htp_ros.model.features import featurise
from htp_ros.model.serving.backends import compute_max_path_difference, list_backends
from htp_ros.model.serving.device import select_torch_device
from htp_ros.model.serving.network_model import NetworkModel
from htp_ros.training.config import TRAINING_PRESETS
from htp_ros.training.loader import choose_worker_count
from htp_ros.training.samples.dataset import Dataset
from htp_ros.training.stages import create_pretraining_task, create_training_task
from htp_ros.training.timing import measure_step_duration

MAX_PATH_DIFFERENCE = 0.01  # m
NODE_RATE = 30  # Hz, the rate of a simulated crowd
NODE_WARM_UP_FRAME_COUNT = 4 * NODE_RATE
TRAINING_TASKS = {"pretrain": create_pretraining_task, "train": create_training_task}


def measure_median_ms(function: Callable[[], object], repeat_count: int = 100) -> float:
    """Return the median duration of `function()` in milliseconds, after one warm-up call."""
    function()
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return 1000 * float(np.median(durations))


def time_serving(args: argparse.Namespace) -> None:
    """Print the time of the network and of a whole cycle, and the difference from the CPU."""
    checkpoint = read_predictor_checkpoint(args.checkpoint)
    gpu_model = NetworkModel.load(args.checkpoint, args.device)
    cpu_model = NetworkModel.load(args.checkpoint, "cpu")
    print(f"{gpu_model.backend.name} on {gpu_model.device}, because {gpu_model.backend_reason}")
    run_on_cpu = cpu_model.backend.start()
    gpu_runners = {
        backend.name: backend.start()
        for backend in list_backends(checkpoint, args.device, "torch")
        if backend.device == gpu_model.device
    }
    rows = []
    differences = []
    for person_count in args.people:
        crowd = Crowd(person_count, density=HIGH_DENSITY)
        gpu_timer, cpu_timer = (
            CycleTimer(Forecaster(model), crowd) for model in (gpu_model, cpu_model)
        )
        arrays = featurise(gpu_timer.forecaster.predict().window, checkpoint.config).arrays
        expected = run_on_cpu(arrays)
        difference = np.max(
            [compute_max_path_difference(run(arrays), expected) for run in gpu_runners.values()]
        )
        differences.append(difference)
        runners = (*gpu_runners.values(), run_on_cpu)
        network_ms = [measure_median_ms(partial(run, arrays)) for run in runners]
        cycle_ms = [1000 * np.mean(timer.time_cycles(48)) for timer in (gpu_timer, cpu_timer)]
        cells = [f"{duration:.2f}" for duration in (*network_ms, *cycle_ms)]
        rows.append([str(person_count), *cells, f"{1000 * difference:.3f}"])
    header = [
        "People",
        *(f"Network: GPU, {name}" for name in gpu_runners),
        f"Network: CPU, {cpu_model.backend.name}",
        "Cycle: GPU",
        "Cycle: CPU",
        "Largest difference, mm",
    ]
    print_table("Serving, in ms with transfers", header, rows)
    if gpu_model.device_error:
        sys.exit(f"the model fell back to the CPU: {gpu_model.device_error}")
    if not np.max(differences) <= MAX_PATH_DIFFERENCE:
        sys.exit(f"paths differ from the CPU's by {np.max(differences):.3f} m")


def time_node(args: argparse.Namespace) -> None:
    """Print the node's latency over DDS, its CPU load and its memory, on the GPU and the CPU."""
    if not (importlib.util.find_spec("rclpy") and importlib.util.find_spec("htp_ros.msg")):
        print("\nThe node was not timed: it needs rclpy and this package's built messages.")
        return
    from feed import InputFeeder, serialize_frames, start_isolated_ros

    from htp_ros.ros.testing.predictor_process import (
        read_resident_megabytes,
        run_predictor_process,
    )

    parameters = {"max_rate": 0} | ({"checkpoint": args.checkpoint} if args.checkpoint else {})
    rows = []
    with start_isolated_ros() as create_node:
        for person_count in (32, 100):
            frames = serialize_frames(simulate_crowd(person_count, 10.0))
            timed_frames = frames[NODE_WARM_UP_FRAME_COUNT:]
            for device in (args.device, "cpu"):
                node = create_node()
                device_parameters = parameters | {"device": device}
                with run_predictor_process(node.get_namespace(), device_parameters) as process:
                    feeder = InputFeeder(node, process)
                    publisher = feeder.get_publisher("tracked_persons")
                    feeder.wait_until(publisher.get_subscription_count, "the node's subscription")
                    feeder.publish_frames(frames[:NODE_WARM_UP_FRAME_COUNT], NODE_RATE)
                    latencies, cpu_load = feeder.publish_frames(timed_frames, NODE_RATE)
                    rows.append(
                        [
                            str(person_count),
                            device,
                            *(f"{value:.1f}" for value in np.percentile(latencies, (50, 99))),
                            f"{len(latencies)}/{len(timed_frames)}",
                            f"{cpu_load:.0%}",
                            f"{read_resident_megabytes(process):,.0f}",
                        ]
                    )
    header = ["People", "Device", "Median latency, ms", "99th percentile, ms", "Frames answered"]
    title = f"The node, with skeletons at {NODE_RATE} Hz"
    print_table(title, [*header, "Load of one core", "Resident memory, MB"], rows)


def time_training(args: argparse.Namespace) -> None:
    """Print the duration of a training step, by the number of processes that draw batches."""
    device = select_torch_device(args.device)
    dataset = Dataset.from_recordings([simulate_crowd(20, 60.0)])
    worker_counts = sorted({0, 2, choose_worker_count(device)})
    rows = []
    for preset, (command, create_task) in product(("robot", "paper"), TRAINING_TASKS.items()):
        config = TRAINING_PRESETS[preset]
        if preset == "paper":  # No pretrained encoder of its size is shipped.
            config = config.apply_variant("st-gcn")
        cells = []
        for worker_count in worker_counts:
            task = create_task(dataset, config)
            duration = measure_step_duration(
                task,
                device,
                worker_count,
                args.steps,
                warm_up_count=10,
                forbid_synchronization=True,
            )
            cells.append(f"{1000 * duration:.1f}")
        rows.append([f"`{preset}`", f"`htp {command}`", str(task.stage.batch_size), *cells])
    header = ["Preset", "Stage", "Batch size", *(f"{count} workers" for count in worker_counts)]
    print_table("A training step, in ms", header, rows)


def main() -> None:
    sections = {"serving": time_serving, "node": time_node, "training": time_training}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--device", default="cuda", help="cuda (default), cuda:N, or cpu to try it")
    parser.add_argument("--people", type=int, nargs="+", default=[1, 8, 32, 100, 300])
    parser.add_argument("--steps", type=int, default=40, help="training steps to time (40)")
    parser.add_argument("--checkpoint", type=os.path.abspath, help="default: the shipped weights")
    args = parser.parse_args()
    try:
        device = select_torch_device(args.device)
    except InputError as error:
        parser.error(str(error))
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU"
    print(f"{device_name}, {os.cpu_count()} CPU cores, torch {torch.__version__}", flush=True)
    for name in args.only:
        sections[name](args)


if __name__ == "__main__":
    main()
