"""Synthetic corpora whose measures are known. The tokens of a sentence share half their variance, and a topic."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import entropy, norm

import repana
from repana.store.reader import Store

WIDTH, TYPES, TAG_SHIFT, CORRELATION = 8, 12, 1.5, 0.8
SEPARATE, GAUSSIAN, CORRELATED, TAGGED, BLURRED, BLURRED_AGAIN = range(6)
"""The layers."""
_SPREADS, _MEAN = 0.75 ** np.arange(WIDTH), 0.5 * np.eye(WIDTH)[0]
_PLACES = np.random.default_rng(0).normal(size=(TYPES, WIDTH))
_FAITHFUL = 0.6  # the share of sentences whose states lie at their own tokens' places
_ON_TOPIC = 0.4
_PAIRS = 2_000_000


def noise(sentences: np.ndarray, rng: np.random.Generator, width: int = WIDTH) -> np.ndarray:
    """Return standard normal noise, in which the tokens of a sentence share half of their variance."""
    shared = rng.normal(size=(sentences.max() + 1, width))
    return (shared[sentences] + rng.normal(size=(len(sentences), width))) / np.sqrt(2)


def store(size: int, rng: np.random.Generator, folder: Path) -> Store:
    """Write a store of `size` synthetic sentences, with a different known structure in each layer."""
    sentence = np.repeat(np.arange(size), rng.integers(5, 20, size))
    topics = rng.integers(TYPES, size=size)[sentence]
    token = np.where(rng.random(len(sentence)) < _ON_TOPIC, topics, rng.integers(TYPES, size=len(sentence)))
    place = np.where((rng.random(size) < _FAITHFUL)[sentence], token, rng.integers(TYPES, size=len(sentence)))
    tag, mood = noise(sentence, rng, 1)[:, 0] > 0, rng.random(size) < 0.5
    x, blurred = noise(sentence, rng), _PLACES[token] + noise(sentence, rng)
    layers = [
        100 * _PLACES[place] + noise(sentence, rng),
        _MEAN + _SPREADS * x,
        _MEAN + _SPREADS * (CORRELATION * x + np.sqrt(1 - CORRELATION**2) * noise(sentence, rng)),
        TAG_SHIFT * (tag - 0.5)[:, None] * np.eye(WIDTH)[0] + noise(sentence, rng),
        blurred + mood[sentence, None] * np.eye(WIDTH)[0],
        blurred + mood[sentence, None] * np.eye(WIDTH)[0] + 0.1 * noise(sentence, rng),
    ]
    tokens = pd.DataFrame({"sentence": sentence, "token": [f"t{n}" for n in token], "upos": np.where(tag, "A", "B")})
    texts = [f"{number} {' '.join(own)}" for number, own in tokens.groupby("sentence")["token"]]
    sentences = pd.DataFrame({"text": texts, "mood": np.where(mood, "up", "down")})
    layers = [layer.astype(np.float32) for layer in layers]
    return repana.store_from_arrays(layers, tokens, folder, sentences=sentences, overwrite=True)


def random_heads(sentences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each token's head in a random tree: the token before it, or as often any earlier one. The first has -1."""
    position = np.arange(len(sentences)) - np.searchsorted(sentences, sentences)
    return np.where((rng.random(len(position)) < 0.5) | (position == 0), position - 1, rng.integers(position.clip(1)))


def along_trees(sentences: np.ndarray, heads: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return states in which each token lies one step from its head, so that squared distances follow the tree's."""
    states, head_rows = steps.copy(), np.searchsorted(sentences, sentences) + heads
    for row in np.flatnonzero(heads >= 0):
        states[row] += states[head_rows[row]]
    return states


def treebank(size: int, rng: np.random.Generator, folder: Path) -> Store:
    """Write a store of `size` sentences with random trees, which two layers hold equally well."""
    sentence = np.repeat(np.arange(size), rng.integers(5, 20, size))
    heads = random_heads(sentence, rng)
    signal = along_trees(sentence, heads, rng.normal(size=(len(sentence), WIDTH)))
    tokens = pd.DataFrame({"sentence": sentence, "token": [f"t{n}" for n in range(len(heads))], "head_index": heads})
    layers = [(signal + noise(sentence, rng)).astype(np.float32) for _ in range(2)]
    return repana.store_from_arrays(layers, tokens, folder)


def truths() -> dict[str, float]:
    """Return each measure's true value: in closed form, or for the two means over pairs, from a large sample."""
    pairs = _MEAN + _SPREADS * np.random.default_rng(0).normal(size=(2, _PAIRS, WIDTH))
    cosines = np.prod(pairs / np.linalg.norm(pairs, axis=2, keepdims=True), axis=0).sum(1)
    channel = _FAITHFUL * np.eye(TYPES)[0] + (1 - _FAITHFUL) / TYPES
    return {
        "input_token": np.log(TYPES) - entropy(channel),
        "uniformity": np.log(np.exp(4 * cosines - 4).mean()),
        "mean_cosine": cosines.mean(),
        "effective_rank": np.exp(entropy(np.sqrt(_SPREADS**2 + _MEAN**2))),
        "top_variance_share": (_SPREADS[:3] ** 2).sum() / (_SPREADS**2).sum(),
        "isoscore": ((_SPREADS**2).sum() ** 2 / (_SPREADS**4).sum() - 1) / (WIDTH - 1),
        "pwcca_distance": 1 - CORRELATION,
        "accuracy": norm.cdf(TAG_SHIFT / 2),
    }
