"""Builds one state for each word from the states of its subwords."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana.corpus.labels import without_tag_markers
from repana.extraction.batching import spanned
from repana.store.pooling import pool
from repana.store.sites import Layer
from repana.studies.subject import Subject

MIN_PROBE_WORDS = 500
_POOLING_OF_SUBWORDS = {"first": "cls", "last": "last", "mean": "mean"}


def word_table(subject: Subject) -> pd.DataFrame:
    """Return the token table's row for each word's first subword, with the columns `row` and `subwords` (a count).

    A word is left out if any of its subwords is left out as an attention sink.
    """
    tokens = subject.tokens.assign(row=np.arange(len(subject.tokens))).iloc[subject.columns.ordinary]
    tokens = tokens[tokens["word_index"] >= 0]
    by_word = tokens.assign(kept=np.isin(tokens["row"], subject.ordinary)).groupby(["sentence", "word_index"])
    words = tokens.assign(subwords=by_word["row"].transform("max") - tokens["row"] + 1)[
        by_word["kept"].transform("all")
    ]
    return words.drop_duplicates(["sentence", "word_index"]).reset_index(drop=True)


def labelled_words(subject: Subject, column: str, purpose: str) -> pd.DataFrame:
    """Draw the rows of the word table that a probe for a column is fitted on."""
    words = word_table(subject)
    if subject.columns.is_repeat.any():  # a corpus may repeat a sentence to label another of its words
        originals = subject.columns.original_of_example[subject.columns.example_of_row]
        labels = without_tag_markers(subject.tokens[column]).groupby([originals, subject.tokens["word_index"]])
        words[column] = words[column].where(
            without_tag_markers(words[column]).notna(), words["row"].map(labels.transform("first"))
        )
    labelled = np.flatnonzero(without_tag_markers(words[column]).notna())
    return words.iloc[subject.draw(labelled, subject.budget.probe_words, purpose)]


def subword_rows(words: pd.DataFrame) -> np.ndarray:
    """Return the row numbers in the token table of all subwords of `words`, which is a part of the word table."""
    return spanned(words["row"].to_numpy(), words["subwords"].to_numpy())


def word_states(subject: Subject, layer: Layer, words: pd.DataFrame) -> Tensor:
    """Return the states of some rows of the word table, combining subwords as the option `subwords` says."""
    lengths = torch.tensor(words["subwords"].to_numpy())
    return pool(subject.states(layer, subword_rows(words)), lengths, _POOLING_OF_SUBWORDS[subject.options.subwords])


def describe_words(subject: Subject, count: int) -> str:
    """Return a phrase for captions, such as "500 words, each the mean of its subwords"."""
    counted, choice = subject.modality.unit.count(count), subject.options.subwords
    if not subject.modality.has_words:
        return counted
    return f"{counted}, each the mean of its subwords" if choice == "mean" else f"{counted}, each its {choice} subword"
