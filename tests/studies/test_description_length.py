import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

import repana
from repana.cli import main
from tests import support
from tests.support import cell, encode, study


def test_it_separates_layers_that_are_equally_accurate(tmp_path):
    """Both layers give the tag exactly, but in one it has to be learned for each of many word types."""
    rng = np.random.default_rng(0)
    types = rng.integers(40, size=1600)
    tags = np.array(list("AAAB"))[types % 4]
    tokens = pd.DataFrame({"sentence": np.arange(1600) // 8, "token": [f"t{n}" for n in types], "upos": tags})
    layers = [rng.normal(size=(1600, 48)), encode(types, rng, 48), encode(tags, rng, 48)]
    store = repana.store_from_arrays(layers, tokens, tmp_path)
    outcome, table = study("probes", store, description_length=True)
    assert cell(table, "accuracy", 1, "upos").value == cell(table, "accuracy", 2, "upos").value == 1
    nothing, words, direct = (cell(table, "compression", layer, "upos") for layer in range(3))
    assert nothing.low < nothing.chance < nothing.high < words.low and words.high < direct.value
    assert (nothing.ties_best, words.ties_best, direct.ties_best) == (False, False, True)
    assert nothing.chance == pytest.approx(1 / entropy([np.mean(tags == "A"), np.mean(tags == "B")], base=2), rel=0.02)
    assert cell(table, "description_length", 1, "upos").value == pytest.approx(1 / words.value)
    assert [chart.name for chart in outcome.charts] == ["probes_upos", "description_length_upos"]
    plain = study("probes", store)[1]
    pd.testing.assert_frame_equal(table[: len(plain)], plain)


def test_classes_of_sentences_and_no_leak_within_an_author(tmp_path):
    rng = np.random.default_rng(0)
    author = rng.integers(20, size=300)
    sentences = pd.DataFrame({"text": [f"s{n}" for n in range(300)], "author": author, "side": author % 2})
    sentences = sentences.assign(side=sentences["side"].where(sentences.index >= 10), amount=rng.normal(size=300))
    states = encode(author, rng, 64)[:, None]
    store = repana.store_from_arrays([states], [["a"]] * 300, tmp_path, sentences=sentences)
    outcome, table = study("probes", store, label="side,amount", description_length=True)
    leaky = cell(table, "compression", 0, "side", pooling="mean")
    assert leaky.low > 1.5 and leaky.n == cell(table, "accuracy", 0, "side", pooling="mean").n == 290
    assert len(outcome.omissions) == 1 and "description length of amount" in outcome.omissions[0]
    _, table = study("probes", store, label="side", split_by="author", description_length=True)
    apart = cell(table, "compression", 0, "side", pooling="mean")
    assert apart.low < apart.chance < 1.05


def test_pairs_from_the_command_line(tmp_path, checkpoint, undrawn):
    first, second = support.sentences(90), support.sentences(90, seed=1)
    rows = [(a, a if n % 3 else b, bool(n % 3)) for n, (a, b) in enumerate(zip(first, second, strict=True))]
    pd.DataFrame(rows, columns=["sentence1", "sentence2", "same"]).to_csv(tmp_path / "pairs.csv", index=False)
    arguments = f"--corpus {tmp_path}/pairs.csv --out {tmp_path}/run --only probes --label same --layers 1"
    assert main(["analyze", str(checkpoint), *arguments.split(), "--description-length"]) == 0
    table = repana.open_run(tmp_path / "run").results["probes"]
    row = cell(table, "description_length", 1, "same", pooling="mean")
    assert row.high < row.chance == pytest.approx(math.log2(3) - 2 / 3, abs=0.1)
