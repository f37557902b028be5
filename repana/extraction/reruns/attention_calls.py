"""Intercept a block's self-attention, in a model of any family.

Families build their attention in many ways, but all of them end in torch's softmax, scaled dot-product attention or
multi-head attention.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax)
_FUSED_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


class AttentionInterceptor(TorchFunctionMode):
    """A context that hands the first attention computed inside it to one of three methods.

    Later calls are left alone, since a block's second attention is cross-attention.

    Args:
        batch: The number of examples.
        length: Their padded length.

    Attributes:
        applied: Whether an attention over the examples' tokens was found.
    """

    def __init__(self, batch: int, length: int) -> None:
        super().__init__()
        self.batch, self.length, self.applied = batch, length, False

    def fused(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Stand in for scaled dot-product attention."""
        raise NotImplementedError

    def multi_head(self, *args: Any, **options: Any) -> Any:
        """Stand in for torch's multi-head attention."""
        raise NotImplementedError

    def softmax(self, scores: Tensor, normalise: Callable[[Tensor], Tensor]) -> Tensor:
        """Stand in for `normalise(scores)`, on (batch, heads, queries, keys) scores.

        There may be one key more than queries. As in gpt-oss, it is a learned attention sink and not a token.
        """
        raise NotImplementedError

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.applied or not args:
            return func(*args, **kwargs)
        if func is functional.scaled_dot_product_attention and all(map(self._has_row_per_token, args[:2])):
            self.applied = True
            return self.fused(**dict(zip(_FUSED_ARGUMENTS, args, strict=False)), **kwargs)
        if func is functional.multi_head_attention_forward:
            self.applied = True
            return self.multi_head(*args, **kwargs)
        if func in _SOFTMAXES and (scores := self._by_head(args[0])) is not None:
            self.applied, shape = True, args[0].shape
            weights = self.softmax(scores, lambda given: func(given.reshape(shape), *args[1:], **kwargs).view_as(given))
            return weights.reshape(shape)
        return func(*args, **kwargs)

    def _by_head(self, scores: Tensor) -> Tensor | None:
        """Return attention scores with an axis for the heads, or None if they are the input of another softmax."""
        heads, remainder = divmod(len(scores), self.batch)
        if scores.ndim == 3 and heads > 1 and not remainder:  # families ported from fairseq merge the first two axes
            scores = scores.unflatten(0, (self.batch, heads))
        return scores if self._has_row_per_token(scores) and scores.shape[-1] - self.length in (0, 1) else None

    def _has_row_per_token(self, tensor: Tensor) -> bool:
        """Return whether a tensor has the shape (batch, heads, length, anything)."""
        return tensor.ndim == 4 and (len(tensor), tensor.shape[2]) == (self.batch, self.length)
