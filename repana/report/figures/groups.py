"""A measure against depth: a panel for each model, and a line for each group of tokens."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from repana.report.figures import canvas, curves
from repana.report.figures.canvas import number
from repana.results.charts import Plot


def draw(plot: Plot) -> Figure:
    (panel,) = plot.chart.panels
    models = plot.curves(panel)
    everything = pd.concat([curves.drawn(panel, rows) for _, rows in models])
    # Frequency bands are ordered, and each model has its own. Tags are not, and keep their look in every panel.
    ordered = panel.where == ("grouping", "frequency")
    tags = sorted(set(everything["group"]))
    figure, panels = canvas.grid(len(models), height=2.9 if ordered else 2.4)
    for axes, (series, rows) in zip(panels, models, strict=True):
        groups = list(dict.fromkeys(rows["group"]))
        looks = {group: canvas.look(tags.index(group)) for group in groups}
        if ordered:
            shades = colormaps["viridis"](np.linspace(0, 0.85, len(groups)))
            looks = {group: canvas.look(index) | {"color": tuple(shades[index])} for index, group in enumerate(groups)}
            handles = [Line2D([], [], **look) for look in looks.values()]
            labels = [group.removeprefix("ranks ") for group in groups]
            axes.legend(
                handles,
                labels,
                title="Frequency rank",
                loc="upper center",
                bbox_to_anchor=(0.5, -0.2),
                ncols=2 if len(panels) > 2 else 3,
                handlelength=1.4,
                columnspacing=0.8,
            )
        axes.set_title(curves.titled(plot.names[series], panel, rows))
        rows = curves.without_far_chance(curves.drawn(panel, rows), everything)
        lines = [(rows[rows["group"] == group], plot.blocks[series], look) for group, look in looks.items()]
        curves.draw_panel(axes, panel, lines, relative=False, most_ticks=13 if len(panels) < 3 else 8)
    canvas.share_limits(panels)
    entries = [] if ordered else [(Line2D([], [], **canvas.look(index)), tag) for index, tag in enumerate(tags)]
    canvas.legend(figure, [*entries, *curves.key(everything)])
    return figure


def describe(plot: Plot) -> list[str]:
    (panel,) = plot.chart.panels
    clauses = []
    for series, rows in plot.curves(panel):
        means = rows.groupby("group")["value"].mean()
        high, low = (rows[rows["group"] == group].set_index("layer") for group in (means.idxmax(), means.idxmin()))
        clear = (high["low"] - low["high"] > 0).sum()
        clauses.append(
            f"{panel.title}, {plot.names[series]}: on average highest for {means.idxmax()} ({number(means.max())}) "
            f"and lowest for {means.idxmin()} ({number(means.min())}), clearly so in {clear} of {len(high)} layers"
        )
    return clauses
