"""Small tables of text that the report shows under a study's figures."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from repana.studies.common.passages import passage
from repana.studies.subject import Subject

Cell = Sequence[str]
"""Plain text, or a `passage`, whose middle part is highlighted."""
Listing = dict[str, Any]


def listing(title: str, caption: str, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Listing:
    """Return a table in the form that is saved. A study returns its tables as `Findings.examples["listings"]`."""
    return {"title": title, "caption": caption, "columns": list(columns), "rows": [list(row) for row in rows]}


def quoted(text: str) -> str:
    r"""Put a token's text in quotes, so that spaces and line breaks show.

    >>> print(quoted(" the"), quoted("\n"))
    " the" "\n"
    """
    return json.dumps(text, ensure_ascii=False)


def token_text(subject: Subject, row: int) -> str:
    """Return the part of the text that a token covers, or its name if it covers none, as a special token does."""
    token = subject.tokens.iloc[row]
    text = subject.columns.texts[token["sentence"]][token["start"] : token["end"]] if subject.modality.has_words else ""
    return str(text or token["token"])


def token_passage(subject: Subject, row: int) -> list[str]:
    """Return a token's text with its context. A token that a template adds is shown after the text before it."""
    token = subject.tokens.iloc[row]
    start = token["start"] if token["end"] else subject.tokens["end"].iloc[row - token["position"] : row + 1].max()
    before, _, after = passage(subject.columns.texts[token["sentence"]], start, max(start, token["end"]))
    return [before, token_text(subject, row), after]
