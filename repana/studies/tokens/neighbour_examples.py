"""Nearest neighbours in their sentences, which a reader of the report can judge by eye."""

from typing import Any

import numpy as np
import torch

from repana.measures.neighbours import nearest_others
from repana.studies.common.passages import passage
from repana.studies.subject import Subject

QUERIES = 30
NEIGHBOURS = 8


def neighbour_examples(subject: Subject) -> dict[str, Any]:
    """Find the nearest neighbours of a few words in each layer.

    Returns:
        A dict for the report. `passages` lists [before, token, after], starting with the queries.
        `neighbours[layer][query]` lists [passage number, cosine], nearest first.
    """
    queries, pool = example_pool(subject)
    passage_numbers = {index: index for index in range(len(queries))}
    neighbours = []
    for layer in subject.layers:
        states = subject.states(layer, pool)
        nearest = nearest_others(states, min(NEIGHBOURS, len(pool) - 1), slice(len(queries)))
        cosines = torch.cosine_similarity(states[: len(queries), None], states[nearest], dim=2)
        neighbours.append(
            [
                [
                    [passage_numbers.setdefault(index, len(passage_numbers)), round(cosine, 3)]
                    for index, cosine in zip(*of_query, strict=True)
                ]
                for of_query in zip(nearest.tolist(), cosines.tolist(), strict=True)
            ]
        )
    passages = [
        passage(subject.columns.texts[row.sentence], row.start, row.end)
        for row in subject.tokens.iloc[pool[list(passage_numbers)]].itertuples()
    ]
    return {"pool": len(pool), "passages": passages, "layers": subject.layers, "neighbours": neighbours}


def example_pool(subject: Subject) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers of the query tokens, and those of the tokens to search, which start with the queries."""
    queries = _query_rows(subject)
    others = subject.draw(np.setdiff1d(subject.ordinary, queries), subject.budget.browsing_tokens, "examples")
    return queries, np.concatenate([queries, others])


def _query_rows(subject: Subject) -> np.ndarray:
    """Pick words by sentence and relative position, so that models with different tokenizers get similar queries."""
    tokens = subject.tokens.iloc[subject.ordinary].dropna(subset="word")
    tokens = tokens[tokens["word"].str.isalpha()] if tokens["word"].str.isalpha().any() else tokens
    rng, picks = subject.rng("example occurrences"), []
    for sentence in rng.permutation(len(subject.store.sentences))[:QUERIES]:
        words, position = tokens[tokens["sentence"] == sentence].drop_duplicates("word_index"), rng.random()
        if len(words):
            picks.append(words.index[int(position * len(words))])
    return np.array(picks or subject.ordinary[:1])
