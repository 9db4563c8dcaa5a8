"""The output heads, which decode a person's query tokens into paths in that person's frame.

N is the number of people, T that of forecast steps, K that of modes and R that of routes.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from htp_ros.model.batch import Batch
from htp_ros.model.config import ModelConfig
from htp_ros.model.context_encoder import ROUTE_HEAD_COUNT, RouteAttentionOutput
from htp_ros.model.features import SHORT_VELOCITY_INDEX, count_velocities
from htp_ros.model.mode_decoder import (
    MIN_POSITION_STD,
    ModeCovarianceDecoder,
    ModeMlp,
    RouteFreeModes,
)


class Output(NamedTuple):
    """The network's output, in metres from each person's position, with x along their heading."""

    path: Tensor  # (N, T, 2)
    scale_tril: Tensor  # (N, T, 3): (a, b, c) of the covariance's Cholesky factor [[a, 0], [b, c]]
    modes: Tensor  # (N, K, T, 2)
    mode_logits: Tensor  # (N, K)
    pose_validity_logit: Tensor  # (N,) the log-odds that the skeleton belongs to the track
    # (N, 3, K, T) m^2: xx, xy and yy of each mode. None unless `config.has_mode_covariance`.
    mode_covariance: Tensor | None = None

    def get_tensors(self) -> tuple[Tensor, ...]:
        """Return the fields that are not None, in order."""
        return tuple(tensor for tensor in self if tensor is not None)


def get_output_shapes(config: ModelConfig, person_count: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of `Output.get_tensors`, in order, for `person_count` people."""
    shapes: dict[str, tuple[int, ...]] = {
        "path": (person_count, config.horizon, 2),
        "scale_tril": (person_count, config.horizon, 3),
        "modes": (person_count, config.modes, config.horizon, 2),
        "mode_logits": (person_count, config.modes),
        "pose_validity_logit": (person_count,),
    }
    if config.has_mode_covariance:
        shapes["mode_covariance"] = (person_count, 3, config.modes, config.horizon)
    return shapes


