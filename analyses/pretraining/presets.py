"""The five experiments, and their three sizes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from analyses.experiment import TINY_BERT

INITIAL, BASE = "initial model", "random tokens"
TFIDF, COPYING = BASELINES = ("TF-IDF", "rule without context")
DESIGNS = {"neighbours, together": "neighbours", "neighbours, apart": "neighbours-apart", "random, together": "random"}
DEPTHS, RANKS = ("middle", "shallow", "deep"), ("full rank", "rank d/4", "rank d/16")
MASKED_EXPERIMENTS = ("masking", "examples", "senses")


@dataclass(frozen=True)
class Preset:
    """The data, training settings and sample sizes for one size of the experiments."""

    language_models: Mapping[str, Any]
    """The recipe of the experiments on depth and rank, which train from scratch."""
    masked_models: Mapping[str, Any]
    """The recipe of the other experiments, which continue the pretrained model `init`."""
    retriever: str = "sentence-transformers/all-MiniLM-L6-v2"
    books: tuple[str, ...] = ()
    """The books to train on. If empty, all that are not held out."""
    held_out: tuple[str, ...] = ("1342", "215", "36", "120", "2814")
    seeds: int = 3
    rate_doublings: int = 3
    """How often the search for a depth arm's learning rate may double or halve the recipe's."""
    tokens: int = 20_000
    """The number of tokens to measure on, per corpus."""
    pairs: int = 1500
    anchors: int = 3000
    pool: int = 8000
    """The number of sentences among which neighbours are found, from the books and again from Wikipedia."""
    arms: int = 4
    """The maximum number of arms per experiment."""


def experiments(language_models: Mapping[str, Any]) -> dict[str, dict[str, dict[str, Any]]]:
    """Return each experiment's arms with the recipe keys that are specific to them. The first arm is the baseline."""
    layers, width = language_models["layers"], language_models["width"]
    senses = {"plain": None, "input and loss": "both", "input": "input", "loss": "loss"}
    return {
        "depth": {
            label: {"params": 12 * layers * width**2, "width": None, "layers": depth}
            for label, depth in zip(DEPTHS, (layers, max(1, layers // 3), 2 * layers), strict=True)
        },
        "rank": {
            label: _at_equal_size(max(1, width // share), layers, width, language_models["vocabulary"])
            for label, share in zip(RANKS, (1, 4, 16), strict=True)
        },
        "examples": {label: {"examples": design} for label, design in DESIGNS.items()},
        "senses": {label: {"masking": "senses", "senses": use} for label, use in senses.items()},
        "masking": {
            label: {"masking": scheme} for label, scheme in ((BASE, "token"), ("PMI", "pmi"), ("random spans", "span"))
        },
    }


def _at_equal_size(rank: int, layers: int, width: int, vocabulary: int) -> dict[str, int]:
    """Return the keys of an embedding rank, with the parameters that it saves added to the feed-forward layers."""
    saved, per_unit = (vocabulary + width) * (width - rank), layers * (2 * width + 1)
    return {"embedding_rank": rank, "feed_forward": 4 * width + round(saved / per_unit)}


# No run sees a token often enough to overfit.
_COMMON = {"examples": "passages", "dropout": 0.0, "label_smoothing": 0.0, "decay": "linear"}
_FROM_SCRATCH = _COMMON | {"objective": "lm", "pre_norm": True, "optimizer": "muon"}
_CONTINUED = _COMMON | {"objective": "mlm", "init": TINY_BERT}
_TWO_STEPS = {"max_length": 64, "steps": 2, "warmup": 1}
PRESETS = {
    "smoke": Preset(
        _FROM_SCRATCH | _TWO_STEPS | {"vocabulary": 1500, "layers": 2, "width": 8, "heads": 2, "learning_rate": 1e-2},
        _CONTINUED | _TWO_STEPS | {"learning_rate": 1e-3},
        retriever="tfidf",
        books=("11",),
        held_out=("1064",),
        seeds=1,
        rate_doublings=0,
        tokens=1500,
        pairs=60,
        anchors=100,
        pool=1000,
        arms=2,
    ),
    "small": Preset(
        _FROM_SCRATCH
        | {"vocabulary": 4000, "layers": 6, "width": 128, "heads": 4, "max_length": 128}
        | {"batch_tokens": 1024, "steps": 700, "warmup": 50, "learning_rate": 4e-3, "save_every": 700},
        # A batch needs more anchors than an anchor has neighbours, or the "apart" examples would be shorter.
        _CONTINUED
        | {"max_length": 128, "batch_tokens": 4096, "steps": 250, "warmup": 25, "learning_rate": 3e-4}
        | {"save_every": 250},
    ),
    "paper": Preset(
        _FROM_SCRATCH
        | {"vocabulary": 30_000, "layers": 12, "width": 768, "heads": 12, "max_length": 512, "accumulate": 16}
        | {"batch_tokens": 131_072, "steps": 100_000, "warmup": 1000, "learning_rate": 4e-4, "save_every": 5000}
        | {"dropout": 0.1},
        _CONTINUED
        | {"init": "google-bert/bert-base-uncased", "max_length": 512, "accumulate": 16, "dropout": 0.1}
        | {"batch_tokens": 131_072, "steps": 10_000, "warmup": 1000, "learning_rate": 5e-5, "save_every": 1000},
        tokens=200_000,
        pairs=5000,
        anchors=20_000,
        pool=1_000_000,
    ),
}
