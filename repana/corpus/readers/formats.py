"""The file formats, and how to tell them apart."""

import re
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path

from repana._utils.errors import RepanaError, option
from repana.corpus.readers import ccg, parallel, prose, senses, tagged, treebank
from repana.corpus.readers.columns import SMILES, Columns, find, holds_sentences
from repana.corpus.readers.tables import binary_files, delimited, json_files
from repana.corpus.readers.textfile import TextFile, bytes_of
from repana.corpus.sentence import Entry, Reader

TextFormat = Callable[[TextFile, Columns], Reader]


def _by_row(read: Callable[[TextFile, Set[int] | None], Iterator[Entry]], description: str) -> TextFormat:
    """Declare a format without named columns, whose reader can skip the rows that are not wanted."""
    return lambda file, _: Reader(lambda wanted: read(replace(file, shows_progress=True), wanted), description)


def _whole(read: Callable[[TextFile], Iterator[Entry]], description: str) -> TextFormat:
    """Declare a format without named columns, whose reader always reads the whole file."""
    return _by_row(lambda file, _: read(file), description)


TEXT_FORMATS: dict[str, TextFormat] = {
    "lines": _by_row(prose.read_lines, "plain text with a sentence on each line."),
    "paragraphs": _by_row(prose.read_paragraphs, "paragraphs of plain text, which were split into sentences."),
    "wikitext": _by_row(prose.read_wikitext, "WikiText, which was split into sentences."),
    "conllu": _by_row(treebank.read_conllu, "CoNLL-U."),
    "conll": tagged.read_conll,
    "tagged": tagged.read_tagged,
    "pmb": _whole(ccg.read_pmb, "the columns of the Parallel Meaning Bank."),
    "auto": _whole(ccg.read_auto, "CCGbank derivations."),
    "stagged": _whole(ccg.read_stagged, "words with supertags."),
    "parallel": parallel.read_pairs,
    "semcor": _whole(senses.read_semcor, "a SemCor document."),
    "sts": _whole(parallel.read_scored_pairs, "scored pairs of sentences."),
    "csv": delimited.read_csv,
    "jsonl": json_files.read_jsonl,
    "json": json_files.read_json,
}
BINARY_FORMATS: dict[str, Callable[[Path, Columns], Reader]] = {
    "parquet": binary_files.read_parquet,
    "xlsx": binary_files.read_xlsx,
}
FORMATS = (*TEXT_FORMATS, *BINARY_FORMATS)
TABLE_FORMATS = ("csv", "jsonl", "json", *BINARY_FORMATS)

_BY_SUFFIX = {
    ".conllu": "conllu",
    ".conllulex": "conllu",
    ".auto": "auto",
    ".stagged": "stagged",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".smi": "lines",
}
_CONLL_SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
_BY_LINE = {
    "conllu": re.compile(
        # A number in the ninth of more than ten columns is the head of CoNLL-2009, whose columns are in another order.
        r"\d[\d.-]*(?:\t[^\t]+){5}\t(?:[\d.]+|_|-1)\t[^\t]+(?!\t\d+\t[^\t]+\t\S)(?:\t[^\t]+){2}"
        r"|\d[\d.-]*(?: +\S+){5} +(?:\d+|_)(?: +\S+){3} *$"
    ),
    "pmb": re.compile(r"(?:[^\t]+\t){6}\[[^\t]*\]\s*$"),
    "auto": re.compile(r"ID=|\(<[TL] "),
    "stagged": re.compile(r"\s*(?:\S+\|[^\s|]+\|[^\s|]+(?:\s+|$)){2}"),
    "semcor": re.compile(r"<(?:wf|punc)[ >]"),
    "jsonl": re.compile(r'\s*\{\s*"'),
}
_IDENTIFIER = re.compile(r"[\w.:/-]*\d[\w.:/-]*\d[\w.:/-]*|[A-Za-z]+[_-]?\d", re.ASCII)
_JSON_ARRAY = re.compile(r'\s*\[\s*\{\s*"[^"]*"\s*:')


def open_text(file: TextFile, format: str, columns: Columns) -> Reader:
    """Return the reader of a text file in the given format."""
    if (columns.text or columns.target) and format not in (*TABLE_FORMATS, "conll"):
        raise RepanaError(
            f"{file.path}: read as {format}, which has no named columns.",
            hint=f"Drop {option('text_column')} and {option('target')}.",
        )
    return TEXT_FORMATS[format](file, columns)


def detect_binary(path: Path) -> str | None:
    """Return the format of a Parquet file or an Excel workbook, or None for any other file."""
    with bytes_of(path) as stream:
        magic = stream.read(5)
    if magic == b"PAR1\x15":
        return "parquet"
    is_workbook = magic.startswith(b"PK\x03\x04") and path.name.lower().removesuffix(".gz").endswith((".xlsx", ".xlsm"))
    return "xlsx" if is_workbook else None


def detect(file: TextFile, columns: Columns) -> str:
    """Return the format of a text file, from its extension or else from its first lines."""
    if file.suffix in _BY_SUFFIX:
        return _BY_SUFFIX[file.suffix]
    if file.suffix == ".json":
        return "jsonl" if json_files.is_json_lines(file, columns) else "json"
    head = file.head(tagged.HEAD_LINES)
    content = [line[:2000] for line in head if line.strip() and not line.startswith("#")]
    if _JSON_ARRAY.match("".join(content[:3])):
        return "json"
    for name, pattern in _BY_LINE.items():
        if sum(bool(pattern.match(line)) for line in content) > len(content) / 2:
            return name
    if file.suffix in _CONLL_SUFFIXES or tagged.looks_like_conll([line[:2000] for line in head]):
        return "conll"
    if columns.text or columns.target or delimited.is_misnamed_csv(file, columns):
        return "csv"
    rows = [line.split("\t") if "\t" in line.strip() else [line] for line in content]
    if file.suffix == ".tsv" or sum(len(row) > 1 for row in rows) > len(rows) / 2:
        return _detect_tabbed([[parallel.unquote(cell.strip()) for cell in row] for row in rows], columns)
    if tagged.looks_tagged(content):
        return "tagged"
    head = [line[:2000] for line in head]
    if prose.looks_like_wikitext(head):
        return "wikitext"
    return "paragraphs" if prose.looks_wrapped(head) else "lines"


def _detect_tabbed(rows: list[list[str]], columns: Columns) -> str:
    """Tell a table from parallel text, whose first two columns both hold sentences."""
    first_wide_row = next((row for row in rows[:5] if len(row) > 1), [])
    if any(columns.find_text(row) for row in rows[:5]) or find(first_wide_row, SMILES):
        return "csv"
    if all(len(row) == 1 for row in rows):
        return "lines"
    first, second = zip(*(row[:2] for row in rows if len(row) > 1), strict=True)
    return "csv" if _holds_labels(first, second) or _holds_labels(second, first) else "parallel"


def _holds_labels(cells: Sequence[str], other_cells: Sequence[str]) -> bool:
    """Return whether a column holds numbers, ids or a few classes, given the column beside it."""
    if sum(not any(map(str.isalpha, cell)) for cell in cells) > len(cells) / 2:
        return True
    if not any(" " in cell for cell in cells):
        are_ids = all(map(_IDENTIFIER.fullmatch, cells[1:] or cells))  # the first may be a header
        are_few = len(set(cells)) <= len(set(other_cells)) / 2
        return ((are_ids or are_few) and holds_sentences(other_cells)) or len(set(cells)) < len(cells) / 4
    return len(set(cells)) < len(set(other_cells)) / 10
