"""How to chart a table, as plain data that is saved beside it."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

Series = tuple[str, str]
"""A model and one of its stacks."""
SCORE_AXES = {
    "accuracy": "Accuracy of a linear probe",
    "spearman": "Spearman correlation",
    "absolute_error": "Mean absolute error",
    "auc": "Area under the ROC curve",
}


def file_name(column: str) -> str:
    """A user's name for a column, fit to be part of a chart's."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", column)[:40]
    return plain if plain == column else f"{plain}_{zlib.crc32(column.encode()):08x}"


@dataclass(frozen=True)
class Panel:
    measure: str
    title: str
    axis: str
    """The quantity and its unit."""
    group: str = "all"
    log: bool = False
    above_chance: bool = False
    """Draws the value less its chance level, for a chance level that moves from layer to layer."""
    where: tuple[str, ...] = ()
    """Columns, each followed by its value, which pick the rows in place of `group`."""
    colour: str = ""
    """The column that colours points."""
    chance_aside: bool = False
    """Gives the chance level under the title, where its line would flatten the curves."""
    across: str = ""
    """The quantity on the other axis, where that is not depth."""

    def rows(self, table: pd.DataFrame, series: Series) -> pd.DataFrame:
        model, stack = series
        where = self.where or ("group", self.group)
        rows = table[(table["measure"] == self.measure) & (table["model"] == model) & (table["stack"] == stack)]
        for column, value in zip(where[::2], where[1::2], strict=True):
            rows = rows[rows[column] == value] if column in rows else rows[:0]
        rows = rows.sort_values(["site", "layer"], kind="stable")
        if self.above_chance:
            shifted = {name: rows[name] - rows["chance"] for name in ("value", "low", "high", "chance")}
            rows = rows.drop(columns="ceiling", errors="ignore").assign(**shifted)
        return rows


@dataclass(frozen=True)
class Chart:
    name: str
    """The name of its files."""
    kind: str
    """A key of `drawing.KINDS`."""
    title: str
    panels: tuple[Panel, ...]
    caption: str
    reading: str
    """How to read it."""
    sample: str = ""
    """The sample size and the settings that were fitted to it."""

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Chart":
        return cls(
            **{
                **content,
                "panels": tuple(Panel(**{**panel, "where": tuple(panel["where"])}) for panel in content["panels"]),
            }
        )


@dataclass(frozen=True)
class Outcome:
    """What one study has to say about one stack of one model, besides its rows."""

    model: str
    stack: str
    charts: tuple[Chart, ...] = ()
    warnings: tuple[str, ...] = ()
    omissions: tuple[str, ...] = ()
    """Parts of the study that could not be done, each with its cause and fix."""
    skipped: str | None = None
    """Why none of it could."""

    @property
    def series(self) -> Series:
        return self.model, self.stack

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Outcome":
        return cls(**{**content, "charts": tuple(map(Chart.from_json, content["charts"]))})


@dataclass(frozen=True)
class Plot:
    """A chart with all that is needed to draw and describe it, over every series that has it."""

    chart: Chart
    table: pd.DataFrame
    names: dict[Series, str]
    """Every series of the run, in the order that gives their colours."""
    blocks: dict[Series, int]
    stamp: str
    """A line for the figure's corner, such as a recipe's preset."""
    samples: dict[Series, str] = field(default_factory=dict)
    steps: dict[str, int] = field(default_factory=dict)
    """Of each model, if they are the checkpoints of one training run."""

    @classmethod
    def of_table(
        cls,
        table: pd.DataFrame,
        kind: str,
        panels: Iterable[Panel],
        names: dict[Series, str],
        blocks: dict[Series, int] | None = None,
    ) -> "Plot":
        """For a table that belongs to no run. Panels without rows are left out."""
        shown = tuple(panel for panel in panels if any(len(panel.rows(table, series)) for series in names))
        return cls(Chart("", kind, "", shown, "", ""), table, names, blocks or dict.fromkeys(names, 1), "", names)

    @property
    def depths_differ(self) -> bool:
        return len({self.blocks[series] for series in self.samples}) > 1

    def curves(self, panel: Panel) -> list[tuple[Series, pd.DataFrame]]:
        return [(series, rows) for series in self.samples if len(rows := panel.rows(self.table, series))]


def gather(
    outcomes: Iterable[Outcome], table: pd.DataFrame, names: dict[Series, str], blocks: dict[Series, int], stamp: str
) -> list[Plot]:
    """Charts of one name become one plot, with the panels of all of them."""
    plots: dict[str, Plot] = {}
    for outcome in outcomes:
        for chart in outcome.charts:
            plot = plots.get(chart.name, Plot(chart, table, names, blocks, stamp))
            plots[chart.name] = replace(
                plot,
                chart=replace(plot.chart, panels=tuple(dict.fromkeys(plot.chart.panels + chart.panels))),
                samples={**plot.samples, outcome.series: chart.sample},
            )
    return list(plots.values())
