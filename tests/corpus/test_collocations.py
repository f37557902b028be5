import gzip
import math
import os
import re
from collections import Counter
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repana.corpus.collocations import Counts
from repana.corpus.phrases import Worded, runs_of_words
from tests.support import needs_data

PASSAGES = st.lists(st.lists(st.sampled_from("abc"), max_size=25), min_size=1, max_size=4)


def real_text(pattern):
    paths = sorted(Path(os.environ["REPANA_DATA"]).glob(pattern))
    return [gzip.decompress(path.read_bytes()).decode().lower() for path in paths]


def test_the_worked_example():
    table = Counts([list("abcabdabcdcd")], fewest=1).candidates().set_index("ngram")
    assert table["pmi"]["a b"] == pytest.approx(1.4733, abs=1e-4)
    assert list(table.loc["a b c", ["pmi", "naive", "weighted"]]) == pytest.approx([1.0761, 2.5494, -0.5333], abs=1e-4)


@given(PASSAGES, st.integers(1, 3))
def test_scores_are_those_of_the_definition(passages, fewest):
    counts = {
        n: Counter(tuple(one[i : i + n]) for one in passages for i in range(len(one) - n + 1)) for n in range(1, 6)
    }

    def log_p(gram):
        return math.log(counts[len(gram)][gram] / counts[len(gram)].total())

    def pmi(gram):
        cuts = (cut for size in range(1, len(gram)) for cut in combinations(range(1, len(gram)), size))
        return min(log_p(gram) - sum(log_p(gram[a:b]) for a, b in pairwise([0, *cut, len(gram)])) for cut in cuts)

    table = Counts(passages, fewest).candidates()
    expected = {" ".join(gram): pmi(gram) for n in range(2, 6) for gram, count in counts[n].items() if count >= fewest}
    assert dict(zip(table["ngram"], table["pmi"], strict=True)) == pytest.approx(expected)
    assert (table["pmi"] <= table["naive"] + 1e-12).all() and np.allclose(
        *table.query("length == 2")[["pmi", "naive"]].T.values
    )


@given(PASSAGES)
def test_the_list_grows_until_it_covers_half_of_the_words(passages):
    def coverage(entries):
        spans = (Worded(one, None).matches(set(entries)) for one in passages)
        return sum(len({word for span in own for word in range(*span)}) for own in spans) / max(1, counts.words)

    counts = Counts(passages, 2)
    listed = counts.ranked()
    assert list(listed["coverage"]) == pytest.approx([coverage(listed["ngram"][: n + 1]) for n in range(len(listed))])
    if len(listed):
        size = (listed["rank"] * listed["length"].map({2: 2, 3: 4, 4: 8, 5: 8})).max()
        assert coverage(counts.ranked(size=size - 1)["ngram"]) < 0.5
        assert coverage(listed["ngram"]) >= 0.5 or len(listed) == len(counts.candidates())


def test_ties_are_broken_by_count_and_then_alphabetically():
    # Each pair's count is half the product of its words' counts.
    passages = [["z", "y"], ["z"], ["b", "a"], ["b"], ["m", "n"], ["m", "n"]]
    assert list(Counts(passages, 1).ranked("pmi", 100)["ngram"]) == ["m n", "b a", "z y"]


def test_words_keep_their_marks_and_punctuation_ends_a_run():
    assert list(runs_of_words("I DON’T know, cafe\u0301-goer—_हिन्दी_ 2")) == [
        ["i", "don't", "know"],
        ["café-goer"],
        ["हिन्दी"],
        ["2"],
    ]


def test_a_longer_match_replaces_one_inside_it_but_not_an_overlapping_one():
    worded = Worded.of("In New York City, new York.", np.array([2, 3, 6, 17]))
    assert worded.matches({"new york", "in new york", "york city", "city new"}) == [(0, 3), (2, 4), (5, 7)]
    assert list(worded.of_token) == [0, 1, 1, 4]


@needs_data
def test_wikitext():
    table = Counts(line.split() for text in real_text("wikitext-2/*.gz") for line in text.split("\n")).candidates()
    assert list(table.groupby("length").size()) == [4431, 1677, 383, 76]
    table = table.set_index("ngram")
    assert list(table.loc["new york", ["count", "pmi"]]) == pytest.approx([108, 6.508], abs=1e-3)
    assert list(table.loc["in new york", ["pmi", "naive"]]) == pytest.approx([2.461, 8.969], abs=1e-3)


@needs_data
def test_books():
    counts = Counts(re.findall("[a-z]+", one) for text in real_text("books/*.gz") for one in re.split(r"\n\s*\n", text))
    for score, coverage in (("pmi", 0.19), ("weighted", 0.5)):
        listed = counts.ranked(score, 10_000)
        assert len(listed) == 9101 and listed["coverage"].iloc[-1] == pytest.approx(coverage, abs=0.01)
