"""A measure against depth: a panel for each measure, and a line for each model."""

import math
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from repana.report.figures import canvas
from repana.report.figures.canvas import number
from repana.results.charts import Panel, Plot


def draw(plot: Plot) -> Figure:
    figure, panels = canvas.grid(len(plot.chart.panels))
    order = list(plot.names)
    everything = pd.concat([drawn(panel, rows) for panel in plot.chart.panels for _, rows in plot.curves(panel)])
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        curves = [
            (without_far_chance(drawn(panel, rows), everything), plot.blocks[series], canvas.look(order.index(series)))
            for series, rows in plot.curves(panel)
        ]
        draw_panel(axes, panel, curves, relative=plot.depths_differ, most_ticks=13 if len(panels) < 3 else 8)
        axes.set_title(titled(panel.title, panel, pd.concat([rows for _, rows in plot.curves(panel)])))
    canvas.share_limits(panels)
    entries = [(Line2D([], [], **canvas.look(order.index(series))), plot.names[series]) for series in plot.samples]
    canvas.legend(figure, [*entries, *key(everything)])
    return figure


def draw_panel(
    axes: Axes, panel: Panel, curves: list[tuple[pd.DataFrame, int, dict[str, Any]]], relative: bool, most_ticks: int
) -> None:
    """Each curve is its rows, its stack's depth and its look. `final` stands apart, to the right of the last block."""
    everything = pd.concat([rows for rows, _, _ in curves])
    layers = sorted(set(everything["layer"][everything["site"] == "block"]))
    ticks: list[float] = [0, 0.5, 1] if relative else [*canvas.layer_ticks(layers, most_ticks)] if layers else []
    final_at = 1.2 if relative else max(layers, default=0) + max(1.0, 1.6 * max(layers, default=0) / most_ticks)
    log = panel.log and bool((everything["value"] > 0).all())
    for rows, blocks, look in curves:
        rows = rows.assign(x=(rows["layer"] / (blocks if relative else 1)).where(rows["site"] == "block", final_at))
        draw_curve(axes, rows, look)
    has_final = bool((everything["site"] == "final").any())
    axes.set_xticks([*ticks, *[final_at] * has_final], [*(f"{tick:g}" for tick in ticks), *["final"] * has_final])
    axes.set_xlabel("Relative depth" if relative else "Layer")
    axes.set_ylabel(canvas.literal(panel.axis, 30))
    if log:
        canvas.log_axis(axes, everything)


def draw_curve(axes: Axes, rows: pd.DataFrame, look: dict[str, Any]) -> None:
    colour = look["color"]
    for _, part in rows.groupby("site"):
        alone = len(part) == 1
        axes.plot(part["x"], part["value"], **look)
        if alone:
            axes.vlines(part["x"], part["low"], part["high"], color=colour, alpha=0.3, linewidth=4)
        else:
            axes.fill_between(part["x"], part["low"], part["high"], color=colour, alpha=0.22, linewidth=0)
        for level, dashes in (("chance", "--"), ("ceiling", ":")):
            if level in part:
                mark: dict[str, Any] = {"marker": "_", "markersize": 7} if alone else {}
                axes.plot(part["x"], part[level], color=colour, linestyle=dashes, linewidth=0.8, **mark)
    saturated = rows[_saturated(rows)]
    axes.plot(saturated["x"], saturated["value"], **look, linestyle="", markerfacecolor="white")


def key(rows: pd.DataFrame) -> list[tuple[Artist, str]]:
    """Legend entries for the marks that these rows bring."""

    def line(**style: Any) -> Line2D:
        return Line2D([], [], color=canvas.GREY, linewidth=0.8, **style)

    entries: list[tuple[Artist, str]] = []
    if rows["low"].notna().any():
        entries.append((Patch(color=canvas.GREY, alpha=0.25, linewidth=0), "95% interval"))
    if chance_is_far(rows):
        entries.append((line(linestyle=""), f"chance {chance_range(rows)}, off the scale"))
    elif rows["chance"].notna().any():
        entries.append((line(linestyle="--"), "chance"))
    if "ceiling" in rows and rows["ceiling"].notna().any():
        entries.append((line(linestyle=":"), "ceiling"))
    if _saturated(rows).any():
        entries.append((line(linestyle="", marker="o", markerfacecolor="white"), "saturated"))
    return entries


def drawn(panel: Panel, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(chance=math.nan) if panel.chance_aside else rows


def titled(title: str, panel: Panel, rows: pd.DataFrame) -> str:
    return canvas.literal(title) + (f"\n(chance {chance_range(rows)})" if panel.chance_aside else "")


def without_far_chance(rows: pd.DataFrame, everything: pd.DataFrame) -> pd.DataFrame:
    """A chance level far above all that a figure shows would flatten its curves, so the legend gives it instead."""
    return rows.assign(chance=math.nan) if chance_is_far(everything) else rows


def chance_is_far(rows: pd.DataFrame) -> bool:
    return bool(rows["chance"].min() > 10 * rows["value"].max() > 0)


def chance_range(rows: pd.DataFrame) -> str:
    return " to ".join(dict.fromkeys(number(level) for level in (rows["chance"].min(), rows["chance"].max())))


def _saturated(rows: pd.DataFrame) -> pd.Series:
    return rows["saturated"].eq(True) if "saturated" in rows else pd.Series(False, index=rows.index)
