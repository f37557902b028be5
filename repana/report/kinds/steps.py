"""The checkpoints of one training run, as heatmaps of step by layer or as lines against the step."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from repana.report.findings.trends import largest_change
from repana.report.scenes.looks import look
from repana.report.scenes.marks import Axis, Cell, ColourScale, Mark, Scene
from repana.report.scenes.series import curve_marks, heat_axis, place_tips, uncrowded, value_cell
from repana.results.charts import Panel, Plot
from repana.results.numbers import number, number_range, place


def first_middle_last(plot: Plot) -> Plot:
    """Keep only the first, middle and last checkpoint, for charts that have one panel per model."""
    steps = sorted({plot.steps[model] for model, _ in plot.samples})
    shown = {steps[0], steps[len(steps) // 2], steps[-1]}
    return replace(
        plot, samples={series: text for series, text in plot.samples.items() if plot.steps[series[0]] in shown}
    )


def scene_of_maps(plot: Plot) -> Scene:
    """Describe one heatmap of step by layer for each panel and stack."""
    maps, cells = list(_tables_by_step(plot)), []
    for panel, title, rows in maps:
        same_measure = pd.concat(
            [table["value"] for other, _, table in maps if (other.measure, other.axis) == (panel.measure, panel.axis)]
        )
        colours = ColourScale(panel.axis, same_measure.min(), max(same_measure.max(), same_measure.min() + 1e-6))
        if "reference" in rows and rows["chance"].eq(0).all():
            largest = max(same_measure.abs().max(), 1e-6)
            colours = ColourScale(panel.axis, -largest, largest, "vlag")
        sites = list(zip(rows["site"], rows["layer"], strict=True))
        steps, layers = sorted(set(rows["step"])), sorted(set(sites))
        tips = [f"{layer}, step {step:,}" for layer, step in zip(place_tips(rows), rows["step"], strict=True)]
        squares = rows.assign(
            x=rows["step"].map(steps.index), y=list(map(layers.index, sites)), shade=rows["value"], tip=tips
        )
        notes = [] if rows["chance"].fillna(0).eq(0).all() else [f"chance {number_range(rows['chance'])}"]
        if "saturated" in rows and rows["saturated"].eq(True).any():
            notes.append(f"ceiling {number(rows['ceiling'].max() if 'ceiling' in rows else 1)} reached")
        x = heat_axis("Step", [f"{step:,}" for step in steps], 3 if len(maps) > 2 else 4)
        y = heat_axis("Layer", [site if site == "final" else layer for site, layer in layers], 9)
        cells.append(Cell(title, x, y, [Mark("heatmap", squares)], notes, colours))
    return Scene(cells, height=2.3)


def scene_of_lines(plot: Plot) -> Scene:
    """Describe measures that have no layer against the step, with one line per group."""
    tables, cells = list(_tables_by_step(plot)), []
    groups = list(dict.fromkeys(group for _, _, rows in tables for group in rows["group"]))
    for panel, title, rows in tables:
        rows = rows.assign(x=rows["step"], tip=[f"step {step:,}" for step in rows["step"]])
        marks = [
            mark for group, own in rows.groupby("group") for mark in curve_marks(own, look(groups.index(group)), group)
        ]
        cells += uncrowded(value_cell(replace(panel, title=title), Axis("Step"), marks))
    return Scene(cells)


def describe(plot: Plot) -> list[str]:
    """Name the cell of the first panel that clearly moves most between the first checkpoint and the last."""
    _, title, rows = next(_tables_by_step(plot))
    first, last, is_clear = largest_change(rows)
    where = place(first) + (f", for {first['group']}" if rows["group"].nunique() > 1 else "")
    if first["step"] == last["step"]:
        return [f"{title}: {number(first['value'])} at {where}, at step {first['step']:,}"]
    start, end = (f"{number(row['value'])} at step {row['step']:,}" for row in (first, last))
    verdict = "moves most" if is_clear else "shows no clear change, with the largest difference"
    return [f"{title}: {verdict} at {where}, from {start} to {end}"]


def _tables_by_step(plot: Plot) -> Iterator[tuple[Panel, str, pd.DataFrame]]:
    """Yield (panel, title, rows) for each panel and stack. The rows have a `step` column and are sorted by it."""
    has_several_stacks = len({stack for _, stack in plot.names}) > 1
    for panel in plot.chart.panels:
        table = pd.concat([rows.assign(step=plot.steps[model]) for (model, _), rows in plot.curves(panel)])
        for stack, rows in table.sort_values("step", kind="stable").groupby("stack", sort=False):
            yield panel, f"{panel.title}, {stack}" if has_several_stacks else panel.title, rows
