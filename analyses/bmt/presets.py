"""The three sizes of the experiment, and the models that it trains."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from data_prep.cleaning import Limits

PLAIN, FLOAT, WEIGHTS = "float-plain", "float", "bmt-1"
THRICE = (FLOAT, WEIGHTS, "bmt-6")
TABLE = (PLAIN, FLOAT, *(f"bmt-{number}" for number in range(1, 9)))
DISTILLED = tuple(f"{name}, distilled" for name in (FLOAT, WEIGHTS))
NARROW = ("float, quarter width", "4-bit, half width")
"""Models whose matrices take as many bits as those of bmt-1, counting a float as 16 bits."""
# Variance inflates only under a fixed bound. At 2, every level is 1 or -1.
_FFN = {"variant": "bmt-2", "bound": 2.0}
_OUTPUT = {"variant": FLOAT, "binary_weights": "output", "binary_inputs": "output", "bound": 2.0}
ABLATIONS: dict[str, dict[str, Any]] = {
    "FFN, no scale": _FFN | {"remedy": "none"},
    "FFN, scale": _FFN | {"remedy": "scale"},
    "FFN, LN": _FFN,
    "output, no scale": _OUTPUT | {"remedy": "none", "shortcut": False},
    "output, scale": _OUTPUT | {"remedy": "scale", "shortcut": False},
    "output, LN": _OUTPUT | {"shortcut": False},
    "output, LN and shortcut": _OUTPUT,
}


@dataclass(frozen=True)
class Preset:
    """The data, training settings and sample sizes for one size of the experiment."""

    corpora: tuple[str, ...]
    """Empty if the user must supply the text."""
    limits: Limits
    held_out: Mapping[str, int]
    training: Mapping[str, Any]
    depths: tuple[tuple[int, int], ...]
    """Further (encoder, decoder) depths to train for the scaling law."""
    samples: int = 32
    seeds: int = 3
    other_domain: str = "multi30k:val"
    treebank: str = "ud-ewt"
    tokens: int = 50_000
    only: tuple[str, ...] = ()
    """The models to train. If empty, all are trained."""


def arms(preset: Preset, training: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each model's label and the recipe keys that are specific to it. A teacher is named by its label."""
    width = training.get("width", 128)
    yield from ((name, {"variant": name, "seed": seed}) for seed in range(preset.seeds) for name in THRICE)
    yield from ((name, {"variant": name}) for name in (*TABLE, "4-bit", "8-bit") if name not in THRICE)
    yield from ((label, {"variant": label.partition(",")[0], "teacher": FLOAT}) for label in DISTILLED)
    for label, share in zip(NARROW, (4, 2), strict=True):
        yield label, {"variant": label.partition(",")[0], "width": width // share}
    yield from ABLATIONS.items()
    for encoder, decoder in preset.depths:
        shape = {"layers": encoder, "decoder_layers": decoder}
        yield from ((f"{name}, {encoder}+{decoder}", {"variant": name, **shape}) for name in (FLOAT, WEIGHTS))


PRESETS = {
    "smoke": Preset(
        corpora=("wmt-newstest:2009",),
        limits=Limits(max_words=12),
        held_out={"test": 20, "valid": 20, "analysis": 10},
        training={
            "vocabulary": 400,
            "width": 8,
            "heads": 2,
            "layers": 2,
            "decoder_layers": 1,
            "batch_tokens": 128,
            "steps": 5,
        },
        depths=(),
        samples=3,
        seeds=1,
        treebank="ud-ewt:dev",
        tokens=3000,
        only=THRICE,
    ),
    "small": Preset(
        corpora=("tatoeba-manythings",),
        limits=Limits(max_words=10),
        held_out={"test": 1000, "valid": 1000, "analysis": 10},
        # A run this short does not overfit, so it needs no regularization.
        training={
            "layers": 3,
            "decoder_layers": 2,
            "dropout": 0.0,
            "label_smoothing": 0.0,
            "batch_tokens": 1024,
            "learning_rate": 3e-3,
            "steps": 1200,
            "save_every": 720,
        },
        depths=((1, 2), (2, 2), (6, 2), (3, 1), (3, 3), (3, 4)),
    ),
    "paper": Preset(
        corpora=(),
        limits=Limits(),
        held_out={"test": 3000, "valid": 3000, "analysis": 10},
        training={
            "vocabulary": 32_000,
            "width": 1024,
            "heads": 16,
            "layers": 6,
            "decoder_layers": 6,
            "batch_tokens": 30_000,
            "accumulate": 8,
            "learning_rate": 1e-3,
            "steps": 50_000 + 2 * 88_339,
            "stages": "50000:88339:88339",
            "save_every": 2000,
        },
        depths=((12, 6), (24, 6), (48, 6), (6, 12), (6, 24), (6, 48)),
        tokens=500_000,
    ),
}
