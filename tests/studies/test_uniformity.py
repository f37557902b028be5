import math

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import hyp0f1

from repana.measures.geometry import uniformity_bound
from tests import support
from tests.support import cell


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Layer 0 is noise, and layer 1 is the same noise with an offset."""

    def plant(tokens, rng):
        noise = support.noise(tokens, rng)
        return [noise, noise + 3]

    return support.planted_store(tmp_path_factory.mktemp("store"), support.sentences(200), plant)


def ordinary(store, layer):
    return store.layer(layer)[~store.tokens["special"].to_numpy()].double().numpy()


@pytest.mark.parametrize(("width", "published"), [(2, -1.575), (16, -3.513), (64, -3.875), (768, -3.990)])
def test_the_lower_bound_of_uniformity(width, published):
    assert uniformity_bound(width) == pytest.approx(published, abs=6e-4)
    assert width > 100 or uniformity_bound(width) == pytest.approx(math.log(hyp0f1(width / 2, 4)) - 4)


def test_noise_is_at_the_bound_and_centring_explains_an_offset(store):
    outcome, table = support.study("uniformity", store)
    noise, offset, centred = (
        cell(table, *place, "tokens") for place in (("uniformity", 0), ("uniformity", 1), ("centred_uniformity", 1))
    )
    assert [noise.value, noise.chance, centred.value] == pytest.approx(
        [noise.bound] * 3, abs=0.01
    ) and offset.low > -0.5
    units = ordinary(store, 1) / np.linalg.norm(ordinary(store, 1), axis=1, keepdims=True)
    assert offset.value == pytest.approx(np.log(np.exp(-2 * pdist(units, "sqeuclidean")).mean()), abs=1e-5)
    assert "It needs pairs" in outcome.omissions[0]


def test_spectra_and_dimensions_match_numpy(store):
    states, spectra = ordinary(store, 1), support.study("spectrum", store)[1].query("group == 'tokens'")
    raw, centred = (np.linalg.svd(one, compute_uv=False) for one in (states, states - states.mean(0)))
    for measure, expected in (("", raw), ("centred_", centred), ("relative_", raw / raw[0])):
        assert spectra["value"][spectra["measure"] == f"{measure}singular_value"].tolist() == pytest.approx(
            expected[:-1], rel=1e-4
        )
    dimensions = support.study("dimensions", store)[1].query("group == 'tokens'").groupby("measure")["value"].agg(list)
    assert dimensions["mean"] == pytest.approx(states.mean(0)) and dimensions["spread"] == pytest.approx(states.std(0))
