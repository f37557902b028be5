"""Training norm variants with paired seeds, and comparing them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from repana._utils.files import locked
from repana.corpus.load import CorpusSource
from repana.options import Folder
from repana.report.html.page import write_report
from repana.results.run import RUN, Run
from repana.tools.norm_training.measuring import measure
from repana.tools.norm_training.speed import speed_rows
from repana.tools.norm_training.summary import summarise
from repana.tools.norm_training.trial import Trial
from repana.tools.train import train_recipe


def train_norms(
    domain: str,
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    *,
    variants: str | Iterable[str] | Mapping[str, Mapping[str, Any]] | None = None,
    seeds: int = 3,
    judge: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
    recipe: str | os.PathLike[str] | None = None,
    measured_layers: Any = None,
    max_tokens: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Run:
    """Trains each variant with each seed on "images", "text" or "molecules", and compares them as `norms` does.

    `variants` are norms such as "bn+ln", or a dict from labels to keys of a recipe; the first is the baseline. `judge`
    holds scored pairs, for text. `options` are keys of a recipe, for all variants. The same call goes on from
    wherever an earlier one stopped; see docs/norms.md.
    """
    trial = Trial.of(domain, corpus, out, variants, seeds, judge, recipe, measured_layers, max_tokens, options)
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
