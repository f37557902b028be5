import numpy as np
import pandas as pd
import pytest

import repana
from repana import measures
from tests.support import cell, noise, ordinary, planted_store, sentences, study


def plant(tokens, rng):
    first = noise(tokens, rng)
    mapped = first @ rng.normal(size=(16, 16)) + 100
    return first, mapped, first + noise(tokens, rng), noise(tokens, rng)


def test_a_linear_map_is_no_change_and_fresh_noise_is_chance(tmp_path):
    store = planted_store(tmp_path, sentences(900), plant, layers=4)
    _, table = study("change", store)
    same, half, fresh = (cell(table, "pwcca_distance", layer) for layer in (1, 2, 3))
    assert same.value == pytest.approx(0, abs=1e-6)
    assert half.low < 1 - np.sqrt(0.5) < half.high < half.low + 0.02
    assert fresh.value == pytest.approx(fresh.chance, abs=0.01) and fresh.chance > 0.9

    layers = [store.layer(layer)[ordinary(store)] for layer in range(4)]
    assert half.value == pytest.approx(1 - measures.pwcca(layers[1], layers[2]), abs=1e-7)
    assert cell(table, "pwcca_distance_reversed", 2).value == pytest.approx(
        1 - measures.pwcca(layers[2], layers[1]), abs=1e-7
    )
    for name, measure in (("pwcca", measures.pwcca), ("cka", measures.cka)):
        matrix = table[table["measure"] == name].pivot(index="layer", columns="other_layer", values="value")
        np.testing.assert_allclose(matrix, [[measure(x, y) for y in layers] for x in layers], atol=1e-6)


def test_a_wide_layer_is_projected_and_says_so(tmp_path):
    def wide(tokens, rng):
        shared = noise(tokens, rng) @ rng.normal(size=(16, 256))
        return [shared + 0.01 * noise(tokens, rng, 256) for _ in range(2)]

    outcome, table = study("change", planted_store(tmp_path / "a", sentences(200), wide, width=256))
    row = cell(table, "pwcca_distance", 1)
    assert f"first {row.n // 20} principal components" in outcome.charts[0].sample
    assert row.value < 0.05 and row.chance > 0.75
    assert (
        "needs 1,280 tokens"
        in study("change", planted_store(tmp_path / "b", sentences(50), wide, width=256))[0].skipped
    )


def zipf_store(folder, extra_noise, width, count=900):
    """Return a store whose block is one linear map plus noise. `extra_noise` scales that of the commonest types."""
    rng = np.random.default_rng(0)
    sentence = np.repeat(np.arange(count), 12)
    frequencies = 1 / np.arange(1, 501)
    ids = rng.choice(500, len(sentence), p=frequencies / frequencies.sum())
    lower = 2 * rng.normal(size=(500, width))[ids] + rng.normal(size=(len(ids), width))
    spread = np.where(ids < 2, extra_noise, 1)[:, None]
    upper = lower @ rng.normal(size=(width, width)) / width**0.5 + spread * rng.normal(size=lower.shape)
    tokens = pd.DataFrame({"sentence": sentence, "token_id": ids})
    return repana.store_from_arrays([lower, lower, upper], tokens, folder)


@pytest.mark.parametrize("width", [16, 128], ids=["full width", "projected"])
@pytest.mark.parametrize("extra_noise", [1, 1.5], ids=["null", "planted"])
def test_only_the_excess_tells_whether_frequent_tokens_change_more(tmp_path, extra_noise, width):
    _, table = study("change", zipf_store(tmp_path, extra_noise, width))
    bands = table[table["grouping"] == "frequency"]
    published, excess = (bands[bands["measure"] == name] for name in ("pwcca_distance", "pwcca_distance_excess"))
    assert published["low"].iloc[0] > published["high"].iloc[-1]  # with or without an effect
    if extra_noise == 1:
        assert excess["value"].abs().max() < 0.15 * np.ptp(published["value"])
    else:
        assert excess["low"].iloc[0] > 0.02 > 0 > excess["high"].iloc[-1]
