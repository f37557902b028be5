"""Which line of a CSV file is its header, and what parts its cells."""

import csv
import math
import re
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from repana.corpus.readers.columns import Columns
from repana.corpus.readers.textfile import TextFile

_DELIMITERS = (",", ";", "\t", "|")
_BLANK = "".join(_DELIMITERS) + ' "'
_TITLE_ROWS = 20  # how far down a header is looked for


class Header(NamedTuple):
    delimiter: str
    line: int
    """0 if the file has none."""
    names: list[str]
    doubt: str | None = None
    """A note, if another line might have been meant."""


def find_header(file: TextFile, columns: Columns) -> Header:
    """The first line that names the text. A title may too (`Source,Kaggle`), but is narrower than a better one."""
    if columns.header:
        return Header(",", 0, list(columns.header))
    lines = _candidates(file)
    named = [one for one in lines if columns.rank(one.names) < math.inf] or lines

    def rivals(one: Header) -> list[Header]:
        alike = (other for other in named if other.delimiter == one.delimiter or len(one.names) == 1)
        later = (other for other in alike if other.line > one.line)
        return [other for other in later if columns.rank(other.names) < columns.rank(one.names)]

    best_cuts = (max(cuts, key=_fineness) for _, cuts in groupby(named, attrgetter("line")))
    header = next(one for one in best_cuts if all(len(other.names) <= len(one.names) for other in rivals(one)))
    if len(header.names) == 1 and not columns.find_text(header.names) and not re.fullmatch(r"[\w-]+", header.names[0]):
        raise file.fault(header.line, "no header row. Add one, or pass --format lines to read a sentence a line.")
    doubt = None
    if header.line > lines[0].line or rivals(header):
        doubt = f"{file.path}: line {header.line} was read as the header. If it is not, pass --text-column."
    unique: list[str] = []
    for place, name in enumerate(header.names, start=1):
        unique.append(name if name and name not in unique else f"{name or 'column'}_{place}")
    return header._replace(names=unique, doubt=doubt)


def _candidates(file: TextFile) -> list[Header]:
    """Each of the first lines that are not blank, cut at each delimiter."""
    found = []
    for number, line in islice(file.lines(), _TITLE_ROWS):
        for delimiter in ("\t",) if file.suffix == ".tsv" else _DELIMITERS:
            names = [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=delimiter))]
            while names and not names[-1]:
                names.pop()
            if names and line.strip(_BLANK):
                found.append(Header(delimiter, number, names))
    if not found:
        raise file.fault(1, "no header row. Start the file with one that names a column 'text'.")
    return found


def _fineness(header: Header) -> tuple[int, int]:
    """The most cells, and then the fewest delimiters left in them."""
    return len(header.names), -sum(map(len, header.names))
