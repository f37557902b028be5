"""Pool the token states of each sentence into one state."""

from collections.abc import Iterable

import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.options import MODEL_POOLING, POOLINGS

_CHOICES = (*POOLINGS, MODEL_POOLING)


def parse_poolings(choice: str | Iterable[str] | None) -> list[str]:
    """Return the poolings in a list or comma-separated string, in their standard order."""
    names = [name.strip() for name in (choice.split(",") if isinstance(choice, str) else choice or [])]
    for name in names:
        if name not in _CHOICES:
            raise RepanaError(f"There is no pooling {name!r}.", hint=f"Choose from: {', '.join(_CHOICES)}.")
    return [name for name in _CHOICES if name in names]


def pool(states: Tensor, lengths: Tensor, how: str, counted: Tensor | None = None) -> Tensor:
    """Reduce the (tokens, width) states of consecutive sentences to (sentences, width).

    Args:
        states: The token states.
        lengths: The number of tokens in each sentence.
        how: "mean", "cls" (the first token) or "last".
        counted: A mask of the tokens that take part. By default all do, including special tokens, as in
            sentence-transformers.
    """
    if counted is not None:
        states, lengths = states[counted], torch.segment_reduce(counted.double(), "sum", lengths=lengths).long()
    if how == "mean":
        return torch.segment_reduce(states, "mean", lengths=lengths)
    ends = lengths.cumsum(0)
    return states[ends - 1 if how == "last" else ends - lengths]
