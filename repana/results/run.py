"""Read a run's folder: its record, its result tables, and the charts and warnings of its studies."""

import json
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from repana._utils.files import FolderFormat, reading
from repana.results.about import About
from repana.results.charts import ModelStack, Outcome, Plot, gather
from repana.results.estimates import replicates_as_text
from repana.results.numbers import listed
from repana.results.study_files import FORMAT_VERSION, StudyFiles, safe_name
from repana.results.tables import read_table

REPORT = "report.html"
RUN = FolderFormat("run", "run.json", FORMAT_VERSION, files=(REPORT,), required=("identity", "studies"))
FIGURE_FORMATS = ("pdf", "png")


def study_files(folder: Path, record: Mapping[str, Any], study: str) -> StudyFiles:
    """Return the files of a study in the run that has this record."""
    # Files are numbered in the order in which the models arrived, which adding a model does not change.
    models = sorted(record.get("models", ()), key=lambda model: model.get("number", 0))
    return StudyFiles(folder, study, [(model["label"], stack) for model in models for stack in model["stacks"]])


def describe_settings(settings: Mapping[str, Any]) -> str:
    """Write options and their values for a reader.

    >>> describe_settings({"words": ["the", "a"], "standardize": True, "label": []})
    'words = the,a; standardize = True; label not set'
    """
    parts = []
    for name, value in settings.items():
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else "" if value is None else str(value)
        parts.append(f"{name} = {text}" if text else f"{name} not set")
    return "; ".join(parts)


