"""Read pairs of sentences: translations, and pairs with a similarity score."""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from itertools import zip_longest

from repana._utils.errors import RepanaError, option
from repana.corpus.batch import Batch
from repana.corpus.readers.columns import Columns, numbered
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Entry, Reader, Sentence, as_sentences

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_SCORE = re.compile(r"\d+\.?\d*|\.\d+")


def read_pairs(file: TextFile, _: Columns) -> Reader:
    """Read lines of `source<TAB>target` without a header. Further columns are kept as fields."""
    is_quoted = _was_saved_with_quotes(file)

    def entries(wanted: Set[int] | None) -> Iterator[Entry]:
        for rows, lines in replace(file, shows_progress=True).filled_lines(wanted, strip=False):
            table = [line.split("\t") for line in lines]
            if 1 in (widths := list(map(len, table))):
                hint = f"Add it, or pass {option('format', 'lines')}."
                raise file.fault(rows[widths.index(1)] + 1, "no tab between source and target.", hint)
            columns = [list(map(str.strip, cells)) for cells in zip_longest(*table, fillvalue="")]
            sources, targets, *others = [list(map(unquote, cells)) for cells in columns] if is_quoted else columns
            fields = {numbered(number): cells for number, cells in enumerate(others, start=3)}
            batch = Batch(rows, sources, targets, fields)
            yield from [batch] if all(map(all, others)) else map(_without_empty_fields, as_sentences([batch]))

    return Reader(entries, "parallel text, with a source and a target on each line.", is_table=True)


def _without_empty_fields(sentence: Sentence) -> Sentence:
    """Return a sentence without the fields whose cells are empty, which are no part of the corpus's hash."""
    return replace(sentence, fields={name: cell for name, cell in sentence.fields.items() if cell})


def unquote(cell: str) -> str:
    """Return a cell without the quotes that a spreadsheet put around it, if it has them."""
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _was_saved_with_quotes(file: TextFile) -> bool:
    """Return whether a spreadsheet quoted the cells: all of them, or those with a quote inside, which it doubles."""
    cells = [cell for line in file.head(1000) if line.strip() for cell in line.split("\t")]
    with_quotes = [cell for cell in cells if '"' in cell]
    return all(map(_QUOTED.fullmatch, with_quotes)) and (with_quotes == cells or '""' in "\t".join(with_quotes))


def read_scored_pairs(file: TextFile) -> Iterator[Sentence]:
    """Read SemEval's STS format, `score<TAB>first<TAB>second`. Pairs that were never scored are left out."""
    for number, line in file.lines():
        score, *texts = (cell.strip() for cell in line.split("\t"))
        if score and (len(texts) < 2 or not _SCORE.fullmatch(score)):
            hint = f"Fix it, or choose another {option('format')}."
            raise file.fault(number, "not a score and two sentences between tabs.", hint)
        if score:
            yield Sentence(texts[0], fields={"sentence2": texts[1], "score": float(score)}, row=number - 1)


def read_aligned(file: TextFile) -> Iterator[Sentence]:
    """Read one of two line-aligned files. Blank lines are entries, to keep the alignment, except at the end."""
    blanks = 0
    for _, line in file.lines():
        if line.strip():
            yield from [Sentence("")] * blanks
            yield Sentence(line.strip())
        blanks = 0 if line.strip() else blanks + 1


def pair_up(sources: Iterable[Sentence], targets: Iterable[Sentence], names: tuple[str, str]) -> Iterator[Sentence]:
    """Give each source sentence its target. Raise an error, with the sides' `names`, if their lengths differ."""
    pairs = zip_longest(sources, targets)
    for count, (source, target) in enumerate(pairs):
        if source is None or target is None:
            longer = count + 1 + sum(1 for _ in pairs)
            sizes = (count, longer) if source is None else (longer, count)
            raise RepanaError(
                f"{names[0]} has {sizes[0]:,} sentences and {names[1]} has {sizes[1]:,}.", hint="Align them one to one."
            )
        yield replace(source, target=target.text)
