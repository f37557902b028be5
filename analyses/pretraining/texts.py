"""The corpora that the pretraining experiments train and measure on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from analyses.pretraining.presets import Preset
from repana._utils.files import write_text
from repana.corpus.catalogue import catalogue
from repana.corpus.collocations import Counts
from repana.corpus.load import load_corpus
from repana.corpus.phrases import runs_of_words
from repana.corpus.sentence import Corpus

_RUN_SENTENCES = 100  # consecutive sentences, so that the pool still has passages
_SENTENCE_TOKENS = 10  # below the mean sentence length of every corpus here, so that samples are large enough


@dataclass(frozen=True)
class Texts:
    """The experiments' corpora. Each is loaded on first use."""

    preset: Preset
    folder: Path

    def file(self, name: str) -> Path:
        """Write "train", "valid", "pool" or "anchors" with one sentence per line, if necessary, and return the path."""
        if not (path := self.folder / f"{name}.txt").exists():
            write_text(path, "\n".join(getattr(self, name)))
        return path

    @cached_property
    def train(self) -> list[str]:
        """The sentences of the training books."""
        books = self.preset.books or [book for book in catalogue()["books"].splits if book not in self.preset.held_out]
        return _load_sentences(f"books:{book}" for book in books)

    @cached_property
    def valid(self) -> list[str]:
        """Consecutive sentences from the middle of each held-out book."""
        per_book = self.preset.tokens // _SENTENCE_TOKENS // len(self.preset.held_out)
        books = (_load_sentences([f"books:{book}"]) for book in self.preset.held_out)
        return [text for book in books for text in book[max(0, len(book) - per_book) // 2 :][:per_book]]

    @cached_property
    def pool(self) -> list[str]:
        """The sentences among which neighbours are found: runs from the training books, and Wikipedia."""
        runs = np.array_split(np.arange(len(self.train)), max(1, len(self.train) // _RUN_SENTENCES))
        rows = np.concatenate([runs[run] for run in np.random.default_rng(0).permutation(len(runs))])
        books = [self.train[row] for row in rows[: self.preset.pool]]
        return books + _load_sentences(["wikitext-2:valid"])[: self.preset.pool]

    @cached_property
    def wikipedia(self) -> list[str]:
        """Out-of-domain test sentences."""
        return _load_sentences(["wikitext-2:test"])[: len(self.valid)]

    @cached_property
    def anchors(self) -> list[str]:
        """A sample of the STS-B training sentences that occur in no test set."""
        tested = {text.casefold() for name in ("stsb:test", "sick:test") for text in _both_sides(name)}
        return shuffled([text for text in _both_sides("stsb:train") if text.casefold() not in tested])[
            : self.preset.anchors
        ]

    @cached_property
    def collocations(self) -> frozenset[str]:
        """The top collocations of the training books, by PMI."""
        return frozenset(Counts(run for text in self.train for run in runs_of_words(text)).ranked()["ngram"])

    @cached_property
    def treebank(self) -> Corpus:
        """A sample of UD English-EWT, for probes."""
        return _sample("ud-ewt:dev", self.preset.tokens // _SENTENCE_TOKENS)

    @cached_property
    def semcor(self) -> Corpus:
        """A sample of SemCor, for supersenses."""
        return _sample("semcor", self.preset.tokens // _SENTENCE_TOKENS)

    @cached_property
    def scored_pairs(self) -> dict[str, Corpus]:
        """Samples of the STS-B and SICK test sets."""
        return {name: _sample(f"{name}:test", self.preset.pairs) for name in ("stsb", "sick")}


def shuffled(texts: list[str]) -> list[str]:
    """Return the texts in a fixed random order."""
    return [texts[row] for row in np.random.default_rng(0).permutation(len(texts))]


def second_side(corpus: Corpus) -> str:
    """Return the name of the column that holds the second sentence of each pair."""
    return next(name for name in corpus.fields if name.startswith("sentence"))


def _load_sentences(names: Iterable[str]) -> list[str]:
    """Return the text of every sentence in the named corpora."""
    return [sentence.text for name in names for sentence in load_corpus(name).read()]


def _both_sides(name: str) -> list[str]:
    """Return the distinct sentences on either side of a corpus of pairs."""
    corpus = load_corpus(name)
    return list(
        dict.fromkeys(text.strip() for pair in corpus.read() for text in (pair.text, pair.fields[second_side(corpus)]))
    )


def _sample(name: str, size: int) -> Corpus:
    """Load a fixed random sample of `size` sentences of a corpus, in their original order."""
    corpus = load_corpus(name)
    drawn = set(np.random.default_rng(0).permutation(corpus.size)[:size].tolist())
    kept = [sentence for number, sentence in enumerate(corpus.read()) if number in drawn]
    return replace(corpus, read=lambda: iter(kept), size=len(kept), sample=f"first {size} of a shuffle")
