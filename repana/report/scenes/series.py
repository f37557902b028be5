"""Turn result rows into marks: the values with their intervals, their chance level and their ceiling."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from repana.report.scenes.looks import CEILING, CHANCE
from repana.report.scenes.marks import Axis, Cell, Look, Mark
from repana.results.charts import Panel
from repana.results.numbers import place

Curve = tuple[pd.DataFrame, int, Look, str]
"""The rows of one line, the number of blocks in its stack, its style and its label."""
MAX_LINES = 6


def depth_cell(panel: Panel, curves: Sequence[Curve], relative: bool = False, max_ticks: int = 8) -> Cell:
    """Return a cell with curves against the layer, or against relative depth. `final` stands apart, on the right."""
    all_rows = pd.concat([rows for rows, *_ in curves])
    layers = sorted(set(all_rows["layer"][all_rows["site"] == "block"]))
    positions = [0, 0.5, 1] if relative else spaced_ticks(layers, max_ticks)
    ticks = {float(position): f"{position:g}" for position in positions}
    final_at = 1.2 if relative else max(layers, default=0) + max(1.0, 1.6 * max(layers, default=0) / max_ticks)
    if (all_rows["site"] == "final").any():
        ticks[final_at] = "final"
    marks = []
    for rows, blocks, look, label in curves:
        x = (rows["layer"] / (blocks if relative else 1)).where(rows["site"] == "block", final_at)
        marks += curve_marks(rows.assign(x=x, tip=place_tips(rows)), look, label, 0.04 if relative else 0.25)
    scale = "log" if panel.log and (all_rows["value"] > 0).all() else "linear"
    return value_cell(panel, Axis("Relative depth" if relative else "Layer", ticks=ticks), marks, scale == "log")


def value_cell(panel: Panel, x: Axis, marks: list[Mark], log: bool = False) -> Cell:
    """Return a cell that has a panel's values on its y axis."""
    y = Axis(panel.axis, "log" if log else "linear")
    return Cell(panel.title, x, y, marks, values_on="y", compared=panel.title, prints_chance=panel.chance_aside)


def curve_marks(rows: pd.DataFrame, look: Look, label: str, half_step: float = 0.25) -> list[Mark]:
    """Return the marks for `value` against `x`. Saturated points are hollow.

    The levels of a point that stands alone reach `half_step` to each side of it.
    """
    marks = []
    for _, part in rows.groupby("site"):
        own = look if len(part) > 1 else replace(look, dash="none")
        marks.append(Mark("line", part.assign(y=part["value"], y_low=part["low"], y_high=part["high"]), own, label))
        x = part["x"].to_numpy(float) + ([0] if len(part) > 1 else np.array([-half_step, half_step]))
        for role, style in (("chance", CHANCE), ("ceiling", CEILING)):
            if role in part and part[role].notna().any():
                level = pd.DataFrame({"x": x, "y": np.resize(part[role].to_numpy(float), len(x))})
                marks.append(Mark("line", level, replace(style, colour=look.colour), label, role))  # type: ignore[arg-type]
    if "saturated" in rows and len(saturated := rows[rows["saturated"].eq(True)]):
        hollow = replace(look, dash="none", is_hollow=True)
        marks.append(Mark("line", pd.DataFrame({"x": saturated["x"], "y": saturated["value"]}), hollow, label, "extra"))
    return marks


def dot_marks(rows: pd.DataFrame, look: Look, label: str, half_height: float) -> list[Mark]:
    """Return the marks for `value` as dots with horizontal bars, at the heights `y`, with a short line for chance."""
    dots = rows.assign(x=rows["value"], x_low=rows["low"], x_high=rows["high"])
    marks = [Mark("line", dots, replace(look, dash="none"), label)]
    if len(rows := rows.dropna(subset="chance")):
        heights = rows["y"].to_numpy(float)[:, None] + [-half_height, half_height, math.nan]
        level = pd.DataFrame({"x": rows["chance"].to_numpy(float).repeat(3), "y": heights.ravel()})
        marks.append(Mark("line", level, CHANCE, label, "chance"))
    return marks


def dot_cell(panel: Panel, names: Sequence[str], marks: list[Mark]) -> Cell:
    """Return a cell with a panel's values on its x axis, and one named row for each height, from the top."""
    y = Axis(limits=(len(names) - 0.5, -0.5), ticks=dict(enumerate(names)))
    return Cell(panel.title, Axis(panel.axis), y, marks, values_on="x", compared=f"{panel.title} {panel.measure}")


def uncrowded(cell: Cell) -> list[Cell]:
    """Divide the lines of a cell evenly among as few cells as hold `MAX_LINES` each."""
    labels = np.array(list(dict.fromkeys(mark.label for mark in cell.marks)), dtype=object)
    parts = np.array_split(labels, math.ceil(len(labels) / MAX_LINES))
    if len(parts) == 1:
        return [cell]
    return [
        replace(
            cell,
            title=f"{cell.title} ({number} of {len(parts)})",
            y=replace(cell.y),
            marks=[mark for mark in cell.marks if mark.label in set(part)],
            notes=list(cell.notes),
        )
        for number, part in enumerate(parts, start=1)
    ]


def place_tips(rows: pd.DataFrame) -> list[str]:
    """Name the layer of each row."""
    return [place({"site": site, "layer": layer}) for site, layer in zip(rows["site"], rows["layer"], strict=True)]


def spaced_ticks(values: Sequence[int], max_ticks: int) -> list[int]:
    """Return up to about `max_ticks` evenly spaced integers to label, within the range of `values`."""
    if len(values) <= max_ticks // 2:
        return sorted(values)
    step = math.ceil((max(values) - min(values) + 1) / max_ticks)
    step = step if step <= 5 else 5 * math.ceil(step / 5)
    return [value for value in range(min(values), max(values) + 1) if value % step == 0]


def heat_axis(label: str, names: Sequence[object], max_ticks: int = 8) -> Axis:
    """Return an axis of a heatmap with a square for each name. Some evenly spaced squares are labelled."""
    step = math.ceil(len(names) / max_ticks)
    ticks = {index + 0.5: str(names[index]) for index in range(0, len(names), step)}
    return Axis(label, limits=(0, len(names)), ticks=ticks)
