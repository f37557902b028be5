"""Plot the checkpoints of one training run, as heatmaps of step by layer or as lines against the step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from repana.report.figures import canvas, curves
from repana.results.charts import Panel, Plot
from repana.results.numbers import number

_MAX_TICKS = 6


def first_middle_last(plot: Plot) -> Plot:
    """Keep only the first, middle and last checkpoint, for charts that have one panel per model."""
    steps = sorted({plot.steps[model] for model, _ in plot.samples})
    shown = {steps[0], steps[len(steps) // 2], steps[-1]}
    return replace(
        plot, samples={series: text for series, text in plot.samples.items() if plot.steps[series[0]] in shown}
    )


def draw_maps(plot: Plot) -> Figure:
    """Draw one heatmap of step by layer for each panel and stack."""
    maps = list(tables_by_step(plot))
    figure, panels = canvas.grid(len(maps), height=2.3)
    for axes, (panel, title, rows) in zip(panels, maps, strict=True):
        values = rows.pivot_table(index=["site", "layer"], columns="step", values="value")
        same_measure = pd.concat(
            [table["value"] for other, _, table in maps if (other.measure, other.axis) == (panel.measure, panel.axis)]
        )
        scale: dict[str, Any] = {"vmin": same_measure.min(), "vmax": same_measure.max()}
        if "reference" in rows and rows["chance"].eq(0).all():
            scale = {"vmin": -same_measure.abs().max(), "vmax": same_measure.abs().max(), "cmap": "RdBu_r"}
        image = axes.imshow(values, origin="lower", aspect="auto", interpolation="none", **scale)
        figure.colorbar(image, ax=axes, label=canvas.literal(panel.axis, 30), aspect=25, pad=0.02)
        x_ticks, y_ticks = _tick_positions(values.shape[1], _MAX_TICKS), _tick_positions(len(values), 9)
        axes.set_xticks(
            x_ticks, [f"{step:,}" for step in values.columns[x_ticks]], rotation=90 if len(panels) > 2 else 0
        )
        axes.set_yticks(y_ticks, [site if site == "final" else str(layer) for site, layer in values.index[y_ticks]])
        chance = "" if rows["chance"].fillna(0).eq(0).all() else f"\nchance {curves.chance_range(rows)}"
        if "saturated" in rows and rows["saturated"].eq(True).any():
            chance += f"\nceiling {number(rows['ceiling'].max() if 'ceiling' in rows else 1)}, reached"
        axes.set(xlabel="Step", ylabel="Layer", title=canvas.literal(title, 26 if len(panels) > 2 else 34) + chance)
    return figure


def draw_lines(plot: Plot) -> Figure:
    """Draw measures that have no layer against the step, with one line per group."""
    tables = list(tables_by_step(plot))
    all_rows = pd.concat([rows for _, _, rows in tables])
    groups = list(dict.fromkeys(all_rows["group"]))
    figure, panels = canvas.grid(len(tables))
    for axes, (panel, title, rows) in zip(panels, tables, strict=True):
        for group, group_rows in curves.without_far_chance(rows, rows).groupby("group"):
            curves.draw_curve(axes, group_rows.assign(x=group_rows["step"]), canvas.look(groups.index(group)))
        axes.set(xlabel="Step", ylabel=canvas.literal(panel.axis, 30), title=canvas.literal(title))
    entries = [(Line2D([], [], **canvas.look(index)), group) for index, group in enumerate(groups)]
    canvas.legend(figure, [*entries, *curves.key(all_rows)])
    return figure


def tables_by_step(plot: Plot) -> Iterator[tuple[Panel, str, pd.DataFrame]]:
    """Yield (panel, title, rows) for each panel and stack. The rows have a `step` column and are sorted by it."""
    has_several_stacks = len({stack for _, stack in plot.names}) > 1
    for panel in plot.chart.panels:
        table = pd.concat([rows.assign(step=plot.steps[model]) for (model, _), rows in plot.curves(panel)])
        for stack, rows in table.sort_values("step", kind="stable").groupby("stack", sort=False):
            yield panel, f"{panel.title}, {stack}" if has_several_stacks else panel.title, rows


def _tick_positions(count: int, max_ticks: int) -> np.ndarray:
    """Return evenly spaced indices below `count`, always including the last."""
    return np.arange(count)[:: -int(np.ceil(count / max_ticks))][::-1]
