"""The objective property: predicting a quantity or a class from a molecule's virtual node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import entropy
from torch import nn

from repana._utils.errors import RepanaError
from repana.corpus.readers.molecules import Graph, as_number, graph_of
from repana.corpus.sentence import Corpus
from repana.models.molecules import MoleculeConfig, MoleculeTransformer, class_name, graph_inputs
from repana.training.objectives.task import Batch, ExampleTask, Scored
from repana.training.recipe import Recipe

Labelled = tuple[Graph, float]
_MOST_CLASSES = 100


class Property(ExampleTask[Labelled]):
    """A column of numbers is a quantity, unless it has only two. Molecules without a value are left out."""

    def __init__(self, recipe: Recipe, train: Corpus, valid: Corpus) -> None:
        assert train.label is not None
        rows = [
            [(s.text, s.fields[one.label or ""]) for s in one.read() if _known(s.fields.get(one.label or ""))]
            for one in (train, valid)
        ]
        values = pd.Series([value for _, value in rows[0]])
        quantity = train.fields[train.label] in (int, float) and values.nunique() > 2
        words = [value for value in values if as_number(value) is None]
        if words and values.nunique() - len(set(words)) > 2:
            raise RepanaError(
                f"{train.name}: the column {train.label} has numbers, and also {words[0]!r}. Mend or empty such cells."
            )
        classes = None if quantity else sorted({class_name(value) for part in rows for _, value in part})
        if values.nunique() < 2 or len(classes or ()) > _MOST_CLASSES:
            raise RepanaError(
                f"{train.name}: the column {train.label} has {values.nunique():,} values to train on. "
                f"Name one with numbers, or with 2 to {_MOST_CLASSES} classes, as --label."
            )
        code = float if classes is None else lambda value: classes.index(class_name(value))
        super().__init__(recipe, *([(graph_of(smiles), code(value)) for smiles, value in part] for part in rows))
        self.head: dict[str, Any] = {"target": train.label, "classes": classes}
        known, held_out = (np.array([value for _, value in part]) for part in (self.train, self.valid))
        if classes is None:
            self.head |= {"target_mean": float(known.mean()), "target_spread": float(known.std())}
            self.unit = "absolute error in standard deviations"
            self.chance = float(np.abs(held_out - known.mean()).sum() / max(1, len(held_out)) / known.std())
        else:
            self.unit, self.chance = "nats a molecule", float(entropy(np.unique(held_out, return_counts=True)[1]))

    def build_model(self) -> MoleculeTransformer:
        return MoleculeTransformer(MoleculeConfig(**self.seeded_shape(), **self.head))

    def collate(self, examples: Sequence[Labelled], rng: np.random.Generator) -> Batch:
        graphs, values = zip(*examples, strict=True)
        return graph_inputs(graphs) | {"labels": torch.tensor(values)}

    def loss(self, model: nn.Module, batch: Batch) -> Scored:
        output = model(batch["atoms"], batch["relations"], batch["attention_mask"])
        if self.head["classes"]:
            loss = nn.functional.cross_entropy(output.predicted, batch["labels"], reduction="sum")
        else:
            loss = (output.predicted[:, 0] - batch["labels"]).abs().sum() / self.head["target_spread"]
        return Scored(loss, output.last_hidden_state, batch["attention_mask"])


def _known(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and not np.isfinite(value))
