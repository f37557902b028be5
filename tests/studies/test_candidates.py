"""Whitened states and averages of layers, in `relatedness` and the sentence probes."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import paired_cosine_distances

import repana
from repana.measures.whitening import whiten
from repana.options import OPTIONS
from repana.report import kinds
from repana.report.figures import drawing
from repana.results.charts import gather
from tests.support import cell, study

SIZE, WIDTH = 300, 12


def stored(folder, layers, **columns):
    table = pd.DataFrame({"text": [f"text {number}" for number in range(SIZE)], **columns})
    return repana.store_from_arrays([np.float32(layer) for layer in layers], [["x"]] * SIZE, folder, sentences=table)


def plot_of(outcome, table):
    return gather([outcome], table, {outcome.series: "toy"}, {outcome.series: 3}, "")[0]


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Related pairs, hidden behind two huge dimensions of noise. Layers 1 and 3 have errors that cancel."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("pairs")
    score, first = rng.random(SIZE), rng.normal(size=(SIZE, WIDTH))
    second = score[:, None] * first + (1 - score[:, None]) * rng.normal(size=first.shape)
    sides = []
    for meaning in (first, second):
        meaning[:, :2] = 50 * rng.normal(size=(SIZE, 2))
        error, other = rng.normal(size=(2, *meaning.shape))
        sides.append([np.ones_like(meaning), meaning + error, meaning + other, meaning - error])
    score[:20] = np.nan
    store = stored(folder / "first", sides[0], sentence2="other", score=score)
    second_store = stored(folder / "second", sides[1], sentence=np.arange(SIZE))
    replay = SimpleNamespace(capture_column=lambda column: second_store)
    return SimpleNamespace(
        run=lambda **options: study("relatedness", store, replay, **options), sides=sides, score=score
    )


def test_whitening_equals_scikit_learns():
    x = np.random.default_rng(0).normal(size=(80, 6)) * np.arange(1, 7) + 100
    expected = PCA(4, whiten=True).fit_transform(x)
    np.testing.assert_allclose(whiten(torch.from_numpy(x), 4).abs(), abs(expected), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_whitening_leaves_out_the_direction_that_a_layer_norm_removes(dtype):
    x = torch.nn.functional.layer_norm(torch.randn(200, 8, generator=torch.Generator().manual_seed(0)), [8]) + 3
    whitened = whiten(x.to(dtype).float(), 8, torch.finfo(dtype).eps)
    torch.testing.assert_close(whitened.T.cov(), torch.eye(7), atol=1e-5, rtol=0)
    assert whiten(x[:3], 8).shape == (3, 2) and whiten(x[:1].expand(9, -1), 8).shape == (9, 0)


def test_relatedness_of_an_average_with_and_without_whitening(pairs):
    _, table = pairs.run(whiten=5, average_layers="3+1+2")
    average = np.concatenate([np.mean(side[1:], axis=0) for side in pairs.sides])
    for measure, states in {
        "averaged": average,
        "averaged_whitened": PCA(5, whiten=True).fit_transform(average),
    }.items():
        expected = spearmanr(-paired_cosine_distances(*np.split(states, 2))[20:], pairs.score[20:]).statistic
        row = cell(table, f"{measure}_spearman", 3, "score", layers="1+2+3")
        assert (row.value, row.n) == pytest.approx((expected, SIZE - 20), abs=1e-4)
    assert table.query("measure == 'whitened_spearman'")["components"].tolist() == [0, 5, 5, 5]


def test_the_best_candidate_is_named_and_drawn(pairs):
    outcome, table = pairs.run()
    assert table.query("ties_overall")["pooling"].tolist() == ["mean, whitened, layers 1+3"]
    plot = plot_of(outcome, table)
    told, best = kinds.describe(plot), table["value"].max()
    assert f"Mean pooling, whitened, toy: best with {best:.3f} at the average of layers 1+3, with no tie" in told
    assert f"the best plain layer has {table[table['measure'] == 'spearman']['value'].max():#.3g}" in told
    heights = [
        {line.get_ydata()[0] for line in axes.lines if len(line.get_ydata())} for axes in drawing.draw(plot).axes
    ]
    assert [best in own for own in heights] == [False] * (len(heights) - 1) + [True]


@pytest.mark.parametrize("query", ["measure == 'spearman'", "pooling in ['mean', 'last']", "ties_best"])
def test_filters_on_plain_rows_select_what_they_would_without_the_other_candidates(pairs, query):
    plain = pairs.run(whiten=0, average_layers="none")[1].drop(columns="ties_overall")
    assert set(plain["measure"]) == {"spearman"}
    pd.testing.assert_frame_equal(pairs.run()[1].query(query)[plain.columns], plain.query(query))


def test_the_pooling_can_be_chosen_and_a_missing_layer_is_reported(pairs):
    outcome, table = pairs.run(pool="last", average_layers="1+7")
    assert set(table["pooling"]) == {"mean", "last", "last, whitened"}
    assert outcome.omissions[0].startswith("the average 1+7, as layer 7 is not among those measured (0, 1, 2, 3).")


@pytest.mark.parametrize("value", ["1", "1+1", "1+last", "1-4", "none,1+2", "1+-1"])
def test_a_malformed_average_is_refused(value):
    with pytest.raises(repana.RepanaError, match="not an average of different layers"):
        OPTIONS["average_layers"].validate(value)


@pytest.mark.parametrize(("label", "measure"), [("kind", "accuracy"), ("amount", "spearman"), ("topics", "auc")])
def test_probes_find_a_label_that_only_the_average_holds(label, measure, tmp_path):
    rng = np.random.default_rng(0)
    signal, error = rng.normal(size=(2, SIZE, WIDTH))
    signal[:, 0] *= 0.3  # the label is in the smallest principal component
    amount = signal[:, 0]
    labels = {"kind": amount > 0, "amount": amount, "topics": np.where(amount > 0, '["a", "c"]', '["b"]')}
    store = stored(tmp_path, [error, signal + 9 * error, signal - 9 * error], **labels)
    _, table = study("probes", store, label=label)
    best = table[(table["group"] == label) & table["ties_overall"]]
    assert set(best["layers"]) == {"1+2"} and best["value"].min() > 0.9
    _, table = study("probes", store, label=label, whiten=4)
    row = cell(table, f"averaged_whitened_{measure}", 2, label)
    assert row.low < row.chance < row.high
