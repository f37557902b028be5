"""Helpers shared by all figures: sizes, colours, labels and axes."""

import math
import textwrap
from collections.abc import Sequence
from functools import cache
from io import BytesIO
from typing import Any

import pandas as pd
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

COLUMN_WIDTH, PAGE_WIDTH = 3.3, 6.8  # inches, as printed
GREY = "0.35"
# Okabe and Ito's colour-blind-safe palette, then four of Tol's. Markers also distinguish the series.
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#999999",
    "#882255",
    "#999933",
    "#332288",
    "#117733",
)
_CJK_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
_MARKERS = "os^DvPX<>*"


class Sheet(Figure):
    """A figure that displays itself in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        """Return the figure as a PNG, so that Jupyter displays it."""
        picture = BytesIO()
        self.savefig(picture, format="png", dpi=130)
        return picture.getvalue()


def look(index: int) -> dict[str, Any]:
    """Return the colour and marker of series number `index`, as keywords for `Axes.plot`."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def grid(count: int, height: float = 2.1, columns: int | None = None, **shared: Any) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` panels, each `height` inches tall. Return it and the panels.

    A single column of panels is as wide as a printed column, and several are as wide as a page.
    """
    columns = columns or (2 if count == 4 else min(count, 3))
    rows = math.ceil(count / columns)
    figure = Sheet(figsize=(COLUMN_WIDTH if columns == 1 else PAGE_WIDTH, rows * height + 0.3))
    panels = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


@cache
def fonts() -> list[str]:
    """Return the font families to use: matplotlib's default, then any installed Chinese, Japanese or Korean font."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _CJK_FONTS if name in installed)]


@cache
def _drawable_characters() -> set[int]:
    """Return the code points that the available fonts can draw."""
    files = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in fonts())
    return {code for file in files for code in font_manager.get_font(file).get_charmap()}


def literal(text: str, width: int = 34) -> str:
    """Prepare arbitrary text for a label: wrap it, disable math mode, and escape characters that no font can draw."""
    drawable = _drawable_characters()
    printable = "".join(char if char.isprintable() and ord(char) in drawable else ascii(char)[1:-1] for char in text)
    return textwrap.fill(printable, width).replace("$", r"\$")


def legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Add a legend below the panels, with as many columns as fit.

    The figure grows so that the panels keep their size.
    """
    labels = [literal(label, 45) for _, label in entries]
    for columns in range(len(entries), 0, -1):
        box = figure.legend([artist for artist, _ in entries], labels, loc="outside lower center", ncols=columns)
        extent = box.get_window_extent()
        if extent.width <= 0.98 * figure.bbox.width or columns == 1:
            figure.set_figheight(figure.get_figheight() + max(0, extent.height / figure.dpi - 0.2))
            return
        box.remove()


def share_limits(panels: Sequence[Axes]) -> None:
    """Give panels with the same y label and scale the same y range, so that they can be compared."""
    for axes in panels:
        limits = [
            other.get_ylim()
            for other in panels
            if other.get_ylabel() == axes.get_ylabel() and other.get_yscale() == axes.get_yscale()
        ]
        axes.set_ylim(min(low for low, _ in limits), max(high for _, high in limits))
        if axes.get_yscale() == "log":
            _set_log_ticks(axes)


def log_axis(axes: Axes, rows: pd.DataFrame) -> None:
    """Make the y axis logarithmic and fit it to the result rows. Intervals that approach 0 are cut off."""
    axes.set_yscale("log")
    bottom = rows["low"].fillna(rows["value"]).clip(lower=rows["value"] / 4).min()
    axes.set_ylim(bottom / 1.2, 1.2 * max(axes.dataLim.ymax, rows["value"].max()))
    _set_log_ticks(axes)


def _set_log_ticks(axes: Axes) -> None:
    """Label a logarithmic y axis with plain numbers, more densely when its range is small."""
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else "all"))
    axes.yaxis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value:,.8f}".rstrip("0").rstrip(".") if value >= 1e-6 else f"{value:.0e}")
    )
    axes.yaxis.set_minor_formatter(NullFormatter())


def layer_ticks(layers: Sequence[int], max_ticks: int) -> list[int]:
    """Return up to about `max_ticks` evenly spaced layers to label."""
    if len(layers) <= max_ticks // 2:
        return sorted(layers)
    step = math.ceil((max(layers) - min(layers) + 1) / max_ticks)
    return [layer for layer in range(min(layers), max(layers) + 1) if layer % step == 0]
