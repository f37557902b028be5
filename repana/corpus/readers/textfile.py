"""Read numbered lines from a text file, whatever its encoding, compression and line ends."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, filterfalse, islice
from pathlib import Path
from typing import IO, cast

import charset_normalizer
from charset_normalizer.utils import identify_sig_or_bom

from repana._utils.errors import RepanaError, first_line, option
from repana._utils.progress import progress

LONGEST_LINE = 10_000_000
MAX_EXPANSION = 200  # text compresses about 3 times, and CoNLL-U about 10 times
_HARMLESS_BYTES = 50_000_000
_PROGRESS_BYTES = 1 << 22
_CHUNK_SIZE = 1 << 18
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_COMPARED_LINES = 1000
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x7f]")
_UNDECODED = re.compile("[\0\udc80-\udcff]")

Line = tuple[int, str]
"""The number of a line, counted from 1, and its text."""


@dataclass(frozen=True)
class TextFile:
    """A text file that can be read any number of times. Create it with `TextFile.open`."""

    path: Path
    encoding: str
    guessed: bool = False
    """Whether the encoding is a guess that the user should be told about."""
    shows_progress: bool = False
    """Whether a pass over a large file shows a progress bar."""

    @classmethod
    def open(cls, path: Path, encoding: str | None = None) -> "TextFile":
        """Return a `TextFile`, after checking that the file holds text. The encoding is detected unless given."""
        check_expansion(path)
        with bytes_of(path) as stream:
            head = stream.read(1 << 16)
        if not head:
            raise RepanaError(f"{path}: the file is empty.", hint="Check that this is the right corpus.")
        if encoding:
            try:
                "".encode(encoding)
            except LookupError:
                raise RepanaError(
                    f"{option('encoding', encoding)}: not an encoding.", hint="Try utf-8, utf-16 or cp1252."
                ) from None
            return cls(path, encoding)
        if (marked := identify_sig_or_bom(head)[0]) in _ENCODINGS:
            return cls(path, str(marked).replace("_", "-"))
        if b"\0" in head or len(_CONTROL.findall(head)) > len(head) / 50 or head.startswith(b"%PDF"):
            raise RepanaError(
                f"{path}: a binary file, not text.",
                hint=f"Export it as text or CSV; for unmarked UTF-16, pass {option('encoding', 'utf-16-le')}.",
            )
        lines = _non_ascii_lines(path)
        # No threshold: tags, code and SMILES look like noise to the library.
        matches = charset_normalizer.from_bytes(
            lines, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
        )
        if {match.encoding for match in matches} == {"cp1252"} and not _holds_utf_8(lines):
            return cls(path, "cp1252", guessed=True)
        return cls(path, "utf-8")  # if it is not, reading it names the first line that fails

    @property
    def notes(self) -> list[str]:
        """A note on the encoding, if it is a guess."""
        note = f"{self.path}: not UTF-8, so it was read as Windows-1252. If that is wrong, pass {option('encoding')}."
        return [note] if self.guessed else []

    @property
    def suffix(self) -> str:
        """The extension in lower case, without a final `.gz`."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def chunks(self, longest_line: int = LONGEST_LINE) -> Iterator[Line]:
        """Yield runs of whole lines, each with the number of its first line.

        LF, CRLF and CR all become LF, and every line ends with one. Other separators, such as U+2028, are text.
        """
        total = self.path.stat().st_size
        shown = self.shows_progress and total > _PROGRESS_BYTES
        with ExitStack() as opened:
            stream = opened.enter_context(bytes_of(self.path))
            text = opened.enter_context(io.TextIOWrapper(stream, self.encoding, "surrogateescape"))
            number, position, raw, advance = 1, 0, getattr(stream, "fileobj", stream), None
            while chunk := text.read(_CHUNK_SIZE):
                chunk += text.readline(longest_line + 1)
                if len(chunk) - chunk.rfind("\n", 0, -1) - 1 > longest_line:
                    raise self.fault(
                        number + chunk.count("\n", 0, -1),
                        f"longer than {longest_line:,} characters.",
                        "Put one sentence on each line.",
                    )
                self._check_decoded(number, chunk)
                if "\ufeff" in chunk:  # files that were concatenated have a byte-order mark on several lines
                    chunk = chunk.removeprefix("\ufeff").replace("\n\ufeff", "\n")
                yield number, chunk if chunk.endswith("\n") else f"{chunk}\n"
                number += chunk.count("\n")
                if shown:  # the bar starts here, so that a look at the first lines shows none
                    advance = advance or opened.enter_context(progress(f"Reading {self.path.name}", total))
                    advance(raw.tell() - position)
                    position = raw.tell()

    def lines(self) -> Iterator[Line]:
        """Yield each line with its number, without the line end."""
        for number, chunk in self.chunks():
            yield from enumerate(chunk[:-1].split("\n"), start=number)

    def filled_lines(
        self, wanted: Set[int] | None = None, strip: bool = True
    ) -> Iterator[tuple[Sequence[int], list[str]]]:
        """Yield the lines that are not blank, in batches, with their row numbers (counted from 0).

        With `wanted`, only the lines with those row numbers are yielded.
        """
        for number, chunk in self.chunks():
            lines = chunk[:-1].split("\n")
            rows: Sequence[int] = range(number - 1, number - 1 + len(lines))
            if wanted is not None:
                rows = list(filter(wanted.__contains__, rows))
                lines = [lines[row - number + 1] for row in rows]
            if any(stripped := list(map(str.strip, lines))):
                yield list(compress(rows, stripped)), list(compress(stripped if strip else lines, stripped))

    def head(self, count: int) -> list[str]:
        """Return the first lines."""
        return [line for _, line in islice(self.lines(), count)]

    def blocks(self) -> Iterator[list[Line]]:
        """Yield the runs of lines between blank lines."""
        block: list[Line] = []
        for line in self.lines():
            if line[1].strip():
                block.append(line)
            elif block:
                yield block
                block = []
        if block:
            yield block

    def sentence_blocks(
        self, has_words: Callable[[list[Line]], bool], wanted: Set[int] | None
    ) -> Iterator[tuple[int, list[Line]]]:
        """Yield the blocks that have words, numbered from 0. With `wanted`, yield only those with these numbers."""
        numbered = enumerate(filter(has_words, self.blocks()))
        return numbered if wanted is None else (block for block in numbered if block[0] in wanted)

    def fault(self, number: int, problem: str, hint: str = "") -> RepanaError:
        """Build the error for a problem on a line."""
        return RepanaError(f"{self.path}, line {number}: {problem}", hint=hint)

    def _check_decoded(self, number: int, chunk: str) -> None:
        """Raise an error that names the line if a chunk holds bytes that are not text."""
        try:
            is_valid = b"\0" not in chunk.encode()  # several times faster than the search below
        except UnicodeEncodeError:
            is_valid = False
        if not is_valid and (invalid := _UNDECODED.search(chunk)):
            line = number + chunk.count("\n", 0, invalid.start())
            raise self.fault(
                line, f"not valid {self.encoding} text.", f"Save it as UTF-8, or pass {option('encoding')}."
            )


