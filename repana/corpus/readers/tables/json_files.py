"""Read JSON Lines files, and JSON files that hold an array of records."""

import json
import sys
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

from repana._utils.errors import RepanaError
from repana.corpus.readers.columns import Columns
from repana.corpus.readers.frames import read_rows
from repana.corpus.readers.tables.records import Record, read_records
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Reader

_MAX_DEPTH = 100
_TOO_DEEP = (f"JSON nested over {_MAX_DEPTH} deep.", "Keep the text and its labels at the top level.")
_LONG_INTEGER = 19  # digits
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
# An integer that does not fit in 64 bits is an id, so it stays text.
_DECODER = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < _LONG_INTEGER else digits)


def read_jsonl(file: TextFile, columns: Columns) -> Reader:
    """Read a file with one JSON object on each line."""

    def records(wanted: Set[int] | None) -> Iterator[tuple[Sequence[int], list[Record]]]:
        for rows, lines in replace(file, shows_progress=True).filled_lines(wanted):
            yield rows, _parse_together(lines) or [_parse_line(file, *line) for line in zip(rows, lines, strict=True)]

    return read_records(records, lambda row, *problem: file.fault(row + 1, *problem), columns, "JSON Lines")


def read_json(file: TextFile, columns: Columns) -> Reader:
    """Read a JSON array of records, strings or conversations. The whole file is held in memory."""
    chunks = replace(file, shows_progress=True).chunks(longest_line=sys.maxsize - 1)
    content = _parse(file, 1, "".join(chunk for _, chunk in chunks))
    if (rows := _find_array(content, columns)) is None:
        raise RepanaError(f"{file.path}: holds no single array of records.", hint='Write it like [{"text": "Hello."}].')
    return read_rows(rows, columns, str(file.path), "a JSON array")


def is_json_lines(file: TextFile, columns: Columns) -> bool:
    """Return whether a file of JSON has one record on each line, rather than a single document.

    A file with a single line could be either. If that line has the text column of `columns`, it is a record.
    """
    lines = (
        line for _, chunk in file.chunks(longest_line=sys.maxsize - 1) for line in chunk.split("\n") if line.strip()
    )
    first = next(lines, "")
    with suppress(ValueError, RecursionError):
        if first.lstrip().startswith("{"):
            record = _DECODER.decode(first)
            return next(lines, None) is not None or _find_array(record, columns) is None
    return not first


def _find_array(content: Any, columns: Columns) -> list[Any] | None:
    """Return the records of a JSON document: the document itself, its only array of objects, or pandas' columns."""
    if not isinstance(content, dict):
        return content if isinstance(content, list) else None
    if content and all(isinstance(column, dict) for column in content.values()):
        keys = next(iter(content.values()))
        return [{name: column.get(key) for name, column in content.items()} for key in keys]
    arrays = [
        name for name, value in content.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(arrays) != 1 or columns.find_text(list(content)) or {"role", "from"} & content[arrays[0]][0].keys():
        return None
    return list(content[arrays[0]])


def _parse_together(lines: list[str]) -> list[Record] | None:
    """Parse many lines in one call, which is much faster. Return None unless each line is a plain, valid object."""
    text = "[" + ",\n".join(lines) + "]"
    has_long_number = b"0" * _LONG_INTEGER in text.encode().translate(_DIGITS_TO_ZERO)
    with suppress(ValueError, RecursionError):
        records: list[Record] = _DECODER.decode(text) if has_long_number else json.loads(text)
        if len(records) == len(lines) and set(map(type, records)) == {dict}:
            is_flat = text.count("[") + text.count("{") < len(lines) + _MAX_DEPTH
            return records if is_flat or not _is_too_deep(records, 0) else None
    return None


def _parse_line(file: TextFile, row: int, line: str) -> Record:
    """Parse one line of a JSON Lines file, which must hold an object."""
    if not isinstance(record := _parse(file, row + 1, line), dict):
        raise file.fault(row + 1, "not a JSON object.", 'Write each line like {"text": "A sentence."}.')
    return record


def _parse(file: TextFile, first_line: int, text: str) -> Any:
    """Parse JSON that starts on the given line of a file."""
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        hint = "Fix it. In JSON Lines, put one whole object on each line."
        raise file.fault(first_line + error.lineno - 1, f"not JSON ({error.msg}).", hint) from None
    except RecursionError:
        raise file.fault(first_line, *_TOO_DEEP) from None
    if _is_too_deep([value], 0):
        raise file.fault(first_line, *_TOO_DEEP)
    return value


def _is_too_deep(values: list[Any], depth: int) -> bool:
    """Return whether values that lie inside `depth` lists and objects nest deeper than the limit."""
    for _ in range(depth, _MAX_DEPTH + 1):
        if {dict, list}.isdisjoint(map(type, values)):
            return False
        containers = (value for value in values if isinstance(value, dict | list))
        values = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
    return True
