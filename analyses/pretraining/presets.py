"""The five experiments, and their three sizes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

UNTRAINED, BASE = "untrained", "random tokens"
TFIDF, COPYING = BASELINES = ("TF-IDF", "rule without context")
TOGETHER = "neighbours, together"
DEPTHS, RANKS = ("middle", "shallow", "deep"), ("full rank", "rank d/4", "rank d/16")


@dataclass(frozen=True)
class Preset:
    """The data, training settings and sample sizes for one size of the experiments."""

    training: Mapping[str, Any]
    books: tuple[str, ...] = ()
    """The books to train on. If empty, all that are not held out."""
    held_out: tuple[str, ...] = ("1342", "215", "36", "120", "2814")
    seeds: int = 3
    continued: float = 0.5
    """How long arms that continue from a base model train, as a fraction of the base model's training."""
    tokens: int = 20_000
    """The number of tokens to measure on, per corpus."""
    pairs: int = 1500
    anchors: int = 3000
    arms: int = 4
    """The maximum number of arms per experiment."""


def experiments(training: Mapping[str, Any]) -> dict[str, dict[str, dict[str, Any]]]:
    """Return each experiment's arms with their recipe keys. The first arm is the baseline."""
    layers, width = training["layers"], training["width"]
    budget = {"objective": "lm", "params": 12 * layers * width**2, "width": None}
    designs = {
        TOGETHER: "neighbours",
        "neighbours, apart": "neighbours-apart",
        "random, together": "random",
        "random, apart": "random-apart",
    }
    senses = {"plain": None, "input and loss": "both", "input": "input", "loss": "loss"}
    return {
        "depth": {
            label: budget | {"layers": depth}
            for label, depth in zip(DEPTHS, (layers, max(1, layers // 3), 2 * layers), strict=True)
        },
        "rank": {
            label: {"objective": "lm", "embedding_rank": max(1, width // share)}
            for label, share in zip(RANKS, (1, 4, 16), strict=True)
        },
        "masking": {
            label: {"objective": "mlm", "masking": scheme}
            for label, scheme in ((BASE, "token"), ("PMI", "pmi"), ("random spans", "span"))
        },
        "examples": {label: {"objective": "mlm", "examples": design} for label, design in designs.items()},
        "senses": {label: {"objective": "mlm", "masking": "senses", "senses": use} for label, use in senses.items()},
    }


_COMMON = {"examples": "passages", "pre_norm": True, "label_smoothing": 0.0, "decay": "linear"}
PRESETS = {
    "smoke": Preset(
        _COMMON | {"vocabulary": 1500, "layers": 2, "width": 8, "heads": 2, "max_length": 64, "steps": 2, "warmup": 1},
        books=("11",),
        held_out=("1064",),
        seeds=1,
        tokens=1500,
        pairs=60,
        anchors=100,
        arms=2,
    ),
    # A run this short sees no token twice, so it does not overfit.
    "small": Preset(
        _COMMON
        | {"vocabulary": 8000, "layers": 6, "width": 128, "heads": 4, "max_length": 128, "dropout": 0.0}
        | {"batch_tokens": 1024, "steps": 700, "warmup": 70, "learning_rate": 2e-3, "save_every": 350}
    ),
    "paper": Preset(
        _COMMON
        | {"vocabulary": 30_000, "layers": 12, "width": 768, "heads": 12, "max_length": 512, "accumulate": 16}
        | {"batch_tokens": 131_072, "steps": 1_000_000, "warmup": 10_000, "learning_rate": 1e-4, "save_every": 5000},
        continued=0.01,
        tokens=200_000,
        pairs=5000,
        anchors=20_000,
    ),
}
