"""Converting the keys of checkpoint formats 1 to 3 to those of format 4. No value changes."""

from collections.abc import Mapping
from typing import Any, TypeVar

Weight = TypeVar("Weight")

# Values of the config keys that format 2 added, which reproduce a network of format 1.
_FORMAT_1_DEFAULTS = {"skeleton_frames": 0, "skeleton_check": False, "building": False}
# The same for the keys that format 4 added, or whose default it changed.
_FORMAT_3_DEFAULTS = {
    "cross_layers": 2,
    "neighbor_radius": 6.0,
    "route_version": 1,
    "separate_paths": False,
    "use_direction_cues": False,
    "use_mode_covariance": False,
}

_RENAMED_CONFIG_KEYS = {
    "building": "use_scene_context",
    "distant_joints": "learn_non_bone_edges",
    "neighbours": "max_neighbors",
    "own_tokens": "target_tokens",
    "queries": "query_tokens",
    "radius": "neighbor_radius",
    "shared_tokens": "neighbor_tokens",
    "skeleton_check": "use_pose_gate",
    "update_all": "update_all_tokens",
}

# Attribute names of nn.Modules, which are the dot-separated components of a weight's name.
_RENAMED_ATTRIBUTES = {
    # Network
    "centring": "feature_centering",
    "check": "pose_gate",
    "cross_modality": "cross_modality_transformer",
    "edges": "edge_projection",
    "filler": "pose_imputer",
    "queries": "query_embedding",
    "robot": "robot_embedding",
    "routes": "route_attention",
    "skeleton": "pose_tokenizer",
    "slots": "history_projection",
    "social": "social_transformer",
    "stance": "pose_projection",
    "summary": "track_projection",
    "time": "time_encoding",  # also in PoseTokenizer
    "walls": "wall_encoder",
    # GraphConvolutionLayer
    "adjacent": "neighbor_projection",
    "after_graph": "graph_activation",
    "after_time": "temporal_activation",
    "distant": "non_bone_edge_weight",
    "own": "self_projection",
    "temporal": "temporal_weight",
    # FeatureCentering and PoseTokenizer
    "group": "group_encoding",
    "mean": "running_mean",
    "pooling": "pooling_weight",
    # TransformerLayer
    "merge": "output_projection",
    # WallEncoder and RouteAttention
    "again": "refinement",
    "ask": "query_projection",
    "describe": "route_projection",
    "first": "score_1",
    "fuse": "fusion_mlp",
    "out": "output_projection",  # also in PoseGate
    "pooled": "context_projection",
    "second": "score_2",
    "token": "token_projection",
    # ModesHead
    "best": "path_mlp",
    "others": "modes_mlp",
}


def migrate_config_keys(config_values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config_values`, the fields of a `ModelConfig`, under their current names."""
    return {_RENAMED_CONFIG_KEYS.get(key, key): value for key, value in config_values.items()}


def migrate_weight_name(name: str) -> str:
    """Return the current name of the `state_dict` entry `name`."""
    return ".".join(_RENAMED_ATTRIBUTES.get(attribute, attribute) for attribute in name.split("."))


def migrate_checkpoint(
    format_version: int, config_values: dict[str, Any], weights: dict[str, Weight]
) -> tuple[dict[str, Any], dict[str, Weight]]:
    """Return a checkpoint's config values and weights under the keys of the current format.

    Args:
        format_version: The format in which the checkpoint was written.
        config_values: The `model` entry of its config.json.
        weights: Its `state_dict`.
    """
    if format_version == 1:
        config_values = _FORMAT_1_DEFAULTS | config_values
    if format_version <= 2:
        config_values = migrate_config_keys(config_values)
        weights = {migrate_weight_name(name): weight for name, weight in weights.items()}
    if format_version <= 3:
        config_values = _FORMAT_3_DEFAULTS | config_values
    return config_values, weights
