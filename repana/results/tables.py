"""The columns of a result table, and how it is written to and read from CSV."""

from io import StringIO
from pathlib import Path

import pandas as pd

from repana._utils.files import reading, write_text

COLUMNS = ("model", "stack", "site", "layer", "measure", "group", "value", "low", "high", "chance", "n")
BESIDE_SUFFIXES = {"value": "", "low": "_low", "high": "_high", "chance": "_chance"}
"""A row can hold a second measure, in columns that have that measure's name and these suffixes."""
_LEADERBOARD_COLUMNS = ("model", "rank", "value", "low", "high")
_TEXT = (
    *COLUMNS[:3],
    "measure",
    "group",
    "other_model",
    "type",
    "token",
    "removed",
    "upos",
    "ccg",
    "grouping",
    "reference",
    "top_dimensions",
)
_FORMULA = r"'*[=+\-@\t\r]"  # A spreadsheet would run a cell that starts like this.
_DIGITS = 8


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a result table, with the standard columns first."""
    write_listing(path, _arranged(table))


def write_listing(path: Path, table: pd.DataFrame) -> None:
    """Write any table that may hold the user's text. Cells that a spreadsheet would run as formulas are escaped."""
    write_text(path, listing_text(table))


def listing_text(table: pd.DataFrame) -> str:
    """Return the CSV text that `write_listing` writes."""
    return _csv_text(_escaped(table), _DIGITS)


def write_csv(path: Path, table: pd.DataFrame, digits: int = 6) -> None:
    """Write a table as CSV, rounding floats to `digits` significant digits.

    Cells that a spreadsheet would run as formulas are not escaped.
    """
    write_text(path, _csv_text(table, digits))


def read_table(path: Path) -> pd.DataFrame:
    """Read a result table, with the standard columns first and formula escapes removed."""
    with reading(path):
        text = [name for name in pd.read_csv(path, nrows=0) if name in _TEXT or name.startswith("by_")]
        table = pd.read_csv(path, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=[""])
        table = table.astype({"layer": int, "n": int, **dict.fromkeys(("value", "low", "high", "chance"), float)})
        return unescaped(table[[*COLUMNS, *table.columns.drop(list(COLUMNS))]])


def as_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table's cells as the strings that its CSV file would hold.

    Tables are merged and checksummed as strings, so that adding a model never changes another model's rows.
    """
    return _parse_cells(StringIO(listing_text(table)))


def read_cells(path: Path) -> pd.DataFrame:
    """Read a result table's cells as strings."""
    with reading(path):
        cells = _parse_cells(path)
        return cells[[*COLUMNS, *cells.columns.drop(list(COLUMNS))]]


def write_cells(path: Path, cells: pd.DataFrame) -> None:
    """Write a result table from the strings that `as_cells` or `read_cells` returned."""
    write_csv(path, _arranged(cells))


def unescaped(table: pd.DataFrame) -> pd.DataFrame:
    """Remove the quote that keeps a spreadsheet from running a cell as a formula."""
    texts = table.select_dtypes(exclude=["number", "bool"])
    quoted = [name for name in texts if any(str(text).startswith("'") for text in texts[name].unique())]
    return table.replace(dict.fromkeys(quoted, f"^'({_FORMULA})"), r"\1", regex=True) if quoted else table


def _escaped(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before cells that a spreadsheet would run as formulas."""
    return table.replace(f"^({_FORMULA})", r"'\1", regex=True)


def _arranged(table: pd.DataFrame) -> pd.DataFrame:
    """Put the standard columns first. A table with one ranked row per model is laid out as a leaderboard."""
    first: tuple[str, ...] = COLUMNS
    if "rank" in table and table["model"].is_unique:
        first = _LEADERBOARD_COLUMNS
        table = table.sort_values("rank", kind="stable", key=lambda ranks: pd.to_numeric(ranks, errors="coerce"))
    return table.reindex(columns=list(dict.fromkeys([*first, *COLUMNS, *table])))


def _csv_text(table: pd.DataFrame, digits: int) -> str:
    """Format a table as CSV, with `digits` significant digits."""
    return table.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n")


def _parse_cells(source: Path | StringIO) -> pd.DataFrame:
    """Read a CSV file with every cell as a string."""
    return pd.read_csv(source, dtype=str, keep_default_na=False).fillna("")
