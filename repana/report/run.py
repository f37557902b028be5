"""A run's folder: its record, its result tables, and what the studies said."""

import html
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from repana.errors import RepanaError
from repana.files import FolderFormat, reading, write_json, write_text
from repana.report.charts import Outcome, Plot, Series, gather
from repana.report.results import read_table, write_table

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
        return [
            f"{names[one.series]}: {text}"
            for study in self.studies
            for one in self.outcomes(study)
            for text in one.warnings
        ]

    def table(self, study: str) -> pd.DataFrame:
        return read_table(self._file(study, "csv"))

    def outcomes(self, study: str) -> list[Outcome]:
        return _read_outcomes(self._file(study, "json"))

    @property
    def figures(self) -> list[str]:
        """The names that `figure` takes."""
        return [plot.chart.name for study in self.studies for plot in self.plots(study)]

    def figure(self, name: str) -> "Figure":
        """A new matplotlib figure, drawn from the saved table, to restyle and save as you like."""
        from repana.report.drawing import draw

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
        return gather(
            self.outcomes(study), self.table(study), self.series_names(), blocks, self.record.get("stamp", "")
        )

    def examples(self) -> list[dict[str, Any]]:
        """Nearest neighbours in their sentences, for each series that has them."""
        found = []
        for series, name in self.series_names().items():
            path = self._examples_file("neighbours", series)
            if path.exists():
                with reading(path):
                    found.append(json.loads(path.read_text(encoding="utf-8")) | {"name": name})
        return found

    def series_names(self) -> dict[Series, str]:
        """A stack is named only where its model has two."""
        return {
            (model["label"], stack): f"{model['label']} {stack}" if len(model["stacks"]) > 1 else model["label"]
            for model in self.record["models"]
            for stack in model["stacks"]
        }

    def figure_file(self, name: str, suffix: str) -> Path:
        return self.path / "figures" / f"{name}.{suffix}"

    def is_done(self, study: str, series: Series) -> bool:
        """A skipped study is not done: what it lacked may be there now."""
        return self._file(study, "csv").exists() and any(
            one.series == series and not one.skipped for one in self.outcomes(study)
        )

    def rows_of_others(self, study: str, series: Series) -> pd.DataFrame:
        done = [other for other in self.series_names() if other != series and self.is_done(study, other)]
        if not done:
            return pd.DataFrame()
        table = self.table(study)
        return table[pd.MultiIndex.from_frame(table[["model", "stack"]]).isin(done)]

    def add(
        self, study: str, outcome: Outcome, rows: Sequence[dict[str, Any]], examples: dict[str, Any] | None
    ) -> None:
        """The outcome is written last: it marks the rows as whole, and rows without it are replaced."""
        path = self._file(study, "csv")
        outcomes = {one.series: one for one in self.outcomes(study) if one.skipped or path.exists()} | {
            outcome.series: outcome
        }
        if rows:
            write_table(
                path, pd.concat([self.rows_of_others(study, outcome.series), pd.DataFrame(rows)], ignore_index=True)
            )
        if examples:
            write_text(
                self._examples_file(study, outcome.series), json.dumps({"format_version": RUN.version, **examples})
            )
        content = {"format_version": RUN.version, "outcomes": [asdict(one) for one in outcomes.values()]}
        write_json(self._file(study, "json"), content)

    def has_table(self, study: str) -> bool:
        return any(not outcome.skipped for outcome in self.outcomes(study))

    def _examples_file(self, study: str, series: Series) -> Path:
        return self.path / "examples" / f"{study}-{list(self.series_names()).index(series) + 1}.json"

    def _file(self, study: str, suffix: str) -> Path:
        return self.path / "results" / f"{study}.{suffix}"


def forget(folder: Path, study: str) -> None:
    """Deletes a study's files from a run's folder, and no others."""
    outcomes = folder / "results" / f"{study}.json"
    names = []
    with suppress(RepanaError):
        names = [chart.name for outcome in _read_outcomes(outcomes) for chart in outcome.charts]
    figures = (folder / "figures" / f"{name}.{suffix}" for name in names for suffix in FIGURE_FORMATS)
    for path in (*figures, *folder.glob(f"examples/{study}-[0-9]*.json"), outcomes, outcomes.with_suffix(".csv")):
        path.unlink(missing_ok=True)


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