class PathHead(nn.Module):
    """The paper's head: an MLP from each query token to the position at its step.

    The covariance is the identity, so the checkpoint's calibration alone determines it.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(config.width, config.head_width), nn.ReLU(), nn.Linear(config.head_width, 2)
        )

    def forward(
        self,
        queries: Tensor,
        batch: Batch,
        pose_validity_logit: Tensor,
        routes: RouteAttentionOutput | None,
    ) -> Output:
        """Decode `queries` (N, T, width). The signature is that of `ModesHead.forward`."""
        path = self.mlp(queries)
        ones = torch.ones_like(path[..., 0])
        zeros = torch.zeros_like(ones)
        scale_tril = torch.stack([ones, zeros, ones], dim=-1)
        return Output(path, scale_tril, path[:, None], zeros[:, :1], pose_validity_logit)


class ModesHead(nn.Module):
    """Decodes a best path with its covariance, and K weighted alternative paths.

    The velocity at each step is a learned blend of the person's smoothed velocities, plus a
    correction. So an untrained head gives constant velocity, and a trained one extrapolates to
    speeds that were rare in training. The path and the modes are drawn towards the routes that they
    attend to. mode_decoder.py has the parts of the mixture.
    """

    integration_matrix: Tensor  # (2 * T, 2 * T) from flattened velocities to the flattened path
    xy_repeat_matrix: Tensor  # (T, 2 * T) repeats each step's value for x and y

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.horizon = config.horizon
        step_sums = config.step * torch.ones(config.horizon, config.horizon).triu()
        integration_matrix = torch.kron(step_sums, torch.eye(2))
        self.register_buffer("integration_matrix", integration_matrix, persistent=False)
        xy_repeat_matrix = torch.kron(torch.eye(config.horizon), torch.ones(1, 2))
        self.register_buffer("xy_repeat_matrix", xy_repeat_matrix, persistent=False)
        self.time_step = config.step
        input_width = config.query_tokens * config.width
        hidden_width = config.head_width
        # For each step: the blend weights, the velocity correction, the growth of the two standard
        # deviations, and the shear of the covariance.
        self.step_output_sizes = [count_velocities(config), 2, 2, 1]
        self.norm = nn.LayerNorm(input_width)
        path_output = nn.Linear(hidden_width, config.horizon * sum(self.step_output_sizes))
        self.path_mlp = nn.Sequential(nn.Linear(input_width, hidden_width), nn.ReLU(), path_output)
        with torch.no_grad():
            path_output.weight.mul_(0.1)
            path_output.bias.mul_(0.1)
        route_mode_count = config.modes - config.route_free_mode_count
        self.modes_mlp = ModeMlp(input_width, hidden_width, route_mode_count, config)
        self.route_free_modes = RouteFreeModes(config) if config.route_free_mode_count else None
        self.covariance_decoder = None
        if config.has_mode_covariance:
            self.covariance_decoder = ModeCovarianceDecoder(config)

    def forward(
        self,
        queries: Tensor,
        batch: Batch,
        pose_validity_logit: Tensor,
        routes: RouteAttentionOutput | None,
    ) -> Output:
        """Decode the query tokens.

        Args:
            queries: (N, query_tokens, width).
            batch: Supplies the velocities, the speed scale and the heading confidence.
            pose_validity_logit: (N,), passed through to the output.
            routes: The routes to follow; None for a network without scene context.
        """
        features = self.norm(queries.flatten(1))
        speed_scale = batch.speed_scale.view(-1, 1, 1)
        step_outputs = self.path_mlp(features).unflatten(1, (self.horizon, -1))
        blend_weights, correction, raw_std_rate, shear = step_outputs.split(
            self.step_output_sizes, 2
        )
        base_velocity = batch.velocities[:, SHORT_VELOCITY_INDEX : SHORT_VELOCITY_INDEX + 1]
        velocity = base_velocity + blend_weights @ batch.velocities + 0.3 * speed_scale * correction
        if routes is not None:
            velocity = self._blend_route_velocity(velocity, routes)
        # Without a heading all directions are equally likely, and zero motion has the least error.
        path = velocity.cumsum(1) * (self.time_step * batch.heading_confidence.view(-1, 1, 1))

        # A cumulative sum of positive rates, so that the uncertainty only grows with time.
        std_growth_rate = speed_scale * softplus(2 * raw_std_rate - 2)
        std = MIN_POSITION_STD + std_growth_rate.cumsum(1) * self.time_step
        along_std, across_std = std.split(1, dim=2)
        scale_tril = torch.cat([along_std, shear * across_std, across_std], dim=2)

        # (T, 2) is flattened, because broadcasting over an innermost axis of 2 is slow.
        flat_path = path.detach().reshape(-1, 1, 2 * self.horizon)
        modes = self.modes_mlp.decode_modes(features, flat_path, speed_scale)
        if routes is not None:
            route_paths = routes.velocity @ self.integration_matrix
            route_offsets = routes.mode_weights @ (route_paths - flat_path)
            modes = modes._replace(paths=modes.paths + route_offsets)
            if self.route_free_modes is not None:
                modes = self.route_free_modes(modes, routes.route_free_features, batch)
        mode_covariance = None
        if self.covariance_decoder is not None:
            path_variance = (along_std * across_std).detach()
            mode_covariance = self.covariance_decoder(modes.covariance_parameters, path_variance)
        mode_paths = modes.paths.unflatten(2, (self.horizon, 2))
        return Output(
            path, scale_tril, mode_paths, modes.logits, pose_validity_logit, mode_covariance
        )

    def _blend_route_velocity(self, velocity: Tensor, routes: RouteAttentionOutput) -> Tensor:
        """Return `velocity` (N, T, 2) in m/s, interpolated towards the routes by the gates."""
        head_gains, mismatch_gains = routes.gate.split([ROUTE_HEAD_COUNT, 2], dim=2)
        head_gains = head_gains + 0.1  # (N, T, heads)
        head_velocities = routes.head_weights @ routes.velocity  # (N, heads, 2 * T)
        xy_gains = head_gains.transpose(1, 2) @ self.xy_repeat_matrix
        route_velocity = (xy_gains * head_velocities).sum(dim=1).view(-1, self.horizon, 2)
        own_fraction = 1 - head_gains @ routes.head_weights.sum(dim=2, keepdim=True)
        mean_mismatch = (routes.head_weights[:, :1] @ routes.mismatch).view(-1, 2, 2)
        return velocity * own_fraction + route_velocity + mismatch_gains @ mean_mismatch
