"""The layers of a Transformer block.

All norms are built by `build_norm` and all projections by `build_linear`, so that the configuration can swap them.
"""

from typing import cast

import torch
from torch import Tensor, nn
from transformers import Cache

from repana.models.config import ReferenceConfig
from repana.models.norms.layers import Layout, make_norm
from repana.models.positions import rotate
from repana.models.quantization.dense import build_linear
from repana.models.quantization.rounding import quantize
from repana.specs.norm_variants import Variant
from repana.specs.quantization_config import INPUT_STAGE

MASKED_SCORE = -1e4  # low enough to vanish in a softmax, but several can be summed in float16
_VALUE_BOUND = 3.0  # fixed, because a maximum over positions would leak future tokens and padding


def build_norm(config: ReferenceConfig, variant: Variant) -> nn.Module:
    """Build a norm of the given variant for the model's width."""
    return make_norm(variant, config.hidden_size, config.num_attention_heads, config.norm_warmup)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """Compute scaled dot-product attention. On a CPU, use float32, which is faster there than bfloat16.

    `bias` is added to the attention scores.
    """
    if queries.is_cpu and torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return _attend(queries.float(), keys.float(), values.float(), bias.float())
    # A bias that is the same for all keys has no effect, and CUDA's fused kernels reject its stride of 0.
    return nn.functional.scaled_dot_product_attention(queries, keys, values, bias if bias.shape[-1] > 1 else None)


class _Sublayer(nn.Module):
    """Base class for sublayers made of named projections, each optionally followed by a layer norm."""

    def add_projection(self, name: str, layer: nn.Module, with_norm: bool) -> None:
        """Register `layer` as `name`, and if `with_norm` is set, a layer norm as `name_norm`."""
        self.add_module(name, layer)
        if with_norm:
            self.add_module(f"{name}_norm", nn.LayerNorm(cast(int, layer.out_features)))

    def apply_norm(self, name: str, states: Tensor) -> Tensor:
        """Apply the layer norm that follows the projection `name`, if it has one."""
        norm = self._modules.get(f"{name}_norm")
        return states if norm is None else norm(states)

    def project(self, name: str, states: Tensor) -> Tensor:
        """Apply the projection `name` and then its layer norm, if it has one."""
        return self.apply_norm(name, getattr(self, name)(states))


