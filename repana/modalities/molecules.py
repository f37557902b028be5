"""Molecules: graphs with one token for each atom."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from torch import nn

from repana.corpus.media.molecules import as_molecules, graph_of
from repana.corpus.sentence import Corpus, Sentence
from repana.modalities import modality_named
from repana.modalities.base import Modality, Noun, TokenGrouping, TokenLabel
from repana.modalities.featurizer import Featurizer
from repana.modalities.tokens import Encoded, Token
from repana.models.molecules import MoleculeConfig, graph_inputs


class AtomFeaturizer(Featurizer):
    """Turns SMILES into graphs. An atom's id is its atomic number + 1, and id 0 is the virtual [CLS] node."""

    cls_token_id = 0

    def read(self, examples: Sequence[Sentence]) -> list[Encoded]:
        """Return the virtual node and the atoms of each molecule."""
        encoded = []
        for graph in (graph_of(example.text) for example in examples):
            nodes = zip(graph.atoms[:, 0].tolist(), ("[CLS]", *graph.symbols), strict=True)
            encoded.append(Encoded([Token(number, symbol, 0, 0, number == 0) for number, symbol in nodes], cut=False))
        return encoded

    def run(self, model: nn.Module, examples: Sequence[Sentence]) -> Any:
        """Run the model on the padded graphs of a batch."""
        device = next(model.parameters()).device
        inputs = graph_inputs([graph_of(example.text) for example in examples])
        return model(**{name: value.to(device) for name, value in inputs.items()})

    def trial_examples(self) -> list[Sentence]:
        """Return ethanol and ethylamine."""
        return [Sentence("CCO"), Sentence("CCN")]

    def calibrate(self, lengths: set[int]) -> None:
        """Do nothing, since repana's own model always keeps one state for each node."""


class Molecules(Modality):
    """Molecules, given as SMILES and read by repana's own graph Transformer."""

    name = "molecules"
    example = Noun("molecule", "molecules")
    unit = token = Noun("atom", "atoms", "an")
    has_token_types = has_property_head = is_written = True
    model_hint = "Choose a model that repana trained."

    def find_tower(self, model: nn.Module) -> nn.Module | None:
        """Return the model if its main input is atoms."""
        return model if getattr(model, "main_input_name", None) == "atoms" else None

    def needs_processor(self, model: nn.Module) -> bool:
        """Return False, since rdkit builds the inputs."""
        return False

    def wrap_processor(self, processor: Any, model: nn.Module) -> AtomFeaturizer:
        """Return the featurizer, which is the same for all models."""
        return AtomFeaturizer()

    def recognizes_config(self, config: Mapping[str, Any]) -> bool:
        """Recognise repana's own model of molecules. To any other model, a table of SMILES is text."""
        return config.get("model_type") == MoleculeConfig.model_type

    def adapt_corpus(self, corpus: Corpus) -> Corpus | None:
        """Read a corpus of strings as SMILES."""
        return as_molecules(corpus) if modality_named(corpus.domain).is_written else None

    def token_labels(self, tokens: pd.DataFrame) -> list[TokenLabel]:
        """Label each atom with its element."""
        return [TokenLabel("token_identity", "element", tokens["token_id"].to_numpy())]

    def token_grouping(self, tokens: pd.DataFrame) -> TokenGrouping:
        """Group atoms by element."""
        return TokenGrouping("element", tokens["token"])


MODALITY = Molecules()
