import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import entropy

import repana
from repana import measures
from tests import support
from tests.support import cell, noise, planted_store, study

TEXTS = list(dict.fromkeys(support.sentences(400)))
MEASURES = ("uniformity", "mean_cosine", "effective_rank", "top_variance_share", "first_position_share")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def plant(tokens, rng):
        return (
            noise(tokens, rng),
            noise(tokens, rng) + 3,
            noise(tokens, rng) * np.r_[100, 100, np.ones(14)],
        )

    return planted_store(tmp_path_factory.mktemp("store"), TEXTS, plant, layers=3)


def test_noise_is_at_chance_and_a_cone_is_not(store):
    _, table = study("geometry", store)
    for measure in MEASURES[:4]:
        row = cell(table, measure, 0, "tokens")
        assert row.value == pytest.approx(row.chance, abs=0.015) and row.low <= row.value <= row.high
    assert cell(table, "mean_cosine", 1, "tokens").value == pytest.approx(0.9, abs=0.01)
    assert cell(table, "uniformity", 1, "tokens").low > -0.5


def test_equals_scipy_and_numpy(store):
    _, table = study("geometry", store)
    clouds = {"tokens": store.layer(1)[~store.tokens["special"].to_numpy()], "sentences": store.layer(1, pool="mean")}
    for group, states in clouds.items():
        x = states.double().numpy()
        cosines, spectrum, variances = 1 - pdist(x, "cosine"), np.linalg.svd(x, compute_uv=False), np.sort(x.var(0))
        expected = (
            np.log(np.exp(4 * cosines - 4).mean()),
            cosines.mean(),
            np.exp(entropy(spectrum)),
            variances[-3:].sum() / variances.sum(),
        )
        assert [cell(table, measure, 1, group).value for measure in MEASURES[:4]] == pytest.approx(expected, abs=1e-5)
        np.testing.assert_allclose(
            [cell(table, "singular_value", 1, group, index=n + 1).value for n in range(16)], spectrum
        )


def test_warns_of_huge_dimensions_until_they_are_standardized(store):
    outcome, table = study("geometry", store)
    (warning,), named = outcome.warnings, cell(table, "top_variance_share", 2, "tokens").top_dimensions.split()
    assert sorted(named) == ["0", "1"] and f"(dimensions {named[0]} and {named[1]}, counted from 0)" in warning
    assert warning.startswith("in layers 2, final,")
    assert "the 3 largest dimensions" in warning and "standardize=True" in warning
    assert not study("geometry", store, standardize=True)[0].warnings


def test_warns_of_the_first_position_if_sinks_are_kept(tmp_path):
    class Sink(support.nn.Module):
        def forward(self, states):
            return support.torch.cat([100 * states[:, :1], states[:, 1:]], dim=1)

    store = repana.capture(
        support.Plain([Sink()], 32), TEXTS, tmp_path, tokenizer=support.tokenizer("bytes"), blocks="blocks"
    )
    assert not study("geometry", store)[0].warnings
    outcome, table = study("geometry", store, keep_sinks=True)
    assert any("in layers 1, final, the first token" in warning for warning in outcome.warnings)
    before = cell(table, "first_position_share", 0, "tokens")
    assert before.chance == pytest.approx(len(TEXTS) / len(store.tokens), rel=0.1) and before.value < 0.2


def test_zero_states_are_dropped_and_counted(tmp_path):
    store = planted_store(
        tmp_path, TEXTS, lambda tokens, rng: [noise(tokens, rng) * (tokens[["token"]] != "fox").to_numpy()]
    )
    outcome, table = study("geometry", store)
    foxes = (store.tokens["token"] == "fox").sum()
    assert outcome.omissions == (f"{foxes} tokens at layer 0, whose state is zero.",)
    assert cell(table, "uniformity", 0, "tokens").n == (~store.tokens["special"]).sum() - foxes


@pytest.mark.parametrize("pool", [None, "cls"])
def test_an_encoder_is_summarised_by_cls_also_from_a_pooled_store(tmp_path, pool):
    store = repana.capture(support.model("bert"), TEXTS, tmp_path, tokenizer=support.tokenizer(), pool=pool)
    _, table = study("geometry", store)
    assert cell(table, "uniformity", 0, "sentences").value == pytest.approx(0, abs=1e-5)
    expected = measures.uniformity(store.layer("final", pool="cls"))
    assert cell(table, "uniformity", 3, "sentences", "final").value == pytest.approx(expected, abs=1e-5)
    assert table[["value", "low", "high", "chance"]].notna().all().all()
