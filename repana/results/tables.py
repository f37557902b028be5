"""The one kind of result table, and its CSV file."""

from pathlib import Path

import pandas as pd

from repana._utils.files import reading, write_text

COLUMNS = ("model", "stack", "site", "layer", "measure", "group", "value", "low", "high", "chance", "n")
_RANKING_COLUMNS = ("model", "rank", "value", "low", "high")
_TEXT = ("model", "stack", "site", "measure", "group", "other_model", "type", "upos", "ccg", "grouping", "reference")
_FORMULA = r"'*[=+\-@\t\r]"  # a spreadsheet would run a cell that starts like this


def write_table(path: Path, table: pd.DataFrame) -> None:
    first: tuple[str, ...] = COLUMNS
    if path.stem == "ranking" and "rank" in table:  # it is made to be read as it stands
        first, table = _RANKING_COLUMNS, table.sort_values("rank", kind="stable")
    write_listing(path, table.reindex(columns=list(dict.fromkeys([*first, *COLUMNS, *table]))))


def write_listing(path: Path, table: pd.DataFrame) -> None:
    """For any table that may hold text of the user's."""
    write_csv(path, table.replace(f"^({_FORMULA})", r"'\1", regex=True), digits=8)


def write_csv(path: Path, table: pd.DataFrame, digits: int = 6) -> None:
    """For any table that holds no text of the user's."""
    write_text(path, table.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n"))


def read_table(path: Path) -> pd.DataFrame:
    with reading(path):
        text = [name for name in pd.read_csv(path, nrows=0) if name in _TEXT or name.startswith("by_")]
        table = pd.read_csv(path, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=[""])
        table = table.astype({"layer": int, "n": int, **dict.fromkeys(("value", "low", "high", "chance"), float)})
        return table[[*COLUMNS, *table.columns.drop(list(COLUMNS))]].replace(f"^'({_FORMULA})", r"\1", regex=True)
