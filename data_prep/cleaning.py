"""Which pairs are fit to train on, and when two sentences count as the same."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\ufeff]")
_NOT_A_LETTER = re.compile(r"[\W_]+")


@dataclass(frozen=True)
class Limits:
    min_words: int = 1
    max_words: int = 100
    max_ratio: float = 3.0

    def fault(self, source: str, target: str) -> str | None:
        """Why a cleaned pair is dropped, if it is. Words are counted on the source, as some scripts have no spaces."""
        words = source.count(" ") + 1
        if not (any(map(str.isalpha, source)) and any(map(str.isalpha, target))):
            return "no letters"
        if not self.min_words <= words <= self.max_words:
            return "too short" if words < self.min_words else "too long"
        # In bytes, which evens out scripts, and with slack for short sentences.
        short, long = sorted(len(side.encode()) + 10 for side in (source, target))
        return "unequal lengths" if long > self.max_ratio * short else "untranslated" if source == target else None


def clean(text: str) -> str:
    """Composed, on one line, with single spaces and without invisible characters."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def key(text: str) -> int:
    """The same for sentences that differ only in case, spacing or punctuation, as tokenised copies do."""
    letters = _NOT_A_LETTER.sub("", text.casefold())
    return int.from_bytes(hashlib.blake2b(letters.encode(), digest_size=8).digest())
