"""Running some of a store's sentences through the live model again, with something altered."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError, not_finite
from repana.corpus.sentence import Corpus
from repana.extraction.batching import Examples
from repana.extraction.hooks import states_in
from repana.extraction.network import Network, pad
from repana.extraction.reruns.attention_knockout import Hiding
from repana.extraction.reruns.head import Head
from repana.measures.arrays import all_finite
from repana.store.reader import Store
from repana.store.sites import Layer


@dataclass(frozen=True)
class Replay:
    """A row is a row of the token table of the stack at `index`."""

    network: Network
    examples: Sequence[Examples]
    index: int
    mask_id: int | None
    """The mask token, if this stack is a masked language model."""
    load_head: Callable[[], Head]
    capture_column: Callable[[str], Store]
    """Gives the pooled states of another column of the sentence table. Its own column `sentence` is the row there."""
    capture_corpus: Callable[[Corpus], Store]
    """Gives the first stack's token states on another corpus."""
    encoder: Any

    def with_tokens(self, rows: np.ndarray, ids: np.ndarray | int, layers: Sequence[Layer]) -> dict[Layer, Tensor]:
        """The states of `rows` when all of them hold `ids` in place of their own tokens."""
        own, stack = self.examples[self.index], self.network.stacks[self.index]
        altered = replace(own, ids=own.ids.copy())
        altered.ids[rows] = ids
        examples = [altered if one is own else one for one in self.examples]
        place = np.full(len(own.ids), -1)
        place[rows] = np.arange(len(rows))
        states = {layer: torch.empty(len(rows), stack.width) for layer in layers}
        sentences = np.unique(own.example_of(rows))
        for batch, found in self.network.states(examples, sentences, {stack.name: layers}):
            places = torch.from_numpy(place[own.rows(sentences[batch])])
            for layer in layers:
                states[layer][places[places >= 0]] = found[stack.name, layer][places >= 0]
        return states

    def with_hidden(
        self, rows: np.ndarray, layers: Sequence[int]
    ) -> tuple[np.ndarray, dict[int, tuple[Tensor, Tensor]]]:
        """Runs each block as usual, and again with each of `rows` hidden from the rest of its own sentence.

        Returns all rows of those sentences, and their states in each layer both ways. No two rows may share a
        sentence. Only the one block is run again, from the input that it usually gets.
        """
        own = self.examples[self.index]
        sentences = own.example_of(rows)
        order, parts = [], defaultdict(list)

        def hide(batch: np.ndarray) -> dict[int, Tensor]:
            return self._hide(sentences[batch], rows[batch] - own.starts[sentences[batch]], layers)

        for batch, found in self.network.in_batches(hide, self.examples, sentences):
            order.append(own.rows(sentences[batch]))
            for layer, pair in found.items():
                parts[layer].append(pair)
        both = {layer: torch.cat(pairs, dim=1) for layer, pairs in parts.items()}
        return np.concatenate(order), {layer: (pair[0], pair[1]) for layer, pair in both.items()}

    def _hide(self, sentences: np.ndarray, positions: np.ndarray, layers: Sequence[int]) -> dict[int, Tensor]:
        stack = self.network.stacks[self.index]
        batch = [one.take(sentences) for one in self.examples]
        real = pad(batch[self.index], torch.device("cpu"))[1]
        pairs: dict[int, Tensor] = {}
        given: tuple[tuple[Any, ...], dict[str, Any]] = (), {}
        calls = 0

        def before(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            nonlocal calls, given
            calls += 1
            # A copy, since a block may work in place.
            given = tuple(arg.clone() if isinstance(arg, Tensor) else arg for arg in args), kwargs

        def after(block: nn.Module, _: tuple[Any, ...], output: Any) -> None:
            if calls not in layers:
                return
            usual = stack.batch_first(calls, states_in([output]))
            with Hiding(torch.from_numpy(positions).to(usual.device), usual.shape[1]) as hiding:
                altered = stack.batch_first(calls, states_in([block.forward(*given[0], **given[1])]))
            if not hiding.applied:
                raise RepanaError(
                    f"Block {calls} computes no attention through torch's softmax or scaled dot product. "
                    "If the model has attention, load it with attn_implementation='sdpa' or 'eager'."
                )
            pairs[calls] = torch.stack([one[:, : real.shape[1]][real] for one in (usual, altered)]).float().cpu()
            if not all_finite(pairs[calls]):
                raise not_finite(self.network.name, f"block {calls}, with a token hidden,")

        with ExitStack() as hooks:
            for block in dict.fromkeys(stack.blocks):
                hooks.enter_context(block.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(block.register_forward_hook(after))
            self.network.run(batch, {stack.name: [max(layers)]}, lambda *_: None)
        return pairs
