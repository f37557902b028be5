"""Looks up columns and labels in a store's token table and sentence table."""

from functools import cached_property

import numpy as np
import pandas as pd

from repana._utils.errors import option
from repana.corpus.labels import as_labels, lists_as_text, without_tag_markers
from repana.extraction.token_tables import TOKEN_COLUMNS
from repana.modalities import modality_named
from repana.store.reader import StackStates, Store
from repana.store.sinks import lacks_sinks

_MAX_CONDITIONS = 12


class Columns:
    """The tables of one stack. A user's column that has one of repana's names is stored with a trailing `_`."""

    def __init__(self, store: Store, stack: StackStates) -> None:
        self._store, self._stack = store, stack

    @property
    def tokens(self) -> pd.DataFrame:
        """The token table."""
        return self._stack.tokens

    @property
    def examples(self) -> pd.DataFrame:
        """The sentence table."""
        return self._store.sentences

    @property
    def is_first_stack(self) -> bool:
        """Whether this stack read the corpus's texts, and not their translations."""
        return self._stack.name == self._store.stacks[0]

    @property
    def is_chat(self) -> bool:
        """Whether the examples are conversations."""
        return "chat_template" in self._store.manifest["identity"]

    @property
    def has_cls(self) -> bool:
        """Whether the first token summarises an example. Pooling leaves it out of a conversation."""
        return self._stack.has_cls and not self.is_chat

    @property
    def texts(self) -> pd.Series:
        """The text that this stack read for each example."""
        return self.examples["text" if self.is_first_stack else "target"]

    @cached_property
    def original_of_example(self) -> np.ndarray:
        """For each example, the number of the first one that gave this stack the same input."""
        is_arrays = self._store.manifest["model"]["name"] == "arrays"
        is_tokenized = modality_named(self._store.domain).has_words and not is_arrays
        inputs = self.examples["text"].tolist()
        if is_arrays:  # one text may have been run under several conditions, which a column then names
            table = self.examples.apply(lists_as_text)
            conditions = [name for name in table if table[name].nunique() <= _MAX_CONDITIONS]
            inputs = table.groupby(["text", *conditions], dropna=False, sort=False).ngroup().tolist()
        if is_tokenized or not self.is_first_stack:  # texts that differ, as in case, may still give the same tokens
            ids = np.split(self.token_ids, np.bincount(self.example_of_row, minlength=len(inputs)).cumsum()[:-1])
            inputs = [
                (sentence_ids.tobytes(), self.is_first_stack or text)
                for sentence_ids, text in zip(ids, inputs, strict=True)
            ]
        first: dict[object, int] = {}
        return np.array([first.setdefault(key, number) for number, key in enumerate(inputs)])

    @cached_property
    def is_repeat(self) -> np.ndarray:
        """Whether each example repeats an earlier one. Studies leave repeats out, as they add no evidence."""
        if lacks_sinks(self._store):  # its rows were chosen with the repeats among them
            return np.zeros(len(self.examples), dtype=bool)
        return self.original_of_example != np.arange(len(self.examples))

    @cached_property
    def ordinary(self) -> np.ndarray:
        """The row numbers of the tokens that are neither special nor in a repeated example. Sinks are included."""
        return np.flatnonzero(~self.tokens["special"].to_numpy() & ~self.is_repeat[self.example_of_row])

    @cached_property
    def token_ids(self) -> np.ndarray:
        """The token id of each row."""
        return self.tokens["token_id"].to_numpy()

    @cached_property
    def example_of_row(self) -> np.ndarray:
        """The example that each row belongs to."""
        return self.tokens["sentence"].to_numpy()

    @cached_property
    def frequencies(self) -> pd.Series:
        """The count of each ordinary token type, most frequent first."""
        return sorted_counts(pd.Series(self.token_ids[self.ordinary]))

    def adjacent_ids(self, step: int) -> np.ndarray:
        """Return the id of the token `step` positions after each row, or -1 outside the example."""
        return self.tokens.groupby("sentence")["token_id"].shift(-step, fill_value=-1).to_numpy()

    @property
    def default_label(self) -> str | None:
        """The label that the corpus itself suggests, such as the last column of a CoNLL file."""
        return self._store.manifest["corpus"].get("label")

    def class_column(self, labels: tuple[str, ...]) -> str | None:
        """Return the first of `labels` that labels whole examples, or else the corpus's default label."""
        names = (*labels, self.default_label, "label")
        return next((name for name in names if name and name in self.examples and not self.is_word_label(name)), None)

    def of_examples(self, name: str, as_groups: bool = False) -> pd.Series:
        """Return a column of the sentence table, by its name in the user's file. Markers for "no label" are missing.

        With `as_groups`, markers that are words, such as `NA`, stay: unlike a class, a group affects no other group.
        """
        renamed = name in ("text", "target") and f"{name}_" in self.examples
        return as_labels(self.examples[f"{name}_" if renamed else name], keep_text_markers=as_groups)

    def of_tokens(self, name: str) -> pd.Series | None:
        """Return the group of each token by a column of either table, or None if neither has the column."""
        if self.is_word_label(name):
            return without_tag_markers(self.tokens[stored_label(name)])
        if name in self.examples:
            return self.of_examples(name, as_groups=True)[self.tokens["sentence"]].reset_index(drop=True)
        return self.tokens.get(name)

    def is_word_label(self, name: str) -> bool:
        """Return whether the corpus has a word-level label of this name."""
        return stored_label(name) in self.tokens

    def has_tags(self, column: str) -> bool:
        """Return whether any token has a value in this column of the token table."""
        return column in self.tokens and bool(self.tokens[column].notna().any())

    def has_same_tokens(self, other: "Columns") -> bool:
        """Return whether another model split the same examples into the same tokens."""
        compared = ["sentence", "token_id"]
        return bool(self.tokens[compared].equals(other.tokens[compared]))

    def tagging_hint(self, corpus: str) -> str:
        """Return a sentence that tells the user how to get tags."""
        return tagging_hint(corpus) if self.is_first_stack else "Targets are never tagged."

    def label_source(self, column: str) -> str:
        """Return where a column's tags come from: `corpus` or `model-labelled`."""
        return "model-labelled" if column in self._store.manifest["corpus"]["model_labelled"] else "corpus"

    def label_source_note(self, column: str) -> str:
        """Return a parenthesis for a caption if the column's tags were predicted, and otherwise nothing."""
        return "" if self.label_source(column) == "corpus" else " (the tags are model-labelled)"


def stored_label(name: str) -> str:
    """Return the token table's column for a user's word-level label."""
    return f"{name}_" if name in TOKEN_COLUMNS else name


def tagging_hint(corpus: str) -> str:
    """Return a sentence that suggests a tagged corpus or automatic tagging."""
    return f"Use a tagged corpus such as {corpus}, or pass {option('annotate', True)}."


def sorted_counts(values: pd.Series) -> pd.Series:
    """Count each value, most frequent first. Ties are sorted by value, so that the order is repeatable."""
    return values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
