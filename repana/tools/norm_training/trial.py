"""Plan a comparison of norm variants: which models to train and what to evaluate them on.

The whole plan is validated before any training starts.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, option, require_at_least
from repana._utils.files import existing
from repana._utils.paths import output_folder, slug
from repana.corpus.load import load_corpus
from repana.corpus.sentence import Corpus
from repana.modalities import modality_named
from repana.pipeline.columns import CorpusColumns
from repana.pipeline.norms import with_output
from repana.pipeline.options import Settings
from repana.pipeline.reuse.ownership import delete_tables
from repana.results.run import RUN
from repana.specs.norm_variants import SEPARATE, Variant
from repana.store.sites import FINAL, choose_layers, parse_layers
from repana.studies import Need
from repana.tools.norm_training.domains import DOMAINS, TUNED_KEYS
from repana.training.data.training_data import TrainingData
from repana.training.folder import TRAINING, TrainingFolder
from repana.training.keys import KEYS
from repana.training.recipe import Recipe
from repana.training.recipe_file import build_recipe, read_recipe
from repana.training.tuned_defaults import began_with_adam

UNTRAINED = "untrained"
MAX_TOKENS = 200_000
_MIN_EVALUATION_EXAMPLES = 50


@dataclass(frozen=True, eq=False)
class Arm:
    """One model of the comparison: a variant trained with one seed."""

    label: str
    recipe: Recipe


@dataclass(frozen=True)
class Trial:
    """The plan of a comparison."""

    folder: Path
    arms: list[Arm]
    """Ordered by seed. Within each seed, the baseline is first and the untrained model last."""
    judges: list[Any]
    """The corpora of scored pairs to evaluate on. If empty, the held-out data is used."""
    layers: Any
    """The layers to measure."""
    max_tokens: int

    @classmethod
    def of(cls, domain: str, settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> "Trial":
        """Plan a comparison from the resolved `VariantOptions` and the recipe keys that the caller passed."""
        if domain not in DOMAINS:
            problem = (
                f"{option('domain', domain)}: not a valid choice." if domain else f"{option('domain')} is missing."
            )
            raise RepanaError(problem, hint=f"Choose one of {', '.join(DOMAINS)}.")
        max_tokens, judge, default_judge = settings["max_tokens"], settings["judge"], DOMAINS[domain].default_judge
        require_at_least(1000, max_tokens=max_tokens or None)
        if judge is not None and default_judge is None:
            raise RepanaError(
                f"{option('judge')}: applies only to text.",
                hint=f"Models of {domain} are evaluated on {option('valid')}, or on a held-out part of the corpus.",
            )
        given = read_recipe(settings["recipe"]) | {key: value for key, value in overrides.items() if value is not None}
        keys = _shared_keys(domain, given)
        name = os.fspath(keys["corpus"]) if isinstance(keys["corpus"], str | os.PathLike) else domain
        folder = output_folder(keys.get("out"), "runs", ["norms"], name)
        variants = _label_variants(settings["variants"])
        resumed = () if settings["overwrite"] else folder.glob("models/*/seed-*")
        if set(given).union(*variants.values()).isdisjoint(TUNED_KEYS) and not began_with_adam(resumed):
            tuned = DOMAINS[domain].tuned | ({} if "corpus" in given else DOMAINS[domain].tuned_for_corpus)
            keys = _shared_keys(domain, tuned | given)
        variants[UNTRAINED] = {**next(iter(variants.values())), "norm": "ln", "steps": 1, "learning_rate": 0.0}
        arms, first_seed = [], keys.get("seed", 0)
        for seed in range(first_seed, first_seed + settings["seeds"]):
            for label, variant_keys in variants.items():
                out = folder / "models" / slug(label) / f"seed-{seed}"
                arms.append(Arm(label, build_recipe(None, {**keys, **variant_keys, "seed": seed, "out": out})))
        judges = _as_list(default_judge if judge is None else judge) if default_judge else []
        layers = with_output(settings["measured_layers"])
        return cls(folder, arms, judges, layers, MAX_TOKENS if max_tokens is None else max_tokens)

    @property
    def baseline(self) -> Arm:
        """The first variant with the first seed."""
        return self.arms[0]

    @property
    def domain(self) -> str:
        """The kind of data: a key of `DOMAINS`."""
        return self.baseline.recipe.domain

    @property
    def identity(self) -> dict[str, Any]:
        """What must match for the run to resume. Each model's folder checks its own settings."""
        return {"variants_of": self.domain}

    @property
    def labels(self) -> list[str]:
        """The variants' labels, in order."""
        return list(dict.fromkeys(arm.label for arm in self.arms))

    @cached_property
    def data(self) -> TrainingData:
        """The training data, shared by all arms."""
        return TrainingData(self.baseline.recipe)

    @cached_property
    def judged_on(self) -> list[Corpus]:
        """The corpora that the models are evaluated on. Uniformity is measured on the first."""
        return [load_corpus(judge) for judge in self.judges] or [self.data.parts[1]]

    def check(self) -> None:
        """Raise an error if any variant cannot be trained or evaluated."""
        for arm in self.arms[: len(self.labels)]:
            self.data.task(arm.recipe)
        depth = self.baseline.recipe.layers
        if self.baseline.recipe.init is None:  # otherwise the checkpoint decides the depth
            choose_layers(parse_layers(self.layers), {"encoder": [*range(depth + 1), FINAL]}, "each model", False)
        for corpus in self.judged_on:
            if self.judges and Need.SCORED_PAIRS not in CorpusColumns.of_corpus(corpus).needs_met(Settings()):
                raise RepanaError(
                    f"{option('judge', corpus.name)}: has no scored pairs.",
                    hint="Give it the columns sentence1, sentence2 and score.",
                )
            if corpus.size < _MIN_EVALUATION_EXAMPLES:
                raise RepanaError(
                    f"{corpus.name}: has {modality_named(corpus.domain).example.count(corpus.size)} to evaluate on, "
                    f"but {_MIN_EVALUATION_EXAMPLES} are needed.",
                    hint=f"Add more, or choose another {option('judge' if self.judges else 'valid')}.",
                )

    def begin(self) -> None:
        """Start a new run, deleting earlier tables and models.

        All models are deleted now, so that an interrupted overwrite resumes like any other run.
        """
        self.clear_tables()
        init_folders = [Path(arm.recipe.init).resolve() for arm in self.arms if arm.recipe.init]
        for folder in (arm.recipe.out for arm in self.arms):
            if TRAINING.holds(folder) and folder.resolve() not in init_folders:
                TrainingFolder(folder).abandon()
        RUN.write(self.folder, {"identity": self.identity, "studies": [], "models": [], "notes": []})

    def clear_tables(self) -> None:
        """Delete the run's result tables and their figures."""
        (self.folder / "results" / "seeds.csv").unlink(missing_ok=True)
        delete_tables(self.folder)


