"""Plot a measure against depth, with one panel per model and one line per group of tokens."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from repana.report.figures import canvas, curves
from repana.results.charts import Plot

_BAND_TITLES = {"frequency": "Frequency rank", "position": "Position"}


def draw(plot: Plot) -> Figure:
    """Draw one set of axes for each panel of the chart and each model, with a line for each group."""
    cells = [(panel, series, rows) for panel in plot.chart.panels for series, rows in plot.curves(panel)]
    all_rows = pd.concat([curves.without_title_chance(panel, rows) for panel, _, rows in cells])
    # Bands are ordered and differ between models. Tags are unordered, and have one style in all panels.
    tags = sorted(set(all_rows["group"]))
    grouping = str(plot.chart.panels[0].where[-1]) if plot.chart.panels[0].where else ""
    ordered = grouping in _BAND_TITLES and all(tag.startswith(("ranks ", "position")) for tag in tags)
    several = len(plot.chart.panels) > 1
    columns = len(plot.samples) if several and 1 < len(plot.samples) <= 3 else None
    figure, all_axes = canvas.grid(len(cells), 2.9 if ordered else 2.4, columns)
    for axes, (panel, series, rows) in zip(all_axes, cells, strict=True):
        groups = list(dict.fromkeys(rows["group"]))
        looks = {group: canvas.look(tags.index(group)) for group in groups}
        if ordered:
            looks = _band_legend(axes, _BAND_TITLES[grouping], groups, columns=2 if len(cells) > 2 else 3)
        axes.set_title(curves.title_with_chance(plot.names[series], panel, rows))
        same_measure = all_rows[all_rows["measure"] == panel.measure]
        rows = curves.without_far_chance(curves.without_title_chance(panel, rows), same_measure)
        lines = [(rows[rows["group"] == group], plot.blocks[series], look) for group, look in looks.items()]
        curves.draw_panel(axes, panel, lines, relative=False, max_ticks=13 if len(cells) < 3 else 8)
    canvas.share_limits(all_axes)
    entries = [] if ordered else [(Line2D([], [], **canvas.look(index)), tag) for index, tag in enumerate(tags)]
    keys = (curves.key(rows) for _, rows in all_rows.groupby("measure", sort=False))
    marks = {label: artist for key in keys for artist, label in key}
    canvas.legend(figure, [*entries, *((artist, label) for label, artist in marks.items())])
    return figure


def _band_legend(axes: Axes, title: str, bands: list[str], columns: int) -> dict[str, dict[str, Any]]:
    """Give each band a shade, list the bands below the axes, and return their line styles."""
    shades = colormaps["viridis"](np.linspace(0, 0.85, len(bands)))
    looks: dict[str, dict[str, Any]] = {
        band: canvas.look(index) | {"color": tuple(shades[index])} for index, band in enumerate(bands)
    }
    axes.legend(
        [Line2D([], [], **look) for look in looks.values()],
        [band.split()[-1] for band in bands],
        title=title,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.2),
        ncols=columns,
        handlelength=1.4,
        columnspacing=0.8,
    )
    return looks
