"""Hiding one token from the other tokens' attention, in one block, whatever the model's family.

Families build their masks in many ways, but all end in one of three torch functions. The token is hidden there.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax)


class Hiding(TorchFunctionMode):
    """Alters the first attention that it meets, and no other: a second one in a block is cross-attention."""

    def __init__(self, hidden: Tensor, length: int) -> None:
        """`hidden` is one position for each example, or -1. It still sees itself, so no row of attention is empty."""
        super().__init__()
        places = torch.arange(length, device=hidden.device)
        is_hidden = places == hidden[:, None]
        self._blocked = is_hidden[:, None, :] & ~is_hidden[:, :, None]  # (batch, query, key)
        self.applied = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if not self.applied:
            if func is functional.scaled_dot_product_attention and self._fits(args[0]):
                mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
                kwargs.update(zip(("dropout_p", "is_causal"), args[4:], strict=False))
                args = args[:3]
                self._add_mask(kwargs, mask, self._blocked[:, None], args[0].dtype, true_blocks=False)
            elif func is functional.multi_head_attention_forward:
                blocked = self._blocked.repeat_interleave(args[4], dim=0)
                self._add_mask(kwargs, kwargs.get("attn_mask"), blocked, args[0].dtype, true_blocks=True)
            elif func in _SOFTMAXES and self._fits(args[0]) and args[0].shape[-1] == self._blocked.shape[-1]:
                scores = args[0].masked_fill(self._blocked[:, None], torch.finfo(args[0].dtype).min)
                args, self.applied = (scores, *args[1:]), True
        return func(*args, **kwargs)

    def _fits(self, tensor: Tensor) -> bool:
        return tensor.ndim == 4 and (len(tensor), tensor.shape[2]) == self._blocked.shape[:2]

    def _add_mask(
        self, kwargs: dict[str, Any], mask: Tensor | None, blocked: Tensor, dtype: torch.dtype, true_blocks: bool
    ) -> None:
        # Given a mask, attention no longer applies causality by itself.
        if kwargs.pop("is_causal", False):
            blocked = blocked | torch.ones_like(self._blocked[0]).triu(1)
        if mask is not None and mask.dtype == torch.bool:
            blocked, mask = blocked | (mask if true_blocks else ~mask), None
        bias = torch.zeros((), dtype=dtype, device=blocked.device) if mask is None else mask
        kwargs["attn_mask"], self.applied = torch.where(blocked, torch.finfo(dtype).min, bias), True
