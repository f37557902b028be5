"""The words that collocations are made of, and where a list's entries occur in a text."""

import unicodedata
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np
import regex

LONGEST = 5
_WORD = r"[\p{L}\p{M}\p{N}]+(?:['’-][\p{L}\p{M}\p{N}]+)*"
_RUN = regex.compile(rf"{_WORD}(?: +{_WORD})*")
_WORDS = regex.compile(rf"({_WORD})|\S")


def runs_of_words(text: str) -> Iterator[list[str]]:
    """In small letters. Punctuation ends a run."""
    return (run.split() for run in _RUN.findall(_folded(text)))


class Worded(NamedTuple):
    """A tokenised text as its words and its single marks."""

    forms: list[str]
    """In small letters. A mark is an empty string."""
    of_token: np.ndarray
    """The word or mark that holds each token's last character. A token of white space goes with what follows."""

    @classmethod
    def of(cls, text: str, token_ends: np.ndarray) -> "Worded":
        found = list(_WORDS.finditer(text))
        return cls([_folded(one[1] or "") for one in found], np.searchsorted([one.end() for one in found], token_ends))

    def matches(self, entries: Container[str]) -> list[tuple[int, int]]:
        """The spans of words that are entries, but for those inside a longer one."""
        spans, reach = [], 0
        for start in range(len(self.forms)):
            ends = range(min(len(self.forms), start + LONGEST), max(reach, start + 1), -1)
            if end := next((end for end in ends if " ".join(self.forms[start:end]) in entries), 0):
                spans.append((start, reach := end))
        return spans


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower().replace("’", "'")
