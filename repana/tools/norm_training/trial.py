"""Which models a comparison of variants trains, and what judges them: decided and checked before any training."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, require_at_least
from repana._utils.files import existing
from repana._utils.paths import output_folder, slug
from repana.corpus.load import load_corpus
from repana.corpus.sentence import Corpus
from repana.pipeline.norms import with_output
from repana.pipeline.plan import Table
from repana.results.run import RUN, Run, forget
from repana.specs.norm_variants import SEPARATE, SHARED, Variant
from repana.store.sites import FINAL, choose_layers, parse_layers
from repana.studies.base import Need
from repana.studies.settings import Settings
from repana.training.data.training_data import TrainingData
from repana.training.folder import TRAINING, TrainingFolder
from repana.training.keys import DOMAINS, KEYS
from repana.training.recipe import Recipe
from repana.training.recipe_file import build_recipe, read_recipe

UNTRAINED = "untrained"
MAX_TOKENS = 200_000
_FEWEST_JUDGED = 50
_FROM_SCRATCH = {"width": 64, "layers": 4, "pre_norm": True, "dropout": 0.0}
# Sized for a laptop: a minute or two for each model of images or molecules.
_RECIPES: dict[str, dict[str, Any]] = {
    "images": {
        **_FROM_SCRATCH,
        "objective": "mae",
        "decoder_layers": 1,
        "batch_size": 128,
        "learning_rate": 3e-3,
        "warmup": 100,
        "steps": 2000,
    },
    "molecules": {
        **_FROM_SCRATCH,
        "objective": "property",
        "batch_size": 32,
        "learning_rate": 1e-3,
        "warmup": 50,
        "steps": 800,
    },
    "text": {
        "objective": "simcse",
        "init": "distilbert/distilbert-base-uncased",
        "max_length": 32,
        "warmup": 20,
        "steps": 250,
    },
}
_CORPORA = {
    "mae": {"corpus": "fashion-mnist:train", "valid": "fashion-mnist:test"},
    "property": {"corpus": "moleculenet:esol"},
    "simcse": {"corpus": "wmt-newstest"},
    "simcse-supervised": {"corpus": "sick:train"},
}


@dataclass(frozen=True, eq=False)
class Arm:
    """One variant under one seed."""

    label: str
    recipe: Recipe


@dataclass(frozen=True)
class Trial:
    folder: Path
    arms: list[Arm]
    """Seed by seed, the baseline first and the untrained model last."""
    judges: list[Any]
    layers: Any
    max_tokens: int

    @classmethod
    def of(
        cls,
        domain: str,
        corpus: Any,
        out: Any,
        variants: Any,
        seeds: int,
        judge: Any,
        file: Any,
        layers: Any,
        max_tokens: int | None,
        options: Mapping[str, Any],
    ) -> "Trial":
        if domain not in _RECIPES:
            raise RepanaError(f"--domain {domain or 'is missing'}: choose one of {', '.join(_RECIPES)}.")
        require_at_least(1, seeds=seeds)
        require_at_least(1000, max_tokens=max_tokens or None)
        if judge is not None and domain != "text":
            raise RepanaError(f"--judge: is for text. Models of {domain} are judged on --valid, or on a held-out part.")
        given = read_recipe(file) | {
            name: value for name, value in {**options, "corpus": corpus, "out": out}.items() if value is not None
        }
        if "norm" in given:
            raise RepanaError("norm: differs from model to model here. Name the norms with --variants.")
        keys: dict[str, Any] = {"decay": "linear", "save_every": 1000} | _RECIPES[domain] | given
        if keys["objective"] not in _CORPORA or DOMAINS[keys["objective"]] != domain:
            raise RepanaError(f"--objective {keys['objective']}: does not compare norms on {domain}. Leave it out.")
        keys = keys if "corpus" in keys else _CORPORA[keys["objective"]] | keys
        if "warmup" not in given and isinstance(keys["steps"], int):
            keys["warmup"] = max(1, min(keys["warmup"], keys["steps"] // 5))
        name = os.fspath(keys["corpus"]) if isinstance(keys["corpus"], str | os.PathLike) else domain
        folder = output_folder(keys.get("out"), "runs", ["norms"], name)
        labelled = _labelled(variants)
        labelled[UNTRAINED] = {**next(iter(labelled.values())), "norm": "ln", "steps": 1, "learning_rate": 0.0}
        arms = []
        for seed in range(keys.get("seed", 0), keys.get("seed", 0) + seeds):
            for label, own in labelled.items():
                place = {"seed": seed, "out": folder / "models" / slug(label) / f"seed-{seed}"}
                arms.append(Arm(label, build_recipe(None, {**keys, **own, **place})))
        judges = _listed("stsb:test" if judge is None else judge) if domain == "text" else []
        return cls(folder, arms, judges, with_output(layers), MAX_TOKENS if max_tokens is None else max_tokens)

    @property
    def baseline(self) -> Arm:
        return self.arms[0]

    @property
    def domain(self) -> str:
        return self.baseline.recipe.domain

    @property
    def identity(self) -> dict[str, Any]:
        """Each model's own folder guards the rest, so variants and seeds can be added."""
        return {"variants_of": self.domain}

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(arm.label for arm in self.arms))

    @cached_property
    def data(self) -> TrainingData:
        return TrainingData(self.baseline.recipe)

    @cached_property
    def judged_on(self) -> list[Corpus]:
        """Uniformity is measured on the first."""
        return [load_corpus(judge) for judge in self.judges] or [self.data.parts[1]]

    def check(self) -> None:
        for arm in self.arms[: len(self.labels)]:
            self.data.task(arm.recipe)
        depth = self.baseline.recipe.layers
        if self.domain != "text":
            choose_layers(parse_layers(self.layers), {"encoder": [*range(depth + 1), FINAL]}, "each model", False)
        for corpus in self.judged_on:
            if self.judges and Need.SCORED_PAIRS not in Table.of_corpus(corpus, ()).offers(Settings()):
                raise RepanaError(
                    f"--judge {corpus.name}: has no scored pairs. Give it the columns sentence1, sentence2 and score."
                )
            if corpus.size < _FEWEST_JUDGED:
                raise RepanaError(
                    f"{corpus.name}: has {corpus.size} {corpus.noun} to judge the models on, and {_FEWEST_JUDGED} are "
                    f"needed. Add some, or give {'another --judge' if self.judges else '--valid'}."
                )

    def begin(self) -> None:
        """Earlier models go at once, so that a start afresh which is cut short goes on like any other."""
        self.clear_tables()
        starts = [Path(arm.recipe.init).resolve() for arm in self.arms if arm.recipe.init]
        for folder in (arm.recipe.out for arm in self.arms):
            if TRAINING.holds(folder) and folder.resolve() not in starts:
                TrainingFolder(folder).abandon()
        RUN.write(self.folder, {"identity": self.identity, "studies": [], "models": [], "notes": []})

    def clear_tables(self) -> None:
        (self.folder / "results" / "seeds.csv").unlink(missing_ok=True)
        with suppress(RepanaError):  # there may be none
            for study in Run(self.folder).studies:
                forget(self.folder, study)


