"""What every kind of figure shares: size, colours, labels, numbers and axes."""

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
# Okabe and Ito's colour-blind-safe palette, then four of Tol's. Markers tell series apart without it.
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
_WIDE_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")
_MARKERS = "os^DvPX<>*"


class Sheet(Figure):
    """A figure that a notebook shows by itself, without pyplot."""

    def _repr_png_(self) -> bytes:
        picture = BytesIO()
        self.savefig(picture, format="png", dpi=130)
        return picture.getvalue()


def look(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def grid(count: int, height: float = 2.1, columns: int | None = None, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels: one column wide for a single panel, and a page wide for more."""
    columns = columns or (2 if count == 4 else min(count, 3))
    rows = math.ceil(count / columns)
    figure = Sheet(figsize=(COLUMN_WIDTH if columns == 1 else PAGE_WIDTH, rows * height + 0.3))
    panels = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


@cache
def fonts() -> list[str]:
    """matplotlib's own, and those that the machine has for other scripts."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]


@cache
def _characters() -> set[int]:
    files = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in fonts())
    return {code for file in files for code in font_manager.get_font(file).get_charmap()}


def literal(text: str, width: int = 34) -> str:
    """Users' text for a label: wrapped, never read as mathematics, and with a code for what no font can draw."""
    drawable = _characters()
    printable = "".join(one if one.isprintable() and ord(one) in drawable else ascii(one)[1:-1] for one in text)
    return textwrap.fill(printable, width).replace("$", r"\$")


def number(value: float) -> str:
    """Three digits, or as many as stand before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else "0" if abs(value) < 1e-6 else f"{value:#.3g}"


def estimate(row: pd.Series) -> str:
    """A result row's value, with its interval if it has one."""
    return number(row["value"]) + (f" ({number(row['low'])} to {number(row['high'])})" if pd.notna(row["low"]) else "")


def legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Below the panels, in as many columns as fit. The figure grows, so that the panels do not shrink."""
    labels = [literal(label, 45) for _, label in entries]
    for columns in range(len(entries), 0, -1):
        box = figure.legend([artist for artist, _ in entries], labels, loc="outside lower center", ncols=columns)
        extent = box.get_window_extent()
        if extent.width <= 0.98 * figure.bbox.width or columns == 1:
            figure.set_figheight(figure.get_figheight() + max(0, extent.height / figure.dpi - 0.2))
            return
        box.remove()


def share_limits(panels: Sequence[Axes]) -> None:
    """Panels of one quantity get one range, so that they can be compared by eye."""
    for axes in panels:
        limits = [
            other.get_ylim()
            for other in panels
            if other.get_ylabel() == axes.get_ylabel() and other.get_yscale() == axes.get_yscale()
        ]
        axes.set_ylim(min(low for low, _ in limits), max(high for _, high in limits))
        if axes.get_yscale() == "log":
            _log_ticks(axes)


def log_axis(axes: Axes, rows: pd.DataFrame) -> None:
    """A logarithmic y axis for some result rows. A band that reaches towards 0 runs off its foot."""
    axes.set_yscale("log")
    foot = rows["low"].fillna(rows["value"]).clip(lower=rows["value"] / 4).min()
    axes.set_ylim(foot / 1.2, 1.2 * max(axes.dataLim.ymax, rows["value"].max()))
    _log_ticks(axes)


def _log_ticks(axes: Axes) -> None:
    """Plain numbers, as many as the range has room for."""
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else "all"))
    axes.yaxis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value:,.8f}".rstrip("0").rstrip(".") if value >= 1e-6 else f"{value:.0e}")
    )
    axes.yaxis.set_minor_formatter(NullFormatter())


def layer_ticks(layers: Sequence[int], most: int) -> list[int]:
    """At most about `most` of the layers, evenly spaced."""
    step = math.ceil((max(layers) - min(layers) + 1) / most)
    return (
        sorted(layers)
        if len(layers) <= most // 2
        else [n for n in range(min(layers), max(layers) + 1) if n % step == 0]
    )
