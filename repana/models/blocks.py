"""The parts of a block. Every norm comes from `norm` and every projection from `dense`."""

from torch import Tensor, nn
from transformers import Cache

from repana.models.config import ReferenceConfig
from repana.models.norms import Layout, make_norm
from repana.variants import Variant


def norm(config: ReferenceConfig, variant: Variant) -> nn.Module:
    return make_norm(variant, config.hidden_size, config.num_attention_heads, config.norm_warmup)


def dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs)


class Attention(nn.Module):
    def __init__(self, config: ReferenceConfig, index: int) -> None:
        super().__init__()
        width, self.heads, self.index = config.hidden_size, config.num_attention_heads, index
        self.query, self.key, self.value, self.output = (dense(width, width) for _ in range(4))

    def forward(self, states: Tensor, bias: Tensor, cache: Cache | None, memory: Tensor | None = None) -> Tensor:
        """Attends to `memory`, or else to the states themselves. `bias` is added to the scores, and holds all masks."""
        if memory is not None and cache is not None and cache.get_seq_length(self.index):
            keys, values = cache.layers[self.index].keys, cache.layers[self.index].values
        else:
            seen = states if memory is None else memory
            keys, values = self._split(self.key(seen)), self._split(self.value(seen))
            if cache is not None:
                keys, values = cache.update(keys, values, self.index)
        queries = self._split(self.query(states))
        mixed = nn.functional.scaled_dot_product_attention(queries, keys, values, bias.to(queries.dtype))
        return self.output(mixed.transpose(1, 2).flatten(2))

    def _split(self, states: Tensor) -> Tensor:
        return states.unflatten(2, (self.heads, -1)).transpose(1, 2)


class FeedForward(nn.Module):
    def __init__(self, config: ReferenceConfig) -> None:
        super().__init__()
        self.expand = dense(config.hidden_size, config.intermediate_size)
        self.contract = dense(config.intermediate_size, config.hidden_size)

    def forward(self, states: Tensor) -> Tensor:
        return self.contract(self.expand(states).relu())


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
