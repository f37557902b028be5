"""Random streams, samples, jackknife groups and cross-validation folds."""

import zlib
from collections.abc import Callable

import numpy as np
import pandas as pd

from repana.measures import jackknife
from repana.measures.chance.shuffles import swap_blocks
from repana.studies.options import Options
from repana.studies.subject.columns import Columns

_PAIRINGS = 5


class Sampler:
    """All random choices about one stack's tokens and examples."""

    def __init__(self, columns: Columns, options: Callable[[], Options]) -> None:
        self.columns, self._options = columns, options
        self._groups_by_seed: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def rng(self, purpose: str) -> np.random.Generator:
        """Return a new generator for a purpose, so that no table depends on which other studies ran."""
        return np.random.default_rng([self._options().seed, zlib.crc32(purpose.encode())])

    def draw(self, rows: np.ndarray, most: int, purpose: str) -> np.ndarray:
        """Return up to `most` of the row numbers, in random order. `purpose` names the random stream to use."""
        return self.rng(purpose).permutation(rows)[:most]

    def pairing(self, rows: np.ndarray, purpose: str = "pairing") -> np.ndarray:
        """Return a permutation of the indices of `rows` that swaps whole examples, for a chance level."""
        return swap_blocks(self.columns.example_of_row[rows], self.rng(purpose))

    def pairings(self, rows: np.ndarray, purpose: str = "pairing") -> list[np.ndarray]:
        """Return several such permutations. A chance level from one alone is as noisy as the value beside it."""
        return [self.pairing(rows, f"{purpose} {number}") for number in range(_PAIRINGS)]

    @property
    def example_groups(self) -> np.ndarray:
        """The jackknife group of each example. Repeats of an example share a group, as they add no evidence."""
        return self._groups()[0]

    @property
    def token_groups(self) -> np.ndarray:
        """The jackknife group of each row."""
        return self._groups()[1]

    def folds(self, column: str | None) -> np.ndarray:
        """Return each example's cross-validation fold. Examples with the same value in `column` share a fold."""
        if not column:
            return self.example_groups
        codes = pd.factorize(self.columns.of_examples(column), use_na_sentinel=False)[0]
        sizes, fold_sizes = np.bincount(codes), np.zeros(jackknife.GROUPS)
        fold_of_code = np.zeros(len(sizes), dtype=int)
        # The largest remaining value goes to the smallest fold, which keeps the folds even.
        for code in sorted(self.rng("folds").permutation(len(sizes)), key=lambda code: -sizes[code]):
            fold_of_code[code] = fold_sizes.argmin()
            fold_sizes[fold_of_code[code]] += sizes[code]
        return fold_of_code[codes]

    def mean_replicates(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return jackknife replicates of the mean of one value per row, or only the mean if they share one group."""
        groups = self.token_groups[rows]
        parts = np.stack([np.bincount(groups, weights, jackknife.GROUPS) for weights in (values, None)], axis=1)
        sums, counts = np.array(list(jackknife.over_sums(list(parts[parts[:, 1] > 0])))).T
        return sums / counts

    def _groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the jackknife groups of the examples and of the rows."""
        seed = self._options().seed  # read on every call, so that a cached result cannot hide an undeclared option
        if seed not in self._groups_by_seed:
            codes, distinct = pd.factorize(self.columns.examples["text"])
            groups = self.rng("groups").permutation(len(distinct))[codes] % jackknife.GROUPS
            self._groups_by_seed[seed] = groups, groups[self.columns.example_of_row]
        return self._groups_by_seed[seed]
