"""Pack a scene for the report's script, which draws it with plotly."""

import gzip
import json
from base64 import b64encode
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from repana.report.scenes.looks import shades
from repana.report.scenes.marks import ASINH_WIDTH, Axis, Cell, Look, Mark, Scene, entries_of

_GEOMETRY = ("x", "y", "x_low", "x_high", "y_low", "y_high", "shade")
_HOVERED = ("value", "low", "high", "chance", "n")
_TEXT = ("tip", "text")
_MANY_POINTS = 1000


def packed(scene: Scene) -> str:
    """Return a scene as gzipped JSON in base64. That is a tenth of the size, and no text in it can end its tag."""
    texts: dict[str, int] = {}
    content = {
        "cells": [_cell(cell, texts) for cell in scene.cells if cell.marks],
        "texts": list(texts),
        "entries": _entries(scene.entries()),
        "key": _entries({label: look for look, label in scene.key}),
        "legendTitle": scene.legend_title,
        "frames": scene.frames,
        "height": scene.height,
        "columns": scene.columns,
        "minCellWidth": scene.min_cell_width,
        "asinhWidth": ASINH_WIDTH,
    }
    return b64encode(gzip.compress(json.dumps(content, separators=(",", ":")).encode(), 6, mtime=0)).decode()


def _cell(cell: Cell, texts: dict[str, int]) -> dict[str, Any]:
    """Return a cell as JSON. Its texts are added to `texts`, and referred to by number."""
    return vars(cell) | {
        "x": _axis(cell.x),
        "y": _axis(cell.y),
        "marks": [_mark(mark, texts) for mark in cell.marks],
        "colours": cell.colours and asdict(cell.colours) | {"shades": shades(cell.colours.palette)},
        "entries": _entries(entries_of([cell])) if cell.legend_title else [],
    }


def _axis(axis: Axis) -> dict[str, Any]:
    """Return an axis as JSON."""
    return vars(axis) | {
        "ticks": None if axis.ticks is None else [[float(at), text] for at, text in axis.ticks.items()]
    }


def _entries(entries: dict[str, Look]) -> list[dict[str, Any]]:
    """Return legend entries as JSON."""
    return [{"label": label, "look": vars(look)} for label, look in entries.items()]


def _mark(mark: Mark, texts: dict[str, int]) -> dict[str, Any]:
    """Return a mark as JSON, with only the columns that are drawn or shown on hovering."""
    data: dict[str, list[Any]] = {}
    hovered_digits = 4 if len(mark.data) < _MANY_POINTS else 3
    for name in (name for name in (*_GEOMETRY, *_HOVERED) if name in mark.data):
        is_copy = name == "shade" and "value" in mark.data and mark.data["shade"].equals(mark.data["value"])
        if not is_copy and mark.data[name].notna().any():
            data[name] = _rounded(mark.data[name], 9 if name == "n" else hovered_digits if name in _HOVERED else 6)
    for name in (name for name in _TEXT if name in mark.data):
        data[name] = [texts.setdefault(str(text), len(texts)) for text in mark.data[name]]
    return {"kind": mark.kind, "look": vars(mark.look), "label": mark.label, "role": mark.role, "data": data}


def _rounded(values: pd.Series, digits: int) -> list[float | None]:
    """Round to significant digits. JSON has no NaN, so a missing value is None."""
    numbers = values.to_numpy(float, na_value=np.nan)
    return [
        float(f"{value:.{digits}g}") if known else None
        for value, known in zip(numbers, np.isfinite(numbers), strict=True)
    ]
