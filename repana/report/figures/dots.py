"""Plot measures that have no layer: one panel per measure, one row per group of tokens, and one dot per model."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from repana.report.figures import canvas, curves
from repana.results.charts import Plot


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "dots"."""
    all_rows = pd.concat([rows for panel in plot.chart.panels for _, rows in plot.curves(panel)])
    groups, order = list(dict.fromkeys(all_rows["group"])), list(plot.names)
    height = 0.85 + len(groups) * max(0.17, 0.07 * len(plot.samples))
    figure, panels = canvas.grid(len(plot.chart.panels), height, sharey=True)
    offsets = dict(zip(plot.samples, np.linspace(-0.4, 0.4, len(plot.samples) + 2)[1:], strict=False))
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        panel_rows = pd.concat([rows for _, rows in plot.curves(panel)])
        for series, rows in plot.curves(panel):
            look, y = canvas.look(order.index(series)), rows["group"].map(groups.index) + offsets[series]
            axes.hlines(y, rows["low"], rows["high"], color=look["color"], alpha=0.3, linewidth=4)
            axes.plot(rows["value"], y, linestyle="", **look)
            if panel_rows["chance"].eq(0).all():
                axes.axvline(0, color=canvas.GREY, linestyle="--", linewidth=0.8)
            elif not curves.chance_is_far(panel_rows):
                axes.plot(rows["chance"], y, linestyle="", marker="|", color=look["color"])
        chance_note = f"\n(chance {curves.chance_range(panel_rows)})" if curves.chance_is_far(panel_rows) else ""
        axes.set(title=canvas.literal(panel.title), xlabel=canvas.literal(panel.axis) + chance_note)
        axes.set_yticks(range(len(groups)), [canvas.literal(group, 22) for group in groups])
        axes.set_ylim(len(groups) - 0.5, -0.5)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    entries = [
        (Line2D([], [], linestyle="", **canvas.look(order.index(series))), plot.names[series])
        for series in plot.samples
    ]
    mark = {"linestyle": "--"} if all_rows["chance"].eq(0).all() else {"linestyle": "", "marker": "|"}
    chance = (Line2D([], [], color=canvas.GREY, linewidth=0.8, **mark), "chance")  # type: ignore[arg-type]
    canvas.legend(figure, [*entries, *curves.key(all_rows.assign(chance=np.nan)), chance])
    return figure
