"""Plot measures against depth, with one panel per measure and one line per model."""

import math
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from repana.report.figures import canvas
from repana.results.candidates import averaged_rows
from repana.results.charts import Panel, Plot
from repana.results.numbers import number

_AVERAGE_DASHES = ((0, (6, 1.5, 1, 1.5)), "-", (0, (1, 1)), (0, (6, 1.5, 1, 1.5, 1, 1.5)))


def draw(plot: Plot) -> Figure:
    """Draw a chart of the kind "curves" or "best_layer"."""
    count = len(plot.chart.panels)
    # Two measures of four embeddings each would share a row in three columns.
    figure, panels = canvas.grid(count, columns=2 if count == 8 and plot.chart.kind == "best_layer" else None)
    order = list(plot.names)
    all_rows = pd.concat(
        [without_title_chance(panel, rows) for panel in plot.chart.panels for _, rows in plot.curves(panel)]
    )
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        curves = [
            (
                without_far_chance(without_title_chance(panel, rows), all_rows),
                plot.blocks[series],
                canvas.look(order.index(series)),
            )
            for series, rows in plot.curves(panel)
        ]
        draw_panel(axes, panel, curves, relative=plot.depths_differ, max_ticks=13 if len(panels) < 3 else 8)
        axes.set_title(title_with_chance(panel.title, panel, pd.concat([rows for _, rows in plot.curves(panel)])))
    averages = _draw_averages(plot, panels)
    canvas.share_limits(panels)
    entries = [(Line2D([], [], **canvas.look(order.index(series))), plot.names[series]) for series in plot.samples]
    canvas.legend(figure, [*entries, *averages, *key(all_rows)])
    return figure


def _draw_averages(plot: Plot, panels: list[Axes]) -> list[tuple[Artist, str]]:
    """Draw each average of layers as a level line, with its interval at the left end. Return their legend entries."""
    styles: dict[str, dict[str, Any]] = {}
    for axes, panel in zip(panels, plot.chart.panels, strict=True):
        averages = [
            (canvas.look(list(plot.names).index(series))["color"], row)
            for series in plot.samples
            for row in averaged_rows(panel, plot.table, series).to_dict("records")
        ]
        for index, (colour, row) in enumerate(averages):
            dashes = _AVERAGE_DASHES[len(styles) % len(_AVERAGE_DASHES)]
            style = styles.setdefault(row["layers"], {"linestyle": dashes, "linewidth": 0.9})
            axes.axhline(row["value"], color=colour, **style)
            axes.axhspan(row["low"], row["high"], 0.02 * index, 0.02 * (index + 1), color=colour, alpha=0.3, lw=0)
    return [(Line2D([], [], color=canvas.GREY, **style), f"average of layers {name}") for name, style in styles.items()]


def draw_panel(
    axes: Axes, panel: Panel, curves: list[tuple[pd.DataFrame, int, dict[str, Any]]], relative: bool, max_ticks: int
) -> None:
    """Draw curves against the layer, or against relative depth if `relative` is set.

    Each curve is (result rows, number of blocks, line style). The `final` site is drawn separately, to the right of the
    last block.
    """
    all_rows = pd.concat([rows for rows, _, _ in curves])
    layers = sorted(set(all_rows["layer"][all_rows["site"] == "block"]))
    ticks: list[float] = [0, 0.5, 1] if relative else [*canvas.layer_ticks(layers, max_ticks)] if layers else []
    final_at = 1.2 if relative else max(layers, default=0) + max(1.0, 1.6 * max(layers, default=0) / max_ticks)
    log = panel.log and bool((all_rows["value"] > 0).all())
    for rows, blocks, look in curves:
        rows = rows.assign(x=(rows["layer"] / (blocks if relative else 1)).where(rows["site"] == "block", final_at))
        draw_curve(axes, rows, look)
    labels = [f"{tick:g}" for tick in ticks]
    if (all_rows["site"] == "final").any():
        ticks, labels = [*ticks, final_at], [*labels, "final"]
    axes.set_xticks(ticks, labels)
    axes.set_xlabel("Relative depth" if relative else "Layer")
    axes.set_ylabel(canvas.literal(panel.axis, 30))
    if log:
        canvas.log_axis(axes, all_rows)


def draw_curve(axes: Axes, rows: pd.DataFrame, look: dict[str, Any]) -> None:
    """Draw `value` against `x` with its interval, chance level and ceiling. Saturated points are hollow."""
    colour = look["color"]
    for _, part in rows.groupby("site"):
        is_single_point = len(part) == 1
        axes.plot(part["x"], part["value"], **look)
        if is_single_point:
            axes.vlines(part["x"], part["low"], part["high"], color=colour, alpha=0.3, linewidth=4)
        else:
            axes.fill_between(part["x"], part["low"], part["high"], color=colour, alpha=0.22, linewidth=0)
        for level, dashes in (("chance", "--"), ("ceiling", ":")):
            if level in part:
                mark: dict[str, Any] = {"marker": "_", "markersize": 7} if is_single_point else {}
                axes.plot(part["x"], part[level], color=colour, linestyle=dashes, linewidth=0.8, **mark)
    saturated = rows[_is_saturated(rows)]
    axes.plot(saturated["x"], saturated["value"], **look, linestyle="", markerfacecolor="white")


def key(rows: pd.DataFrame) -> list[tuple[Artist, str]]:
    """Return the legend entries for the intervals, reference lines and saturated points that `rows` have."""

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
    if _is_saturated(rows).any():
        entries.append((line(linestyle="", marker="o", markerfacecolor="white"), "saturated"))
    return entries


def without_title_chance(panel: Panel, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows to draw, without their chance level if the panel gives it in the title instead."""
    return rows.assign(chance=math.nan) if panel.chance_aside else rows


def title_with_chance(title: str, panel: Panel, rows: pd.DataFrame) -> str:
    """Return a panel's title, with the chance level appended if it is not drawn."""
    return canvas.literal(title) + (f"\n(chance {chance_range(rows)})" if panel.chance_aside else "")


def without_far_chance(rows: pd.DataFrame, all_rows: pd.DataFrame) -> pd.DataFrame:
    """Remove the chance level from `rows` if it is so far above `all_rows` that it would flatten the curves."""
    return rows.assign(chance=math.nan) if chance_is_far(all_rows) else rows


def chance_is_far(rows: pd.DataFrame) -> bool:
    """Return whether the chance level is more than ten times the largest value."""
    return bool(rows["chance"].min() > 10 * rows["value"].max() > 0)


def chance_range(rows: pd.DataFrame) -> str:
    """Format the rows' chance level, as a range if it varies."""
    return " to ".join(dict.fromkeys(number(level) for level in (rows["chance"].min(), rows["chance"].max())))


def _is_saturated(rows: pd.DataFrame) -> pd.Series:
    """Return a boolean mask of the rows that are marked as having reached their ceiling."""
    return rows["saturated"].eq(True) if "saturated" in rows else pd.Series(False, index=rows.index)
