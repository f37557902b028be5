"""Measures that have no layer: one panel per measure, one row per group of tokens, and one dot per model."""

import numpy as np

from repana.report.findings.trends import describe_extremes
from repana.report.scenes.looks import look_of
from repana.report.scenes.marks import Scene
from repana.report.scenes.series import dot_cell, dot_marks
from repana.results.charts import Plot
from repana.results.estimates import Estimate
from repana.results.numbers import estimate


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "dots"."""
    curves = {panel: plot.curves(panel) for panel in plot.chart.panels}
    groups = list(dict.fromkeys(group for own in curves.values() for _, rows in own for group in rows["group"]))
    offsets = dict(zip(plot.samples, np.linspace(-0.4, 0.4, len(plot.samples) + 2)[1:], strict=False))
    cells = []
    for panel, own in curves.items():
        marks = []
        for series, rows in own:
            rows = rows.assign(y=rows["group"].map(groups.index) + offsets[series], tip=rows["group"])
            marks += dot_marks(rows, look_of(plot, series), plot.names[series], 0.5 / len(plot.samples))
        cells.append(dot_cell(panel, groups, marks))
    return Scene(cells, height=0.95 + len(groups) * max(0.17, 0.07 * len(plot.samples)))


def describe(plot: Plot) -> list[str]:
    """Give every value of a single group, or the extremes of several groups in one panel."""
    clauses = []
    for series in plot.samples:
        tables = {panel.title: rows for panel in plot.chart.panels if len(rows := panel.rows(plot.table, series))}
        parts = [f"{title} {estimate(rows.iloc[0])}" for title, rows in tables.items() if len(rows) == 1]
        if tables and not parts:
            title, rows = list(tables.items())[-2:][0]  # the loss or the KL divergence, which precede the shares
            groups = {row["group"]: Estimate.from_row(row) for row in rows.to_dict("records")}
            parts = [f"{title} {describe_extremes(groups)}"]
        clauses.append(f"{plot.names[series]}: {', '.join(parts)}")
    return clauses
