"""A live model's states and losses on token ids that belong to no store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana._utils.progress import progress
from repana.checkpoints.checkpoint import Checkpoint, CheckpointSource, load_checkpoint
from repana.extraction.batching import Examples, windows
from repana.extraction.devices import evaluating, pick_device
from repana.extraction.inspection import inspect, refuse_unloaded_weights
from repana.extraction.network import Network
from repana.extraction.reruns.head import LOGITS, Head, NoHead
from repana.extraction.tokenization.encoder import Encoder
from repana.store.sites import FINAL, Layer


@dataclass(frozen=True)
class Reader:
    checkpoint: Checkpoint
    network: Network
    encoder: Encoder

    @property
    def causal(self) -> bool:
        return self.network.stacks[0].causal

    @property
    def mask_id(self) -> int | None:
        return None if self.causal else self.checkpoint.tokenizer.mask_token_id

    @cached_property
    def head(self) -> Head:
        try:
            return Head.of(self.checkpoint, self.network, 0, self.mask_id is not None)
        except NoHead as reason:
            raise RepanaError(f"{self.checkpoint.name}: {reason} Choose a causal or masked language model.") from None

    def states(self, examples: Sequence[np.ndarray], layer: Layer, title: str) -> Iterator[tuple[int, Tensor]]:
        """Each example's number and its (tokens, width) states, longest first."""
        if not len(examples):
            return
        stack, own = self.network.stacks[0], Examples.joined(examples)
        layer = stack.depth if layer == FINAL and stack.output is None else layer
        with progress(title, len(own.ids)) as advance:
            for batch, found in self.network.states([own], np.arange(len(examples)), {stack.name: [layer]}):
                states = found[stack.name, layer]
                advance(len(states))
                yield from zip(batch, states.split(own.lengths[batch].tolist()), strict=True)

    def losses(
        self, examples: Sequence[np.ndarray], places: Sequence[np.ndarray], labels: Sequence[np.ndarray], title: str
    ) -> np.ndarray:
        """Each example's summed loss for its `labels`, as predicted from the states at its `places`."""
        head, totals = self.head, np.zeros(len(examples))
        step = max(1, LOGITS // len(self.checkpoint.tokenizer))
        chosen = ((n, states[places[n]]) for n, states in self.states(examples, self.network.stacks[0].depth, title))
        for window in windows(chosen):
            numbers, parts = zip(*window, strict=True)
            truth = torch.from_numpy(np.concatenate([labels[number] for number in numbers])).long()
            losses = [
                torch.nn.functional.cross_entropy(head(states).cpu(), wanted, reduction="none")
                for states, wanted in zip(torch.cat(parts).split(step), truth.split(step), strict=True)
            ]
            np.add.at(totals, np.repeat(numbers, [len(part) for part in parts]), torch.cat(losses).numpy())
        return totals

    def sentence_states(self, texts: Sequence[str]) -> Tensor:
        """The mean of each text's final states, or 0 for a text without tokens."""
        ids = [
            np.array([token.id for token in one.tokens])
            for part in windows(texts)
            for one in self.encoder.sources(part)
        ]
        filled, means = np.flatnonzero([len(one) for one in ids]), torch.zeros(len(ids), self.network.stacks[0].width)
        for number, states in self.states([ids[row] for row in filled], FINAL, f"Embedding by {self.checkpoint.label}"):
            means[filled[number]] = states.mean(0)
        return means


@contextmanager
def reader_of(
    source: CheckpointSource, device: str = "auto", trust_remote_code: bool = False, allow_pickle: bool = False
) -> Iterator[Reader]:
    checkpoint = load_checkpoint(source, trust_remote_code=trust_remote_code, allow_pickle=allow_pickle)
    if not checkpoint.modality.has_language_head:
        raise RepanaError(f"{checkpoint.name}: reads {checkpoint.modality.name}, not text. Choose a language model.")
    with evaluating(checkpoint.model, pick_device(device)):
        network = inspect(checkpoint, None, with_targets=False)
        refuse_unloaded_weights(checkpoint, network)
        yield Reader(checkpoint, network, Encoder.of(checkpoint))
