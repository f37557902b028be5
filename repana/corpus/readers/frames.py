"""Tables in memory as corpora: DataFrames, Hugging Face datasets, and lists of records or of conversations."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from repana._utils.errors import RepanaError
from repana.corpus.readers.columns import Columns
from repana.corpus.readers.records import Record, read_records
from repana.corpus.sentence import Sentence


def is_table(source: Any) -> bool:
    """Datasets are known by their attributes, so that their library need not be installed."""
    if isinstance(source, pd.DataFrame) or hasattr(source, "column_names"):
        return True
    first = source[0] if isinstance(source, Sequence) and source else None
    return isinstance(first, Mapping) or (isinstance(first, list) and any(isinstance(one, Mapping) for one in first))


def reader(source: Any, columns: Columns) -> Callable[[], Iterator[Sentence]]:
    if isinstance(source, Mapping):
        raise RepanaError(f"corpus holds the splits {', '.join(map(str, source))}. Pass one, as in dataset['train'].")
    features = getattr(source, "features", None)
    names = {name: _class_names(kind) for name, kind in features.items()} if isinstance(features, Mapping) else {}
    if not hasattr(source, "__len__"):  # a stream may give other rows each time
        source = list(source)

    def records() -> Iterator[Record]:
        for number, row in enumerate(_rows(source)):
            fault = partial(_fault, number)
            row = {"messages": row} if isinstance(row, list) else row
            if not isinstance(row, Mapping):
                raise fault(f"is a {type(row).__name__}, unlike the first row. Make all rows alike.")
            yield {str(name): _named(plain(value), names.get(name)) for name, value in row.items()}, fault

    return lambda: read_records(records(), columns)


def plain(value: Any) -> Any:
    """As JSON would hold it. What is missing is None, and what JSON has no kind for, such as a date, is its text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and math.isnan(value)):
        return None
    return value if isinstance(value, str | int | float) else str(value).partition(" at 0x")[0]


def _rows(source: Any) -> Iterable[Any]:
    if isinstance(source, pd.DataFrame):
        return (dict(zip(source.columns, row, strict=True)) for row in source.itertuples(index=False, name=None))
    return source.to_pylist() if hasattr(source, "to_pylist") else source


def _class_names(feature: Any) -> list[str] | None:
    return getattr(getattr(feature, "feature", feature), "names", None)


def _named(value: Any, names: list[str] | None) -> Any:
    """A dataset's class by its name. -1 is its mark for a missing label."""
    if names and isinstance(value, list):
        return [_named(item, names) for item in value]
    return (names[value] if value >= 0 else None) if names and isinstance(value, int) else value


def _fault(number: int, problem: str) -> RepanaError:
    return RepanaError(f"corpus, row {number}: {problem.replace('--text-column', 'text_column=')}")
