"""The checkpoints of one training run: heat maps of step by layer, and lines against the step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from repana.report.figures import canvas, curves
from repana.report.figures.canvas import number
from repana.results.charts import Panel, Plot

_MOST_TICKS = 6


def few(plot: Plot) -> Plot:
    """The first, the middle and the last checkpoint, for figures that give each a panel."""
    steps = sorted({plot.steps[model] for model, _ in plot.samples})
    shown = {steps[0], steps[len(steps) // 2], steps[-1]}
    return replace(plot, samples={one: text for one, text in plot.samples.items() if plot.steps[one[0]] in shown})


def draw_maps(plot: Plot) -> Figure:
    maps = list(tables_by_step(plot))
    figure, panels = canvas.grid(len(maps), height=2.3)
    for axes, (panel, title, rows) in zip(panels, maps, strict=True):
        values = rows.pivot_table(index=["site", "layer"], columns="step", values="value")
        alike = pd.concat(
            [one["value"] for other, _, one in maps if (other.measure, other.axis) == (panel.measure, panel.axis)]
        )
        scale: dict[str, Any] = {"vmin": alike.min(), "vmax": alike.max()}
        if "reference" in rows and rows["chance"].eq(0).all():
            scale = {"vmin": -alike.abs().max(), "vmax": alike.abs().max(), "cmap": "RdBu_r"}
        image = axes.imshow(values, origin="lower", aspect="auto", interpolation="none", **scale)
        figure.colorbar(image, ax=axes, label=canvas.literal(panel.axis, 30), aspect=25, pad=0.02)
        across, up = _spaced(values.shape[1], _MOST_TICKS), _spaced(len(values), 9)
        axes.set_xticks(across, [f"{step:,}" for step in values.columns[across]], rotation=90 * (len(panels) > 2))
        axes.set_yticks(up, [site if site == "final" else str(layer) for site, layer in values.index[up]])
        chance = "" if rows["chance"].fillna(0).eq(0).all() else f"\nchance {curves.chance_range(rows)}"
        if "saturated" in rows and rows["saturated"].eq(True).any():
            chance += f"\nceiling {number(rows['ceiling'].max() if 'ceiling' in rows else 1)}, reached"
        axes.set(xlabel="Step", ylabel="Layer", title=canvas.literal(title, 26 if len(panels) > 2 else 34) + chance)
    return figure


def draw_lines(plot: Plot) -> Figure:
    tables = list(tables_by_step(plot))
    everything = pd.concat([rows for _, _, rows in tables])
    groups = list(dict.fromkeys(everything["group"]))
    figure, panels = canvas.grid(len(tables))
    for axes, (panel, title, rows) in zip(panels, tables, strict=True):
        for group, own in curves.without_far_chance(rows, rows).groupby("group"):
            curves.draw_curve(axes, own.assign(x=own["step"]), canvas.look(groups.index(group)))
        axes.set(xlabel="Step", ylabel=canvas.literal(panel.axis, 30), title=canvas.literal(title))
    entries = [(Line2D([], [], **canvas.look(index)), group) for index, group in enumerate(groups)]
    canvas.legend(figure, [*entries, *curves.key(everything)])
    return figure


def tables_by_step(plot: Plot) -> Iterator[tuple[Panel, str, pd.DataFrame]]:
    """For each panel and stack, its title and its rows with their `step`."""
    for panel in plot.chart.panels:
        table = pd.concat([rows.assign(step=plot.steps[model]) for (model, _), rows in plot.curves(panel)])
        for stack, rows in table.sort_values("step", kind="stable").groupby("stack", sort=False):
            yield panel, panel.title + f", {stack}" * (len({one for _, one in plot.names}) > 1), rows


def _spaced(count: int, most: int) -> np.ndarray:
    """Counted back from the last, which is always labelled."""
    return np.arange(count)[:: -int(np.ceil(count / most))][::-1]
