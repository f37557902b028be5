"""The types that readers produce: sentences, and the corpus that holds them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import islice, repeat, zip_longest
from typing import Any, NamedTuple, Protocol

import numpy as np

from repana._utils.errors import RepanaError
from repana.corpus.batch import Batch, python_values
from repana.corpus.profiles import ColumnProfile
from repana.corpus.survey import Survey

ROOT = -1
"""The head of the word at the top of a dependency tree."""
_MAX_NAMED = 20
_CONVERTED_AT_ONCE = 1024


class Word(NamedTuple):
    """A span of a sentence's text, and its tags by name (`upos`, `ccg`, ...). A missing tag is absent."""

    start: int
    end: int
    tags: Mapping[str, str] = {}


class Turn(NamedTuple):
    """A message of a conversation, and the span of the sentence's text that is its content."""

    start: int
    end: int
    message: Mapping[str, Any]


class Media(Protocol):
    """A handle to the content of an example that is not text, such as an image."""

    @property
    def sha256(self) -> str:
        """The checksum of the content, which is part of the corpus's own checksum."""


@dataclass(frozen=True)
class Sentence:
    """An example of any modality. The text of a molecule is its SMILES, and that of an image is its name."""

    text: str
    words: tuple[Word, ...] | None = None
    """None where the file does not say what the words are."""
    target: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The other columns of the user's file."""
    model_labelled: tuple[str, ...] = ()
    """The tags that a model predicted."""
    turns: tuple[Turn, ...] = ()
    """The messages, if the example is a conversation."""
    media: Media | None = None
    """The content, if the example is not text."""
    row: int | None = field(default=None, compare=False)
    """The number of the line, record or sentence of the source that it came from, counted from 0."""
    starts_document: bool = field(default=False, compare=False)
    """Whether the source says that a new document begins here."""
    margins: tuple[str, str] | None = None
    """The text just before and after it, if it is a window of running text."""
    heads: tuple[int | None, ...] = ()
    """In a treebank, the index in `words` of each word's head: `ROOT` for the root, and None where it is unknown."""

    @property
    def forms(self) -> list[str]:
        """The text of each word."""
        return [self.text[word.start : word.end] for word in self.words or ()]

    @property
    def is_blank(self) -> bool:
        """Whether its text, or its target if it has one, is only white space."""
        return not self.text.strip() or (self.target is not None and not self.target.strip())


Entry = Sentence | Batch


@dataclass(frozen=True)
class Reader:
    """An opened source of sentences, and what was learned while opening it."""

    entries: Callable[[Set[int] | None], Iterator[Entry]]
    """Yields the entries in order. Given a set of row numbers, it may skip other rows to save time."""
    description: str = ""
    """How the source was understood. It completes "read as ...", and ends with a full stop."""
    notes: tuple[str, ...] = ()
    label: str | None = None
    """The label to probe for by default."""
    is_table: bool = False
    """Whether the fields are the user's columns, in which numbers may have been saved as text."""


class Draw(NamedTuple):
    """The outcome of sampling, from which the sample can be rebuilt. It can be saved as a JSON list."""

    positions: Sequence[int]
    """The positions of the chosen examples in the corpus, ascending. For windows, the start and end of each."""
    tokens: int
    passed_over: int
    """How many examples were drawn but were too long to fit. For windows, how many were not drawn."""


@dataclass(frozen=True)
class Corpus:
    """Sentences that can be read any number of times, without being held in memory all at once."""

    name: str
    read: Callable[[], Iterator[Sentence]]
    size: int
    sha256: str
    """The hash of the sentences as read, before numbers saved as text are converted. Stores are keyed by it."""
    tags: tuple[str, ...]
    """The names of the word labels."""
    fields: Mapping[str, type]
    """The other columns, each bool, int, float or str."""
    model_labelled: tuple[str, ...]
    parallel: bool
    notes: tuple[str, ...]
    sample: str | None = None
    """Identifies the sentences that were drawn, if this is only a part of the corpus."""
    chat: bool = False
    domain: str = "text"
    """The name of the modality."""
    label: str | None = None
    """The column or word label that is probed by default."""
    languages: tuple[str, ...] = ()
    """The ISO codes of the text's language and then of the targets', as far as the catalogue gives them."""
    draw: Draw | None = None
    """How the examples were drawn, if this is a sample."""
    warnings: tuple[str, ...] = ()
    is_table: bool = False
    """Whether each example is a row of a table, which need not continue the row before it."""
    context: int | None = None
    """The number of tokens in a full window, if the examples are windows of running text."""
    trees: str | None = None
    """The hash of the sentences' heads, if any has them. They are not in `sha256`, which older stores are keyed by."""

    def select(self, positions: Sequence[int]) -> Iterator[Sentence]:
        """Yield the examples at the given ascending positions."""
        if isinstance(self.read, _SurveyedSentences):
            return self.read.select(positions)
        wanted = set(positions)
        return (sentence for position, sentence in enumerate(self.read()) if position in wanted)

    @classmethod
    def survey(cls, name: str, read: Callable[[], Iterator[Entry]], notes: tuple[str, ...] = ()) -> "Corpus":
        """Build a corpus from a function that yields the same entries at every call."""
        return cls.from_reader(name, Reader(lambda _: read(), notes=notes))

    @classmethod
    def from_reader(cls, name: str, reader: Reader) -> "Corpus":
        """Read everything once, so that a fault on the last line shows before any long work, and build the corpus."""
        survey = Survey(name, convert=reader.is_table)
        for entry in _with_row_numbers(reader.entries(None)):
            if isinstance(entry, Batch):
                survey.add_batch(entry)
            else:
                survey.add_sentence(entry)
        survey.finish()
        size, notes = len(survey.rows), list(reader.notes)
        if survey.blanks:
            notes.append(f"{name}: left out {survey.blanks:,} of {size + survey.blanks:,} entries, which have no text.")
        if reader.description:
            notes.append(" ".join([f"{name}: read as {reader.description}", *survey.describe_labels()]))
        numeric = [column for column in survey.columns.values() if column.decimal_mark]
        return cls(
            name=name,
            read=_SurveyedSentences(reader, np.asarray(survey.rows), numeric),
            size=size,
            sha256=survey.digest.hexdigest(),
            tags=tuple(sorted(survey.tags)),
            fields={column.name: column.type for column in survey.columns.values()},
            model_labelled=tuple(sorted(survey.model_labelled)),
            parallel=bool(survey.targets),
            notes=tuple(notes),
            chat=survey.chat,
            label=reader.label,
            is_table=reader.is_table,
            trees=survey.trees.hexdigest() if survey.has_trees else None,
            warnings=tuple(filter(None, (column.warning() for column in survey.columns.values()))),
        )


