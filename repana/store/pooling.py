"""One state for each sentence."""

from collections.abc import Iterable

import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.options import POOLINGS


def parse_poolings(choice: str | Iterable[str] | None) -> list[str]:
    names = [name.strip() for name in (choice.split(",") if isinstance(choice, str) else choice or [])]
    for name in names:
        if name not in POOLINGS:
            raise RepanaError(f"There is no pooling {name!r}. Choose from: {', '.join(POOLINGS)}.")
    return [name for name in POOLINGS if name in names]


def pool(states: Tensor, lengths: Tensor, how: str, counted: Tensor | None = None) -> Tensor:
    """From the (tokens, width) states of consecutive sentences to (sentences, width).

    Special tokens count, as they do in sentence-transformers, unless the mask `counted` leaves them out.
    """
    if counted is not None:
        states, lengths = states[counted], torch.segment_reduce(counted.double(), "sum", lengths=lengths).long()
    if how == "mean":
        return torch.segment_reduce(states, "mean", lengths=lengths)
    ends = lengths.cumsum(0)
    return states[ends - 1 if how == "last" else ends - lengths]
