"""The parts of a block. Every norm comes from `norm` and every projection from `dense`."""

from typing import cast

import torch
from torch import Tensor, nn
from transformers import Cache

from repana.models.config import ReferenceConfig
from repana.models.norms.layers import Layout, make_norm
from repana.models.quantization.dense import dense
from repana.models.quantization.rounding import quantize
from repana.specs.norm_variants import Variant
from repana.specs.quantization_config import INPUT_STAGE

HIDDEN = -1e4  # a score that no softmax notices, and that half precision can add up
_VALUE_BOUND = 3.0  # fixed, since the largest over the keys would tell of the future and of padding


def norm(config: ReferenceConfig, variant: Variant) -> nn.Module:
    return make_norm(variant, config.hidden_size, config.num_attention_heads, config.norm_warmup)


def _attend(*parts: Tensor) -> Tensor:
    """Queries, keys, values and bias. A CPU attends twice as fast in float32 as in bfloat16."""
    if parts[0].is_cpu and torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return _attend(*(part.float() for part in parts))
    queries, keys, values, bias = parts
    return nn.functional.scaled_dot_product_attention(queries, keys, values, bias)


class _Sublayer(nn.Module):
    """Projections by name, any of which may have a layer norm after it."""

    def add_projection(self, name: str, layer: nn.Module, normed: bool) -> None:
        self.add_module(name, layer)
        if normed:
            self.add_module(f"{name}_norm", nn.LayerNorm(cast(int, layer.out_features)))

    def normed(self, name: str, states: Tensor) -> Tensor:
        after = self._modules.get(f"{name}_norm")
        return states if after is None else after(states)

    def project(self, name: str, states: Tensor) -> Tensor:
        return self.normed(name, getattr(self, name)(states))


class Attention(_Sublayer):
    def __init__(self, config: ReferenceConfig, index: int) -> None:
        super().__init__()
        width, self.heads, self.index = config.hidden_size, config.num_attention_heads, index
        self._config, self._scheme = config, config.scheme
        for name in ("query", "key", "value", "output"):
            site = name if name == "output" else "qkv"
            self.add_projection(name, dense(config, site, width, width), self._scheme.has_norm(site))

    def forward(self, states: Tensor, bias: Tensor, cache: Cache | None, memory: Tensor | None = None) -> Tensor:
        """Attends to `memory`, or else to the states themselves. `bias` is added to the scores, and holds all masks."""
        if memory is not None and cache is not None and cache.get_seq_length(self.index):
            keys, values = cache.layers[self.index].keys, cache.layers[self.index].values
        else:
            seen = states if memory is None else memory
            keys, values = self._heads("key", seen, "qk"), self._heads("value", seen, "pv")
            if cache is not None:
                keys, values = cache.update(keys, values, self.index)
        queries = self._heads("query", states, "qk")
        attend = self._attend_in_binary if self._rounds("pv") else _attend
        mixed = attend(queries, keys, values, bias.to(queries.dtype)).transpose(1, 2).flatten(2)
        return self.project("output", mixed) + mixed if self._scheme.shortcut else self.project("output", mixed)

    def _rounds(self, product: str) -> bool:
        return product in self._scheme.inputs and self._config.stage >= INPUT_STAGE

    def _heads(self, name: str, states: Tensor, product: str) -> Tensor:
        heads = self.project(name, states).unflatten(2, (self.heads, -1)).transpose(1, 2)
        bound = _VALUE_BOUND if product == "pv" else self._scheme.bound
        return quantize(heads, 1, bound) if self._rounds(product) else heads

    def _attend_in_binary(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        """Weights are never negative, so they have signs only against an even share."""
        weights = (queries @ keys.mT * queries.shape[-1] ** -0.5 + bias).softmax(-1)
        visible = (bias > HIDDEN / 2).expand(weights.shape)
        even = 1 / visible.sum(-1, keepdim=True).clamp(min=1) if self._scheme.centres_attention else 0
        return (quantize((weights - even) * visible) * visible).to(values.dtype) @ values


class FeedForward(_Sublayer):
    def __init__(self, config: ReferenceConfig) -> None:
        super().__init__()
        width, inner, scheme = config.hidden_size, config.intermediate_size, config.scheme
        self.add_projection("expand", dense(config, "ffn", width, inner), scheme.extra_norms)
        self.add_projection("contract", dense(config, "ffn", inner, width), scheme.has_norm("ffn"))

    def forward(self, states: Tensor) -> Tensor:
        return self.project("contract", self.normed("expand", self.get_submodule("expand")(states).relu()))


class Residual(nn.Module):
    """A sublayer with its shortcut, and its norm before or after."""

    def __init__(self, config: ReferenceConfig, sublayer: nn.Module, variant: Variant) -> None:
        super().__init__()
        self.sublayer, self.norm, self.dropout = sublayer, norm(config, variant), nn.Dropout(config.dropout)
        self.pre_norm = config.pre_norm

    def forward(self, states: Tensor, layout: Layout, *context: Tensor | Cache | None) -> Tensor:
        if self.pre_norm:
            return states + self.dropout(self.sublayer(self.norm(states, layout), *context))
        return self.norm(states + self.dropout(self.sublayer(states, *context)), layout)


class Block(nn.Module):
    def __init__(self, config: ReferenceConfig, index: int, crosses: bool, variant: Variant) -> None:
        super().__init__()
        first = variant.before_attention() if config.pre_norm and not index else variant
        self.attention = Residual(config, Attention(config, index), first)
        self.cross_attention = Residual(config, Attention(config, index), variant) if crosses else None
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
        states = self.attention(states, layout, bias, getattr(cache, "self_attention_cache", cache))
        if self.cross_attention is not None:
            cached = getattr(cache, "cross_attention_cache", None)
            states = self.cross_attention(states, layout, memory_bias, cached, memory)
        return self.feed_forward(states, layout)
