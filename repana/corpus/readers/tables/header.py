"""Find the header row of a table, or find that it has none."""

import csv
import math
import re
from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

from repana.corpus.numbers import is_missing_number
from repana.corpus.readers.columns import Columns, numbered
from repana.corpus.words import count_words

TITLE_ROWS = 20  # how far down a header is looked for
DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
PLAIN_NAME = re.compile(r"[\w-]+")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")


class Row(NamedTuple):
    """A row near the top of a table, with its cells stripped."""

    line: int
    cells: list[str]
    delimiter: str = ""

    @property
    def width(self) -> int:
        """The number of cells up to the last one that is filled."""
        return max((number for number, cell in enumerate(self.cells, start=1) if cell), default=0)


def split_line(number: int, line: str, delimiter: str) -> Row:
    """Split one line of a delimited file into cells."""
    return Row(number, [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=delimiter))], delimiter)


def sniff_delimiter(lines: Sequence[str], allowed: Sequence[str]) -> str:
    """Return the allowed delimiter that `csv.Sniffer` finds in the lines. A single column gets the first one."""
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]  # sentences hold commas far more often than tabs or semicolons
    try:
        return sniffer.sniff("\n".join(line[:1000] for line in lines), "".join(allowed)).delimiter
    except csv.Error:
        return allowed[0]


def named_header(rows: Sequence[Row], columns: Columns) -> tuple[Row, bool] | None:
    """Return the first row that names the text column, and whether a later row might be the header instead.

    A title can name it too (`Source,Kaggle`). Such a row is skipped if a wider row has a more usual name.
    """
    named = [row for row in rows if columns.rank(row.cells) < math.inf]
    for row in named:
        later = [
            other for other in named if other.line > row.line and (other.delimiter == row.delimiter or row.width == 1)
        ]
        rivals = [other for other in later if columns.rank(other.cells) < columns.rank(row.cells)]
        if all(other.width <= row.width for other in rivals):
            return row, bool(rivals)
    return None


def unnamed_header(rows: Sequence[Row], columns: Columns) -> Row | None:
    """Return the header of a table in which no row names the text column, or None if the first row is data."""
    rows = without_titles(rows)
    first, below = rows[0], rows[1:]
    names = first.cells[: first.width]
    if len(names) == 1:
        return first if PLAIN_NAME.fullmatch(names[0]) else None
    filled = list(filter(None, names))
    if filled == [str(number) for number in range(len(filled))] and len(filled) > 1:
        return first  # pandas writes this for a DataFrame without column names
    if columns.text in names and not 0 < int(columns.text or 0) <= len(names):
        return first  # the number is a name, such as a year
    looks_like_data = False
    for index, name in enumerate(names):
        values = [row.cells[index] for row in below if index < len(row.cells) and row.cells[index]]
        if values and all(map(_NUMBER.fullmatch, values)) and not (_NUMBER.fullmatch(name) or is_missing_number(name)):
            return first  # a word above a column of numbers
        is_sentence = count_words(name) > (1 if name.endswith((".", "!")) else 2)
        looks_like_data |= bool(_NUMBER.fullmatch(name)) or name in values or is_sentence
    return None if looks_like_data else first


def without_titles(rows: Sequence[Row]) -> Sequence[Row]:
    """Drop the leading rows that have a single cell, if the table has more columns than one."""
    if mode(row.width for row in rows) == 1:
        return rows
    return rows[next(index for index, row in enumerate(rows) if row.width > 1) :]


def unique_names(cells: Sequence[str]) -> list[str]:
    """Return column names in which blank and repeated ones carry their column's number.

    >>> unique_names(["text", "", "text"])
    ['text', 'column_2', 'text_3']
    """
    names: list[str] = []
    for number, cell in enumerate(cells, start=1):
        name = cell or numbered(number)
        while name in names:
            name = f"{name}_{number}"
        names.append(name)
    return names
