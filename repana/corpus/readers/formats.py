"""The file formats, and how to tell them apart."""

import re
from collections.abc import Callable, Iterator

from repana.corpus.readers import ccg, parallel, prose, records, senses, tables, treebank
from repana.corpus.readers.columns import SMILES, Columns, find
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Sentence

TEXT_READERS: dict[str, Callable[[TextFile], Iterator[Sentence]]] = {
    "lines": prose.read_lines,
    "paragraphs": prose.read_paragraphs,
    "wikitext": prose.read_wikitext,
    "conllu": treebank.read_conllu,
    "pmb": ccg.read_pmb,
    "auto": ccg.read_auto,
    "stagged": ccg.read_stagged,
    "parallel": parallel.read_pairs,
    "semcor": senses.read_semcor,
    "sts": tables.read_scored_pairs,
}
TABLE_READERS: dict[str, Callable[[TextFile, Columns], Iterator[Sentence]]] = {
    "csv": tables.read_csv,
    "jsonl": records.read_jsonl,
}
FORMATS = (*TEXT_READERS, *TABLE_READERS)

_BY_SUFFIX = {
    ".conllu": "conllu",
    ".conllulex": "conllu",
    ".auto": "auto",
    ".stagged": "stagged",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".smi": "lines",
}
_BY_LINE = {
    "conllu": re.compile(r"\d[\d.-]*(?:\t[^\t]+){9}|\d[\d.-]*(?: +\S+){5} +(?:\d+|_)(?: +\S+){3} *$"),
    "pmb": re.compile(r"(?:[^\t]+\t){6}\[[^\t]*\]\s*$"),
    "auto": re.compile(r"ID=|\(<[TL] "),
    "stagged": re.compile(r"\s*(?:\S+\|[^\s|]+\|[^\s|]+(?:\s+|$)){2}"),
    "semcor": re.compile(r"<(?:wf|punc)[ >]"),
    "jsonl": re.compile(r'\s*\{\s*"'),
}


def detect(file: TextFile, columns: Columns) -> str:
    """By the file's extension where that settles it, and otherwise by most of its first lines."""
    if file.suffix in _BY_SUFFIX:
        return _BY_SUFFIX[file.suffix]
    head = [line[:2000] for line in file.head(1000)]
    content = [line for line in head if line.strip() and not line.startswith("#")]
    for name, pattern in _BY_LINE.items():
        if sum(bool(pattern.match(line)) for line in content) > len(content) / 2:
            return name
    if file.suffix == ".conll":
        raise file.fault(1, "neither CoNLL-U's 10 columns nor the PMB's 7. Convert it to CoNLL-U.")
    if columns.text or columns.target:
        return "csv"
    rows = [line.split("\t") if "\t" in line.strip() else [line] for line in content]
    if file.suffix == ".tsv" or sum(len(row) > 1 for row in rows) > len(rows) / 2:
        return _table_or_pairs(file, rows, columns)
    if prose.looks_like_wikitext(head):
        return "wikitext"
    return "paragraphs" if prose.looks_wrapped(head) else "lines"


def _table_or_pairs(file: TextFile, rows: list[list[str]], columns: Columns) -> str:
    under_a_title = next((row for row in rows[:5] if len(row) > 1), [])
    if any(columns.find_text(row) for row in rows[:5]) or find(under_a_title, SMILES):
        return "csv"
    if all(len(row) == 1 for row in rows):
        return "lines"
    for place, side in enumerate(zip(*(row[:2] for row in rows if len(row) > 1), strict=True), start=1):
        numbers = sum(not any(map(str.isalpha, cell)) for cell in side)
        labels = len(set(side)) < len(side) / 4 and not any(" " in cell for cell in side)
        if numbers > len(side) / 2 or labels:
            raise file.fault(
                1,
                f"column {place} holds labels or numbers, so this is not parallel text. "
                "Add a header row with a column 'text', or for a score and two sentences, pass --format sts.",
            )
    return "parallel"
