"""Word n-grams ranked by pointwise mutual information (Levine et al. 2021). All counts are kept in arrays."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, repeat

import numpy as np
import pandas as pd

from repana.corpus.phrases import LONGEST

SCORES = ("pmi", "weighted", "naive", "count")
FEWEST_OCCURRENCES = 11
COVERAGE = 0.5
_ONE_IN = {2: 2, 3: 4, 4: 8, 5: 8}  # each length's share of the list
_NONE = -1


@dataclass(frozen=True)
class _Level:
    """The frequent n-grams of one length."""

    at: np.ndarray
    """Which one starts at each place of the text, if any."""
    first: np.ndarray
    """A place where each one starts."""
    counts: np.ndarray
    log_p: np.ndarray


class Counts:
    def __init__(self, passages: Iterable[Sequence[str]], fewest: int = FEWEST_OCCURRENCES) -> None:
        """No n-gram reaches from one passage into the next."""
        numbers: dict[str, int] = {}
        text, sizes = array("i"), array("i")
        for words in passages:
            text.extend([numbers.setdefault(word, len(numbers)) for word in words])
            text.append(_NONE)
            sizes.append(len(words))
        text.extend(repeat(_NONE, LONGEST))
        self._words, self._text, self._sizes = list(numbers), np.array(text), np.array(sizes)
        self.words = int(self._sizes.sum())
        places = np.flatnonzero(self._text != _NONE)
        self._levels = {1: self._count(1, places, self._text[places], fewest)}
        for length in range(2, LONGEST + 1):
            # An n-gram is frequent only if its head and its tail are, which rules out most places unseen.
            shorter = self._levels[length - 1].at
            places = np.flatnonzero((shorter[:-1] != _NONE) & (shorter[1:] != _NONE))
            keys = shorter[places].astype(np.int64) * len(numbers) + self._text[places + length - 1]
            self._levels[length] = self._count(length, places, keys, fewest)

    def _count(self, length: int, places: np.ndarray, keys: np.ndarray, fewest: int) -> _Level:
        _, first, kinds, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        frequent, at = counts >= fewest, np.full(len(self._text), _NONE, np.int32)
        at[places] = np.where(frequent, frequent.cumsum() - 1, _NONE)[kinds]
        total = (self._sizes - length + 1).clip(min=0).sum()
        return _Level(at, places[first[frequent]], counts[frequent], np.log(counts[frequent] / max(1, total)))

    def candidates(self) -> pd.DataFrame:
        """Every frequent n-gram with its scores, by length."""
        return pd.concat([self._scored(length) for length in _ONE_IN], ignore_index=True)

    def _scored(self, length: int) -> pd.DataFrame:
        own = self._levels[length]

        def log_p(start: int, end: int) -> np.ndarray:
            return self._levels[end - start].log_p[self._levels[end - start].at[own.first + start]]

        # For each beginning of the n-gram, its likeliest cut into pieces. Only the whole may not stay in one.
        likeliest = [np.zeros(len(own.first))]
        for end in range(1, length + 1):
            starts = range(int(end == length), end)
            likeliest.append(np.max([likeliest[start] + log_p(start, end) for start in starts], axis=0))
        pmi, numbers = own.log_p - likeliest[-1], self._text[own.first[:, None] + np.arange(length)]
        return pd.DataFrame(
            {
                "ngram": pd.Series([" ".join(self._words[word] for word in row) for row in numbers], dtype=str),
                "length": length,
                "count": own.counts,
                "pmi": pmi,
                "weighted": pmi + own.log_p,
                "naive": own.log_p - sum(log_p(start, start + 1) for start in range(length)),
            }
        )

    def ranked(self, score: str = "pmi", size: int | None = None) -> pd.DataFrame:
        """The masking list: `size` places, some perhaps unfilled, or else as many as cover half of the words.

        `coverage` is the share of words inside a match of that entry or an earlier one.
        """
        table = self.candidates()
        # Rounded, so that equal scores tie whatever the order of their sums.
        by_merit = table.assign(key=table[score].round(9)).sort_values(
            ["key", "count", "ngram"], ascending=[False, False, True]
        )
        table.insert(2, "rank", by_merit.groupby("length").cumcount() + 1)
        joins_at = (table["rank"] * table["length"].map(_ONE_IN)).to_numpy(int)
        order = np.argsort(joins_at, kind="stable")
        coverage = self._covered(np.argsort(order)).cumsum() / max(1, self.words)
        if size is None:
            size = joins_at[order][coverage >= COVERAGE].min(initial=joins_at.max(initial=0))
        return table.iloc[order].assign(coverage=coverage)[joins_at[order] <= size].reset_index(drop=True)

    def _covered(self, turns: np.ndarray) -> np.ndarray:
        """For each turn, the words that the candidate which joins the list then is the first to cover."""
        earliest = np.full(len(self._text), len(turns), np.int32)
        offsets = accumulate((len(self._levels[length].counts) for length in _ONE_IN), initial=0)
        for length, offset in zip(_ONE_IN, offsets, strict=False):
            at = self._levels[length].at
            places = np.flatnonzero(at != _NONE)
            own = turns[offset + at[places]]
            for inside in (places + step for step in range(length)):
                earliest[inside] = np.minimum(earliest[inside], own)
        return np.bincount(earliest, minlength=len(turns) + 1)[:-1]
