"""Building torch modules from the contents of a checkpoint."""

import numpy as np
import torch
from torch import nn

from htp_ros.core.errors import InputError
from htp_ros.model.checkpoint_files import DESCRIPTION_FILE, WEIGHTS_FILE, Checkpoint
from htp_ros.model.encoder import Autoencoder
from htp_ros.model.network import Network
from htp_ros.model.size_limits import check_model_size


def build_network(checkpoint: Checkpoint) -> Network:
    """Return the predictor that `checkpoint` holds, on the CPU in evaluation mode."""
    _check_size(Network, checkpoint)
    network = Network(checkpoint.config)
    _load_all_weights(network, checkpoint)
    network.calibration = torch.tensor(checkpoint.calibration)
    return network.eval()


def build_autoencoder(checkpoint: Checkpoint) -> Autoencoder:
    """Return the autoencoder that `checkpoint` holds, on the CPU in evaluation mode."""
    _check_size(Autoencoder, checkpoint)
    autoencoder = Autoencoder(checkpoint.config)
    _load_all_weights(autoencoder, checkpoint)
    return autoencoder.eval()


def _check_size(module_class: type[Network] | type[Autoencoder], checkpoint: Checkpoint) -> None:
    try:
        check_model_size(module_class, checkpoint.config)
    except InputError as error:
        raise InputError(f"checkpoint {checkpoint.directory}: {error}") from error


def _load_all_weights(module: nn.Module, checkpoint: Checkpoint) -> None:
    if mismatch := find_weight_mismatch(module, checkpoint.weights):
        raise InputError(
            f"checkpoint {checkpoint.directory} is damaged: {WEIGHTS_FILE} does not match "
            f"{DESCRIPTION_FILE}: {mismatch}"
        )
    module.load_state_dict(
        {name: torch.tensor(weight) for name, weight in checkpoint.weights.items()}
    )


def find_weight_mismatch(module: nn.Module, weights: dict[str, np.ndarray]) -> str | None:
    """Describe the first entry of `weights` that is missing, extra or misshapen for `module`."""
    expected_weights = module.state_dict()
    for name, expected in expected_weights.items():
        if name not in weights:
            return f"{name} is missing"
        if weights[name].shape != expected.shape:
            return f"{name} has shape {weights[name].shape}, expected {tuple(expected.shape)}"
    unexpected_names = weights.keys() - expected_weights.keys()
    return f"{min(unexpected_names)} is unexpected" if unexpected_names else None