def check_expansion(path: Path) -> None:
    """Refuse a small gzip file that would fill the memory or take hours to read."""
    with bytes_of(path) as stream:
        while isinstance(stream, gzip.GzipFile) and stream.read(1 << 20):
            check_unpacked_size(path, stream.tell())


def check_unpacked_size(path: Path, unpacked_bytes: int) -> None:
    """Refuse a compressed file if it unpacks to far more than real data would."""
    if unpacked_bytes > max(_HARMLESS_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise RepanaError(
            f"{path}: expands more than {MAX_EXPANSION} times.", hint="If it really is a corpus, unpack it first."
        )


@contextmanager
def bytes_of(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that may be gzipped, and turn every failure to read it into a `RepanaError`."""
    try:
        with path.open("rb") as raw:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise RepanaError(
            f"{path}: a damaged gzip file ({first_line(error)}).", hint="Download or compress it again."
        ) from None
    except UnicodeError as error:
        raise RepanaError(f"{path}: cannot be decoded ({first_line(error)}).", hint="Save it as UTF-8.") from None
    except OSError as error:
        raise RepanaError(
            f"{path}: cannot be read ({error.strerror}).", hint="Check the path and its permissions."
        ) from None


def _non_ascii_lines(path: Path) -> bytes:
    """Return the first lines that are not all ASCII. Only these tell encodings apart."""
    with bytes_of(path) as stream:
        chunks = iter(partial(stream.readlines, _CHUNK_SIZE), [])
        runs = filterfalse(bytes.isascii, chain.from_iterable(chunks))
        lines = filterfalse(bytes.isascii, chain.from_iterable(map(bytes.splitlines, runs)))
        return b"\n".join(islice(lines, _COMPARED_LINES))


def _holds_utf_8(data: bytes) -> bool:
    """Return whether more of the bytes are valid UTF-8 than chance explains, so Windows-1252 would garble them."""
    text = data.decode(errors="replace")
    invalid = text.count("\ufffd")
    return 20 * (len(text) - len(text.encode("ascii", "ignore")) - invalid) >= invalid
