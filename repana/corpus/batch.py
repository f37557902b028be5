"""Consecutive plain-text entries held as columns, so that large files are read without an object for each row."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

to_json = json.JSONEncoder(ensure_ascii=False).encode
"""Serializes an entry for the corpus hash. Stores are keyed by that hash, so the output must never change."""
_to_json_lines = json.JSONEncoder(ensure_ascii=False, separators=("\n", ": ")).encode
_SCALARS = {str, int, float, bool, type(None)}


@dataclass(frozen=True)
class Batch:
    """Entries that have no words or turns, and that all have the same fields."""

    rows: Sequence[int]
    """The source row number of each entry."""
    texts: Sequence[str]
    targets: Sequence[str] | None = None
    fields: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: Sequence[int]) -> "Batch":
        """Return the entries at the given indices."""

        def pick(column: Sequence[Any]) -> list[Any]:
            return [column[index] for index in indices]

        targets = None if self.targets is None else pick(self.targets)
        return Batch(pick(self.rows), pick(self.texts), targets, {k: pick(v) for k, v in self.fields.items()})

    def without_blanks(self) -> "Batch":
        """Return the entries whose text, and target if any, is more than white space."""
        sides = [self.texts] if self.targets is None else [self.texts, self.targets]
        if all(map(str.strip, chain(*sides))):
            return self
        return self.take([index for index in range(len(self)) if all(side[index].strip() for side in sides)])

    def serialize(self) -> str:
        """Return the text that the corpus hash gets from these entries, the same as from one `Sentence` for each.

        >>> Batch([0], ["Hi"], fields={"stars": [5]}).serialize()
        '["Hi", null, null, {"stars": 5}, []]'
        """
        targets = repeat("null") if self.targets is None else _json_values(self.targets)
        parts = [repeat("["), _json_values(self.texts), repeat(", null, "), targets, repeat(", {")]
        for index, (name, values) in enumerate(self.fields.items()):
            parts += [repeat(f"{', ' if index else ''}{to_json(name)}: "), _json_values(values)]
        return "".join(chain.from_iterable(zip(*parts, repeat("}, []]"), strict=False)))


def _json_values(values: Sequence[Any]) -> list[str]:
    """Return the JSON text of each value. Scalars take a single call, since their JSON holds no line break."""
    if values and _SCALARS.issuperset(map(type, values)):
        return _to_json_lines(values)[1:-1].split("\n")
    return list(map(to_json, values))
