"""Combine the measurements of all variants and seeds into one run, in which each variant appears as a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from repana._utils.errors import option
from repana.measures import jackknife
from repana.modalities import modality_named
from repana.pipeline.norms import PICTURES, RANKINGS
from repana.pipeline.opened_run import OpenedRun
from repana.results.charts import Outcome
from repana.results.run import RUN, Run
from repana.results.study_files import Result
from repana.results.tables import write_table
from repana.store.sites import FINAL
from repana.studies import registry
from repana.studies.base import Findings
from repana.studies.common.shape import UNIFORMITY_BOUNDS, UNIFORMITY_TITLES
from repana.studies.rows import NON_NEGATIVE, Row, with_replicates
from repana.studies.shape.ranking import Leaderboard
from repana.tools.norm_training import charts
from repana.tools.norm_training.domains import DOMAINS
from repana.tools.norm_training.measuring import Measured
from repana.tools.norm_training.trial import UNTRAINED, Arm, Trial
from repana.tools.norm_training.trivial import trivial_score
from repana.training.folder import TrainingFolder

STUDIES = ("ranking", "score", "speed", "layer_ranking", "contrasts", "uniformity", "dimensionality", *PICTURES)
_AVERAGED_STUDIES = ("uniformity", "dimensionality", "score", "spectrum")
_OBJECTIVES = {"mae": "masked autoencoding [@he2022]", "simcse": "SimCSE [@gao2021]", "property": "property prediction"}
_ROW_KEYS = ("site", "layer", "measure", "group", "index")
_BOUNDS = {
    "accuracy": (0, 1),
    "auc": (0, 1),
    "spearman": (-1, 1),
    "alignment": (0, 4),
    "isoscore": (0, 1),
    "matrix_entropy": (0, 1),
    **dict.fromkeys(UNIFORMITY_TITLES, UNIFORMITY_BOUNDS),
}


def summarise(trial: Trial, measured: Mapping[Arm, Measured], speeds: Sequence[Row]) -> OpenedRun:
    """Write the comparison's result tables and charts, and return the run."""
    by_variant = {label: [model for arm, model in measured.items() if arm.label == label] for label in trial.labels}
    first_seed_runs = {label: models[0].run for label, models in by_variant.items()}
    means = {
        study: {label: average_over_seeds([model.rows(study) for model in by_variant[label]]) for label in trial.labels}
        for study in _AVERAGED_STUDIES
    }
    run = _start_run(trial, first_seed_runs)
    blocks = {model["label"]: model["stacks"]["encoder"] for model in run.record["models"]}
    compared = {
        label: means["uniformity"][label] + means["dimensionality"][label] + means["score"][label]
        for label in trial.labels
    }
    modality = modality_named(trial.domain)
    ranked = Leaderboard({label: rows for label, rows in compared.items() if label != UNTRAINED}, blocks, modality)
    unit = TrainingFolder(trial.baseline.recipe.out).record()["unit"]
    task_scores = {label: rows[0] for label, rows in means["score"].items() if rows[0]["measure"] != "loss"}
    trivial = trivial_score(trial, next(iter(task_scores.values()))) if task_scores else None

    def add(
        study: str,
        label: str,
        rows: Iterable[Row],
        result: Findings | Outcome,
        pooled: bool = True,
        examples: Row | None = None,
    ) -> None:
        captioned = tuple(
            charts.caption_for_seeds(chart, run.record["seeds"], pooled, modality) for chart in result.charts
        )
        skipped = getattr(result, "skipped", None)
        outcome = Outcome(label, "encoder", captioned, tuple(result.warnings), tuple(result.omissions), skipped)
        run.files(study).save(Result.of(outcome, list(rows), examples))

    for label, first_run in first_seed_runs.items():
        for study in ("uniformity", "dimensionality", *PICTURES):
            (outcome,) = first_run.outcomes(study)
            if study in means:
                add(study, label, means[study][label], outcome)
            else:
                rows = [] if outcome.skipped else first_run.table(study).to_dict("records")
                add(study, label, rows, outcome, pooled=False, examples=next(iter(first_run.examples(study)), None))
        scores = _add_uniformity_columns(means["score"][label], means["uniformity"][label])
        skip_reason = first_run.skipped.get(DOMAINS[trial.domain].score_study)
        omissions = [f"the task's score. {skip_reason}"] if skip_reason else []
        findings = Findings(charts=charts.score_charts(scores, unit, modality), omissions=omissions)
        if trivial and label in task_scores:
            scores[0] |= trivial.columns()
            findings.warnings = [] if label == UNTRAINED else trivial.warnings(scores[0])
        add("score", label, scores, findings)
        if label != UNTRAINED:
            for study in RANKINGS:
                findings = getattr(Leaderboard(compared, blocks, modality) if study == "contrasts" else ranked, study)(
                    label
                )
                add(study, label, findings.rows, findings)
        location = {"stack": "encoder", "site": FINAL, "layer": blocks[label]}
        if timings := [row | location for row in speeds if row["model"] == label]:
            add("speed", label, timings, Findings(charts=[charts.speed_chart(trial.baseline.label, timings[0])]))
    _write_seed_table(trial, measured)
    return run


