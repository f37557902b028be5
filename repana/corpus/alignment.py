"""Align subword tokens with words through their character offsets."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache

from repana.corpus.sentence import Word
from repana.corpus.words import Span

NO_WORD = -1
_NO_SPAN = (0, 0)
_MARKERS = re.compile(r"^(?:##|[▁Ġ])|(?:</w>|@@)$")
_SPACE_PIECES = "▁Ġ "
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
# GPT-2 writes each byte as a printable character: itself if possible, and otherwise one from U+0100 on.
_UNPRINTABLE_BYTES = [*range(33), *range(127, 161), 173]
_GPT2_TO_LATIN_1 = {256 + index: byte for index, byte in enumerate(_UNPRINTABLE_BYTES)}


def align(text: str, words: Sequence[Word], offsets: Sequence[Span], pieces: Sequence[str] = ()) -> list[int]:
    """Return for each token the index of the word that it overlaps most, or `NO_WORD`.

    A token of white space belongs to the word that it opens. If the tokens' `pieces` are given, a word whose only
    tokens are such spaces (a bare `▁`) gets no token, since all of its letters lie in another word's token.
    """
    ends = [word.end for word in words]
    owners = []
    for start, end in offsets:
        owner, largest_overlap = NO_WORD, 0
        index = bisect_right(ends, start)
        if index < len(words) and 0 < end == words[index].start and not text[start:end].strip():
            owner = index
        while index < len(words) and words[index].start < end:
            overlap = min(end, ends[index]) - max(start, words[index].start)
            if overlap > largest_overlap:
                owner, largest_overlap = index, overlap
            index += 1
        owners.append(owner)
    if not pieces:
        return owners
    with_letters = {owner for owner, piece in zip(owners, pieces, strict=True) if piece.strip(_SPACE_PIECES)}
    return [owner if owner in with_letters else NO_WORD for owner in owners]


def find_offsets(text: str, pieces: Sequence[str]) -> list[Span]:
    """Return the span of each piece in the text, for a tokenizer that gives no offsets, such as Marian's or ByT5's.

    A piece that cannot be placed in one word gets the empty span (0, 0), and so belongs to no word.

    >>> find_offsets("да и", list("да и".encode().decode("latin-1")))
    [(0, 1), (0, 1), (1, 2), (1, 2), (2, 3), (3, 4), (3, 4)]
    """
    has_byte_pieces = any(map(_BYTE_PIECE.fullmatch, pieces))
    for to_bytes in (_sentencepiece_bytes,) if has_byte_pieces else (_byte_level_bytes, str.encode):
        if (spans := _match_bytes(text, pieces, to_bytes)) is not None:
            return spans
    return _match_letters(text, pieces)


def _byte_level_bytes(piece: str) -> bytes:
    """Return the bytes of a piece that has one character for each byte, as in ByT5 and GPT-2."""
    return piece.translate(_GPT2_TO_LATIN_1).encode("latin-1")


def _sentencepiece_bytes(piece: str) -> bytes:
    """Return the bytes of a SentencePiece piece, which may be a single byte such as `<0xD0>`."""
    return bytes.fromhex(byte[1]) if (byte := _BYTE_PIECE.fullmatch(piece)) else piece.replace("▁", " ").encode()


def _match_bytes(text: str, pieces: Sequence[str], to_bytes: Callable[[str], bytes]) -> list[Span] | None:
    """Return the pieces' spans if their bytes spell the text, apart from added or dropped spaces. Else return None."""
    try:
        content, encoded_pieces = text.encode(), list(map(to_bytes, pieces))
    except UnicodeEncodeError:
        return None
    character_of_byte = [index for index, character in enumerate(text) for _ in character.encode()]
    spans, cursor = [], 0
    for piece in encoded_pieces:
        if not content.startswith(piece, cursor):
            piece = piece.lstrip()
            while content[cursor : cursor + 1].isspace():
                cursor += 1
            if not content.startswith(piece, cursor):
                return None
        end = cursor + len(piece)
        spans.append((character_of_byte[cursor], character_of_byte[end - 1] + 1) if piece else _NO_SPAN)
        cursor = end
    return None if content[cursor:].strip() else spans


def _match_letters(text: str, pieces: Sequence[str]) -> list[Span]:
    """Follow the pieces through the text, ignoring case, accents and white space.

    Pieces that are not in the text, such as the unknown token, take the stretch between their neighbours.
    """
    folded = [(letter, index) for index, character in enumerate(text) for letter in _fold(character)]
    letters = "".join(letter for letter, _ in folded)
    positions = [index for _, index in folded] + [len(text)]
    spans: list[Span] = []
    cursor = unmatched = 0

    def span(start: int, end: int) -> Span:
        # A bare word marker takes the next character, as in the tokenizers that give offsets.
        return positions[start], min(len(text), positions[max(start, end - 1)] + 1)

    def unmatched_spans(end: int) -> list[Span]:
        first, last = span(cursor, end)
        return [(first, last) if len(text[first:last].split()) <= 1 else _NO_SPAN] * unmatched

    for piece in pieces:
        bare = _MARKERS.sub("", piece)
        wanted = _fold(bare)
        start = letters.find(wanted, cursor + 1, cursor + 30 * unmatched + len(wanted)) if unmatched else -1
        # The unmatched pieces may have been markers of the tokenizer's own, with no text behind them.
        start = cursor if start < 0 and letters.startswith(wanted, cursor) else start
        if start < 0 or (unmatched and not wanted):
            unmatched += 1
        elif cursor and not wanted and bare.strip() and not piece.startswith(tuple(_SPACE_PIECES)):
            spans.append(span(cursor - 1, cursor))  # a combining mark belongs to the letter before it
        else:
            spans += [*unmatched_spans(start), span(start, start + len(wanted))]
            cursor, unmatched = start + len(wanted), 0
    return spans + unmatched_spans(len(letters))


@lru_cache(1 << 16)
def _fold(text: str) -> str:
    """Return a text without case, accents, white space and control characters."""
    plain = unicodedata.normalize("NFKD", text).casefold()
    return "".join(c for c in plain if not c.isspace() and unicodedata.category(c) not in ("Mn", "Cf", "Cc"))
