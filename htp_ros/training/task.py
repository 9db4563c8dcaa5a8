"""What a stage gives the training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from torch import Tensor, nn

from htp_ros.model.encoder import Autoencoder
from htp_ros.model.network import Network
from htp_ros.training.config import StageConfig
from htp_ros.training.samples.batches import ExampleT

VALIDATIONS_PER_RUN = 10


@dataclass(frozen=True)
class Task(Generic[ExampleT]):
    """A module to train, with its data and its loss.

    Attributes:
        module: Trained in place.
        stage: The optimisation settings.
        epoch_size: Windows in one epoch.
        sample_example: Returns a batch on the CPU. It may run in a worker process, so it must
            depend on its generator alone, and change nothing.
        compute_loss: Returns the scalar loss of a module on a batch.
        validation_examples: Fixed batches, whose mean loss selects the checkpoint.
        score_module: If given, it replaces that loss. It returns a module's score (lower is
            better), and whether the module may be saved.
        calibrate: Called before each checkpoint is saved.
        initial_weights: When fine-tuning, the weights at the start. They are blended into each
            checkpoint by `stage.keep`, and are themselves the first checkpoint.
    """

    module: Network | Autoencoder
    stage: StageConfig
    epoch_size: int
    sample_example: Callable[[np.random.Generator], ExampleT]
    compute_loss: Callable[[nn.Module, ExampleT], Tensor]
    validation_examples: Sequence[ExampleT]
    score_module: Callable[[Any], tuple[float, bool]] | None = None
    calibrate: Callable[[], None] = lambda: None
    initial_weights: dict[str, Tensor] | None = None

    def count_steps(self, process_count: int = 1) -> int:
        """Return the steps of the run when `process_count` processes each take a batch per step."""
        window_count = self.stage.epochs * self.epoch_size
        return math.ceil(window_count / (self.stage.batch_size * process_count))
