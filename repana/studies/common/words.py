"""One state for each word, from those of its subwords."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana.extraction.batching import spanned
from repana.store.pooling import pool
from repana.store.sites import Layer
from repana.studies.subject import Subject

_POOLING = {"first": "cls", "last": "last", "mean": "mean"}


def word_table(subject: Subject) -> pd.DataFrame:
    """The token table's row for each word's first subword, with that `row` and the number of `subwords`."""
    tokens = subject.tokens.assign(row=np.arange(len(subject.tokens))).iloc[subject.ordinary]
    tokens = tokens[tokens["word_index"] >= 0]
    span = tokens.groupby(["sentence", "word_index"])["row"].transform("max") - tokens["row"] + 1
    return tokens.assign(subwords=span).drop_duplicates(["sentence", "word_index"]).reset_index(drop=True)


def word_states(subject: Subject, layer: Layer, words: pd.DataFrame) -> Tensor:
    """The states of some rows of the word table, by --subwords."""
    first, lengths = words["row"].to_numpy(), words["subwords"].to_numpy()
    return pool(
        subject.states(layer, spanned(first, lengths)), torch.tensor(lengths), _POOLING[subject.settings.subwords]
    )


def subwords_note(subject: Subject) -> str:
    how = subject.settings.subwords
    if subject.domain != "text":
        return "each one token"
    return "each the mean of its subwords" if how == "mean" else f"each its {how} subword"
