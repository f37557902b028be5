"""Split text into the words that collocations are made of, and find listed collocations in it."""

import unicodedata
from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np
import regex

MAX_NGRAM_WORDS = 5
_WORD = r"[\p{L}\p{M}\p{N}]+(?:['’-][\p{L}\p{M}\p{N}]+)*"
_RUN = regex.compile(rf"{_WORD}(?: +{_WORD})*")
_WORDS = regex.compile(rf"({_WORD})|\S")


def runs_of_words(text: str) -> Iterator[list[str]]:
    """Yield the runs of lower-case words between punctuation marks.

    >>> list(runs_of_words("New York, at last"))
    [['new', 'york'], ['at', 'last']]
    """
    return (run.split() for run in _RUN.findall(_normalize(text)))


class Worded(NamedTuple):
    """A tokenized text, split into words and single punctuation marks."""

    forms: list[str]
    """The lower-case words. A punctuation mark is an empty string."""
    of_token: np.ndarray
    """For each token, the word or mark that holds its last character. White space goes with what follows."""

    @classmethod
    def of(cls, text: str, token_ends: np.ndarray) -> "Worded":
        """Split a text, given the character offset at which each of its tokens ends."""
        matches = list(_WORDS.finditer(text))
        forms = [_normalize(match[1] or "") for match in matches]
        return cls(forms, np.searchsorted([match.end() for match in matches], token_ends))

    def matches(self, entries: Container[str]) -> list[tuple[int, int]]:
        """Return the spans of words that are among the entries, except those inside a longer match."""
        spans, last_end = [], 0
        for start in range(len(self.forms)):
            ends = range(min(len(self.forms), start + MAX_NGRAM_WORDS), max(last_end, start + 1), -1)
            if end := next((end for end in ends if " ".join(self.forms[start:end]) in entries), 0):
                spans.append((start, last_end := end))
        return spans


def _normalize(text: str) -> str:
    """Return a text in lower case, with composed accents and straight apostrophes."""
    return unicodedata.normalize("NFC", text).lower().replace("’", "'")
