"""List a corpus's collocations, and measure how much a masked language model relies on them."""

from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import numpy as np

from repana._utils.errors import RepanaError, option
from repana._utils.progress import progress
from repana.corpus.collocations import Counts
from repana.corpus.load import CorpusSource
from repana.corpus.phrases import runs_of_words
from repana.corpus.sentence import Corpus
from repana.options import Folder, resolve
from repana.options.commands import CollocationOptions
from repana.results.charts import Panel
from repana.tools.diagnostics.diagnosis import Destination, Diagnosis, identity_of, read_text

_OVERSAMPLING = 20  # sentences drawn for each one needed, because not every sentence has a collocation
_PANELS = (
    Panel("shortcut_gap", "Shortcut gap", "Nats", where=("site", "final")),
    Panel("excess_gap", "Minus the gap of random spans", "Nats", where=("site", "final")),
)


def collocations(corpus: CorpusSource, out: Folder | None = None, **options: Unpack[CollocationOptions]) -> Diagnosis:
    """Rank a corpus's collocations, and if a `model` is given, measure its shortcut gap on them."""
    settings = resolve(options, CollocationOptions)
    size, min_count, has_model = settings["size"], settings["min_count"], settings["model"] is not None
    text = read_text(corpus, settings)
    names = ["score", "size", "min_count", "model", *(["seed", "sentences"] if has_model else [])]
    identity = identity_of(settings, names, CollocationOptions)
    destination = Destination.of(out, settings["overwrite"], command="collocations", corpus=text.sha256, **identity)
    counts = Counts(_word_runs(text), min_count)
    if (listing := counts.ranked(settings["score"], size)).empty:
        raise RepanaError(
            f"{text.name}: found no phrase of 2 to 5 words that occurs at least {min_count} times.",
            hint=f"Raise {option('size')}." if size == 1 else f"Add text, or lower {option('min_count')}.",
        )
    note = f"{len(listing):,} collocations cover {listing['coverage'].iloc[-1]:.1%} of the {counts.words:,} words."
    rows = _measure_shortcuts(text, set(listing["ngram"]), settings) if has_model else []
    return destination.save(Diagnosis.of(listing, rows, [*text.notes, note]), *_PANELS)


def _measure_shortcuts(text: Corpus, phrases: set[str], settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Load the model, and return the result rows of its shortcut gap on a random sample of sentences."""
    from repana.extraction.reruns.text_model import open_text_model
    from repana.tools.diagnostics.shortcuts import shortcut_rows

    rng = np.random.default_rng(settings["seed"])
    sampled = dict.fromkeys(rng.permutation(text.size)[: _OVERSAMPLING * settings["sentences"]].tolist(), "")
    sampled |= {number: sentence.text for number, sentence in enumerate(text.read()) if number in sampled}
    loading = settings["device"], settings["trust_remote_code"], settings["allow_pickle"]
    with open_text_model(settings["model"], *loading) as text_model:
        return shortcut_rows(text_model, dict.fromkeys(sampled.values()), phrases, settings["sentences"], rng)


def _word_runs(text: Corpus) -> Iterator[list[str]]:
    """Yield each run of words between punctuation marks in the corpus, while showing progress."""
    with progress("Counting", text.size) as advance:
        for number, sentence in enumerate(text.read(), start=1):
            yield from runs_of_words(sentence.text)
            if number % 1000 == 0:
                advance(1000)
        advance(text.size)
