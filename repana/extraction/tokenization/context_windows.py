"""Cut a corpus's running text into windows with a given number of tokens, and sample them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from repana._utils.errors import RepanaError, option
from repana._utils.progress import progress
from repana.corpus.running_text import MARGIN, Placed, placed_sentences, windows_at
from repana.corpus.sentence import Corpus, Draw
from repana.extraction.tokenization.encoder import Encoder

_BUFFER_CHARACTERS = 1 << 17
_BUFFER_CHARACTERS_PER_TOKEN = 32  # so that the buffer holds several windows, however long they are

Window = tuple[int, int, int]
"""The start and the end in the joined text, and the number of tokens of the text."""


def draw_windows(corpus: Corpus, encoder: Encoder, context: int, max_tokens: int | None, seed: int) -> Draw:
    """Cut the whole corpus into windows of `context` tokens, and draw as many as fit in `max_tokens`.

    The result's `positions` are the start and the end of each drawn window, and `passed_over` counts the others.
    """
    added = sum(map(len, encoder.frame))
    if context <= added:
        raise RepanaError(f"{option('context', context)}: the model adds {added} tokens to each window.", "Raise it.")
    if encoder.limit and context > encoder.limit:
        raise RepanaError(
            f"{option('context', context)}: the model, or {option('max_length')}, allows {encoder.limit:,} tokens.",
            hint="Lower it.",
        )
    windows: list[Window] = []
    with progress("Cutting windows", corpus.size) as advance:

        def counted() -> Iterator[Placed]:
            for placed in placed_sentences(corpus):
                yield placed
                advance(1)

        for _, document in groupby(counted(), lambda placed: placed.document):
            windows += _cut_document(document, encoder, context - added)
    if not windows:
        raise RepanaError(f"{corpus.name}: the tokenizer makes no token of it.", "Check that it suits the model.")
    table = np.random.default_rng(seed).permutation(windows)
    totals = (table[:, 2] + added).cumsum()
    count = int(np.searchsorted(totals, max_tokens, side="right")) if max_tokens else len(table)
    if not count:
        raise RepanaError(f"{option('max_tokens', max_tokens)}: too few for a window of {context:,}.", "Raise it.")
    return Draw(np.sort(table[:count, :2], axis=0).ravel().tolist(), int(totals[count - 1]), len(table) - count)


def take_windows(corpus: Corpus, draw: Draw, context: int, max_tokens: int | None) -> Corpus:
    """Return the corpus of the drawn windows. This needs no tokenizer, so all models read the same text."""
    windows = list(windows_at(corpus, list(zip(draw.positions[::2], draw.positions[1::2], strict=True))))
    note = (
        f"Each document is read as running text, in windows of {context:,} tokens. The last window of a document is "
        f"shorter, and the mean is {draw.tokens / len(windows):,.0f} tokens."
    )
    if draw.passed_over:
        note += (
            f" This is a random sample of {len(windows):,} of the {len(windows) + draw.passed_over:,} windows, within "
            f"{max_tokens:,} tokens. {option('max_tokens')} sets its size, and 0 takes everything."
        )
    return replace(
        corpus,
        read=lambda: iter(windows),
        size=len(windows),
        notes=(*corpus.notes, note),
        sample=hashlib.sha256(f"{corpus.sample or ''}windows{list(draw.positions)}".encode()).hexdigest(),
        draw=draw,
        context=context,
    )


def _cut_document(document: Iterable[Placed], encoder: Encoder, room: int) -> Iterator[Window]:
    """Yield one document's windows of up to `room` tokens, while holding a bounded part of its text."""
    most = max(_BUFFER_CHARACTERS, _BUFFER_CHARACTERS_PER_TOKEN * room)
    text, offset, done = "", None, 0  # `text` starts at `offset`, and is already cut up to `offset + done`
    for placed in document:
        offset, sentence = placed.start if offset is None else offset, f"{placed.sentence.text} "
        for begin in range(0, len(sentence), most):
            text += sentence[begin : begin + most]
            if len(text) > most:
                # The tokens at the end of the buffer may change with the text that follows.
                for start, end, tokens in _cut(text, done, encoder, room):
                    if end < len(text) - MARGIN:
                        yield offset + start, offset + end, tokens
                        done = end
                dropped = max(0, done - MARGIN)
                text, offset, done = text[dropped:], offset + dropped, done - dropped
    assert offset is not None
    yield from ((offset + start, offset + end, tokens) for start, end, tokens in _cut(text[:-1], done, encoder, room))


def _cut(text: str, start: int, encoder: Encoder, room: int) -> Iterator[Window]:
    """Yield the windows of a text from `start` on. Tokens that share a character stay in one window."""
    starts = np.maximum.accumulate([0, *(token.start for token in encoder.bare_tokens(text))])[1:]
    starts = starts[(start <= starts) & (starts < len(text))]
    first = 0
    while first + room < len(starts):
        following = int(np.searchsorted(starts, starts[first + room]))
        if following == first:  # one character has more tokens than a window
            following = int(np.searchsorted(starts, starts[first], side="right"))
        if following == len(starts):
            break
        yield start, int(starts[following]), following - first
        start, first = int(starts[following]), following
    if first < len(starts):
        yield start, len(text), len(starts) - first
