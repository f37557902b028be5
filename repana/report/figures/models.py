"""Plot one value per model: as a row of a dot plot, or as a point against a second measure."""

from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from repana.report.figures import canvas, curves
from repana.results.charts import ModelStack, Panel, Plot
from repana.results.numbers import estimate, number
from repana.results.tables import BESIDE_SUFFIXES

_MAX_CHANCE_DISTANCE = 3  # in multiples of the data's range; a more distant chance level goes in the label


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "models", with one panel per measure and one row per model."""
    first = _row_per_model(plot, plot.chart.panels[0])
    shown = [
        series
        for series in plot.samples
        if any(series in _row_per_model(plot, panel).index for panel in plot.chart.panels)
    ]
    if "rank" in first:
        shown.sort(key=lambda series: first["rank"].get(series, len(shown)))
    figure, panels = canvas.grid(len(plot.chart.panels), 0.85 + 0.17 * len(shown), sharey=True)
    legend_rows = []
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        rows = _row_per_model(plot, panel)
        low, high = (rows[end].fillna(rows["value"]) for end in ("low", "high"))
        reach = _MAX_CHANCE_DISTANCE * (high.max() - low.min())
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
        chance_note = f"\n(chance {curves.chance_range(rows)})" if far else ""
        axes.set(
            title=canvas.literal(panel.title),
            xlabel=canvas.literal(panel.axis) + chance_note,
            ylim=(len(shown) - 0.5, -0.5),
        )
        axes.set_yticks(range(len(shown)), [canvas.literal(plot.names[series], 36) for series in shown])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        # The legend needs to know only whether a chance line was drawn.
        legend_rows.append(rows.assign(chance=None if far else rows["chance"].notna().replace(False, None), value=1))
    canvas.legend(figure, curves.key(pd.concat(legend_rows)))
    return figure


def describe(plot: Plot) -> list[str]:
    """Give each model's value in the first panel and, in a ranking, whether it is clearly ahead of the next.

    The measures that are stored beside that value follow it.
    """
    panel = plot.chart.panels[0]
    beside = {other.title: _row_per_model(plot, other) for other in plot.chart.panels if _is_beside(plot, other)}
    rows = _row_per_model(plot, panel)
    rows = rows.sort_values("rank") if "rank" in rows else rows
    clauses = []
    for position, (series, row) in enumerate(rows.iterrows(), start=1):
        clause = f"{plot.names[series]} {estimate(row)}"
        if "rank" in rows and position < len(rows):
            clause += ", not clearly ahead of the next" if row["ties_next"] else ", clearly ahead of the next"
        for title, values in beside.items():
            clause += f". {title} {estimate(values.loc[series])}" if series in values.index else ""
        clauses.append(f"{panel.title} ({panel.axis}): {clause}" if position == 1 else clause)
    return clauses


def draw_against(plot: Plot) -> Figure:
    """Draw a chart of the kind "against": `value` against a second quantity in `x`, `x_low` and `x_high`."""
    figure, panels = canvas.grid(len(plot.chart.panels), height=2.4)
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        rows = _row_per_model(plot, panel)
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
    """Give the values of the leftmost and the rightmost model."""
    panel = plot.chart.panels[0]
    ends = _row_per_model(plot, panel).sort_values("x").iloc[[0, -1]].iterrows()
    return [f"{plot.names[series]}: {number(row['value'])} at {number(row['x'])}" for series, row in ends]


def _row_per_model(plot: Plot, panel: Panel) -> pd.DataFrame:
    """Return each model's last result row in a panel, indexed by (model, stack)."""
    if _is_beside(plot, panel):
        rows = _row_per_model(plot, replace(panel, measure=plot.chart.panels[0].measure)).dropna(subset=panel.measure)
        return rows.assign(**{key: rows[panel.measure + suffix] for key, suffix in BESIDE_SUFFIXES.items()})
    last_rows: dict[ModelStack, pd.Series] = {series: rows.iloc[-1] for series, rows in plot.curves(panel)}
    return pd.DataFrame(list(last_rows.values()), pd.MultiIndex.from_tuples(list(last_rows)))


def _is_beside(plot: Plot, panel: Panel) -> bool:
    """Return whether a panel's measure is stored in columns of the first panel's rows, and not in rows of its own."""
    return panel.measure != plot.chart.panels[0].measure and f"{panel.measure}_chance" in plot.table
