"""Consecutive plain-text entries held as columns, so that large files are read without an object for each row."""

import json
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

to_json = json.JSONEncoder(ensure_ascii=False).encode
"""Serializes an entry for the corpus hash. Stores are keyed by that hash, so the output must never change."""
WHITE_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
"""The characters that `str.strip` removes."""
BATCH_BYTES = 1 << 22

_to_json_lines = json.JSONEncoder(ensure_ascii=False, separators=("\n", ": ")).encode
_SCALARS = {str, int, float, bool, type(None)}
_UNESCAPED_BYTES = bytes(byte for byte in range(32, 256) if byte not in b'"\\')

Column: TypeAlias = Sequence[Any] | pa.Array
"""Python values, or an Arrow array of strings, numbers or booleans."""


@dataclass(frozen=True)
class Batch:
    """Entries that have no words or turns, and that all have the same fields."""

    rows: Sequence[int] | np.ndarray
    """The source row number of each entry."""
    texts: Column
    targets: Column | None = None
    fields: Mapping[str, Column] = field(default_factory=dict)
    starts_document: bool = False
    """Whether a new document begins with the first entry."""

    def __len__(self) -> int:
        return len(self.texts)

    def filter(self, is_kept: np.ndarray) -> "Batch":
        """Return the entries at which a boolean array is true."""
        if is_kept.all():
            return self

        def pick(column: Column) -> Column:
            return column.filter(is_kept) if isinstance(column, pa.Array) else list(compress(column, is_kept.tolist()))

        fields = {name: pick(column) for name, column in self.fields.items()}
        targets = None if self.targets is None else pick(self.targets)
        return Batch(np.asarray(self.rows)[is_kept], pick(self.texts), targets, fields, self.starts_document)

    def parts(self) -> Iterator["Batch"]:
        """Yield the entries in batches of a few megabytes, so that long documents cost bounded memory."""
        size = self.texts.nbytes if isinstance(self.texts, pa.Array) else sum(map(len, self.texts))
        step = max(1, len(self) * BATCH_BYTES // max(1, size))
        for start in range(0, len(self), step):
            part = slice(start, start + step)
            fields = {name: column[part] for name, column in self.fields.items()}
            yield Batch(self.rows[part], self.texts[part], None if self.targets is None else self.targets[part], fields)

    def with_rows(self, wanted: Set[int]) -> "Batch":
        """Return the entries that have one of the given row numbers."""
        return self.filter(np.fromiter(map(wanted.__contains__, np.asarray(self.rows).tolist()), bool))

    def without_blanks(self) -> "Batch":
        """Return the entries whose text, and target if any, is more than white space."""
        is_filled = _is_filled(self.texts)
        return self.filter(is_filled if self.targets is None else is_filled & _is_filled(self.targets))

    def serialize(self) -> bytes:
        """Return the bytes that the corpus hash gets from these entries, the same as from one `Sentence` for each.

        >>> Batch([0], ["Hi"], fields={"stars": [5]}).serialize()
        b'["Hi", null, null, {"stars": 5}, []]'
        """
        targets = "null" if self.targets is None else _json_values(self.targets)
        parts = ["[", _json_values(self.texts), ", null, ", targets, ", {"]
        for index, (name, values) in enumerate(self.fields.items()):
            parts += [f"{', ' if index else ''}{to_json(name)}: ", _json_values(values)]
        entries = pc.binary_join_element_wise(*parts, "}, []]", "")
        return bytes(pc.binary_join(pa.ListArray.from_arrays([0, len(entries)], entries), "")[0].as_buffer())


def python_values(column: Column) -> Sequence[Any]:
    """Return the values of a column as Python objects."""
    return column.to_pylist() if isinstance(column, pa.Array) else column


def _is_filled(texts: Column) -> np.ndarray:
    """Return whether each text is more than white space."""
    if isinstance(texts, pa.Array):
        return np.asarray(pc.not_equal(pc.utf8_ltrim(texts, WHITE_SPACE), "").fill_null(False))
    return np.fromiter(map(bool, map(str.strip, texts)), bool, len(texts))


def _json_values(column: Column) -> pa.Array:
    """Return the text that `to_json` gives for each value, without a Python call for each."""
    if not isinstance(column, pa.Array):
        types = set(map(type, column))
        if types != {str}:  # the JSON of a scalar holds no line break
            texts = _to_json_lines(column)[1:-1].split("\n") if types <= _SCALARS else list(map(to_json, column))
            return pa.array(texts, pa.string())
    array = column if isinstance(column, pa.Array) else pa.array(column, pa.string())
    if pa.types.is_floating(array.type):  # Arrow writes floats in another way
        distinct = array.dictionary_encode(null_encoding="encode")
        return _json_values(distinct.dictionary.to_pylist()).take(distinct.indices)
    values = array.cast(pa.string())
    if array.type in (pa.string(), pa.large_string()):
        values = pa.concat_arrays([values])  # a slice would bring the whole column's buffer
        escaped = set(bytes(values.buffers()[2] or b"").translate(None, _UNESCAPED_BYTES).decode())
        for character in sorted(escaped, reverse=True):  # the backslash comes first
            values = pc.replace_substring(values, character, to_json(character)[1:-1])
        values = pc.binary_join_element_wise('"', values, '"', "")
    return values.fill_null("null")
