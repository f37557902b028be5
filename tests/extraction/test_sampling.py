"""The sample is full, reproducible, and drawn in bounded memory."""

import hashlib
import json

import numpy as np
import pytest

from repana import RepanaError
from repana.corpus.load import load_corpus
from repana.corpus.sentence import Draw
from repana.extraction import sampling
from repana.modalities.tokens import Encoded


class WordCounter:
    """Make one token of each word, and record how much text each call was given."""

    def __init__(self):
        self.characters = []

    def read(self, sentences):
        self.characters.append(sum(len(sentence.text) for sentence in sentences))
        return [Encoded(sentence.text.split(), False) for sentence in sentences]


def texts_of(lengths):
    return [" ".join([f"t{number}"] * length) for number, length in enumerate(lengths)]


def draw_until_one_does_not_fit(lengths, max_tokens, seed):
    order = np.random.default_rng(seed).permutation(len(lengths))
    return sorted(order[np.cumsum(np.asarray(lengths)[order]) <= max_tokens].tolist())


@pytest.mark.parametrize(("longest", "max_tokens"), [(60, 100), (60, 5000), (1024, 50_000)])
@pytest.mark.parametrize("held_characters", [3000, 1 << 24])
def test_an_ordinary_sample_stops_at_the_first_example_that_does_not_fit(
    monkeypatch, longest, max_tokens, held_characters
):
    monkeypatch.setattr(sampling, "_MAX_HELD_CHARACTERS", held_characters)
    lengths = np.random.default_rng(0).integers(1, longest, 300).tolist()
    texts, expected = texts_of(lengths), draw_until_one_does_not_fit(lengths, max_tokens, seed=3)
    sample = sampling.sample(load_corpus(texts), WordCounter(), max_tokens, seed=3)
    assert [sentence.text for sentence in sample.read()] == [texts[position] for position in expected]
    assert sample.sample == hashlib.sha256(str(expected).encode()).hexdigest()


@pytest.mark.parametrize("seed", range(3))
def test_long_documents_are_skipped_until_the_sample_is_full(seed):
    corpus = load_corpus(texts_of([30] * 2000 + [60_000] * 3))
    sample = sampling.sample(corpus, WordCounter(), 50_000, seed)
    assert 48_750 <= sum(len(sentence.text.split()) for sentence in sample.read()) <= 50_000
    assert "too long to fit" in sample.notes[-1]

    rebuilt = sampling.take_sample(corpus, Draw(*json.loads(json.dumps(sample.draw))), 50_000)
    assert (list(rebuilt.read()), rebuilt.sample, rebuilt.notes) == (list(sample.read()), sample.sample, sample.notes)


def test_a_corpus_of_long_documents_is_tokenized_in_small_parts_and_gets_advice():
    counter, texts = WordCounter(), texts_of([9000] * 300)
    sample = sampling.sample(load_corpus(texts), counter, 50_000, seed=0)
    assert sample.size == 5 and "max_length=256" in sample.notes[-1]
    assert max(counter.characters) < 200_000 and sum(counter.characters) < sum(map(len, texts)) / 4


def test_a_budget_below_every_example_is_refused():
    with pytest.raises(RepanaError, match="max_tokens=5: too few for a whole sentence"):
        sampling.sample(load_corpus(texts_of([9] * 5)), WordCounter(), 5, seed=0)
