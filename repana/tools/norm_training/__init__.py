"""Train norm variants with paired seeds, and compare them."""

from pathlib import Path
from typing import Any

from repana._utils.files import locked
from repana.corpus.load import CorpusSource
from repana.options import Folder, declarations, resolve
from repana.options.commands import VariantOptions
from repana.pipeline.opened_run import OpenedRun
from repana.report.html.page import write_report
from repana.results.run import RUN
from repana.tools.norm_training.measuring import measure
from repana.tools.norm_training.speed import speed_rows
from repana.tools.norm_training.summary import summarise
from repana.tools.norm_training.trial import Trial
from repana.tools.train import train_recipe


def train_norms(
    domain: str, corpus: CorpusSource | None = None, out: Folder | None = None, **options: Any
) -> OpenedRun:
    """Train each variant with each seed, measure the models, and write one run that compares the variants.

    `options` are the `VariantOptions`, and recipe keys that apply to all variants.
    """
    names = declarations(VariantOptions)
    settings = resolve({name: value for name, value in options.items() if name in names}, VariantOptions)
    recipe_keys = {name: value for name, value in options.items() if name not in names}
    trial = Trial.of(domain, settings, recipe_keys | {"corpus": corpus, "out": out})
    overwrite = settings["overwrite"]
    folder: Path = trial.folder
    RUN.resume(folder, trial.identity, overwrite)
    trial.check()
    with locked(folder):
        if RUN.resume(folder, trial.identity, overwrite) is None:
            trial.begin()
        measured = {}
        for arm in trial.arms:
            train_recipe(arm.recipe, False, f"Training {arm.label}, seed {arm.recipe.seed}", trial.data)
            measured[arm] = measure(trial, arm)
        run = summarise(trial, measured, list(speed_rows(trial)))
        write_report(run)
    return run
