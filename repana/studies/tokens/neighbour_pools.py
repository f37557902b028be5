"""Which occurrences the nearest-neighbour tests search among."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana.studies.base import MORE_TEXT, Skip
from repana.studies.subject import Subject

MAIN_TYPES = 100
CONTRASTIVE_TYPES = 10
MOST_OCCURRENCES = 1000
AMBIGUOUS = 0.9  # a type is ambiguous if its commonest tag covers no more than this
_MIXED_POOLS = 16
_CANDIDATE_TYPES = 200  # contrastive types are picked from so many if the corpus allows, so that they are close


@dataclass(frozen=True)
class Pool:
    """Rows that are searched together. They are in random order, so that ties favour no type or position."""

    rows: np.ndarray
    queries: np.ndarray
    """The places in `rows` of the main type."""

    @property
    def k(self) -> int:
        return int(np.clip(len(self.rows) // 20, 5, 50))


def contrastive_pools(subject: Subject) -> list[Pool]:
    """Each main type among nine times as many occurrences of the types that are closest to it in the embeddings."""
    counts = subject.frequencies
    size = int(np.clip(counts.iloc[:_CANDIDATE_TYPES].min() if len(counts) else 0, 10, MOST_OCCURRENCES))
    types = counts.index[counts >= size].to_numpy()[:2000]
    if len(types) <= CONTRASTIVE_TYPES:
        raise Skip(
            f"It needs {CONTRASTIVE_TYPES + 1} tokens that occur {size} times, and there are {len(types)}. {MORE_TEXT}"
        )
    occurrences = _occurrences(subject, subject.ordinary)
    vectors = torch.nn.functional.normalize(_embeddings(subject, types, occurrences), dim=1)
    rng = subject.rng("contrastive pools")
    pools = []
    for main in rng.permutation(len(types))[:MAIN_TYPES]:
        closeness = (vectors @ vectors[main]).index_fill(0, torch.tensor(main), -2)
        others = types[closeness.topk(CONTRASTIVE_TYPES).indices.numpy()]
        # Taken in turn from each contrastive type, so that they share the nine tenths evenly.
        rivals = np.stack([occurrences[other][:size] for other in others], axis=1).ravel()[: 9 * size]
        rows = rng.permutation(np.concatenate([occurrences[types[main]][:size], rivals]))
        pools.append(Pool(rows, np.flatnonzero(subject.token_ids[rows] == types[main])))
    return pools


def own_type_pools(subject: Subject, rows: np.ndarray) -> list[Pool]:
    """Each frequent type among its own occurrences: those with 100 or more, or down to 20 until there are ten types."""
    by_count = sorted(_occurrences(subject, rows).values(), key=len, reverse=True)
    chosen = [own[:MOST_OCCURRENCES] for rank, own in enumerate(by_count) if len(own) >= (20 if rank < 10 else 100)]
    if not chosen:
        raise Skip(f"It needs a token that occurs 20 times. {MORE_TEXT}")
    drawn = subject.draw(np.arange(len(chosen)), MAIN_TYPES, "own-type pools")
    return [Pool(chosen[index], np.arange(len(chosen[index]))) for index in drawn]


def one_of_each_pools(subject: Subject, rows: np.ndarray) -> list[Pool]:
    """Pools with one token of each example, so that no neighbour comes from the query's own image or molecule."""
    rows = subject.draw(rows, len(rows), "occurrences")
    sentences = pd.Series(subject.tokens["sentence"].to_numpy()[rows])
    turn = sentences.groupby(sentences).cumcount().to_numpy()
    pools = (rows[turn == number][:MOST_OCCURRENCES] for number in range(_MIXED_POOLS))
    if found := [
        Pool(own, np.arange(len(own)))
        for own in pools
        if len(own) >= max(20, min(MOST_OCCURRENCES, sentences.nunique() / 2))
    ]:
        return found
    raise Skip(f"It needs 20 sentences. {MORE_TEXT}")


def ambiguous_rows(subject: Subject, rows: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """The rows of frequent types whose tag varies. The neighbours of any other type agree whatever the layer does."""
    counts = pd.Series(tags[rows]).groupby(subject.token_ids[rows]).value_counts().groupby(level=0)
    ambiguous = (counts.sum() >= 20) & (counts.max() <= AMBIGUOUS * counts.sum())
    return rows[np.isin(subject.token_ids[rows], ambiguous.index[ambiguous])]


def _occurrences(subject: Subject, rows: np.ndarray) -> dict[int, np.ndarray]:
    """Each type's rows, in random order."""
    rows = subject.draw(rows, len(rows), "occurrences")
    return {token: rows[places] for token, places in pd.Series(rows).groupby(subject.token_ids[rows]).indices.items()}


def _embeddings(subject: Subject, types: np.ndarray, occurrences: dict[int, np.ndarray]) -> Tensor:
    """From the model's table, or else each type's mean state in the lowest layer."""
    table = subject.stack.embeddings()
    if table is not None:
        ids, vectors = table
        return vectors[np.searchsorted(ids, types)]
    return torch.stack([subject.states(subject.layers[0], occurrences[token][:100]).mean(0) for token in types])
