"""Read pairs of sentences: translations, and pairs with a similarity score."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest

from repana._utils.errors import RepanaError, option
from repana.corpus.readers.columns import numbered
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Sentence

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_SCORE = re.compile(r"\d+\.?\d*|\.\d+")


def read_pairs(file: TextFile) -> Iterator[Sentence]:
    """Read lines of `source<TAB>target` without a header. Further columns are kept as fields."""
    is_quoted = _was_saved_with_quotes(file)
    for number, line in file.lines():
        if line.strip():
            if "\t" not in line:
                hint = f"Add it, or pass {option('format', 'lines')}."
                raise file.fault(number, "no tab between source and target.", hint)
            cells = [cell.strip() for cell in line.split("\t")]
            source, target, *others = map(unquote, cells) if is_quoted else cells
            fields = {numbered(column): cell for column, cell in enumerate(others, start=3) if cell}
            yield Sentence(source, target=target, fields=fields, row=number - 1)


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
