"""Drawing whole sentences up to a number of tokens."""

import hashlib
from dataclasses import replace

import numpy as np

from repana._utils.errors import RepanaError
from repana.corpus.sentence import Corpus
from repana.extraction.batching import windows
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.feeds import Feed


def sample(corpus: Corpus, encoder: Encoder | Feed, max_tokens: int | None, seed: int) -> Corpus:
    """Whole sentences drawn at random while they fit in `max_tokens`, in corpus order."""
    if not max_tokens:
        return corpus
    # Every sentence has a token, so no more than `max_tokens` of them are ever held.
    drawn = np.random.default_rng(seed).permutation(corpus.size)[:max_tokens].tolist()
    wanted = set(drawn)
    held = {index: sentence for index, sentence in enumerate(corpus.read()) if index in wanted}
    lengths = (len(one.tokens) for window in windows(drawn) for one in encoder.read([held[i] for i in window]))
    chosen, tokens = [], 0
    for index, length in zip(drawn, lengths, strict=True):
        if tokens + length > max_tokens:
            break
        chosen.append(index)
        tokens += length
    if not chosen:
        example = corpus.noun.removesuffix("s")
        raise RepanaError(f"--max-tokens {max_tokens}: too few for a whole {example} of {corpus.name}. Raise it.")
    if len(chosen) == corpus.size:
        return corpus
    sentences = [held[index] for index in sorted(chosen)]
    note = (
        f"This is a random sample of {len(chosen):,} of the {corpus.size:,} {corpus.noun}, "
        f"within {max_tokens:,} tokens. "
        "--max-tokens sets its size, and 0 takes everything."
    )
    digest = hashlib.sha256(f"{corpus.sample or ''}{sorted(chosen)}".encode()).hexdigest()
    return replace(
        corpus, read=lambda: iter(sentences), size=len(sentences), notes=(*corpus.notes, note), sample=digest
    )
