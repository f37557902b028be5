"""From the measurements of every variant and seed to one run, in which a model is a variant."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from repana.measures import jackknife
from repana.pipeline.norms import PICTURES, RANKINGS
from repana.results.charts import Outcome
from repana.results.run import RUN, Run
from repana.results.tables import write_table
from repana.store.sites import FINAL
from repana.studies.base import Findings
from repana.studies.common.wording import in_own_words
from repana.studies.shape.ranking import Standing
from repana.studies.shape.uniformity import MEASURE_TITLES
from repana.tools.norm_training import charts
from repana.tools.norm_training.measuring import SCORED_BY, Measured, Row
from repana.tools.norm_training.trial import UNTRAINED, Arm, Trial
from repana.training.folder import TrainingFolder

STUDIES = ("ranking", "score", "speed", "layer_ranking", "contrasts", "uniformity", *PICTURES)
_OVER_SEEDS = ("uniformity", "score", "spectrum")
_KEYS = ("site", "layer", "measure", "group", "index")
_BOUNDED = {
    "accuracy": (0, 1),
    "auc": (0, 1),
    "spearman": (-1, 1),
    "alignment": (0, 4),
    **dict.fromkeys(MEASURE_TITLES, (-8, 0)),
}


def summarise(trial: Trial, measured: Mapping[Arm, Measured], speeds: Sequence[Row]) -> Run:
    seeds = {label: [one for arm, one in measured.items() if arm.label == label] for label in trial.labels}
    firsts = {label: own[0].run for label, own in seeds.items()}
    means = {
        study: {label: over_seeds([one.rows(study) for one in own]) for label, own in seeds.items()}
        for study in _OVER_SEEDS
    }
    run = _begin(trial, firsts)
    blocks = {model["label"]: model["stacks"]["encoder"] for model in run.record["models"]}
    compared = {label: means["uniformity"][label] + means["score"][label] for label in trial.labels}
    ranked = Standing({label: rows for label, rows in compared.items() if label != UNTRAINED}, blocks)

    def add(study: str, label: str, rows: Iterable[Row], said: Findings | Outcome, pooled: bool = True) -> None:
        drawn = tuple(charts.over_seeds(chart, run.record["seeds"], pooled) for chart in said.charts)
        outcome = Outcome(
            label, "encoder", drawn, tuple(said.warnings), tuple(said.omissions), getattr(said, "skipped", None)
        )
        run.add(study, in_own_words(outcome, trial.domain), list(rows), None, with_replicates=False)

    for label, first in firsts.items():
        for study in ("uniformity", *PICTURES):
            pooled, (said,) = study in means, first.outcomes(study)
            rows = means[study][label] if pooled else [] if said.skipped else first.table(study).to_dict("records")
            add(study, label, rows, said, pooled)
        scores = _beside_uniformity(means["score"][label], means["uniformity"][label])
        unit = TrainingFolder(trial.baseline.recipe.out).record()["unit"]
        missing = [
            f"the task's score. {why}" for study, why in first.skipped.items() if study == SCORED_BY[trial.domain]
        ]
        add("score", label, scores, Findings(charts=charts.of_scores(scores, unit), omissions=missing))
        for study in RANKINGS if label != UNTRAINED else ():
            found = getattr(Standing(compared, blocks) if study == "contrasts" else ranked, study)(label)
            add(study, label, found.rows, found)
        place = {"stack": "encoder", "site": FINAL, "layer": blocks[label]}
        if timed := [row | place for row in speeds if row["model"] == label]:
            add("speed", label, timed, Findings(charts=[charts.of_speed(trial.baseline.label, timed[0])]))
    each = [
        row | {"seed": arm.recipe.seed}
        for arm, one in measured.items()
        for study in _OVER_SEEDS
        for row in one.rows(study)
    ]
    write_table(trial.folder / "results" / "seeds.csv", pd.DataFrame(each).drop(columns="replicates"))
    return run


def over_seeds(tables: Sequence[Sequence[Row]]) -> list[Row]:
    """The mean of each row."""
    if len(tables) == 1:
        return list(tables[0])
    keyed = [{tuple(row.get(key) for key in _KEYS): row for row in table} for table in tables]
    means = []
    for key in (key for key in keyed[0] if all(key in table for table in keyed)):
        rows = [table[key] for table in keyed]
        replicates = jackknife.over_values([row["value"] for row in rows])
        chance = np.mean([row["chance"] for row in rows])
        means.append(
            rows[0]
            | {
                **jackknife.estimate(replicates, _BOUNDED.get(rows[0]["measure"], (0, np.inf))),
                "chance": chance,
                "replicates": replicates,
                "seeds": len(rows),
            }
        )
    return means


def _beside_uniformity(scores: list[Row], uniformities: list[Row]) -> list[Row]:
    own = next(
        row for row in uniformities if (row["site"], row["measure"], row["group"]) == (FINAL, "uniformity", "sentences")
    )
    return [row | {"x": own["value"], "x_low": own["low"], "x_high": own["high"]} for row in scores]


def _begin(trial: Trial, firsts: Mapping[str, Run]) -> Run:
    baseline, recipe = firsts[trial.baseline.label].record, trial.baseline.recipe
    seeds = len(trial.arms) // len(firsts)
    trained = (
        f"Each variant was trained with {seeds} seed{'s' * (seeds > 1)} for {recipe.steps:,} steps of "
        f"{recipe.objective} on {trial.data.corpus.name}. Variants of one seed share their first weights and their "
        f"batches, and “{UNTRAINED}” is that start."
    )
    notes = [trained, *trial.data.corpus.notes, *baseline["notes"]]
    notes += ["With one seed, the intervals leave out the luck of training. Pass --seeds 3."] * (seeds == 1)
    trial.clear_tables()
    content: dict[str, Any] = {
        "identity": trial.identity,
        "options": {key: value for key, value in recipe.as_json().items() if key not in ("out", "norm")},
        "versions": baseline["versions"],
        "studies": STUDIES,
        "models": [run.record["models"][0] for run in firsts.values()],
        "corpus": baseline["corpus"],
        "seeds": seeds,
        "notes": list(dict.fromkeys(notes)),
    }
    RUN.write(trial.folder, content)
    return Run(trial.folder)
