"""Plot each dimension's density as stacked ridges, with one column per model and one row per kind of state."""

import math

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from repana.report.figures import canvas
from repana.results.charts import Plot
from repana.results.numbers import number

_RIDGE_HEIGHT = 2.2  # in units of the distance between two ridges
_MAX_COLUMNS = 4


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "ridges"."""
    models, kinds = list(plot.samples), len(plot.chart.panels)
    columns = min(len(models), _MAX_COLUMNS)
    bands = math.ceil(len(models) / columns)
    figure, panels = canvas.grid(bands * kinds * columns, height=2.5, columns=columns, sharey=True)
    for panel_index, panel in enumerate(plot.chart.panels):
        for series, rows in plot.curves(panel):
            band, column = divmod(models.index(series), columns)
            axes = panels[(band * kinds + panel_index) * columns + column]
            colour = canvas.look(list(plot.names).index(series))["color"]
            outlines = [
                _outline(row["index"], row["first_edge"], row["last_edge"], row["counts"])
                for _, row in rows[::-1].iterrows()
            ]
            axes.add_collection(PolyCollection(outlines, facecolors=(colour, 0.45), edgecolors=colour, linewidths=0.3))
            axes.axvline(0, color=canvas.GREY, linewidth=0.5)
            axes.set(title=f"{canvas.literal(plot.names[series], 24)}\n{panel.title}", xlabel=panel.axis)
            axes.set(ylabel="" if column else "Dimension", ylim=(0, rows["index"].max() + _RIDGE_HEIGHT + 0.5))
            axes.xaxis.set_major_locator(MaxNLocator(4))
    # Share one x range unless the models' ranges differ greatly, so that widths can be compared.
    extents = {axes: np.abs(axes.dataLim.intervalx).max() for axes in panels if axes.has_data()}
    for axes in panels:
        if axes in extents:
            extent = max(extents.values()) if max(extents.values()) < 4 * min(extents.values()) else extents[axes]
            axes.set_xlim(-extent, extent)
        else:
            axes.set_axis_off()
    return figure


def _outline(base: float, first: float, last: float, counts: str) -> np.ndarray:
    """Return the polygon of one smoothed histogram, given as space-separated `counts`, standing at height `base`."""
    heights = np.convolve(np.array(counts.split(), dtype=float), [1, 2, 3, 2, 1], "same")
    edges = np.linspace(first, last, len(heights) + 1)
    centres = [first, *(edges[1:] + edges[:-1]) / 2, last]
    return np.column_stack([centres, base + np.pad(heights, 1) * _RIDGE_HEIGHT / max(heights.max(), 1)])


def describe(plot: Plot) -> list[str]:
    """Give the median range of a dimension, and the median distance of its centre from 0."""
    panel, clauses = plot.chart.panels[0], []
    for series, rows in plot.curves(panel):
        offset, width = rows["value"].abs().median(), (rows["last_edge"] - rows["first_edge"]).median()
        clauses.append(
            f"{panel.title}, {plot.names[series]}: a typical dimension is {number(width)} wide, "
            f"and centred {number(offset)} from 0"
        )
    return clauses
