"""The three sizes of the experiment, and the models that it trains."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from data_prep.cleaning import Limits

PLAIN, FLOAT, WEIGHTS = "float-plain", "float", "bmt-1"
ANALYSED = (FLOAT, WEIGHTS, "bmt-6")
"""The models whose first seed is also decoded in other ways, and whose encoder's states are measured."""
TABLE = (PLAIN, FLOAT, *(f"bmt-{number}" for number in range(1, 9)))
MORE_BITS = ("4-bit", "8-bit")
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
    widths: tuple[int, ...]
    """Further widths. In a short run, they change the loss far more than the depths do."""
    repeated: tuple[str, ...]
    """The models that are trained with `seeds` seeds, because a verdict on them rests on a small difference."""
    left_out: tuple[str, ...] = ()
    """The models that are not trained at this size."""
    ablation_steps: int | None = None
    """A shorter training for the ablations, which differ a lot and are compared only with each other."""
    samples: int = 32
    seeds: int = 3
    other_domain: str = "wmt-newstest:2014"
    treebank: str = "ud-ewt"
    tokens: int = 50_000


def arms(preset: Preset, training: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each model's label and the recipe keys that are specific to it. A teacher is named by its label."""
    for label, keys in _all_arms(preset, training.get("width", 128)):
        if label not in preset.left_out:
            seeds = preset.seeds if label in preset.repeated else 1
            yield from ((label, keys | {"seed": seed}) for seed in range(seeds))


def _all_arms(preset: Preset, width: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the label and the recipe keys of every model that the experiment knows."""
    yield from ((name, {"variant": name}) for name in (*TABLE, *MORE_BITS))
    yield from ((label, {"variant": label.partition(",")[0], "teacher": FLOAT}) for label in DISTILLED)
    shapes = {
        f"{encoder}+{decoder}": {"layers": encoder, "decoder_layers": decoder} for encoder, decoder in preset.depths
    }
    shapes |= {f"width {other}": {"width": other} for other in preset.widths}
    for size, shape in shapes.items():
        yield from ((f"{name}, {size}", {"variant": name, **shape}) for name in (FLOAT, WEIGHTS))
    for label, share in zip(NARROW, (4, 2), strict=True):
        yield label, {"variant": label.partition(",")[0], "width": width // share}
    shorter = {"steps": preset.ablation_steps} if preset.ablation_steps else {}
    yield from ((label, keys | shorter) for label, keys in ABLATIONS.items())


def _at_sizes(*sizes: str) -> list[str]:
    """Return the labels of the float and the one-bit model at each of these sizes."""
    return [f"{name}, {size}" for size in sizes for name in (FLOAT, WEIGHTS)]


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
        widths=(),
        repeated=(),
        left_out=tuple(name for name in (*TABLE, *MORE_BITS, *DISTILLED, *NARROW, *ABLATIONS) if name not in ANALYSED),
        samples=3,
        other_domain="multi30k:val",
        treebank="ud-ewt:dev",
        tokens=3000,
    ),
    "small": Preset(
        corpora=("tatoeba-manythings", "tatoeba-challenge", "multi30k"),
        limits=Limits(min_words=6, max_words=30),
        held_out={"test": 1000, "valid": 1000, "analysis": 10},
        # A run this short does not overfit, so it needs no regularization.
        training={
            "layers": 2,
            "decoder_layers": 2,
            "dropout": 0.0,
            "label_smoothing": 0.0,
            "batch_tokens": 1024,
            "optimizer": "muon",
            "learning_rate": 3e-3,
            "muon_rate": 4e-3,
            "warmup": 100,
            "steps": 1600,
            "stages": "4:3:3",
            "save_every": 1600,
        },
        depths=((1, 2), (4, 2), (2, 1), (2, 4)),
        widths=(64, 192),
        ablation_steps=600,
        repeated=(
            FLOAT,
            WEIGHTS,
            *_at_sizes("2+1", "2+4", "width 64", "width 192"),
            *(label for label in ABLATIONS if not label.endswith("no scale")),
        ),
        left_out=("bmt-3", "bmt-4", "bmt-5", "bmt-7", "bmt-8", *MORE_BITS),
        tokens=30_000,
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
        widths=(),
        repeated=(*TABLE, *DISTILLED, *_at_sizes("12+6", "24+6", "48+6", "6+12", "6+24", "6+48")),
        tokens=500_000,
    ),
}
