"""Rank word n-grams by pointwise mutual information (Levine et al. 2021). All counts are kept in arrays."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, repeat

import numpy as np
import pandas as pd

from repana.corpus.phrases import MAX_NGRAM_WORDS

SCORES = ("pmi", "weighted", "naive", "count")
FEWEST_OCCURRENCES = 11
COVERAGE = 0.5
_ONE_IN = {2: 2, 3: 4, 4: 8, 5: 8}  # bigrams fill one in 2 entries of the list, trigrams one in 4, and so on
_NONE = -1


@dataclass(frozen=True)
class _Level:
    """The frequent n-grams of one length."""

    ngram_at: np.ndarray
    """For each position of the text, the index of the n-gram that starts there, or -1."""
    first_position: np.ndarray
    """For each n-gram, the first position at which it starts."""
    counts: np.ndarray
    log_p: np.ndarray


class Counts:
    """Counts of the n-grams that occur at least `fewest` times. No n-gram crosses the end of a passage."""

    def __init__(self, passages: Iterable[Sequence[str]], fewest: int = FEWEST_OCCURRENCES) -> None:
        word_ids: dict[str, int] = {}
        text, sizes = array("i"), array("i")
        for words in passages:
            text.extend([word_ids.setdefault(word, len(word_ids)) for word in words])
            text.append(_NONE)
            sizes.append(len(words))
        text.extend(repeat(_NONE, MAX_NGRAM_WORDS))
        self._words, self._text, self._sizes = list(word_ids), np.array(text), np.array(sizes)
        self.words = int(self._sizes.sum())
        positions = np.flatnonzero(self._text != _NONE)
        self._levels = {1: self._count(1, positions, self._text[positions], fewest)}
        for length in range(2, MAX_NGRAM_WORDS + 1):
            # An n-gram is frequent only if its head and its tail are, which rules out most positions at once.
            shorter = self._levels[length - 1].ngram_at
            positions = np.flatnonzero((shorter[:-1] != _NONE) & (shorter[1:] != _NONE))
            keys = shorter[positions].astype(np.int64) * len(word_ids) + self._text[positions + length - 1]
            self._levels[length] = self._count(length, positions, keys, fewest)

    def _count(self, length: int, positions: np.ndarray, keys: np.ndarray, fewest: int) -> _Level:
        """Count the n-grams of one length. `keys` identifies the n-gram that starts at each of `positions`."""
        _, first, ngrams, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        frequent, at = counts >= fewest, np.full(len(self._text), _NONE, np.int32)
        at[positions] = np.where(frequent, frequent.cumsum() - 1, _NONE)[ngrams]
        total = (self._sizes - length + 1).clip(min=0).sum()
        return _Level(at, positions[first[frequent]], counts[frequent], np.log(counts[frequent] / max(1, total)))

    def candidates(self) -> pd.DataFrame:
        """Return every frequent n-gram with its scores, ordered by length."""
        return pd.concat([self._score(length) for length in _ONE_IN], ignore_index=True)

    def _score(self, length: int) -> pd.DataFrame:
        """Return the frequent n-grams of one length, with each score in a column."""
        level = self._levels[length]

        def log_p(start: int, end: int) -> np.ndarray:
            return self._levels[end - start].log_p[self._levels[end - start].ngram_at[level.first_position + start]]

        # The most probable segmentation of each prefix. The whole n-gram must be cut at least once.
        best_split = [np.zeros(len(level.first_position))]
        for end in range(1, length + 1):
            starts = range(int(end == length), end)
            best_split.append(np.max([best_split[start] + log_p(start, end) for start in starts], axis=0))
        pmi, word_ids = level.log_p - best_split[-1], self._text[level.first_position[:, None] + np.arange(length)]
        return pd.DataFrame(
            {
                "ngram": pd.Series([" ".join(self._words[word] for word in row) for row in word_ids], dtype=str),
                "length": length,
                "count": level.counts,
                "pmi": pmi,
                "weighted": pmi + level.log_p,
                "naive": level.log_p - sum(log_p(start, start + 1) for start in range(length)),
            }
        )

    def ranked(self, score: str = "pmi", size: int | None = None) -> pd.DataFrame:
        """Return the masking list, with at most `size` entries, or else as many as cover half of the words.

        `coverage` is the share of words inside a match of that entry or an earlier one.
        """
        table = self.candidates()
        # Rounded, so that equal scores tie whatever the order of their sums.
        by_score = table.assign(key=table[score].round(9)).sort_values(
            ["key", "count", "ngram"], ascending=[False, False, True]
        )
        table.insert(2, "rank", by_score.groupby("length").cumcount() + 1)
        joins_at = (table["rank"] * table["length"].map(_ONE_IN)).to_numpy(int)
        order = np.argsort(joins_at, kind="stable")
        coverage = self._count_newly_covered(np.argsort(order)).cumsum() / max(1, self.words)
        if size is None:
            size = joins_at[order][coverage >= COVERAGE].min(initial=joins_at.max(initial=0))
        return table.iloc[order].assign(coverage=coverage)[joins_at[order] <= size].reset_index(drop=True)

    def _count_newly_covered(self, order: np.ndarray) -> np.ndarray:
        """Return how many words each list entry is the first to cover, given each candidate's index in the list."""
        earliest = np.full(len(self._text), len(order), np.int32)
        offsets = accumulate((len(self._levels[length].counts) for length in _ONE_IN), initial=0)
        for length, offset in zip(_ONE_IN, offsets, strict=False):
            at = self._levels[length].ngram_at
            positions = np.flatnonzero(at != _NONE)
            entry_order = order[offset + at[positions]]
            for inside in (positions + step for step in range(length)):
                earliest[inside] = np.minimum(earliest[inside], entry_order)
        return np.bincount(earliest, minlength=len(order) + 1)[:-1]
