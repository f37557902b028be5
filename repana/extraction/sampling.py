"""Draw a random sample of whole examples within a token budget."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from repana._utils.errors import RepanaError, option
from repana.corpus.sentence import Corpus, Draw, Sentence
from repana.extraction.batching import WINDOW
from repana.extraction.tokenization.context_windows import draw_windows, take_windows
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities import modality_named
from repana.modalities.tokens import Tokenizing

_ORDINARY_TOKENS = 256  # an example up to this length ends the sample when it does not fit
_SHORT_TOKENS = 6  # few corpora have fewer tokens per example
_NEARLY_FULL = 0.975
_MAX_CONSECUTIVE_MISSES = 50
_MAX_HELD_CHARACTERS = 1 << 24
_WINDOW_CHARACTERS = 1 << 17
_FEW_EXAMPLES = 100
_LONG_DOCUMENT_TOKENS = 1024


def sample(
    corpus: Corpus, encoder: Tokenizing, max_tokens: int | None, seed: int, context: int | None = None
) -> Corpus:
    """Return a random sample of whole examples with at most `max_tokens` tokens, in corpus order.

    Examples are drawn until one does not fit. If that one is a long document and the sample is far from full, it is
    skipped and drawing continues. Without `max_tokens`, or if everything fits, the corpus itself is returned.
    With `context`, the examples are windows of running text with that many tokens.
    """
    if context:
        assert isinstance(encoder, Encoder)
        return take_windows(corpus, draw_windows(corpus, encoder, context, max_tokens, seed), context, max_tokens)
    if not max_tokens:
        return corpus
    # Every example has a token, so at most `max_tokens` of them can be needed.
    order = np.random.default_rng(seed).permutation(corpus.size)[:max_tokens].tolist()
    candidates = (
        (sentence, len(encoded.tokens))
        for window in text_windows(_read_in_stages(corpus, order, max_tokens))
        for sentence, encoded in zip(window, encoder.read(window), strict=True)
    )
    chosen: dict[int, Sentence] = {}
    tokens = passed_over = consecutive_misses = 0
    for position, (sentence, length) in zip(order, candidates, strict=True):
        if tokens + length <= max_tokens:
            chosen[position] = sentence
            tokens, consecutive_misses = tokens + length, 0
            continue
        if chosen and (length <= _ORDINARY_TOKENS or tokens >= _NEARLY_FULL * max_tokens):
            break
        passed_over, consecutive_misses = passed_over + 1, consecutive_misses + 1
        if consecutive_misses == _MAX_CONSECUTIVE_MISSES:
            break
    if not chosen:
        modality = modality_named(corpus.domain)
        raise RepanaError(
            f"{option('max_tokens', max_tokens)}: too few for a whole {modality.example} of {corpus.name}.",
            hint=f"Raise it. {_long_document_hint()}" if modality.has_words else "Raise it.",
        )
    draw = Draw(sorted(chosen), tokens, passed_over)
    return _as_sample(corpus, [chosen[position] for position in draw.positions], draw, max_tokens)


def take_sample(corpus: Corpus, draw: Draw, max_tokens: int, context: int | None = None) -> Corpus:
    """Rebuild the sample that `sample` returned, from its `draw` attribute and without a tokenizer."""
    if context:
        return take_windows(corpus, draw, context, max_tokens)
    return _as_sample(corpus, list(corpus.select(draw.positions)), draw, max_tokens)


def text_windows(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    """Group examples for tokenization, with a limit on characters so that long documents cost bounded memory."""
    window: list[Sentence] = []
    characters = 0
    for sentence in sentences:
        window.append(sentence)
        characters += len(sentence.text)
        if len(window) == WINDOW or characters >= _WINDOW_CHARACTERS:
            yield window
            window, characters = [], 0
    if window:
        yield window


def _read_in_stages(corpus: Corpus, order: Sequence[int], max_tokens: int) -> Iterator[Sentence]:
    """Yield the examples at the given positions. Those that only very short examples would need are read later."""
    likely = max(WINDOW, max_tokens // _SHORT_TOKENS)
    yield from _read_in_order(corpus, order[:likely])
    yield from _read_in_order(corpus, order[likely:])


def _read_in_order(corpus: Corpus, order: Sequence[int]) -> Iterator[Sentence]:
    """Yield the examples at the given positions, in that order, while holding a bounded amount of text.

    Each pass over the corpus keeps as many of the next examples as fit. One pass is usually enough.
    """
    while order:
        ranks = np.argsort(order).tolist()
        held: list[tuple[int, Sentence]] = []  # a heap whose top is the example that is needed last
        characters, first_dropped = 0, len(order)
        for rank, sentence in zip(ranks, corpus.select(sorted(order)), strict=True):
            if rank < first_dropped:
                heapq.heappush(held, (-rank, sentence))
                characters += len(sentence.text)
            while characters > _MAX_HELD_CHARACTERS and len(held) > 1:
                negative_rank, dropped = heapq.heappop(held)
                characters, first_dropped = characters - len(dropped.text), -negative_rank
        yield from (sentence for _, sentence in sorted(held, reverse=True))
        order = order[first_dropped:]


def _as_sample(corpus: Corpus, sentences: list[Sentence], draw: Draw, max_tokens: int) -> Corpus:
    """Return the corpus cut down to the drawn examples, with notes on how they were drawn."""
    if len(sentences) == corpus.size:
        return corpus
    modality = modality_named(corpus.domain)
    example = modality.example
    notes = [
        f"This is a random sample of {len(sentences):,} of the {corpus.size:,} {example.plural}, "
        f"within {max_tokens:,} tokens. {option('max_tokens')} sets its size, and 0 takes everything."
    ]
    if draw.passed_over:
        notes.append(f"The sample skips {example.count(draw.passed_over)} too long to fit in it.")
    mean_length = draw.tokens // len(sentences)
    if modality.has_words and len(sentences) < _FEW_EXAMPLES and mean_length > _LONG_DOCUMENT_TOKENS:
        notes.append(
            f"The texts are long documents ({mean_length:,} tokens on average), so the sample has too few of them "
            f"for most studies. {_long_document_hint()}"
        )
    return replace(
        corpus,
        read=lambda: iter(sentences),
        size=len(sentences),
        notes=(*corpus.notes, *notes),
        sample=hashlib.sha256(f"{corpus.sample or ''}{list(draw.positions)}".encode()).hexdigest(),
        draw=draw,
    )


def _long_document_hint() -> str:
    """Return the ways to get more and shorter examples from long documents."""
    return (
        f"{option('context', 256)} cuts them into windows, {option('max_length', 256)} keeps only the start of each, "
        f"and {option('format', 'paragraphs')} splits a plain text file into sentences."
    )
