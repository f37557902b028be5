"""Read data in memory: strings, DataFrames, Hugging Face datasets, streams, and lists of records or conversations."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from operator import eq
from pathlib import Path
from typing import Any, cast

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from repana._utils.errors import RepanaError, option
from repana._utils.progress import progress
from repana.corpus.batch import Batch
from repana.corpus.readers.columns import Columns
from repana.corpus.readers.tables.records import Chunk, Record, Records, RowFault, read_records
from repana.corpus.sentence import Reader
from repana.corpus.words import count_words

ARROW_BATCH_ROWS = 4096
_BATCH_ROWS = 1024
_PROGRESS_ROWS = 50_000
_MAX_COUNTED_WORDS = 128  # of one example, since a model may cut off the rest


def is_stream(source: Any) -> bool:
    """Return whether a source can be iterated but has no length, like a generator or a streaming dataset."""
    return isinstance(source, Iterable) and not hasattr(source, "__len__")


def take_from_stream(stream: Iterable[Any], columns: Columns, max_tokens: int | None) -> tuple[list[Any], bool]:
    """Take enough rows from a stream to fill a sample, and return them with whether the stream may hold more.

    No tokenizer is loaded yet, so words are counted instead: a text has at least as many tokens as words.
    """
    rows, words, class_names = [], 0, _class_names(stream)
    for row in stream:
        rows.append(to_record(row, class_names) if isinstance(row, Mapping) else row)
        text = rows[-1]
        if isinstance(text, dict) and (name := columns.find_text(list(text))):
            text = text[name]
        words += max(1, min(_count_words_in(text), _MAX_COUNTED_WORDS))
        if max_tokens and words > max_tokens:
            return rows, True
    return rows, False


def is_table(source: Any) -> bool:
    """Return whether a source has rows with columns. Datasets are recognized without importing their library."""
    if isinstance(source, pd.DataFrame) or hasattr(source, "column_names"):
        return True
    first = source[0] if isinstance(source, Sequence) and source else None
    return isinstance(first, Mapping) or (isinstance(first, list) and any(isinstance(item, Mapping) for item in first))


def read_rows(source: Any, columns: Columns, name: str = "corpus", description: str = "a table") -> Reader:
    """Return a reader of a table or of strings. `name` is what error messages call the source."""
    if not is_table(source):
        return replace(read_strings(source, name), description="" if name == "corpus" else f"{description} of strings.")
    if isinstance(source, Mapping):
        splits = ", ".join(map(str, source))
        raise RepanaError(f"{name} holds the splits {splits}.", hint="Pass one, as in dataset['train'].")
    class_names, fault = _class_names(source), row_fault(name)

    def checked(number: int, row: Any) -> Record:
        if not isinstance(row, Mapping | list):
            raise fault(number, f"is a {type(row).__name__}, unlike the first row.", "Make all rows alike.")
        return to_record({"messages": row} if isinstance(row, list) else row, class_names)

    def records(wanted: Set[int] | None) -> Iterator[tuple[Sequence[int], Chunk]]:
        if (batches := _arrow_batches(source)) is not None:
            yield from arrow_chunks(batches, class_names, wanted)
            return
        rows = (row for row in enumerate(_iterate_rows(source)) if wanted is None or row[0] in wanted)
        while chunk := list(islice(rows, _BATCH_ROWS)):
            numbers, given = map(list, zip(*chunk, strict=True))
            yield numbers, given if not class_names and _are_plain(given) else [checked(*row) for row in chunk]

    return read_records(with_progress(records, name, len(source)), fault, columns, description)


def read_strings(source: Iterable[str], name: str) -> Reader:
    """Return a reader of strings, one for each sentence. `name` is what error messages call the source."""
    if not isinstance(source, Iterable) or isinstance(source, Mapping) or hasattr(source, "columns"):
        raise RepanaError(
            f"{name} is a {type(source).__name__}.", hint="Pass a file, strings, a DataFrame or a dataset."
        )
    texts = list(source)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise RepanaError(f"{name}[{index}] is a {type(text).__name__}, not a string.", "Pass sentences as text.")

    def entries(_: Set[int] | None) -> Iterator[Batch]:
        for start in range(0, len(texts), _BATCH_ROWS):
            chunk = list(map(str, texts[start : start + _BATCH_ROWS]))
            yield Batch(range(start, start + len(chunk)), chunk)

    return Reader(entries)


def arrow_chunks(
    batches: Iterable[pa.RecordBatch], class_names: Mapping[str, list[str] | None], wanted: Set[int] | None
) -> Iterator[tuple[Sequence[int], Chunk]]:
    """Yield (row numbers, rows) for each Arrow batch, with the values that `to_record` would give.

    `wanted` has the numbers (from 0) of the rows to read, or is None for all.
    """
    start = 0
    for batch in batches:
        rows: Sequence[int] = range(start, start := start + len(batch))
        if wanted is not None:
            rows, first = list(filter(wanted.__contains__, rows)), start - len(batch)
            batch = batch.take(pa.array([row - first for row in rows], pa.int64()))
        if rows and all(map(_is_scalar, batch.schema.types)):
            names = batch.schema.names
            yield rows, pa.record_batch([_plain_column(batch[name], class_names.get(name)) for name in names], names)
        elif rows:
            yield rows, [to_record(row, class_names) for row in batch.to_pylist()]


def with_progress(records: Records, name: str, total: int) -> Records:
    """Add a progress bar to each pass over a source that has many rows."""

    def shown(wanted: Set[int] | None) -> Iterator[tuple[Sequence[int], Chunk]]:
        chunks, done = records(wanted), 0
        yield from islice(chunks, 1)  # a look at the first rows shows no bar
        with progress(f"Reading {Path(name).name}", total) as advance:
            for rows, chunk in chunks:
                yield rows, chunk
                advance(rows[-1] + 1 - done)
                done = rows[-1] + 1
            advance(total - done)

    return shown if total > _PROGRESS_ROWS else records


def stream_note(count: int) -> str:
    """Return the note for a stream of which only the first `count` rows were read."""
    return (
        f"The corpus is a stream, and only its first {count:,} rows were read, so this is not a uniform sample of it. "
        f"Shuffle the stream first, or pass a list. {option('max_tokens')} sets how far it is read."
    )


def row_fault(name: str) -> RowFault:
    """Return a builder of errors that name a row of the source."""
    return lambda row, problem, hint: RepanaError(f"{name}, row {row}: {problem}", hint=hint)


def to_record(row: Mapping[Any, Any], class_names: Mapping[str, list[str] | None]) -> Record:
    """Return a row with plain values, and with names in place of class numbers."""
    return {str(name): _with_class_names(plain(value), class_names.get(name)) for name, value in row.items()}


def plain(value: Any) -> Any:
    """Convert a value to the types of JSON. A missing value becomes None, and a date or other object its text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and math.isnan(value)):
        return None
    return value if isinstance(value, float) else str(value).partition(" at 0x")[0]


