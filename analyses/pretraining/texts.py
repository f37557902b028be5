"""The text that the models learn from, and that they are measured on. Each is read once."""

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

_SENTENCE_TOKENS = 10  # fewer than in any of these corpora, so that a sample is never short


@dataclass(frozen=True)
class Texts:
    preset: Preset
    folder: Path

    def file(self, name: str) -> Path:
        """One of train, valid, pool and anchors, a sentence a line."""
        if not (path := self.folder / f"{name}.txt").exists():
            write_text(path, "\n".join(getattr(self, name)))
        return path

    @cached_property
    def train(self) -> list[str]:
        books = self.preset.books or [book for book in catalogue()["books"].splits if book not in self.preset.held_out]
        return _texts(f"books:{book}" for book in books)

    @cached_property
    def valid(self) -> list[str]:
        """A stretch from the middle of each held-out book."""
        most = self.preset.tokens // _SENTENCE_TOKENS // len(self.preset.held_out)
        books = (_texts([f"books:{book}"]) for book in self.preset.held_out)
        return [text for book in books for text in book[max(0, len(book) - most) // 2 :][:most]]

    @cached_property
    def pool(self) -> list[str]:
        return self.train + _texts(["wikitext-2:valid"])[: len(self.train)]

    @cached_property
    def wikipedia(self) -> list[str]:
        return _texts(["wikitext-2:test"])[: len(self.valid)]

    @cached_property
    def anchors(self) -> list[str]:
        """The training sentences of stsb that no test set has."""
        tested = {text.casefold() for name in ("stsb:test", "sick:test") for text in _both_sides(name)}
        return shuffled([text for text in _both_sides("stsb:train") if text.casefold() not in tested])[
            : self.preset.anchors
        ]

    @cached_property
    def collocations(self) -> frozenset[str]:
        return frozenset(Counts(run for text in self.train for run in runs_of_words(text)).ranked()["ngram"])

    @cached_property
    def treebank(self) -> Corpus:
        return _sample("ud-ewt:dev", self.preset.tokens // _SENTENCE_TOKENS)

    @cached_property
    def semcor(self) -> Corpus:
        return _sample("semcor", self.preset.tokens // _SENTENCE_TOKENS)

    @cached_property
    def scored_pairs(self) -> dict[str, Corpus]:
        return {name: _sample(f"{name}:test", self.preset.pairs) for name in ("stsb", "sick")}


def shuffled(texts: list[str]) -> list[str]:
    return [texts[row] for row in np.random.default_rng(0).permutation(len(texts))]


def second_side(corpus: Corpus) -> str:
    return next(name for name in corpus.fields if name.startswith("sentence"))


def _texts(names: Iterable[str]) -> list[str]:
    return [sentence.text for name in names for sentence in load_corpus(name).read()]


def _both_sides(name: str) -> list[str]:
    corpus = load_corpus(name)
    return list(
        dict.fromkeys(text.strip() for one in corpus.read() for text in (one.text, one.fields[second_side(corpus)]))
    )


def _sample(name: str, size: int) -> Corpus:
    corpus = load_corpus(name)
    drawn = set(np.random.default_rng(0).permutation(corpus.size)[:size].tolist())
    kept = [sentence for number, sentence in enumerate(corpus.read()) if number in drawn]
    return replace(corpus, read=lambda: iter(kept), size=len(kept), sample=f"first {size} of a shuffle")
