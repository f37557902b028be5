"""Measures against depth, with one panel per measure and one line per model."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import pandas as pd

from repana.report.findings.trends import trend
from repana.report.scenes.looks import look_of
from repana.report.scenes.marks import Cell, Look, Mark, Scene
from repana.report.scenes.series import depth_cell, uncrowded
from repana.results.candidates import averaged_rows, plain_measure
from repana.results.charts import ModelStack, Panel, Plot

_AVERAGE = Look(dash="dashdot", width=0.9)


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "curves" or "best_layer"."""
    cells = [part for panel in plot.chart.panels for cell in _cells(plot, panel) for part in uncrowded(cell)]
    averages = {mark.data["layers"].iloc[0] for cell in cells for mark in cell.marks if mark.look.dash == "dashdot"}
    key = [(_AVERAGE, f"average of layers {', '.join(sorted(averages))}")] if averages else []
    parts = len(cells) // len(plot.chart.panels)
    # Two measures of four embeddings each would share a row in three columns.
    in_pairs = parts == 2 or (len(cells) == 8 and plot.chart.kind == "best_layer")
    return Scene(cells, columns=2 if in_pairs else None, key=key)


def _cells(plot: Plot, panel: Panel) -> Iterator[Cell]:
    """Yield a panel's cell, or with several stacks and several sites, one for each site."""
    order = list(plot.names)
    in_order = sorted(plot.curves(panel), key=lambda curve: order.index(curve[0]))
    has_sites = plot.stack_count > 1 and any(_site(series) != "block" for series in plot.samples)
    for site, group in groupby(in_order, key=lambda curve: _site(curve[0]) if has_sites else ""):
        curves = list(group)
        lines = [(rows, plot.blocks[series], look_of(plot, series), plot.names[series]) for series, rows in curves]
        cell = depth_cell(panel, lines, plot.depths_differ, 13 if len(plot.chart.panels) < 3 else 8)
        cell.title += f", {site}" if site else ""
        if plot.chart.kind == "best_layer":
            cell.compared = plain_measure(panel.measure)
        positions = pd.concat([mark.data["x"] for mark in cell.marks if mark.role == "data"])
        for series, _ in curves:
            cell.marks += _averages(plot, panel, series, positions.min(), positions.max())
        yield cell


def _averages(plot: Plot, panel: Panel, series: ModelStack, left: float, right: float) -> Iterator[Mark]:
    """Yield a level line for each average of layers, with its interval at the left end."""
    look = replace(_AVERAGE, colour=look_of(plot, series).colour)
    for row in averaged_rows(panel, plot.table, series).to_dict("records"):
        level = row | {"y": row["value"], "tip": f"the average of layers {row['layers']}"}
        ends = pd.DataFrame([level | {"x": left}, level | {"x": right}])
        bar = pd.DataFrame([{"x": left, "y": row["value"], "y_low": row["low"], "y_high": row["high"]}])
        yield Mark("line", ends, look, plot.names[series], "extra")
        yield Mark("line", bar, replace(look, dash="none"), plot.names[series], "extra")


def _site(series: ModelStack) -> str:
    """Return the kind of site that a series shows."""
    return series[1].partition(" ")[2] or "block"


def describe(plot: Plot) -> list[str]:
    """Describe the trend of up to three panels for one model, or of the first panel for several."""
    panels = plot.chart.panels
    if len(plot.samples) == 1:
        described = panels if len(panels) <= 3 else panels[:2]
        return [f"{panel.title}: {trend(rows, panel.remark)}" for panel in described for _, rows in plot.curves(panel)]
    first = panels[0]
    return [f"{first.title}, {plot.names[series]}: {trend(rows, first.remark)}" for series, rows in plot.curves(first)]
