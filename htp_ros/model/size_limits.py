"""Limits on the size of a network, checked before its memory is allocated."""

from collections.abc import Callable

import torch
from torch import nn

from htp_ros.core.errors import InputError
from htp_ros.model.checkpoint_files import MAX_WEIGHT_COUNT
from htp_ros.model.config import PRESETS, ModelConfig

MAX_ACTIVATION_COUNT = 16_000_000  # per person in one layer; the `paper` preset has 2 million


def check_model_size(module_class: Callable[[ModelConfig], nn.Module], config: ModelConfig) -> None:
    """Raise `InputError` if `module_class(config)` would be too large to build or to run."""
    if _is_within_preset_sizes(config):
        return  # Counting weights on the meta device makes torch import for a second.
    cross_modality_token_count = config.query_tokens + config.history * (1 + config.skeleton_tokens)
    social_token_count = config.target_tokens + config.max_neighbors * config.neighbor_tokens
    token_count = max(cross_modality_token_count, social_token_count)
    updated_token_count = token_count if config.update_all_tokens else config.target_tokens
    values_per_token = max(config.heads * updated_token_count, config.width, config.feed_forward)
    if token_count * values_per_token > MAX_ACTIVATION_COUNT:
        raise InputError(
            f"the model is too large: {token_count:,} tokens per person need over "
            f"{MAX_ACTIVATION_COUNT:,} values in one layer"
        )
    with torch.device("meta"):  # Meta tensors have shapes but no storage.
        weight_count = sum(weight.numel() for weight in module_class(config).parameters())
    if weight_count > MAX_WEIGHT_COUNT:
        raise InputError(
            f"the model is too large: {weight_count:,} weights, and the limit is "
            f"{MAX_WEIGHT_COUNT:,}"
        )


def _is_within_preset_sizes(config: ModelConfig) -> bool:
    """Return whether no integer field of `config` exceeds its largest value in the presets."""
    return all(
        value <= max(getattr(preset, name) for preset in PRESETS.values())
        for name, value in vars(config).items()
        if type(value) is int
    )
