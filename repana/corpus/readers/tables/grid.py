"""Turn rows of text cells, from a delimited file or a spreadsheet, into a reader of typed columns."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from tempfile import SpooledTemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from repana._utils.errors import RepanaError, option
from repana.corpus.batch import WHITE_SPACE, Batch
from repana.corpus.readers.columns import Columns
from repana.corpus.readers.tables.header import Row, unique_names
from repana.corpus.readers.tables.records import describe_columns
from repana.corpus.sentence import Reader

# Cells of these forms enter the corpus hash as numbers, so the forms must not change. `ColumnProfile` finds the rest.
_INTEGER = r"-?(?:0|[1-9][0-9]{0,17})"
_HASHED_AS = {pa.int64(): f"^{_INTEGER}$", pa.float64(): rf"^{_INTEGER}(?:\.[0-9]+(?:[eE][-+]?[0-9]{{1,2}})?)?$"}
_MEMORY_BYTES = 1 << 25
_HEAD_ROWS = 100

Cells = tuple[Iterable[int], list[list[str]]]
"""Consecutive rows of a table: the line on which each starts, which is worked out only if needed, and its cells."""


@dataclass(frozen=True)
class Grid:
    """The rows of a table below its header."""

    chunks: Iterable[Cells]
    header: Row | None
    fault: Callable[[int, str, str], RepanaError]
    """Builds the error for a line, from a problem and a hint."""
    description: str
    delimiter: str = ""
    width: int = 0
    """The most cells in any row, if the table has no header and that is known."""


def read_grid(grid: Grid, columns: Columns) -> Reader:
    """Parse a table once, and return a reader of its rows.

    A column is numeric only if all of it is, so the cells wait in a temporary Arrow file until the types are known.
    """
    chunks = iter(grid.chunks)
    first: Cells = next(chunks, ([], []))
    header = grid.header.cells if grid.header else [""] * max([grid.width, *map(len, first[1])])
    names = unique_names(header)
    head = [[*map(str.strip, cells), *[""] * len(names)] for cells in first[1][:_HEAD_ROWS]]
    named_width = Row(0, header).width if grid.header else 0
    shown = {name: [cells[index] for cells in head] for index, name in enumerate(names)}
    shown = {name: values for index, (name, values) in enumerate(shown.items()) if index < named_width or any(values)}
    line = max(1, grid.header.line if grid.header else 1)
    text, target = columns.resolve(shown, partial(grid.fault, line), has_header=bool(grid.header))

    table = _SpooledTable(names, untyped={text, target})
    table.write(_checked(grid, chunk, len(names), names.index(text)) for chunk in chain([first], chunks))
    kept = [name for index, name in enumerate(names) if index < named_width or name in table.filled]
    fields = [name for name in kept if name not in (text, target)]

    def entries(_: Set[int] | None) -> Iterator[Batch]:
        for rows, values in table.read():
            texts, targets = values[text], values[target] if target else None
            yield Batch(rows, texts, targets, {name: values[name] for name in fields})

    description = f"{grid.description}{'' if grid.header else ' without a header'}. {describe_columns(text, target)}"
    if not grid.header:
        description += (
            f" Choose columns by their numbers, as in {option('text_column', '2')} or {option('label', '1')}."
        )
    return Reader(entries, description, is_table=True)


def _checked(grid: Grid, chunk: Cells, width: int, text_index: int) -> list[pa.Array]:
    """Return the stripped columns of some rows. Pad short rows, and refuse those that would lose a cell."""
    lines, rows = chunk
    if set(map(len, rows)) != {width}:
        for line, cells in zip(lines, rows, strict=True):
            if "".join(cells[width:]).strip() or (len(cells) <= text_index and "".join(cells).strip()):
                hint = f"Quote any text that holds {grid.delimiter!r}."
                raise grid.fault(line, f"{len(cells)} cells under {width} columns.", hint)
        rows = [(cells + [""] * width)[:width] for cells in rows]
    cells = pc.utf8_trim(pa.array(chain.from_iterable(rows), pa.string(), size=len(rows) * width), WHITE_SPACE)
    return [cells.take(np.arange(index, len(cells), width)) for index in range(width)]


class _SpooledTable:
    """Columns of text that move from memory to a temporary file when they grow large. The file goes with the object."""

    def __init__(self, names: Sequence[str], untyped: Set[str | None]) -> None:
        self._names = names
        self._possible_types = {name: list(_HASHED_AS) for name in names if name not in untyped}
        self._file = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115 - it lives as long as the corpus
        weakref.finalize(self, self._file.close)
        self.filled: set[str] = set()
        """The columns that have a cell which is not empty."""

    def write(self, chunks: Iterable[list[pa.Array]]) -> None:
        """Store all rows, given as chunks of columns. Rows of empty cells are counted but not stored."""
        schema, count = pa.schema([("", pa.int64()), *((name, pa.string()) for name in self._names)]), 0
        with pa.ipc.new_file(self._file, schema) as writer:
            for columns in chunks:
                rows = np.arange(count, count := count + len(columns[0]))
                is_filled = np.array([np.asarray(pc.not_equal(column, "")) for column in columns])
                self.filled.update(compress(self._names, map(np.any, is_filled)))
                batch = pa.record_batch([rows, *columns], schema=schema).filter(is_filled.any(axis=0))
                for name, types in self._possible_types.items():
                    while types and not _all_match(batch[name], _HASHED_AS[types[0]]):
                        del types[0]
                writer.write_batch(batch)

    def read(self) -> Iterator[tuple[np.ndarray, dict[str, pa.Array]]]:
        """Yield chunks of row numbers and typed columns. Empty cells are None, except in the untyped columns."""
        file = pa.ipc.open_file(self._file)
        for index in range(file.num_record_batches):
            batch = file.get_batch(index)
            columns = {name: batch[name] for name in self._names}
            for name, types in self._possible_types.items():
                cells = pc.if_else(pc.equal(columns[name], ""), None, columns[name])
                columns[name] = cells.cast(types[0]) if types else cells
            yield batch[0].to_numpy(), columns


def _all_match(cells: pa.Array, pattern: str) -> bool:
    """Return whether every cell is empty or matches a regular expression."""
    return bool(pc.all(pc.match_substring_regex(cells.unique(), f"^$|{pattern}"), min_count=0).as_py())
