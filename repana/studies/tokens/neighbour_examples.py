"""Nearest neighbours in their sentences, for a reader of the report to judge by eye."""

from typing import Any

import numpy as np
import torch

from repana.measures.neighbours import nearest_others
from repana.studies.subject import Subject

OCCURRENCES = 30
NEIGHBOURS = 8
MOST_POOL_ROWS = 20_000
_CONTEXT = 70  # characters on either side


def neighbour_examples(subject: Subject) -> dict[str, Any]:
    """`passages` are [before, token, after]; `neighbours[layer][query]` lists [passage, cosine], nearest first."""
    queries, pool = example_pool(subject)
    numbers = {place: place for place in range(len(queries))}
    neighbours = {}
    for layer in subject.layers:
        states = subject.states(layer, pool)
        nearest = nearest_others(states, min(NEIGHBOURS, len(pool) - 1), slice(len(queries)))
        cosines = torch.cosine_similarity(states[: len(queries), None], states[nearest], dim=2)
        neighbours[layer] = [
            [[numbers.setdefault(place, len(numbers)), round(cosine, 3)] for place, cosine in zip(*found, strict=True)]
            for found in zip(nearest.tolist(), cosines.tolist(), strict=True)
        ]
    passages = [
        passage(subject.texts[row.sentence], row.start, row.end)
        for row in subject.tokens.iloc[pool[list(numbers)]].itertuples()
    ]
    return {"pool": len(pool), "passages": passages, "layers": subject.layers, "neighbours": list(neighbours.values())}


def example_pool(subject: Subject) -> tuple[np.ndarray, np.ndarray]:
    """The queries, and the pool that begins with them."""
    queries = _occurrences(subject)
    others = subject.draw(np.setdiff1d(subject.ordinary, queries), MOST_POOL_ROWS, "examples")
    return queries, np.concatenate([queries, others])


def _occurrences(subject: Subject) -> np.ndarray:
    """Picked by sentence and place in it, so that models with other tokenizers get much the same ones."""
    tokens = subject.tokens.iloc[subject.ordinary].dropna(subset="word")
    tokens = tokens[tokens["word"].str.isalpha()] if tokens["word"].str.isalpha().any() else tokens
    rng, picks = subject.rng("example occurrences"), []
    for sentence in rng.permutation(len(subject.store.sentences))[:OCCURRENCES]:
        words, place = tokens[tokens["sentence"] == sentence].drop_duplicates("word_index"), rng.random()
        picks += list(words.index[int(place * len(words)) :][:1])
    return np.array(picks or subject.ordinary[:1])


def passage(text: str, start: int, end: int) -> list[str]:
    before, after = text[:start], text[end:]
    return [
        "…" * (len(before) > _CONTEXT) + before[-_CONTEXT:],
        text[start:end],
        after[:_CONTEXT] + "…" * (len(after) > _CONTEXT),
    ]
