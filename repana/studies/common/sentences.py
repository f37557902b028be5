"""What the studies of whole sentences share: their poolings, their second texts, and ties with the best layer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from repana.corpus.readers.columns import SCORE_NAMES, SECOND_NAMES, find
from repana.measures import jackknife
from repana.results.charts import Panel
from repana.store.sites import Layer
from repana.studies.base import Skip
from repana.studies.settings import Settings
from repana.studies.subject import Subject

FEWEST_SENTENCES = 50
POOLING_NAMES = {"mean": "Mean pooling", "cls": "[CLS]", "last": "Last token"}

Columns = Mapping[str, bool]
"""The columns of a sentence table, and whether each holds numbers."""


def columns_of(table: pd.DataFrame) -> Columns:
    return {name: pd.api.types.is_any_real_numeric_dtype(table[name]) for name in table}


def pair_column(columns: Columns, settings: Settings) -> str | None:
    return settings.pair or find([name for name, numeric in columns.items() if not numeric], SECOND_NAMES)


def score_columns(columns: Columns, settings: Settings) -> list[str]:
    """Those that say how related a pair is."""
    numeric = [name for name, is_numeric in columns.items() if is_numeric]
    usual = [name] if (name := find(numeric, SCORE_NAMES)) else []
    return ([label for label in settings.label if label in numeric] or usual) if pair_column(columns, settings) else []


def poolings(subject: Subject) -> list[str]:
    held = subject.stack.poolings or list(POOLING_NAMES)
    return [how for how in held if {"cls": subject.has_cls, "last": subject.domain == "text"}.get(how, True)] or held


@dataclass(frozen=True)
class Pairs:
    """Sentences of the store, each with a second text."""

    sentences: np.ndarray
    texts: pd.DataFrame
    read: Callable[[Layer, str], tuple[Tensor, Tensor]]
    """Gives both sides' states at a layer, by a pooling."""

    @classmethod
    def of(cls, subject: Subject, column: str) -> "Pairs":
        if subject.replay is None:
            raise Skip("The second sentences need the model, and a store holds only states. Analyse the checkpoint.")
        if subject.stack.name != subject.store.stacks[0]:
            raise Skip("It is measured on the encoder.")
        if subject.store.sentences[column].dropna().astype(str).str.strip().eq("").all():
            raise Skip(f"The column {column} is empty. Check --pair.")
        second = subject.replay.capture_column(column)
        sentences = second.sentences["sentence"].to_numpy(copy=True)

        def read(layer: Layer, how: str) -> tuple[Tensor, Tensor]:
            return subject.pooled(layer, how)[sentences], subject.scaled(layer, second.layer(layer, pool=how))

        texts = pd.DataFrame({"first": subject.texts[sentences].to_numpy(), "second": second.sentences["text"]})
        return cls(sentences, texts, read)


def mark_ties(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The same sentences are behind every row, so a difference has a far narrower interval than either side."""
    best = max(rows, key=lambda row: row["value"])["replicates"]
    return [row | {"ties_best": jackknife.interval(best - row["replicates"])[0] <= 0} for row in rows]


def pooling_panels(measure: str, axis: str, group: str, hows: Iterable[str]) -> tuple[Panel, ...]:
    return tuple(
        Panel(measure, POOLING_NAMES[how], axis, group, where=("group", group, "pooling", how)) for how in hows
    )
