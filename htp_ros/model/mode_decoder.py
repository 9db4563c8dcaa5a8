"""The modules that decode the modes of a mixture, in each person's frame.

N is the number of people, T that of forecast steps and K that of modes.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from htp_ros.core.arrays import GOLDEN_ANGLE
from htp_ros.model.batch import Batch
from htp_ros.model.config import ModelConfig
from htp_ros.model.context_encoder import count_route_free_features
from htp_ros.model.features import MEDIUM_VELOCITY_INDEX, PASSAGE_COUNT_INDEX

MIN_POSITION_STD = 0.015  # m; no tracker is more accurate
# After n earlier passages, the route-free modes have a total probability of at least
# ROUTE_FREE_PRIOR_COUNT / (2 + n), up to MAX_ROUTE_FREE_FLOOR.
ROUTE_FREE_PRIOR_COUNT = 1.2
MAX_ROUTE_FREE_FLOOR = 0.4

# A mode of a mixture is decoded at knots in time, between which it is interpolated.
_VELOCITY_KNOT_COUNT = 6
_COVARIANCE_KNOT_COUNT = 4


class Modes(NamedTuple):
    """K modes of each person."""

    paths: Tensor  # (N, K, 2 * T) metres
    logits: Tensor  # (N, K)
    covariance_parameters: Tensor  # (N, 3, K, knots); no knots unless `has_mode_covariance`


class ModeMlp(nn.Sequential):
    """An MLP whose outputs are K logits, each mode's velocity residuals, and its covariance."""

    offset_basis: Tensor  # (2 * knots, 2 * T) from a mode's velocity residuals to its offsets

    def __init__(
        self, input_width: int, hidden_width: int, mode_count: int, config: ModelConfig
    ) -> None:
        velocity_basis = torch.eye(config.horizon)
        if config.has_mode_covariance:
            velocity_basis = 2 * _make_interpolation_matrix(_VELOCITY_KNOT_COUNT, config.horizon)
        knot_count = len(velocity_basis)
        covariance_shape = (3, mode_count, _COVARIANCE_KNOT_COUNT * config.has_mode_covariance)
        residuals_end = mode_count * (1 + 2 * knot_count)
        output = nn.Linear(hidden_width, residuals_end + 3 * mode_count * covariance_shape[2])
        super().__init__(nn.Linear(input_width, hidden_width), nn.ReLU(), output)
        self.mode_count = mode_count
        self.residuals_end = residuals_end
        self.covariance_shape = covariance_shape
        offset_basis = torch.kron(0.25 * config.step * velocity_basis.cumsum(1), torch.eye(2))
        self.register_buffer("offset_basis", offset_basis, persistent=False)
        with torch.no_grad():
            output.weight.mul_(0.1)
            # Most of the loss trains only the mode nearest to the truth. Spreading the initial
            # modes over a disc makes each of them the nearest for some examples.
            mode_index = torch.arange(mode_count)
            spiral = torch.polar((mode_index / mode_count).sqrt(), mode_index * GOLDEN_ANGLE)
            initial_residuals = torch.view_as_real(spiral).repeat(1, knot_count)
            output.bias[mode_count:residuals_end] = initial_residuals.flatten()

    def decode_modes(self, features: Tensor, base_path: Tensor, speed_scale: Tensor) -> Modes:
        """Return the modes for (N, input_width) `features`.

        Each is `base_path` (N, 1, 2 * T) plus the integral of its velocity residuals, which are
        multiplied by `speed_scale` (N, 1, 1).
        """
        outputs = self(features)
        residuals = outputs[:, self.mode_count : self.residuals_end]
        residuals = residuals.unflatten(1, (self.mode_count, len(self.offset_basis)))
        return Modes(
            paths=base_path + (residuals * speed_scale) @ self.offset_basis,
            logits=outputs[:, : self.mode_count],
            covariance_parameters=outputs[:, self.residuals_end :].unflatten(
                1, self.covariance_shape
            ),
        )