def _listed(given: Any) -> list[Any]:
    if isinstance(given, str):
        return [one.strip() for one in given.split(",") if one.strip()] if not existing(given) else [given]
    return [given] if isinstance(given, os.PathLike) or hasattr(given, "columns") else list(given)


def _labelled(variants: str | Iterable[str] | Mapping[str, Mapping[str, Any]] | None) -> dict[str, Mapping[str, Any]]:
    if not isinstance(variants, Mapping):
        names = [
            str(name).lower() for name in _listed((*SHARED[:2], *SEPARATE, SHARED[2]) if variants is None else variants)
        ]
        variants = {Variant.parse(name).label: {"norm": name} for name in names}
    if len(variants) < 2:
        raise RepanaError("--variants: a comparison needs two or more. Name them like ln,bn+ln.")
    if len({slug(label).casefold() for label in (*variants, UNTRAINED)}) <= len(variants):
        raise RepanaError(f"variants: two labels would share a folder, or one is {UNTRAINED!r}. Rename it.")
    for label, keys in variants.items():
        for key in (
            key for key in keys if key in KEYS and (KEYS[key].metadata.get("free") or key in ("label", "seed"))
        ):
            if key not in ("steps", "init"):
                raise RepanaError(f"variants: {label} sets {key}, which all variants share. Pass it beside them.")
    return dict(variants)
