"""Hide one token from the attention of all other tokens."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from repana._utils.errors import not_finite
from repana.extraction.hooks import states_in
from repana.extraction.network import Batch, Network, pad
from repana.extraction.reruns.attention_calls import AttentionInterceptor
from repana.measures.arrays import all_finite

_EXTRA_DIMENSIONS = 8  # fused CUDA kernels need a multiple of 8
_LARGE = 1e15  # its square still fits in float32, in which the kernels add up


def states_with_knockout(
    network: Network, index: int, batch: Batch, positions: np.ndarray, layers: Sequence[int], kept: np.ndarray | slice
) -> dict[int, Tensor]:
    """Run a batch, and run each of `layers` a second time with one position of each example hidden.

    Returns:
        For each block that has attention, the (2, tokens, width) normal and altered states of the `kept` tokens.
    """
    stack, is_token = network.stacks[index], pad(batch[index], torch.device("cpu"))[1]
    examples, columns = is_token.nonzero()[kept].T
    pairs: dict[int, Tensor] = {}
    block_args: tuple[Any, ...] = ()
    block_kwargs: dict[str, Any] = {}
    layer = 0

    def save_inputs(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal layer, block_args, block_kwargs
        layer += 1
        # The states are copied, since a block may change them in place.
        block_args = tuple(arg.clone() if isinstance(arg, Tensor) else arg for arg in args)
        block_kwargs = {name: value.clone() if name == "hidden_states" else value for name, value in kwargs.items()}

    def run_again(block: nn.Module, _: tuple[Any, ...], output: Any) -> None:
        if layer not in layers:
            return
        normal = stack.batch_first(layer, states_in([output]))
        with AttentionKnockout(torch.from_numpy(positions).to(normal.device), normal.shape[1]) as knockout:
            altered = stack.batch_first(layer, states_in([block.forward(*block_args, **block_kwargs)]))
        if knockout.applied:
            pairs[layer] = torch.stack([normal[examples, columns], altered[examples, columns]]).float().cpu()
            if len(examples) and not all_finite(pairs[layer]):
                raise not_finite(network.name, f"block {layer}, with a token hidden,")

    with ExitStack() as hooks:
        for block in dict.fromkeys(stack.blocks):
            hooks.enter_context(block.register_forward_pre_hook(save_inputs, with_kwargs=True))
            hooks.enter_context(block.register_forward_hook(run_again))
        network.run(batch, {stack.name: [max(layers)]}, lambda *_: None)
    return pairs


class AttentionKnockout(AttentionInterceptor):
    """A context that hides one token per example. That token still attends to itself, so no row of weights is empty.

    Args:
        hidden: The position to hide in each example, or -1 for none. Shape (batch,).
        length: The padded length of the examples.
    """

    def __init__(self, hidden: Tensor, length: int) -> None:
        super().__init__(len(hidden), length)
        self._is_hidden = torch.arange(length, device=hidden.device) == hidden[:, None]

    def fused(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Hide the token without a mask, whose size would be the square of the length.

        Queries and keys get an extra dimension, whose product is hugely negative for the hidden key and 0 otherwise.
        """
        large, is_hidden = min(_LARGE, torch.finfo(query.dtype).max), self._is_hidden.to(query.device)[:, None]
        options["scale"] = options.get("scale") or query.shape[-1] ** -0.5
        query, key, padded = (functional.pad(part, (0, _EXTRA_DIMENSIONS)) for part in (query, key, value))
        query[..., -1], key[..., -1] = -large * ~is_hidden, large * is_hidden
        output = functional.scaled_dot_product_attention(query, key, padded, **options)
        return output[..., : value.shape[-1]].contiguous()

    def multi_head(self, *args: Any, **options: Any) -> Any:
        """Add the hidden token to the call's own mask."""
        query, heads, mask = args[0], args[4], options.get("attn_mask")
        blocked = self._blocked(query.device).repeat_interleave(heads, dim=0)
        if options.pop("is_causal", False):  # torch does not accept both this flag and a mask
            blocked = blocked | torch.ones_like(blocked[0]).triu(1)
        if mask is not None and mask.dtype == torch.bool:
            blocked, mask = blocked | mask, None
        bias = query.new_zeros(()) if mask is None else mask
        options["attn_mask"] = torch.where(blocked, torch.finfo(query.dtype).min, bias)
        return functional.multi_head_attention_forward(*args, **options)

    def softmax(self, scores: Tensor, normalise: Callable[[Tensor], Tensor]) -> Tensor:
        """Give the hidden token the lowest possible score."""
        blocked = functional.pad(self._blocked(scores.device)[:, None], (0, scores.shape[-1] - self.length))
        return normalise(scores.masked_fill(blocked, torch.finfo(scores.dtype).min))

    def _blocked(self, device: torch.device) -> Tensor:
        """Return which (batch, query, key) pairs must not attend."""
        is_hidden = self._is_hidden.to(device)
        return is_hidden[:, None, :] & ~is_hidden[:, :, None]
