"""A run's folder: its record, its result tables, and what the studies said."""

import html
import json
import os
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from repana._utils.errors import RepanaError
from repana._utils.files import FolderFormat, reading, write_json, write_text
from repana.results.charts import Outcome, Plot, Series, gather
from repana.results.estimates import replicates_as_text
from repana.results.tables import read_table, write_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RUN = FolderFormat("run", "run.json", version=1)
REPORT = "report.html"
FIGURE_FORMATS = ("pdf", "png")


def open_run(path: str | os.PathLike[str]) -> "Run":
    """Opens the folder that `analyze` or `compare` wrote."""
    return Run(Path(path).expanduser())


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record: dict[str, Any] = RUN.read(path)
        with reading(path / RUN.record):
            self.studies: list[str] = [_plain_name(name) for name in self.record["studies"]]

    def __repr__(self) -> str:
        return f"<Run {self.path}: {', '.join(self.results)}>"

    @property
    def report(self) -> Path:
        return self.path / REPORT

    @property
    def results(self) -> dict[str, pd.DataFrame]:
        """The table of each study that was not skipped."""
        return {study: self.table(study) for study in self.studies if self.has_table(study)}

    @property
    def skipped(self) -> dict[str, str]:
        """Why a study has no table."""
        reasons = {study: [one.skipped or "" for one in self.outcomes(study)] for study in self.studies}
        return {study: " ".join(dict.fromkeys(found)) for study, found in reasons.items() if found and all(found)}

    @property
    def warnings(self) -> list[str]:
        names = self.series_names()
        return self.record.get("warnings", []) + [
            f"{names[one.series]}: {text}"
            for study in self.studies
            for one in self.outcomes(study)
            for text in one.warnings
        ]

    @property
    def notes(self) -> list[str]:
        return [*self.record["notes"], *self.record.get("call_notes", ())]

    def table(self, study: str) -> pd.DataFrame:
        return read_table(self._file(study, "csv"))

    def table_with_replicates(self, study: str) -> pd.DataFrame:
        """Return a study's table with a text column `replicates`, which is empty where none were saved."""
        table, saved = self.table(study), defaultdict(deque)
        for row in (row for series in self.done(study) for row in self.replicates(study, series)):
            saved[_row_key(row)].append(replicates_as_text(row["replicates"]))
        if not saved:
            return table
        queues = (saved[_row_key(row)] for row in table.to_dict("records"))
        return table.assign(replicates=[queue.popleft() if queue else None for queue in queues])

    def outcomes(self, study: str) -> list[Outcome]:
        return _read_outcomes(self._file(study, "json"))

    @property
    def figures(self) -> list[str]:
        """The names that `figure` takes."""
        return [plot.chart.name for study in self.studies for plot in self.plots(study)]

    def figure(self, name: str) -> "Figure":
        """A new matplotlib figure, drawn from the saved table, to restyle and save as you like."""
        from repana.report.figures.drawing import draw

        for study in self.studies:
            if any(chart.name == name for outcome in self.outcomes(study) for chart in outcome.charts):
                return draw(next(plot for plot in self.plots(study) if plot.chart.name == name))
        raise RepanaError(f"{self.path}: has no figure {name!r}. Choose from: {', '.join(self.figures)}.")

    def _repr_html_(self) -> str | None:
        """A notebook shows the report, in a frame that keeps the two pages' styles and scripts apart."""
        if not self.report.exists():
            return None
        page = html.escape(self.report.read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width: 100%; height: 80vh; border: 0"></iframe>'

    def plots(self, study: str) -> list[Plot]:
        if not self.has_table(study):
            return []
        blocks = {(model["label"], stack): n for model in self.record["models"] for stack, n in model["stacks"].items()}
        names = self.series_names()
        outcomes = sorted(self.outcomes(study), key=lambda outcome: list(names).index(outcome.series))
        plots = gather(outcomes, self.table_with_replicates(study), names, blocks, self.record.get("stamp", ""))
        return [replace(plot, steps=self.steps) for plot in plots]

    @property
    def steps(self) -> dict[str, int]:
        """Each checkpoint's training step, if the run is a series."""
        return self.record.get("steps", {})

    @property
    def moved(self) -> pd.DataFrame:
        """The sentences whose states moved most from the reference's, furthest first for each model."""
        rows = [{"model": one["name"], **row} for one in self.examples("drift") for row in one["sentences"]]
        return pd.DataFrame(rows, columns=["model", "sentence", "drift", "text"])

    def replicates(self, study: str, series: Series) -> list[dict[str, Any]]:
        """The rows that have an interval, each with the jackknife `replicates` that it came from."""
        if not self.is_done(study, series, with_replicates=True):
            return []
        with reading(path := self._series_file("replicates", study, series)):
            return json.loads(path.read_text(encoding="utf-8"))["rows"]

    def examples(self, study: str = "neighbours") -> list[dict[str, Any]]:
        """The passages of the corpus that a study picked, for each series that has some."""
        found = []
        for series, name in self.series_names().items():
            path = self._series_file("examples", study, series)
            if path.exists():
                with reading(path):
                    found.append(json.loads(path.read_text(encoding="utf-8")) | {"name": name})
        return found

    def series_names(self) -> dict[Series, str]:
        """A stack is named only where its model has two."""
        return {
            (model["label"], stack): f"{model['label']} {stack}" if len(model["stacks"]) > 1 else model["label"]
            for model in sorted(self.record["models"], key=lambda model: self.steps.get(model["label"], 0))
            for stack in model["stacks"]
        }

    def figure_file(self, name: str, suffix: str) -> Path:
        return self.path / "figures" / f"{name}.{suffix}"

    def is_done(self, study: str, series: Series, with_replicates: bool = False) -> bool:
        """A skipped study is not done: what it lacked may be there now."""
        return series in self.done(study) and (
            not with_replicates or self._series_file("replicates", study, series).exists()
        )

    def done(self, study: str) -> list[Series]:
        return [one.series for one in self.outcomes(study) if not one.skipped and self._file(study, "csv").exists()]

    def rows_of_others(self, study: str, series: Series) -> pd.DataFrame:
        done = [other for other in self.done(study) if other != series]
        if not done:
            return pd.DataFrame()
        table = self.table(study)
        return table[pd.MultiIndex.from_frame(table[["model", "stack"]]).isin(done)]

    def add(
        self,
        study: str,
        outcome: Outcome,
        rows: Sequence[dict[str, Any]],
        examples: dict[str, Any] | None,
        with_replicates: bool = True,
    ) -> None:
        """The outcome is written last: it marks the rows as whole, and rows without it are replaced."""
        path = self._file(study, "csv")
        outcomes = {one.series: one for one in self.outcomes(study) if one.skipped or path.exists()} | {
            outcome.series: outcome
        }
        if rows:
            own = pd.DataFrame(rows).drop(columns="replicates", errors="ignore")
            table = pd.concat([self.rows_of_others(study, outcome.series), own], ignore_index=True)
            write_table(path, table.assign(step=table["model"].map(self.steps)) if self.steps else table)
        if rows and with_replicates:
            self._write_beside("replicates", study, outcome, {"rows": [row for row in rows if "replicates" in row]})
        if examples:
            self._write_beside("examples", study, outcome, examples)
        content = {"format_version": RUN.version, "outcomes": [asdict(one) for one in outcomes.values()]}
        write_json(self._file(study, "json"), content)

    def has_table(self, study: str) -> bool:
        return any(not outcome.skipped for outcome in self.outcomes(study))

    def _write_beside(self, folder: str, study: str, outcome: Outcome, content: dict[str, Any]) -> None:
        def plain(value: Any) -> Any:
            return value.tolist() if hasattr(value, "tolist") else str(value)

        text = json.dumps({"format_version": RUN.version, **content}, default=plain)
        write_text(self._series_file(folder, study, outcome.series), text)

    def _series_file(self, folder: str, study: str, series: Series) -> Path:
        """Numbered in the order of arrival, which adding a model does not change."""
        arrived = [(model["label"], stack) for model in self.record["models"] for stack in model["stacks"]]
        return self.path / folder / f"{study}-{arrived.index(series) + 1}.json"

    def _file(self, study: str, suffix: str) -> Path:
        return self.path / "results" / f"{study}.{suffix}"


def forget(folder: Path, study: str) -> None:
    """Deletes a study's files from a run's folder, and no others."""
    outcomes = folder / "results" / f"{study}.json"
    names = []
    with suppress(RepanaError):
        names = [chart.name for outcome in _read_outcomes(outcomes) for chart in outcome.charts]
    figures = (folder / "figures" / f"{name}.{suffix}" for name in names for suffix in FIGURE_FORMATS)
    beside = (path for part in ("examples", "replicates") for path in folder.glob(f"{part}/{study}-[0-9]*.json"))
    for path in (*figures, *beside, outcomes, outcomes.with_suffix(".csv")):
        path.unlink(missing_ok=True)


def _row_key(row: dict[str, Any]) -> tuple[str, ...]:
    """Identify a row in both its table and its replicates file. Rows with equal keys are in the same order in both."""
    return *(str(row[name]) for name in ("model", "stack", "site", "layer", "measure", "group")), f"{row['value']:.8g}"


def _read_outcomes(path: Path) -> list[Outcome]:
    if not path.exists():
        return []
    with reading(path):
        outcomes = [Outcome.from_json(one) for one in json.loads(path.read_text(encoding="utf-8"))["outcomes"]]
        for chart in (chart for outcome in outcomes for chart in outcome.charts):
            _plain_name(chart.name)
    return outcomes


def _plain_name(name: str) -> str:
    """Names from a run's files become paths, and a run may come from someone else."""
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(name)
    return name
