"""Each sentence's nearest neighbours in a corpus, by TF-IDF or by an encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from repana._utils.errors import RepanaError
from repana._utils.progress import progress
from repana.extraction.reruns.text_model import reader_of

TFIDF = "tfidf"
NEARBY = 5
_COMMON = 0.05  # a word in a larger share of the sentences weighs little, and would make every pair a candidate
_ENTRIES = 1 << 24


@dataclass(frozen=True)
class Related:
    """(anchors, k), most similar first. Where an anchor has fewer, the rest are -1 and NaN."""

    rows: np.ndarray
    cosines: np.ndarray


def find_related(
    anchors: Sequence[str],
    pool: Sequence[str],
    k: int,
    retriever: Any = TFIDF,
    nearby: int = NEARBY,
    *loading: Any,
) -> Related:
    """No neighbour repeats its anchor or another neighbour, or stands within `nearby` sentences of the anchor.

    `loading` goes to `reader_of`.
    """
    keys = pd.factorize(np.array([text.strip().casefold() for text in (*pool, *anchors)], dtype=object))[0]
    pool_keys, anchor_keys = keys[: len(pool)], keys[len(pool) :]
    places = pd.Series(pool_keys).groupby(pool_keys).indices
    is_first, window = ~pd.Series(pool_keys).duplicated().to_numpy(), np.arange(-nearby, nearby + 1)
    found = Related(np.full((len(anchors), k), -1), np.full((len(anchors), k), np.nan))
    cosines = _by_tfidf(anchors, pool) if retriever == TFIDF else _by_encoder(anchors, pool, retriever, loading)
    with progress("Finding neighbours", len(anchors)) as advance:
        for anchor, (rows, values) in enumerate(cosines):
            own = places.get(anchor_keys[anchor], np.empty(0, int))
            allowed = is_first[rows] & (values > 0) & ~np.isin(rows, own[:, None] + window)
            rows, values = rows[allowed], values[allowed]
            best = np.flatnonzero(values >= np.partition(values, -k)[-k]) if len(rows) > k else np.arange(len(rows))
            best = best[np.lexsort((rows[best], -values[best]))][:k]
            found.rows[anchor, : len(best)], found.cosines[anchor, : len(best)] = rows[best], values[best]
            advance(1)
    return found


def tfidf(pool: Sequence[str], *others: Sequence[str]) -> list[Any]:
    """Sparse unit rows for each list of texts, with the weights of the first."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    weigher = TfidfVectorizer(sublinear_tf=True, max_df=max(1000, int(_COMMON * len(pool))), dtype=np.float32)
    try:
        return [weigher.fit_transform(pool), *map(weigher.transform, others)]
    except ValueError:
        raise RepanaError("TF-IDF: the corpus has no word that tells sentences apart. Use more varied text.") from None


def _by_tfidf(anchors: Sequence[str], pool: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    vectors, queries = tfidf(pool, anchors)
    by_word, step = vectors.T.tocsr(), max(1, _ENTRIES // len(pool))
    for start in range(0, len(anchors), step):
        block = queries[start : start + step] @ by_word
        yield from zip(*(np.split(part, block.indptr[1:-1]) for part in (block.indices, block.data)), strict=True)


def _by_encoder(
    anchors: Sequence[str], pool: Sequence[str], encoder: Any, loading: Sequence[Any]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    with reader_of(encoder, *loading) as reader:
        vectors, queries = (torch.nn.functional.normalize(reader.sentence_states(texts)) for texts in (pool, anchors))
    rows = np.arange(len(pool))
    return (
        (rows, cosines)
        for block in queries.split(max(1, _ENTRIES // len(pool)))
        for cosines in (block @ vectors.T).numpy()
    )
