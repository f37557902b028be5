"""Train and measure the models of the pretraining experiments. Every stage resumes if interrupted."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import repana
from analyses.experiment import EXPERIMENT, precision, publish
from analyses.parallel import run_jobs
from analyses.pretraining.measuring import STATES, copying_rows, measure, tfidf_rows
from analyses.pretraining.presets import INITIAL, MASKED_EXPERIMENTS, PRESETS, Preset, experiments
from analyses.pretraining.texts import Texts
from analyses.pretraining.tuning import search_rates
from analyses.request import Request
from repana._utils.paths import slug
from repana.results.tables import COLUMNS, read_table, write_table
from repana.tools.train import train_recipe
from repana.training.data.training_data import TrainingData
from repana.training.folder import TrainingFolder
from repana.training.keys import keys_in_section
from repana.training.recipe import NEW_MODEL_KEYS, Recipe
from repana.training.recipe_file import build_recipe

_FIXED_KEYS = ("objective", "seed", "out", "valid", "format", "feed_forward")
_CKA_ROWS = 5000


def conduct(request: Request, folder: Path) -> None:
    """Run all five experiments, and write their tables to `folder`."""
    EXPERIMENT.check_usable(folder, overwrite=False)
    request.refuse_changes({*_FIXED_KEYS, *keys_in_section("Pretraining design")})
    preset = PRESETS[request.preset]
    texts = Texts(preset, request.work / "data")
    for name in ("train", "valid", "pool", "anchors"):
        texts.file(name)
    parts = {name: Experiment(request, name) for name in experiments(preset.language_models)}
    run_jobs([part.run for part in parts.values()], request.workers)
    tables = [table for part in parts.values() for table in part.tables()]
    tables += [pd.DataFrame(tfidf_rows(texts)), pd.DataFrame(copying_rows(parts["masking"].model(INITIAL, 0), texts))]
    records = {label: TrainingFolder(part.model(label, 0)).record() for part in parts.values() for label in part.arms}
    record = {
        "stamp": request.stamp,
        "versions": records[INITIAL]["versions"],
        "training": {"language_models": parts["depth"].shared_keys, "masked_models": parts["masking"].shared_keys},
        "retriever": preset.retriever,
        "shapes": {
            label: [records[label]["recipe"][key] for key in ("layers", "width")] for label in parts["depth"].compared
        },
        "notes": {
            label: notes
            for label, training in records.items()
            # A note about how a file was read holds its local path, which does not belong in published results.
            if (notes := [note for note in training["notes"] if str(request.work) not in note])
        },
    }
    measures = pd.concat(tables, ignore_index=True)[[*COLUMNS, "experiment", "seed", "parameters"]]
    publish(folder, record, {"measures": measures, "rates": pd.DataFrame(parts["depth"].rate_rows())})


@dataclass(frozen=True)
class Experiment:
    """One of the five experiments, which is independent of the others."""

    request: Request
    name: str

    @property
    def preset(self) -> Preset:
        """The size of the experiment."""
        return PRESETS[self.request.preset]

    @property
    def folder(self) -> Path:
        """The folder for its models and measurements."""
        return self.request.work / self.name

    @cached_property
    def texts(self) -> Texts:
        """The corpora."""
        return Texts(self.preset, self.request.work / "data")

    @cached_property
    def data(self) -> TrainingData:
        """The training data, which all arms share."""
        return TrainingData(self.recipe(next(iter(self.compared)), 0), scratch=self.folder / "token-ids")

    @property
    def shared_keys(self) -> dict[str, Any]:
        """The preset's recipe with the user's changes. A shape applies only to new models, and `init` to the others."""
        is_masked = self.name in MASKED_EXPERIMENTS
        left_out = NEW_MODEL_KEYS if is_masked else ("init",)
        changes = {key: value for key, value in self.request.changes.items() if key not in left_out}
        recipe = self.preset.masked_models if is_masked else self.preset.language_models
        return {"precision": precision(), **recipe, **changes}

    @property
    def compared(self) -> dict[str, dict[str, Any]]:
        """The recipe keys that are specific to each trained arm."""
        arms = experiments({**self.preset.language_models, **self.request.changes})[self.name]
        return dict(islice(arms.items(), self.preset.arms))

    @property
    def arms(self) -> dict[str, dict[str, Any]]:
        """The trained arms, followed by the model from which the first of them starts."""
        return self.compared | {INITIAL: next(iter(self.compared.values())) | {"steps": 1, "learning_rate": 0.0}}

    def recipe(self, label: str, seed: int, rate: float | None = None) -> Recipe:
        """Return an arm's recipe, by default at the preset's learning rate."""
        keys = {"format": "lines", "corpus": self.texts.file("train"), "valid": self.texts.file("valid")}
        if self.name == "examples":
            keys |= {"corpus": self.texts.file("pool"), "anchors": self.texts.file("anchors")}
            keys["retriever"] = self.preset.retriever
        keys |= self.shared_keys | self.arms[label] | ({"learning_rate": rate} if rate else {})
        out = self.folder / "models" / slug(label) / f"rate-{keys['learning_rate']:g}-seed-{seed}"
        return build_recipe(None, keys | {"seed": seed, "out": out})

    def rate_losses(self, label: str) -> dict[float, float]:
        """Train an arm's first seed at several learning rates, and return the held-out loss of each."""

        def loss_at(rate: float) -> float:
            model = self._trained(label, self.recipe(label, 0, rate))
            return float(TrainingFolder(model).losses()["held_out"].iloc[-1])

        return search_rates(loss_at, self.shared_keys["learning_rate"], self.preset.rate_doublings)

    def model(self, label: str, seed: int) -> Path:
        """Train an arm unless that is done, and return its folder. A depth arm uses its own best learning rate."""
        losses = self.rate_losses(label) if self.name == "depth" and label != INITIAL else {}
        return self._trained(label, self.recipe(label, seed, min(losses, key=losses.__getitem__, default=None)))

    def _trained(self, label: str, recipe: Recipe) -> Path:
        """Train or resume a recipe, and return its folder."""
        return train_recipe(recipe, False, f"{self.name}: {label}, seed {recipe.seed}", self.data)

    def _measured(self, label: str, seed: int) -> Path:
        """Return the folder for a model's measurements."""
        return self.folder / "measured" / slug(label) / f"seed-{seed}"

    def _models(self) -> list[tuple[str, int]]:
        """Return the label and the seed of each model. A pretrained initial model is the same for all seeds."""
        pairs = ((label, seed) for seed in range(self.preset.seeds) for label in self.arms)
        return [pair for pair in pairs if not (self.name in MASKED_EXPERIMENTS and pair[0] == INITIAL and pair[1])]

    def run(self) -> None:
        """Train and measure every model. Both are reused if they exist."""
        for label, seed in self._models():
            model, path = self.model(label, seed), self._measured(label, seed) / "measures.csv"
            if not path.exists() or path.stat().st_mtime < (model / "model.safetensors").stat().st_mtime:
                table = measure(self.name, model, self.texts, path.parent)
                write_table(path, table.assign(model=label, experiment=self.name, seed=seed))
                shutil.rmtree(path.parent / "semcor", ignore_errors=True)
        shutil.rmtree(self.folder / "token-ids", ignore_errors=True)

    def tables(self) -> Iterator[pd.DataFrame]:
        """Yield the measurements that `run` made, and the similarities between the models."""
        for label, seed in self._models():
            yield read_table(self._measured(label, seed) / "measures.csv")
            yield pd.DataFrame(self._similarity_rows(label, seed)).assign(experiment=self.name, seed=seed)

    def rate_rows(self) -> Iterator[dict[str, Any]]:
        """Yield each arm's held-out loss at each learning rate that was tried."""
        location = {"stack": "encoder", "site": "final", "layer": 0, "measure": "loss", "group": "all", "n": 0}
        for label in self.compared:
            for rate, loss in self.rate_losses(label).items():
                yield location | {"model": label, "index": rate, "value": loss}

    def _similarity_rows(self, label: str, seed: int) -> Iterator[dict[str, Any]]:
        """Yield a model's CKA, layer by layer, with the first arm of the next seed.

        Using another seed ensures that no pair shares its batches. The first arm's own CKA is the noise floor.
        """
        pairs = (label, seed), (next(iter(self.arms)), (seed + 1) % self.preset.seeds)
        store, reference_store = (repana.open_store(self._measured(*pair) / STATES) for pair in pairs)
        rows = np.random.default_rng(0).permutation(len(store.tokens))[:_CKA_ROWS]
        for layer in range(store.num_layers):
            matching_layer = round(layer * (reference_store.num_layers - 1) / (store.num_layers - 1))
            a, b = store.layer(layer)[rows], reference_store.layer(matching_layer)[rows]
            location = {"model": label, "stack": store.stacks[0], "site": "block", "layer": layer, "group": "all"}
            numbers = {"value": repana.measures.cka(a, b), "chance": repana.measures.cka(a, b.roll(1, 0)), "n": len(a)}
            yield location | numbers | {"measure": "cka"}
