"""What a reader of one kind of media must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from repana.corpus.catalogue import Entry
from repana.corpus.sentence import Corpus, Sentence

LABEL = "label"
TableReader = Callable[[Path, str], Corpus]
"""Reads a table, such as a CSV file, as a corpus whose texts are in the named column."""


class MediaReader(ABC):
    """Reads one kind of media. Each example has its content in `Sentence.media`, and its name in `Sentence.text`."""

    domain: ClassVar[str]
    """The name of the modality."""
    suffixes: ClassVar[tuple[str, ...]]
    """The extensions of its files, in lower case and without the dot."""
    catalogue_format: ClassVar[str]
    """The `format` of the catalogue entries that it reads."""
    usual_labels: ClassVar[tuple[str, ...]] = (LABEL,)
    """The columns to classify examples by when the user names none, in order of preference."""

    def matches(self, name: str) -> bool:
        """Return whether a file name has one of this reader's extensions."""
        _, dot, suffix = name.rpartition(".")
        return bool(dot) and suffix.lower() in self.suffixes

    @abstractmethod
    def read_folder(self, folder: Path, files: Sequence[Path], read_table: TableReader) -> Corpus:
        """Read a folder, given those of its files that match."""

    @abstractmethod
    def read_entry(self, entry: Entry, files: Sequence[Sequence[Path]]) -> Iterable[Sentence]:
        """Read a corpus of the catalogue, given what `Entry.paths` returns."""

    def read_file(self, path: Path) -> Corpus | None:
        """Read a file that packs many examples. Return None if it is not such a file."""
        return None

    def resolve_paths(self, corpus: Corpus) -> Corpus | None:
        """Read the files that the texts of a corpus name. Return None if the texts are not such paths."""
        return None

    def as_corpus(self, name: str, examples: Iterable[Sentence], notes: tuple[str, ...] = ()) -> Corpus:
        """Collect examples into a corpus of this modality."""
        listed = list(examples)
        corpus = Corpus.survey(name, lambda: iter(listed), notes)
        label = next((column for column in self.usual_labels if column in corpus.fields), None)
        return replace(corpus, domain=self.domain, label=label)
