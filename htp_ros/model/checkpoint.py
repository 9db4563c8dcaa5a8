"""Saving torch modules as checkpoints, and loading them. checkpoint_files.py has the format."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from htp_ros.core.errors import InputError
from htp_ros.core.io.files import atomic_output, check_output_path
from htp_ros.model.checkpoint_files import (
    CHECKPOINT_FILES,
    DESCRIPTION_FILE,
    FORMAT_VERSION,
    GRAPH_FILE,
    WEIGHTS_FILE,
    compute_graph_digest,
    read_checkpoint,
    read_predictor_checkpoint,
)
from htp_ros.model.dependencies import summarize_error
from htp_ros.model.encoder import Autoencoder
from htp_ros.model.module_builder import build_autoencoder, build_network, find_weight_mismatch
from htp_ros.model.network import Network

log = logging.getLogger(__name__)


def save_checkpoint(
    module: Network | Autoencoder,
    directory: Path,
    terms: str = "",
    training: dict[str, Any] | None = None,
    overwrite: bool = False,
    with_graph: bool = True,
) -> None:
    """Write a checkpoint in the current format.

    Args:
        module: The predictor or the autoencoder, on any device. It is not modified.
        directory: The checkpoint to create.
        terms: The credits and licence terms of the training data.
        training: The settings and the result of the training run, as JSON values.
        overwrite: Whether to replace an existing checkpoint.
        with_graph: Whether to export a predictor's ONNX graph, which takes seconds. If the export
            fails, a warning is logged and the weights are still saved; they then run on torch.
    """
    check_output_path(directory, overwrite, expected_entries=CHECKPOINT_FILES)
    description: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "kind": "predictor" if isinstance(module, Network) else "encoder",
        "layout": "jta22",
        "model": asdict(module.config),
        "terms": terms,
        "training": training or {},
    }
    weights = {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}
    files = {WEIGHTS_FILE: safetensors.torch.save(weights)}
    if isinstance(module, Network):
        description["calibration"] = module.calibration.tolist()
        if with_graph and (graph := _try_export_graph(module, terms, directory)):
            files[GRAPH_FILE] = graph
            description["graph_sha256"] = compute_graph_digest(
                description["model"], files[WEIGHTS_FILE], graph
            )
    files[DESCRIPTION_FILE] = (json.dumps(description, indent=1) + "\n").encode()
    with atomic_output(directory, overwrite) as temporary_directory:
        temporary_directory.mkdir()
        for name, contents in files.items():
            (temporary_directory / name).write_bytes(contents)
        if overwrite and GRAPH_FILE not in files:
            # atomic_output replaces a directory only if each of its files has a replacement.
            (directory / GRAPH_FILE).unlink(missing_ok=True)


def upgrade_checkpoint(path: str | Path | None = None) -> None:
    """Rewrite the checkpoint at `path` in the current format, with a newly exported graph.

    The weights, the calibration, the terms and the training record keep their values. A `path` of
    None is the shipped checkpoint.
    """
    checkpoint = read_checkpoint(path)
    module = build_network(checkpoint) if checkpoint.is_predictor else build_autoencoder(checkpoint)
    save_checkpoint(
        module, checkpoint.directory, checkpoint.terms, checkpoint.training, overwrite=True
    )


def load_network(path: str | Path | None = None) -> Network:
    """Return the predictor at `path` (default: the shipped one), on the CPU in evaluation mode."""
    return build_network(read_predictor_checkpoint(path))


def load_autoencoder(path: str | Path | None) -> Autoencoder:
    """Return the autoencoder that `htp pretrain` wrote to `path`, on the CPU in evaluation mode."""
    return build_autoencoder(read_checkpoint(path))


def load_pretrained_encoder(network: Network, path: str | Path | None = None) -> None:
    """Load the frozen modules of `network`: its skeleton encoder and its pose imputer, if any.

    Args:
        network: The predictor to modify.
        path: A checkpoint of `htp pretrain`, or a predictor that contains the same modules. None
            is the shipped checkpoint.
    """
    uses_frozen_encoder = network.config.skeleton == "encoder"
    if not uses_frozen_encoder and network.pose_imputer is None:
        return
    checkpoint = read_checkpoint(path)
    modules_by_prefix: dict[str, nn.Module] = {}
    if network.pose_imputer is not None:
        # An encoder checkpoint is an autoencoder, and so is the imputer.
        modules_by_prefix["pose_imputer." if checkpoint.is_predictor else ""] = network.pose_imputer
    if uses_frozen_encoder:
        modules_by_prefix["encoder."] = network.encoder
    for prefix, module in modules_by_prefix.items():
        weights = {
            name.removeprefix(prefix): weight
            for name, weight in checkpoint.weights.items()
            if name.startswith(prefix)
        }
        if mismatch := find_weight_mismatch(module, weights):
            raise InputError(
                f"{checkpoint.directory} has no pretrained encoder of this model's sizes "
                f"({prefix}{mismatch}); make one with htp pretrain and the same settings, and "
                "pass it as --encoder"
            )
        module.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})


def read_data_terms(path: str | Path | None = None) -> str:
    """Return the credits and licence terms of the training data of the checkpoint at `path`."""
    return read_checkpoint(path).terms


def _try_export_graph(network: Network, terms: str, directory: Path) -> bytes | None:
    """Return the serialised graph of `network`, or log why it could not be exported."""
    try:
        from htp_ros.model.export import export_graph  # onnx and onnxslim may be missing.

        return export_graph(network, terms).SerializeToString()
    except Exception as error:  # No failure of the exporter may discard trained weights.
        log.warning(
            f"checkpoint {directory} has no ONNX graph, so it needs torch to run: "
            f"{summarize_error(error)}"
        )
        return None
