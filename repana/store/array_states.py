"""Check arrays of states from other tools, and reshape them to one row for each token."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.measures.arrays import as_matrix
from repana.store.sites import FINAL, Layer


def named_layers(layers: Any) -> dict[Layer, Any]:
    """Return the user's list or mapping of arrays as a mapping in the order of the layers."""
    if isinstance(layers, str) or not isinstance(layers, Iterable):
        raise RepanaError(f"layers is a {type(layers).__name__}.", "Pass a list with an array for each layer.")
    named = dict(layers.items() if isinstance(layers, Mapping) else enumerate(layers))
    for name in named:
        if name != FINAL and not (isinstance(name, Integral) and 0 <= int(name) < 10_000):
            raise RepanaError(f"layers: the key {name!r} is not a layer.", "Use numbers from 0, and 'final'.")
    numbers = sorted(int(name) for name in named if name != FINAL)
    if not numbers:
        raise RepanaError("layers: holds no numbered layer.", "Pass a list with an array for each layer.")
    order: list[Any] = [*numbers, FINAL] if FINAL in named else numbers
    return {name: named[name] for name in order}


def token_rows(states: Any, name: str, lengths: np.ndarray, mask: Tensor | None) -> Tensor:
    """Return one layer's states with shape (tokens, width).

    Args:
        states: An array of that shape, a padded array of shape (sentences, length, width), or one array per sentence.
        name: The layer's name, for error messages.
        lengths: The number of tokens in each sentence.
        mask: For a padded array, which positions hold real tokens.
    """
    try:
        is_listed = isinstance(states, list | tuple)
        parts = [_cpu_tensor(part) for part in states] if is_listed else [_cpu_tensor(states)]
        if is_listed and parts[0].ndim > 1:
            parts = [part[0] if part.ndim == 3 and len(part) == 1 else part for part in parts]
            if [len(part) for part in parts] != lengths.tolist():
                raise RepanaError(f"{name}: its arrays are not as long as the sentences.", "Give each token one row.")
        rows = torch.cat([torch.atleast_2d(part) for part in parts]) if is_listed else parts[0]
    except (TypeError, RuntimeError, IndexError, ValueError) as error:
        if isinstance(error, RepanaError):
            raise
        raise RepanaError(f"{name}: is not an array of numbers of one width.", "Pass (tokens, width) states.") from None
    if rows.ndim == 3:
        if mask is not None and mask.shape == rows.shape[:2]:
            rows = rows[mask]
        elif mask is None and len(rows) == len(lengths) and (lengths == rows.shape[1]).all():
            rows = rows.flatten(0, 1)
        else:
            raise RepanaError(
                f"{name}: has shape {tuple(rows.shape)}, for {len(lengths):,} sentences of up to {lengths.max()} "
                "tokens.",
                "If it is padded, pass the (sentences, length) attention mask as mask=.",
            )
    if rows.ndim != 2 or len(rows) != lengths.sum():
        raise RepanaError(
            f"{name}: has shape {tuple(rows.shape)}, and there are {lengths.sum():,} tokens.", "Give each a row."
        )
    return as_matrix(rows if rows.dtype.itemsize <= 4 else rows.float(), name)


def _cpu_tensor(array: Any) -> Tensor:
    """Convert an array to a tensor on the CPU, without copying it where possible."""
    if isinstance(array, Tensor):
        return array.detach().cpu()
    return torch.from_numpy(np.require(array, requirements=("C", "W")))
