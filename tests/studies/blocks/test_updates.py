import numpy as np
import pytest
from sklearn.metrics.pairwise import paired_cosine_distances

import repana
from tests.support import altered, cell, model, noise, ordinary, planted_store, sentences, study, tokenizer


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Block 1 does nothing, block 2 adds noise, and block 3 replaces the states."""

    def plant(tokens, rng):
        first = noise(tokens, rng)
        return first, first, first + 0.5 * noise(tokens, rng), noise(tokens, rng)

    return planted_store(tmp_path_factory.mktemp("store"), sentences(300), plant, layers=4)


def test_an_idle_block_is_at_zero_and_unrelated_states_are_at_chance(store):
    _, table = study("updates", store)
    for measure in ("block_influence", "relative_norm", "angular_distance"):
        idle, noisy, unrelated = (cell(table, measure, layer) for layer in (1, 2, 3))
        assert idle.value == 0 < noisy.low < noisy.high < unrelated.low < unrelated.chance < unrelated.high


def test_equals_the_definitions(store):
    _, table = study("updates", store)
    before, after = (store.layer(layer)[ordinary(store)].double().numpy() for layer in (1, 2))
    distances = paired_cosine_distances(before, after)
    expected = {
        "block_influence": distances,
        "angular_distance": np.arccos(1 - distances) / np.pi,
        "relative_norm": np.linalg.norm(after - before, axis=1) / np.linalg.norm(before, axis=1),
    }
    for measure, values in expected.items():
        assert cell(table, measure, 2).value == pytest.approx(values.mean(), rel=1e-5)


def test_the_angular_distance_can_span_several_blocks(store):
    _, table = study("updates", store, span=2)
    angles = table[table["measure"] == "angular_distance"]
    assert angles[["other_layer", "layer"]].to_numpy().tolist() == [[0, 2], [1, 3]]
    assert angles["value"].iloc[0] == cell(study("updates", store)[1], "angular_distance", 2).value  # block 1 is idle
    assert "Lower `span`" in study("updates", store, span=4)[0].omissions[0]


def test_the_least_changing_span_is_the_smallest_angular_distance(tmp_path):
    def plant(tokens, rng):
        steps = [size * noise(tokens, rng) for size in (1, 1, 0.1, 1, 0.3, 0.3, 1)]
        return np.cumsum(steps, axis=0)

    store = planted_store(tmp_path, sentences(100), plant, layers=7)
    spans = study("updates", store)[1].query("measure == 'least_angular_distance'")
    assert spans[["index", "other_layer", "layer"]].to_numpy()[:2].tolist() == [[1, 1, 2], [2, 3, 5]]
    angles = study("updates", store, span=3)[1].query("measure == 'angular_distance'")
    assert spans["value"].iloc[2] == pytest.approx(angles["value"].min(), rel=1e-4)


def test_sublayers_are_measured_against_the_input_of_their_block(tmp_path, undrawn):
    network = altered(model("llama"), lambda name, weight: "layers.1.mlp.down" in name and weight.zero_())
    options = {"tokenizer": tokenizer(), "only": "updates"}
    assert set(repana.analyze(network, sentences(60), tmp_path, **options).results["updates"]["site"]) == {"block"}
    run = repana.analyze(network, sentences(60), tmp_path, sites="attention,mlp", **options)
    table, store = run.results["updates"], repana.open_store(next((tmp_path / "states").iterdir()))
    before, update = store.layer(1)[ordinary(store)], store.layer(2, site="attention")[ordinary(store)]
    expected = float((update.norm(dim=1) / before.norm(dim=1)).mean())
    assert cell(table, "relative_norm", 2, site="attention").value == pytest.approx(expected, rel=1e-5)
    assert cell(table, "block_influence", 2, site="mlp").value == 0 < cell(table, "block_influence", 1, site="mlp").low
    assert cell(table, "block_influence", 2, site="attention").value == pytest.approx(
        cell(table, "block_influence", 2).value
    )
