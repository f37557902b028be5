"""Readers of corpora whose examples are not text.

Each module of this package that defines `READER`, an instance of `base.MediaReader`, is discovered automatically.
"""

import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path

from repana.corpus.media.base import MediaReader, TableReader
from repana.corpus.media.folders import visible_files
from repana.corpus.sentence import Corpus


@cache
def all_readers() -> tuple[MediaReader, ...]:
    """Return the reader of every kind of media."""
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return tuple(module.READER for module in modules if hasattr(module, "READER"))


def read_file(path: Path) -> Corpus | None:
    """Read a file that packs many examples, such as an IDX file. Return None for any other file."""
    return _first(reader.read_file(path) for reader in all_readers())


def read_folder(folder: Path, read_table: TableReader) -> Corpus | None:
    """Read the kind of media that a folder has the most files of. Return None if it has none."""
    paths = visible_files(folder)
    files = {reader: [path for path in paths if reader.matches(path.name)] for reader in all_readers()}
    reader = max(files, key=lambda reader: len(files[reader]))
    return reader.read_folder(folder, files[reader], read_table) if files[reader] else None


def resolve_paths(corpus: Corpus) -> Corpus:
    """Return the media that the texts of a corpus are the paths of, or the corpus itself if they are ordinary text."""
    return _first(reader.resolve_paths(corpus) for reader in all_readers()) or corpus


def reader_for_format(name: str) -> MediaReader | None:
    """Return the reader for the `format` of a catalogue entry, or None if that is a format of text."""
    return next((reader for reader in all_readers() if reader.catalogue_format == name), None)


def _first(candidates: Iterable[Corpus | None]) -> Corpus | None:
    """Return the first candidate that is not None."""
    return next((corpus for corpus in candidates if corpus is not None), None)
