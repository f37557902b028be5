"""Descriptions of how to chart a result table, as plain data that is saved beside the table."""

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from repana.options import SITES
from repana.results.estimates import Estimate

ModelStack = tuple[str, str]
"""A model's label and the name of one of its stacks: what one line of a figure shows."""
GREEDY_ORDER, INFLUENCE_ORDER = "greedy", "by block influence"
"""The `group` of the rows of each pruning order."""
SCORE_AXES = {
    "accuracy": "Accuracy of a linear probe",
    "spearman": "Spearman correlation",
    "absolute_error": "Mean absolute error",
    "auc": "Area under the ROC curve",
}


def file_name(column: str) -> str:
    """Turn a column's name into part of a file name. A hash keeps names with special characters distinct."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", column)[:40]
    return plain if plain == column else f"{plain}_{zlib.crc32(column.encode()):08x}"


@dataclass(frozen=True)
class Panel:
    """One panel of a chart: which rows of the table it shows, and how its axes are labelled.

    Args:
        measure: The value of the `measure` column in the rows to show.
        title: The panel's title.
        axis: The label of the value axis: the quantity and its unit.
        group: The value of the `group` column in the rows to show.
        log: Use a logarithmic value axis.
        above_chance: Show the value minus its chance level, for a chance level that varies between layers.
        where: Column names, each followed by a value, which select the rows instead of `group`.
        colour: The column that colours the points of a scatter plot.
        chance_aside: Print the chance level under the title, where its line would flatten the curves.
        across: The label of the other axis, if that is not depth.
        remark: A few words on how to read the values, for the sentence that describes a curve.

    Examples:
        >>> Panel("length", "Length of the states", "Euclidean norm").group
        'all'
    """

    measure: str
    title: str
    axis: str
    group: str = "all"
    log: bool = False
    above_chance: bool = False
    where: tuple[str | int, ...] = ()
    colour: str = ""
    chance_aside: bool = False
    across: str = ""
    remark: str = ""

    def rows(self, table: pd.DataFrame, series: ModelStack) -> pd.DataFrame:
        """Return the rows of `table` that this panel shows for one stack, in order of depth."""
        model, stack = series
        where = self.where or ("group", self.group)
        rows = table[(table["measure"] == self.measure) & (table["model"] == model) & (table["stack"] == stack)]
        for column, value in zip(where[::2], where[1::2], strict=True):
            rows = rows[rows[column] == value] if column in rows else rows[:0]
        rows = rows.sort_values(["site", "layer"], kind="stable")
        if self.above_chance:
            shifted = {name: rows[name] - rows["chance"] for name in ("value", "low", "high", "chance")}
            if "replicates" in rows:  # paired tests use these, and not the value
                moved = [Estimate.from_row(row) - Estimate.exact(row["chance"]) for row in rows.to_dict("records")]
                shifted["replicates"] = pd.Series([one.replicates for one in moved], rows.index, dtype=object)
            rows = rows.drop(columns="ceiling", errors="ignore").assign(**shifted)
        return rows


@dataclass(frozen=True)
class Chart:
    """A figure that a study asks for, which repana draws from the study's table.

    Args:
        name: The name of the figure's files, in letters, digits, `_` and `-`.
        kind: How to draw it, such as "curves" or "dots". See `repana.report.kinds.KINDS`.
        title: The heading in the report.
        panels: The panels, from left to right.
        caption: What is plotted.
        reading: How to interpret the figure.
        sample: The sample size, and any settings that were chosen to suit it.
        site: The kind of site whose rows it shows. repana sets it when it runs a study on several sites.

    Examples:
        >>> panel = Panel("length", "Length of the states", "Euclidean norm")
        >>> Chart("length", "curves", "Length", (panel,), "The mean norm by layer.", "Higher is longer.").name
        'length'
    """

    name: str
    kind: str
    title: str
    panels: tuple[Panel, ...]
    caption: str
    reading: str
    sample: str = ""
    site: str = "block"

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Chart":
        """Rebuild a chart from its saved form."""
        panels = tuple(Panel(**{**panel, "where": tuple(panel["where"])}) for panel in content["panels"])
        return cls(**{**content, "panels": panels})


@dataclass(frozen=True)
class Outcome:
    """What a study reports for one stack of one model, apart from its rows."""

    model: str
    stack: str
    charts: tuple[Chart, ...] = ()
    warnings: tuple[str, ...] = ()
    omissions: tuple[str, ...] = ()
    """Parts of the study that could not be done, each with its cause and fix."""
    skipped: str | None = None
    """The reason why the whole study was skipped, if it was."""
    notes: tuple[str, ...] = ()
    """What the study left out of its sample."""

    @property
    def series(self) -> ModelStack:
        """The (model, stack) pair that this outcome is about."""
        return self.model, self.stack

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Outcome":
        """Rebuild an outcome from its saved form."""
        return cls(**{**content, "charts": tuple(map(Chart.from_json, content["charts"]))})


@dataclass(frozen=True)
class Plot:
    """A chart with the data that is needed to draw and describe it, for every stack that has the chart."""

    chart: Chart
    table: pd.DataFrame
    names: dict[ModelStack, str]
    """The display name of every stack of the run, in the order that assigns their colours."""
    blocks: dict[ModelStack, int]
    """The number of blocks in each stack."""
    stamp: str
    """A line for the figure's corner, such as a recipe's preset."""
    samples: dict[ModelStack, str] = field(default_factory=dict)
    """The stacks that are drawn, each with a description of its sample."""
    steps: dict[str, int] = field(default_factory=dict)
    """Each model's training step, if the models are checkpoints of one training run."""
    colours: dict[ModelStack, str] = field(default_factory=dict)
    """Colours that the user chose in place of the usual ones."""
    point_texts: dict[ModelStack, dict[str, list[str]]] = field(default_factory=dict)
    """For each stack and group of a scatter plot, the passage behind each point."""

    @classmethod
    def of_table(
        cls,
        table: pd.DataFrame,
        kind: str,
        panels: Iterable[Panel],
        names: dict[ModelStack, str],
        blocks: dict[ModelStack, int] | None = None,
    ) -> "Plot":
        """Build a plot for a table that belongs to no run. Panels without rows are left out."""
        shown = tuple(panel for panel in panels if any(len(panel.rows(table, series)) for series in names))
        return cls(Chart("", kind, "", shown, "", ""), table, names, blocks or dict.fromkeys(names, 1), "", names)

    @property
    def depths_differ(self) -> bool:
        """Whether the stacks that are drawn have different numbers of blocks."""
        return len({self.blocks[series] for series in self.samples}) > 1

    @property
    def stack_count(self) -> int:
        """The number of stacks in the run, whatever their sites."""
        return len({(model, stack.partition(" ")[0]) for model, stack in self.names})

    def curves(self, panel: Panel) -> list[tuple[ModelStack, pd.DataFrame]]:
        """Return each stack that has rows in the panel, with those rows."""
        table = self.table[self.table["measure"] == panel.measure]
        return [(series, rows) for series in self.samples if len(rows := panel.rows(table, series))]


