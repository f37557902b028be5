"""Convert between lists of words and the natural text that a model should read."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import pairwise

import regex

from repana.corpus.sentence import Sentence, Word

Span = tuple[int, int]

_CHUNK = re.compile(r"\S+")
_JOINS_LEFT = re.compile(r"[.,;:!?%)\]}”’']+|n['’]t|['’](?:s|m|d|re|ve|ll)", re.IGNORECASE)
_CLITIC = re.compile(r"(?:n['’]t|['’](?:s|m|d|re|ve|ll))$", re.IGNORECASE)
_JOINS_RIGHT = re.compile(r"[(\[{“‘$£€]")
_UNSPACED = regex.compile(
    r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\uff01-\uff0f\uff1a-\uff1f]"
)
_LONGEST_UNSPACED_WORD = 4  # characters, on average
_PENN_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LCB-": "{", "-RCB-": "}", "-LSB-": "[", "-RSB-": "]"}
_PENN_ESCAPES |= {"``": '"', "''": '"'}


def split_words(text: str, clitics: bool = False) -> tuple[Word, ...]:
    """Split plain text into words at white space. Punctuation at either end of a word becomes a separate word.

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
    """Return the span of each word form in `text`, or None unless the forms and white space make up all of it."""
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
    """Join word forms into a text, and return it with their spans. Without `space_after`, use English spacing.

    >>> join(["It", "is", "n't", "."])[0]
    "It isn't."
    """
    text, spans = "", []
    for form, space in zip(forms, space_after or _english_spacing(forms), strict=True):
        spans.append((len(text), len(text) + len(form)))
        text += f"{form} " if space else form
    return text.rstrip(" "), spans


def join_tokens(tokens: Sequence[str]) -> tuple[str, list[Span]]:
    """Like `join`, but undo the Penn Treebank's escapes, and put no spaces into a script that is written without.

    >>> join_tokens(["-LRB-", "ok", "-RRB-"])[0], join_tokens(["小猫", "睡觉", "。"])[0]
    ('(ok)', '小猫睡觉。')
    """
    forms = list(map(unescape_penn, tokens))
    spaces = _english_spacing(forms)
    for index, (form, following) in enumerate(pairwise(forms)):
        if not form.isascii() and _UNSPACED.match(form[-1]) and _UNSPACED.match(following):
            spaces[index] = False
    return join(forms, spaces)


def unescape_penn(token: str) -> str:
    """Return a token with the Penn Treebank's escapes for brackets, quotes, `/` and `*` undone."""
    return _PENN_ESCAPES.get(token, token).replace("\\/", "/").replace("\\*", "*")


def is_unspaced(text: str) -> bool:
    """Return whether a text is mostly in a script without spaces between words, and has not been segmented.

    >>> is_unspaced("小猫在窗边睡觉。"), is_unspaced("小猫 在 窗边 睡觉"), is_unspaced("고양이가 잔다")
    (True, False, False)
    """
    if text.isascii():
        return False
    count = len(_UNSPACED.findall(text))
    return count > len(text) / 2 and count > _LONGEST_UNSPACED_WORD * len(text.split())


def count_words(text: str) -> int:
    """Return a low estimate of the number of words in a text of any script."""
    return len(text) // _LONGEST_UNSPACED_WORD if is_unspaced(text) else len(text.split())


def tagged_sentence(text: str, spans: Sequence[Span], tags: Sequence[Mapping[str, str]]) -> Sentence:
    """Build a sentence from its text and the span and tags of each word."""
    return Sentence(text, tuple(Word(*span, word_tags) for span, word_tags in zip(spans, tags, strict=True)))


def _english_spacing(forms: Sequence[str]) -> list[bool]:
    """Return whether English puts a space after each form."""
    spaces, quoting = [True] * len(forms), False
    for index, form in enumerate(forms):
        quoting ^= form == '"'
        if _JOINS_RIGHT.fullmatch(form) or (form == '"' and quoting):
            spaces[index] = False
        elif index and (_JOINS_LEFT.fullmatch(form) or form == '"'):
            spaces[index - 1] = False
    return spaces


def _is_punctuation(character: str) -> bool:
    """Return whether a character is in one of Unicode's punctuation categories."""
    return unicodedata.category(character).startswith("P")
