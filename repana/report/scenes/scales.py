"""Fit the axes to the data, and move chance levels and ceilings that would squash the data to the margin."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator

from repana.report.scenes.looks import BAND, CEILING, CHANCE
from repana.report.scenes.marks import ASINH_WIDTH, Axis, Cell, Look, Mark, Scene
from repana.results.numbers import number_range

MIN_FILL = 0.7
"""The share of an axis that the data keep when a level is added, or when another measure's axis is shared."""
_MARGIN, _TEXT_MARGIN = 0.06, 0.13
_Span = tuple[float, float]
"""The ends of a range, as positions along an axis."""


def fit(scene: Scene, chance: bool | None = None) -> Scene:
    """Set the limits, notes and key of a scene in place, and return it.

    Args:
        scene: A scene whose cells have all their levels as marks.
        chance: True to draw every chance level, False to leave them all out, or None to draw those that are near.
    """
    for cells in _sharing_groups([cell for cell in scene.cells if cell.values_on and cell.marks]):
        data = _union([_data_span(cell) for cell in cells])
        shown = data
        for role in ("chance", "ceiling"):
            for cell in cells:
                shown = _place_level(cell, role, data, shown, chance if role == "chance" else None)
        for cell in cells:
            has_text = any(mark.kind == "text" for mark in cell.marks)
            _set_limits(_axis(cell), shown, _TEXT_MARGIN if has_text else _MARGIN)
    scene.key += _key([mark for cell in scene.cells for mark in cell.marks])
    return scene


def _sharing_groups(cells: list[Cell]) -> list[list[Cell]]:
    """Group the cells that are compared. Groups with the same unit are joined if each still fills its axis."""
    units: dict[tuple[str, str], dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        units[_axis(cell).label, _axis(cell).scale][cell.compared].append(cell)
    groups: list[list[Cell]] = []
    for unit in units.values():
        spans = [_union([_data_span(cell) for cell in group]) for group in unit.values()]
        fills = all(_length(span) >= MIN_FILL * _length(_union(spans)) for span in spans)
        groups += [[cell for group in unit.values() for cell in group]] if fills else unit.values()
    return groups


def _place_level(cell: Cell, role: str, data: _Span, shown: _Span, wanted: bool | None) -> _Span:
    """Keep a cell's chance lines or ceilings if they are near, or replace them by a note. Return the span to show."""
    marks = [mark for mark in cell.marks if mark.role == role]
    if not marks:
        return shown
    levels = pd.concat([mark.data[cell.values_on] for mark in marks])
    positions = _positions(_axis(cell), levels.dropna())
    extended = _union([shown, (positions.min(), positions.max())]) if np.isfinite(positions).all() else None
    is_near = extended is not None and _length(data) >= MIN_FILL * _length(extended)
    if extended and (wanted or (wanted is None and is_near and not (cell.prints_chance and role == "chance"))):
        return extended
    cell.marks = [mark for mark in cell.marks if mark.role != role]
    if wanted is not False:
        is_noise = _axis(cell).scale == "linear" and levels.abs().max() < 0.005 * _length(data)
        cell.notes.append(f"{role} {number_range(levels * 0 if is_noise else levels)}")
    return shown


def _data_span(cell: Cell) -> _Span:
    """Return the range of a cell's values and intervals. On a logarithmic axis, intervals near 0 are cut off."""
    name, axis, parts = cell.values_on, _axis(cell), []
    for mark in (mark for mark in cell.marks if mark.role in ("data", "extra")):
        values = mark.data[name].to_numpy(float)
        for column in {name, f"{name}_low", f"{name}_high"} & set(mark.data):
            ends = mark.data[column].to_numpy(float)
            parts.append(np.maximum(ends, values / 4) if axis.scale == "log" else ends)
    positions = _positions(axis, np.concatenate(parts))
    positions = positions[np.isfinite(positions)]
    if not len(positions):
        return 0.0, 1.0
    low, high = float(positions.min()), float(positions.max())
    slack = 0.05 * max(abs(low), 0.2) if high - low <= 1e-6 * max(abs(low), 1e-3) else 0  # all values are equal
    return low - slack, high + slack


def _set_limits(axis: Axis, span: _Span, margin: float) -> None:
    """Set an axis to a span with a margin. An axis that is not linear gets ticks with plain numbers."""
    ends = np.array(span) + margin * _length(span) * np.array([-1, 1])
    low, high = {"linear": ends, "log": 10 ** ends.clip(-300, 300), "asinh": ASINH_WIDTH * np.sinh(ends.clip(-99, 99))}[
        axis.scale
    ]
    axis.limits = float(low), float(high)
    if axis.scale == "log" and high < 4 * low:
        axis.scale = "linear"  # over so short a range, the two look alike
    elif axis.scale != "linear":
        start = low if axis.scale == "log" else 2 * ASINH_WIDTH
        locator = LogLocator(subs=(1,) if high > 100 * start else (1, 2, 5), numticks=8)
        ticks = np.array(locator.tick_values(start, max(high, -low, 2 * start)))
        if axis.scale == "asinh":
            ticks = np.concatenate([-ticks[ticks >= start], [0], ticks[ticks >= start]])
        axis.ticks = {float(tick): _plain(tick) for tick in sorted(ticks) if low <= tick <= high}


def _plain(value: float) -> str:
    """Format a tick without an exponent, unless it is tiny."""
    text = f"{value:.0e}" if 0 < abs(value) < 1e-5 else f"{value:,.6f}".rstrip("0").rstrip(".")
    return text.replace("-", "−")


def _key(marks: list[Mark]) -> list[tuple[Look, str]]:
    """Return the legend entries for the intervals, levels and saturated points that some marks have."""
    has = {
        (BAND, "95% interval"): any(
            mark.data[end].notna().any() for mark in marks for end in ("y_low", "x_low") if end in mark.data
        ),
        (CHANCE, "chance"): any(mark.role == "chance" for mark in marks),
        (CEILING, "ceiling"): any(mark.role == "ceiling" for mark in marks),
        (replace(CHANCE, marker="o", dash="none", is_hollow=True), "saturated"): any(
            mark.look.is_hollow and mark.label for mark in marks
        ),
    }
    return [entry for entry, is_present in has.items() if is_present]


def _axis(cell: Cell) -> Axis:
    """Return the axis that holds a cell's values."""
    return cell.x if cell.values_on == "x" else cell.y


def _positions(axis: Axis, values: np.ndarray | pd.Series) -> np.ndarray:
    """Return where values lie along an axis."""
    values = np.asarray(values, dtype=float)
    if axis.scale == "log":
        return np.log10(np.where(values > 0, values, np.nan))
    return np.arcsinh(values / ASINH_WIDTH) if axis.scale == "asinh" else values


def _union(spans: list[_Span]) -> _Span:
    """Return the shortest span that covers the given ones."""
    return min(low for low, _ in spans), max(high for _, high in spans)


def _length(span: _Span) -> float:
    """Return the distance between a span's ends."""
    return span[1] - span[0]
