"""Which word each subword belongs to, by character offsets."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from repana.corpus.sentence import Word
from repana.corpus.words import Span

NO_WORD = -1
_MARKERS = re.compile(r"^(?:##|[▁Ġ])|(?:</w>|@@)$")


def align(text: str, words: Sequence[Word], offsets: Sequence[Span]) -> list[int]:
    """For each subword, the word that it overlaps most. A space that opens a word belongs to that word."""
    ends = [word.end for word in words]
    owners = []
    for start, end in offsets:
        owner, most = NO_WORD, 0
        index = bisect_right(ends, start)
        if index < len(words) and 0 < end == words[index].start and not text[start:end].strip():
            owner = index
        while index < len(words) and words[index].start < end:
            overlap = min(end, ends[index]) - max(start, words[index].start)
            if overlap > most:
                owner, most = index, overlap
            index += 1
        owners.append(owner)
    return owners


def find_offsets(text: str, pieces: Sequence[str]) -> list[Span]:
    """Offsets for a tokenizer that gives none, such as Marian's, by following its pieces through the text.

    Case, accents and white space are ignored. Pieces that are not in the text, such as the unknown token, take the
    stretch between their neighbours.
    """
    folded = [(letter, index) for index, character in enumerate(text) for letter in _fold(character)]
    letters = "".join(letter for letter, _ in folded)
    places = [index for _, index in folded] + [len(text)]
    spans: list[Span] = []
    cursor = lost = 0

    def span(start: int, end: int) -> Span:
        # A bare word marker takes the next character, as in the tokenizers that give offsets.
        return places[start], min(len(text), places[max(start, end - 1)] + 1)

    for piece in pieces:
        wanted = _fold(_MARKERS.sub("", piece))
        if lost:
            found = letters.find(wanted, cursor + 1, cursor + 30 * lost + len(wanted))
            # What was lost may have been a marker of the tokenizer's own, with no text behind it.
            found = cursor if found < 0 and letters.startswith(wanted, cursor) else found
        else:
            found = cursor if letters.startswith(wanted, cursor) else -1
        if found < 0 or (lost and not wanted):
            lost += 1
            continue
        spans += [span(cursor, found)] * lost + [span(found, found + len(wanted))]
        cursor, lost = found + len(wanted), 0
    return spans + [span(cursor, len(letters))] * lost


@lru_cache(1 << 16)
def _fold(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).casefold()
    return "".join(c for c in plain if not c.isspace() and unicodedata.category(c) not in ("Mn", "Cf", "Cc"))
