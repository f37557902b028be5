"""Initialize new batch norms and PowerNorms so that they imitate the layer norms that they replace."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from repana.models.norms.layers import BatchNorm, Layout, PooledNorm, PowerNorm, SeparateNorm

Batches = Iterable[Mapping[str, Any]]


@torch.no_grad()
def calibrate(model: nn.Module, replacements: Mapping[Any, nn.Module], batches: Batches) -> None:
    """Give each new norm the output mean and standard deviation that the old norm has on `batches`.

    Args:
        model: The model, still with its old norms.
        replacements: The new norm for each old one. The new norms are changed in place.
        batches: Dicts of model inputs.
    """
    for norm, (count, *totals) in _sum_moments(model, replacements, batches).items():
        _match_moments(norm, *(total / count for total in totals))


def _sum_moments(model: nn.Module, replacements: Mapping[Any, nn.Module], batches: Batches) -> dict[PooledNorm, Any]:
    """Return, per feature, the sums of 1, x, x², y and y² over the inputs x and outputs y of each old norm."""
    sums: dict[PooledNorm, Any] = {}
    attention_mask: Tensor | None = None

    def accumulate(new_norm: nn.Module, _: nn.Module, args: tuple[Any, ...], output: Tensor) -> None:
        for part, rows in _pooled_parts(new_norm, Layout(output, attention_mask)):
            x, y = (side.flatten(0, 1)[slice(None) if rows is None else rows] for side in (args[0], output))
            if isinstance(part, PowerNorm):
                x = part.scale_groups(x)
            x, y = x.cpu().double(), y.cpu().double()
            sums[part] = sums.get(part, 0) + torch.stack([torch.ones_like(x), x, x * x, y, y * y]).sum(1)

    device = next(model.parameters()).device
    with ExitStack() as cleanup:
        for module in model.modules():
            cleanup.callback(setattr, module, "training", module.training)
        for old_norm, new_norm in replacements.items():
            cleanup.enter_context(old_norm.register_forward_hook(partial(accumulate, new_norm)))
        for batch in batches:
            inputs = {name: torch.as_tensor(value, device=device) for name, value in batch.items() if name != "labels"}
            attention_mask = inputs.get("attention_mask")
            model.eval()(**inputs)
    return sums


def _match_moments(norm: PooledNorm, x_mean: Tensor, x_square: Tensor, y_mean: Tensor, y_square: Tensor) -> None:
    """Set a norm's statistics, gain and bias so that inputs with the moments of x get the moments of y."""
    x_variance = (x_square - x_mean * x_mean).clamp(min=0)
    y_scale = (y_square - y_mean * y_mean).clamp(min=0).sqrt() * norm.weight.sign().cpu()
    if isinstance(norm, BatchNorm):
        norm.running_mean.copy_(x_mean)
        norm.running_var.copy_(x_variance)
        gain, bias = y_scale, y_mean
    else:
        norm.get_buffer("running_power").copy_(x_square)
        slope = y_scale / (x_variance + norm.eps).sqrt()
        gain, bias = slope * (x_square + norm.eps).sqrt(), y_mean - slope * x_mean
    norm.weight.copy_(gain)
    norm.bias.copy_(bias)


def _pooled_parts(norm: nn.Module, layout: Layout) -> Iterator[tuple[PooledNorm, Tensor | None]]:
    """Return each part of `norm` that uses batch statistics, with the rows that it normalizes (None for all)."""
    parts: Any = [(norm, layout.real)]
    if isinstance(norm, SeparateNorm):
        parts = zip((norm.private, norm.tokens), layout.split(norm.last), strict=True)
    return ((part, rows) for part, rows in parts if isinstance(part, PooledNorm))
