"""Between words and the natural sentence that a model should see."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import pairwise

from repana.corpus.sentence import Sentence, Word

Span = tuple[int, int]

_CHUNK = re.compile(r"\S+")
_JOINS_LEFT = re.compile(r"[.,;:!?%)\]}”’']+|n['’]t|['’](?:s|m|d|re|ve|ll)", re.IGNORECASE)
_CLITIC = re.compile(r"(?:n['’]t|['’](?:s|m|d|re|ve|ll))$", re.IGNORECASE)
_JOINS_RIGHT = re.compile(r"[(\[{“‘$£€]")


def split_words(text: str, clitics: bool = False) -> tuple[Word, ...]:
    """The words of plain text: what lies between spaces, with the punctuation at either end as words of its own.

    With `clitics`, English endings such as n't and 's are words too, as they are in the treebanks that taggers learn.
    """
    words = []
    for chunk in _CHUNK.finditer(text):
        start, end = first, last = chunk.span()
        while first < last and _is_punctuation(text[first]):
            first += 1
        while first < last and _is_punctuation(text[last - 1]):
            last -= 1
        cuts = [start, first, last, end]
        if clitics:
            ending = _CLITIC.search(text, first + 1, last)
            # Taggers know `?"` as two words, and `...` as one.
            marks = [
                index for index in (*range(start + 1, first), *range(last + 1, end)) if text[index] != text[index - 1]
            ]
            cuts = sorted([*cuts, *marks, *([ending.start()] if ending else [])])
        words += [Word(a, b) for a, b in pairwise(cuts) if a < b]
    return tuple(words)


def locate(forms: Sequence[str], text: str) -> list[Span] | None:
    """Where each form lies in `text`, or None unless the forms and white space make up all of it."""
    spans, cursor = [], 0
    for form in forms:
        while cursor < len(text) and text[cursor].isspace() and not text.startswith(form, cursor):
            cursor += 1
        if not text.startswith(form, cursor):
            return None
        spans.append((cursor, cursor + len(form)))
        cursor += len(form)
    return None if text[cursor:].strip() else spans


def join(forms: Sequence[str], space_after: Sequence[bool] | None = None) -> tuple[str, list[Span]]:
    """The text that the forms came from, and their spans. Without `space_after`, English spacing is assumed."""
    text, spans = "", []
    for form, space in zip(forms, space_after or _english_spacing(forms), strict=True):
        spans.append((len(text), len(text) + len(form)))
        text += form + " " * space
    return text.rstrip(" "), spans


def tagged_sentence(text: str, spans: Sequence[Span], tags: Sequence[Mapping[str, str]]) -> Sentence:
    return Sentence(text, tuple(Word(*span, own) for span, own in zip(spans, tags, strict=True)))


def _english_spacing(forms: Sequence[str]) -> list[bool]:
    spaces, quoting = [True] * len(forms), False
    for index, form in enumerate(forms):
        quoting ^= form == '"'
        if _JOINS_RIGHT.fullmatch(form) or (form == '"' and quoting):
            spaces[index] = False
        elif index and (_JOINS_LEFT.fullmatch(form) or form == '"'):
            spaces[index - 1] = False
    return spaces


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
