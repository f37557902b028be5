"""Layer norm, batch norm and PowerNorm, shared by all tokens or separate for one token (Chen et al. 2023)."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from repana.specs.norm_variants import Variant

_DECAY = 0.9  # of PowerNorm's running averages


class Layout:
    """Locates the non-padding tokens in a batch flattened to (batch * length) rows.

    All norms of one forward pass share a layout, so the indices are computed once.
    """

    def __init__(self, states: Tensor, mask: Tensor | None = None) -> None:
        self._shape, self._device, self._mask = states.shape[:2], states.device, mask
        self._splits: dict[bool, tuple[Tensor, Tensor]] = {}

    @cached_property
    def real(self) -> Tensor | None:
        """The indices of the non-padding rows, or None if there is no padding."""
        return None if self._mask is None or self._mask.all() else self._mask.flatten().nonzero()[:, 0]

    def split(self, last: bool) -> tuple[Tensor, Tensor]:
        """Return the row of each example's first (or last) real token, and the rows of all other real tokens."""
        if last not in self._splits:
            real = torch.ones(self._shape, device=self._device).bool() if self._mask is None else self._mask.bool()
            counts = real.cumsum(1)
            private = real & (counts == (counts[:, -1:] if last else 1))
            self._splits[last] = private.flatten().nonzero()[:, 0], (real & ~private).flatten().nonzero()[:, 0]
        return self._splits[last]


class LayerNorm(nn.LayerNorm):
    """Standard layer norm, with the same interface as `PooledNorm`."""

    def forward(self, input: Tensor, layout: Layout | None = None) -> Tensor:
        """Normalize each token. `layout` is ignored."""
        return super().forward(input)

    def normalize_rows(self, rows: Tensor, _: Tensor | None) -> Tensor:
        """Normalize (rows, width) states. Each row is independent, so padding needs no special care."""
        return self.forward(rows)


class PooledNorm(nn.Module):
    """Base class for norms that use statistics of the whole batch in training, and running averages otherwise."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width)), 1e-5

    def forward(self, states: Tensor, layout: Layout | None = None) -> Tensor:
        """Normalize (batch, length, width) states, leaving padding out of the statistics."""
        return self.normalize_rows(states.flatten(0, -2), layout.real if layout else None).view(states.shape)

    def normalize_rows(self, rows: Tensor, counted: Tensor | None) -> Tensor:
        """Normalize (rows, width) states, using only the rows indexed by `counted` for statistics.

        The output for other rows (padding) is undefined. If `counted` is None, all rows count.
        """
        if counted is None or not self.training:
            return self.normalize(rows, self.training and len(rows) > 1)
        normalized = self.normalize(rows.index_select(0, counted), len(counted) > 1)
        return normalized.new_zeros(rows.shape).index_copy_(0, counted, normalized)

    def normalize(self, rows: Tensor, update_statistics: bool) -> Tensor:
        """Normalize all rows, and update the running statistics from them if `update_statistics` is set."""
        raise NotImplementedError


class BatchNorm(PooledNorm):
    """Batch norm over the tokens of a batch."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def normalize(self, rows: Tensor, update_statistics: bool) -> Tensor:
        """Normalize by the batch's mean and variance if `update_statistics`, and otherwise by the running ones."""
        running = self.running_mean, self.running_var
        return nn.functional.batch_norm(rows, *running, self.weight, self.bias, update_statistics, 0.1, self.eps)


class PowerNorm(PooledNorm):
    """PowerNorm (Shen et al. 2020): divides by a running second moment, also in training, and subtracts no mean."""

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
        """Scale each group of features to a root mean square of 1 (the paper's layer-scale step)."""
        grouped = rows.to(self.weight.dtype).unflatten(-1, (self.groups, -1))
        return (grouped * (grouped.square().mean(-1, keepdim=True) + self.eps).rsqrt()).flatten(-2)

    def normalize(self, rows: Tensor, update_statistics: bool) -> Tensor:
        """Scale each group of features, and then divide by the running root mean square."""
        rows = self.scale_groups(rows)
        scaled = _PowerStep.apply(rows, self) if update_statistics else rows * (self.running_power + self.eps).rsqrt()
        return torch.addcmul(self.bias, scaled, self.weight)


class _PowerStep(torch.autograd.Function):
    """PowerNorm's training step.

    No gradient flows through the running moment, so the backward pass approximates that term with a running estimate.
    """

    @staticmethod
    def forward(context: Any, rows: Tensor, norm: PowerNorm) -> Tensor:
        """Scale the rows by the running second moment (the batch's own during warm-up), and update it."""
        power = rows.square().mean(0)
        scaled = rows * (torch.where(norm.steps < norm.warmup, power, norm.running_power) + norm.eps).rsqrt()
        norm.running_power.lerp_(power, 1 - _DECAY)
        norm.steps.add_(1)
        context.save_for_backward(scaled, power)
        context.norm = norm
        return scaled

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        """Return PowerNorm's approximate gradient, and update its running correction term."""
        (scaled, power), norm = context.saved_tensors, context.norm
        gradient = torch.addcmul(gradients[0], scaled, norm.running_gradient, value=_DECAY - 1)
        change = (gradient * scaled).mean(0)
        norm.running_gradient.add_(change.nan_to_num(0, 0, 0))  # in float16 a gradient may overflow
        return gradient * (power + norm.eps).rsqrt(), None


class SeparateNorm(nn.Module):
    """SepNorm: normalizes each example's first (or last) token with `private`, and the others with `tokens`."""

    def __init__(self, private: LayerNorm | PooledNorm, tokens: LayerNorm | PooledNorm, last: bool) -> None:
        super().__init__()
        self.private, self.tokens, self.last = private, tokens, last

    def forward(self, states: Tensor, layout: Layout | None = None) -> Tensor:
        """Apply the private norm to each example's summary token, and the other norm to the remaining tokens."""
        rows, (private, others) = states.flatten(0, 1), (layout or Layout(states)).split(self.last)
        normalized = self.tokens.normalize_rows(rows, others)
        separate = self.private.normalize_rows(rows.index_select(0, private), None)
        return normalized.index_copy_(0, private, separate.to(normalized.dtype)).view(states.shape)


def make_norm(variant: Variant, width: int, heads: int, warmup: int, eps: float = 1e-5) -> nn.Module:
    """Build the norm for a variant. No random numbers are drawn.

    `heads` and `warmup` apply only to PowerNorm, and `eps` only to layer norm.
    """

    def build(kind: str) -> LayerNorm | PooledNorm:
        if kind == "ln":
            return LayerNorm(width, eps)
        return BatchNorm(width) if kind == "bn" else PowerNorm(width, heads, warmup)

    if variant.private:
        return SeparateNorm(build(variant.private), build(variant.tokens), variant.last)
    return build(variant.tokens)
