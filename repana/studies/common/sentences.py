"""Helpers for the studies of whole examples: poolings, sentence pairs, and ties with the best layer."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from torch import Tensor

from repana._utils.errors import option
from repana.corpus.readers.columns import SCORE_NAMES, SECOND_NAMES, find
from repana.corpus.running_text import document_column
from repana.options import MODEL_POOLING, POOLINGS
from repana.results.charts import Panel
from repana.results.estimates import Estimate, ties_with_best
from repana.store.sites import Layer
from repana.studies.base import Skip
from repana.studies.rows import Row
from repana.studies.subject import Subject

MIN_EXAMPLES = 50
POOLING_NAMES = {"mean": "Mean pooling", "cls": "[CLS]", "last": "Last token", MODEL_POOLING: "The model's embedding"}

Columns = Mapping[str, bool]
"""The columns of a sentence table, and whether each is numeric."""


class PairOptions(Protocol):
    """The options that say which columns hold pairs and their scores."""

    @property
    def pair(self) -> str | None: ...

    @property
    def label(self) -> tuple[str, ...]: ...


def columns_of(table: pd.DataFrame) -> Columns:
    """Return whether each column of a table is numeric."""
    return {name: pd.api.types.is_any_real_numeric_dtype(table[name]) for name in table}


def pair_column(columns: Columns, options: PairOptions) -> str | None:
    """Return the column that holds the second sentence of each pair, if there is one."""
    return options.pair or find([name for name, is_numeric in columns.items() if not is_numeric], SECOND_NAMES)


def score_columns(columns: Columns, options: PairOptions) -> list[str]:
    """Return the columns that score how related the sentences of a pair are."""
    if not pair_column(columns, options):
        return []
    numeric = [name for name, is_numeric in columns.items() if is_numeric]
    default = [name] if (name := find(numeric, SCORE_NAMES)) else []
    return [label for label in options.label if label in numeric] or default


def poolings(subject: Subject) -> list[str]:
    """Return the poolings that the store allows and that are meaningful for this model, with the model's own first."""
    available, default = stored_poolings(subject), subject.stack.default_pooling
    meaningful = [name for name in subject.modality.poolings if name != "cls" or subject.columns.has_cls]
    return [name for name in dict.fromkeys([default, *meaningful]) if name in available] or available


def stored_poolings(subject: Subject) -> list[str]:
    """Return the poolings that can be read from the store."""
    return list(dict.fromkeys([*(subject.stack.poolings or POOLINGS), *subject.stack.extra_poolings]))


def choose_pooling(subject: Subject, wanted: str | None, usual: str) -> str:
    """Return the first that the store allows of: the user's pooling, the model's own, and the study's usual one."""
    available = stored_poolings(subject)
    model_poolings = [subject.stack.default_pooling, *subject.stack.extra_poolings]
    return next(name for name in (wanted, *model_poolings, usual, *available) if name in available)


@dataclass(frozen=True)
class Pairs:
    """Sentences of the store, each with a second text."""

    sentences: np.ndarray
    """The row of each pair in the sentence table."""
    texts: pd.DataFrame
    """The columns `first` and `second`."""
    read: Callable[[Layer, str], tuple[Tensor, Tensor]]
    """Returns the states of both sides, given a layer and a pooling."""

    @classmethod
    def of(cls, subject: Subject, column: str) -> "Pairs":
        """Run the model on the texts in a column, and pair them with the store's sentences."""
        if subject.replay is None:
            raise Skip("The second sentences need the model, and a store holds only states. Analyse the checkpoint.")
        if not subject.columns.is_first_stack:
            raise Skip("It is measured on the encoder.")
        if subject.store.sentences[column].dropna().astype(str).str.strip().eq("").all():
            raise Skip(f"The column {column} is empty. Check {option('pair')}.")
        second = subject.replay.capture_column(column)
        sentences = second.sentences["sentence"].to_numpy(copy=True)

        def read(layer: Layer, pooling: str) -> tuple[Tensor, Tensor]:
            first = subject.states.pooled(layer, pooling)[sentences]
            return first, subject.states.scale(
                layer, second.layer(layer, pool=pooling, site=subject.stack.site), pooling
            )

        texts = {"first": subject.columns.texts[sentences].to_numpy(), "second": second.sentences["text"]}
        return cls(sentences, pd.DataFrame(texts), read)


def mark_ties(rows: list[Row], *measures: str) -> list[Row]:
    """Add the column `ties_best`: whether a paired test cannot tell a row from the best row of its measure.

    If `measures` are named, the rows of other measures are returned unchanged.
    """
    marked = [dict(row) for row in rows]
    for measure in measures or {row["measure"] for row in rows}:
        if rivals := [row for row in marked if row["measure"] == measure]:
            for row, tie in zip(rivals, ties_with_best([Estimate.from_row(row) for row in rivals]), strict=True):
                row["ties_best"] = tie
    return marked


def pooling_panels(measure: str, axis: str, group: str, names: Iterable[str]) -> tuple[Panel, ...]:
    """Return one panel for each of the named poolings."""
    return tuple(
        Panel(measure, POOLING_NAMES[name], axis, group, where=("group", group, "pooling", name)) for name in names
    )


def split_column(subject: Subject) -> str | None:
    """Return the column whose values stay within one fold when whole examples are labelled.

    Windows of running text inherit their document's label, so a probe could recognise the document instead.
    """
    is_running_text = subject.store.manifest["corpus"].get("context")
    return subject.options.split_by or (document_column(subject.store.sentences.columns) if is_running_text else None)


def folds_note(column: str | None) -> str:
    """Return a clause for captions if a column was kept within folds, and otherwise nothing."""
    return f"; no {column} is in two folds" if column else ""
