"""Scaling down the influence of skeletons on a trained predictor.

A predictor is trained on simulated pose estimators, and so trusts a real one's stride too much.
"""

import torch
from torch import nn

from htp_ros.model.network import Network


@torch.no_grad()
def scale_pose_inputs(network: Network, scale: float) -> None:
    """Multiply all that a skeleton adds to the tokens of `network` by `scale`, in its weights.

    The forecast of a person changes only if they or a neighbour have a skeleton. `network` must
    have a pose gate and a pose projection, as the `robot` preset has.
    """
    assert network.pose_gate is not None and network.pose_projection is not None
    *_, last_layer = (
        layer for layer in network.pose_projection.modules() if isinstance(layer, nn.Linear)
    )
    for parameter in (*network.pose_tokenizer.parameters(), *last_layer.parameters()):
        parameter.mul_(scale)
    for parameter in network.pose_gate.output_projection.parameters():
        parameter[1:] *= scale  # Row 0 is the validity logit.
