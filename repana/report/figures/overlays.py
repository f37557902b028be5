"""Plot a measure against the column `index` instead of depth, with one line per model."""

import math

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from repana.report.figures import canvas, curves
from repana.results.charts import Plot
from repana.results.numbers import number

_MAX_MARKERS = 10
_LOG_AXIS_FLOOR = 1e-4  # relative to the largest value; smaller values are directions that a norm removed


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "overlay"."""
    figure, panels = canvas.grid(len(plot.chart.panels))
    looks = {series: canvas.look(list(plot.names).index(series)) for series in plot.samples}
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        all_rows = pd.concat([rows for _, rows in plot.curves(panel)])
        visible = all_rows[all_rows["value"] > _LOG_AXIS_FLOOR * all_rows["value"].max()]
        indices = sorted(set(all_rows["index"]))
        is_categorical = len(indices) <= _MAX_MARKERS  # a few settings, which may be unevenly spaced
        for series, rows in plot.curves(panel):
            rows = curves.without_title_chance(panel, rows).assign(
                x=rows["index"].map(indices.index) if is_categorical else rows["index"]
            )
            rows = rows[rows.index.isin(visible.index)] if panel.log else rows
            curves.draw_curve(axes, rows, looks[series] | {"markevery": math.ceil(len(rows) / _MAX_MARKERS) or 1})
        axes.set(
            title=curves.title_with_chance(panel.title, panel, all_rows),
            xlabel=panel.across,
            ylabel=canvas.literal(panel.axis, 30),
        )
        if is_categorical:
            axes.set_xticks(range(len(indices)), [f"{place:g}" for place in indices])
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if panel.log and len(visible):
            canvas.log_axis(axes, visible)
    entries = [(Line2D([], [], **look), plot.names[series]) for series, look in looks.items()]
    all_rows = pd.concat(
        [curves.without_title_chance(panel, rows) for panel in plot.chart.panels for _, rows in plot.curves(panel)]
    )
    canvas.legend(figure, [*entries, *curves.key(all_rows)])
    return figure


def describe(plot: Plot) -> list[str]:
    """Give each model's minimum, maximum and median in the first panel."""
    panel = plot.chart.panels[0]
    return [
        f"{panel.title}, {plot.names[series]}: from {number(rows['value'].min())} to {number(rows['value'].max())}, "
        f"with median {number(rows['value'].median())}"
        for series, rows in plot.curves(panel)
    ]
