"""Measure repana's states with the sampling of Ethayarajh (2019), to test whether it explains a difference."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer

import repana
from repana.measures import contextuality, jackknife
from repana.measures.arrays import directions
from repana.store.pooling import pool
from repana.store.reader import Store
from repana.studies.rows import Row, RowBuilder

_MIN_COUNT, _OCCURRENCES = 5, 3


def mean_cosine_by_sentence(store: Store) -> Iterator[Row]:
    """Yield the expected cosine between tokens of two sentences, if each sentence is equally likely to give one."""
    rows = np.flatnonzero(~store.tokens["special"].to_numpy())
    lengths = torch.from_numpy(np.unique(store.tokens["sentence"].to_numpy()[rows], return_counts=True)[1])
    groups = np.arange(len(lengths)) % jackknife.GROUPS
    first, second = np.triu_indices(len(lengths), 1)
    pairs = jackknife.over_listed_pairs(groups[first], groups[second])
    for layer in store.layers:
        means = pool(directions(store.stack().rows(layer, rows)), lengths, "mean")
        sums = jackknife.over_listed_pairs(groups[first], groups[second], (means @ means.T).numpy()[first, second])
        yield _builder(store).row(layer, "mean_cosine", sums / pairs, np.nan, len(lengths), bounds=(-1, 1))


def self_similarity_of_all_words(checkpoint: str, corpus: Path, count: int, out: Path) -> Iterator[Row]:
    """Yield the self-similarity of `count` words, drawn from all that occur five times in a corpus.

    Occurrences may share a sentence or be in repeats of one, and punctuation is left out. Only the sentences of the
    drawn occurrences are run, and the interval is over words.
    """
    texts, tokenizer = (
        corpus.read_text(encoding="utf-8").rstrip().split("\n"),
        AutoTokenizer.from_pretrained(checkpoint),
    )
    places = defaultdict(list)
    for sentence, ids in enumerate(tokenizer(texts)["input_ids"]):
        for position, token in enumerate(tokenizer.convert_ids_to_tokens(ids)):
            places[token].append((sentence, position))
    words = [word for word, own in places.items() if len(own) >= _MIN_COUNT and any(map(str.isalnum, word))]
    words, rng = sorted(set(words) - set(tokenizer.all_special_tokens)), np.random.default_rng(0)
    drawn = np.concatenate([rng.permutation(places[word])[:_OCCURRENCES] for word in rng.permutation(words)[:count]])
    sentences, sentence_of_place = np.unique(drawn[:, 0], return_inverse=True)
    store = repana.capture(checkpoint, [texts[number] for number in sentences], out)
    rows = np.searchsorted(store.tokens["sentence"], sentence_of_place) + drawn[:, 1]
    for layer in store.layers:
        states = store.stack().rows(layer, rows).unflatten(0, (-1, _OCCURRENCES))
        values = contextuality.self_similarity(contextuality.gram_matrices(states)).numpy()
        replicates = jackknife.over_values(values)
        yield _builder(store).row(layer, "self_similarity", replicates, np.nan, len(values), types=len(words))


def _builder(store: Store) -> RowBuilder:
    """Return the builder of result rows for a store's first stack."""
    return RowBuilder(store.manifest["model"]["label"], store.stacks[0], store.num_layers - 1)
