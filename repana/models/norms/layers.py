"""Layer, batch and power norms, shared by all tokens or separate for one (Chen et al. 2023)."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from repana.specs.norm_variants import Variant

_DECAY = 0.9  # of PowerNorm's running values


class Layout:
    """Where the real tokens lie among the flattened rows of one batch. All norms of a pass share it."""

    def __init__(self, states: Tensor, mask: Tensor | None = None) -> None:
        self._shape, self._device, self._mask = states.shape[:2], states.device, mask
        self._splits: dict[bool, tuple[Tensor, Tensor]] = {}

    @cached_property
    def real(self) -> Tensor | None:
        """None if all rows are."""
        return None if self._mask is None or self._mask.all() else self._mask.flatten().nonzero()[:, 0]

    def split(self, last: bool) -> tuple[Tensor, Tensor]:
        """The row of each example's first or last real token, and the other real rows."""
        if last not in self._splits:
            real = torch.ones(self._shape, device=self._device).bool() if self._mask is None else self._mask.bool()
            counts = real.cumsum(1)
            private = real & (counts == (counts[:, -1:] if last else 1))
            self._splits[last] = private.flatten().nonzero()[:, 0], (real & ~private).flatten().nonzero()[:, 0]
        return self._splits[last]


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor, layout: Layout | None = None) -> Tensor:
        return super().forward(input)

    def among(self, rows: Tensor, _: Tensor | None) -> Tensor:
        return self.forward(rows)


class PooledNorm(nn.Module):
    """A norm whose statistics are pooled over the batch in training, and are running averages otherwise."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width)), 1e-5

    def forward(self, states: Tensor, layout: Layout | None = None) -> Tensor:
        return self.among(states.flatten(0, -2), layout.real if layout else None).view(states.shape)

    def among(self, rows: Tensor, counted: Tensor | None) -> Tensor:
        """Only the `counted` rows enter the statistics. What the others become is of no use."""
        if counted is None or not self.training:
            return self.normalise(rows, self.training and len(rows) > 1)
        done = self.normalise(rows.index_select(0, counted), len(counted) > 1)
        return done.new_zeros(rows.shape).index_copy_(0, counted, done)

    def normalise(self, rows: Tensor, learning: bool) -> Tensor:
        raise NotImplementedError


class BatchNorm(PooledNorm):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def normalise(self, rows: Tensor, learning: bool) -> Tensor:
        running = self.running_mean, self.running_var
        return nn.functional.batch_norm(rows, *running, self.weight, self.bias, learning, 0.1, self.eps)


class PowerNorm(PooledNorm):
    """Shen et al. (2020): no mean is subtracted, and a running second moment divides, in training too."""

    running_power: Tensor
    running_gradient: Tensor
    steps: Tensor

    def __init__(self, width: int, groups: int, warmup: int) -> None:
        super().__init__(width)
        self.groups, self.warmup = groups, warmup
        self.register_buffer("running_power", torch.ones(width))
        self.register_buffer("running_gradient", torch.zeros(width))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def scale_groups(self, rows: Tensor) -> Tensor:
        grouped = rows.to(self.weight.dtype).unflatten(-1, (self.groups, -1))
        return (grouped * (grouped.square().mean(-1, keepdim=True) + self.eps).rsqrt()).flatten(-2)

    def normalise(self, rows: Tensor, learning: bool) -> Tensor:
        rows = self.scale_groups(rows)
        scaled = _PowerStep.apply(rows, self) if learning else rows * (self.running_power + self.eps).rsqrt()
        return torch.addcmul(self.bias, scaled, self.weight)


class _PowerStep(torch.autograd.Function):
    """The running moment has no gradient, so the backward pass keeps a running estimate in its place."""

    @staticmethod
    def forward(context: Any, rows: Tensor, norm: PowerNorm) -> Tensor:
        power = rows.square().mean(0)
        scaled = rows * (torch.where(norm.steps < norm.warmup, power, norm.running_power) + norm.eps).rsqrt()
        norm.running_power.lerp_(power, 1 - _DECAY)
        norm.steps.add_(1)
        context.save_for_backward(scaled, power)
        context.norm = norm
        return scaled

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (scaled, power), norm = context.saved_tensors, context.norm
        gradient = torch.addcmul(gradients[0], scaled, norm.running_gradient, value=_DECAY - 1)
        change = (gradient * scaled).mean(0)
        norm.running_gradient.add_(change.nan_to_num(0, 0, 0))  # in float16 a gradient may overflow
        return gradient * (power + norm.eps).rsqrt(), None


class SeparateNorm(nn.Module):
    def __init__(self, private: LayerNorm | PooledNorm, tokens: LayerNorm | PooledNorm, last: bool) -> None:
        super().__init__()
        self.private, self.tokens, self.last = private, tokens, last

    def forward(self, states: Tensor, layout: Layout | None = None) -> Tensor:
        rows, (private, others) = states.flatten(0, 1), (layout or Layout(states)).split(self.last)
        done = self.tokens.among(rows, others)
        own = self.private.among(rows.index_select(0, private), None)
        return done.index_copy_(0, private, own.to(done.dtype)).view(states.shape)


def make_norm(variant: Variant, width: int, heads: int, warmup: int, eps: float = 1e-5) -> nn.Module:
    """`heads` and `warmup` are PowerNorm's, and `eps` is the layer norms'. No random number is drawn."""

    def of(kind: str) -> LayerNorm | PooledNorm:
        if kind == "ln":
            return LayerNorm(width, eps)
        return BatchNorm(width) if kind == "bn" else PowerNorm(width, heads, warmup)

    return (
        SeparateNorm(of(variant.private), of(variant.tokens), variant.last) if variant.private else of(variant.tokens)
    )
