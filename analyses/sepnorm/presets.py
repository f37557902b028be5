"""The three sizes of the experiment. Each comparison is given as the arguments of `repana.train_norms`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from analyses.experiment import TINY_BERT
from analyses.sepnorm.tables import CALIBRATED
from repana.specs.norm_variants import Variant

SEVEN = ("ln", "bn", "ln+ln", "ln+bn", "bn+ln", "bn+bn", "pn")
THREE = ("ln", "bn+ln", "bn+bn")
FOUR = ("ln", "bn", "bn+ln", "bn+bn")
CONTROLS = ("bn+ln@last", "bn+bn@last")
WEIGHTS = (0.01, 0.1, 1.0)


@dataclass(frozen=True)
class Preset:
    """The comparisons and the number of seeds for one size of the experiment."""

    comparisons: Mapping[str, Mapping[str, Any]]
    seeds: int
    """The number of seeds of each comparison that does not give its own."""


def variants(
    norms: Sequence[str], swept: Sequence[str] = (), weights: Sequence[float] = WEIGHTS, on: Sequence[str] = ("cls",)
) -> dict[str, dict[str, Any]]:
    """Return recipe keys by label: for `norms`, and for each `swept` norm with each uniformity weight and target."""
    arms: dict[str, dict[str, Any]] = {Variant.parse(norm).label: {"norm": norm} for norm in norms}
    for norm, target, weight in ((norm, target, weight) for norm in swept for target in on for weight in weights):
        label = f"{Variant.parse(norm).label}, λ={weight:g}" + ("" if target == "cls" else f" on {target}")
        arms[label] = {"norm": norm, "uniformity": weight, "uniformity_on": target}
    return arms


def _molecules(name: str, norms: Sequence[str], **keys: Any) -> dict[str, Any]:
    """Return a comparison on a MoleculeNet data set."""
    return {"domain": "molecules", "corpus": f"moleculenet:{name}", "variants": variants(norms), **keys}


def _text(init: str, arms: Mapping[str, Any], supervised: bool, **keys: Any) -> dict[str, Any]:
    """Return a comparison that fine-tunes `init` with SimCSE."""
    objective = "simcse-supervised" if supervised else "simcse"
    return {"domain": "text", "objective": objective, "init": init, "variants": arms, **keys}


_CALIBRATED_ARM = {CALIBRATED: {"norm": "bn+ln", "gentle": True}}
_TINY = {"width": 8, "heads": 2, "layers": 1, "steps": 3, "batch_size": 8}
_ALL_STS = ["stsb:test", *(f"sts12-16:{year}" for year in range(2012, 2017)), "sick:test"]
_GRAPHORMER = {"width": 80, "heads": 8, "dropout": 0.1, "batch_size": 256, "learning_rate": 2e-4, "layers": 12}
_THREE_TEXT = variants(THREE[:2]) | _CALIBRATED_ARM
_ALL_TEXT = variants((*SEVEN, CONTROLS[0])) | _CALIBRATED_ARM
_DISTILBERT = "distilbert/distilbert-base-uncased"
_BERT, _ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"

PRESETS = {
    "smoke": Preset(
        comparisons={
            "images": {
                "domain": "images",
                "corpus": "fashion-mnist:test",
                "variants": variants((*THREE, "bn", CONTROLS[0]), THREE[:1], (1.0,)),
                "max_tokens": 1100,
                **_TINY,
            },
            "esol": _molecules("esol", THREE[:2], max_tokens=1000, **_TINY),
            "simcse": _text(TINY_BERT, _THREE_TEXT, False, corpus="stsb:dev", max_tokens=2500, steps=3, batch_size=8),
        },
        seeds=2,
    ),
    "small": Preset(
        comparisons={
            "images": {"domain": "images", "variants": variants(FOUR), "seeds": 3},
            "esol": _molecules("esol", SEVEN, seeds=12),
            "simcse-supervised": _text(
                _DISTILBERT,
                _THREE_TEXT,
                True,
                batch_size=32,
                max_length=20,
                learning_rate=1e-4,
                warmup=6,
                steps=60,
            ),
        },
        seeds=5,
    ),
    "paper": Preset(
        comparisons={
            "bert": _text(_BERT, _ALL_TEXT, False, judge=_ALL_STS, steps=15_625),
            "roberta": _text(
                _ROBERTA, _ALL_TEXT, False, judge=_ALL_STS, batch_size=512, learning_rate=1e-5, steps=1953
            ),
            **{
                f"{name}-supervised": _text(
                    init,
                    variants(SEVEN) | _CALIBRATED_ARM,
                    True,
                    judge=_ALL_STS,
                    batch_size=512,
                    learning_rate=5e-5,
                    steps=100,
                )
                for name, init in (("bert", _BERT), ("roberta", _ROBERTA))
            },
            "images": {
                "domain": "images",
                "variants": variants((*SEVEN, *CONTROLS), ("ln", "bn", "bn+ln", "bn+bn"), on=("cls", "tokens", "both")),
                "width": 768,
                "heads": 12,
                "layers": 12,
                "decoder_layers": 4,
                "patch_size": 4,
                "batch_size": 512,
                "learning_rate": 3e-4,
                "warmup": 800,
                "steps": 78_000,
            },
            "lipophilicity": _molecules("lipophilicity", SEVEN, warmup=1000, steps=10_000, **_GRAPHORMER),
            "hiv": _molecules("hiv", SEVEN, warmup=1000, steps=10_000, **_GRAPHORMER),
        },
        seeds=5,
    ),
}
