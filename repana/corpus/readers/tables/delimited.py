"""Read CSV and TSV files."""

import csv
import io
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, chain, compress, islice
from typing import Any

from repana._utils.errors import RepanaError, option
from repana.corpus.readers.columns import Columns
from repana.corpus.readers.tables.grid import Cells, Grid, read_grid
from repana.corpus.readers.tables.header import (
    DELIMITERS,
    PLAIN_NAME,
    TITLE_ROWS,
    Row,
    named_header,
    sniff_delimiter,
    split_line,
    unnamed_header,
    without_titles,
)
from repana.corpus.readers.textfile import LONGEST_LINE, Line, TextFile
from repana.corpus.sentence import Reader

_MIN_ROWS = 100
_BLANK = "".join(DELIMITERS) + ' "'


def read_csv(file: TextFile, columns: Columns) -> Reader:
    """Read a table whose cells are separated by commas, semicolons, tabs or bars."""
    header: Row | None
    if columns.header:
        header, delimiter, first_line, is_doubtful = Row(0, list(columns.header)), ",", 1, False
    else:
        header, delimiter, first_line, is_doubtful = _find_layout(file, columns)
    chunks = _chunks(replace(file, shows_progress=True), delimiter, first_line, _uses_quotes(file, delimiter))
    description = f"a table separated by {DELIMITERS[delimiter]}"
    # Text seldom holds a tab, so a longer row has more columns. With commas, it is more likely a lack of quotes.
    width = _most_tabs(file) + 1 if header is None and delimiter == "\t" else 0
    reader = read_grid(Grid(chunks, header, file.fault, description, delimiter, width), columns)
    if not is_doubtful:
        return reader
    place = f"line {header.line} was read as the header" if header else f"the table was read from line {first_line}"
    return replace(reader, notes=(f"{file.path}: {place}. If that is wrong, pass {option('text_column')}.",))


def _find_layout(file: TextFile, columns: Columns) -> tuple[Row | None, str, int, bool]:
    """Return the header, the delimiter, the first line of data, and whether the user should check them."""
    lines = [(number, line) for number, line in islice(file.lines(), TITLE_ROWS) if line.strip(_BLANK)]
    if not lines:
        raise file.fault(1, "no header row.", "Start the file with one that names a column 'text'.")
    header: Row | None
    allowed = ["\t"] if file.suffix == ".tsv" and not is_misnamed_csv(file, columns) else list(DELIMITERS)
    if named := named_header([row for line in lines for row in _as_header(line, allowed, columns)], columns):
        header, has_rival = named
        return header, header.delimiter, header.line + 1, has_rival or header.line > lines[0][0]

    texts = [line for _, line in lines]
    if PLAIN_NAME.fullmatch(texts[0].strip(_BLANK)) and not texts[0].startswith(tuple(DELIMITERS)):
        header = split_line(*lines[0], sniff_delimiter(texts[:1], allowed))
        return header, header.delimiter, header.line + 1, False
    is_tabbed = sum("\t" in line for line in texts) > len(texts) / 2
    delimiter = "\t" if is_tabbed else sniff_delimiter(texts[len(texts) // 4 :], allowed)  # below any title
    rows = _top_rows(file, delimiter)
    header, first = unnamed_header(rows, columns), without_titles(rows)[0]
    is_ragged = delimiter != "\t" and len({len(row.cells) for row in without_titles(rows)}) > 1
    if header is None and (is_ragged or first.width == 1):
        hint = f"Add one, or pass {option('format', 'lines')} to read each line as a sentence."
        raise file.fault(lines[0][0], "no header row.", hint)
    return header, delimiter, first.line + bool(header), first.line > lines[0][0]


def is_misnamed_csv(file: TextFile, columns: Columns) -> bool:
    """Return whether a .tsv file has a header with commas or semicolons, as pandas writes it without `sep`."""
    if file.suffix != ".tsv":
        return False
    first = "".join(file.head(1))
    cells = first.replace(";", ",").split(",")
    return "\t" not in first and len(cells) > 1 and bool(columns.find_text(cells))


def _most_tabs(file: TextFile) -> int:
    """Return the largest number of tabs between the cells of any line."""
    return max(line.rstrip().count("\t") for _, line in file.lines())


def _as_header(line: Line, allowed: list[str], columns: Columns) -> list[Row]:
    """Return the line split into cells if one of them can name the text column, and otherwise nothing."""
    fitting = [delimiter for delimiter in allowed if columns.rank(split_line(*line, delimiter).cells) < math.inf]
    return [split_line(*line, sniff_delimiter([line[1]], fitting))] if fitting else []


def _top_rows(file: TextFile, delimiter: str) -> list[Row]:
    """Return the first rows that have a filled cell."""
    chunks = _chunks(file, delimiter, 1, _uses_quotes(file, delimiter))
    rows = (Row(line, list(map(str.strip, cells))) for chunk in chunks for line, cells in zip(*chunk, strict=True))
    return list(islice((row for row in rows if row.width), TITLE_ROWS))


def _chunks(file: TextFile, delimiter: str, first_line: int, uses_quotes: bool) -> Iterator[Cells]:
    """Yield the rows from `first_line` on, about one chunk of the file at a time. Blank lines are not rows."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    chunk_end = 0

    def line_runs() -> Iterator[io.StringIO]:
        nonlocal chunk_end
        for number, chunk in file.chunks():
            chunk_end = number + chunk.count("\n")
            yield io.StringIO(chunk)

    lines = islice(chain.from_iterable(line_runs()), first_line - 1, None)
    quoting: Any = csv.QUOTE_MINIMAL if uses_quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True)
    while True:
        start, rows, end = first_line + reader.line_num, list[list[str]](), 0
        try:
            while len(rows) < _MIN_ROWS or first_line + reader.line_num < end:
                count = len(rows)
                rows.extend(islice(reader, _MIN_ROWS))
                end = end or chunk_end
                if len(rows) == count:
                    break
        except csv.Error as error:
            line = start + sum(map(_count_lines, rows))
            raise file.fault(line, f"broken quoting ({error}).", "Close the quote, and double any inside it.") from None
        if not rows:
            return
        yield compress(accumulate(map(_count_lines, rows), initial=start), rows), list(filter(None, rows))


def _count_lines(cells: list[str]) -> int:
    """Return how many lines of its file a row takes."""
    return 1 + "".join(cells).count("\n")


def _uses_quotes(file: TextFile, delimiter: str) -> bool:
    """Return whether quotes enclose cells. Spreadsheets quote the cells of a TSV; in most corpora a quote is text."""
    if delimiter != "\t" or not any('"' in chunk for _, chunk in file.chunks()):
        return True
    try:
        chunks = ("\0".join(chain.from_iterable(rows)) for _, rows in _chunks(file, "\t", 1, True))
        return not any("\n" in cell and "\t" in cell for text in chunks if "\n" in text for cell in text.split("\0"))
    except RepanaError:
        return False
