"""Hide one token from the attention of all other tokens, in a model of any family.

Families build their attention masks in many ways, but all of them end in torch's softmax, scaled dot-product attention
or multi-head attention. The token is hidden by intercepting those functions.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax)


class AttentionKnockout(TorchFunctionMode):
    """A context that hides one token per example in the first attention computed inside it.

    Later calls are left alone, since a block's second attention is cross-attention. The hidden token still attends to
    itself, so no row of attention weights is empty.

    Args:
        hidden: The position to hide in each example, or -1 for none. Shape (batch,).
        length: The padded length of the examples.

    Attributes:
        applied: Whether an attention over the examples' tokens was found.
    """

    def __init__(self, hidden: Tensor, length: int) -> None:
        super().__init__()
        is_hidden = torch.arange(length, device=hidden.device) == hidden[:, None]
        self._blocked = is_hidden[:, None, :] & ~is_hidden[:, :, None]  # (batch, query, key)
        self._length = length
        self.applied = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if self.applied or not args:
            return func(*args, **kwargs)
        if func is functional.scaled_dot_product_attention and all(map(self._has_row_per_token, args[:2])):
            mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
            kwargs.update(zip(("dropout_p", "is_causal"), args[4:], strict=False))
            args = args[:3]
            self._add_mask(kwargs, mask, self._blocked[:, None], args[0], true_blocks=False)
        elif func is functional.multi_head_attention_forward:
            blocked = self._blocked.repeat_interleave(args[4], dim=0)
            self._add_mask(kwargs, kwargs.get("attn_mask"), blocked, args[0], true_blocks=True)
        elif func in _SOFTMAXES and self._has_row_per_token(args[0]) and args[0].shape[-1] - self._length in (0, 1):
            # The extra column, as in gpt-oss, is a learned attention sink and not a token.
            scores = args[0]
            blocked = functional.pad(self._blocked[:, None], (0, scores.shape[-1] - self._length)).to(scores.device)
            args = (scores.masked_fill(blocked, torch.finfo(scores.dtype).min), *args[1:])
            self.applied = True
        elif func in _SOFTMAXES and self._has_heads_in_batch(args[0]):
            scores = args[0]
            blocked = self._blocked.repeat_interleave(len(scores) // len(self._blocked), dim=0).to(scores.device)
            args = (scores.masked_fill(blocked, torch.finfo(scores.dtype).min), *args[1:])
            self.applied = True
        return func(*args, **kwargs)

    def _has_heads_in_batch(self, scores: Tensor) -> bool:
        """Return whether scores have the shape (batch * heads, length, length), as in families ported from fairseq."""
        heads, remainder = divmod(len(scores), len(self._blocked))
        return scores.shape[1:] == self._blocked.shape[1:] and heads > 1 and not remainder

    def _has_row_per_token(self, tensor: Tensor) -> bool:
        """Return whether a tensor has the shape (batch, heads, length, anything)."""
        return tensor.ndim == 4 and (len(tensor), tensor.shape[2]) == self._blocked.shape[:2]

    def _add_mask(
        self, kwargs: dict[str, Any], mask: Tensor | None, blocked: Tensor, query: Tensor, true_blocks: bool
    ) -> None:
        """Combine the call's own `mask` with `blocked`, and store the result in `kwargs` as an additive mask.

        `true_blocks` gives the meaning of a boolean mask, which differs between torch's two attention functions.
        """
        if kwargs.pop("is_causal", False):  # torch does not accept both this flag and a mask
            blocked = blocked | torch.ones_like(self._blocked[0]).triu(1)
        blocked = blocked.to(query.device)
        if mask is not None and mask.dtype == torch.bool:
            blocked, mask = blocked | (mask if true_blocks else ~mask), None
        bias = query.new_zeros(()) if mask is None else mask
        kwargs["attn_mask"] = torch.where(blocked, torch.finfo(query.dtype).min, bias)
        self.applied = True
