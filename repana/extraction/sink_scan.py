"""Find the attention sinks of a thin store by running the model, before the rows to keep are chosen."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from repana._utils.progress import progress
from repana.extraction.batching import Examples
from repana.extraction.network import Network
from repana.store.layout import SINKS_FILE
from repana.store.reader import Store
from repana.store.sinks import find_sinks, row_norms, save_sinks
from repana.store.sites import Layer


def ensure_sinks(store: Store, network: Network, examples: Sequence[Examples]) -> None:
    """Save each stack's sink rows in a store that has its tables, unless they are there already."""
    if (store.path / SINKS_FILE).exists():
        return
    stacks = enumerate(map(store.stack, store.stacks))
    found = {
        stack.name: find_sinks(stack.tokens, stack.layers, partial(_norms, network, examples, index))
        for index, stack in stacks
    }
    save_sinks(store.path, found)


def _norms(
    network: Network, examples: Sequence[Examples], index: int, rows: np.ndarray, layers: Sequence[Layer]
) -> np.ndarray:
    """Run the examples that hold some rows of the stack at `index`, and return the (layers, rows) norms."""
    name, inputs = network.stacks[index].name, examples[index]
    chosen, norms = np.unique(inputs.example_of(rows)), np.zeros((len(layers), len(rows)))
    with progress("Looking for attention sinks", len(chosen)) as advance:
        for batch, states in network.states(examples, chosen, {name: layers}):
            batch_rows = inputs.rows(chosen[batch])
            columns = np.searchsorted(rows, batch_rows).clip(max=len(rows) - 1)
            is_wanted = rows[columns] == batch_rows
            norms[:, columns[is_wanted]] = [row_norms(states[name, layer])[is_wanted] for layer in layers]
            advance(len(batch))
    return norms
