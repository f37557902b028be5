"""Numbered lines from a text file, however it was saved."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import IO, cast

from repana._utils.errors import RepanaError, first_line

LONGEST_LINE = 10_000_000
MOST_EXPANSION = 200  # text gives about 3, and CoNLL-U about 10
_HARMLESS_BYTES = 50_000_000
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x7f]")
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")

Line = tuple[int, str]


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    guessed: bool = False
    """Whether the encoding is a guess that the user should hear of."""

    @classmethod
    def open(cls, path: Path, encoding: str | None = None) -> "TextFile":
        check_expansion(path)
        with bytes_of(path) as stream:
            head = stream.read(1 << 16)
        if not head:
            raise RepanaError(f"{path}: the file is empty. Check that this is the right corpus.")
        if encoding:
            try:
                "".encode(encoding)
            except LookupError:
                raise RepanaError(f"--encoding {encoding}: not an encoding. Try utf-8, utf-16 or cp1252.") from None
            return cls(path, encoding)
        for mark, marked in _BYTE_ORDER_MARKS.items():
            if head.startswith(mark):
                return cls(path, marked)
        if b"\0" in head or len(_CONTROL.findall(head)) > len(head) / 50 or head.startswith(b"%PDF"):
            raise RepanaError(
                f"{path}: a binary file, not text. Export it as text or CSV; "
                "for unmarked UTF-16, pass --encoding utf-16-le."
            )
        return cls(path, "cp1252", guessed=True) if cls(path, "utf-8")._is_single_byte() else cls(path, "utf-8")

    @property
    def notes(self) -> list[str]:
        note = f"{self.path}: not UTF-8, so it was read as Windows-1252. If it is not, pass --encoding."
        return [note] * self.guessed

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def lines(self) -> Iterator[Line]:
        """Lines end at LF, CRLF or CR alone: U+2028 and its kin are text."""
        for number, line in self._decoded():
            if _UNDECODED.search(line) or "\0" in line:
                raise self.fault(number, f"not valid {self.encoding} text. Save it as UTF-8, or pass --encoding.")
            yield number, line.removeprefix("\ufeff")

    def head(self, count: int) -> list[str]:
        return [line for _, line in islice(self.lines(), count)]

    def blocks(self) -> Iterator[list[Line]]:
        """Runs of lines between blank lines."""
        for blank, lines in groupby(self.lines(), key=lambda line: not line[1].strip()):
            if not blank:
                yield list(lines)

    def fault(self, number: int, problem: str) -> RepanaError:
        return RepanaError(f"{self.path}, line {number}: {problem}")

    def _decoded(self) -> Iterator[Line]:
        with bytes_of(self.path) as stream, io.TextIOWrapper(stream, self.encoding, "surrogateescape") as text:
            for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), start=1):
                if len(line) > LONGEST_LINE:
                    raise self.fault(number, f"longer than {LONGEST_LINE:,} characters. Put one sentence on a line.")
                yield number, line.removesuffix("\n")

    def _is_single_byte(self) -> bool:
        """True if hardly a byte beyond ASCII decodes, as French may by chance. With more, it is damaged UTF-8."""
        undecoded = decoded = 0
        for _, line in self._decoded():
            if not line.isascii():
                undecoded += len(_UNDECODED.findall(line))
                decoded += len(_DECODED_BEYOND_ASCII.findall(line))
                if decoded > 1000 + undecoded:
                    return False
        return undecoded > 20 * decoded


def check_expansion(path: Path) -> None:
    """Refuses a small gzip file that would fill the memory, or take hours to read."""
    with bytes_of(path) as stream:
        most = max(_HARMLESS_BYTES, MOST_EXPANSION * path.stat().st_size)
        while isinstance(stream, gzip.GzipFile) and stream.read(1 << 20):
            if stream.tell() > most:
                raise RepanaError(
                    f"{path}: expands more than {MOST_EXPANSION} times. If it really is a corpus, unpack it first."
                )


@contextmanager
def bytes_of(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as raw:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise RepanaError(f"{path}: a damaged gzip file ({first_line(error)}). Fetch or compress it again.") from None
    except UnicodeError as error:
        raise RepanaError(f"{path}: cannot be decoded ({first_line(error)}). Save it as UTF-8.") from None
    except OSError as error:
        raise RepanaError(f"{path}: cannot be read ({error.strerror}). Check the path and its permissions.") from None
