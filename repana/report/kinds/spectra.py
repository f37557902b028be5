"""Singular values by rank, with one line for each of a few layers."""

import numpy as np
import pandas as pd

from repana.report.scenes.looks import look, ramp
from repana.report.scenes.marks import Axis, Look, Scene
from repana.report.scenes.series import MAX_LINES, curve_marks, value_cell
from repana.results.charts import Plot
from repana.results.numbers import number

_RANK_TICKS = (1.0, 3.0, 10.0, 30.0, 100.0)


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "spectrum". Chance is that of the last line."""
    cells = []
    for panel in plot.chart.panels:
        for series, rows in plot.curves(panel):
            rows = rows[rows["value"] > 0]
            lines = _some_layers(rows.assign(x=rows["index"], tip=[f"rank {rank:.0f}" for rank in rows["index"]]))
            marks = []
            for (name, line), colour in zip(lines.items(), ramp(len(lines)), strict=True):
                style = Look(look(1).colour if name == "final" else colour, "" if len(line) > 1 else "o", width=0.9)
                marks += curve_marks(line if name == list(lines)[-1] else line.assign(chance=None), style, name)
            ticks = {rank: f"{rank:g}" for rank in _RANK_TICKS}
            cell = value_cell(panel, Axis("Rank of the singular value", "log", ticks=ticks), marks, log=True)
            cell.title, cell.model = f"{plot.names[series]}\n{panel.title}", plot.names[series]
            cell.legend_title = "Layer"
            cells.append(cell)
    return Scene(cells, height=3.0)


def _some_layers(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows of a few evenly spaced layers, and of the output, by the layer's name."""
    layers = sorted(set(rows["layer"][rows["site"] == "block"]))
    positions = np.linspace(0, len(layers) - 1, min(len(layers), MAX_LINES - 1)).round().astype(int)
    chosen = rows[(rows["site"] == "final") | rows["layer"].isin([layers[position] for position in positions])]
    return {site if site == "final" else str(layer): line for (site, layer), line in chosen.groupby(["site", "layer"])}


def describe(plot: Plot) -> list[str]:
    """Name each model's layer with the largest ratio of first to median singular value."""
    panel, clauses = plot.chart.panels[0], []
    for series, rows in plot.curves(panel):
        values = rows[rows["value"] > 0].groupby(["site", "layer"])["value"]
        (site, layer), ratio = max((values.max() / values.median()).items(), key=lambda item: item[1])
        location = "its output" if site == "final" else f"layer {layer}"
        clauses.append(
            f"{panel.title}, {plot.names[series]}: steepest at {location}, where the first value is "
            f"{number(ratio)} times the median of those measured (not tested against the other layers)"
        )
    return clauses
