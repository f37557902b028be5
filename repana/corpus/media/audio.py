"""Read audio clips from a folder, from a table with a column of paths, or from the catalogue."""

import hashlib
import math
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import islice
from pathlib import Path
from types import ModuleType

import numpy as np

from repana._utils.errors import RepanaError, first_line
from repana._utils.files import existing
from repana.corpus.catalogue import Entry
from repana.corpus.media.base import LABEL, MediaReader, TableReader
from repana.corpus.media.folders import attach_media, label_by_folder
from repana.corpus.sentence import Corpus, Sentence

_METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_DECODED = ("wav", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff")
_NOT_DECODED = ("m4a", "aac", "wma")  # recognised, so that they are reported as unreadable
_INSPECTED_ROWS = 20
_SPOKEN_DIGIT = re.compile(r"(?P<digit>\d)_(?P<speaker>[a-z]+)_\d+\.wav")
_MAX_MEMBER_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Clip:
    """An audio file or an array of mono samples. A file is decoded each time that it is used."""

    source: Path | np.ndarray
    sha256: str
    length: int
    """The number of samples in each channel."""
    rate: int
    """Samples per second."""

    def length_at(self, rate: int) -> int:
        """Return the number of samples that `waveform(rate)` has, without decoding."""
        return -(-self.length * rate // self.rate)

    def waveform(self, rate: int) -> np.ndarray:
        """Return the mean of the channels as float32 samples, resampled to `rate` with a polyphase filter."""
        from scipy.signal import resample_poly

        if isinstance(self.source, np.ndarray):
            samples = self.source
        else:
            content = self.source.read_bytes()
            if hashlib.sha256(content).hexdigest() != self.sha256:
                raise RepanaError(f"{self.source}: changed while it was being analysed.", hint="Repeat the command.")
            samples, _ = _decode(content)
        divisor = math.gcd(rate, self.rate)
        return resample_poly(samples, rate // divisor, self.rate // divisor).astype(np.float32, copy=False)


class AudioReader(MediaReader):
    """Reads WAV, FLAC, OGG and MP3 files with soundfile."""

    domain = "audio"
    suffixes = (*_DECODED, *_NOT_DECODED)
    catalogue_format = "spoken-digits"
    usual_labels = (LABEL, "digit")

    def read_file(self, path: Path) -> Corpus | None:
        """Read a single audio file as a corpus of one clip."""
        return self._read_files(str(path), [(path, Sentence(path.name))], ()) if self.matches(path.name) else None

    def read_folder(self, folder: Path, files: Sequence[Path], read_table: TableReader) -> Corpus:
        """Read the clips that the folder's `metadata.csv` lists, or else all clips, with their folders as classes."""
        metadata = next(_metadata_in([folder]), None)
        if metadata is None:
            notes = [
                f"{unread}: not read, so folder names are the classes. To use it, give its own folder as the corpus."
                for unread in islice(_metadata_in(sorted(folder.iterdir())), 1)
            ]
            return self._read_files(str(folder), label_by_folder(folder, files), tuple(notes))
        table = read_table(metadata, "1")
        if not (columns := self._path_columns(table)):
            raise RepanaError(
                f"{metadata}: has no column of audio files.",
                hint="Add a column such as file_name, with paths relative to the folder.",
            )
        if columns[0] is not None:  # read it again, since a row whose first cell is empty was left out
            table = read_table(metadata, columns[0])
        examples, notes = _locate_files(table, None), list(table.notes)
        if unlisted := {path.resolve() for path in files} - {path.resolve() for path, _ in examples}:
            notes.append(
                f"{folder}: left out {len(unlisted):,} of its audio files, which {metadata.name} does not list."
            )
        return self._read_files(str(folder), examples, tuple(notes))

    def resolve_paths(self, corpus: Corpus) -> Corpus | None:
        """Read the clips of a corpus whose texts are the paths of existing audio files."""
        texts = [example.text for example in islice(corpus.read(), _INSPECTED_ROWS)]
        if self._are_paths(texts) and any(existing(_locate(text, _table_folder(corpus))) for text in texts):
            return self.read_path_column(corpus)
        return None

    def read_path_column(self, corpus: Corpus) -> Corpus | None:
        """Read the clips that any column of a table names. Return None if no column holds paths of audio files."""
        if not (columns := self._path_columns(corpus)):
            return None
        notes = corpus.notes
        if columns[0] is not None:
            notes += (f"{corpus.name}: the model reads the audio files in the column {columns[0]!r}, not the text.",)
        return self._read_files(corpus.name, _locate_files(corpus, columns[0]), notes)

    def read_entry(self, entry: Entry, files: Sequence[Sequence[Path]]) -> Iterator[Sentence]:
        """Read the Free Spoken Digit Dataset, whose files are named DIGIT_SPEAKER_TAKE.wav."""
        paths = [path for group in files for path in group]
        if paths[0].name == entry.archive:
            contents = _read_archive(paths[0])
        else:
            contents = {path.name: path.read_bytes() for path in paths}
        for name, content in sorted(contents.items()):
            labels = _SPOKEN_DIGIT.fullmatch(name)
            assert labels is not None
            try:
                clip = _clip_in_memory(content)
            except RepanaError:  # soundfile is missing
                raise
            except ValueError as error:
                raise RepanaError(f"{entry.folder}, {name}: cannot be read ({error}).", "Fetch it again.") from None
            yield Sentence(name, fields=labels.groupdict(), media=clip)

    def _read_files(self, name: str, examples: Sequence[tuple[Path, Sentence]], notes: tuple[str, ...]) -> Corpus:
        """Check each file, and return a corpus of those that can be decoded."""
        _import_soundfile()  # otherwise a missing library would be reported as unreadable files
        readable, skipped = attach_media(name, examples, _load, "audio files")
        return self.as_corpus(name, readable, notes + skipped)

    def _path_columns(self, table: Corpus) -> list[str | None]:
        """Return the columns in which most values are names of audio files. None stands for the text column."""
        rows = list(islice(table.read(), _INSPECTED_ROWS))
        columns: dict[str | None, list[object]] = {None: [row.text for row in rows]}
        columns |= {name: [row.fields.get(name) for row in rows] for name in table.fields}
        return [name for name, values in columns.items() if self._are_paths(values)]

    def _are_paths(self, values: Sequence[object]) -> bool:
        """Return whether most of the values are names of audio files."""
        return 2 * sum(isinstance(value, str) and self.matches(value.strip()) for value in values) > len(values)


READER = AudioReader()


def _metadata_in(folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the metadata files that lie directly in the given folders."""
    return (folder / name for folder in folders for name in _METADATA_FILES if (folder / name).is_file())


def _table_folder(table: Corpus) -> Path:
    """Return the folder of a table's file, or the working directory for a table in memory."""
    path = existing(table.name)
    return path.parent if path else Path()


def _locate(name: str, folder: Path) -> Path:
    """Return the file that a table names. A relative path starts at `folder`, or else at the working directory."""
    return existing(folder / name.strip()) or existing(name.strip()) or folder / name.strip()


def _locate_files(table: Corpus, column: str | None) -> list[tuple[Path, Sentence]]:
    """Pair each row of a table with its file. The paths are in `column`, or are the texts if that is None."""
    folder, examples = _table_folder(table), []
    for row in table.read():
        name, fields = row.text, dict(row.fields)
        if column is not None:
            name = str(fields.pop(column, None) or "(no path)")
            fields.setdefault("text", row.text)
        examples.append((_locate(name, folder), replace(row, text=name, words=None, target=None, fields=fields)))
    return examples


def _read_archive(path: Path) -> dict[str, bytes]:
    """Return the recordings of spoken digits in a tar archive, by name. Nothing is unpacked to disk."""
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                is_recording = member.isfile() and member.size <= _MAX_MEMBER_BYTES and _SPOKEN_DIGIT.fullmatch(name)
                if is_recording and (stream := archive.extractfile(member)):
                    contents[name] = stream.read()
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise RepanaError(f"{path}: a damaged archive ({first_line(error)}).", hint="Fetch it again.") from None
    return contents


def _load(path: Path) -> Clip:
    """Check that an audio file can be decoded, and return a handle that does not hold its samples."""
    if not path.is_file():
        raise ValueError("no such file")
    return replace(_clip_in_memory(path.read_bytes()), source=path.absolute())


def _clip_in_memory(content: bytes) -> Clip:
    """Decode the content of an audio file into a clip that holds its samples."""
    samples, rate = _decode(content)
    return Clip(samples, hashlib.sha256(content).hexdigest(), len(samples), rate)


def _decode(content: bytes) -> tuple[np.ndarray, int]:
    """Return the mean of a file's channels and its sampling rate. Raise ValueError with the cause if it is unusable."""
    soundfile = _import_soundfile()
    try:
        channels, rate = soundfile.read(BytesIO(content), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string.rstrip(".").lower()) from None
    if not len(channels):
        raise ValueError("no samples")
    if not np.isfinite(channels).all():
        raise ValueError("samples that are NaN or infinite")
    return channels.mean(axis=1), rate


def _import_soundfile() -> ModuleType:
    """Import the optional soundfile package, or explain how to install it."""
    try:
        import soundfile
    except (ImportError, OSError) as error:  # OSError: its C library is missing
        raise RepanaError(
            f"Audio needs soundfile, which cannot be imported ({first_line(error)}).", "Run: pip install soundfile"
        ) from None
    return soundfile
