import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from repana import RepanaError, measures


def test_finds_planted_clusters():
    x, truth = make_blobs(2000, 16, centers=30, cluster_std=0.3, random_state=0)
    assert adjusted_rand_score(truth, measures.kmeans(x, 30).labels) == 1


@pytest.mark.parametrize("k", [40, 600])
def test_is_as_tight_as_scikit_learn_and_consistent_with_itself(k):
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
