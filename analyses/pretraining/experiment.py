"""Train and measure the models of the pretraining experiments. Every stage resumes if interrupted."""

import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import repana
from analyses.experiment import EXPERIMENT, precision, publish
from analyses.pretraining.measuring import STATES, copying_rows, measure, tfidf_rows
from analyses.pretraining.presets import BASE, PRESETS, UNTRAINED, experiments
from analyses.pretraining.texts import Texts
from analyses.request import Request
from repana._utils.paths import slug
from repana.results.tables import COLUMNS, read_table, write_table
from repana.tools.train import train_recipe
from repana.training.data.training_data import TrainingData
from repana.training.folder import TrainingFolder
from repana.training.keys import KEYS, keys_in_section
from repana.training.recipe import NEW_MODEL_KEYS, Recipe
from repana.training.recipe_file import build_recipe

_FIXED_KEYS = ("objective", "seed", "out", "init", "valid", "format")
_CKA_ROWS = 5000
_MIN_EXAMPLES_PER_BATCH = 32


class Arm(NamedTuple):
    """One model to train: an experiment's condition with one seed."""

    experiment: str
    label: str
    recipe: Recipe

    @property
    def measured(self) -> Path:
        """The folder for this model's measurements."""
        model = Path(self.recipe.out)
        return model.parents[3] / "measured" / self.experiment / slug(self.label) / model.name


def conduct(request: Request, folder: Path) -> None:
    """Run all five experiments, and write their table to `folder`."""
    EXPERIMENT.check_usable(folder, overwrite=False)
    texts, data_by_corpus = Texts(PRESETS[request.preset], request.work / "data"), dict[Any, TrainingData]()
    all_arms = list(arms(request, texts))
    tables = [trained_and_measured(arm, texts, data_by_corpus) for arm in all_arms]
    shutil.rmtree(texts.folder / "token-ids", ignore_errors=True)
    tables += [pd.DataFrame(_similarity_rows(all_arms)), pd.DataFrame(tfidf_rows(texts))]
    tables.append(
        pd.DataFrame(copying_rows(Path(next(arm for arm in all_arms if arm.label == BASE).recipe.out), texts))
    )
    records = {arm.label: TrainingFolder(arm.recipe.out).record() for arm in all_arms if not arm.recipe.seed}
    record = {
        "stamp": request.stamp,
        "versions": records[BASE]["versions"],
        "training": {"precision": precision(), **texts.preset.training, **request.changes},
        "shapes": {arm.label: [arm.recipe.layers, arm.recipe.width] for arm in all_arms if arm.experiment == "depth"},
        "notes": {label: training["notes"] for label, training in records.items() if training["notes"]},
    }
    columns = [*COLUMNS, "experiment", "seed", "embedding_parameters"]
    publish(folder, record, {"measures": pd.concat(tables, ignore_index=True)[columns]})


def arms(request: Request, texts: Texts) -> Iterator[Arm]:
    """Yield every model to train, including an untrained baseline for each experiment and seed."""
    preset, models = texts.preset, request.work / "models"
    request.refuse_changes({*_FIXED_KEYS, *keys_in_section("Pretraining design")})
    common: dict[str, Any] = {"precision": precision(), **preset.training, "format": "lines"}
    common |= {"corpus": texts.file("train"), "valid": texts.file("valid"), **request.changes}
    for seed in range(preset.seeds):
        for experiment, keys_by_label in experiments(common).items():
            chosen = dict(islice(keys_by_label.items(), preset.arms))
            for label, arm_keys in chosen.items():
                keys = common | arm_keys | {"seed": seed, "out": models / experiment / slug(label) / f"seed-{seed}"}
                if experiment == "examples":
                    keys = {key: value for key, value in keys.items() if key not in NEW_MODEL_KEYS}
                    keys |= {"corpus": texts.file("pool"), "anchors": texts.file("anchors")}
                    keys |= _continued_training_keys(common, preset.continued)
                    keys |= {"init": models / "masking" / slug(BASE) / f"seed-{seed}"}
                yield Arm(experiment, label, build_recipe(None, keys))
            objective = next(iter(chosen.values()))["objective"]
            out = models / UNTRAINED / objective / f"seed-{seed}"
            untrained_keys = {"objective": objective, "seed": seed, "out": out, "steps": 1, "learning_rate": 0.0}
            yield Arm(experiment, UNTRAINED, build_recipe(None, common | untrained_keys))


def _continued_training_keys(common: dict[str, Any], share: float) -> dict[str, int]:
    """Return the batch size and schedule for continuing a base model for `share` of its tokens.

    A batch must have more anchors than an anchor has neighbours. Otherwise the "apart" examples would be shorter.
    """
    base_tokens = common.get("batch_tokens", KEYS["batch_tokens"].default)
    tokens = max(base_tokens, _MIN_EXAMPLES_PER_BATCH * common["max_length"])
    steps = max(1, round(share * common["steps"] * base_tokens / tokens))
    return {"batch_tokens": tokens, "steps": steps, "warmup": max(1, steps // 10)}


def trained_and_measured(arm: Arm, texts: Texts, data_by_corpus: dict[Any, TrainingData]) -> pd.DataFrame:
    """Train a model and return its measurements. Both are reused if they exist."""
    recipe, path = arm.recipe, arm.measured / "measures.csv"
    if recipe.corpus not in data_by_corpus:
        data_by_corpus[recipe.corpus] = TrainingData(recipe, scratch=texts.folder / "token-ids")
    model = train_recipe(
        recipe, False, f"{arm.experiment}: {arm.label}, seed {recipe.seed}", data_by_corpus[recipe.corpus]
    )
    if not path.exists() or path.stat().st_mtime < (model / "model.safetensors").stat().st_mtime:
        table = measure(arm.experiment, model, texts, arm.measured)
        write_table(path, table.assign(model=arm.label, experiment=arm.experiment, seed=recipe.seed))
        shutil.rmtree(arm.measured / "semcor", ignore_errors=True)
    return read_table(path)


def _similarity_rows(all_arms: list[Arm]) -> Iterator[dict[str, Any]]:
    """Yield each model's CKA, layer by layer, with the first arm of the next seed.

    Using another seed ensures that no pair shares its initial weights. The first arm's own CKA is the noise floor.
    """
    seeds = 1 + max(arm.recipe.seed for arm in all_arms)
    for arm in all_arms:
        first = next(
            other
            for other in all_arms
            if (other.experiment, other.recipe.seed) == (arm.experiment, (arm.recipe.seed + 1) % seeds)
        )
        store, reference_store = (repana.open_store(other.measured / STATES) for other in (arm, first))
        rows = np.random.default_rng(0).permutation(len(store.tokens))[:_CKA_ROWS]
        for layer in range(store.num_layers):
            matching_layer = round(layer * (reference_store.num_layers - 1) / (store.num_layers - 1))
            a, b = store.layer(layer)[rows], reference_store.layer(matching_layer)[rows]
            location = {"model": arm.label, "stack": store.stacks[0], "site": "block", "layer": layer, "group": "all"}
            numbers = {"value": repana.measures.cka(a, b), "chance": repana.measures.cka(a, b.roll(1, 0)), "n": len(a)}
            yield location | numbers | {"measure": "cka", "experiment": arm.experiment, "seed": arm.recipe.seed}
