"""Baseline implementations of the measures, built from numpy, scikit-learn and faiss."""

from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.neighbors import NearestNeighbors

ITERATIONS = 10


def lloyd(x: np.ndarray, k: int) -> Any:
    """Fit scikit-learn's k-means from random rows, because k-means++ would take longer than the iterations."""
    return KMeans(k, init="random", n_init=1, max_iter=ITERATIONS, random_state=0).fit(x)


def minibatch(x: np.ndarray, k: int) -> Any:
    """Fit scikit-learn's mini-batch k-means."""
    return MiniBatchKMeans(k, init="random", n_init=1, batch_size=4096, max_iter=ITERATIONS, random_state=0).fit(x)


def faiss_inertia(x: np.ndarray, k: int) -> float:
    """Fit faiss's k-means on all rows, and return its inertia."""
    model = _faiss().Kmeans(x.shape[1], k, niter=ITERATIONS, min_points_per_centroid=1, max_points_per_centroid=len(x))
    model.train(x)
    return float(model.index.search(x, 1)[0].sum(dtype=np.float64))


def pwcca(x: np.ndarray, y: np.ndarray) -> float:
    """Compute PWCCA by QR and SVD in float64. Both matrices must have full rank."""
    (basis_x, triangle), (basis_y, _) = (np.linalg.qr(side - side.mean(0, dtype=np.float64)) for side in (x, y))
    left, correlations, _ = np.linalg.svd(basis_x.T @ basis_y, full_matrices=False)
    weights = np.abs(left.T @ triangle).sum(1)
    return float(weights @ correlations / weights.sum())


def brute_neighbours(queries: np.ndarray, pool: np.ndarray, k: int) -> np.ndarray:
    """Find cosine neighbours with scikit-learn, as Euclidean neighbours of unit vectors, which is faster."""
    search = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(unit(pool))
    return search.kneighbors(unit(queries), return_distance=False)


def flat_neighbours(queries: np.ndarray, pool: np.ndarray, k: int) -> np.ndarray:
    """Find cosine neighbours with an exact faiss index."""
    index = _faiss().IndexFlatIP(pool.shape[1])
    index.add(unit(pool))
    return index.search(unit(queries), k)[1]


def unit(x: np.ndarray) -> np.ndarray:
    """Scale each row to unit length."""
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def _faiss() -> Any:
    """Import faiss, or exit with the command that installs it."""
    if not find_spec("faiss"):
        raise SystemExit("faiss is one of the peers, and is not installed. Run: pip install faiss-cpu")
    import faiss

    return faiss
