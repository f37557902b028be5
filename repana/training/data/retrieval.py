"""Find each sentence's nearest neighbours in a corpus, by TF-IDF or with an encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from repana._utils.errors import RepanaError
from repana._utils.progress import progress
from repana.extraction.reruns.text_model import open_text_model

TFIDF = "tfidf"
NEARBY = 5
_MAX_DOCUMENT_FREQUENCY = 0.05  # more frequent words carry little weight and make the product dense
_MAX_BLOCK_ENTRIES = 1 << 24


@dataclass(frozen=True)
class Neighbours:
    """Each anchor's neighbours, most similar first, as (anchors, k) arrays padded with -1 and NaN."""

    rows: np.ndarray
    cosines: np.ndarray


def find_related(
    anchors: Sequence[str],
    pool: Sequence[str],
    k: int,
    retriever: Any = TFIDF,
    nearby: int = NEARBY,
    *loading: Any,
) -> Neighbours:
    """Find the `k` sentences of `pool` that are most similar to each anchor.

    Copies of the anchor, copies of another neighbour, and sentences within `nearby` positions of the anchor are
    excluded. `retriever` is "tfidf" or an encoder checkpoint, which is loaded with the arguments in `loading`.
    """
    keys = pd.factorize(np.array([text.strip().casefold() for text in (*pool, *anchors)], dtype=object))[0]
    pool_keys, anchor_keys = keys[: len(pool)], keys[len(pool) :]
    positions = pd.Series(pool_keys).groupby(pool_keys).indices
    is_first, window = ~pd.Series(pool_keys).duplicated().to_numpy(), np.arange(-nearby, nearby + 1)
    neighbours = Neighbours(np.full((len(anchors), k), -1), np.full((len(anchors), k), np.nan))
    cosines = (
        _tfidf_cosines(anchors, pool) if retriever == TFIDF else _encoder_cosines(anchors, pool, retriever, loading)
    )
    with progress("Finding neighbours", len(anchors)) as advance:
        for anchor, (rows, values) in enumerate(cosines):
            anchor_positions = positions.get(anchor_keys[anchor], np.empty(0, int))
            allowed = is_first[rows] & (values > 0) & ~np.isin(rows, anchor_positions[:, None] + window)
            rows, values = rows[allowed], values[allowed]
            best = np.flatnonzero(values >= np.partition(values, -k)[-k]) if len(rows) > k else np.arange(len(rows))
            best = best[np.lexsort((rows[best], -values[best]))][:k]
            neighbours.rows[anchor, : len(best)], neighbours.cosines[anchor, : len(best)] = rows[best], values[best]
            advance(1)
    return neighbours


def tfidf(pool: Sequence[str], *others: Sequence[str]) -> list[Any]:
    """Fit TF-IDF on `pool`. Return sparse unit-length vectors for `pool` and for each list in `others`."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(
        sublinear_tf=True, max_df=max(1000, int(_MAX_DOCUMENT_FREQUENCY * len(pool))), dtype=np.float32
    )
    try:
        return [vectorizer.fit_transform(pool), *map(vectorizer.transform, others)]
    except ValueError:
        raise RepanaError(
            "TF-IDF: the corpus has no word that distinguishes sentences.", hint="Use more varied text."
        ) from None


def tfidf_pair_cosines(first: Sequence[str], second: Sequence[str]) -> np.ndarray:
    """Return the TF-IDF cosine of each pair of texts, with weights that are fitted on both sides."""
    _, left, right = tfidf([*first, *second], first, second)
    return np.asarray(left.multiply(right).sum(1))[:, 0]


def _tfidf_cosines(anchors: Sequence[str], pool: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each anchor, the pool rows that share a word with it and their TF-IDF cosines."""
    vectors, queries = tfidf(pool, anchors)
    by_word, step = vectors.T.tocsr(), max(1, _MAX_BLOCK_ENTRIES // len(pool))
    for start in range(0, len(anchors), step):
        block = queries[start : start + step] @ by_word
        yield from zip(*(np.split(part, block.indptr[1:-1]) for part in (block.indices, block.data)), strict=True)


def _encoder_cosines(
    anchors: Sequence[str], pool: Sequence[str], encoder: Any, loading: Sequence[Any]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Return, for each anchor, all pool rows and the cosines of their sentence embeddings with it."""
    with open_text_model(encoder, *loading) as text_model:
        vectors, queries = (
            torch.nn.functional.normalize(text_model.sentence_states(texts)) for texts in (pool, anchors)
        )
    rows = np.arange(len(pool))
    return (
        (rows, cosines)
        for block in queries.split(max(1, _MAX_BLOCK_ENTRIES // len(pool)))
        for cosines in (block @ vectors.T).numpy()
    )
