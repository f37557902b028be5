"""Join the sentences of each document into running text, and take windows out of it.

A window is given by its span in the *joined text*: all sentences in corpus order, each followed by one space.
"""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from repana._utils.errors import RepanaError, option
from repana.corpus.readers.columns import SECOND_NAMES, find
from repana.corpus.sentence import Corpus, Sentence

MARGIN = 100
"""Characters on each side of a window that are tokenized with it, so that a cut word keeps its usual tokens."""
_DOCUMENT_COLUMNS = ("document", "document_id", "doc", "doc_id")


class Placed(NamedTuple):
    """A sentence, with the offset of its first character in the joined text and the number of its document."""

    sentence: Sentence
    start: int
    document: int

    @property
    def end(self) -> int:
        """The offset after the space that follows the sentence."""
        return self.start + len(self.sentence.text) + 1


def document_column(names: Iterable[str]) -> str | None:
    """Return the column that names each example's document, if there is one."""
    return find(list(names), _DOCUMENT_COLUMNS)


def for_running_text(corpus: Corpus) -> Corpus:
    """Return the corpus with the columns that its windows will have. Raise an error if it cannot be joined."""
    if corpus.chat or corpus.domain != "text":
        raise RepanaError(
            f"{option('context')}: joins sentences, and {corpus.name} holds "
            f"{'conversations' if corpus.chat else corpus.domain}.",
            hint=f"Remove it. {option('max_length')} limits the length of an input.",
        )
    notes, fields = list(corpus.notes), dict(corpus.fields)
    if second := find(list(fields), SECOND_NAMES):
        del fields[second]
    if corpus.parallel or second:
        notes.append(f"The {'translations' if corpus.parallel else 'second sentences'} are not used in running text.")
    if not document_column(fields):
        fields[_DOCUMENT_COLUMNS[0]] = int
        if corpus.is_table:
            notes.append("Each row of the table is one document. To join rows, add a column named document.")
    return replace(corpus, parallel=False, fields=fields, notes=tuple(notes))


def placed_sentences(corpus: Corpus) -> Iterator[Placed]:
    """Yield every sentence with its place. A document ends where its file, or a table's column, says so."""
    column = document_column(corpus.fields)
    start, document, previous = 0, 0, None
    for sentence in corpus.read():
        name = sentence.fields.get(column) if column else None
        is_new = sentence.starts_document or name != previous or (corpus.is_table and name is None)
        document += start > 0 and is_new
        placed = Placed(sentence, start, document)
        yield placed
        start, previous = placed.end, name


def documents_hash(corpus: Corpus) -> str:
    """Return a hash of where the corpus's documents start."""
    starts = [next(own).start for _, own in groupby(placed_sentences(corpus), lambda placed: placed.document)]
    return hashlib.sha256(repr(starts).encode()).hexdigest()


def windows_at(corpus: Corpus, spans: Sequence[tuple[int, int]]) -> Iterator[Sentence]:
    """Yield the window at each span of the joined text. The spans ascend, and each lies within one document."""
    sentences, nearby = placed_sentences(corpus), deque[Placed]()
    for start, end in spans:
        while (not nearby or nearby[-1].end < end + MARGIN) and (placed := next(sentences, None)):
            if placed.end > start - MARGIN:
                nearby.append(placed)
        while nearby[0].end <= start - MARGIN:
            nearby.popleft()
        yield _window(nearby, start, end)


def _window(nearby: Sequence[Placed], start: int, end: int) -> Sentence:
    """Build one window. It has the words that it overlaps, and the fields on which all its sentences agree."""
    inside = [placed for placed in nearby if placed.start < end and start < placed.end]
    document = [placed for placed in nearby if placed.document == inside[0].document]

    def text(low: int, high: int) -> str:
        return " ".join(
            placed.sentence.text[max(0, low - placed.start) : high - placed.start]
            for placed in document
            if placed.start <= high and low < placed.end
        )

    first = inside[0].sentence
    words = tuple(
        word._replace(start=max(0, word.start + shift), end=min(end - start, word.end + shift))
        for placed in inside
        for shift in [placed.start - start]
        for word in placed.sentence.words or ()
        if word.end + shift > 0 and word.start + shift < end - start
    )
    fields = {
        name: value
        for name, value in first.fields.items()
        if all(placed.sentence.fields.get(name) == value for placed in inside)
    }
    if not document_column(first.fields):
        fields[_DOCUMENT_COLUMNS[0]] = inside[0].document
    margins = text(start - MARGIN, start), text(end, end + MARGIN)
    return Sentence(text(start, end), words or None, None, fields, first.model_labelled, row=first.row, margins=margins)
