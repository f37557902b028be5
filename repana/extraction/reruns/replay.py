"""Run some of a store's sentences through the loaded model again, with a token or a part of the model changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError, option
from repana.checkpoints.structure import Stack, config_of
from repana.corpus.sentence import Corpus
from repana.extraction.batching import Examples, FeaturizedExamples
from repana.extraction.network import Network
from repana.extraction.reruns.attention_knockout import states_with_knockout
from repana.extraction.reruns.attention_summary import attention_sums
from repana.extraction.reruns.head import Head
from repana.extraction.reruns.removal import Removal, allows_shortcut, states_without
from repana.store.reader import Store
from repana.store.sites import BLOCK, Layer, Site

_TRIAL_LENGTH = 16


@dataclass(frozen=True)
class Replay:
    """The loaded model and the inputs behind one stack of a store. A "row" is a row of that stack's token table."""

    network: Network
    examples: Sequence[Examples]
    """The inputs of each of the network's stacks."""
    index: int
    """The position of the stack in the network."""
    mask_id: int | None
    """The mask token, if this stack is a masked language model."""
    head_on: Callable[[torch.device | None], Head]
    """Returns the language head on a device, or with None, beside the model."""
    capture_column: Callable[[str], Store]
    """Captures the pooled states of another text column. That store's `sentence` column gives the original row."""
    capture_corpus: Callable[[Corpus], Store]
    """Captures the first stack's token states on another corpus."""
    encoder: Any
    find_sublayers: Callable[[], Network]
    """Returns the network with its attention and MLP sites, or raises an error if its blocks cannot be taken apart."""
    site: str = BLOCK
    """The kind of site at which `with_tokens` reads states."""
    head_device: torch.device | None = None

    def load_head(self) -> Head:
        """Return the language head, or raise `NoHead`."""
        return self.head_on(self.head_device)

    @property
    def stack(self) -> Stack:
        """The stack that is being replayed."""
        return self.network.stacks[self.index]

    def with_all_streams(self) -> "Replay":
        """Return a replay whose states can be given to the head. It differs only with several residual streams."""
        return replace(self, network=self.network.with_all_streams())

    def with_tokens(self, rows: np.ndarray, ids: np.ndarray | int, layers: Sequence[Layer]) -> dict[Layer, Tensor]:
        """Replace the tokens at all `rows` with `ids`, and return each layer's (rows, width) states there."""
        original, stack, inputs = self.examples[self.index], self.stack, self._inputs_with(rows, ids)
        result_row = self._index_in(rows)
        known = {site: site for site in self.sites}  # These have their widths.
        sites = [known[Site(layer, self.site)] for layer in layers]
        states = {site.layer: torch.empty(len(rows), site.width) for site in sites}
        sentences = np.unique(original.example_of(rows))
        for batch, batch_states in self.network.states(inputs, sentences, {stack.name: sites}):
            targets = torch.from_numpy(result_row[original.rows(sentences[batch])])
            for site in sites:
                states[site.layer][targets[targets >= 0]] = batch_states[stack.name, site][targets >= 0]
        return states

    def with_sublayers(self) -> "Replay":
        """Return a replay that can also remove attention and MLP sublayers, as far as the blocks have them."""
        return replace(self, network=replace(self.network, taps=self.find_sublayers().taps))

    @property
    def sites(self) -> list[Site]:
        """The sites that can be read or removed."""
        return self.network.sites()[self.stack.name]

    def without(self, removals: Sequence[Removal], rows: np.ndarray, ids: np.ndarray | int, layer: Layer) -> Tensor:
        """Run the model once for each removal, with the tokens at `rows` replaced by `ids`.

        Passes that differ from the first one only in higher blocks are cheaper.

        Returns:
            The (removals, rows, width) states at those rows of a layer.
        """
        inputs, result_row = self._inputs_with(rows, ids), self._index_in(rows)
        own = inputs[self.index]
        sentences = own.example_of(rows)
        if self.stack.causal and not isinstance(own, FeaturizedExamples):  # later tokens cannot matter
            lengths = np.zeros_like(own.lengths)
            np.maximum.at(lengths, sentences, rows - own.starts[sentences] + 1)
            inputs[self.index] = own = replace(own, lengths=lengths)
        sentences, states = np.unique(sentences), torch.empty(len(removals), len(rows), self.stack.width)

        def run_batch(indices: np.ndarray) -> None:
            batch, targets = (
                [part.take(sentences[indices]) for part in inputs],
                result_row[own.rows(sentences[indices])],
            )
            passes = states_without(self.network, self.index, batch, removals, layer, self._allows_shortcut)
            for result, batch_states in zip(states, passes, strict=True):
                result[targets[targets >= 0]] = batch_states[targets >= 0]

        list(self.network.in_batches(run_batch, inputs, sentences))
        return states

    def attention_sums(
        self, sentences: np.ndarray, layers: Sequence[int], repeated: np.ndarray | None = None
    ) -> dict[int, np.ndarray]:
        """Return each block's (sentences, heads, measures, 3) sums, as `attention_summary.summarise` defines them.

        Args:
            sentences: The examples to run.
            layers: The blocks, from among `attention_layers`.
            repeated: (sentences, period) token ids. If given, each example's text is replaced by its row, twice.
        """
        if repeated is None:
            return attention_sums(self.network, self.index, self.examples, sentences, layers, 0)
        inputs = [Examples.joined(part.take(sentences)) for part in self.examples]
        opening = self.encoder.opening_ids(for_decoder=bool(self.index))
        inputs[self.index] = Examples.joined([np.concatenate([opening, ids, ids]) for ids in repeated])
        return attention_sums(self.network, self.index, inputs, np.arange(len(sentences)), layers, repeated.shape[1])

    def _inputs_with(self, rows: np.ndarray, ids: np.ndarray | int) -> list[Examples]:
        """Return the inputs of all stacks, with this stack's tokens at `rows` replaced by `ids`."""
        original = self.examples[self.index]
        altered = replace(original, ids=original.ids.copy())
        altered.ids[rows] = ids
        return [altered if examples is original else examples for examples in self.examples]

    def _index_in(self, rows: np.ndarray) -> np.ndarray:
        """Return, for every row of the token table, its index in `rows` or -1."""
        indices = np.full(len(self.examples[self.index].ids), -1)
        indices[rows] = np.arange(len(rows))
        return indices

    @property
    def _trial_sentence(self) -> np.ndarray:
        """One sentence of ordinary length, for trial passes."""
        return np.abs(self.examples[self.index].lengths - _TRIAL_LENGTH).argmin(keepdims=True)

    @cached_property
    def _allows_shortcut(self) -> bool:
        """Whether a pass may start from the saved output of a block."""
        return allows_shortcut(self.network, self.index, [part.take(self._trial_sentence) for part in self.examples])

    @cached_property
    def attention_layers(self) -> list[int]:
        """The blocks, numbered from 1, in which a token can be hidden from attention. One trial pass finds them."""
        blocks, no_tokens = range(1, self.stack.depth + 1), slice(0)
        return list(self._run_with_knockout(self._trial_sentence, np.array([-1]), blocks, no_tokens))

    def explain_missing_attention(self, layers: Sequence[int]) -> RepanaError:
        """Build the error that says why the attention of the given blocks cannot be reached."""
        if self.attention_layers:
            return RepanaError(
                f"{_name_blocks(layers)} no attention between tokens.",
                hint=f"Add one of {', '.join(map(str, self.attention_layers))} to {option('layers')}.",
            )
        configs = (config_of(module) for block in self.stack.blocks for module in block.modules())
        kernel = next((config._attn_implementation for config in configs if config is not None), None)
        if kernel not in (None, "eager", "sdpa"):
            return RepanaError(
                f"The model computes attention with {kernel}, whose weights cannot be read or changed.",
                hint="Load it with attn_implementation='sdpa' or 'eager'.",
            )
        return RepanaError(
            f"{_name_blocks(layers)} no attention as a softmax over all pairs of tokens, and neither does any other "
            "part of the stack. State-space, recurrent and convolutional models have none."
        )

    def with_hidden(self, hidden: np.ndarray, rows: np.ndarray, layers: Sequence[int]) -> dict[int, Tensor]:
        """Run each block normally, and again with some tokens hidden from the rest of their sentences.

        Only that one block is run again, on the input that it normally receives.

        Args:
            hidden: The rows to hide. No two may be in the same sentence.
            rows: The rows of those sentences whose states are wanted.
            layers: The blocks to test, from among `attention_layers`.

        Returns:
            For each block, the (2, rows, width) normal and altered states.
        """
        examples, result_row = self.examples[self.index], self._index_in(rows)
        sentences = examples.example_of(hidden)
        positions = hidden - examples.starts[sentences]
        states = {layer: torch.empty(2, len(rows), self.stack.width) for layer in layers}

        def run_batch(batch: np.ndarray) -> None:
            targets = result_row[examples.rows(sentences[batch])]
            pairs = self._run_with_knockout(sentences[batch], positions[batch], layers, targets >= 0)
            if missing := [layer for layer in layers if layer not in pairs]:
                raise self.explain_missing_attention(missing)
            for layer, pair in pairs.items():
                states[layer][:, targets[targets >= 0]] = pair

        list(self.network.in_batches(run_batch, self.examples, sentences))
        return states

    def _run_with_knockout(
        self, sentences: np.ndarray, positions: np.ndarray, layers: Sequence[int], kept: np.ndarray | slice
    ) -> dict[int, Tensor]:
        """Return the result of `states_with_knockout` for some sentences."""
        batch = [examples.take(sentences) for examples in self.examples]
        return states_with_knockout(self.network, self.index, batch, positions, layers, kept)


def _name_blocks(layers: Sequence[int]) -> str:
    """Return "Block 1 computes" or "Blocks 1, 2 compute"."""
    return f"Block {layers[0]} computes" if len(layers) == 1 else f"Blocks {', '.join(map(str, layers))} compute"
