"""Small tables of text that the report shows under a study's figures."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

Cell = str | list[str]
"""Plain text, or a `passage`, whose middle part is highlighted."""
Listing = dict[str, Any]


def listing(title: str, caption: str, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Listing:
    """Return a table in the form that is saved. A study returns its tables as `Findings.examples["listings"]`."""
    return {"title": title, "caption": caption, "columns": list(columns), "rows": [list(row) for row in rows]}


def quoted(piece: str) -> str:
    r"""Put a token in quotes, with the tokenizer's marks for spaces and line breaks turned back into those.

    >>> print(quoted("Ġthe"), quoted("Ċ"))
    " the" "\n"
    """
    return json.dumps(piece.translate(str.maketrans("Ġ▁Ċ", "  \n")), ensure_ascii=False)
