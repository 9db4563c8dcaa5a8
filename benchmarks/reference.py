"""The published way of serving Social-TransMotion, for timing only: its weights are random.

It is stock `nn.TransformerEncoder` at the paper's sizes, in eager float32. There is one pass per
target person, in which everyone within 6 m is centred on the target and encoded again. The skeleton
embedding is the linear one, so this baseline spends no time on an ST-GCN.
"""

import time

import numpy as np
import torch
from torch import nn

from htp_ros.core.skeleton.joints import JOINT_COUNT
from htp_ros.core.window import Window
from htp_ros.model.config import PRESETS

CONFIG = PRESETS["paper"]
MIN_PASS_LIMIT = 10  # A crowd of fewer people is timed for up to this many passes.


def _create_transformer(layer_count: int) -> nn.TransformerEncoder:
    layer = nn.TransformerEncoderLayer(
        CONFIG.width, CONFIG.heads, CONFIG.feed_forward, CONFIG.dropout, batch_first=True
    )
    return nn.TransformerEncoder(layer, layer_count, enable_nested_tensor=False)


class ReferenceNetwork(nn.Module):
    """Forecasts one target person per call."""

    def __init__(self) -> None:
        super().__init__()
        self.position_projection = nn.Linear(2, CONFIG.width)
        self.joint_projection = nn.Linear(3, CONFIG.width)
        self.query_embedding = nn.Parameter(torch.randn(CONFIG.horizon, CONFIG.width))
        self.joint_encoding = nn.Parameter(torch.randn(CONFIG.history * JOINT_COUNT, CONFIG.width))
        self.cross_modality_transformer = _create_transformer(CONFIG.cross_layers)
        self.social_transformer = _create_transformer(CONFIG.social_layers)
        self.head = nn.Linear(CONFIG.width, 2)

    @torch.inference_mode()
    def forward(
        self, tracks: torch.Tensor, joints: torch.Tensor, target_index: int
    ) -> torch.Tensor:
        """Return the (12, 2) path of one person, from (N, 9, 2) tracks and (N, 9, 22, 3) joints."""
        centered_tracks = tracks - tracks[target_index, -1]
        distance = centered_tracks[:, -1].norm(dim=1)
        nearby_count = int((distance <= CONFIG.neighbor_radius).sum())
        nearby_indices = distance.argsort()[:nearby_count]
        tokens = [
            self.query_embedding.expand(nearby_count, -1, -1),
            self.position_projection(centered_tracks[nearby_indices]),
            self.joint_projection(joints[nearby_indices]).flatten(1, 2) + self.joint_encoding,
        ]
        encoded = self.cross_modality_transformer(torch.cat(tokens, dim=1))
        social_tokens = encoded[:, : CONFIG.target_tokens].flatten(0, 1)[None]
        return self.head(self.social_transformer(social_tokens)[0, : CONFIG.horizon])

    def estimate_duration(self, window: Window, time_budget: float) -> float:
        """Return the seconds to forecast all of `window`, from `time_budget` seconds of passes.

        A pass costs in proportion to the people near its target. The targets with the most typical
        counts are timed first, and the result is scaled by the counts of all targets.
        """
        tracks = torch.tensor(window.track + window.position[:, None], dtype=torch.float32)
        joints = torch.tensor(window.joints)
        distances = torch.cdist(tracks[:, -1], tracks[:, -1])
        nearby_counts = (distances <= CONFIG.neighbor_radius).sum(dim=1).numpy()
        target_order = np.argsort(abs(nearby_counts - nearby_counts.mean()), kind="stable")
        total_duration = 0.0
        timed_nearby_count = 0
        for target_index in np.resize(target_order, max(len(target_order), MIN_PASS_LIMIT)):
            start_time = time.perf_counter()
            self(tracks, joints, target_index)
            total_duration += time.perf_counter() - start_time
            timed_nearby_count += nearby_counts[target_index]
            if total_duration >= time_budget:
                break
        return total_duration * nearby_counts.sum() / timed_nearby_count