def _shared_keys(domain: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the recipe keys that all variants share: the domain's plain defaults, overridden by the `given` keys."""
    if "norm" in given:
        raise RepanaError(f"{option('norm')}: differs between the models.", hint=f"Use {option('variants')} instead.")
    keys: dict[str, Any] = {"decay": "linear", "save_every": 1000} | DOMAINS[domain].recipe | given
    if keys["objective"] not in DOMAINS[domain].corpora:
        raise RepanaError(
            f"{option('objective', keys['objective'])}: does not compare norms on {domain}.", hint="Leave it out."
        )
    if "corpus" not in keys:
        keys = DOMAINS[domain].corpora[keys["objective"]] | keys
    if "warmup" not in given and isinstance(keys["steps"], int):
        keys["warmup"] = max(1, min(keys["warmup"], keys["steps"] // 5))
    return keys


def _as_list(value: Any) -> list[Any]:
    """Turn a comma-separated string, a single path or table, or an iterable into a list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()] if not existing(value) else [value]
    return [value] if isinstance(value, os.PathLike) or hasattr(value, "columns") else list(value)


def _label_variants(
    variants: str | Iterable[str] | Mapping[str, Mapping[str, Any]] | None,
) -> dict[str, Mapping[str, Any]]:
    """Return the recipe keys of each variant by label, given norm names or such a mapping."""
    if not isinstance(variants, Mapping):
        if variants is None:
            variants = ("ln", "bn", *SEPARATE, "pn")
        names = [str(name).lower() for name in _as_list(variants)]
        variants = {Variant.parse(name).label: {"norm": name} for name in names}
    if len(variants) < 2:
        raise RepanaError(f"{option('variants')}: a comparison needs two or more.", hint="List them like ln,bn+ln.")
    if len({slug(label).casefold() for label in (*variants, UNTRAINED)}) <= len(variants):
        raise RepanaError(f"variants: two labels would share a folder, or one is {UNTRAINED!r}.", hint="Rename it.")
    for label, keys in variants.items():
        for key in keys:
            is_shared = key in ("label", "seed") or (key in KEYS and KEYS[key].metadata.get("free"))
            if is_shared and key not in ("steps", "init"):
                raise RepanaError(
                    f"variants: {label} sets {key}, which all variants share.", hint="Pass it as an option."
                )
    return dict(variants)
