"""The training loop that both stages share: steps, validation, checkpoints and resuming."""

import copy
import errno
import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from htp_ros.core.errors import InputError
from htp_ros.data.progress import make_progress_bar
from htp_ros.model import checkpoint
from htp_ros.model.network import Network
from htp_ros.training.config import Config
from htp_ros.training.loader import StepInput, StepInputs, copy_to_device, open_loader
from htp_ros.training.run import Progress, TrainingRun, compute_checksum, serialize_tensors
from htp_ros.training.samples.batches import map_arrays
from htp_ros.training.samples.dataset import Dataset
from htp_ros.training.stepper import Stepper
from htp_ros.training.task import VALIDATIONS_PER_RUN, Task

STATE_SAVE_PERIOD = 60.0  # seconds: the most work that a kill can cost
LOSS_READ_PERIOD = 100  # steps; reading the losses waits for the device
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

logger = logging.getLogger(__name__)


def run_training(
    task: Task, config: Config, run: TrainingRun, dataset: Dataset | None = None
) -> float:
    """Train, or resume training, and keep the checkpoint with the best validation score.

    Args:
        task: The module, its data and its loss.
        config: Gives the seed, and the data's terms for the checkpoint.
        run: The output directory, the device and the processes.
        dataset: The data of `task`. If given, the run refuses to resume when any value in it has
            changed.

    Returns:
        The best validation score; NaN in a process other than the main one.
    """
    return _TrainingLoop(task, config, run, dataset).train()


