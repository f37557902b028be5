"""The figures that compare groups of tokens: frequency bands as lines, and word classes as heatmaps."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from analyses.evolution.figures.lines import DISTANCE, Line, cells_of, ordered_looks, scene_of, select
from analyses.evolution.tables import CHANGE, DROPOUT, EXCESS, TASKS, WORD_CLASSES, Tables
from repana.report.scenes.marks import Cell, ColourScale, Mark, Scene
from repana.report.scenes.series import heat_axis
from repana.results.charts import Panel

_CHANGE = (
    Panel(CHANGE, "", f"Change ({DISTANCE})", chance_aside=True),
    Panel(EXCESS, "", "Change minus the null's"),
)
_INFLUENCE = (
    Panel("influence", "", f"Influence ({DISTANCE})", log=True, chance_aside=True),
    Panel("relative_shift", "", "Influence (relative shift)", log=True, chance_aside=True),
)
_BANDS = "Rank"
_CLASS_NAMES = {
    "NN": "noun",
    "NNP": "proper noun",
    "JJ": "adjective",
    "VB": "verb",
    "RB": "adverb",
    "PRP": "pronoun",
    "PRP$": "possessive",
    "IN": "preposition",
    "CC": "conjunction",
    "DT": "determiner",
}


def scenes(tables: Tables) -> Iterator[tuple[str, Scene]]:
    """Yield figures 4 to 6, 13 and 14."""
    change = scene_of(_band_cells(tables, "change", _CHANGE, tables.names), columns=3)
    yield "04_change_by_frequency", replace(change, legend_title=_BANDS)
    plain = _band_cells(tables, "influence", _INFLUENCE, tables.names)
    dropout = _band_cells(tables, "influence", _INFLUENCE, {arm: arm for arm in DROPOUT.values()})
    both = replace(scene_of([*plain, *dropout]), legend_title=_BANDS)  # fitted together, so that they share their axes
    yield "05_influence_by_frequency", replace(both, cells=plain, columns=3)
    yield "06_influence_token_dropout", replace(both, cells=dropout, columns=2)
    if "change_classes" not in tables.results:
        return
    change_by_class = [cell for panel in _CHANGE for cell in _class_cells(tables, "change_classes", panel)]
    yield "13_change_by_pos", Scene(change_by_class, height=2.3, columns=3)
    influence_by_class = [cell for panel in _INFLUENCE for cell in _class_cells(tables, "influence_classes", panel)]
    yield "14_influence_by_pos", Scene(influence_by_class, height=2.3, columns=3)


def _band_cells(tables: Tables, name: str, panels: Iterable[Panel], titles: Mapping[str, str]) -> list[Cell]:
    """Return a row of cells for each measure, with a cell for each model and a line for each frequency band."""
    looks, cells = dict(zip(tables.bands, ordered_looks(len(tables.bands)), strict=True)), []
    for panel in panels:
        for model in (model for model in (*TASKS, *DROPOUT.values()) if model in titles):
            lines = [
                Line(select(tables, name, model, panel.measure, band), look, band.removeprefix("ranks "))
                for band, look in looks.items()
            ]
            cells += [replace(cell, title=titles[model], compared=panel.measure) for cell in cells_of(panel, lines)]
    return cells


def _class_cells(tables: Tables, name: str, panel: Panel) -> Iterator[Cell]:
    """Yield a heatmap of word class by layer for each model. They share one colour scale."""
    table = tables.results[name]
    rows = table[(table["measure"] == panel.measure) & table["group"].isin(WORD_CLASSES)]
    if rows.empty:
        return
    means = rows.groupby(["model", "group", "layer"], as_index=False)[["value"]].mean()
    means["shade"], colours = _shades(means["value"], panel)
    classes = [one for one in reversed(WORD_CLASSES) if one in set(means["group"])]
    names = heat_axis("", [_CLASS_NAMES.get(one, one) for one in classes], len(classes))
    for task in TASKS:
        if len(own := means[means["model"] == task]):
            layers = range(own["layer"].min(), own["layer"].max() + 1)
            squares = own.assign(x=own["layer"] - layers[0], y=own["group"].map(classes.index))
            y = names if task == TASKS[0] else replace(names, ticks={})
            yield Cell(tables.names[task], heat_axis("Layer", layers, 6), y, [Mark("heatmap", squares)], [], colours)


def _shades(values: pd.Series, panel: Panel) -> tuple[pd.Series, ColourScale]:
    """Return the shade of each value, and the scale: logarithmic if the panel is, and centred on 0 for an excess."""
    if panel.measure == EXCESS:
        return values, ColourScale(panel.axis, -values.abs().max(), values.abs().max(), "vlag")
    if not panel.log:
        return values, ColourScale(panel.axis, values.min(), values.max())
    # A final full stop has almost no influence in a causal model, and would stretch the scale.
    shades = pd.Series(np.log10(values.clip(lower=max(values.quantile(0.05), 1e-9))), values.index)
    low, high = shades.min(), shades.max()
    candidates = (digit * 10.0**power for power in range(-9, 1) for digit in (1, 3))
    ticks = tuple((np.log10(tick), f"{tick:.9f}".rstrip("0")) for tick in candidates if low <= np.log10(tick) <= high)
    return shades, ColourScale(panel.axis, low, high, ticks=ticks)
