import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from repana import RepanaError, measures
from repana.measures import clustering


def test_finds_planted_clusters():
    x, truth = make_blobs(2000, 16, centers=30, cluster_std=0.3, random_state=0)
    assert adjusted_rand_score(truth, measures.kmeans(x, 30).labels) == 1


@pytest.mark.parametrize("k", [40, 600])
def test_inertia_is_as_low_as_scikit_learns_and_matches_the_labels(k):
    x = make_blobs(6000, 12, centers=25, cluster_std=3, random_state=0)[0].astype(np.float32)
    found = measures.kmeans(x, k)
    distances = cdist(x, found.centroids, "sqeuclidean")
    assert found.inertia < 1.02 * KMeans(k, random_state=0).fit(x).inertia_
    assert found.inertia == pytest.approx(distances.min(1).sum(), rel=1e-5)
    assert (found.labels == distances.argmin(1)).all()


def test_the_seed_decides_the_result():
    x = torch.randn(500, 4, generator=torch.Generator().manual_seed(0))
    first, again, other = (measures.kmeans(x, 20, seed=seed).labels for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_more_clusters_than_distinct_rows():
    x = np.repeat(np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32), 50, axis=0)
    found = measures.kmeans(x, 10)
    assert (found.inertia, found.clusters_used, found.centroids.shape) == (0, 3, (10, 5))
    assert np.isfinite(found.centroids).all()
    assert (found.labels.reshape(3, 50) == found.labels[::50, None]).all()


def test_a_large_offset_changes_no_label():
    x = np.random.default_rng(0).integers(0, 10, (300, 3)).astype(np.float32)
    shifted = x + np.float32([32090, 0, 0])
    assert (measures.kmeans(x, 12).labels == measures.kmeans(shifted, 12).labels).all()


@pytest.mark.parametrize("k", [0, 6])
def test_an_impossible_k_is_refused(k):
    with pytest.raises(RepanaError, match="from 1 to 5"):
        measures.kmeans(np.eye(5), k)


@pytest.mark.parametrize(("method", "slack"), [("nearby", 1.02), ("split", 1.08), ("minibatch", 1.08)])
def test_the_streaming_methods_have_nearly_as_low_inertia_and_exact_labels(method, slack):
    x = make_blobs(9000, 24, centers=40, cluster_std=4, random_state=0)[0].astype(np.float32)
    before, found = x.copy(), measures.kmeans(x, 150, method=method)
    distances = cdist(x, found.centroids, "sqeuclidean")
    assert found.method == method and found.centroids.shape == (150, 24) and (x == before).all()
    assert found.inertia < slack * KMeans(150, random_state=0).fit(x).inertia_
    assert found.inertia == pytest.approx(distances.min(1).sum(), rel=1e-5)
    assert (found.labels == distances.argmin(1)).all()


@given(st.integers(1, 40), st.integers(1, 5), st.floats(0, 1), st.sampled_from(["nearby", "split", "minibatch"]))
def test_any_k_gives_k_centroids_even_among_repeated_rows(distinct, copies, share, method):
    x = np.repeat(np.random.default_rng(distinct).normal(size=(distinct, 3)), copies, axis=0)
    k = max(1, round(share * len(x)))
    found = measures.kmeans(x, k, method=method)
    assert found.centroids.shape == (k, 3) and found.clusters_used <= min(k, distinct)
    assert found.inertia == pytest.approx(cdist(x, found.centroids, "sqeuclidean").min(1).sum(), abs=1e-9)


@pytest.mark.parametrize("method", ["nearby", "split"])
def test_each_type_of_a_layer_without_context_gets_its_own_cluster(method):
    types = np.repeat(np.arange(100), 2000 // np.arange(1, 101))
    x = np.random.default_rng(0).normal(size=(100, 16)).astype(np.float32)[types]
    assert adjusted_rand_score(types, measures.kmeans(x, 300, method=method).labels) == 1


@pytest.mark.parametrize("method", ["nearby", "split", "minibatch"])
def test_the_streaming_methods_never_read_all_rows_at_once(method):
    x, sizes = torch.randn(40_000, 4, generator=torch.Generator().manual_seed(0)), []

    def read(rows):
        sizes.append(len(rows))
        assert (np.diff(rows) > 0).all()
        return x[rows]

    assert clustering.cluster(read, len(x), 100, 0, method).clusters_used == 100 and max(sizes) < len(x) / 4


def test_nearby_with_few_candidates_is_as_good_as_with_all_and_better_than_no_local_steps(monkeypatch):
    x = np.random.default_rng(0).normal(size=(6000, 6)).astype(np.float32)

    def inertia(candidates, iterations):
        monkeypatch.setattr(clustering, "_CANDIDATES", candidates)
        monkeypatch.setattr(clustering, "_LOCAL_ITERATIONS", iterations)
        return measures.kmeans(x, 300, method="nearby").inertia

    few = inertia(60, (3, 7))
    assert few == pytest.approx(inertia(300, (3, 7)), rel=0.015) and few < 0.97 * inertia(60, (0, 0))


def test_centroids_that_repeated_rows_cannot_use_go_to_other_clusters():
    spread = np.linspace(0, 1, 100)
    x = np.concatenate([[0] * 1000, [10] * 1000, 1000 + spread, 2000 + spread])[:, None]
    assert measures.kmeans(x, 9, method="split").clusters_used == 9


def test_nearby_is_chosen_automatically_only_for_a_large_problem(monkeypatch):
    monkeypatch.setattr(clustering, "LARGE", 500)
    assert [measures.kmeans(np.eye(50), k).method for k in (9, 10)] == ["lloyd", "nearby"]
    with pytest.raises(RepanaError, match="minibatch"):
        measures.kmeans(np.eye(5), 2, method="fast")
