"""Train, measure, publish. Each stage goes on from wherever an earlier try stopped."""

import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import repana
from analyses.experiment import EXPERIMENT, precision, publish
from analyses.pretraining.measuring import STATES, frequency_rows, measure, tfidf_rows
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

_OURS = ("objective", "seed", "out", "init", "valid", "format")
_CKA_ROWS = 5000
_EXAMPLES_A_BATCH = 32


class Arm(NamedTuple):
    experiment: str
    label: str
    recipe: Recipe

    @property
    def measured(self) -> Path:
        model = Path(self.recipe.out)
        return model.parents[3] / "measured" / self.experiment / slug(self.label) / model.name


def conduct(request: Request, folder: Path) -> None:
    EXPERIMENT.check_usable(folder, overwrite=False)
    texts, materials = Texts(PRESETS[request.preset], request.work / "data"), dict[Any, TrainingData]()
    every = list(arms(request, texts))
    tables = [trained_and_measured(arm, texts, materials) for arm in every]
    shutil.rmtree(texts.folder / "token-ids", ignore_errors=True)
    tables += [pd.DataFrame(_similarities(every)), pd.DataFrame(tfidf_rows(texts))]
    tables.append(pd.DataFrame(frequency_rows(Path(next(arm for arm in every if arm.label == BASE).recipe.out), texts)))
    records = {arm.label: TrainingFolder(arm.recipe.out).record() for arm in every if not arm.recipe.seed}
    record = {
        "stamp": request.stamp,
        "versions": records[BASE]["versions"],
        "training": {"precision": precision(), **texts.preset.training, **request.changes},
        "shapes": {arm.label: [arm.recipe.layers, arm.recipe.width] for arm in every if arm.experiment == "depth"},
        "notes": {label: own["notes"] for label, own in records.items() if own["notes"]},
    }
    kept = [*COLUMNS, "experiment", "seed", "embedding_parameters"]
    publish(folder, record, {"measures": pd.concat(tables, ignore_index=True)[kept]})


def arms(request: Request, texts: Texts) -> Iterator[Arm]:
    preset, models = texts.preset, request.work / "models"
    request.refuse_changes({*_OURS, *keys_in_section("Pretraining design")})
    common: dict[str, Any] = {"precision": precision(), **preset.training, "format": "lines"}
    common |= {"corpus": texts.file("train"), "valid": texts.file("valid"), **request.changes}
    for seed in range(preset.seeds):
        for experiment, own_keys in experiments(common).items():
            chosen = dict(islice(own_keys.items(), preset.arms))
            for label, own in chosen.items():
                keys = common | own | {"seed": seed, "out": models / experiment / slug(label) / f"seed-{seed}"}
                if experiment == "examples":
                    keys = {key: value for key, value in keys.items() if key not in NEW_MODEL_KEYS}
                    keys |= {"corpus": texts.file("pool"), "anchors": texts.file("anchors")}
                    keys |= _continued(common, preset.continued)
                    keys |= {"init": models / "masking" / slug(BASE) / f"seed-{seed}"}
                yield Arm(experiment, label, build_recipe(None, keys))
            objective = next(iter(chosen.values()))["objective"]
            out = models / UNTRAINED / objective / f"seed-{seed}"
            still = {"objective": objective, "seed": seed, "out": out, "steps": 1, "learning_rate": 0.0}
            yield Arm(experiment, UNTRAINED, build_recipe(None, common | still))


def _continued(common: dict[str, Any], share: float) -> dict[str, int]:
    """A batch needs more anchors than any has neighbours, or the examples that hold those apart would be shorter."""
    usual = common.get("batch_tokens", KEYS["batch_tokens"].default)
    tokens = max(usual, _EXAMPLES_A_BATCH * common["max_length"])
    steps = max(1, round(share * common["steps"] * usual / tokens))
    return {"batch_tokens": tokens, "steps": steps, "warmup": max(1, steps // 10)}


def trained_and_measured(arm: Arm, texts: Texts, materials: dict[Any, TrainingData]) -> pd.DataFrame:
    recipe, path = arm.recipe, arm.measured / "measures.csv"
    if recipe.corpus not in materials:
        materials[recipe.corpus] = TrainingData(recipe, scratch=texts.folder / "token-ids")
    model = train_recipe(recipe, False, f"{arm.experiment}: {arm.label}, seed {recipe.seed}", materials[recipe.corpus])
    if not path.exists() or path.stat().st_mtime < (model / "model.safetensors").stat().st_mtime:
        table = measure(arm.experiment, model, texts, arm.measured)
        write_table(path, table.assign(model=arm.label, experiment=arm.experiment, seed=recipe.seed))
        shutil.rmtree(arm.measured / "semcor", ignore_errors=True)
    return read_table(path)


def _similarities(every: list[Arm]) -> Iterator[dict[str, Any]]:
    """With the first arm of the next seed, so that no pair shares its start. That arm's own is the noise floor."""
    seeds = 1 + max(arm.recipe.seed for arm in every)
    for arm in every:
        first = next(
            one for one in every if (one.experiment, one.recipe.seed) == (arm.experiment, (arm.recipe.seed + 1) % seeds)
        )
        mine, theirs = (repana.open_store(one.measured / STATES) for one in (arm, first))
        rows = np.random.default_rng(0).permutation(len(mine.tokens))[:_CKA_ROWS]
        for layer in range(mine.num_layers):
            level = round(layer * (theirs.num_layers - 1) / (mine.num_layers - 1))
            a, b = mine.layer(layer)[rows], theirs.layer(level)[rows]
            place = {"model": arm.label, "stack": mine.stacks[0], "site": "block", "layer": layer, "group": "all"}
            numbers = {"value": repana.measures.cka(a, b), "chance": repana.measures.cka(a, b.roll(1, 0)), "n": len(a)}
            yield place | numbers | {"measure": "cka", "experiment": arm.experiment, "seed": arm.recipe.seed}
