import numpy as np
import pytest
from sklearn.metrics.pairwise import paired_cosine_distances

from tests.support import cell, noise, ordinary, planted_store, sentences, study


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
