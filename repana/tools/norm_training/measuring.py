"""Measuring one trained model on the held-out examples. Each gets runs of its own, without figures or states."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from repana._utils.errors import RepanaError
from repana.checkpoints.hashes import hash_files
from repana.corpus.sentence import Corpus
from repana.measures import jackknife
from repana.pipeline.norms import PICTURES
from repana.pipeline.runner import execute
from repana.pipeline.sources import Source
from repana.results.run import RUN, Run
from repana.store.reader import STORE, remove_store
from repana.store.sites import FINAL
from repana.tools.norm_training.trial import Arm, Trial
from repana.training.folder import TrainingFolder

Row = dict[str, Any]
SCORED_BY = {"images": "probes", "text": "relatedness", "molecules": "property"}


@dataclass(frozen=True)
class Measured:
    run: Run
    scores: list[Row]
    """The task's score as group `all`, the score on each judge if there are several, and the held-out loss."""

    def rows(self, study: str) -> list[Row]:
        return self.scores if study == "score" else self.run.replicates(study, next(iter(self.run.series_names())))


def measure(trial: Trial, arm: Arm) -> Measured:
    first, *others = trial.judged_on
    study = SCORED_BY[trial.domain]
    pictures = PICTURES if arm.recipe.seed == trial.baseline.recipe.seed else PICTURES[:1]
    runs = [_run(trial, arm, first, 0, ["uniformity", *pictures, study], trial.layers)]
    runs += [_run(trial, arm, corpus, number, [study], FINAL) for number, corpus in enumerate(others, start=1)]
    scores = [
        row | {"group": corpus.name}
        for run, corpus in zip(runs, trial.judged_on, strict=True)
        for row in _score(run, study)
    ]
    overall = [_mean(scores)] if scores else []
    return Measured(runs[0], [*overall, *scores * (len(scores) > 1), _loss(arm, runs[0])])


def _run(trial: Trial, arm: Arm, corpus: Corpus, number: int, studies: list[str], layers: Any) -> Run:
    model: Path = arm.recipe.out
    folder = trial.folder / "measured" / model.parent.name / f"{model.name}{f'-judge-{number + 1}' * bool(number)}"
    options = {"only": studies, "layers": layers, "max_tokens": trial.max_tokens, "device": arm.recipe.device}
    mark = [arm.label, hash_files(model), corpus.sha256, corpus.sample, corpus.label, studies, layers, trial.max_tokens]
    if not RUN.holds(folder) or RUN.read(folder).get("measured") != mark:
        run = execute([Source(arm.label, model)], corpus, folder, options | {"overwrite": True}, report=False)
        if "uniformity" in run.skipped:
            raise RepanaError(f"{corpus.name}: too little to measure. {run.skipped['uniformity']}")
        for store in filter(STORE.holds, folder.glob("states/*")):  # dozens of models would fill a disk
            remove_store(store)
        RUN.write(folder, RUN.read(folder) | {"measured": mark})
    return Run(folder)


def _score(run: Run, study: str) -> Iterator[Row]:
    """Of the summary state at the output."""
    rows = run.replicates(study, next(iter(run.series_names())))
    return (row for row in rows if row["site"] == FINAL and row.get("pooling", "cls") == "cls")


def _mean(scores: list[Row]) -> Row:
    row = {key: value for key, value in scores[0].items() if key not in ("pooling", "ties_best")} | {"group": "all"}
    if len(scores) == 1:
        return row
    replicates = np.mean([one["replicates"] for one in scores], axis=0)
    return row | {
        **jackknife.estimate(replicates),
        "replicates": replicates,
        "n": sum(one["n"] for one in scores),
    }


def _loss(arm: Arm, run: Run) -> Row:
    last, ((stack, blocks),) = (
        TrainingFolder(arm.recipe.out).losses().iloc[-1],
        run.record["models"][0]["stacks"].items(),
    )
    place = {"model": arm.label, "stack": stack, "site": FINAL, "layer": blocks, "measure": "loss", "group": "all"}
    numbers = {"value": last["held_out"], "low": last["low"], "high": last["high"], "chance": last["chance"]}
    return place | numbers | {"n": int(last["n"]), "replicates": []}