class Run:
    """The data in a run's folder. `repana.pipeline.opened_run.OpenedRun` is what users get.

    Attributes:
        path: The folder.
        record: The content of `run.json`.
        studies: The names of the run's studies, in the order of the report.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record: dict[str, Any] = RUN.read(path)
        with reading(path / RUN.record):
            self.studies: list[str] = [safe_name(name) for name in self.record["studies"]]

    def __repr__(self) -> str:
        return f"<Run {self.path}: {', '.join(filter(self.has_table, self.studies))}>"

    @property
    def report(self) -> Path:
        """The path of the HTML report."""
        return self.path / REPORT

    @property
    def results(self) -> dict[str, pd.DataFrame]:
        """The table of each study that was not skipped."""
        return {study: self.table(study) for study in self.studies if self.has_table(study)}

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each study that was skipped for every model."""
        reasons = {study: [outcome.skipped or "" for outcome in self.outcomes(study)] for study in self.studies}
        return {study: " ".join(dict.fromkeys(texts)) for study, texts in reasons.items() if texts and all(texts)}

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt a result: the warnings of the run and its studies, mixed settings and altered tables."""
        names = self.series_names()
        of_studies = [
            f"{names[outcome.series]}: {text}"
            for study in self.studies
            for outcome in self.outcomes(study)
            for text in outcome.warnings
        ]
        altered = [
            f"results/{study}.csv was cut short or altered after it was computed. Repeat the command to recompute it."
            for study in self.studies
            if self.files(study).altered_series()
        ]
        return [*self.record.get("warnings", ()), *of_studies, *self._mixed_settings(), *altered]

    @property
    def notes(self) -> list[str]:
        """What was sampled or left out, and what the last call reused or replaced."""
        names = self.series_names()
        of_studies = dict.fromkeys(
            f"{names[outcome.series]}: {text}"
            for study in self.studies
            for outcome in self.outcomes(study)
            for text in outcome.notes
        )
        return [*self.record["notes"], *of_studies, *self.record.get("call_notes", ())]

    @property
    def steps(self) -> dict[str, int]:
        """Each checkpoint's training step, if the run is a series."""
        return self.record.get("steps", {})

    @property
    def moved(self) -> pd.DataFrame:
        """The sentences whose states moved most from the reference's, furthest first for each model."""
        examples = self._examples_with("sentences")
        rows = [{"model": example["name"], **row} for example in examples for row in example["sentences"]]
        return pd.DataFrame(rows, columns=["model", "sentence", "drift", "text"])

    @property
    def title(self) -> str:
        """The models and the corpus, in a few words."""
        labels = list(dict.fromkeys(model for model, _ in self.series_names()))
        models = listed(labels if len(labels) <= 3 else [*labels[:2], f"{len(labels) - 2} more models"])
        models = f"{labels[0]} to {labels[-1]}" if self.steps else models
        return f"{models} on {self.corpus_name}"

    @property
    def corpus_name(self) -> str:
        """The corpus's name, without the folders of a file's path."""
        return PurePath(self.record["corpus"]["name"]).name or self.record["corpus"]["name"]

    @property
    def examples_noun(self) -> str:
        """The plural noun for the corpus's examples, such as "sentences". Older runs record only a domain."""
        model = self.record["models"][0]
        domain = model.get("domain", "text")
        return (
            "windows"
            if self.record["corpus"].get("context")
            else (model.get("examples") or ("sentences" if domain == "text" else domain))
        )

    def about(self, study: str) -> About:
        """Return what a study said about itself. Runs of the first release have only the defaults."""
        with reading(self.path / RUN.record):
            return About.from_json(self.record.get("about", {}).get(study, {}))

    def files(self, study: str) -> StudyFiles:
        """Return the reader and writer of a study's files."""
        return study_files(self.path, self.record, study)

    def has_table(self, study: str) -> bool:
        """Return whether the study measured at least one model."""
        return any(not outcome.skipped for outcome in self.outcomes(study))

    def table(self, study: str) -> pd.DataFrame:
        """Return a study's result table."""
        return read_table(self.files(study).table_path)

    def table_with_replicates(self, study: str) -> pd.DataFrame:
        """Return a study's table with a text column `replicates`, which is empty where none were saved."""
        table, saved = self.table(study), defaultdict[tuple[str, ...], deque[str]](deque)
        for row in (row for series in self.done(study) for row in self.replicates(study, series)):
            saved[_row_key(row)].append(replicates_as_text(row["replicates"]))
        if not saved:
            return table
        queues = (saved[_row_key(row)] for row in table.to_dict("records"))
        return table.assign(replicates=[queue.popleft() if queue else None for queue in queues])

    def outcomes(self, study: str) -> list[Outcome]:
        """Return the study's charts, warnings and omissions for each stack of each model."""
        return [entry.outcome for entry in self.files(study).entries().values()]

    def settings(self, study: str) -> dict[str, Any]:
        """Return the options that the study's table was computed with. Runs of format 1 did not record them."""
        keys = (entry.key for entry in self.files(study).entries().values() if entry.key)
        return next((key["options"] | key.get("parameters", {}) for key in keys), {})

    def compared_models(self, study: str, series: ModelStack) -> list[str]:
        """Return the models that the comparison had when a study of several models was run on one stack."""
        entry = self.files(study).entries().get(series)
        return entry.key.get("labels", []) if entry and entry.key and not entry.outcome.skipped else []

    def done(self, study: str) -> list[ModelStack]:
        """Return the stacks that have rows in the study's table."""
        if not self.files(study).table_path.exists():
            return []
        return [outcome.series for outcome in self.outcomes(study) if not outcome.skipped]

    def rows_of(self, study: str, series: ModelStack) -> pd.DataFrame:
        """Return the rows of one stack in a study's table."""
        table, (model, stack) = self.table(study), series
        return table[(table["model"] == model) & (table["stack"] == stack)]

    def replicates(self, study: str, series: ModelStack) -> list[dict[str, Any]]:
        """Return the rows that have an interval, each with the jackknife `replicates` that it came from."""
        if series not in self.done(study):
            return []
        return self._side_file("replicates", study, series).get("rows", [])

    def examples(self, study: str | None = None) -> list[dict[str, Any]]:
        """Return the passages of the corpus that a study picked for each stack; by default, the nearest neighbours."""
        if study is None:
            return self._examples_with("neighbours")
        saved = {name: self._side_file("examples", study, series) for series, name in self.series_names().items()}
        return [content | {"name": name} for name, content in saved.items() if content]

    def plots(self, study: str) -> list[Plot]:
        """Return the study's charts, each with the data that is needed to draw and describe it."""
        if not self.has_table(study):
            return []
        blocks = {(model["label"], stack): n for model in self.record["models"] for stack, n in model["stacks"].items()}
        names = self.series_names()
        outcomes = sorted(self.outcomes(study), key=lambda outcome: list(names).index(outcome.series))
        plots = gather(outcomes, self.table_with_replicates(study), names, blocks, self.record.get("stamp", ""))
        has_points = any(plot.chart.kind == "points" for plot in plots)
        saved = {series: self._side_file("examples", study, series) for series in names if has_points}
        texts = {series: content.get("point_texts", {}) for series, content in saved.items()}
        return [replace(plot, steps=self.steps, point_texts=texts) for plot in plots]

    def all_plots(self) -> dict[str, list[Plot]]:
        """Return the plots of every study."""
        return {study: self.plots(study) for study in self.studies}

    def series_names(self) -> dict[ModelStack, str]:
        """Return the display name of each stack. The stack itself is named only if its model has two."""
        return {
            (model["label"], stack): f"{model['label']} {stack}" if len(model["stacks"]) > 1 else model["label"]
            for model in sorted(self.record["models"], key=lambda model: self.steps.get(model["label"], 0))
            for stack in model["stacks"]
        }

    def figure_file(self, name: str, suffix: str) -> Path:
        """Return the path of a figure in the format `suffix`, "pdf" or "png"."""
        return self.path / "figures" / f"{name}.{suffix}"

    def _examples_with(self, field: str) -> list[dict[str, Any]]:
        """Return the saved examples of all studies that have the given field."""
        return [example for study in self.studies for example in self.examples(study) if field in example]

    def _side_file(self, side_folder: str, study: str, series: ModelStack) -> dict[str, Any]:
        """Return the content of a replicates or examples file, which is empty if there is no such file."""
        path = self.files(study).side_path(side_folder, series)
        with reading(path):
            return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}

    def _mixed_settings(self) -> list[str]:
        """Return a warning for each option whose value is not the same in all tables that depend on it."""
        studies_by_setting: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
        for study in self.studies:
            for entry in self.files(study).entries().values():
                for name, value in entry.key["options"].items() if entry.key and not entry.outcome.skipped else ():
                    studies_by_setting[name][describe_settings({name: value})][study] = None
        return [
            "The tables were computed with different settings: "
            + "; ".join(f"{setting} in {', '.join(studies)}" for setting, studies in by_value.items())
            + ". Run these studies in one call to make them agree."
            for by_value in studies_by_setting.values()
            if len(by_value) > 1
        ]


def _row_key(row: Mapping[Any, Any]) -> tuple[str, ...]:
    """Identify a row in both its table and its replicates file. Rows with equal keys are in the same order in both."""
    return *(str(row[name]) for name in ("model", "stack", "site", "layer", "measure", "group")), f"{row['value']:.8g}"
