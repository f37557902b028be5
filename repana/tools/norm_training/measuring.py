"""Measure one trained model on its evaluation data. Each model gets its own runs, without figures or stored states."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from repana._utils.errors import RepanaError
from repana.checkpoints.hashes import hash_files
from repana.corpus.sentence import Corpus
from repana.pipeline.norms import PICTURES
from repana.pipeline.reuse.ownership import delete_store, store_folders
from repana.pipeline.runner import execute
from repana.pipeline.sources import Source
from repana.results.run import RUN, Run
from repana.store.sites import FINAL
from repana.studies.rows import Row, RowBuilder, with_replicates
from repana.tools.norm_training.domains import DOMAINS
from repana.tools.norm_training.trial import Arm, Trial
from repana.training.folder import TrainingFolder


@dataclass(frozen=True)
class Measured:
    """The measurements of one trained model."""

    run: Run
    scores: list[Row]
    """Rows for the task score (group `all`), the score per corpus if there are several, and the held-out loss."""

    def rows(self, study: str) -> list[Row]:
        """Return a study's result rows, with their replicates."""
        return self.scores if study == "score" else self.run.replicates(study, next(iter(self.run.series_names())))


def measure(trial: Trial, arm: Arm) -> Measured:
    """Measure a model's uniformity, dimensionality and task score. The first seed also gets every picture study."""
    first, *others = trial.judged_on
    study = DOMAINS[trial.domain].score_study
    pictures = PICTURES if arm.recipe.seed == trial.baseline.recipe.seed else PICTURES[:1]
    runs = [_run_studies(trial, arm, first, 0, ["uniformity", "dimensionality", *pictures, study], trial.layers)]
    runs += [_run_studies(trial, arm, corpus, number, [study], FINAL) for number, corpus in enumerate(others, start=1)]
    scores = [
        row | {"group": corpus.name}
        for run, corpus in zip(runs, trial.judged_on, strict=True)
        for row in _score_rows(run, study)
    ]
    overall = [_mean_score(scores)] if scores else []
    per_corpus = scores if len(scores) > 1 else []
    return Measured(runs[0], [*overall, *per_corpus, _loss_row(arm, runs[0])])


def _run_studies(trial: Trial, arm: Arm, corpus: Corpus, number: int, studies: list[str], layers: Any) -> Run:
    """Run studies on one model and evaluation corpus `number`, reusing the tables that are already saved."""
    model: Path = arm.recipe.out
    name = f"{model.name}-judge-{number + 1}" if number else model.name
    folder = trial.folder / "measured" / model.parent.name / name
    options = {"only": studies, "layers": layers, "max_tokens": trial.max_tokens, "device": arm.recipe.device}
    key = [arm.label, hash_files(model), corpus.sha256, corpus.sample, corpus.label, studies, layers, trial.max_tokens]
    is_other_run = not RUN.holds(folder) or RUN.read(folder).get("measured") != key
    run = execute([Source(arm.label, model)], corpus, folder, options | {"overwrite": is_other_run}, report=False)
    if "uniformity" in run.skipped:
        raise RepanaError(f"{corpus.name}: is too small to measure.", hint=run.skipped["uniformity"])
    for store in store_folders(folder, run.record["stores"].values()):  # the states of many models would fill the disk
        delete_store(folder, store)
    RUN.write(folder, run.record | {"measured": key})
    return run


def _score_rows(run: Run, study: str) -> Iterator[Row]:
    """Return the rows of a study that score the final summary ([CLS]) state."""
    rows = run.replicates(study, next(iter(run.series_names())))
    return (row for row in rows if row["site"] == FINAL and row.get("pooling", "cls") == "cls")


def _mean_score(scores: list[Row]) -> Row:
    """Average the scores on several corpora into one row of the group `all`."""
    row = {key: value for key, value in scores[0].items() if key not in ("pooling", "ties_best")} | {"group": "all"}
    if len(scores) == 1:
        return row
    replicates = np.mean([score["replicates"] for score in scores], axis=0)
    return with_replicates(row, replicates, n=sum(score["n"] for score in scores))


def _loss_row(arm: Arm, run: Run) -> Row:
    """Return a result row with the model's last held-out loss."""
    last = TrainingFolder(arm.recipe.out).losses().iloc[-1]
    ((stack, blocks),) = run.record["models"][0]["stacks"].items()
    estimate = {"value": last["held_out"], "low": last["low"], "high": last["high"]}
    builder = RowBuilder(arm.label, stack, blocks)
    return builder.from_interval(FINAL, "loss", estimate, last["chance"], last["n"], replicates=[])
