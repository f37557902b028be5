"""From whatever the user gave as a corpus to a checked `Corpus`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError
from repana._utils.files import existing
from repana.corpus import media, wordnet
from repana.corpus.catalogue import Entry, catalogue
from repana.corpus.readers import formats, frames, parallel, prose, senses
from repana.corpus.readers.columns import Columns
from repana.corpus.readers.header import find_header
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Corpus, Sentence

CorpusSource = str | os.PathLike[str] | Iterable[Any]
Reader = Callable[[], Iterator[Sentence]]

DEFAULT_NOTE = (
    "No corpus was given, so this is the prose of Python's built-in manual: small, technical and without tags. "
    "For numbers to publish, use --corpus ud-ewt (general English with part-of-speech tags) or text of your own."
)


def load_corpus(
    source: CorpusSource | Corpus | None,
    *,
    target: CorpusSource | None = None,
    format: str | None = None,
    text_column: str | None = None,
    encoding: str | None = None,
) -> Corpus:
    """`source` is a file, a catalogue name, strings or a table; `target` is a file, a column of it, or strings."""
    if isinstance(source, Corpus):
        return source
    if format is not None and format not in formats.FORMATS:
        raise RepanaError(f"--format {format}: not a format. Choose from: {', '.join(formats.FORMATS)}.")
    if isinstance(source, str | os.PathLike) and (corpus := _read_media(source)):
        if target is not None or format or text_column or encoding:
            raise RepanaError(
                f"{corpus.name}: holds {corpus.domain}. Drop --target, --format, --text-column and --encoding."
            )
        return corpus
    if isinstance(source, str | os.PathLike) and (path := _file(source)):
        if format in (None, "semcor") and senses.is_archive(path):
            return Corpus.survey(str(path), partial(senses.read_semcor_archive, path))
        file = TextFile.open(path, encoding)
        corpus = _from_file(file, target, format, text_column, encoding)
        return senses.with_streusle_supersenses(corpus) if file.suffix == ".conllulex" else media.resolve_paths(corpus)
    if source is None or isinstance(source, str | os.PathLike):
        corpus = _named(None if source is None else os.fspath(source))
        if target is not None or format or text_column or encoding:
            raise RepanaError("--target, --format, --text-column and --encoding describe a file. Give one as --corpus.")
        return corpus
    name = "the given text"
    source = list(source) if isinstance(source, Iterator) else source  # a generator can be read only once
    if frames.is_table(source):
        column = target if isinstance(target, str) and not _file(target) else None
        read, target = frames.reader(source, Columns(text_column, column)), None if column else target
    else:
        read = _strings(source, "corpus")
    read, notes = (read, []) if target is None else _paired(name, read, target, encoding)
    return media.resolve_paths(Corpus.survey(name, read, tuple(notes)))


def _read_media(source: str | os.PathLike[str]) -> Corpus | None:
    """Read a file or folder of media. A folder that has the name of a catalogue's corpus is given as ./NAME."""
    if (path := _file(source)) and (corpus := media.read_file(path)):
        return corpus
    folder = None if isinstance(source, str) and source in catalogue() else existing(source)
    if folder is None or not folder.is_dir():
        return None
    return media.read_folder(folder, lambda table, column: _from_file(TextFile.open(table), None, None, column, None))


def _from_file(
    file: TextFile, target: CorpusSource | None, format: str | None, text_column: str | None, encoding: str | None
) -> Corpus:
    notes = file.notes
    columns = Columns(text_column)
    kind = format or formats.detect(file, columns)
    if isinstance(target, str) and kind in (*formats.TABLE_READERS, "parallel") and not _file(target):
        kind, columns, target = (
            format or formats.detect(file, Columns(text_column, target)),
            Columns(text_column, target),
            None,
        )
    if kind == "csv" and (doubt := find_header(file, columns).doubt):
        notes.append(doubt)
    if target is not None:
        read, of_target = _paired(str(file.path), _reader(file, kind, columns, aligned=True), target, encoding)
        notes += of_target
    else:
        read = _reader(file, kind, columns)
        if not format and kind in ("paragraphs", "wikitext", "parallel"):
            notes.append(f"{file.path}: read as --format {kind}. To take each line as it is, pass --format lines.")
        elif not format and kind == "lines" and file.suffix == ".tsv":
            notes.append(f"{file.path}: has no tabs, so each line was read as one sentence.")
    return Corpus.survey(str(file.path), read, tuple(notes))


