"""Turn whatever the user gave as a corpus into a checked `Corpus`."""

import gc
import os
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, option
from repana._utils.files import existing
from repana.corpus import media, wordnet
from repana.corpus.batch import Batch
from repana.corpus.catalogue import Entry, catalogue
from repana.corpus.readers import formats, frames, parallel, prose, senses
from repana.corpus.readers.columns import Columns
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Corpus, Reader, Sentence, as_sentences

CorpusSource = str | os.PathLike[str] | Iterable[Any]

_IN_MEMORY_NAME = "the given text"
_OBJECTS_PER_COLLECTION = 200_000
_LINE_ALIGNED_FORMATS = ("lines", "paragraphs", "parallel")
_AMBIGUOUS_FORMATS = ("paragraphs", "wikitext", "parallel", "conll", "tagged")


def load_corpus(
    source: CorpusSource | Corpus | None,
    *,
    target: CorpusSource | None = None,
    format: str | None = None,
    text_column: str | int | None = None,
    encoding: str | None = None,
    max_tokens: int | None = None,
) -> Corpus:
    """Read and check a corpus.

    Args:
        source: A file, a folder of media, a catalogue name, strings, a table or a stream. None is the default corpus.
        target: Translations: a file, strings, or a column of `source`.
        format: The format of a file. It is detected by default.
        text_column: The name or number of the column that holds the text.
        encoding: The encoding of a file. It is detected by default.
        max_tokens: The size of the sample that will be drawn. A stream is read only far enough to fill it.
    """
    if isinstance(source, Corpus):
        return source
    if format is not None and format not in formats.FORMATS:
        hint = f"Choose from: {', '.join(formats.FORMATS)}."
        raise RepanaError(f"{option('format', format)}: not a format.", hint=hint)
    columns = Columns(None if text_column is None else str(text_column))
    if source is not None and not isinstance(source, str | os.PathLike):
        return media.resolve_paths(_load_from_memory(source, target, columns, encoding, max_tokens))
    corpus = None if source is None else _load_media(source)
    if corpus is None and source is not None and (path := _find_file(source)):
        return media.resolve_paths(_load_file(path, columns, target, format, encoding))
    corpus = corpus or _load_named(None if source is None else os.fspath(source))
    if target is not None or format or text_column or encoding:
        options = f"{option('target')}, {option('format')}, {option('text_column')} and {option('encoding')}"
        raise RepanaError(
            f"{corpus.name}: {options} describe a file of text or a table, and this is neither.",
            hint=f"Drop them, or give such a file as {option('corpus')}.",
        )
    return corpus


def _load_media(source: str | os.PathLike[str]) -> Corpus | None:
    """Read a file or folder of media. A folder that has the name of a catalogue's corpus is given as ./NAME."""
    if (path := _find_file(source)) and (corpus := media.read_file(path)):
        return corpus
    folder = None if isinstance(source, str) and source in catalogue() else existing(source)
    if folder is None or not folder.is_dir():
        return None
    return media.read_folder(folder, lambda table, column: _load_file(table, Columns(column)))


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Collect garbage less often. Each batch of rows would set off a scan of all the objects that torch has made."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and _OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_rare_garbage_collection()
def _load_file(
    path: Path,
    columns: Columns,
    target: CorpusSource | None = None,
    format: str | None = None,
    encoding: str | None = None,
) -> Corpus:
    """Read a file of text or a table, with its targets if any."""
    if format in (None, "semcor") and senses.is_archive(path):
        return Corpus.survey(str(path), partial(senses.read_semcor_archive, path))
    kind, file = format or formats.detect_binary(path) or "", None
    if kind not in formats.BINARY_FORMATS:
        file = TextFile.open(path, encoding)
        kind = kind or formats.detect(file, columns)
    if _names_column(target) and kind in (*formats.TABLE_FORMATS, "parallel"):
        columns, target = replace(columns, target=str(target)), None
        kind = "csv" if kind == "parallel" and not format else kind
    if file is None:
        reader = formats.BINARY_FORMATS[kind](path, columns)
    else:
        reader = _open_side(file, kind, columns, is_aligned=target is not None)
    if target is not None:
        reader = _paired(reader, str(path), *_open_targets(target, encoding))
    elif not format and kind in _AMBIGUOUS_FORMATS:
        hint = f"To take each line as it is, pass {option('format', 'lines')}."
        reader = replace(reader, description=f"{reader.description} {hint}")
    corpus = Corpus.from_reader(str(path), reader)
    return senses.with_streusle_supersenses(corpus) if file and file.suffix == ".conllulex" else corpus


def _load_from_memory(
    source: Iterable[Any], target: CorpusSource | None, columns: Columns, encoding: str | None, max_tokens: int | None
) -> Corpus:
    """Read strings, a table or a stream, with its targets if any."""
    limit = None
    if frames.is_stream(source):  # it can be read only once, and may never end
        source, is_cut = frames.take_from_stream(source, columns, max_tokens)
        limit = len(source) if is_cut else None
    if frames.is_table(source) and _names_column(target):
        columns, target = replace(columns, target=str(target)), None
    reader = frames.read_rows(source, columns)
    if target is not None:
        reader = _paired(reader, _IN_MEMORY_NAME, *_open_targets(target, encoding, limit), limit)
    if limit is not None:
        reader = replace(reader, notes=(*reader.notes, frames.stream_note(limit)))
    return Corpus.from_reader(_IN_MEMORY_NAME, reader)


