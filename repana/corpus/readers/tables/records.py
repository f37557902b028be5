"""Turn records into sentences. A record is an object in a JSON file, or a row of a Parquet file or a DataFrame."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa

from repana._utils.errors import RepanaError, option
from repana.corpus.batch import Batch
from repana.corpus.readers.columns import Columns, Fault, holds_sentences
from repana.corpus.sentence import Entry, Reader, Sentence, Turn
from repana.corpus.words import join, tagged_sentence

Record = dict[str, Any]
Chunk: TypeAlias = list[Record] | pa.RecordBatch
"""Consecutive records. In Arrow's form, all columns hold strings, numbers or booleans."""
Records = Callable[[Set[int] | None], Iterator[tuple[Sequence[int], Chunk]]]
"""Yields chunks of row numbers and records. It may leave out the rows that are not in the set that it is given."""
RowFault = Callable[[int, str, str], RepanaError]
"""Builds the error for a row number, from a problem and a hint."""

_HEAD_RECORDS = 100
_MESSAGE = '{"role": "user", "content": "Hello."}'
_SHAREGPT_ROLES = {"human": "user", **dict.fromkeys(["gpt", "chatgpt", "bard", "bing", "model"], "assistant")}


def read_records(records: Records, fault: RowFault, columns: Columns, description: str) -> Reader:
    """Return a reader of records whose text is a string, or a list of words, passages or messages."""
    chunks = records(None)
    rows, head = next(chunks, ((), []))
    if not head:
        return Reader(lambda _: iter(()))
    first_records = _as_records(head[:_HEAD_RECORDS])
    values = {name: [record.get(name) for record in first_records] for name in first_records[0]}
    text, target = columns.resolve(values, partial(fault, rows[0]))
    texts = (record.get(text) for _, chunk in chain([(rows, head)], chunks) for record in _as_records(chunk))
    first_text = next((value for value in texts if value not in (None, [])), None)
    is_list = isinstance(first_text, list) and not target
    is_chat = is_list and any(isinstance(item, dict) for item in first_text or ())
    has_passages = is_list and not is_chat and holds_sentences(values[text])

    def to_sentence(row: int, record: Record) -> Sentence:
        value = record.get(text)
        if is_chat:
            return _from_messages(record, text, partial(fault, row))
        if has_passages and isinstance(value, list) and all(isinstance(item, str) for item in value):
            record = {**record, text: "\n".join(value)}
        elif isinstance(value, list) and not target:
            return _from_words(record, text, partial(fault, row))
        return _from_text(record, text, target, partial(fault, row))

    def entries(wanted: Set[int] | None) -> Iterator[Entry]:
        for rows, chunk in records(wanted):
            if not is_chat and (batch := _as_batch(rows, chunk, text, target)):
                yield batch
                continue
            for row, record in zip(rows, _as_records(chunk), strict=True):
                if wanted is None or row in wanted:
                    yield replace(to_sentence(row, record), row=row)

    kind = "conversations" if is_chat else "lists of passages, each joined into one text" if has_passages else "words"
    description += f". {describe_columns(text, target)}" + (f" It holds {kind}." if is_list else "")
    return Reader(entries, description, is_table=True)


def describe_columns(text: str, target: str | None) -> str:
    """Return a sentence that names the text column and the target column."""
    return f"The text column is {text!r}" + (f", and the target column is {target!r}." if target else ".")


def _as_records(chunk: Chunk) -> list[Record]:
    """Return a chunk's rows as a list of dicts."""
    return chunk if isinstance(chunk, list) else list(chunk.to_pylist())