def _named(source: str | None) -> Corpus:
    if source is None:
        return replace(Corpus.survey("python-manual", prose.read_python_manual, (DEFAULT_NOTE,)), languages=("en",))
    name, _, split = source.partition(":")
    if name not in catalogue():
        if existing(source):
            raise RepanaError(
                f"{source}: a pipe, or a folder without images or other media. Save the text as one file."
            )
        close = get_close_matches(name, catalogue(), n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Check the path, or choose from: {', '.join(catalogue())}."
        raise RepanaError(f"{source}: no such file, and no corpus of that name. {hint}")
    entry = catalogue()[name]
    note = f"{name} is {entry.about}. Credit: {entry.credit}."
    groups = entry.paths(name, split or None)
    if reader := media.reader_for_format(entry.format):
        return reader.as_corpus(source, reader.read_entry(entry, groups), (note,))
    if entry.format == "wordnet":
        return replace(Corpus.survey(source, wordnet.read_wordnet, (note,)), languages=tuple(entry.languages))
    readers = [reader for paths in groups for reader in _entry_readers(entry, paths)]
    corpus = Corpus.survey(source, lambda: chain.from_iterable(read() for read in readers), (note,))
    corpus = senses.with_streusle_supersenses(corpus) if name == "streusle" else corpus
    return replace(corpus, label=entry.labels.get(split), languages=tuple(entry.languages))


def _entry_readers(entry: Entry, paths: list[Path]) -> list[Reader]:
    if paths[0].name == entry.archive:
        return [partial(senses.read_semcor_archive, paths[0])]
    aligned = len(paths) > 1 and not entry.joined
    sides = [_reader(TextFile.open(path), entry.format, entry.columns, aligned) for path in paths]
    return [_zipped(*sides, names=(str(paths[0]), str(paths[1])))] if aligned else sides


def _reader(file: TextFile, kind: str, columns: Columns, aligned: bool = False) -> Reader:
    if kind in formats.TABLE_READERS:
        return partial(formats.TABLE_READERS[kind], file, columns)
    if columns.text or columns.target:
        raise RepanaError(f"{file.path}: read as {kind}, which has no named columns. Drop --text-column and --target.")
    if aligned and kind in ("lines", "paragraphs", "parallel"):
        return partial(parallel.read_aligned, file)
    return partial(formats.TEXT_READERS[kind], file)


def _paired(name: str, read: Reader, target: CorpusSource, encoding: str | None) -> tuple[Reader, list[str]]:
    """With the notes on how the targets were read."""
    if not isinstance(target, str | os.PathLike):
        return _zipped(read, _strings(target, "target"), names=(name, "the target")), []
    path = _file(target)
    if path is None:
        raise RepanaError(f"{os.fspath(target)}: no such file of targets. Check the path.")
    file = TextFile.open(path, encoding)
    targets = _reader(file, formats.detect(file, Columns()), Columns(), aligned=True)
    return _zipped(read, targets, names=(name, str(path))), file.notes


def _zipped(*sides: Reader, names: tuple[str, str]) -> Reader:
    return lambda: parallel.pair_up(sides[0](), sides[1](), names)


def _strings(source: Iterable[str], argument: str) -> Reader:
    if not isinstance(source, Iterable) or isinstance(source, Mapping) or hasattr(source, "columns"):
        raise RepanaError(f"{argument} is a {type(source).__name__}. Pass a file, strings, a DataFrame or a dataset.")
    texts = list(source)  # a generator can be read only once
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise RepanaError(f"{argument}[{index}] is a {type(text).__name__}, not a string. Pass sentences as text.")
    return lambda: (Sentence(str(text)) for text in texts)


def _file(source: str | os.PathLike[str]) -> Path | None:
    """The file of that name, or its gzipped twin."""
    found = (existing(source), existing(f"{os.fspath(source)}.gz"))
    return next((path for path in found if path and path.is_file()), None)