def gather(
    outcomes: Sequence[Outcome],
    table: pd.DataFrame,
    names: dict[ModelStack, str],
    blocks: dict[ModelStack, int],
    stamp: str,
) -> list[Plot]:
    """Merge the outcomes' charts by name, so that each plot has the panels of all models.

    Each site inside the blocks is drawn like a stack of its own, so every kind of chart shows the sites side by side.
    """
    sites = [site for site in SITES if any(chart.site == site for outcome in outcomes for chart in outcome.charts)]
    if sites not in ([], ["block"]):
        table = _sites_as_stacks(table, sites)
        names = {
            _at_site(series, site): f"{name} ({site})" if len(names) > 1 else site
            for site in SITES
            for series, name in names.items()
        }
        blocks = {_at_site(series, site): depth for site in SITES for series, depth in blocks.items()}
    plots: dict[str, Plot] = {}
    for outcome in outcomes:
        for chart in outcome.charts:
            plot = plots.get(chart.name, Plot(chart, table, names, blocks, stamp))
            plots[chart.name] = replace(
                plot,
                chart=replace(plot.chart, panels=tuple(dict.fromkeys(plot.chart.panels + chart.panels))),
                samples={**plot.samples, _at_site(outcome.series, chart.site): chart.sample},
            )
    return list(plots.values())


def _at_site(series: ModelStack, site: str) -> ModelStack:
    """Return the series under which a stack's rows for one kind of site are drawn."""
    model, stack = series
    return series if site == "block" else (model, f"{stack} {site}")


def _sites_as_stacks(table: pd.DataFrame, sites: Sequence[str]) -> pd.DataFrame:
    """Move the kind of each site inside the blocks from the column `site` into the names of the stacks."""
    is_inside = table["site"].isin(sites) & (table["site"] != "block")
    stacks = [column for column in ("stack", "other_stack") if column in table]
    renamed = {column: table[column].mask(is_inside, table[column] + " " + table["site"]) for column in stacks}
    return table.assign(**renamed, site=table["site"].mask(is_inside, "block"))
