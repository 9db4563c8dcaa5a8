"""The optimizers: AdamW, and Muon for the hidden weight matrices."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from htp_ros.model.serving.device import supports_bfloat16
from htp_ros.training.config import StageConfig

MIN_MUON_DIMENSION = 16  # a matrix with fewer rows or columns is left to AdamW
MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5


def create_optimizers(module: nn.Module, stage: StageConfig) -> list[torch.optim.Optimizer]:
    """Return the optimizers of `stage`, which cover each trainable parameter of `module` once."""
    muon_parameters = []
    decayed_parameters = []
    undecayed_parameters = []
    for parameter in module.parameters():
        if not parameter.requires_grad:
            continue
        if parameter.ndim <= 1:
            undecayed_parameters.append(parameter)
        elif stage.optimiser == "muon" and min(parameter.shape[-2:]) >= MIN_MUON_DIMENSION:
            muon_parameters.append(parameter)
        else:
            decayed_parameters.append(parameter)
    groups = [
        {"params": decayed_parameters, "weight_decay": stage.weight_decay},
        {"params": undecayed_parameters, "weight_decay": 0.0},
    ]
    adam = torch.optim.AdamW(groups, stage.learning_rate, foreach=True)
    if not muon_parameters:
        return [adam]
    return [adam, Muon(muon_parameters, stage.learning_rate, stage.weight_decay)]


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum (Jordan et al., 2024), scaled to Adam's learning rate.

    `torch.optim.Muon` cannot replace it. That refuses 3-D weights, such as the encoder's temporal
    kernels, needs torch 2.9, and always computes in bfloat16, which most CPUs only emulate.
    """

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float
    ) -> None:
        super().__init__(parameters, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the weights that have a gradient."""
        for group in self.param_groups:
            # The matrices are small and the calls dominate, so those of one shape go together.
            weights_by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    weights_by_shape[weight.shape].append(weight)
            for shape, weights in weights_by_shape.items():
                updates = _orthogonalize_matrices(self._update_momentum(weights))
                step_size = group["lr"] * 0.2 * max(shape[-2:]) ** 0.5
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(weights, updates.unbind(), alpha=step_size)

    def _update_momentum(self, weights: list[nn.Parameter]) -> Tensor:
        """Add the gradients of `weights` to their momentum; return the stacked Nesterov updates."""
        for weight in weights:
            if "momentum" not in self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        return torch.stack(torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM))


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return (..., rows, columns) `matrices` with their singular values moved near to 1."""
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    result = matrices.mT if is_tall else matrices
    result = result / (result.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    if supports_bfloat16(result.device):
        result = result.bfloat16()
    result = result.flatten(0, -3).contiguous()
    for _ in range(NEWTON_SCHULZ_STEPS):
        # X <- 3.4445 X + (-4.775 G + 2.0315 G^2) X, where G = X X^T.
        gram = result @ result.mT
        polynomial = gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315)
        result = result.baddbmm(polynomial, result, beta=3.4445)
    return (result.mT if is_tall else result).to(matrices.dtype).reshape(matrices.shape)
