"""Normalize sentences, filter out bad pairs, and detect duplicates."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\ufeff]")
_NOT_A_LETTER = re.compile(r"[\W_]+")


@dataclass(frozen=True)
class Limits:
    """The length limits for a sentence pair."""

    min_words: int = 1
    max_words: int = 100
    max_ratio: float = 3.0

    def fault(self, source: str, target: str) -> str | None:
        """Return the reason to drop a cleaned pair, or None to keep it.

        Words are counted only in the source, because some scripts have no spaces.
        """
        words = source.count(" ") + 1
        if not (any(map(str.isalpha, source)) and any(map(str.isalpha, target))):
            return "no letters"
        if not self.min_words <= words <= self.max_words:
            return "too short" if words < self.min_words else "too long"
        # Compare lengths in bytes, which vary less between scripts than characters. The 10 gives short sentences slack.
        short, long = sorted(len(side.encode()) + 10 for side in (source, target))
        if long > self.max_ratio * short:
            return "unequal lengths"
        return "untranslated" if source == target else None


def clean(text: str) -> str:
    """Normalize text to NFC, remove invisible characters, and collapse all whitespace to single spaces."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def key(text: str) -> int:
    """Return a 64-bit hash that ignores case, spacing and punctuation, so that tokenized copies of a sentence match."""
    letters = _NOT_A_LETTER.sub("", text.casefold())
    return int.from_bytes(hashlib.blake2b(letters.encode(), digest_size=8).digest())
