"""Decide which columns of a table hold the text and its translation."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from repana._utils.errors import RepanaError, option
from repana.corpus.words import count_words

Fault = Callable[[str, str], RepanaError]
"""Builds the error for the place that is being read, from a problem and a hint."""

_SOURCE_NAMES = ("source", "src")
_TARGET_NAMES = ("target", "tgt", "trg")
_FIRST_NAMES = ("sentence1", "sentence_a", "text1", "text_a", "question1", "premise")
SECOND_NAMES = ("sentence2", "sentence_b", "text2", "text_b", "question2", "hypothesis")
SCORE_NAMES = ("score", "relatedness_score", "similarity_score", "similarity")
_PLAIN_NAMES = ("text", "sentence", "content", "messages")
_TEXT_NAMES = (*_PLAIN_NAMES, *_FIRST_NAMES, *_SOURCE_NAMES, "tokens", "words")
SMILES = ("smiles", "canonical_smiles")
_FILE_NAME = re.compile(r".+\.[A-Za-z][A-Za-z0-9]{1,3}")
_MIN_SENTENCE_WORDS = 3


@dataclass(frozen=True)
class Columns:
    """The columns that the user chose for the text and its translation, by name in any case or by number from 1."""

    text: str | None = None
    target: str | None = None
    header: tuple[str, ...] = ()
    """Column names for a file that has none."""

    def find_text(self, names: Sequence[str]) -> str | None:
        """Return the name that was chosen for the text, or else that has a usual name for it."""
        return find(names, [self.text] if self.text else _TEXT_NAMES)

    def rank(self, names: Sequence[str]) -> float:
        """Return how unlikely a row is to be the header: 0 if it has the most usual name of the text, inf if none."""
        wanted = [self.text] if self.text and not self.text.isdecimal() else [*_TEXT_NAMES, *SMILES]
        return next((rank for rank, name in enumerate(wanted) if find(names, [name])), math.inf)

    def resolve(
        self, head: Mapping[str, Sequence[Any]], fault: Fault, has_header: bool = True
    ) -> tuple[str, str | None]:
        """Return the names of the text column and of the target column, if there is one.

        Args:
            head: The first values of each column, by name.
            fault: Builds the error if a column is not found.
            has_header: Whether the names come from the file.
        """
        names = list(head)
        known = ", ".join(repr(name[:30]) for name in names[:12])
        text = _by_name_or_number(names, self.text) if self.text else _default_text(head, has_header)
        if text is None:
            hint = f"Give the name or number of the text's column with {option('text_column')}."
            raise fault(f"no column {self.text or 'text'!r} among {known}.", hint)
        if not self.target:
            # Beside `text`, a column called `target` is usually a class label.
            return text, find(names, _TARGET_NAMES) if find([text], _SOURCE_NAMES) else None
        if (target := _by_name_or_number(names, self.target)) is None:
            raise fault(f"{option('target', self.target)} is neither a file nor a column among {known}.", "Check it.")
        return text, target


def find(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    """Return the first of the wanted names that is among `names` in any case. A number N also matches `column_N`.

    >>> find(["id", "Text"], ["sentence", "text"]), find(["column_1", "column_2"], ["2"])
    ('Text', 'column_2')
    """
    candidates = [*(name.casefold() for name in wanted), *(numbered(name) for name in wanted if name.isdecimal())]
    return next((name for candidate in candidates for name in names if name.strip().casefold() == candidate), None)


def numbered(number: int | str) -> str:
    """Return the name of a column that has no name in its file. Columns are numbered from 1."""
    return f"column_{number}"


def holds_sentences(values: Sequence[Any]) -> bool:
    """Return whether a column's values are sentences or lists of messages, rather than labels, ids or numbers."""
    if any(isinstance(value, list) and value and isinstance(value[0], dict) for value in values):
        return True
    passages = [item for value in values for item in (value if isinstance(value, list) else [value])]
    texts = [passage[:1000] for passage in passages if isinstance(passage, str) and passage]
    return bool(texts) and fmean(map(count_words, texts)) >= _MIN_SENTENCE_WORDS


def _by_name_or_number(names: Sequence[str], wanted: str) -> str | None:
    """Return the column with the given name or 1-based number, or None."""
    positions = {str(number): name for number, name in enumerate(names, start=1)}
    return find(names, [wanted]) or positions.get(wanted)


def _default_text(head: Mapping[str, Sequence[Any]], has_header: bool) -> str | None:
    """Choose the text column by its name, or else by its values. Return None if that would be a guess."""
    names = list(head)
    chats = [name for name in names if find([name], ["conversations", "conversation"]) and holds_sentences(head[name])]
    if name := find(names, [*_PLAIN_NAMES, *chats, *_TEXT_NAMES, *SMILES]):
        return name
    if len(names) == 1:
        return names[0]
    with_sentences = [name for name in names if holds_sentences(head[name])]
    if has_header:
        with_paths = [name for name in names if all(_FILE_NAME.fullmatch(str(value)) for value in head[name] if value)]
        candidates = with_sentences or [name for name in with_paths if any(head[name])]
        return candidates[0] if len(candidates) == 1 else None
    # Labels repeat, so among the candidates the text has far more distinct letters.
    letters = {name: sum(map(str.isalpha, "".join(set(head[name])))) for name in with_sentences or names}
    threshold = max(1, max(letters.values()) / (4 if with_sentences else 1))
    return next((name for name, count in letters.items() if count >= threshold), None)
