"""Chooses the sets of tokens within which the `neighbours` study searches."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana.measures.arrays import directions
from repana.studies.base import Skip
from repana.studies.common.groups import type_counts
from repana.studies.phrases import more_data
from repana.studies.subject import Subject

CONTRASTIVE_TYPES = 10
MIN_POOL_ROWS = 20
MAX_MAJORITY_SHARE = 0.9
"""A token type is ambiguous if its most frequent tag covers no more than this share of its occurrences."""
_CROSS_EXAMPLE_POOLS = 16
_CANDIDATE_TYPES = 200  # contrastive types are picked from at least this many, if possible, so that they are close


@dataclass(frozen=True)
class Pool:
    """Rows that are searched together. They are in random order, so that ties favour no type or position."""

    rows: np.ndarray
    queries: np.ndarray
    """The indices into `rows` of the tokens whose neighbours are scored."""

    @property
    def k(self) -> int:
        """The number of neighbours of each query."""
        return int(np.clip(len(self.rows) // 20, 5, 50))


def contrastive_pools(subject: Subject) -> list[Pool]:
    """Return pools in which one type's occurrences are mixed with nine times as many of its closest types."""
    counts, budget = type_counts(subject), subject.budget
    size = int(np.clip(counts.iloc[:_CANDIDATE_TYPES].min() if len(counts) else 0, 10, budget.neighbour_occurrences))
    types = counts.index[counts >= size].to_numpy()[:2000]
    if len(types) <= CONTRASTIVE_TYPES:
        raise Skip(
            f"It needs {CONTRASTIVE_TYPES + 1} tokens that occur {size} times, and there are {len(types)}. "
            f"{more_data()}"
        )
    occurrences = _rows_by_type(subject, subject.ordinary)
    vectors = directions(_type_embeddings(subject, types, occurrences))
    rng = subject.rng("contrastive pools")
    pools = []
    for main in rng.permutation(len(types))[: budget.neighbour_types]:
        cosines = (vectors @ vectors[main]).index_fill(0, torch.tensor(main), -2)
        closest = types[cosines.topk(CONTRASTIVE_TYPES).indices.numpy()]
        # The closest types are interleaved, so that each contributes equally.
        distractors = np.stack([occurrences[token][:size] for token in closest], axis=1).ravel()[: 9 * size]
        rows = rng.permutation(np.concatenate([occurrences[types[main]][:size], distractors]))
        pools.append(Pool(rows, np.flatnonzero(subject.columns.token_ids[rows] == types[main])))
    return pools


def same_type_pools(subject: Subject, rows: np.ndarray) -> list[Pool]:
    """Return a pool for each frequent type. A type needs 100 occurrences, or 20 if it is among the top ten."""
    by_count = sorted(_rows_by_type(subject, rows).values(), key=len, reverse=True)
    frequent = [
        occurrences[: subject.budget.neighbour_occurrences]
        for rank, occurrences in enumerate(by_count)
        if len(occurrences) >= (MIN_POOL_ROWS if rank < 10 else 100)
    ]
    if not frequent:
        raise Skip(f"It needs a token that occurs {MIN_POOL_ROWS} times. {more_data()}")
    drawn = subject.draw(np.arange(len(frequent)), subject.budget.neighbour_types, "own-type pools")
    return [Pool(frequent[index], np.arange(len(frequent[index]))) for index in drawn]


def cross_example_pools(subject: Subject, rows: np.ndarray) -> list[Pool]:
    """Return pools with at most one token of each example, so that no neighbour comes from the query's example."""
    rows, most = subject.draw(rows, len(rows), "occurrences"), subject.budget.neighbour_occurrences
    examples = pd.Series(subject.columns.example_of_row[rows])
    pool_of_row = examples.groupby(examples).cumcount().to_numpy()
    min_rows = max(MIN_POOL_ROWS, min(most, examples.nunique() / 2))
    candidates = (rows[pool_of_row == number][:most] for number in range(_CROSS_EXAMPLE_POOLS))
    if pools := [Pool(members, np.arange(len(members))) for members in candidates if len(members) >= min_rows]:
        return pools
    raise Skip(f"It needs {subject.modality.example.count(MIN_POOL_ROWS)}. {more_data()}")


def ambiguous_rows(subject: Subject, rows: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """Return the rows of frequent types whose tag varies. For any other type, neighbours agree in every layer."""
    token_ids = subject.columns.token_ids[rows]
    counts = pd.Series(tags[rows]).groupby(token_ids).value_counts().groupby(level=0)
    is_ambiguous = (counts.sum() >= MIN_POOL_ROWS) & (counts.max() <= MAX_MAJORITY_SHARE * counts.sum())
    return rows[np.isin(token_ids, is_ambiguous.index[is_ambiguous])]


def _rows_by_type(subject: Subject, rows: np.ndarray) -> dict[int, np.ndarray]:
    """Return the rows of each token type, in random order."""
    rows = subject.draw(rows, len(rows), "occurrences")
    by_type = pd.Series(rows).groupby(subject.columns.token_ids[rows]).indices
    return {token: rows[indices] for token, indices in by_type.items()}


def _type_embeddings(subject: Subject, types: np.ndarray, occurrences: dict[int, np.ndarray]) -> Tensor:
    """Return a vector per type: its row of the embedding table, or else its mean state in the lowest layer."""
    table = subject.stack.embeddings()
    if table is not None:
        ids, vectors = table
        return vectors[np.searchsorted(ids, types)]
    return torch.stack([subject.states(subject.layers[0], occurrences[token][:100]).mean(0) for token in types])
