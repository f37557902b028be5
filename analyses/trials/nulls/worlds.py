"""Synthetic states that lack some effect, but otherwise look like real ones.

Token types follow Zipf's law. A sentence has a topic word, and its states share half of their noise. Some sentences are
repeated, and two dimensions are far larger than the others.
"""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from scipy.stats import ortho_group

import repana
from analyses.trials.world import along_trees, noise, random_heads
from repana.store.reader import Store
from repana.store.shards import states_key, write_shard
from repana.store.sites import Layer

WIDTH, TYPES = 16, 200
LAYERS: tuple[Layer, ...] = (0, 1, 2, 3, "final")
SCALES = np.where(np.arange(WIDTH) < 2, 20.0, 1.0)
_FREQUENCIES = 1 / np.arange(1, TYPES + 1) / (1 / np.arange(1, TYPES + 1)).sum()
_TAGS = {"NOUN": 0.5, "VERB": 0.3, "DET": 0.2}
_ON_TOPIC = 0.3
_REPEATED, _COPIES, _AUTHORS = 5, 14, 30


@dataclass(frozen=True)
class Corpus:
    """The distinct sentences of a synthetic corpus, and the mean state of each token type."""

    tokens: pd.DataFrame
    sentences: pd.DataFrame
    type_means: np.ndarray

    @classmethod
    def draw(cls, size: int, rng: np.random.Generator) -> "Corpus":
        """Draw `size` distinct sentences, with balanced and unbalanced labels for both words and sentences."""
        is_long, author = rng.random(size) < 0.5, rng.integers(_AUTHORS, size=size)
        sentence = np.repeat(np.arange(size), np.where(is_long, rng.integers(8, 24, size), rng.integers(5, 14, size)))
        ids = _token_ids(sentence, rng)

        def tags(shares: list[float]) -> np.ndarray:
            """Give each token the tag of its type, of its sentence, or a random one."""
            by_type, by_sentence, own = (rng.choice(len(shares), n, p=shares) for n in (TYPES, size, len(ids)))
            return np.choose(rng.choice(3, len(ids), p=[0.5, 0.25, 0.25]), [by_type[ids], by_sentence[sentence], own])

        tokens = pd.DataFrame(
            {
                "sentence": sentence,
                "token": [f"t{number}" for number in ids],
                "token_id": ids,
                "word": [f"t{number}" for number in ids],
                "word_index": np.arange(len(ids)) - np.searchsorted(sentence, sentence),
                "upos": np.array(list(_TAGS))[tags(list(_TAGS.values()))],
                "balanced_tag": tags([0.2] * 5),
                "supersense": np.array(["noun.act", "noun.food", "noun.time"])[tags([0.5, 0.3, 0.2])],
            }
        )
        sentences = pd.DataFrame(
            {
                "text": [f"{number} {' '.join(own)}" for number, own in tokens.groupby("sentence")["token"]],
                "target": [f"partner {number}" for number in range(size)],
                "genre": np.where(is_long, "long", "short"),
                "balanced": rng.permutation(size) % 10,
                "unbalanced": rng.choice(["a", "b", "c"], size, p=[0.7, 0.2, 0.1]),
                "amount": rng.normal(size=size),
                "topics": [json.dumps([name for name in "xyz" if rng.random() < 0.3]) for _ in range(size)],
                "author": author,
                "label_of_author": rng.permutation(_AUTHORS)[author] % 3,
            }
        )
        type_means = rng.normal(size=(TYPES, WIDTH))
        sentences["amount_of_author"] = rng.normal(size=_AUTHORS)[author]
        tokens["head_index"] = random_heads(sentence, rng)
        return cls(tokens, sentences, type_means)

    @property
    def sentence_of_row(self) -> np.ndarray:
        """The sentence of each token."""
        return self.tokens["sentence"].to_numpy()

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """Return standard normal states that are correlated within each sentence."""
        return noise(self.sentence_of_row, rng, WIDTH)

    def store(self, states: list[np.ndarray], folder: Path, like: Store | None = None) -> Store:
        """Write a store of the states of each layer, with many copies of the first few sentences at its end.

        With `like`, an earlier store of this corpus, its tables are copied, which is faster than building them.
        """
        shown = np.concatenate([np.arange(len(self.sentences)), np.tile(np.arange(_REPEATED), _COPIES)])
        rows_of = self.tokens.groupby("sentence").indices
        rows = np.concatenate([rows_of[number] for number in shown])
        layers = {layer: torch.from_numpy(own[rows]).float() for layer, own in zip(LAYERS, states, strict=True)}
        if like is None:
            numbers = np.repeat(np.arange(len(shown)), [len(rows_of[number]) for number in shown])
            tokens = self.tokens.iloc[rows].assign(sentence=numbers)
            sentences = self.sentences.iloc[shown].assign(sentence=np.arange(len(shown)))
            return repana.store_from_arrays(layers, tokens, folder, sentences=sentences, causal=True, overwrite=True)
        shutil.copytree(like.path, folder, dirs_exist_ok=True)
        for shard in like.shards:
            tensors = load_file(shard)
            new = {states_key("decoder", layer): own[tensors["decoder/rows"]] for layer, own in layers.items()}
            write_shard(folder / shard.name, tensors | new)
        return Store(folder, checked=True)


