"""Compute a language model's states and losses on token ids, without a store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana._utils.progress import progress, say
from repana.checkpoints.checkpoint import Checkpoint, CheckpointSource, load_checkpoint
from repana.extraction.batching import Examples, windows
from repana.extraction.devices import evaluating, pick_device
from repana.extraction.inspection import inspect, refuse_unloaded_weights
from repana.extraction.network import Network
from repana.extraction.reruns.head import LOGITS, Head, NoHead
from repana.extraction.tokenization.encoder import Encoder
from repana.store.sites import FINAL, Layer


@dataclass(frozen=True)
class TextModel:
    """A loaded language model with one stack, ready to read token ids."""

    checkpoint: Checkpoint
    network: Network
    encoder: Encoder

    @property
    def causal(self) -> bool:
        """Whether each token sees only earlier ones."""
        return self.network.stacks[0].causal

    @property
    def mask_id(self) -> int | None:
        """The mask token, if this is a masked language model."""
        return None if self.causal else self.checkpoint.tokenizer.mask_token_id

    @cached_property
    def head(self) -> Head:
        """The language head, which is loaded on first use."""
        try:
            return Head.of(self.checkpoint, self.network, 0, self.mask_id is not None)
        except NoHead as reason:
            raise RepanaError(
                f"{self.checkpoint.name}: {reason}", "Choose a causal or masked language model."
            ) from None

    def states(self, examples: Sequence[np.ndarray], layer: Layer, title: str) -> Iterator[tuple[int, Tensor]]:
        """Yield each example's index and (tokens, width) states, longest first, under a progress bar named `title`."""
        if not len(examples):
            return
        stack, joined = self.network.stacks[0], Examples.joined(examples)
        layer = stack.depth if layer == FINAL and stack.output is None else layer
        with progress(title, len(joined.ids)) as advance:
            for batch, by_layer in self.network.states([joined], np.arange(len(examples)), {stack.name: [layer]}):
                states = by_layer[stack.name, layer]
                advance(len(states))
                yield from zip(batch, states.split(joined.lengths[batch].tolist()), strict=True)

    def losses(
        self, examples: Sequence[np.ndarray], positions: Sequence[np.ndarray], labels: Sequence[np.ndarray], title: str
    ) -> np.ndarray:
        """Return each example's summed cross-entropy for its `labels`, as predicted at its `positions`."""
        head, totals = self.head, np.zeros(len(examples))
        step = max(1, LOGITS // len(self.checkpoint.tokenizer))
        text_model = replace(self, network=self.network.with_all_streams())
        last_states = text_model.states(examples, self.network.stacks[0].depth, title)
        for window in windows((index, states[positions[index]]) for index, states in last_states):
            indices, parts = zip(*window, strict=True)
            targets = torch.from_numpy(np.concatenate([labels[index] for index in indices])).long()
            losses = [
                torch.nn.functional.cross_entropy(head(states).cpu(), target, reduction="none")
                for states, target in zip(torch.cat(parts).split(step), targets.split(step), strict=True)
            ]
            np.add.at(totals, np.repeat(indices, [len(part) for part in parts]), torch.cat(losses).numpy())
        return totals

    def sentence_states(self, texts: Sequence[str]) -> Tensor:
        """Return the mean of each text's final states, of shape (texts, width). A text without tokens gets zeros."""
        ids = [
            np.array([token.id for token in encoded.tokens])
            for window in windows(texts)
            for encoded in self.encoder.sources(window)
        ]
        nonempty = np.flatnonzero([len(example) for example in ids])
        means = torch.zeros(len(ids), self.network.stacks[0].width)
        title = f"Embedding with {self.checkpoint.label}"
        for index, states in self.states([ids[row] for row in nonempty], FINAL, title):
            means[nonempty[index]] = states.mean(0)
        return means


@contextmanager
def open_text_model(
    source: CheckpointSource, device: str = "auto", trust_remote_code: bool = False, allow_pickle: bool = False
) -> Iterator[TextModel]:
    """Load and inspect a language model, and keep it in evaluation mode on `device` inside the block."""
    checkpoint = load_checkpoint(source, trust_remote_code=trust_remote_code, allow_pickle=allow_pickle)
    if not checkpoint.modality.has_language_head:
        raise RepanaError(f"{checkpoint.name}: reads {checkpoint.modality.name}, not text.", "Choose a language model.")
    for note in checkpoint.notes:
        say(f"{checkpoint.label}: {note}")
    with evaluating(checkpoint.model, pick_device(device)):
        network = inspect(checkpoint, None, with_targets=False)
        refuse_unloaded_weights(checkpoint, network)
        yield TextModel(checkpoint, network, Encoder.of(checkpoint))
