"""Compute the pooling named `model`: a sentence-transformers model's own embedding, from the states of each layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from repana._utils.errors import RepanaError, first_line, option
from repana.checkpoints.checkpoint import Checkpoint
from repana.checkpoints.embedder import Embedder
from repana.checkpoints.structure import Stack, config_of
from repana.extraction.network import pad
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.featurizer import Featurizer
from repana.options import MODEL_POOLING, POOLINGS
from repana.store.manifest import EmbeddingEntry
from repana.store.sites import FINAL, Layer


@dataclass(frozen=True)
class ModelPooling:
    """An embedder, with what it needs to know about the inputs of one capture."""

    name: str
    embedder: Embedder
    prompt_tokens: int
    """How many leading tokens belong to the prompt, as the library counts them."""
    mixes_layers: bool
    """Whether the modules get the states of all layers, as WeightedLayerPooling needs."""
    is_chat: bool

    @classmethod
    def of(cls, checkpoint: Checkpoint, encoder: Encoder | Featurizer, is_chat: bool) -> "ModelPooling | None":
        """Return the pooling of a sentence-transformers model that reads text, and None for any other."""
        if checkpoint.embedder is None or isinstance(encoder, Featurizer):
            return None
        mixes_layers = bool(getattr(config_of(checkpoint.model), "output_hidden_states", False))
        return cls(checkpoint.name, checkpoint.embedder, encoder.count_prompt_tokens(), mixes_layers, is_chat)

    @property
    def is_stored(self) -> bool:
        """Whether all modules are loaded, so that the embedding can be computed."""
        return self.embedder.obstacle is None

    @property
    def identity(self) -> dict[str, Any]:
        """What the pooled states depend on besides the token states, for a store's identity."""
        return {"modules": self.embedder.sha256(), "prompt_tokens": self.prompt_tokens}

    @property
    def entry(self) -> EmbeddingEntry:
        """The description for a store's manifest."""
        plain = self.embedder.plain_pooling
        # The plain poolings leave a chat template's tokens out, and the library does not.
        is_plain = plain and self.embedder.only_pools and not self.is_chat
        default = MODEL_POOLING if self.is_stored and not is_plain else plain
        return {"steps": self.embedder.description, "stored": self.is_stored, "default_pooling": default}

    @property
    def notes(self) -> list[str]:
        """Notes that say what the model's embedding is, and what of it is not applied."""
        if not self.is_stored:
            return [f"The model's own sentence embedding is not computed, because {self.embedder.obstacle}."]
        notes = [f"The model's own sentence embedding ({self.embedder.description}) is the pooling {MODEL_POOLING!r}."]
        if ignored := self.embedder.settings.ignored:
            notes.append(f"These sentence-transformers settings are not applied: {', '.join(ignored)}.")
        return notes

    def counted_tokens(self, lengths: np.ndarray) -> Tensor | None:
        """Return which tokens of consecutive sentences take part in any pooling, or None if all do."""
        if self.embedder.pools_prompt or not self.prompt_tokens:
            return None
        # A short text can merge with the end of the prompt. Its last token still counts.
        return torch.cat([torch.arange(length) >= min(self.prompt_tokens, length - 1) for length in lengths])

    def layers_to_read(self, stack: Stack) -> list[Layer]:
        """Return the layers that `embed` needs besides the one that is pooled."""
        last = stack.depth if stack.output is None else FINAL
        return [*range(stack.depth), last] if self.mixes_layers else []

    def embed(self, stack: Stack, layer: Layer, states: Mapping[Layer, Tensor], ids: Sequence[np.ndarray]) -> Tensor:
        """Return one batch's (sentences, dimensions) embeddings, as if the model ended at `layer`.

        Args:
            stack: The model's first stack.
            layer: The layer to pool.
            states: The batch's (tokens, width) states in that layer and in `layers_to_read`.
            ids: The token ids of each sentence.
        """

        def padded(name: Layer) -> Tensor:
            return pad_sequence(list(states[name].split([len(sentence) for sentence in ids])), batch_first=True)

        input_ids, is_token = pad(ids, torch.device("cpu"))
        features: dict[str, Any] = {
            "input_ids": input_ids,
            "attention_mask": is_token.long(),
            "token_embeddings": padded(layer),
            "prompt_length": self.prompt_tokens,
        }
        if self.mixes_layers:
            position = stack.depth if isinstance(layer, str) else layer
            names = (name if index < position else layer for index, name in enumerate(self.layers_to_read(stack)))
            features["all_layer_embeddings"] = [padded(name) for name in names]
        try:
            return self.embedder.embed(features)
        except (KeyError, RuntimeError) as error:
            raise RepanaError(
                f"{self.name}: its modules ({self.embedder.description}) fail on layer {layer} ({first_line(error)}).",
                hint="Check that modules.json and the modules' folders belong to this model.",
            ) from error


def require_model_pooling(checkpoint: Checkpoint, stacks: int) -> None:
    """Raise an error unless a capture of this many stacks can store the model's own embedding."""
    asked = option("pool", MODEL_POOLING)
    if checkpoint.embedder is None or checkpoint.featurizer:
        reason = "it is not a sentence-transformers model of text"
    else:
        reason = checkpoint.embedder.obstacle or ("its decoder has none" if stacks > 1 else "")
    if reason:
        raise RepanaError(
            f"{asked}: {checkpoint.name} gives no embedding of its own, because {reason}.",
            hint=f"Choose from: {', '.join(POOLINGS)}.",
        )