class RouteFreeModes(nn.Module):
    """Modes that see the track, the neighbours and the walls, but no routes.

    Their total probability has a floor that falls with the number of earlier passages. A few
    routes therefore cannot rule out a branch that the map allows, whatever the training data.
    """

    times: Tensor  # (2, 2 * T) maps a velocity to its constant-velocity path

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        input_width = count_route_free_features(config)
        self.mlp = ModeMlp(input_width, config.feed_forward, config.route_free_mode_count, config)
        future_times = torch.tensor(config.timing.future[None], dtype=torch.float32)
        self.register_buffer("times", torch.kron(future_times, torch.eye(2)), persistent=False)

    def forward(self, route_modes: Modes, features: Tensor, batch: Batch) -> Modes:
        """Return `route_modes` followed by the route-free modes, with normalised logits.

        Args:
            route_modes: The modes that depend on the routes.
            features: `RouteAttentionOutput.route_free_features`.
            batch: Supplies the velocities and the number of passages.
        """
        velocity = batch.velocities[:, MEDIUM_VELOCITY_INDEX] * batch.heading_confidence[:, None]
        base_path = (velocity @ self.times)[:, None]
        free_modes = self.mlp.decode_modes(features, base_path, batch.speed_scale.view(-1, 1, 1))

        log1p_count = batch.route_features[..., PASSAGE_COUNT_INDEX].amax(dim=1, keepdim=True)
        floor = (ROUTE_FREE_PRIOR_COUNT * (-log1p_count).sigmoid()).clamp(max=MAX_ROUTE_FREE_FLOOR)
        # The softmax has one more option, whose probability goes to the route-free modes.
        route_logits = pad(route_modes.logits, (0, 1))
        route_log_probability = route_logits.log_softmax(dim=1) + (1 - floor).log()
        free_probability = floor + route_log_probability[:, -1:].exp()
        free_log_probability = free_modes.logits.log_softmax(dim=1) + free_probability.log()
        return Modes(
            torch.cat([route_modes.paths, free_modes.paths], dim=1),
            torch.cat([route_log_probability[:, :-1], free_log_probability], dim=1),
            torch.cat([route_modes.covariance_parameters, free_modes.covariance_parameters], dim=2),
        )


class ModeCovarianceDecoder(nn.Module):
    """Maps any values of `Modes.covariance_parameters` to positive definite matrices."""

    basis: Tensor  # (knots, T)

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        basis = 2 * _make_interpolation_matrix(_COVARIANCE_KNOT_COUNT, config.horizon)
        self.register_buffer("basis", basis, persistent=False)

    def forward(self, parameters: Tensor, path_variance: Tensor) -> Tensor:
        """Return (N, 3, K, T) m^2: the elements xx, xy and yy of each mode's covariance.

        Args:
            parameters: (N, 3, K, knots): the log of a mode's variance relative to the best path's,
                and two of anisotropy.
            path_variance: (N, T, 1) m^2, the geometric mean of the best path's two variances.
        """
        log_ratio, stretch, shear = (parameters @ self.basis).split(1, dim=1)
        initial_variance = 0.3 * path_variance.view(-1, 1, 1, self.basis.shape[1])
        variance = log_ratio.exp() * initial_variance + MIN_POSITION_STD**2
        # [[diagonal + stretch, shear], [shear, diagonal - stretch]] has determinant 1.
        diagonal = (1 + stretch * stretch + shear * shear).sqrt()
        return variance * torch.cat([diagonal + stretch, shear, diagonal - stretch], dim=1)


def _make_interpolation_matrix(knot_count: int, step_count: int) -> Tensor:
    """Return (knot_count, step_count) weights of linear interpolation in the square root of time.

    The knots are therefore denser in the near future, where the outputs change fastest.
    """
    root_times = torch.arange(1.0, step_count + 1).sqrt() - 1
    knot_coordinates = root_times * (knot_count - 1) / root_times[-1].clamp(min=1e-6)
    return (1 - (knot_coordinates - torch.arange(knot_count)[:, None]).abs()).relu()
