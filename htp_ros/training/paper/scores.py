"""The paper's metrics for both stages, on test data."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from htp_ros.core.arrays import Floats, Ints, compute_norm, turned
from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.recording import Recording
from htp_ros.core.window import Timing, Window
from htp_ros.data.synthetic.degradation import Degradation
from htp_ros.evaluation.replay import MatchedForecast, Replay
from htp_ros.evaluation.scoring import make_no_windows_error
from htp_ros.model.batch import Batch
from htp_ros.model.encoder import Autoencoder
from htp_ros.model.features import featurise
from htp_ros.model.network import Network
from htp_ros.training.config import StageConfig
from htp_ros.training.loader import copy_to_device
from htp_ros.training.samples.batches import PoseExample, sample_pose_example
from htp_ros.training.samples.sampler import Sampler

POSE_BATCH_COUNT = 8  # batches on which an encoder is scored
BATCH_SIZE = 128  # people


class ReconstructionScores(NamedTuple):
    """Mean joint errors (MPJPE) in metres, and the similarity of masked to clean features."""

    masked_mpjpe: float
    visible_mpjpe: float
    mpjpe: float
    cosine_similarity: float


class ForecastScores(NamedTuple):
    """A predictor's errors in metres, and its speed."""

    ade: float
    fde: float
    milliseconds_per_person: float


@dataclass(frozen=True)
class SceneBatch:
    """The N people of several scenes in one window. W of them are scored."""

    window: Window
    scene_indices: Ints  # (N,)
    scored_rows: Ints  # (W,) in the window
    true_paths: Floats  # (W, T, 2) metres, fixed frame

    @classmethod
    def from_forecasts(cls, matches: Sequence[MatchedForecast]) -> "SceneBatch":
        """Concatenate the windows and the ground truth of `matches`, one scene each."""
        windows = [match.forecast.window for match in matches if match.forecast.window is not None]
        sizes = [len(window) for window in windows]
        first_rows = np.cumsum([0, *sizes[:-1]])
        scored_rows = [
            match.scored_forecast_rows + first_row
            for match, first_row in zip(matches, first_rows, strict=True)
        ]
        return cls(
            Window.concatenate(windows),
            np.repeat(np.arange(len(matches)), sizes),
            np.concatenate(scored_rows),
            np.concatenate([match.truth.future[match.scored_truth_rows] for match in matches]),
        )

    @torch.inference_mode()
    def predict_paths(self, network: Network) -> Floats:
        """Return the (W, T, 2) best paths of `network`, in metres in the fixed frame."""
        features = featurise(self.window, network.config, self.scene_indices)
        batch = Batch.from_arrays(features.arrays).to(network.calibration.device)
        local_paths = network(batch).path.cpu().numpy()
        paths = turned(local_paths, features.angle) + self.window.position[:, None]
        return paths[self.scored_rows]


def sample_masked_poses(sampler: Sampler, mask: str, mask_ratio: float) -> list[PoseExample]:
    """Return test batches from `sampler` under `mask` at `mask_ratio`, the same at every call."""
    stage = StageConfig(batch_size=BATCH_SIZE, degrade=False, mask=mask, mask_ratio=mask_ratio)
    rng = np.random.default_rng(0)
    return [sample_pose_example(sampler, stage, rng) for _ in range(POSE_BATCH_COUNT)]


@torch.inference_mode()
def score_reconstruction(
    autoencoder: Autoencoder, examples: Sequence[PoseExample]
) -> ReconstructionScores:
    """Score `autoencoder` on all joints that the targets of `examples` have."""
    device = next(autoencoder.parameters()).device
    # One entry for each field of ReconstructionScores.
    weighted_sums = torch.zeros(4, dtype=torch.float64)
    weight_sums = torch.zeros(4, dtype=torch.float64)
    for example in examples:
        masked_poses, target_poses = copy_to_device(example, device)
        is_known = target_poses[..., 3]
        is_visible = masked_poses[..., 3]
        features = autoencoder.encoder(masked_poses)
        errors = (autoencoder.decoder(features) - target_poses[..., :3]).norm(dim=-1)
        similarities = cosine_similarity(features, autoencoder.encoder(target_poses), dim=-1)
        weights = torch.stack([is_known * (1 - is_visible), is_visible, is_known, is_known])
        values = torch.stack([errors, errors, errors, similarities])
        weighted_sums += (values * weights).flatten(1).sum(dim=1).cpu()
        weight_sums += weights.flatten(1).sum(dim=1).cpu()
    return ReconstructionScores(*(weighted_sums / weight_sums).tolist())


def collect_test_scenes(
    recordings: Sequence[Recording], timing: Timing, mask_ratio: float
) -> list[MatchedForecast]:
    """Return the windows that `Forecaster` builds from `recordings`, with their ground truth.

    Args:
        recordings: The test data.
        timing: The model's window.
        mask_ratio: Fraction of joints masked at random.
    """
    matches: list[MatchedForecast] = []
    for recording in recordings:
        replay = Replay(recording, timing, Degradation(mask_ratio=mask_ratio))
        matches += replay.run(ConstantVelocity(timing), False)
    if not matches:
        raise make_no_windows_error(timing)
    return matches


def build_scene_batches(matches: Sequence[MatchedForecast]) -> list[SceneBatch]:
    """Group `matches` into batches of about BATCH_SIZE people."""
    batch_indices = np.cumsum([len(match.forecast.ids) for match in matches]) // BATCH_SIZE
    bounds = [0, *(np.flatnonzero(np.diff(batch_indices)) + 1), len(matches)]
    return [SceneBatch.from_forecasts(matches[start:end]) for start, end in pairwise(bounds)]


def score_forecasts(network: Network, batches: Sequence[SceneBatch]) -> ForecastScores:
    """Score and time the best paths of `network` on `batches`."""
    start_time = time.perf_counter()
    errors = np.concatenate(
        [compute_norm(batch.predict_paths(network) - batch.true_paths) for batch in batches]
    )
    duration = time.perf_counter() - start_time
    person_count = sum(len(batch.window) for batch in batches)
    return ForecastScores(
        float(errors.mean()), float(errors[:, -1].mean()), 1000 * duration / person_count
    )


@contextmanager
def set_skeleton_features_to_zero(network: Network) -> Iterator[None]:
    """Within this context the encoder of `network` returns zeros. The skeleton tokens remain."""
    with network.encoder.register_forward_hook(lambda module, inputs, features: features * 0):
        yield
