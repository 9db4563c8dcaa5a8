"""Initial values for the network's parameters."""

import torch
from torch import nn


def create_embedding(*shape: int) -> nn.Parameter:
    """Return a learned embedding of `shape`, with small random values."""
    return nn.Parameter(0.2 * torch.randn(*shape))


def init_near_zero(layer: nn.Linear) -> nn.Linear:
    """Scale `layer` so that its output starts near 0, and return it.

    A module that ends in such a layer can be added to trained weights without disturbing them.
    """
    with torch.no_grad():
        layer.weight *= 0.01
        layer.bias.zero_()
    return layer
