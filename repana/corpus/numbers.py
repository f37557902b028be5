"""Recognize columns of numbers that were saved as text."""

from collections.abc import Iterable

import pandas as pd

DECIMAL_MARKS = (".", ",")
MISSING_NUMBER_MARKERS = frozenset(
    {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "nan", "<na>", "null", "none", "missing", "unknown"}
    | {"#n/a", "#div/0!", "#value!", "#num!"}
)
_GROUP_SEPARATORS = " \xa0\u2009\u202f'’"
_UNITS = "[$€£¥₹%][ \xa0]?|[ \xa0][$€£¥₹%]"
_FULL_WIDTH = "[０-９．，＋－％]+"  # as East Asian keyboards type them
_IDENTIFIER = r"[-+]?0\d.*|\d{16,}"  # 007 is a name, and a float would round a long id


def is_missing_number(text: str) -> bool:
    """Return whether a cell of a numeric column marks a missing value, such as `NA`."""
    return text.strip().casefold() in MISSING_NUMBER_MARKERS


def parse_numbers(texts: Iterable[str], decimal_mark: str) -> pd.Series:
    """Convert texts to floats, with NaN for each text that is not a number.

    Thousands separators, currency signs, percentages and negative amounts in parentheses are understood.

    >>> parse_numbers(["1,234.5", "1e-3", "$4", "50%", "(2)", "007", "high"], ".").tolist()
    [1234.5, 0.001, 4.0, 0.5, -2.0, nan, nan]
    >>> parse_numbers(["1.234,5", "0,5", "0.5", "１，５"], ",").tolist()
    [1234.5, 0.5, nan, 1.5]
    """
    cells = pd.Series(list(texts), dtype="string[pyarrow]").str.strip()
    if (is_full_width := cells.str.fullmatch(_FULL_WIDTH)).any():
        cells = cells.mask(is_full_width, cells.str.normalize("NFKC"))
    divisor = cells.str.endswith("%").astype(float) * 99 + 1
    cells = (
        cells.str.replace(_UNITS, "", regex=True).str.replace("−", "-").str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    )
    other_mark = "," if decimal_mark == "." else "."
    separator = f"[{other_mark}{_GROUP_SEPARATORS}]"
    is_grouped = cells.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(?:{separator}\d{{3}})+(?:[{decimal_mark}]\d*)?")
    cells = cells.mask(is_grouped, cells.str.replace(separator, "", regex=True))
    is_text = cells.str.contains(other_mark, regex=False) | cells.str.fullmatch(f"(?:{_IDENTIFIER})")
    cells = cells.mask(is_text, "").str.replace(decimal_mark, ".")
    return pd.to_numeric(cells.astype(object), errors="coerce").astype(float) / divisor
