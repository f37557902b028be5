"""CSV: a text column, and others that are carried along."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile, islice
from typing import Any

from repana.corpus.columns import Columns
from repana.corpus.records import from_columns
from repana.corpus.sentence import Sentence
from repana.corpus.textfile import LONGEST_LINE, TextFile

_DELIMITERS = (",", ";", "\t", "|")
_TITLE_ROWS = 20  # how far down a header is looked for
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?)?")  # 007 is a name

Row = tuple[int, list[str]]


def read_csv(file: TextFile, columns: Columns) -> Iterator[Sentence]:
    delimiter, header_line, names = _header(file, columns)
    text, target = columns.resolve(names, partial(file.fault, header_line or 1))
    quoted = delimiter != "\t" or _tabs_are_quoted(file)

    def records() -> Iterator[dict[str, str]]:
        for number, cells in _rows(file, delimiter, header_line, quoted):
            if any(cells[len(names) :]) or len(cells) <= names.index(text):
                raise file.fault(
                    number, f"{len(cells)} cells under {len(names)} columns. Quote any text that holds {delimiter!r}."
                )
            yield dict(zip(names, cells + [""] * len(names), strict=False))

    # A column is numeric only if all of it is, which takes a pass of its own.
    types: dict[str, type] = {name: int for name in names if name not in (text, target)}
    for record in records():
        for name in [name for name in types if record[name]]:
            if not (number := _NUMBER.fullmatch(record[name])):
                del types[name]
            elif number[1]:
                types[name] = float
    for record in records():
        yield from_columns(
            {name: types.get(name, str)(cell) if cell else None for name, cell in record.items()}, text, target
        )


def _header(file: TextFile, columns: Columns) -> tuple[str, int, list[str]]:
    """The delimiter, the line where the header stands, and its names. Titles above it are passed over."""
    if columns.header:
        return ",", 0, list(columns.header)
    candidates = [
        (delimiter, number, [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=delimiter))])
        for number, line in islice(file.lines(), _TITLE_ROWS)
        for delimiter in (("\t",) if file.suffix == ".tsv" else _DELIMITERS)
        if line.strip(f" {''.join(_DELIMITERS)}")
    ]
    if not candidates:
        raise file.fault(1, "no header row. Start the file with one that names a column 'text'.")
    named = [candidate for candidate in candidates if columns.find_text(candidate[2])] or candidates
    delimiter, number, names = max((c for c in named if c[1] == named[0][1]), key=lambda candidate: len(candidate[2]))
    while not names[-1]:
        names.pop()
    if len(names) == 1 and not columns.find_text(names) and not re.fullmatch(r"[\w-]+", names[0]):
        raise file.fault(number, "no header row. Add one, or pass --format lines to read a sentence a line.")
    unique: list[str] = []
    for place, name in enumerate(names, start=1):
        unique.append(name if name and name not in unique else f"{name or 'column'}_{place}")
    return delimiter, number, unique


def _rows(file: TextFile, delimiter: str, after: int, quoted: bool) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines = (line + "\n" for _, line in dropwhile(lambda line: line[0] <= after, file.lines()))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True)
    start = after + 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield start, stripped
            start = after + reader.line_num + 1
    except csv.Error as error:
        raise file.fault(start, f"broken quoting ({error}). Close the quote, and double any inside it.") from None


def _tabs_are_quoted(file: TextFile) -> bool:
    """Spreadsheets quote the cells of a TSV and corpora do not: there, a quote that opens a cell is just text."""
    try:
        return not any("\t" in cell and "\n" in cell for _, cells in _rows(file, "\t", 0, True) for cell in cells)
    except ValueError:
        return False


def read_scored_pairs(file: TextFile) -> Iterator[Sentence]:
    """SemEval's STS files: a score and two sentences between tabs. Pairs that were never scored are no part of them."""
    for number, line in file.lines():
        score, *texts = (cell.strip() for cell in line.split("\t"))
        if score and (len(texts) < 2 or not re.fullmatch(r"\d+\.?\d*|\.\d+", score)):
            raise file.fault(number, "not a score and two sentences between tabs. Mend it, or choose another --format.")
        if score:
            yield Sentence(texts[0], fields={"sentence2": texts[1], "score": float(score)})
