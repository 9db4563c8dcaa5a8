"""Timing training steps, for a time budget or a benchmark."""

import time

import torch

from htp_ros.training.loader import StepInputs, open_loader
from htp_ros.training.stepper import Stepper
from htp_ros.training.task import Task


def measure_step_duration(
    task: Task,
    device: torch.device,
    worker_count: int,
    step_count: int,
    warm_up_count: int = 1,
    forbid_synchronization: bool = False,
) -> float:
    """Train the module of `task` for a few steps, and return the mean seconds per step.

    Args:
        task: Its module is moved to `device` and changed. Nothing is written.
        device: Where to train.
        worker_count: Processes that sample batches; with 0, this process samples.
        step_count: Steps that are timed. Workers sample two batches each ahead, so their
            throughput shows only over several times that many steps.
        warm_up_count: Steps before those.
        forbid_synchronization: On CUDA, raise RuntimeError from any operation of a timed step
            that waits for the device.
    """
    is_cuda = device.type == "cuda"
    stepper = Stepper(task, device)
    steps = range(1, warm_up_count + step_count + 1)
    with open_loader(StepInputs(task, seed=0, rank=0), steps, device, worker_count) as step_inputs:
        for _ in range(warm_up_count):
            stepper.run_step(next(step_inputs))
        if is_cuda:
            torch.cuda.synchronize(device)
            torch.cuda.set_sync_debug_mode("error" if forbid_synchronization else "default")
        start_time = time.perf_counter()
        try:
            for _ in range(step_count):
                stepper.run_step(next(step_inputs))
        finally:
            if is_cuda:
                torch.cuda.set_sync_debug_mode("default")
                torch.cuda.synchronize(device)
        return (time.perf_counter() - start_time) / step_count
