"""One number for each model: a panel for each measure and a row for each model, or two measures against each other."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from repana.report.figures import canvas, curves
from repana.report.figures.canvas import number
from repana.results.charts import Panel, Plot, Series

_FAR = 3  # a chance level further than this many spans from the dots would squeeze them together


def draw(plot: Plot) -> Figure:
    first = _rows(plot, plot.chart.panels[0])
    shown = [one for one in plot.samples if any(one in _rows(plot, panel).index for panel in plot.chart.panels)]
    if "rank" in first:
        shown.sort(key=lambda series: first["rank"].get(series, len(shown)))
    figure, panels = canvas.grid(len(plot.chart.panels), 0.85 + 0.17 * len(shown), sharey=True)
    drawn = []
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        rows = _rows(plot, panel)
        low, high = (rows[end].fillna(rows["value"]) for end in ("low", "high"))
        reach = _FAR * (high.max() - low.min())
        far = (
            rows["chance"].ne(0).any()
            and not rows["chance"].dropna().between(low.min() - reach, high.max() + reach).all()
        )
        for series, row in rows.iterrows():
            look, y = canvas.look(list(plot.names).index(series)), shown.index(series)
            axes.hlines(y, row["low"], row["high"], color=look["color"], alpha=0.3, linewidth=4)
            axes.plot(row["value"], y, **look)
            if not far:
                axes.vlines(row["chance"], y - 0.5, y + 0.5, color=canvas.GREY, linestyle="--", linewidth=0.8)
        beside = f"\n(chance {curves.chance_range(rows)})" if far else ""
        axes.set(
            title=canvas.literal(panel.title), xlabel=canvas.literal(panel.axis) + beside, ylim=(len(shown) - 0.5, -0.5)
        )
        axes.set_yticks(range(len(shown)), [canvas.literal(plot.names[series], 36) for series in shown])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        drawn.append(rows.assign(chance=rows["chance"].mask([far] * len(rows)).notna().replace(False, None), value=1))
    canvas.legend(figure, curves.key(pd.concat(drawn)))
    return figure


def describe(plot: Plot) -> list[str]:
    panel = plot.chart.panels[0]
    rows = _rows(plot, panel)
    rows = rows.sort_values("rank") if "rank" in rows else rows
    clauses = []
    for place, (series, row) in enumerate(rows.iterrows(), start=1):
        told = f"{plot.names[series]} {canvas.estimate(row)}"
        if "rank" in rows and place < len(rows):
            told += ", not clearly ahead of the next" if row["ties_next"] else ", clearly ahead of the next"
        clauses.append(f"{panel.title} ({panel.axis}): {told}" if place == 1 else told)
    return clauses


def draw_against(plot: Plot) -> Figure:
    """Each row has a second quantity in `x`, `x_low` and `x_high`, which the panel's `across` names."""
    figure, panels = canvas.grid(len(plot.chart.panels), height=2.4)
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        rows = _rows(plot, panel)
        for series, row in rows.iterrows():
            look = canvas.look(list(plot.names).index(series))
            band = {"color": look["color"], "alpha": 0.3, "linewidth": 1.5}
            axes.hlines(row["value"], row["x_low"], row["x_high"], **band)
            axes.vlines(row["x"], row["low"], row["high"], **band)
            axes.plot(row["x"], row["value"], **look)
        title = f"{canvas.literal(panel.title)}\n(chance {curves.chance_range(rows)})"
        axes.set(title=title, xlabel=canvas.literal(panel.across), ylabel=canvas.literal(panel.axis, 30))
    looks = {series: canvas.look(list(plot.names).index(series)) for series in plot.samples}
    entries = [(Line2D([], [], linestyle="", **look), plot.names[series]) for series, look in looks.items()]
    canvas.legend(figure, [*entries, *curves.key(plot.table.assign(chance=None))])
    return figure


def describe_against(plot: Plot) -> list[str]:
    panel = plot.chart.panels[0]
    ends = _rows(plot, panel).sort_values("x").iloc[[0, -1]].iterrows()
    return [f"{plot.names[series]}: {number(row['value'])} at {number(row['x'])}" for series, row in ends]


def _rows(plot: Plot, panel: Panel) -> pd.DataFrame:
    found: dict[Series, pd.Series] = {series: rows.iloc[-1] for series, rows in plot.curves(panel)}
    return pd.DataFrame(list(found.values()), pd.MultiIndex.from_tuples(list(found)))
