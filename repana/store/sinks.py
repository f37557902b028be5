"""Find attention sinks: the few tokens whose states are so large that they would dominate most measures."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana.store.layout import SINKS_FILE
from repana.store.reader import StackStates, Store
from repana.store.shards import open_shard, write_shard
from repana.store.sites import Layer

NORM_RATIO = 5
"""A sink's norm is more than this many times its layer's median."""
_MIN_ENERGY_SHARE = 0.05  # of the squared norm. The tail of an ordinary distribution holds less.
_MAX_TOKEN_SHARE = 0.2  # of the later tokens. More are a second kind of token, such as speech beside silence.
_TRIAL_TOKENS = 20_000
_CHUNK_ROWS = 16_384

ReadNorms = Callable[[np.ndarray, Sequence[Layer]], np.ndarray]
"""A function from ascending token rows and layers to the (layers, rows) norms of their states."""


def find_sinks(tokens: pd.DataFrame, layers: Sequence[Layer], read_norms: ReadNorms) -> np.ndarray:
    """Return the row numbers of the tokens that are sinks in any of the layers. Special tokens are never counted.

    Evenly spaced sentences show which layers have sinks, and give their medians. Only those layers are read in full.
    """
    rows = np.flatnonzero(~tokens["special"].to_numpy())
    in_trial = tokens["sentence"].to_numpy()[rows] % (1 + len(rows) // _TRIAL_TOKENS) == 0
    if not in_trial.any() or not layers:
        return rows[:0]
    norms = read_norms(rows[in_trial], layers)
    # In very short texts, the first tokens could otherwise be the majority.
    is_later = tokens["position"].to_numpy()[rows[in_trial]] > 0
    typical = norms[:, is_later] if is_later.any() else norms
    limits = NORM_RATIO * np.median(typical, axis=1, keepdims=True)
    is_large = norms > limits
    has_sinks = (norms**2 * is_large).sum(1) > _MIN_ENERGY_SHARE * (norms**2).sum(1)
    has_sinks &= (limits[:, 0] > 0) & ((typical > limits).mean(1) <= _MAX_TOKEN_SHARE)
    is_sink = np.zeros(len(rows), dtype=bool)
    is_sink[in_trial] = is_large[has_sinks].any(0)
    if has_sinks.any() and not in_trial.all():
        others = read_norms(rows[~in_trial], [layer for layer, found in zip(layers, has_sinks, strict=True) if found])
        is_sink[~in_trial] = (others > limits[has_sinks]).any(0)
    return rows[is_sink]


def row_norms(states: Tensor) -> np.ndarray:
    """Return the norm of each row, in float64 so that its square cannot overflow."""
    return states.norm(dim=1, dtype=torch.float64).numpy()


def sinks_of(store: Store, stack: StackStates, layers: Sequence[Layer]) -> np.ndarray:
    """Return the row numbers of the tokens that are sinks in any of the layers. A thin store has them in a file."""
    if stack.poolings or lacks_sinks(store):
        return np.zeros(0, dtype=int)
    if store.manifest.get("thin") or not store.manifest["complete"]:
        with open_shard(store.path / SINKS_FILE) as file:
            return file.tensor(stack.name).numpy().copy()

    def read_norms(rows: np.ndarray, layers: Sequence[Layer]) -> np.ndarray:
        chunks = np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS)
        return np.array([np.concatenate([row_norms(stack.rows(layer, part)) for part in chunks]) for layer in layers])

    return find_sinks(stack.tokens, layers, read_norms)


def lacks_sinks(store: Store) -> bool:
    """Return whether this is a thin store of repana 0.1, whose rows were chosen with sinks and repeats among them."""
    return bool(store.manifest.get("thin")) and not (store.path / SINKS_FILE).exists()


def save_sinks(folder: Path, rows_by_stack: Mapping[str, np.ndarray]) -> None:
    """Save the sink rows of a thin store."""
    write_shard(folder / SINKS_FILE, {stack: torch.from_numpy(rows) for stack, rows in rows_by_stack.items()})
