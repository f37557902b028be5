"""The three sizes of the experiment. Each comparison is given as the arguments of `repana.train_norms`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from repana.specs.norm_variants import Variant

SEVEN = ("ln", "bn", "ln+ln", "ln+bn", "bn+ln", "bn+bn", "pn")
THREE = ("ln", "bn+ln", "bn+bn")
CONTROLS = ("bn+ln@last", "bn+bn@last")
WEIGHTS = (0.01, 0.1, 1.0)
OUR_MLM = "our own MLM"


@dataclass(frozen=True)
class Preset:
    """The comparisons and the number of seeds for one size of the experiment."""

    comparisons: Mapping[str, Mapping[str, Any]]
    seeds: int
    """The number of seeds of each comparison that does not give its own."""
    mlm: Mapping[str, Any] = field(default_factory=dict)
    """The recipe of `OUR_MLM`."""
    mlm_corpora: tuple[str, ...] = ()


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


def _text(init: str, norms: Sequence[str], supervised: bool, **keys: Any) -> dict[str, Any]:
    """Return a comparison that fine-tunes `init` with SimCSE."""
    objective = "simcse-supervised" if supervised else "simcse"
    return {"domain": "text", "objective": objective, "init": init, "variants": variants(norms), **keys}


_TINY = {"width": 8, "heads": 2, "layers": 1, "steps": 3, "batch_size": 8}
_ALL_STS = ["stsb:test", *(f"sts12-16:{year}" for year in range(2012, 2017)), "sick:test"]
_GRAPHORMER = {"width": 80, "heads": 8, "dropout": 0.1, "batch_size": 256, "learning_rate": 2e-4, "layers": 12}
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
            "simcse": _text(OUR_MLM, THREE[:2], False, corpus="stsb:dev", max_tokens=2500, steps=3, batch_size=8),
        },
        seeds=2,
        mlm={"vocabulary": 400, "width": 8, "heads": 2, "layers": 1, "steps": 3},
        mlm_corpora=("wmt-newstest:2009",),
    ),
    "small": Preset(
        comparisons={
            "images": {"domain": "images", "variants": variants((*SEVEN, *CONTROLS), ("ln", "bn+bn"))},
            "esol": _molecules("esol", SEVEN),
            "bbbp": _molecules("bbbp", SEVEN),
            "simcse": _text(OUR_MLM, (*THREE, CONTROLS[0]), False, learning_rate=1e-3, steps=200),
            "simcse-supervised": _text(OUR_MLM, THREE, True, learning_rate=1e-3, steps=100),
        },
        seeds=3,
        mlm={
            "layers": 4,
            "max_length": 128,
            "dropout": 0.0,
            "label_smoothing": 0.0,
            "batch_tokens": 1024,
            "learning_rate": 2e-3,
            "decay": "linear",
            "steps": 4000,
            "save_every": 1000,
        },
        mlm_corpora=("multi30k", "wmt-newstest"),
    ),
    "paper": Preset(
        comparisons={
            "bert": _text(_BERT, (*SEVEN, CONTROLS[0]), False, judge=_ALL_STS, steps=15_625),
            "roberta": _text(
                _ROBERTA, (*SEVEN, CONTROLS[0]), False, judge=_ALL_STS, batch_size=512, learning_rate=1e-5, steps=1953
            ),
            **{
                f"{name}-supervised": _text(
                    init, SEVEN, True, judge=_ALL_STS, batch_size=512, learning_rate=5e-5, steps=100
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
