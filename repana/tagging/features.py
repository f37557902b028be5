"""A frozen encoder's view of each word."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from repana.checkpoints.checkpoint import Checkpoint, load_checkpoint
from repana.corpus.alignment import NO_WORD, align
from repana.corpus.sentence import Sentence
from repana.extraction.batching import Examples
from repana.extraction.devices import evaluating
from repana.extraction.inspection import inspect
from repana.extraction.network import Network
from repana.extraction.tokenization.encoder import Encoder


@dataclass(frozen=True)
class WordEncoder:
    checkpoint: Checkpoint
    network: Network
    layers: list[int]

    @classmethod
    def load(cls, name: str, device: torch.device, layers: list[int] | None = None) -> "WordEncoder":
        """Unless told otherwise it reads two layers, a third and two thirds of the way up, where syntax is clearest."""
        checkpoint = load_checkpoint(name)
        checkpoint.model.to(device)
        with evaluating(checkpoint.model, None):
            network = inspect(checkpoint, None, with_targets=False)
        depth = network.stacks[0].depth
        return cls(checkpoint, network, layers or sorted({round(depth / 3), round(2 * depth / 3)}))

    @torch.no_grad()
    def encode(self, sentences: Sequence[Sentence]) -> Tensor:
        """(words, layers x width): the mean of each word's subwords, or zeros for a word that has none."""
        stack = self.network.stacks[0]
        encoded = [one.tokens for one in Encoder.of(self.checkpoint).sources([sentence.text for sentence in sentences])]
        owners, words = [], 0
        for sentence, tokens in zip(sentences, encoded, strict=True):
            own = np.array(align(sentence.text, sentence.words or (), [(token.start, token.end) for token in tokens]))
            owners.append(np.where(own == NO_WORD, -1, own + words))
            words += len(sentence.words or ())
        examples = Examples.joined([np.array([token.id for token in tokens]) for tokens in encoded])
        filled = np.flatnonzero(examples.lengths)
        sums = torch.zeros(len(self.layers), words + 1, stack.width)  # the last row collects what belongs to no word
        for batch, found in self.network.states([examples], filled, {stack.name: self.layers}):
            places = torch.from_numpy(np.concatenate([owners[index] for index in filled[batch]])) % (words + 1)
            for own, layer in zip(sums, self.layers, strict=True):
                own.index_add_(0, places, found[stack.name, layer])
        counts = np.bincount(np.concatenate(owners).astype(int) % (words + 1), minlength=words + 1)
        return torch.cat(list(sums), dim=1)[:words] / torch.from_numpy(counts[:words]).clamp(min=1)[:, None]