def _write_seed_table(trial: Trial, measured: Mapping[Arm, Measured]) -> None:
    """Write seeds.csv, which has each seed's own value for every averaged row."""
    rows = [
        row | {"seed": arm.recipe.seed}
        for arm, model in measured.items()
        for study in _AVERAGED_STUDIES
        for row in model.rows(study)
    ]
    write_table(trial.folder / "results" / "seeds.csv", pd.DataFrame(rows).drop(columns="replicates"))


def average_over_seeds(tables: Sequence[Sequence[Row]]) -> list[Row]:
    """Average the rows that all seeds' tables have, with a t interval over the seeds."""
    if len(tables) == 1:
        return list(tables[0])
    keyed = [{tuple(row.get(key) for key in _ROW_KEYS): row for row in table} for table in tables]
    means = []
    for key in (key for key in keyed[0] if all(key in table for table in keyed)):
        rows = [table[key] for table in keyed]
        replicates = jackknife.over_values([row["value"] for row in rows])
        chance = np.mean([row["chance"] for row in rows])
        bounds = _BOUNDS.get(rows[0]["measure"], NON_NEGATIVE)
        means.append(with_replicates(rows[0], replicates, bounds, chance=chance, seeds=len(rows)))
    return means


def _add_uniformity_columns(scores: list[Row], uniformities: list[Row]) -> list[Row]:
    """Add the final summary states' uniformity to each score row, as `x`, `x_low` and `x_high`."""
    final = next(
        row for row in uniformities if (row["site"], row["measure"], row["group"]) == (FINAL, "uniformity", "sentences")
    )
    return [row | {"x": final["value"], "x_low": final["low"], "x_high": final["high"]} for row in scores]


def _start_run(trial: Trial, first_seed_runs: Mapping[str, Run]) -> OpenedRun:
    """Clear the run's earlier tables, write its record, and return the empty run."""
    baseline, recipe = first_seed_runs[trial.baseline.label].record, trial.baseline.recipe
    seeds = len(trial.arms) // len(first_seed_runs)
    trained = (
        f"Each variant was trained with {seeds} {'seed' if seeds == 1 else 'seeds'} for {recipe.steps:,} steps of "
        f"{recipe.objective} on {trial.data.corpus.name}. Variants with the same seed share their initial weights "
        f"and their batches, and “{UNTRAINED}” is that initial model."
    )
    notes = [trained, *trial.data.corpus.notes, *baseline["notes"]]
    if seeds == 1:
        notes.append(
            f"With one seed, intervals do not include variation between training runs. Use {option('seeds', 3)}."
        )
    objective = _OBJECTIVES.get(recipe.objective, recipe.objective)
    trial.clear_tables()
    content: dict[str, Any] = {
        "identity": trial.identity,
        "options": {key: value for key, value in recipe.as_json().items() if key not in ("out", "norm")},
        "versions": baseline["versions"],
        "studies": STUDIES,
        "models": [run.record["models"][0] for run in first_seed_runs.values()],
        "corpus": baseline["corpus"],
        "about": {study: asdict(charts.ABOUT.get(study) or registry.STUDIES[study].about) for study in STUDIES},
        "references": baseline.get("references", []),
        "method_notes": [
            f"Each variant was trained for {recipe.steps:,} steps of {objective}, from the same initial weights."
        ],
        "seeds": seeds,
        "figures": {},
        "notes": list(dict.fromkeys(notes)),
    }
    RUN.write(trial.folder, content)
    return OpenedRun(trial.folder)
