"""The three sizes of the experiment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from data_prep.cleaning import Limits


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
    tokens: int
    """The number of held-out tokens for each study except `information`, which uses all. 0 also means all."""
    treebank: str = "ud-ewt"
    treebank_tokens: int = 0
    supertags: str = "pmb-ccg"
    information: Mapping[str, Any] = field(default_factory=dict)


PRESETS = {
    "smoke": Preset(
        corpora=("wmt-newstest:2009",),
        limits=Limits(max_words=20),
        held_out={"test": 20, "valid": 20, "analysis": 550},
        training={"vocabulary": 600, "width": 8, "heads": 2, "decoder_layers": 1, "batch_tokens": 256, "steps": 3},
        mlm={},
        tokens=0,
        treebank="ud-ewt:dev",
        treebank_tokens=4000,
        supertags="pmb-ccg:dev",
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
        tokens=0,
        information={"kmeans": "lloyd"},  # at this size, the automatic choice would be "nearby"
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
        tokens=2_000_000,
        information={"types": 1000, "clusters": 10_000, "store_dtype": "float16"},
    ),
}
