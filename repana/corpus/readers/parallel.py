"""Sentences with their translations."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest

from repana._utils.errors import RepanaError
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Sentence

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


def read_pairs(file: TextFile) -> Iterator[Sentence]:
    """`source<TAB>target`, with no header. Further columns are kept."""
    quoted = _saved_with_quotes(file)
    for number, line in file.lines():
        if line.strip():
            if "\t" not in line:
                raise file.fault(number, "no tab between source and target. Add it, or pass --format lines.")
            cells = [cell.strip() for cell in line.split("\t")]
            if quoted:
                cells = [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]
            source, target, *others = cells
            yield Sentence(
                source, target=target, fields={f"column_{n}": cell for n, cell in enumerate(others, 3) if cell}
            )


def _saved_with_quotes(file: TextFile) -> bool:
    """A spreadsheet quotes every cell, or those with a quote inside, which it doubles. In a corpus, quotes are text."""
    cells = [cell for line in file.head(1000) if line.strip() for cell in line.split("\t")]
    marked = [cell for cell in cells if '"' in cell]
    return all(map(_QUOTED.fullmatch, marked)) and (marked == cells or any('""' in cell for cell in marked))


def read_aligned(file: TextFile) -> Iterator[Sentence]:
    """One side of two aligned files. Blank lines count, or the sides would slip; those at the end do not."""
    blanks = 0
    for _, line in file.lines():
        if line.strip():
            yield from [Sentence("")] * blanks
            yield Sentence(line.strip())
        blanks = 0 if line.strip() else blanks + 1


def pair_up(sources: Iterable[Sentence], targets: Iterable[Sentence], names: tuple[str, str]) -> Iterator[Sentence]:
    pairs = zip_longest(sources, targets)
    for count, (source, target) in enumerate(pairs):
        if source is None or target is None:
            more = count + 1 + sum(1 for _ in pairs)
            sizes = (count, more) if source is None else (more, count)
            raise RepanaError(
                f"{names[0]} has {sizes[0]:,} sentences and {names[1]} has {sizes[1]:,}. Align them one to one."
            )
        yield replace(source, target=target.text)
