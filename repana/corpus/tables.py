"""CSV and JSON Lines: a text column, and others that are carried along."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import Any

from repana.corpus.sentence import Sentence
from repana.corpus.textfile import LONGEST_LINE, TextFile
from repana.corpus.words import join, tagged_sentence

_SOURCE_NAMES = ("source", "src")
_TARGET_NAMES = ("target", "tgt", "trg")
_TEXT_NAMES = ("text", "sentence", "content", *_SOURCE_NAMES, "tokens", "words")
_DELIMITERS = (",", ";", "\t", "|")
_TITLE_ROWS = 20  # how far down a header is looked for
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?)?")  # 007 is a name

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Columns:
    """Which columns hold the text and its translation. Names match in any case."""

    text: str | None = None
    target: str | None = None
    header: tuple[str, ...] = ()
    """For a file that has none."""

    def find_text(self, names: Sequence[str]) -> str | None:
        return _find(names, [self.text] if self.text else _TEXT_NAMES)

    def resolve(self, names: Sequence[str], file: TextFile, number: int) -> tuple[str, str | None]:
        text = self.find_text(names) or (names[0] if len(names) == 1 and not self.text else None)
        known = ", ".join(repr(name[:30]) for name in names[:12])
        if text is None:
            raise file.fault(number, f"no column {self.text or 'text'!r} among {known}. Name it with --text-column.")
        if not self.target:
            # Beside `text`, a column called `target` is usually a class label.
            return text, _find(names, _TARGET_NAMES) if _find([text], _SOURCE_NAMES) else None
        target = _find(names, [self.target])
        if target is None:
            raise file.fault(number, f"--target {self.target} is neither a file nor a column among {known}. Check it.")
        return text, target


def read_jsonl(file: TextFile, columns: Columns) -> Iterator[Sentence]:
    names = None
    for number, line in file.lines():
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=lambda digits: int(digits) if len(digits) <= 18 else digits)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply")
            raise file.fault(number, f"not JSON ({cause}). Put one whole object on each line.") from None
        if not isinstance(record, dict):
            raise file.fault(number, 'not a JSON object. Write each line like {"text": "A sentence."}.')
        names = names or columns.resolve(list(record), file, number)
        if isinstance(record.get(names[0]), list) and not names[1]:
            yield _from_words(record, names[0], file, number)
            continue
        for name in filter(None, names):
            if not isinstance(record.get(name, 0), str | None):
                raise file.fault(number, f"{name!r} is missing or is not a string. Mend it, or pass --text-column.")
        yield _sentence(record, *names)


def read_csv(file: TextFile, columns: Columns) -> Iterator[Sentence]:
    delimiter, header_line, names = _header(file, columns)
    text, target = columns.resolve(names, file, header_line or 1)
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
        yield _sentence(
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


def _sentence(record: Mapping[str, Any], text: str, target: str | None) -> Sentence:
    fields = {name: value for name, value in record.items() if name not in (text, target)}
    return Sentence(record[text] or "", target=(record[target] or "") if target else None, fields=fields)


def _from_words(record: Mapping[str, Any], text: str, file: TextFile, number: int) -> Sentence:
    """The text is a list of words, and each other list is a label for every word."""
    forms = record[text]
    labels = {name: value for name, value in record.items() if isinstance(value, list) and name != text}
    if not all(isinstance(form, str) and form.strip() for form in forms):
        raise file.fault(number, f"{text!r} holds something other than words. List each word as a string.")
    for name, values in labels.items():
        if len(values) != len(forms):
            raise file.fault(number, f"{len(values)} {name!r} for {len(forms)} words. Give each word one, or null.")
    tags = [{name: str(own[n]) for name, own in labels.items() if own[n] is not None} for n in range(len(forms))]
    fields = {name: value for name, value in record.items() if not isinstance(value, list)}
    return replace(tagged_sentence(*join(forms), tags), fields=fields)


def _find(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    return next((name for one in wanted for name in names if name.strip().casefold() == one.casefold()), None)
