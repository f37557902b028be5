"""Sentences from records: the objects of JSON Lines, or the rows of a DataFrame or a dataset."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from repana.corpus.readers.columns import Columns, Fault
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Sentence, Turn
from repana.corpus.words import join, tagged_sentence

Record = tuple[Mapping[str, Any], Fault]
DEEPEST = 100
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]')
_MESSAGE = '{"role": "user", "content": "Hello."}'


def read_jsonl(file: TextFile, columns: Columns) -> Iterator[Sentence]:
    return read_records(_objects(file), columns)


def read_records(records: Iterable[Record], columns: Columns) -> Iterator[Sentence]:
    """The text is a string, a list of words, or a list of messages."""
    names, chat = None, None
    for record, fault in records:
        names = names or columns.resolve(list(record), fault)
        text = record.get(names[0])
        listed = isinstance(text, list) and not names[1]
        chat = chat or (chat is None and listed and any(isinstance(item, dict) for item in text or ()))
        chat = None if text in (None, []) and not chat else chat
        if chat:
            yield _from_messages(record, names[0], fault)
        elif listed:
            yield _from_words(record, names[0], fault)
        else:
            for name in filter(None, names):
                if not isinstance(record.get(name, 0), str | None):
                    raise fault(f"{name!r} is missing or is not a string. Mend it, or pass --text-column.")
            yield from_columns(record, *names)


def from_columns(record: Mapping[str, Any], text: str, target: str | None) -> Sentence:
    fields = {name: value for name, value in record.items() if name not in (text, target)}
    return Sentence(record[text] or "", target=(record[target] or "") if target else None, fields=fields)


def _from_words(record: Mapping[str, Any], text: str, fault: Fault) -> Sentence:
    """The text is a list of words, and each other list is a label for every word."""
    forms = record[text]
    labels = {name: value for name, value in record.items() if isinstance(value, list) and name != text}
    if not all(isinstance(form, str) and form.strip() for form in forms):
        raise fault(f"{text!r} holds something other than words. List each word as a string.")
    for name, values in labels.items():
        if len(values) != len(forms):
            raise fault(f"{len(values)} {name!r} for {len(forms)} words. Give each word one, or null.")
    tags = [{name: str(own[n]) for name, own in labels.items() if own[n] is not None} for n in range(len(forms))]
    fields = {name: value for name, value in record.items() if not isinstance(value, list)}
    return replace(tagged_sentence(*join(forms), tags), fields=fields)


def _from_messages(record: Mapping[str, Any], column: str, fault: Fault) -> Sentence:
    """The text is the messages' contents, each on a line of its own."""
    if not isinstance(record.get(column, 0), list | None):
        raise fault(f"{column!r} is missing or is not a list. Write it like [{_MESSAGE}].")
    turns, contents, start = [], [], 0
    for number, message in enumerate(record[column] or (), start=1):
        has_role = isinstance(message, dict) and isinstance(message.get("role"), str) and message["role"]
        content = _content(message) if has_role else None
        if content is None:
            raise fault(f"message {number} lacks a role, or its content is not text. Write it like {_MESSAGE}.")
        # Arrow gives every message the keys of all others, as nulls, which a template would take for real.
        kept = {key: value for key, value in message.items() if value is not None}
        turns.append(Turn(start, start + len(content), kept | {"content": content}))
        contents.append(content)
        start += len(content) + 1
    fields = {name: value for name, value in record.items() if name != column}
    return Sentence("\n".join(contents), fields=fields, turns=tuple(turns))


def _content(message: Mapping[str, Any]) -> str | None:
    content = message.get("content")
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    return content if isinstance(content, str) else "" if content is None and message.get("tool_calls") else None


def _is_too_deep(line: str) -> bool:
    steps = ({"[": 1, "{": 1, "]": -1, "}": -1}.get(found[0][0], 0) for found in _STRING_OR_BRACKET.finditer(line))
    return any(depth > DEEPEST for depth in accumulate(steps))


def _objects(file: TextFile) -> Iterator[Record]:
    for number, line in file.lines():
        if not line.strip():
            continue
        if line.count("[") + line.count("{") > DEEPEST and _is_too_deep(line):
            raise file.fault(number, f"JSON nested over {DEEPEST} deep. Keep the text and its labels at the top level.")
        try:
            record = json.loads(line, parse_int=lambda digits: int(digits) if len(digits) <= 18 else digits)
        except ValueError as error:
            cause = getattr(error, "msg", "a number out of range")
            raise file.fault(number, f"not JSON ({cause}). Put one whole object on each line.") from None
        if not isinstance(record, dict):
            raise file.fault(number, 'not a JSON object. Write each line like {"text": "A sentence."}.')
        yield record, partial(file.fault, number)