def _are_plain(rows: list[Any]) -> bool:
    """Return whether rows are already flat records, which `to_record` would leave as they are."""
    if set(map(type, rows)) != {dict} or set(map(type, chain.from_iterable(rows))) != {str}:
        return False
    values = list(chain.from_iterable(map(dict.values, rows)))
    return set(map(type, values)) <= {str, int, float, bool, type(None)} and all(map(eq, values, values))  # no NaN


def _arrow_batches(source: Any) -> Iterable[pa.RecordBatch] | None:
    """Return a DataFrame or a dataset as Arrow batches, which are far faster to read, if all its cells are scalars."""
    if isinstance(source, pd.DataFrame):
        kinds = (pd.api.types.infer_dtype(column) for _, column in source.items())
        if source.columns.map(str).is_unique and set(kinds) <= {"string", "integer", "floating", "boolean"}:
            with suppress(OverflowError, UnicodeEncodeError):  # huge integers and broken text are left to `plain`
                table = pa.Table.from_pandas(source.rename(columns=str), preserve_index=False)
                return cast(list[pa.RecordBatch], table.to_batches(ARROW_BATCH_ROWS))
    elif _is_plain_dataset(source):
        tables = source.with_format("arrow").iter(ARROW_BATCH_ROWS)
        return (batch for table in tables for batch in table.combine_chunks().to_batches())
    return None


def _is_plain_dataset(source: Any) -> bool:
    """Return whether a source is a Hugging Face dataset of scalars that has no transform and hides no column."""
    settings = getattr(source, "format", None)
    is_unformatted = isinstance(settings, dict) and not settings["type"] and settings["columns"] == source.column_names
    return is_unformatted and all(map(_is_scalar, source.data.schema.types))


def _is_scalar(kind: pa.DataType) -> bool:
    scalars = (pa.string(), pa.large_string(), pa.bool_(), pa.float32(), pa.float64())
    return bool(pa.types.is_integer(kind) or kind in scalars)


def _plain_column(column: pa.Array, names: list[str] | None) -> pa.Array:
    """Return a column with NaN as a missing value, and with names in place of class numbers."""
    if pa.types.is_floating(column.type):
        return pc.if_else(column.is_nan(), None, column)
    if names and pa.types.is_integer(column.type):
        return pa.array(names).take(pc.index_in(column, pa.array(range(len(names)))))
    return column


def _iterate_rows(source: Any) -> Iterable[Any]:
    """Return the rows of a DataFrame, an Arrow table or any other iterable."""
    if isinstance(source, pd.DataFrame):
        return (dict(zip(source.columns, row, strict=True)) for row in source.itertuples(index=False, name=None))
    return source.to_pylist() if hasattr(source, "to_pylist") else source


def _count_words_in(value: Any) -> int:
    """Count the words of a text or a list of texts. Of a record or a message, only the longest value counts."""
    if isinstance(value, dict):
        return max(map(_count_words_in, value.values()), default=0)
    if isinstance(value, list):
        return sum(map(_count_words_in, value))
    return count_words(value[:10_000]) if isinstance(value, str) else 0


def _class_names(source: Any) -> dict[str, list[str] | None]:
    """Return the class names of each column of a Hugging Face dataset."""
    features = getattr(source, "features", None)
    if not isinstance(features, Mapping):
        return {}
    return {name: getattr(getattr(feature, "feature", feature), "names", None) for name, feature in features.items()}


def _with_class_names(value: Any, names: list[str] | None) -> Any:
    """Replace class numbers by their names. A dataset marks a missing label with -1."""
    if names and isinstance(value, list):
        return [_with_class_names(item, names) for item in value]
    if names and isinstance(value, int):
        return names[value] if 0 <= value < len(names) else None
    return value
