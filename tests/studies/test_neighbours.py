import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from tests import support
from tests.support import cell, encode, noise, planted_store, study

TAGGED = support.tagged_sentences(1500)
PLANTED = {
    "token_identity": lambda tokens: tokens["token"],
    "position": lambda tokens: tokens["position"],
    "left_token": lambda tokens: tokens["token"].shift(1),
    "right_token": lambda tokens: tokens["token"].shift(-1),
    "upos": lambda tokens: tokens["upos"],
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A layer for each planted label, then one of noise, then one in which all occurrences of a type tie."""

    def plant(tokens, rng):
        return (
            *(encode(label(tokens), rng) for label in PLANTED.values()),
            noise(tokens, rng),
            encode(tokens["token"], rng, noise=0),
        )

    folder = tmp_path_factory.mktemp("planted")
    corpus = support.write(folder / "a.conllu", support.conllu(TAGGED))
    return study("neighbours", planted_store(folder / "store", corpus, plant, layers=7))[1]


@pytest.mark.parametrize(("layer", "measure"), list(enumerate(PLANTED)))
def test_finds_what_was_planted_and_stays_at_chance_on_noise(table, layer, measure):
    planted, unplanted = cell(table, measure, layer), cell(table, measure, 5)
    assert planted.value < 0.1 * planted.chance if measure == "position" else planted.value > 0.85 > planted.chance
    assert unplanted.low < unplanted.chance < unplanted.high


def test_ties_favour_nothing_and_chance_for_identity_is_a_tenth(table):
    tied = cell(table, "position", 6)
    assert tied.value == pytest.approx(tied.chance, rel=0.1)
    assert cell(table, "token_identity", 0).chance == pytest.approx(0.1, abs=0.002)
    assert cell(table, "upos", 4).types == 4  # saw, light, watch and walk


def test_equals_a_search_with_scikit_learn(tmp_path):
    store = planted_store(
        tmp_path, support.sentences(900), lambda tokens, rng: [encode(tokens["position"], rng, noise=1)]
    )
    scores = []
    for _, rows in store.tokens[~store.tokens["special"]].groupby("token"):
        assert 100 <= len(rows) <= 1000
        search = NearestNeighbors(n_neighbors=len(rows) // 20, metric="cosine").fit(store.layer(0)[rows.index.tolist()])
        positions = rows["position"].to_numpy()
        scores.append(np.abs(positions[search.kneighbors()[1]] - positions[:, None]).mean())
    assert cell(study("neighbours", store)[1], "position", 0).value == pytest.approx(np.mean(scores), abs=1e-3)


def test_the_parts_of_a_supertag_are_scored_apart(tmp_path):
    corpus = support.write(tmp_path / "a.stagged", support.stagged(TAGGED))
    store = planted_store(tmp_path / "s", corpus, lambda tokens, rng: [encode(tokens["ccg"] == r"(S\NP)/NP", rng)])
    outcome, table = study("neighbours", store)
    whole, left, right = (cell(table, measure, 0).value for measure in ("ccg", "ccg_left", "ccg_right"))
    assert left == 1 > right >= whole  # N and N/N agree on the left only
    assert "part of speech" in outcome.omissions[0] and "ud-ewt" in outcome.omissions[0]


def test_untagged_words_form_no_class(tmp_path):
    blanked = [[(word, "_" if index % 2 else tag) for word, tag in sentence] for index, sentence in enumerate(TAGGED)]
    corpus = support.write(tmp_path / "a.conllu", support.conllu(blanked))
    store = planted_store(tmp_path / "s", corpus, lambda tokens, rng: [noise(tokens, rng)])
    ambiguous = store.tokens[store.tokens["word"].isin(["saw", "light", "watch", "walk"]) & support.ordinary(store)]
    assert cell(study("neighbours", store)[1], "upos", 0).n == ambiguous["upos"].notna().sum() < len(ambiguous)
