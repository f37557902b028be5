"""A corpus as token ids on disk, split into what is trained on and what is held out."""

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

MOST_HELD_OUT = 2000
_MOST_FOR_VOCABULARY = 2_000_000  # sentences
_HELD_OUT_SHARE = 0.05

Sides = Sequence[Examples]
"""The sources, and then the targets if there are any."""


def is_held_out(sentence: Sentence, corpus: Corpus) -> bool:
    """By the source text alone, so that its repeats and its other translations fall on the same side."""
    share = min(_HELD_OUT_SHARE, MOST_HELD_OUT / corpus.size)
    return zlib.crc32(sentence.text.casefold().encode()) < share * 2**32


def vocabulary_sample(sentences: Iterable[Sentence], size: int) -> Iterator[str]:
    """Both sides of evenly spaced sentences."""
    spaced = islice(sentences, 0, None, 1 + size // _MOST_FOR_VOCABULARY)
    return (text for sentence in spaced for text in (sentence.text, sentence.target) if text)


def write_ids(sentences: Iterable[Sentence], corpus: Corpus, tokenizer: Any, prefix: Path) -> int:
    """Streams each side to a pair of files. Returns how many sentences were left out for the length of a side."""
    encoder = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    encoder.encode_special_tokens = True  # `</s>` in the user's text is text
    lengths = [array("i") for _ in range(1 + corpus.parallel)]
    left_out = 0
    with ExitStack() as files, progress(f"Tokenising {prefix.name}", corpus.size) as advance:
        outputs = [files.enter_context(prefix.with_suffix(f".{side}.ids").open("wb")) for side in range(len(lengths))]
        for window in windows(sentences):
            texts: list[Any] = [[one.text for one in window], [one.target for one in window]][: len(lengths)]
            encoded = zip(*([one.ids for one in encoder.encode_batch_fast(side)] for side in texts), strict=True)
            kept = [sides for sides in encoded if max(map(len, sides)) <= tokenizer.model_max_length]
            for side, output in enumerate(outputs):
                array("i", chain.from_iterable(sides[side] for sides in kept)).tofile(output)
                lengths[side].extend(len(sides[side]) for sides in kept)
            left_out += len(window) - len(kept)
            advance(len(window))
        advance(corpus.size)
    for side, own in enumerate(lengths):
        prefix.with_suffix(f".{side}.lengths").write_bytes(own.tobytes())
    return left_out


def read_ids(prefix: Path) -> Sides:
    """The ids stay on disk, and are read as batches need them."""
    sides = []
    for path in sorted(prefix.parent.glob(f"{prefix.name}.?.ids")):
        lengths = np.fromfile(path.with_suffix(".lengths"), dtype=np.int32)
        ids = np.memmap(path, np.int32, "r") if len(lengths) else lengths
        sides.append(Examples(ids, lengths, lengths.cumsum(dtype=np.int64) - lengths))
    return sides
