"""The reference Transformer for molecules, with atoms as tokens, following Graphormer (Ying et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from repana.corpus.media.molecules import FEATURE_VALUES, RELATIONS, Graph
from repana.models.config import ReferenceConfig
from repana.models.transformer import ReferenceModel, ReferenceStack


class MoleculeConfig(ReferenceConfig):
    """The configuration of a molecule model. Its embedding table has one row per value of each atom feature."""

    model_type = "repana-molecules"

    vocab_size: int = FEATURE_VALUES
    target: str = ""
    """The name of the column that the model predicts."""
    classes: list[str] | None = None
    """The class names, or None for regression, where the head predicts a standardized value."""
    target_mean: float = 0.0
    target_spread: float = 1.0


@dataclass
class Prediction(ModelOutput):
    """The output of `MoleculeTransformer`."""

    last_hidden_state: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    predicted: Tensor | None = None
    """(batch, classes) logits, or (batch, 1) values in the target's own unit."""


class MoleculeTransformer(ReferenceModel):
    """A Transformer encoder over atoms that predicts a property from a virtual first node."""

    config_class = MoleculeConfig
    main_input_name = "atoms"

    def __init__(self, config: MoleculeConfig) -> None:
        super().__init__(config)
        self.encoder = ReferenceStack(config)
        self.relation_bias = nn.Embedding(RELATIONS, config.num_attention_heads)
        self.head = nn.Linear(config.hidden_size, len(config.classes or [None]))
        self.post_init()

    def forward(
        self,
        atoms: Tensor,
        relations: Tensor,
        attention_mask: Tensor,
        output_hidden_states: bool | None = None,
        **_: Any,
    ) -> Prediction:
        """Encode a batch built by `graph_inputs`, and predict the property of each molecule."""
        encoded = self.encoder(
            inputs_embeds=self.encoder.embed_tokens(atoms).sum(2),
            attention_mask=attention_mask,
            attention_bias=self.relation_bias(relations).permute(0, 3, 1, 2),
            output_hidden_states=output_hidden_states,
        )
        return Prediction(
            encoded.last_hidden_state, encoded.hidden_states, self.predict(encoded.last_hidden_state[:, 0])
        )

    def predict(self, summaries: Tensor) -> Tensor:
        """Map virtual-node states to class logits, or to values in the target's unit."""
        return self.head(summaries).float() * self.config.target_spread + self.config.target_mean


def graph_inputs(graphs: Sequence[Graph]) -> dict[str, Tensor]:
    """Collate molecular graphs into the model's input tensors, padded on the right."""
    sizes = np.array([len(graph.atoms) for graph in graphs])
    atoms = np.zeros((len(graphs), sizes.max(), graphs[0].atoms.shape[1]), dtype=np.int64)
    relations = np.zeros((len(graphs), sizes.max(), sizes.max()), dtype=np.int64)
    for row, (graph, size) in enumerate(zip(graphs, sizes, strict=True)):
        atoms[row, :size], relations[row, :size, :size] = graph.atoms, graph.relations
    arrays = {"atoms": atoms, "relations": relations, "attention_mask": np.arange(sizes.max()) < sizes[:, None]}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def class_name(value: Any) -> str:
    """Return a label as text. 1.0 gives "1", because missing values turn a column of integers into floats."""
    return f"{value:g}" if isinstance(value, float) else str(value)
