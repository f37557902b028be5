"""The three sizes of the experiment."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from analyses.evolution.tables import DROPOUT, LM, MT, SEEDS
from data_prep.cleaning import Limits


@dataclass(frozen=True)
class Samples:
    """How much is measured, for trained and pretrained models alike. A number of tokens of 0 means all."""

    information: Mapping[str, Any]
    """The options of the study `information`."""
    hidden_tokens: int = 2000
    """How many tokens of each frequency band or word class `influence` hides."""
    band_ends: tuple[int, ...] = (10, 100, 1000, 2500)
    tokens: int = 0
    treebank: str | None = "ud-ewt"
    """The corpus for word classes, or None to leave them out."""
    treebank_tokens: int = 0
    supertags: str = "pmb-ccg"


SMOKE_SAMPLES = Samples(
    {"types": 10},
    hidden_tokens=100,
    band_ends=(10, 100),
    treebank="ud-ewt:dev",
    treebank_tokens=4000,
    supertags="pmb-ccg:dev",
)
PAPER_SAMPLES = Samples(
    {"types": 1000, "clusters": 10_000},
    band_ends=(10, 100, 1000, 5000, 10_000),
    tokens=6_000_000,
)


@dataclass(frozen=True)
class Preset:
    """The data, training settings and sample sizes for one size of the experiment."""

    corpora: tuple[str, ...]
    """Empty if the user must supply the text."""
    limits: Limits
    held_out: Mapping[str, int]
    training: Mapping[str, Any]
    mlm: Mapping[str, Any]
    """The training keys that differ for MLM, which learns from only a part of the tokens."""
    samples: Samples
    token_dropout: tuple[tuple[str, int], ...] = tuple(product(DROPOUT, SEEDS))
    """The task and the seed of each model that is trained again with token dropout."""


PRESETS = {
    "smoke": Preset(
        corpora=("wmt-newstest:2009",),
        limits=Limits(max_words=20),
        held_out={"test": 20, "valid": 20, "analysis": 550},
        training={"vocabulary": 600, "width": 8, "heads": 2, "decoder_layers": 1, "batch_tokens": 256, "steps": 3},
        mlm={},
        samples=SMOKE_SAMPLES,
        token_dropout=((MT, 0), (LM, 0)),
    ),
    "small": Preset(
        corpora=("tatoeba-manythings", "tatoeba-challenge", "multi30k", "wmt-newstest"),
        limits=Limits(min_words=5),
        held_out={"test": 2000, "valid": 2000, "analysis": 14_000},
        # A run this short does not overfit. It learns most from many small steps, with the rate decaying to 0.
        training={
            "vocabulary": 8000,
            "max_length": 128,
            "dropout": 0.0,
            "label_smoothing": 0.0,
            "batch_tokens": 2048,
            "optimizer": "muon",
            "learning_rate": 2e-3,
            "muon_rate": 3e-3,
            "warmup": 100,
            "decay": "linear",
            "steps": 3000,
            "save_every": 500,
        },
        mlm={"steps": 9000, "save_every": 1500, "mask_rate": 0.3},
        samples=Samples({"types": 1000}, treebank_tokens=130_000),
        token_dropout=((LM, 0),),
    ),
    "paper": Preset(
        corpora=(),
        limits=Limits(),
        held_out={"test": 3000, "valid": 3000, "analysis": 300_000},
        training={
            "vocabulary": 32_000,
            "width": 512,
            "heads": 8,
            "decoder_layers": 6,
            "batch_tokens": 15_000,
            "accumulate": 4,
            "learning_rate": (512 * 4000) ** -0.5,
            "warmup": 4000,
            "steps": 100_000,
            "save_every": 2000,
        },
        mlm={},
        samples=PAPER_SAMPLES,
    ),
}
