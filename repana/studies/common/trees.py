"""Reads the dependency trees of a treebank from a store's token table."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from repana.corpus.sentence import ROOT
from repana.measures.syntax.trees import tree_distances
from repana.store.layout import HEAD_INDEX
from repana.studies.common.words import word_table
from repana.studies.subject import Subject

_ONLY_PUNCTUATION = r"[^\w\s]+"


@dataclass(frozen=True)
class Trees:
    """Sentences with their gold trees, over the words that have a usable state.

    Attributes:
        sentences: The number of each sentence.
        words: The rows of the word table, sentence after sentence, with the further column `punctuation`.
        distances: For each sentence, the (words, words) lengths of the paths in its tree.
    """

    sentences: np.ndarray
    words: pd.DataFrame
    distances: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.sentences)

    def column(self, name: str) -> list[np.ndarray]:
        """Return a column of `words`, split into sentences."""
        return np.split(self.words[name].to_numpy(), np.cumsum([len(tree) for tree in self.distances])[:-1])

    def select(self, chosen: np.ndarray) -> "Trees":
        """Return the sentences that a boolean mask marks."""
        words = self.words[self.words["sentence"].isin(self.sentences[chosen])]
        return Trees(self.sentences[chosen], words, [self.distances[index] for index in np.flatnonzero(chosen)])


def read_trees(subject: Subject, most_words: int, purpose: str) -> tuple[Trees, int]:
    """Draw whole sentences with up to `most_words` words. Return their trees, and how many others have no tree.

    A sentence has a tree if the words that have tokens form one. Attention sinks are then left out of its words, but
    the paths through them keep their lengths. Sentences with fewer than two words left are passed over.
    """
    words = word_table(subject)
    words = words.assign(punctuation=_is_punctuation(words)).sort_values(["sentence", "word_index"])
    every_word = subject.tokens[subject.tokens["word_index"] >= 0].drop_duplicates(["sentence", "word_index"])
    indices, heads = every_word["word_index"].to_numpy(), pd.to_numeric(every_word[HEAD_INDEX], errors="coerce")
    heads, usable_indices = heads.to_numpy(float, na_value=np.nan), words["word_index"].to_numpy()
    all_rows, usable_rows = (_rows_by_sentence(table) for table in (every_word, words))

    found, faulty, count = dict[int, np.ndarray](), 0, 0
    for sentence in subject.rng(purpose).permutation(len(subject.store.sentences)).tolist():
        usable = usable_indices[usable_rows.get(sentence, slice(0))]
        if len(usable) < 2:
            continue
        if (count := count + len(usable)) > most_words:
            break
        place = {index: number for number, index in enumerate(indices[all_rows[sentence]].tolist())} | {ROOT: ROOT}
        distances = tree_distances([place.get(head) for head in heads[all_rows[sentence]].tolist()])
        if distances is None:
            faulty, count = faulty + 1, count - len(usable)
        else:
            kept = [place[index] for index in usable.tolist()]
            found[sentence] = distances[np.ix_(kept, kept)]
    sentences = np.array(sorted(found), dtype=int)
    return Trees(sentences, words[words["sentence"].isin(sentences)], [found[n] for n in sentences]), faulty


def _rows_by_sentence(table: pd.DataFrame) -> dict[int, slice]:
    """Return the positions of each sentence's rows in a table that is sorted by sentence."""
    sentences, starts = np.unique(table["sentence"], return_index=True)
    return {n: slice(*ends) for n, ends in zip(sentences.tolist(), pairwise([*starts, len(table)]), strict=True)}


def _is_punctuation(words: pd.DataFrame) -> pd.Series:
    """Return whether each word is tagged PUNCT or, if it has no part of speech, has no letter or digit."""
    looks_like = words["word"].astype(object).str.fullmatch(_ONLY_PUNCTUATION).eq(True)
    return (
        words["upos"].eq("PUNCT").where(words["upos"].notna(), looks_like).astype(bool)
        if "upos" in words
        else looks_like
    )
