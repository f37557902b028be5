"""Run some of a store's sentences through the loaded model again, with a token replaced or hidden."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError, not_finite, option
from repana.checkpoints.structure import Stack, config_of
from repana.corpus.sentence import Corpus
from repana.extraction.batching import Examples
from repana.extraction.hooks import states_in
from repana.extraction.network import Network, pad
from repana.extraction.reruns.attention_knockout import AttentionKnockout
from repana.extraction.reruns.head import Head
from repana.measures.arrays import all_finite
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
    load_head: Callable[[], Head]
    capture_column: Callable[[str], Store]
    """Captures the pooled states of another text column. That store's `sentence` column gives the original row."""
    capture_corpus: Callable[[Corpus], Store]
    """Captures the first stack's token states on another corpus."""
    encoder: Any
    site: str = BLOCK
    """The kind of site at which `with_tokens` reads states."""

    @property
    def stack(self) -> Stack:
        """The stack that is being replayed."""
        return self.network.stacks[self.index]

    def with_all_streams(self) -> "Replay":
        """Return a replay whose states can be given to the head. It differs only with several residual streams."""
        return replace(self, network=self.network.with_all_streams())

    def with_tokens(self, rows: np.ndarray, ids: np.ndarray | int, layers: Sequence[Layer]) -> dict[Layer, Tensor]:
        """Replace the tokens at all `rows` with `ids`, and return each layer's (rows, width) states there."""
        original, stack = self.examples[self.index], self.stack
        altered = replace(original, ids=original.ids.copy())
        altered.ids[rows] = ids
        inputs = [altered if examples is original else examples for examples in self.examples]
        result_row = np.full(len(original.ids), -1)
        result_row[rows] = np.arange(len(rows))
        known = {site: site for site in self.network.sites()[stack.name]}  # These have their widths.
        sites = [known[Site(layer, self.site)] for layer in layers]
        states = {site.layer: torch.empty(len(rows), site.width) for site in sites}
        sentences = np.unique(original.example_of(rows))
        for batch, batch_states in self.network.states(inputs, sentences, {stack.name: sites}):
            targets = torch.from_numpy(result_row[original.rows(sentences[batch])])
            for site in sites:
                states[site.layer][targets[targets >= 0]] = batch_states[stack.name, site][targets >= 0]
        return states

    @cached_property
    def attention_layers(self) -> list[int]:
        """The blocks, numbered from 1, in which a token can be hidden from attention. One trial pass finds them."""
        sentence = np.abs(self.examples[self.index].lengths - _TRIAL_LENGTH).argmin(keepdims=True)
        return list(self._run_with_knockout(sentence, np.array([-1]), range(1, self.stack.depth + 1)))

    def explain_missing_attention(self, layers: Sequence[int]) -> RepanaError:
        """Build the error that says why no token can be hidden in the given blocks."""
        if self.attention_layers:
            return RepanaError(
                f"{_name_blocks(layers)} no attention between tokens.",
                hint=f"Add one of {', '.join(map(str, self.attention_layers))} to {option('layers')}.",
            )
        configs = (config_of(module) for block in self.stack.blocks for module in block.modules())
        kernel = next((config._attn_implementation for config in configs if config is not None), None)
        if kernel not in (None, "eager", "sdpa"):
            return RepanaError(
                f"The model computes attention with {kernel}, in which no token can be hidden.",
                hint="Load it with attn_implementation='sdpa' or 'eager'.",
            )
        return RepanaError(
            f"{_name_blocks(layers)} no attention as a softmax over all pairs of tokens, and neither does any other "
            "part of the stack, so no token can be hidden. State-space, recurrent and convolutional models have none."
        )

    def with_hidden(
        self, rows: np.ndarray, layers: Sequence[int]
    ) -> tuple[np.ndarray, dict[int, tuple[Tensor, Tensor]]]:
        """Run each block normally, and again with the tokens at `rows` hidden from the rest of their sentences.

        Only that one block is run again, on the input that it normally receives.

        Args:
            rows: The tokens to hide. No two may be in the same sentence.
            layers: The blocks to test, from among `attention_layers`.

        Returns:
            All rows of those sentences, and for each block their normal and their altered (rows, width) states.
        """
        examples = self.examples[self.index]
        sentences = examples.example_of(rows)
        positions = rows - examples.starts[sentences]
        all_rows, parts = [], defaultdict(list)

        def run_batch(batch: np.ndarray) -> dict[int, Tensor]:
            return self._run_with_knockout(sentences[batch], positions[batch], layers)

        for batch, pairs in self.network.in_batches(run_batch, self.examples, sentences):
            if missing := [layer for layer in layers if layer not in pairs]:
                raise self.explain_missing_attention(missing)
            all_rows.append(examples.rows(sentences[batch]))
            for layer, pair in pairs.items():
                parts[layer].append(pair)
        joined = {layer: torch.cat(pairs_of_layer, dim=1) for layer, pairs_of_layer in parts.items()}
        return np.concatenate(all_rows), {layer: (pair[0], pair[1]) for layer, pair in joined.items()}

    def _run_with_knockout(
        self, sentences: np.ndarray, positions: np.ndarray, layers: Sequence[int]
    ) -> dict[int, Tensor]:
        """Return one batch's (2, tokens, width) normal and altered states, for each of `layers` that has attention."""
        stack = self.stack
        batch = [examples.take(sentences) for examples in self.examples]
        is_token = pad(batch[self.index], torch.device("cpu"))[1]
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
                unpadded = [states[:, : is_token.shape[1]][is_token] for states in (normal, altered)]
                pairs[layer] = torch.stack(unpadded).float().cpu()
                if not all_finite(pairs[layer]):
                    raise not_finite(self.network.name, f"block {layer}, with a token hidden,")

        with ExitStack() as hooks:
            for block in dict.fromkeys(stack.blocks):
                hooks.enter_context(block.register_forward_pre_hook(save_inputs, with_kwargs=True))
                hooks.enter_context(block.register_forward_hook(run_again))
            self.network.run(batch, {stack.name: [max(layers)]}, lambda *_: None)
        return pairs


def _name_blocks(layers: Sequence[int]) -> str:
    """Return "Block 1 computes" or "Blocks 1, 2 compute"."""
    return f"Block {layers[0]} computes" if len(layers) == 1 else f"Blocks {', '.join(map(str, layers))} compute"
