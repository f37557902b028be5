"""From a corpus to its collocations, and to how much a masked model leans on them."""

import os
from collections.abc import Iterator
from typing import Unpack

import numpy as np

from repana._utils.errors import RepanaError, require_at_least
from repana._utils.progress import progress
from repana.corpus.collocations import FEWEST_OCCURRENCES, SCORES, Counts
from repana.corpus.load import CorpusSource
from repana.corpus.phrases import runs_of_words
from repana.corpus.sentence import Corpus
from repana.options import Folder, ReadingOptions
from repana.results.charts import Panel
from repana.tools.diagnostics.diagnosis import Destination, Diagnosis, read_text

_SENTENCES = 500
_DRAWN = 20  # sentences for each one that is needed, since not all have a collocation
_PANELS = (
    Panel("shortcut_gap", "Shortcut gap", "Nats", where=("site", "final")),
    Panel("excess_gap", "Less that of random spans", "Nats", where=("site", "final")),
)


def collocations(
    corpus: CorpusSource,
    out: Folder | None = None,
    *,
    score: str = "pmi",
    size: int | None = None,
    min_count: int = FEWEST_OCCURRENCES,
    model: str | os.PathLike[str] | None = None,
    sentences: int = _SENTENCES,
    seed: int = 0,
    device: str = "auto",
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    overwrite: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Diagnosis:
    """Lists a corpus's collocations, and measures the shortcut gap of a masked `model`; see docs/pretraining.md."""
    require_at_least(1, size=size, min_count=min_count, sentences=sentences)
    require_at_least(0, seed=seed)
    if score not in SCORES:
        raise RepanaError(f"--score {score}: not a choice. Use one of: {', '.join(SCORES)}.")
    text = read_text(corpus, reading)
    asked = {"score": score, "size": size, "min_count": min_count, "model": model and os.fspath(model)}
    asked |= {"seed": seed, "sentences": sentences != _SENTENCES and sentences} if model else {}
    destination = Destination.of(out, overwrite, command="collocations", corpus=text.sha256, **asked)
    counts = Counts(_runs(text), min_count)
    if (listing := counts.ranked(score, size)).empty:
        fix = "Raise --size" if size == 1 else "Add text, or lower --min-count"
        raise RepanaError(f"{text.name}: no phrase of 2 to 5 words that occurs {min_count} times is listed. {fix}.")
    told = f"{len(listing):,} collocations cover {listing['coverage'].iloc[-1]:.1%} of the {counts.words:,} words."
    rows = []
    if model is not None:
        from repana.extraction.reruns.text_model import reader_of
        from repana.tools.diagnostics.shortcuts import shortcut_rows

        rng = np.random.default_rng(seed)
        drawn = rng.permutation(text.size)[: _DRAWN * sentences].tolist()
        texts = dict.fromkeys(drawn, "")
        texts |= {number: one.text for number, one in enumerate(text.read()) if number in texts}
        with reader_of(model, device, trust_remote_code, allow_pickle) as reader:
            rows = shortcut_rows(reader, dict.fromkeys(texts.values()), set(listing["ngram"]), sentences, rng)
    return destination.keep(Diagnosis.of(listing, rows, [*text.notes, told]), *_PANELS)


def _runs(text: Corpus) -> Iterator[list[str]]:
    with progress("Counting", text.size) as advance:
        for number, sentence in enumerate(text.read(), start=1):
            yield from runs_of_words(sentence.text)
            if not number % 1000:
                advance(1000)
        advance(text.size)
