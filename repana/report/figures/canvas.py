"""What all static figures share: their grid, fonts, labels and legend."""

import math
import textwrap
from collections.abc import Sequence
from functools import cache
from io import BytesIO
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repana.report.scenes import looks
from repana.report.scenes.marks import COLUMN_WIDTH, PAGE_WIDTH

_CJK_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")


class Sheet(Figure):
    """A figure that displays itself in a notebook without pyplot."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save the figure. A PDF embeds TrueType fonts, because many publishers refuse matplotlib's default ones."""
        with rc_context({"pdf.fonttype": 42}):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """Return the figure as a PNG, so that Jupyter displays it."""
        picture = BytesIO()
        self.savefig(picture, format="png", dpi=130)
        return picture.getvalue()


def look(index: int) -> dict[str, Any]:
    """Return the colour and marker of series number `index`, as keywords for `Axes.plot`."""
    return {"color": looks.look(index).colour, "marker": looks.look(index).marker}


def default_columns(count: int) -> int:
    """Return the number of columns for `count` panels."""
    return 2 if count == 4 else min(count, 3)


def default_width(columns: int) -> float:
    """Return the width of a printed column for one column of panels, and that of a page for several."""
    return COLUMN_WIDTH if columns == 1 else PAGE_WIDTH


def grid(count: int, height: float = 2.1, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` panels, each `height` inches tall. Return it and the panels."""
    columns = columns or default_columns(count)
    rows = math.ceil(count / columns)
    figure = Sheet(figsize=(default_width(columns), rows * height + 0.3))
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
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
