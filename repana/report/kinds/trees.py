"""Sentences with the arcs of their gold tree above the words, and those of a predicted tree below."""

import json
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
import pandas as pd

from repana.report.scenes.looks import look
from repana.report.scenes.marks import PAGE_WIDTH, Axis, Cell, Look, Mark, Scene
from repana.results.charts import ModelStack, Plot

Arc = tuple[int, int]
_GOLD = Look(width=0.9), "gold"
_RIGHT = Look(look(0).colour, width=0.9), "predicted, and in the gold tree"
_WRONG = Look(look(1).colour, dash="dashed", width=0.9), "predicted, and not in it"
_MAX_PANELS = 6
_MAX_LETTERS = 14
_FONT_SIZE, _LETTER_WIDTH, _GAP = 7.5, 4.6, 8  # points
_CLEARANCE = 0.2  # between the words and the arcs, of which the longest is 1 high


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "trees". With many models, each shows fewer sentences."""
    cells = []
    for series, words in list(_sentences(plot))[: max(1, _MAX_PANELS // len(plot.samples)) * len(plot.samples)]:
        found, count = _arcs_found(words)
        title = f"{plot.names[series]}, {_place(words)}: {found} of {count} gold arcs"
        x, y = Axis(limits=(0, 1), ticks={}), Axis(limits=(-1.05 - _CLEARANCE, 1.05 + _CLEARANCE), ticks={})
        cells.append(Cell(title, x, y, list(_marks(words)), model=plot.names[series], border="none"))
    return Scene(cells, height=1.3, columns=1, width=PAGE_WIDTH, min_cell_width=5)


def describe(plot: Plot) -> list[str]:
    """Count the gold arcs that each model's predicted trees have."""
    (panel,) = plot.chart.panels
    clauses = []
    for series, rows in plot.curves(panel):
        found, count = np.sum([_arcs_found(words) for _, words in rows.groupby("sentence")], axis=0)
        clauses.append(
            f"{panel.title}, {plot.names[series]}: {_place(rows)} recovers {found} of the {count} gold arcs of "
            f"{rows['sentence'].nunique()} short sentence{'s' if rows['sentence'].nunique() > 1 else ''}"
        )
    return clauses


def _sentences(plot: Plot) -> Iterator[tuple[ModelStack, pd.DataFrame]]:
    """Yield the rows of every model's first sentence, then those of every model's second, and so on."""
    (panel,) = plot.chart.panels
    by_model = [
        [(series, words) for _, words in rows.groupby("sentence", sort=False)] for series, rows in plot.curves(panel)
    ]
    return (sentence for turn in zip_longest(*by_model) for sentence in turn if sentence)


def _marks(words: pd.DataFrame) -> Iterator[Mark]:
    """Yield a sentence's words and arcs. Each word gets room for its length, and shrinks only if the page is full."""
    forms = [text if len(text) <= _MAX_LETTERS else f"{text[: _MAX_LETTERS - 1]}…" for text in words["word"].map(str)]
    widths = _GAP + _LETTER_WIDTH * np.array([len(form) for form in forms])
    spare = 72 * (PAGE_WIDTH - 0.15) - widths.sum()
    size = _FONT_SIZE * min(1, 1 + spare / widths.sum())
    widths += max(0, spare) / len(widths)
    centres = dict(zip(words["word_index"].astype(int), (widths.cumsum() - widths / 2) / widths.sum(), strict=True))
    yield Mark("text", pd.DataFrame({"x": centres.values(), "y": 0, "text": forms}), Look("#000000", size=size))
    gold, predicted = _arcs(words, "gold_arcs"), _arcs(words, "predicted_arcs")
    longest, angles = max(centres[b] - centres[a] for a, b in gold | predicted), np.linspace(0, np.pi, 40)
    for arcs, side in ((gold, 1), (predicted, -1)):
        for arc in sorted(arcs):
            left, span = centres[arc[0]], centres[arc[1]] - centres[arc[0]]
            heights = side * (_CLEARANCE + (span / longest) ** 0.7 * np.sin(angles))
            path = pd.DataFrame({"x": left + span * (1 - np.cos(angles)) / 2, "y": heights})
            yield Mark("line", path, *(_GOLD if side > 0 else _RIGHT if arc in gold else _WRONG))


def _arcs(words: pd.DataFrame, column: str) -> set[Arc]:
    """Return the arcs in a column, whose cells list the later words that a word is joined to."""
    cells = zip(words["word_index"], words[column], strict=True)
    return {(int(start), end) for start, ends in cells for end in json.loads(ends)}


def _arcs_found(words: pd.DataFrame) -> tuple[int, int]:
    """Return how many of a sentence's gold arcs are predicted, and how many it has."""
    gold = _arcs(words, "gold_arcs")
    return len(gold & _arcs(words, "predicted_arcs")), len(gold)


def _place(rows: pd.DataFrame) -> str:
    """Name the layer that the trees were predicted from."""
    return "the output" if rows["site"].iloc[0] == "final" else f"layer {rows['layer'].iloc[0]}"
