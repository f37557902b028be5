import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group, spearmanr
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import repana
from repana import measures
from repana.measures.comparison import SIMILARITIES, Pair, Prepared
from repana.report import kinds
from repana.studies import default_budget
from tests import support
from tests.support import cell, noise, planted_store, study


def unbiased_hsic(x, y):
    k, m, n = x @ x.T, y @ y.T, len(x)
    np.fill_diagonal(k, 0)
    np.fill_diagonal(m, 0)
    return (k * m).sum() + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * k.sum(0) @ m.sum(0) / (n - 2)


def test_each_measure_equals_its_textbook_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 10)) * np.logspace(-1.5, 1, 10) + 2
    y = x @ rng.normal(size=(10, 14)) + 5 * rng.normal(size=(400, 14))
    order = rng.permutation(400)
    prepared = [Prepared.of(torch.from_numpy(view), 1e-16) for view in (x, y)]
    for pair, other in ((Pair(*prepared), y), (Pair(*prepared, torch.from_numpy(order)), y[order])):
        kept = [PCA(0.99, svd_solver="full").fit_transform(view) for view in (x, other)]
        assert kept[0].shape[1] < 10
        assert SIMILARITIES["svcca"].compute(pair) == pytest.approx(np.cos(subspace_angles(*kept)).mean(), abs=1e-6)
        assert pair.pwcca == pytest.approx((measures.pwcca(x, other), measures.pwcca(other, x)), abs=1e-5)
        assert SIMILARITIES["cka"].compute(pair) == pytest.approx(measures.cka(x, other), abs=1e-6)
        assert SIMILARITIES["debiased_cka"].compute(pair) == pytest.approx(
            unbiased_hsic(x, other) / np.sqrt(unbiased_hsic(x, x) * unbiased_hsic(other, other)), abs=1e-6
        )
        assert SIMILARITIES["procrustes"].compute(pair) == pytest.approx(
            np.sqrt(1 - procrustes(np.pad(x, ((0, 0), (0, 4))), other)[2]), abs=1e-6
        )
        for name in ("mutual_knn", "distance_correlation"):
            assert SIMILARITIES[name].compute(pair) == pytest.approx(getattr(measures, name)(x, other), abs=1e-5)
        assert measures.cka(x, other, debiased=True) == pytest.approx(
            SIMILARITIES["debiased_cka"].compute(pair), abs=1e-6
        )
        expected = spearmanr(pdist(x, "correlation"), pdist(other, "correlation")).statistic
        assert (SIMILARITIES["rsa"].compute(pair), measures.rsa(x, other)) == pytest.approx([expected] * 2, abs=1e-5)
    near = [NearestNeighbors(n_neighbors=20, metric="cosine").fit(view).kneighbors()[1] for view in (x, y)]
    assert SIMILARITIES["neighbour_overlap"].compute(Pair(*prepared)) == pytest.approx(
        np.mean([len({*a} & {*b}) for a, b in zip(*near, strict=True)]) / 20, abs=1e-3
    )


def test_finds_the_one_pair_of_layers_that_is_a_rotation(tmp_path, treebank):
    first = planted_store(tmp_path / "a", treebank, lambda tokens, rng: [noise(tokens, rng) for _ in range(2)])
    rotated = 3 * first.layer(1).numpy() @ ortho_group.rvs(16, random_state=0)
    second = planted_store(
        tmp_path / "b", treebank, lambda tokens, _: [rotated, noise(tokens, np.random.default_rng(9))]
    )
    _, table = study("similarity", first, others=[second])
    planted = (table["layer"] == 1) & (table["other_layer"] == 0)
    assert table["measure"].nunique() == 10 and table[planted & table["measure"].ne("rsa")]["value"].min() > 0.999
    best = cell(table, "best_mutual_knn", 1, other_layer=0)
    assert best.p_value == 1 / (1 + default_budget().permutations) and best.chance < 0.01
    assert cell(table, "rsa", 1, other_layer=0).value > 0.9  # centring each row depends a little on the axes
    assert (table[~planted]["value"] - table[~planted]["chance"]).abs().max() < 0.01


@pytest.mark.parametrize("related", [True, False])
def test_the_sentence_claims_a_best_pair_only_beyond_what_sentences_explain(tmp_path, undrawn, related):
    tokens, rng = [text.split() for text in dict.fromkeys(support.sentences(50))], np.random.default_rng(0)
    sentence = np.repeat(np.arange(len(tokens)), list(map(len, tokens)))
    layers = 2 * rng.normal(size=(4, len(tokens), 8))[:, sentence] + rng.normal(size=(4, len(sentence), 8))
    layers[2] += 5 * related * layers[1]
    stores = {
        name: repana.store_from_arrays(list(own), tokens, tmp_path / name)
        for name, own in (("a", layers[:2]), ("b", layers[2:]))
    }
    run = repana.compare(stores, out=tmp_path / "run", only="similarity")
    finding, cells = (
        kinds.describe(run.plots("similarity")[0]),
        run.results["similarity"].query("measure == 'mutual_knn'"),
    )
    assert ("layer 1 of a and layer 0 of b match best" in finding and ", clearly above" in finding) == related
    assert ("not clearly above" in finding) != related
    assert cells["chance"].min() > 0.2  # far above k / n, since a sentence's words are neighbours in both models


@pytest.mark.parametrize(("subwords", "same"), [("last", True), ("first", False), ("mean", False)])
def test_tokenizers_are_aligned_on_words(tmp_path, subwords, same):
    """One model knows a word only at its last subword. The other has a token for each word."""
    whole, pieces = support.Plain([torch.nn.Identity()]), support.Plain([torch.nn.Identity()])
    tokenizers = support.tokenizer(), support.hf.ByT5Tokenizer()

    words = ["fox", "cat", "dog", "saw", "red", "the", "quick", "watch", "river", "likes"]  # no two end alike
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(words, 6)) for _ in range(300)]
    for word in words:
        pieces.embed.weight.data[tokenizers[1].convert_tokens_to_ids(word[-1])] = whole.embed.weight.data[
            tokenizers[0].vocab[word]
        ]
    stores = [
        repana.capture(m, texts, tmp_path / str(n), tokenizer=t, blocks="blocks")
        for n, (m, t) in enumerate(zip((whole, pieces), tokenizers, strict=True))
    ]
    row = cell(study("similarity", stores[0], others=stores[1:], subwords=subwords)[1], "procrustes", 0, other_layer=0)
    assert row.n == 1800 and (row.value > 0.9999) == same
