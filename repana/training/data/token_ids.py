"""Write a corpus to disk as token ids, and read it back memory-mapped."""

import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from repana._utils.progress import progress
from repana.corpus.sentence import Corpus, Sentence
from repana.extraction.batching import Examples, windows

MAX_HELD_OUT = 2000
_MAX_VOCABULARY_SENTENCES = 2_000_000
_HELD_OUT_SHARE = 0.05

Sides = Sequence[Examples]
"""The source sentences, followed by the target sentences if the corpus is parallel."""


def is_held_out(sentence: Sentence, corpus: Corpus) -> bool:
    """Decide from a hash of the source text whether a sentence is held out, so that duplicates stay together."""
    share = min(_HELD_OUT_SHARE, MAX_HELD_OUT / corpus.size)
    return zlib.crc32(sentence.text.casefold().encode()) < share * 2**32


def vocabulary_sample(sentences: Iterable[Sentence], size: int) -> Iterator[str]:
    """Return evenly spaced sentences, with their translations, from which to learn a vocabulary."""
    spaced = islice(sentences, 0, None, 1 + size // _MAX_VOCABULARY_SENTENCES)
    return (text for sentence in spaced for text in (sentence.text, sentence.target) if text)


def write_ids(sentences: Iterable[Sentence], corpus: Corpus, tokenizer: Any, max_length: int, prefix: Path) -> int:
    """Tokenize sentences into `prefix.SIDE.ids` and `prefix.SIDE.lengths` files.

    Returns:
        The number of sentences that were skipped because the source or the target is too long.
    """
    encoder = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    encoder.encode_special_tokens = True  # treat a literal `</s>` in the corpus as ordinary text
    encoder.no_padding()
    encoder.no_truncation()
    lengths = [array("i") for _ in range(2 if corpus.parallel else 1)]
    skipped = 0
    with ExitStack() as files, progress(f"Tokenizing {prefix.name}", corpus.size) as advance:
        outputs = [files.enter_context(prefix.with_suffix(f".{side}.ids").open("wb")) for side in range(len(lengths))]
        for window in windows(sentences):
            texts: list[Any] = [[sentence.text for sentence in window], [sentence.target for sentence in window]][
                : len(lengths)
            ]
            encoded = zip(
                *([encoding.ids for encoding in encoder.encode_batch_fast(side)] for side in texts), strict=True
            )
            kept = [sides for sides in encoded if max(map(len, sides)) <= max_length]
            for side, output in enumerate(outputs):
                array("i", chain.from_iterable(sides[side] for sides in kept)).tofile(output)
                lengths[side].extend(len(sides[side]) for sides in kept)
            skipped += len(window) - len(kept)
            advance(len(window))
        advance(corpus.size)
    for side, side_lengths in enumerate(lengths):
        prefix.with_suffix(f".{side}.lengths").write_bytes(side_lengths.tobytes())
    return skipped


def read_ids(prefix: Path) -> Sides:
    """Open the files written by `write_ids`. The ids are memory-mapped, not loaded."""
    sides = []
    for path in sorted(prefix.parent.glob(f"{prefix.name}.?.ids")):
        lengths = np.fromfile(path.with_suffix(".lengths"), dtype=np.int32)
        ids = np.memmap(path, np.int32, "r") if len(lengths) else lengths
        sides.append(Examples(ids, lengths, lengths.cumsum(dtype=np.int64) - lengths))
    return sides