def _as_batch(rows: Sequence[int], records: Chunk, text: str, target: str | None) -> Batch | None:
    """Return records as columns, or None unless all have the same keys in the same order and a string as their text.

    `text` and `target` are column names, and `rows` has the records' row numbers.
    """
    if text == target:
        return None
    names = [text, target] if target else [text]
    if not isinstance(records, list):
        fields = dict(zip(records.schema.names, records.columns, strict=True))
        texts = [fields.pop(name) for name in names]
        if any(side.type not in (pa.string(), pa.large_string()) for side in texts):
            return None
    else:
        keys = list(records[0])
        if list(chain.from_iterable(records)) != keys * len(records) or not set(names) <= set(keys):
            return None
        values = list(chain.from_iterable(map(dict.values, records)))
        fields = {key: values[index :: len(keys)] for index, key in enumerate(keys)}
        sides = [fields.pop(name) for name in names]
        if any(set(map(type, side)) - {str, type(None)} for side in sides):
            return None
        texts = [[value or "" for value in side] for side in sides]
    return Batch(rows, texts[0], texts[1] if target else None, fields)


def _from_text(record: Record, text: str, target: str | None, fault: Fault) -> Sentence:
    """Build a sentence from a record whose text is a string. `text` and `target` are column names."""
    for name in (text, target) if target else (text,):
        if not isinstance(record.get(name, 0), str | None):
            raise fault(f"{name!r} is missing or is not a string.", f"Fix it, or pass {option('text_column')}.")
    fields = {name: value for name, value in record.items() if name not in (text, target)}
    return Sentence(record[text] or "", target=(record[target] or "") if target else None, fields=fields)


def _from_words(record: Record, text: str, fault: Fault) -> Sentence:
    """Build a sentence from the list of words in the column named `text`. Each other list has a label for each word.

    A word of white space alone, such as a no-break space, is dropped together with its labels.
    """
    forms = record[text]
    labels = {name: value for name, value in record.items() if isinstance(value, list) and name != text}
    if not all(isinstance(form, str) for form in forms):
        raise fault(f"{text!r} holds something other than words.", "List each word as a string.")
    for name, values in labels.items():
        if len(values) != len(forms):
            raise fault(f"{len(values)} {name!r} for {len(forms)} words.", "Give each word a label, or null.")
    kept = [index for index, form in enumerate(forms) if form.strip()]
    tags = [
        {name: str(values[index]) for name, values in labels.items() if values[index] is not None} for index in kept
    ]
    fields = {name: value for name, value in record.items() if not isinstance(value, list)}
    return replace(tagged_sentence(*join([forms[index] for index in kept]), tags), fields=fields)


def _from_messages(record: Record, column: str, fault: Fault) -> Sentence:
    """Build a conversation, whose text is the contents of its messages, each on a line of its own."""
    if not isinstance(record.get(column, 0), list | None):
        raise fault(f"{column!r} is missing or is not a list.", f"Write it like [{_MESSAGE}].")
    turns, start = [], 0
    for number, item in enumerate(record[column] or (), start=1):
        message = _standard_message(item) if isinstance(item, dict) else {}
        content = _message_text(message) if isinstance(message.get("role"), str) and message["role"] else None
        if content is None:
            raise fault(f"message {number} lacks a role, or its content is not text.", f"Write it like {_MESSAGE}.")
        turns.append(Turn(start, start + len(content), message | {"content": content}))
        start += len(content) + 1
    fields = {name: value for name, value in record.items() if name != column}
    return Sentence("\n".join(turn.message["content"] for turn in turns), fields=fields, turns=tuple(turns))


def _standard_message(message: Record) -> Record:
    """Return a message as chat templates expect it. ShareGPT's `from` and `value` become `role` and `content`."""
    # Arrow gives every message the keys of all others, as nulls, which a template would take for real.
    message = {key: value for key, value in message.items() if value is not None}
    if "role" not in message and isinstance(speaker := message.get("from"), str):
        return {"role": _SHAREGPT_ROLES.get(speaker.lower(), speaker), "content": message.get("value")}
    return message


def _message_text(message: Mapping[str, Any]) -> str | None:
    """Return the text of a message, or None if its content is something else. A bare tool call has empty text."""
    content = message.get("content")
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        return "".join(part["text"] for part in content)
    if content is None and message.get("tool_calls"):
        return ""
    return content if isinstance(content, str) else None