def _token_ids(sentence: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a token for each row. Some are their sentence's topic word."""
    topics, others = (rng.choice(TYPES, count, p=_FREQUENCIES) for count in (sentence.max() + 1, len(sentence)))
    return np.where(rng.random(len(sentence)) < _ON_TOPIC, topics[sentence], others)


def unrelated(corpus: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    """Each layer holds the states of some other text, so it is unrelated to the tokens, labels and other layers."""
    return [SCALES * (corpus.type_means[_token_ids(corpus.sentence_of_row, rng)] + corpus.noise(rng)) for _ in LAYERS]


def without_context(corpus: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    """States share a direction and hold their position, but are unrelated to their token and their sentence."""
    positions = corpus.tokens.groupby("sentence").cumcount().to_numpy()
    shared = 1 + rng.normal(size=(positions.max() + 1, WIDTH))[positions]
    return [SCALES * (shared + rng.normal(size=shared.shape)) for _ in LAYERS]


def by_author(corpus: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    """Unrelated states, plus an offset for each author that says nothing about the author's label."""
    author = corpus.sentences["author"].to_numpy()[corpus.sentence_of_row]
    return [states + SCALES * rng.normal(size=(_AUTHORS, WIDTH))[author] for states in unrelated(corpus, rng)]


def equal_layers(corpus: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    """Every layer, of every model, holds the token and its labels equally well, with noise of its own."""
    tag, label = pd.factorize(corpus.tokens["upos"])[0], corpus.sentences["balanced"].to_numpy()[corpus.sentence_of_row]
    means = corpus.type_means
    signal = means[corpus.tokens["token_id"]] + 0.4 * means[-1 - tag] + 0.4 * means[-10 - label]
    return [SCALES * (signal + corpus.noise(rng)) for _ in LAYERS]


def word_order(corpus: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    """Unrelated states, plus each word's position. They give the chain of adjacent words, and no more of the tree."""
    position = corpus.tokens["word_index"].to_numpy()[:, None] * np.eye(WIDTH)[-1]
    return [states + 10 * position for states in unrelated(corpus, rng)]


def equal_trees(corpus: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    """Every layer, of every model, holds the dependency tree equally well, with noise of its own."""
    sentence, heads = corpus.sentence_of_row, corpus.tokens["head_index"].to_numpy()
    steps = (rng.normal(size=(len(heads), WIDTH)) for _ in LAYERS)
    return [SCALES * (along_trees(sentence, heads, own) + corpus.noise(rng)) for own in steps]


def linear_blocks(corpus: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    """Every block treats all tokens alike: it applies one linear map, and adds noise."""
    layers = [2 * corpus.type_means[corpus.tokens["token_id"]] + corpus.noise(rng)]
    for _ in LAYERS[1:]:
        layers.append(0.9 * layers[-1] @ ortho_group.rvs(WIDTH, random_state=rng) + 0.5 * corpus.noise(rng))
    return [SCALES * states for states in layers]


def isotropic(corpus: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    """No direction is preferred."""
    return [corpus.noise(rng) for _ in LAYERS]


def shifted(corpus: Corpus, rng: np.random.Generator) -> list[np.ndarray]:
    """The states share a mean, to which every dimension contributes equally."""
    return [states + 1 for states in isotropic(corpus, rng)]


World = Callable[[Corpus, np.random.Generator], list[np.ndarray]]
