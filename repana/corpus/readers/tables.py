"""CSV: a text column, and others that are carried along."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile
from typing import Any

from repana.corpus.readers.columns import Columns
from repana.corpus.readers.header import find_header
from repana.corpus.readers.records import from_columns
from repana.corpus.readers.textfile import LONGEST_LINE, TextFile
from repana.corpus.sentence import Sentence

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?)?")  # 007 is a name

Row = tuple[int, list[str]]


def read_csv(file: TextFile, columns: Columns) -> Iterator[Sentence]:
    delimiter, header_line, names, _ = find_header(file, columns)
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
