"""The description of a figure: a grid of cells, each with two axes and a list of marks."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

COLUMN_WIDTH, PAGE_WIDTH = 3.3, 6.8  # inches, as printed
GREY = "#595959"
ASINH_WIDTH = 0.05
"""An "asinh" axis is linear up to about this value, and logarithmic beyond it."""


@dataclass(frozen=True)
class Look:
    """The style of a mark. `marker` is a matplotlib code, and sizes are in points."""

    colour: str = GREY
    marker: str = ""
    dash: Literal["solid", "dashed", "dotted", "dashdot", "none"] = "solid"
    width: float = 1.2
    size: float = 3.2
    is_hollow: bool = False


@dataclass(frozen=True, eq=False)
class Mark:
    """One element of a cell. Each row of `data` is a point, at `x` and `y`.

    | `kind` | Draws | Further columns |
    |---|---|---|
    | line | Points, joined unless the dash is "none" | `y_low`, `y_high`, `x_low`, `x_high`: a band, or bars |
    | scatter | Many small points | `shade`, if the colour follows the cell's scale |
    | heatmap | Squares, of which (0, 0) covers the unit square | `shade` |
    | density | A ridge of the distribution of `x`, for each value of `y` | |
    | text | Words | `text` |

    Hovering over a point shows its `tip`, and the result columns `value`, `low`, `high`, `chance` and `n`.
    """

    kind: Literal["line", "scatter", "heatmap", "density", "text"]
    data: pd.DataFrame
    look: Look = Look()
    label: str = ""
    """The legend entry that switches it on and off."""
    role: Literal["data", "chance", "ceiling", "extra"] = "data"
    """Only data get a legend entry of their own. A chance level or a ceiling is drawn only if it is near the data."""


@dataclass
class Axis:
    """An axis. Where `limits` or `ticks` are None, the renderer chooses them."""

    label: str = ""
    scale: Literal["linear", "log", "asinh"] = "linear"
    limits: tuple[float, float] | None = None
    ticks: dict[float, str] | None = None


@dataclass(frozen=True)
class ColourScale:
    """A map from `shade` to the colours of a seaborn palette."""

    label: str
    low: float
    high: float
    palette: str = "viridis"
    ticks: tuple[tuple[float, str], ...] = ()


@dataclass
class Cell:
    """One panel of a figure. A cell without marks leaves a gap in the grid."""

    title: str = ""
    x: Axis = field(default_factory=Axis)
    y: Axis = field(default_factory=Axis)
    marks: list[Mark] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Text for the margin, such as a chance level that is off the axis."""
    colours: ColourScale | None = None
    values_on: Literal["x", "y", ""] = ""
    """The axis that is fitted to the data, and that chance levels refer to."""
    compared: str = ""
    """Cells with the same value here always share the limits of that axis."""
    prints_chance: bool = False
    """Whether the chance level goes in the margin even if it is near."""
    model: str = ""
    """The legend entry that hides the whole cell."""
    legend_title: str = ""
    """If set, the cell has a legend of its own."""
    frame: int = 0
    """The position of the report's slider at which the cell is visible."""
    border: Literal["axes", "box", "none"] = "axes"


@dataclass
class Scene:
    """A whole figure."""

    cells: list[Cell]
    height: float = 2.1
    """The height of one row of cells, in inches."""
    columns: int | None = None
    width: float | None = None
    """In inches. By default, one column of cells is as wide as a printed column, and several are as wide as a page."""
    min_cell_width: float = 1.6
    """If the figure is too narrow for this, it gets fewer columns."""
    key: list[tuple[Look, str]] = field(default_factory=list)
    """Legend entries that explain a style, and switch nothing."""
    names_in_legend: bool = True
    """False where the axis already names each mark."""
    frames: tuple[str, ...] = ()
    """The names of the slider's positions. In print, all frames are shown."""
    legend_title: str = ""

    def entries(self) -> dict[str, Look]:
        """Return the label and style of each entry of the figure's legend."""
        return entries_of([cell for cell in self.cells if not cell.legend_title])


def entries_of(cells: list[Cell]) -> dict[str, Look]:
    """Return the label and style of each labelled mark of data, in order of appearance."""
    entries: dict[str, Look] = {}
    for mark in (mark for cell in cells for mark in cell.marks if mark.label and mark.role == "data"):
        entries.setdefault(mark.label, mark.look)
    return entries
