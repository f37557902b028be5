"""The optimizers: Adam alone, or Muon (Jordan et al. 2024) for the blocks' matrices and Adam for the rest."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from repana.training.recipe import Recipe

_ADAM: dict[str, Any] = {"betas": (0.9, 0.98), "eps": 1e-9}
_MOMENTUM = 0.95
_UPDATE_SIZE = 0.2  # about the root mean square of Adam's updates, so that the two rates are comparable
_NEWTON_SCHULZ_STEPS, _POLYNOMIAL = 5, (3.4445, -4.7750, 2.0315)


def build_optimizer(model: nn.Module, recipe: Recipe, mixed_precision: str = "no") -> torch.optim.Optimizer:
    """Return the recipe's optimizer. `mixed_precision` is the training precision: "no", "bf16" or "fp16"."""
    if recipe.optimizer == "adam":
        return torch.optim.Adam(model.parameters(), fused=True, **_ADAM)
    matrices = dict.fromkeys(block_matrices(model))
    others = [weight for weight in model.parameters() if weight not in matrices]
    groups: list[dict[str, Any]] = [{"params": others}, {"params": list(matrices), "muon": True}]
    # In float16, a fused optimizer must itself skip a step that overflowed, which only Adam's half would do.
    muon = Muon(groups, fused=mixed_precision != "fp16", **_ADAM)
    muon.update_dtype = torch.bfloat16 if mixed_precision == "bf16" else torch.float32
    return muon


def set_rates(optimizer: torch.optim.Optimizer, recipe: Recipe, step: int) -> None:
    """Set the learning rates for a step."""
    for group in optimizer.param_groups:
        group["lr"] = recipe.matrix_rate(step) if group.get("muon") else recipe.rate(step)


def block_matrices(model: nn.Module) -> list[Tensor]:
    """Return the weights of the dense layers in a model's lists of blocks. Embeddings and heads are not among them."""
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    return [layer.weight for blocks in lists for layer in blocks.modules() if isinstance(layer, nn.Linear)]


class Muon(torch.optim.Adam):
    """Adam, except that a group marked `muon` moves along its orthogonalized Nesterov momentum.

    `torch.optim.Muon` always computes in bfloat16, which is many times slower on a CPU without instructions for it. It
    would also need a second optimizer for the other weights, which accelerate's gradient scaling does not support.
    """

    update_dtype = torch.float32
    """The precision in which updates are orthogonalized."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update all weights that have a gradient. The gradients of Muon's matrices are consumed."""
        for group in self.param_groups:
            if not group.get("muon"):
                continue
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for shape, weights in by_shape.items():
                directions = torch.stack([self._direction(weight) for weight in weights])
                updates = orthogonalize(directions.to(self.update_dtype))
                for weight, update in zip(weights, updates, strict=True):
                    weight.sub_(update, alpha=group["lr"] * _UPDATE_SIZE * max(shape) ** 0.5)
                    weight.grad = None  # so that Adam passes over it
        super().step()

    def _direction(self, weight: Any) -> Tensor:
        """Update a matrix's momentum, and return its look-ahead direction."""
        state = self.state[weight]
        if not state:  # Adam expects a step in every state that it loads.
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        return weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of (count, rows, columns) matrices close to 1, by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    linear, cubic, quintic = _POLYNOMIAL
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
