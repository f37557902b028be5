"""Word features from a frozen encoder, as input to the supertagger."""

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
    """Represents each word by the hidden states of its subwords at some layers of a frozen encoder."""

    checkpoint: Checkpoint
    network: Network
    layers: list[int]

    @classmethod
    def load(cls, name: str, device: torch.device, layers: list[int] | None = None) -> "WordEncoder":
        """Load an encoder.

        By default, use the layers at one third and two thirds of its depth, which are rich in syntax.
        """
        checkpoint = load_checkpoint(name)
        checkpoint.model.to(device)
        with evaluating(checkpoint.model, None):
            network = inspect(checkpoint, None, with_targets=False)
        depth = network.stacks[0].depth
        return cls(checkpoint, network, layers or sorted({round(depth / 3), round(2 * depth / 3)}))

    @torch.no_grad()
    def encode(self, sentences: Sequence[Sentence]) -> Tensor:
        """Return (words, layers * width) features: the mean over each word's subwords, or zeros if it has none."""
        stack = self.network.stacks[0]
        encoded = [
            result.tokens for result in Encoder.of(self.checkpoint).sources([sentence.text for sentence in sentences])
        ]
        word_of_token, word_count = [], 0
        for sentence, tokens in zip(sentences, encoded, strict=True):
            word_indices = np.array(
                align(sentence.text, sentence.words or (), [(token.start, token.end) for token in tokens])
            )
            word_of_token.append(np.where(word_indices == NO_WORD, -1, word_indices + word_count))
            word_count += len(sentence.words or ())
        examples = Examples.joined([np.array([token.id for token in tokens]) for tokens in encoded])
        non_empty = np.flatnonzero(examples.lengths)
        sums = torch.zeros(len(self.layers), word_count + 1, stack.width)  # the last row is for tokens outside words
        for batch, states in self.network.states([examples], non_empty, {stack.name: self.layers}):
            targets = torch.from_numpy(np.concatenate([word_of_token[index] for index in non_empty[batch]])) % (
                word_count + 1
            )
            for layer_sums, layer in zip(sums, self.layers, strict=True):
                layer_sums.index_add_(0, targets, states[stack.name, layer])
        counts = np.bincount(np.concatenate(word_of_token).astype(int) % (word_count + 1), minlength=word_count + 1)
        return torch.cat(list(sums), dim=1)[:word_count] / torch.from_numpy(counts[:word_count]).clamp(min=1)[:, None]
