"""Summarise each head's attention weights during a forward pass, without ever holding them whole."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from repana._utils.errors import not_finite
from repana.extraction.batching import Examples
from repana.extraction.hooks import input_states
from repana.extraction.network import Network
from repana.extraction.reruns.attention_calls import AttentionInterceptor

MEASURES = ("first_token", "entropy", "distance", "previous_token", "induction")
_WEIGHTS_AT_ONCE = 1 << 21
_MASKED = -1e8  # a score below this, or below half the lowest number of its type, comes from a mask


def summarise(weights: Tensor, allowed: Tensor, first_query: int, lengths: Tensor, period: int) -> Tensor:
    """Sum each measure over some consecutive queries.

    Args:
        weights: (batch, heads, queries, keys) attention weights.
        allowed: Which keys each query may attend to, in a shape that broadcasts to that of the weights.
        first_query: The position of the first query.
        lengths: The number of tokens in each example. The rest is padding.
        period: The length of the sequence that each example ends with twice, or 0 if there is none.

    Returns:
        (batch, heads, measures, 3): the sum for the weights, the sum for uniform weights, and the number of queries.
    """
    keys = torch.arange(weights.shape[-1], device=weights.device)
    queries, ends = keys[first_query : first_query + weights.shape[2]], lengths.to(keys.device)[:, None]
    is_query = queries < ends
    counted = torch.stack([is_query] * 3 + [is_query & (queries > 0), is_query & (queries >= ends - period)], dim=1)
    allowed = allowed & (keys < ends)[:, None, None]
    distances = (queries[:, None] - keys).abs()

    def sums(shares: Tensor) -> Tensor:
        def back_by(steps: int) -> Tensor:
            return shares[..., queries - first_query, (queries - steps).clamp(0, len(keys) - 1)]

        entropy, distance = torch.special.entr(shares).sum(-1), (shares * distances).sum(-1)
        values = torch.stack([shares[..., 0], entropy, distance, back_by(1), back_by(period - 1)], dim=2)
        return torch.where(counted[:, None], values, 0).sum(-1)

    parts = sums(weights.float()), sums(allowed / allowed.sum(-1, keepdim=True)), counted.sum(-1)[:, None]
    return torch.stack(torch.broadcast_tensors(*parts), dim=-1).cpu().double()


def attention_sums(
    network: Network, index: int, examples: Sequence[Examples], chosen: np.ndarray, layers: Sequence[int], period: int
) -> dict[int, np.ndarray]:
    """Run the chosen examples, and return the results of `summarise` for each of the blocks `layers` of one stack."""
    stack = network.stacks[index]

    def run_batch(indices: np.ndarray) -> dict[int, Tensor]:
        observer = _Observer(torch.from_numpy(examples[index].lengths[chosen[indices]]), stack.causal, period)

        def before_block(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            observer.length = stack.batch_first(observer.layer, input_states(args, kwargs)).shape[1]
            observer.layer += 1
            observer.applied = observer.layer not in layers

        with ExitStack() as hooks, observer:
            for block in dict.fromkeys(stack.blocks):
                hooks.enter_context(block.register_forward_pre_hook(before_block, with_kwargs=True))
            batch = [inputs.take(chosen[indices]) for inputs in examples]
            network.run(batch, {stack.name: [max(layers)]}, lambda *_: None)
        return observer.sums

    batches, results = zip(*network.in_batches(run_batch, examples, chosen), strict=True)
    order = np.concatenate(batches).argsort()
    found = [layer for layer in layers if all(layer in result for result in results)]
    sums = {layer: torch.cat([result[layer] for result in results]).numpy()[order] for layer in found}
    for layer in found:
        if not np.isfinite(sums[layer]).all():
            raise not_finite(network.name, f"the attention of block {layer}")
    return sums


class _Observer(AttentionInterceptor):
    """Summarises the attention of one batch, and changes nothing. A hook moves it from block to block."""

    def __init__(self, lengths: Tensor, causal: bool, period: int) -> None:
        super().__init__(len(lengths), 0)
        self._lengths, self._causal, self._period = lengths, causal, period
        self.layer, self.applied = 0, True
        self.sums: dict[int, Tensor] = defaultdict(lambda: torch.zeros((), dtype=torch.float64))

    def fused(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Compute the weights that the fused kernel never forms, a few queries at a time."""
        mask, scale = options.get("attn_mask"), options.get("scale") or query.shape[-1] ** -0.5
        keys = key.float().repeat_interleave(query.shape[1] // key.shape[1], dim=1).mT
        for rows in self._query_chunks(query.shape[1]):
            scores, allowed = (query[:, :, rows].float() * scale) @ keys, self._visible(rows, query.device)
            if mask is not None:
                own = mask.expand(*mask.shape[:-2], self.length, self.length)[..., rows, :]
                allowed = allowed & (own if own.dtype == torch.bool else _is_unmasked(own))
                scores = scores if own.dtype == torch.bool else scores.add_(own)
            self._add(scores.masked_fill_(~allowed, -torch.inf).softmax(-1), allowed, rows)
        return functional.scaled_dot_product_attention(query, key, value, **options)

    def multi_head(self, *args: Any, **options: Any) -> Any:
        """Ask torch for each head's weights."""
        with_weights: dict[str, Any] = options | {"need_weights": True, "average_attn_weights": False}
        weights = functional.multi_head_attention_forward(*args, **with_weights)[1]
        assert weights is not None
        mask = options.get("attn_mask")
        if mask is not None:
            mask = ~mask if mask.dtype == torch.bool else _is_unmasked(mask)
            mask = mask if mask.ndim == 2 else mask.unflatten(0, (self.batch, -1))
        self._add_whole(weights, mask)
        return functional.multi_head_attention_forward(*args, **options)

    def softmax(self, scores: Tensor, normalise: Callable[[Tensor], Tensor]) -> Tensor:
        """Read the weights that the model forms itself."""
        weights = normalise(scores)
        self._add_whole(weights, _is_unmasked(scores))
        return weights

    def _add_whole(self, weights: Tensor, allowed: Tensor | None) -> None:
        """Summarise the weights of all queries. Keys that are not tokens are left out."""
        for rows in self._query_chunks(weights.shape[1]):
            visible = self._visible(rows, weights.device)
            own = visible if allowed is None else visible & allowed[..., rows, : self.length]
            self._add(weights[..., rows, : self.length], own, rows)

    def _add(self, weights: Tensor, allowed: Tensor, rows: slice) -> None:
        """Add the sums for some queries to those of the current block."""
        self.sums[self.layer] = self.sums[self.layer] + summarise(
            weights, allowed, rows.start, self._lengths, self._period
        )

    def _query_chunks(self, heads: int) -> list[slice]:
        """Split the queries so that the weights of one chunk are small."""
        step = max(1, _WEIGHTS_AT_ONCE // (self.batch * heads * self.length))
        return [slice(start, start + step) for start in range(0, self.length, step)]

    def _visible(self, rows: slice, device: torch.device) -> Tensor:
        """Return which keys some queries see without any mask: all of them, or in a causal stack the earlier ones."""
        positions = torch.arange(self.length, device=device)
        return (positions <= positions[rows, None]) | (not self._causal)


def _is_unmasked(scores: Tensor) -> Tensor:
    """Return which scores, or entries of an additive mask, leave their key visible."""
    return scores > max(_MASKED, torch.finfo(scores.dtype).min / 2)