def _load_named(source: str | None) -> Corpus:
    """Read a corpus of the catalogue, given as NAME or NAME:SPLIT, or else the default corpus."""
    if source is None:
        note = (
            "No corpus was given, so this is the prose of Python's built-in manual: small, technical and without tags. "
            f"For numbers to publish, use {option('corpus', 'ud-ewt')} (general English with part-of-speech tags) or "
            "text of your own."
        )
        return replace(Corpus.survey("python-manual", prose.read_python_manual, (note,)), languages=("en",))
    name, _, split = source.partition(":")
    if name not in catalogue():
        if existing(source):
            raise RepanaError(
                f"{source}: a pipe, or a folder without images or other media.", hint="Save the text as one file."
            )
        close = get_close_matches(name, catalogue(), n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Check the path, or choose from: {', '.join(catalogue())}."
        raise RepanaError(f"{source}: no such file, and no corpus of that name.", hint=hint)
    entry = catalogue()[name]
    notes = (f"{name} is {entry.about}. Credit: {entry.credit}.",)
    groups = entry.paths(name, split or None)
    if media_reader := media.reader_for_format(entry.format):
        return media_reader.as_corpus(source, media_reader.read_entry(entry, groups), notes)
    if entry.format == "wordnet":
        return replace(Corpus.survey(source, wordnet.read_wordnet, notes), languages=tuple(entry.languages))
    readers = [reader for paths in groups for reader in _open_catalogue_files(entry, paths)]
    corpus = Corpus.survey(source, partial(_one_after_another, readers), notes)
    corpus = senses.with_streusle_supersenses(corpus) if name == "streusle" else corpus
    is_table = any(reader.is_table for reader in readers)
    return replace(corpus, label=entry.labels.get(split), languages=tuple(entry.languages), is_table=is_table)


def _one_after_another(readers: list[Reader]) -> Iterator[Sentence | Batch]:
    """Yield the entries of several files. Each file starts a new document."""
    for reader in readers:
        entries = reader.entries(None)
        yield from (replace(first, starts_document=True) for first in islice(entries, 1))
        yield from entries


def _open_catalogue_files(entry: Entry, paths: list[Path]) -> list[Reader]:
    """Return the readers of one split: a single reader for two aligned files, or else one for each file."""
    if paths[0].name == entry.archive:
        return [Reader(lambda _: senses.read_semcor_archive(paths[0]))]
    is_aligned = len(paths) > 1 and not entry.joined
    sides = [_open_side(TextFile.open(path), entry.format, entry.columns, is_aligned) for path in paths]
    return [_paired(sides[0], str(paths[0]), sides[1], str(paths[1]))] if is_aligned else sides


def _open_side(file: TextFile, kind: str, columns: Columns, is_aligned: bool) -> Reader:
    """Return the reader of a text file. If it is aligned with another, plain text is read line by line."""
    if is_aligned and kind in _LINE_ALIGNED_FORMATS and not columns.text:
        reader = Reader(lambda _: parallel.read_aligned(file), "plain text with a sentence on each line.")
    else:
        reader = formats.open_text(file, kind, columns)
    return replace(reader, notes=(*file.notes, *reader.notes))


def _open_targets(target: CorpusSource, encoding: str | None, limit: int | None = None) -> tuple[Reader, str]:
    """Return the reader of the targets, and their name for messages. A stream is read only up to `limit`."""
    if not isinstance(target, str | os.PathLike):
        return frames.read_strings(
            islice(target, limit) if frames.is_stream(target) else target, "target"
        ), "the target"
    if (path := _find_file(target)) is None:
        raise RepanaError(f"{os.fspath(target)}: no such file of targets.", hint="Check the path.")
    file = TextFile.open(path, encoding)
    return _open_side(file, formats.detect(file, Columns()), Columns(), is_aligned=True), str(path)


def _paired(sources: Reader, source_name: str, targets: Reader, target_name: str, limit: int | None = None) -> Reader:
    """Return a reader that gives each source its target. With `limit`, only that many targets are read."""

    def entries(_: Set[int] | None) -> Iterator[Sentence]:
        first_targets = islice(as_sentences(targets.entries(None)), limit)
        return parallel.pair_up(as_sentences(sources.entries(None)), first_targets, (source_name, target_name))

    return replace(sources, entries=entries, notes=(*sources.notes, *targets.notes))


def _names_column(target: CorpusSource | None) -> bool:
    """Return whether the target is given as a column, rather than as a file or as strings."""
    return isinstance(target, str) and not _find_file(target)


def _find_file(source: str | os.PathLike[str]) -> Path | None:
    """Return the file of that name, or else the one with `.gz` added, or None."""
    candidates = (existing(source), existing(f"{os.fspath(source)}.gz"))
    return next((path for path in candidates if path and path.is_file()), None)
