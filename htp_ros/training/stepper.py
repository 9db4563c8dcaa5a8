"""One optimisation step, which never waits for the device."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from htp_ros.model.serving.device import supports_bfloat16
from htp_ros.training.loader import StepInput
from htp_ros.training.optimizers import create_optimizers
from htp_ros.training.task import Task

MAX_GRADIENT_NORM = 1.0
WARM_UP_FRACTION = 0.03  # of the steps of the cosine schedule


class Stepper:
    """Trains a task's module one step at a time."""

    def __init__(self, task: Task, device: torch.device, process_count: int = 1) -> None:
        """Move the module of `task` to `device`, and share it among `process_count` processes."""
        self._task = task
        self._device = device
        self._step_count = task.count_steps(process_count)
        self._module: nn.Module = task.module.to(device)
        self.optimizers = create_optimizers(task.module, task.stage)
        if process_count > 1:
            # A batch without skeletons leaves some parameters unused.
            self._module = DistributedDataParallel(task.module, find_unused_parameters=True)
        has_fast_bfloat16 = device.type == "cuda" and supports_bfloat16(device)
        precision = task.stage.precision
        is_mixed = precision == "mixed" or (precision == "auto" and has_fast_bfloat16)
        self._autocast = torch.autocast(device.type, torch.bfloat16) if is_mixed else nullcontext()

    def run_step(self, step_input: StepInput) -> Tensor:
        """Update the weights with one batch, which is on the device.

        Returns:
            (2,) the loss and the gradient's norm, on the device. If either is not finite, the
            weights are now corrupt: the caller must check both before it saves any weights.
        """
        stage = self._task.stage
        torch.default_generator.manual_seed(step_input.dropout_seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(step_input.dropout_seed)
        progress = (step_input.step - 0.5) / self._step_count
        learning_rate = stage.learning_rate * _compute_schedule_factor(stage.schedule, progress)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate

        self._module.train()
        self._module.zero_grad()
        with self._autocast:
            loss = self._task.compute_loss(self._module, step_input.example)
        loss.backward()
        gradient_norm = nn.utils.clip_grad_norm_(self._module.parameters(), MAX_GRADIENT_NORM)
        for optimizer in self.optimizers:
            optimizer.step()
        return torch.stack([loss.detach(), gradient_norm])


def _compute_schedule_factor(schedule: str, progress: float) -> float:
    """Return the factor of the learning rate at `progress`, from 0 to 1, of the run."""
    if schedule == "cosine":
        return min(progress / WARM_UP_FRACTION, 1.0) * (1 + math.cos(math.pi * progress)) / 2
    return 0.1 if schedule == "step" and progress > 0.8 else 1.0