class Attention(_Sublayer):
    """Multi-head self-attention or cross-attention, with optional quantization."""

    def __init__(self, config: ReferenceConfig, index: int) -> None:
        super().__init__()
        width, self.heads, self.index = config.hidden_size, config.num_attention_heads, index
        self._config, self._scheme = config, config.scheme
        for name in ("query", "key", "value", "output"):
            site = name if name == "output" else "qkv"
            self.add_projection(name, build_linear(config, site, width, width), self._scheme.has_norm(site))

    def forward(self, states: Tensor, bias: Tensor, cache: Cache | None, memory: Tensor | None = None) -> Tensor:
        """Attend to `memory` (the encoder's output), or to `states` if it is None.

        `bias` is added to the attention scores, and includes the padding and causal masks.
        """
        past = 0 if cache is None else cache.get_seq_length(self.index)
        start = past if memory is None and self._config.positions == "rotary" else None
        if memory is not None and cache is not None and past:
            keys, values = cache.layers[self.index].keys, cache.layers[self.index].values
        else:
            source = states if memory is None else memory
            keys = self._project_to_heads("key", source, "qk", start)
            values = self._project_to_heads("value", source, "pv")
            if cache is not None:
                keys, values = cache.update(keys, values, self.index)
        queries = self._project_to_heads("query", states, "qk", start)
        attend = self._attend_in_binary if self._binarizes("pv") else _attend
        mixed = attend(queries, keys, values, bias.to(queries.dtype)).transpose(1, 2).flatten(2)
        return self.project("output", mixed) + mixed if self._scheme.shortcut else self.project("output", mixed)

    def _binarizes(self, product: str) -> bool:
        """Return whether the inputs of `product` ("qk" or "pv") are binarized in the current stage."""
        return product in self._scheme.inputs and self._config.stage >= INPUT_STAGE

    def _project_to_heads(self, name: str, states: Tensor, product: str, start: int | None = None) -> Tensor:
        """Project to (batch, heads, length, head size), and binarize if `product` requires it.

        With `start`, the position of the first state, the result gets rotary positions.
        """
        heads = self.project(name, states).unflatten(2, (self.heads, -1)).transpose(1, 2)
        if start is not None:
            heads = rotate(heads, start)
        bound = _VALUE_BOUND if product == "pv" else self._scheme.bound
        return quantize(heads, 1, bound) if self._binarizes(product) else heads

    def _attend_in_binary(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        """Compute attention with binarized attention weights.

        Softmax weights are never negative, so uniform attention is subtracted first to give them both signs.
        """
        weights = (queries @ keys.mT * queries.shape[-1] ** -0.5 + bias).softmax(-1)
        visible = (bias > MASKED_SCORE / 2).expand(weights.shape)
        uniform = 1 / visible.sum(-1, keepdim=True).clamp(min=1) if self._scheme.centres_attention else 0
        return (quantize((weights - uniform) * visible) * visible).to(values.dtype) @ values


class FeedForward(_Sublayer):
    """The position-wise feed-forward sublayer: two projections with a ReLU between them."""

    def __init__(self, config: ReferenceConfig) -> None:
        super().__init__()
        width, inner, scheme = config.hidden_size, config.intermediate_size, config.scheme
        self.add_projection("expand", build_linear(config, "ffn", width, inner), scheme.extra_norms)
        self.add_projection("contract", build_linear(config, "ffn", inner, width), scheme.has_norm("ffn"))

    def forward(self, states: Tensor) -> Tensor:
        """Expand the states, apply the ReLU, and project them back to the model's width."""
        return self.project("contract", self.apply_norm("expand", self.get_submodule("expand")(states).relu()))


class Residual(nn.Module):
    """Wraps a sublayer with dropout, a residual connection, and a pre-norm or post-norm."""

    def __init__(self, config: ReferenceConfig, sublayer: nn.Module, variant: Variant) -> None:
        super().__init__()
        self.sublayer, self.norm, self.dropout = sublayer, build_norm(config, variant), nn.Dropout(config.dropout)
        self.pre_norm = config.pre_norm

    def forward(self, states: Tensor, layout: Layout, *context: Tensor | Cache | None) -> Tensor:
        """Add the sublayer's output to `states`, normalizing before or after. `context` is passed to the sublayer."""
        if self.pre_norm:
            return states + self.dropout(self.sublayer(self.norm(states, layout), *context))
        return self.norm(states + self.dropout(self.sublayer(states, *context)), layout)


class Block(nn.Module):
    """One Transformer block: self-attention, cross-attention (in a decoder), and feed-forward."""

    def __init__(self, config: ReferenceConfig, index: int, has_cross_attention: bool, variant: Variant) -> None:
        super().__init__()
        first_variant = variant.before_attention() if config.pre_norm and not index else variant
        self.attention = Residual(config, Attention(config, index), first_variant)
        self.cross_attention = Residual(config, Attention(config, index), variant) if has_cross_attention else None
        self.feed_forward = Residual(config, FeedForward(config), variant)

    def forward(
        self,
        states: Tensor,
        layout: Layout,
        bias: Tensor,
        memory: Tensor | None,
        memory_bias: Tensor | None,
        cache: Cache | None,
    ) -> Tensor:
        """Apply self-attention, cross-attention to `memory` if the block has it, and the feed-forward layer.

        `states` and the result are (batch, length, width). `layout` tells the norms which tokens are padding.
        `bias` and `memory_bias` are added to the self-attention and cross-attention scores, and include the masks.
        """
        states = self.attention(states, layout, bias, getattr(cache, "self_attention_cache", cache))
        if self.cross_attention is not None:
            cached = getattr(cache, "cross_attention_cache", None)
            states = self.cross_attention(states, layout, memory_bias, cached, memory)
        return self.feed_forward(states, layout)
