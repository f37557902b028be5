"""A measure against something other than depth, which the column `index` holds: a line for each model."""

import math

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from repana.report.figures import canvas, curves
from repana.report.figures.canvas import number
from repana.results.charts import Plot

_MOST_MARKERS = 10
_LOWEST = 1e-4  # of the largest value, on a logarithmic axis: below it is a direction that a norm took away


def draw(plot: Plot) -> Figure:
    figure, panels = canvas.grid(len(plot.chart.panels))
    looks = {series: canvas.look(list(plot.names).index(series)) for series in plot.samples}
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        everything = pd.concat([rows for _, rows in plot.curves(panel)])
        visible = everything[everything["value"] > _LOWEST * everything["value"].max()]
        places = sorted(set(everything["index"]))
        few = len(places) <= _MOST_MARKERS  # settings that were tried, which need not be evenly spaced
        for series, rows in plot.curves(panel):
            rows = curves.drawn(panel, rows).assign(x=rows["index"].map(places.index) if few else rows["index"])
            rows = rows[rows.index.isin(visible.index)] if panel.log else rows
            curves.draw_curve(axes, rows, looks[series] | {"markevery": math.ceil(len(rows) / _MOST_MARKERS) or 1})
        axes.set(
            title=curves.titled(panel.title, panel, everything),
            xlabel=panel.across,
            ylabel=canvas.literal(panel.axis, 30),
        )
        if few:
            axes.set_xticks(range(len(places)), [f"{place:g}" for place in places])
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if panel.log and len(visible):
            canvas.log_axis(axes, visible)
    entries = [(Line2D([], [], **look), plot.names[series]) for series, look in looks.items()]
    everything = pd.concat([curves.drawn(panel, rows) for panel in plot.chart.panels for _, rows in plot.curves(panel)])
    canvas.legend(figure, [*entries, *curves.key(everything)])
    return figure


def describe(plot: Plot) -> list[str]:
    panel = plot.chart.panels[0]
    return [
        f"{panel.title}, {plot.names[series]}: from {number(rows['value'].min())} to {number(rows['value'].max())}, "
        f"with median {number(rows['value'].median())}"
        for series, rows in plot.curves(panel)
    ]
