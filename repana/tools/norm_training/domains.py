"""The choices that a comparison of norms makes for each kind of data."""

from dataclasses import dataclass, field
from typing import Any

from repana.training.tuned_defaults import OPTIMIZER_KEYS


@dataclass(frozen=True)
class Domain:
    """How norm variants are trained and evaluated on one kind of data."""

    recipe: dict[str, Any]
    """The default recipe keys, sized for a laptop."""
    corpora: dict[str, dict[str, str]]
    """The objectives that can be used, each with its default corpora."""
    score_study: str
    """The study that gives the task score."""
    default_judge: str | None = None
    """The corpus to evaluate on. If None, models are evaluated on their held-out data, and `judge` is rejected."""
    tuned: dict[str, Any] = field(default_factory=dict)
    """Better defaults. They were tuned together, so a recipe that sets any of `TUNED_KEYS` gets none of them."""
    tuned_for_corpus: dict[str, Any] = field(default_factory=dict)
    """Further such defaults, for the default corpus only."""


TUNED_KEYS = (
    *OPTIMIZER_KEYS,
    "params",
    "width",
    "layers",
    "heads",
    "feed_forward",
    "image_size",
    "patch_size",
    "mask_ratio",
)
_FROM_SCRATCH = {"width": 64, "layers": 4, "pre_norm": True, "dropout": 0.0}

DOMAINS = {
    "images": Domain(
        recipe={
            **_FROM_SCRATCH,
            "objective": "mae",
            "decoder_layers": 1,
            "batch_size": 128,
            "learning_rate": 3e-3,
            "warmup": 100,
            "steps": 2000,
        },
        corpora={"mae": {"corpus": "fashion-mnist:train", "valid": "fashion-mnist:test"}},
        score_study="probes",
        tuned={
            "optimizer": "muon",
            "learning_rate": 1e-3,
            "width": 384,
            "layers": 3,
            "feed_forward": 384,
            "mask_ratio": 0.5,
            "batch_size": 192,
            "steps": 1000,
        },
        tuned_for_corpus={"patch_size": 14},
    ),
    "molecules": Domain(
        recipe={
            **_FROM_SCRATCH,
            "objective": "property",
            "batch_size": 32,
            "learning_rate": 1e-3,
            "warmup": 50,
            "steps": 800,
        },
        corpora={"property": {"corpus": "moleculenet:esol"}},
        score_study="property",
    ),
    "text": Domain(
        recipe={
            "objective": "simcse",
            "init": "distilbert/distilbert-base-uncased",
            "max_length": 32,
            "warmup": 20,
            "steps": 250,
        },
        corpora={"simcse": {"corpus": "wmt-newstest"}, "simcse-supervised": {"corpus": "sick:train"}},
        score_study="relatedness",
        default_judge="stsb:test",
    ),
}
