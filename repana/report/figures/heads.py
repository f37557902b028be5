"""Plot measures of attention heads as maps of block by head, with one map per measure and model."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from repana.report.figures import canvas, curves
from repana.results.charts import Plot
from repana.results.estimates import Estimate
from repana.results.numbers import number

_SHARES = ("induction", "previous_token", "first_token")


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "heads". The maps of one measure share their colour scale."""
    maps = [(panel, series, rows) for panel in plot.chart.panels for series, rows in plot.curves(panel)]
    height = min(3.2, 1.3 + 0.05 * max(rows["layer"].nunique() for _, _, rows in maps))
    figure, panels = canvas.grid(len(maps), height + 0.15, len(plot.samples) if 1 < len(plot.samples) <= 3 else None)
    for axes, (panel, series, rows) in zip(panels, maps, strict=True):
        values = rows.pivot(index="layer", columns="head", values="value")
        values = values.reindex(range(values.index.min(), values.index.max() + 1))
        same_measure = pd.concat([other for other_panel, _, other in maps if other_panel == panel])
        top = 1 if panel.measure in _SHARES else same_measure[["value", "chance"]].max(axis=None)
        extent = (-0.5, values.shape[1] - 0.5, values.index[0] - 0.5, values.index[-1] + 0.5)
        image = axes.imshow(
            values, vmin=0, vmax=top, origin="lower", aspect="auto", extent=extent, interpolation="none"
        )
        bar = figure.colorbar(image, ax=axes, label=panel.axis, aspect=18, pad=0.03)
        bar.ax.plot(0.5, rows["chance"].mean(), marker="D", markersize=3.5, color="white", mec="black", clip_on=False)
        model = f"{canvas.literal(plot.names[series], 26)}\n" if len(plot.names) > 1 else ""
        axes.set(title=f"{model}{panel.title}\n(chance {curves.chance_range(rows)})", xlabel="Head", ylabel="Block")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return figure


def describe(plot: Plot) -> list[str]:
    """For each share of attention, name the highest head among those that are clearly above uniform attention."""
    clauses = []
    for panel in (panel for panel in plot.chart.panels if panel.measure in _SHARES):
        for series, rows in plot.curves(panel):
            name = f"{panel.title}, {plot.names[series]}" if len(plot.names) > 1 else panel.title
            heads = rows.to_dict("records")
            clear = [row for row in heads if Estimate.from_row(row).exceeds(Estimate.exact(row["chance"]), len(heads))]
            if best := max(clear, key=lambda row: row["value"], default=None):
                clauses.append(
                    f"{name}: is highest for head {best['head']} of block {best['layer']}, at "
                    f"{number(best['value'])} (chance {number(best['chance'])})"
                )
            else:
                clauses.append(f"{name}: no clear excess over uniform attention in any head")
    return clauses