@dataclass(frozen=True)
class _SurveyedSentences:
    """The `read` function of a surveyed corpus. It knows each sentence's row, so it can skip to the wanted ones."""

    reader: Reader
    rows: np.ndarray
    numeric_columns: Sequence[ColumnProfile]
    """The columns whose texts are converted to numbers."""

    def __call__(self) -> Iterator[Sentence]:
        return self._with_numbers(self._sentences(None))

    def select(self, positions: Sequence[int]) -> Iterator[Sentence]:
        """Yield the sentences at the given ascending positions."""
        return self._with_numbers(self._selected(positions))

    def _selected(self, positions: Sequence[int]) -> Iterator[Sentence]:
        """Yield the sentences at `positions`, in corpus order, building only the rows that hold them."""
        rows, wanted = self.rows[list(positions)], set(positions)
        # Several sentences can share a row, as those of a paragraph do.
        candidates = np.flatnonzero(np.isin(self.rows, rows)).tolist()
        for position, sentence in zip_longest(candidates, self._sentences(set(rows.tolist()))):
            if position is None or sentence is None:
                raise RepanaError("The corpus changed while it was being read.", hint="Run the command again.")
            if position in wanted:
                yield sentence

    def _sentences(self, rows: Set[int] | None) -> Iterator[Sentence]:
        """Yield the sentences that are not blank, from the given rows or from all."""
        for entry in _with_row_numbers(self.reader.entries(rows)):
            if isinstance(entry, Batch):
                yield from as_sentences([(entry if rows is None else entry.with_rows(rows)).without_blanks()])
            elif not entry.is_blank and (rows is None or entry.row in rows):
                yield entry

    def _with_numbers(self, sentences: Iterator[Sentence]) -> Iterator[Sentence]:
        """Convert the numeric columns that were saved as text."""
        if not self.numeric_columns:
            yield from sentences
        while chunk := list(islice(sentences, _CONVERTED_AT_ONCE)):
            numbers = {
                column.name: column.converted([sentence.fields.get(column.name) for sentence in chunk])
                for column in self.numeric_columns
            }
            for index, sentence in enumerate(chunk):
                yield replace(sentence, fields={**sentence.fields, **{k: v[index] for k, v in numbers.items()}})


def as_sentences(entries: Iterable[Entry]) -> Iterator[Sentence]:
    """Yield the sentences of entries, unpacking each batch."""
    for entry in entries:
        if not isinstance(entry, Batch):
            yield entry
            continue
        targets = repeat(None) if entry.targets is None else python_values(entry.targets)
        columns = np.asarray(entry.rows).tolist(), python_values(entry.texts), targets
        is_first = entry.starts_document
        for row, text, target, *values in zip(*columns, *map(python_values, entry.fields.values()), strict=False):
            fields = dict(zip(entry.fields, values, strict=True))
            yield Sentence(text, target=target, fields=fields, row=row, starts_document=is_first)
            is_first = False


def skipped_note(name: str, faults: Sequence[str], total: int, what: str) -> tuple[str, ...]:
    """Return a note that counts the skipped examples and names the first few, or no note if there are none."""
    if not faults:
        return ()
    more = f", and {len(faults) - _MAX_NAMED:,} more" if len(faults) > _MAX_NAMED else ""
    return (f"{name}: skipped {len(faults):,} of {total:,}, {what}: {', '.join(faults[:_MAX_NAMED])}{more}.",)


def _with_row_numbers(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Number the sentences whose reader gave them no row."""
    for number, entry in enumerate(entries):
        yield replace(entry, row=number) if isinstance(entry, Sentence) and entry.row is None else entry
