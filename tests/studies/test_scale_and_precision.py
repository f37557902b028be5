"""Results depend neither on the scale of the states, nor on how they were stored."""

import numpy as np
import pandas as pd
import pytest
import torch

import repana
from repana.studies.tokens import projection
from tests import support
from tests.support import cell, encode, noise, planted_store, study

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture(scope="module")
def stores(tmp_path_factory, treebank):
    """The same states at three scales. Powers of two near 1e20 scale them without rounding."""

    def store(scale):
        def plant(tokens, rng):
            return [scale * encode(tokens["token"], rng, noise=spread) for spread in (0.5, 1, 2)]

        return planted_store(tmp_path_factory.mktemp("store"), treebank, plant, layers=3)

    return [store(scale) for scale in (1, 2.0**66, 2.0**-66)]


@pytest.mark.parametrize(
    "name", ["information", "change", "neighbours", "geometry", "dimensionality", "uniformity", "probes"]
)
def test_huge_and_tiny_states_give_the_unscaled_result(stores, name):
    plain, *scaled = (study(name, store)[1].query("measure != 'singular_value'") for store in stores)
    for table in scaled:
        np.testing.assert_allclose(table[["value", "chance"]], plain[["value", "chance"]], rtol=1e-4, atol=1e-6)


def test_huge_states_can_be_projected(stores, monkeypatch):
    monkeypatch.setattr(projection, "find_spec", lambda name: None)
    plain, huge = (study("projection", store)[1]["value"].mean() for store in stores[:2])
    assert huge == pytest.approx(plain, abs=0.02)


def test_states_in_a_narrow_cone_are_centred_in_bfloat16_too(tmp_path):
    tokens = [text.split() for text in dict.fromkeys(support.sentences(200))]
    states = torch.from_numpy(10 + noise(range(sum(map(len, tokens))), np.random.default_rng(0)))
    rounded, exact = (
        study("uniformity", repana.store_from_arrays([states.to(dtype)], tokens, tmp_path / str(dtype)))[1]
        for dtype in (torch.bfloat16, torch.float32)
    )
    for group in ("tokens", "sentences"):
        expected = cell(exact, "centred_uniformity", 0, group).value
        assert cell(rounded, "centred_uniformity", 0, group).value == pytest.approx(expected, abs=0.01)


def test_standardized_pairs_score_the_same_from_pooled_states_and_token_states(tmp_path, checkpoint):
    texts = list(dict.fromkeys(support.sentences(200)))
    pairs = pd.DataFrame({"sentence1": texts, "sentence2": texts[::-1], "score": np.linspace(0, 5, len(texts))})
    pooled, tokens = (
        repana.analyze(checkpoint, pairs, tmp_path / str(len(only)), only=only, standardize=True, layers="1,2")
        for only in (["relatedness"], ["relatedness", "change"])
    )
    stored = [repana.open_store(min((run.path / "states").iterdir())).manifest["rows"] for run in (pooled, tokens)]
    assert stored == ["none", "all"]
    pd.testing.assert_frame_equal(pooled.results["relatedness"], tokens.results["relatedness"], atol=1e-4)


@pytest.mark.parametrize("count", [1, 11])
def test_a_few_long_passages_get_a_loss(tmp_path, count):
    passages = [" ".join(support.sentences(20, seed)) for seed in range(count)]
    model = support.model("gpt2", support.hf.AutoModelForCausalLM)
    row = cell(support.live_study("predictions", model, passages, tmp_path, "bytes")[1], "loss", 3, site="final")
    ids = [torch.tensor([support.tokenizer("bytes")(text)["input_ids"]]) for text in passages]
    with torch.no_grad():
        losses = [model(own, labels=own).loss.item() for own in ids]
    assert row.value == pytest.approx(np.average(losses, weights=[own.numel() - 1 for own in ids]), rel=1e-4)
    assert np.isnan(row.low) if count == 1 else row.low < row.value < row.high
