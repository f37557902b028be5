"""The property objective: predict a value or a class from a molecule's virtual node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import entropy
from torch import nn

from repana._utils.errors import RepanaError, option
from repana.corpus.media.molecules import Graph, as_number, graph_of
from repana.corpus.sentence import Corpus
from repana.models.molecules import MoleculeConfig, MoleculeTransformer, class_name, graph_inputs
from repana.training.objectives.task import Batch, BatchLoss, ExampleTask
from repana.training.recipe import Recipe

LabelledGraph = tuple[Graph, float]
_MAX_CLASSES = 100


class PropertyTask(ExampleTask[LabelledGraph]):
    """Trains a molecule model on one column. Molecules without a value are skipped.

    A numeric column with more than two distinct values gives a regression task. Any other gives classification.
    """

    def __init__(self, recipe: Recipe, train: Corpus, valid: Corpus) -> None:
        assert train.label is not None
        rows = [_labelled_smiles(train), _labelled_smiles(valid)]
        values = pd.Series([value for _, value in rows[0]])
        is_regression = train.fields[train.label] in (int, float) and values.nunique() > 2
        non_numeric = [value for value in values if as_number(value) is None]
        if non_numeric and values.nunique() - len(set(non_numeric)) > 2:
            raise RepanaError(
                f"{train.name}: the column {train.label} has numbers, and also {non_numeric[0]!r}.",
                hint="Correct or empty such cells.",
            )
        classes = None if is_regression else sorted({class_name(value) for part in rows for _, value in part})
        if values.nunique() < 2 or len(classes or ()) > _MAX_CLASSES:
            raise RepanaError(
                f"{train.name}: the column {train.label} has {values.nunique():,} distinct training values.",
                hint=f"Set {option('label')} to a column with numbers, or with 2 to {_MAX_CLASSES} classes.",
            )
        encode = float if classes is None else lambda value: classes.index(class_name(value))
        super().__init__(recipe, *([(graph_of(smiles), encode(value)) for smiles, value in part] for part in rows))
        self.head: dict[str, Any] = {"target": train.label, "classes": classes}
        train_values, held_out = (np.array([value for _, value in part]) for part in (self.train, self.valid))
        if classes is None:
            self.head |= {"target_mean": float(train_values.mean()), "target_spread": float(train_values.std())}
            self.unit = "absolute error in standard deviations"
            self.chance = float(
                np.abs(held_out - train_values.mean()).sum() / max(1, len(held_out)) / train_values.std()
            )
        else:
            self.unit, self.chance = "nats per molecule", float(entropy(np.unique(held_out, return_counts=True)[1]))

    def build_model(self) -> MoleculeTransformer:
        """Build a molecule Transformer with a head for the property."""
        return MoleculeTransformer(MoleculeConfig(**self.seed_and_get_config(), **self.head))

    def collate(self, examples: Sequence[LabelledGraph], rng: np.random.Generator) -> Batch:
        """Pad the graphs into one batch, with their property values as labels."""
        graphs, values = zip(*examples, strict=True)
        return graph_inputs(graphs) | {"labels": torch.tensor(values)}

    def loss(self, model: nn.Module, batch: Batch) -> BatchLoss:
        """Return the summed cross-entropy, or for regression the absolute error in standard deviations."""
        output = model(batch["atoms"], batch["relations"], batch["attention_mask"])
        if self.head["classes"]:
            loss = nn.functional.cross_entropy(output.predicted, batch["labels"], reduction="sum")
        else:
            loss = (output.predicted[:, 0] - batch["labels"]).abs().sum() / self.head["target_spread"]
        return BatchLoss(loss, output.last_hidden_state, batch["attention_mask"])


def _labelled_smiles(corpus: Corpus) -> list[tuple[str, Any]]:
    """Return the SMILES string and label of each molecule whose label is not missing."""
    pairs = ((molecule.text, molecule.fields.get(corpus.label or "")) for molecule in corpus.read())
    return [(smiles, value) for smiles, value in pairs if not _is_missing(value)]


def _is_missing(value: Any) -> bool:
    """Return whether a label is None, NaN or infinite."""
    return value is None or (isinstance(value, float) and not np.isfinite(value))
