"""The skeleton encoder, an ST-GCN over the bone graph, and the autoencoder that pretrains it.

Tensors are (F frames, 22 joints, N people, channels). In that layout the graph convolution and the
temporal convolution are each a few large matrix products, with no copying.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, leaky_relu_

from htp_ros.core.skeleton.joints import BONES, JOINT_COUNT
from htp_ros.model.config import ModelConfig
from htp_ros.model.poses import POSE_CHANNEL_COUNT


class GraphConvolutionLayer(nn.Module):
    """One ST-GCN layer: a graph convolution over the joints, then a convolution over time."""

    adjacency: Tensor

    def __init__(self, input_width: int, config: ModelConfig) -> None:
        super().__init__()
        width = config.encoder_width
        kernel_size = config.temporal_kernel
        adjacency = torch.zeros(JOINT_COUNT, JOINT_COUNT)
        for parent, child in BONES:
            adjacency[parent, child] = 1.0
            adjacency[child, parent] = 1.0
        normalized_adjacency = adjacency / adjacency.sum(1, keepdim=True)
        self.register_buffer("adjacency", normalized_adjacency, persistent=False)
        self.edge_weight = nn.Parameter(torch.ones(JOINT_COUNT, JOINT_COUNT))
        # With bone edges alone, three layers reach three bones: too few to tell a missing limb
        # which way the body faces.
        non_bone_edges = 0.02 * torch.randn(JOINT_COUNT, JOINT_COUNT)
        self.non_bone_edge_weight = (
            nn.Parameter(non_bone_edges) if config.learn_non_bone_edges else 0.0
        )
        self.self_projection = nn.Linear(input_width, width, bias=False)
        self.neighbor_projection = nn.Linear(input_width, width, bias=False)
        # It identifies each joint, which a narrow encoder cannot do from the graph alone.
        self.joint_bias = nn.Parameter(0.1 * torch.randn(JOINT_COUNT, 1, width))
        self.temporal_weight = nn.Parameter(
            torch.randn(kernel_size, width, width) / (kernel_size * width) ** 0.5
        )
        self.norm = nn.BatchNorm2d(width)
        self.graph_activation = nn.PReLU()
        self.temporal_activation = nn.PReLU()

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (F, 22, N, input_width) to (F, 22, N, encoder_width)."""
        frame_count, joint_count, _, input_width = features.shape
        width = self.norm.num_features
        edge_weights = self.adjacency * self.edge_weight + self.non_bone_edge_weight
        neighbor_features = (edge_weights @ features.flatten(2)).view(-1, input_width)
        spatial = self.self_projection(features).add_(self.joint_bias).view(-1, width)
        # Autocast does not convert the arguments of an in-place product.
        neighbor_weight = self.neighbor_projection.weight.T.to(spatial.dtype)
        spatial = spatial.addmm_(neighbor_features, neighbor_weight)
        spatial = _apply_prelu(self.graph_activation, spatial)

        # As a channels-last image: one row per frame, and one column per joint of each person.
        image = spatial.view(1, frame_count, -1, width).permute(0, 3, 1, 2)
        kernel = self.temporal_weight.permute(2, 1, 0)[..., None]
        image = self.norm(conv2d(image, kernel, padding=(self.temporal_padding, 0)))
        output = image.permute(0, 2, 3, 1).reshape(frame_count, joint_count, -1, width)
        if self.self_projection.in_features == width:
            output = output + features
        return _apply_prelu(self.temporal_activation, output)

    @property
    def temporal_padding(self) -> int:
        """The frames of zeros at each end that keep the number of frames unchanged."""
        return len(self.temporal_weight) // 2


def _apply_prelu(prelu: nn.PReLU, features: Tensor) -> Tensor:
    """Return `prelu(features)`, possibly in place.

    Without gradients the slope is a constant, and a leaky ReLU gives the same result ten times
    faster in torch on a CPU, and five times faster in ONNX Runtime.
    """
    if features.requires_grad or features.device.type != "cpu":
        return prelu(features)
    return leaky_relu_(features, prelu.weight.item())


class Encoder(nn.Sequential):
    """Maps (F, 22, N, POSE_CHANNEL_COUNT) poses to (F, 22, N, encoder_width) features."""

    def __init__(self, config: ModelConfig) -> None:
        input_widths = [POSE_CHANNEL_COUNT] + [config.encoder_width] * (config.encoder_layers - 1)
        super().__init__(*(GraphConvolutionLayer(width, config) for width in input_widths))


class Autoencoder(nn.Module):
    """The encoder with a small decoder, which reconstructs the joints that its input lacks."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config)
        self.decoder = nn.Sequential(
            nn.Linear(config.encoder_width, config.decoder_width),
            nn.ReLU(),
            nn.Linear(config.decoder_width, 3),
        )

    def forward(self, poses: Tensor) -> Tensor:
        """Map `poses` (F, 22, N, POSE_CHANNEL_COUNT) to (F, 22, N, 3) metres for every joint."""
        return self.decoder(self.encoder(poses)).float()

    def impute_joints(self, poses: Tensor) -> Tensor:
        """Return `poses` with the missing joints reconstructed, in frames with a visible joint."""
        joint_visibility = poses[..., 3:]
        frame_visibility = joint_visibility.amax(dim=1, keepdim=True).expand_as(joint_visibility)
        reconstructed = torch.cat([self(poses) * frame_visibility, frame_visibility], dim=-1)
        return torch.where(joint_visibility > 0, poses, reconstructed)
