import numpy as np
import pytest

from repana import measures
from tests.support import cell, noise, planted_store, sentences, study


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

    layers = [store.layer(layer)[~store.tokens["special"].to_numpy()] for layer in range(4)]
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