class _TrainingLoop:
    """The state of one call of `run_training`."""

    def __init__(
        self, task: Task, config: Config, run: TrainingRun, dataset: Dataset | None
    ) -> None:
        self._task = task
        self._config = config
        self._run = run
        self._step_count = task.count_steps(run.process_count)
        self._step_inputs = StepInputs(task, config.seed, run.rank)
        # All of this must be unchanged for the run to resume.
        self._fingerprint: dict[str, Any] = {
            "settings": [asdict(task.module.config), asdict(task.stage), config.seed],
            "data": [task.epoch_size, len(task.validation_examples), compute_checksum(dataset)],
            "initial weights": crc32(serialize_tensors(task.module.state_dict())),
            "processes": run.process_count,
        }
        self._stepper = Stepper(task, run.device, run.process_count)
        self._unread_losses: dict[int, Tensor] = {}  # by step, on the device
        self._best_score = math.inf
        self._saved_step = 0
        self._next_save_time = math.inf

    def train(self) -> float:
        """Run all remaining steps and finish the checkpoint; return its validation score."""
        run = self._run
        progress = run.restore_state(self._task.module, self._stepper.optimizers, self._fingerprint)
        last_step, self._best_score = progress or Progress(0, math.inf)
        steps = range(last_step + 1, self._step_count + 1)
        if not run.is_main:
            with open_loader(self._step_inputs, steps, run.device, run.worker_count) as inputs:
                self._run_steps_without_output(inputs)
            run.finish()
            return math.nan

        if progress:
            logger.warning(
                f"resuming {run.output_directory} after step {last_step} of {self._step_count}"
            )
        if not run.output_directory.exists():  # The user may have moved the checkpoint away.
            self._best_score = math.inf
        self._save_state(last_step)
        try:
            if self._task.initial_weights and self._best_score == math.inf:
                self._validate_and_save(use_initial_weights=True)
            if not steps:
                self._validate_and_save()
            # The workers are forked first, before the progress bar and the writer start threads.
            with open_loader(self._step_inputs, steps, run.device, run.worker_count) as inputs:
                self._run_steps(inputs, last_step)
            if isinstance(self._task.module, Network) and self._best_score < math.inf:
                checkpoint.upgrade_checkpoint(run.output_directory)  # Adds the exported graph.
        except KeyboardInterrupt:  # `htp` raises it for SIGTERM and SIGHUP too.
            command = "the command without --force" if run.overwrite else "the same command"
            logger.warning(
                f"{run.output_directory} is saved up to step {self._saved_step} of "
                f"{self._step_count}; {command} resumes it"
            )
            raise
        run.finish()
        if self._best_score == math.inf:
            raise InputError(
                "the validation loss was never finite; lower learning_rate from "
                f"{self._task.stage.learning_rate:g}"
            )
        return self._best_score

    def _run_steps(self, inputs: Iterator[StepInput], last_step: int) -> None:
        """Train on `inputs`, which follow `last_step`, with validation, curves and saved states."""
        run = self._run
        name = run.output_directory.name
        with (
            _open_summary_writer(run.log_directory, last_step + 1) as writer,
            make_progress_bar(name, "steps", self._step_count, last_step) as progress_bar,
        ):
            for step_input in inputs:
                step = step_input.step
                self._unread_losses[step] = self._stepper.run_step(step_input)
                validates = self._is_validation_step(step)
                saves_state = validates or time.monotonic() > self._next_save_time
                if saves_state or step % LOSS_READ_PERIOD == 0:
                    for loss_step, loss in self._read_losses().items():
                        writer.add_scalar("loss/training", loss, loss_step)
                if validates:
                    score = self._validate_and_save()
                    writer.add_scalar("loss/validation", score, step)
                    progress_bar.set_postfix(validation=f"{score:.4f}", refresh=False)
                if saves_state:
                    writer.flush()
                    self._save_state(step)
                progress_bar.update()

    def _run_steps_without_output(self, inputs: Iterator[StepInput]) -> None:
        """Train on `inputs` in a process other than the main one."""
        for step_input in inputs:
            step = step_input.step
            self._unread_losses[step] = self._stepper.run_step(step_input)
            # All processes have the same gradient, so they stop at the same step if it diverges.
            if self._is_validation_step(step) or step % LOSS_READ_PERIOD == 0:
                self._read_losses()

    def _is_validation_step(self, step: int) -> bool:
        """Return whether `step` completes one of the run's VALIDATIONS_PER_RUN equal parts."""
        completed_parts = step * VALIDATIONS_PER_RUN // self._step_count
        return completed_parts > (step - 1) * VALIDATIONS_PER_RUN // self._step_count

    def _read_losses(self) -> dict[int, float]:
        """Fetch the unread losses from the device, by step; raise InputError if one diverged."""
        values = torch.stack(list(self._unread_losses.values())).tolist()
        losses = {}
        for step, (loss, gradient_norm) in zip(self._unread_losses, values, strict=True):
            if not math.isfinite(loss + gradient_norm):
                raise InputError(self._describe_divergence(step))
            losses[step] = loss
        self._unread_losses.clear()
        return losses

    def _describe_divergence(self, step: int) -> str:
        """Return the error message for a loss or gradient that is not finite at `step`."""
        arrays: list[np.ndarray] = []
        map_arrays(arrays.append, self._step_inputs[step].example)
        cause = f"training diverged; lower learning_rate from {self._task.stage.learning_rate:g}"
        if not all(np.isfinite(array).all() for array in arrays):
            cause = "the data holds values too large to be metres"
        message = f"the loss or its gradient is not finite at step {step}: {cause}"
        if self._run.output_directory.exists():
            message += f"; {self._run.output_directory} is left as it was"
        return message

    @torch.no_grad()
    def _validate_and_save(self, use_initial_weights: bool = False) -> float:
        """Return the module's validation score, and save a checkpoint if that is the best so far.

        With `use_initial_weights`, it is those from before fine-tuning that are scored and saved,
        whether or not `Task.score_module` accepts them.
        """
        task = self._task
        task.module.eval()
        with _blend_initial_weights(task, 1.0 if use_initial_weights else task.stage.keep):
            if task.score_module:
                score, is_acceptable = task.score_module(task.module)
            else:
                score = self._compute_validation_loss()
                is_acceptable = True
            if score < self._best_score and (is_acceptable or use_initial_weights):
                self._best_score = score
                task.calibrate()
                record = {**asdict(task.stage), "seed": self._config.seed, "validation_loss": score}
                # An export takes seconds, so only the final checkpoint gets a graph.
                checkpoint.save_checkpoint(
                    task.module,
                    self._run.output_directory,
                    self._config.terms,
                    record,
                    overwrite=True,
                    with_graph=False,
                )
        return score

    def _compute_validation_loss(self) -> float:
        losses = [
            self._task.compute_loss(self._task.module, copy_to_device(example, self._run.device))
            for example in self._task.validation_examples
        ]
        return float(np.mean(torch.stack(losses).tolist()))

    def _save_state(self, step: int) -> None:
        """Save the state after `step`. The losses up to it must have been read, and so checked."""
        progress = Progress(step, self._best_score)
        optimizers = self._stepper.optimizers
        self._run.save_state(self._task.module, optimizers, self._fingerprint, progress)
        self._saved_step = step
        self._next_save_time = time.monotonic() + STATE_SAVE_PERIOD


@contextmanager
def _open_summary_writer(directory: Path, first_step: int) -> Iterator[SummaryWriter]:
    """Yield a writer into `directory`, which hides what earlier runs logged from `first_step` on.

    On a full disk, the writer's thread prints a traceback, and the writer then raises the same
    error without a path. This leaves one error that names `directory`.
    """
    previous_hook = threading.excepthook

    def handle_thread_error(arguments: threading.ExceptHookArgs) -> None:
        if getattr(arguments.exc_value, "errno", None) not in _DISK_FULL_ERRNOS:
            previous_hook(arguments)

    threading.excepthook = handle_thread_error
    try:
        with SummaryWriter(str(directory), purge_step=first_step) as writer:
            yield writer
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        raise OSError(f"cannot write {directory}: {error.strerror}") from error
    finally:
        threading.excepthook = previous_hook


@contextmanager
def _blend_initial_weights(task: Task, fraction: float) -> Iterator[None]:
    """Temporarily move the weights `fraction` of the way back to `task.initial_weights`.

    The blend forgets less of what the model knew before fine-tuning.
    """
    if task.initial_weights is None:
        yield
        return
    trained_weights = copy.deepcopy(task.module.state_dict())
    for name, weight in task.module.state_dict().items():
        if weight.is_floating_point():
            weight.lerp_(task.initial_weights[name].to(weight.device), fraction)
    yield
    task.module.load_state_dict(trained_weights)
