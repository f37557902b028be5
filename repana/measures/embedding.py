"""Project states to two dimensions with t-SNE or UMAP."""

import warnings
from contextlib import ExitStack

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

_FEWEST_DISTINCT = 10


def embed(states: np.ndarray, method: str, seed: int) -> np.ndarray:
    """Return (n, 2) coordinates by "tsne" or "umap". Equal rows are placed once, since ties make results vary."""
    distinct, copies = np.unique(states, axis=0, return_inverse=True)
    flat = np.zeros((len(distinct), 2))
    if len(distinct) > 1:
        components = PCA(min(2, *distinct.shape), svd_solver="full").fit_transform(distinct)
        flat[:, : components.shape[1]] = components
    if len(distinct) >= _FEWEST_DISTINCT:
        flat = (_tsne if method == "tsne" else _umap)(distinct, flat / flat[:, 0].std(), seed)
    return flat[copies.ravel()]


def _tsne(states: np.ndarray, start: np.ndarray, seed: int) -> np.ndarray:
    """Run t-SNE from the given starting layout."""
    perplexity = min(30, (len(states) - 1) / 3)
    return TSNE(perplexity=perplexity, init=1e-4 * start, max_iter=750, random_state=seed).fit_transform(states)


def _umap(states: np.ndarray, start: np.ndarray, seed: int) -> np.ndarray:
    """Run UMAP on exact distances from the given starting layout."""
    with warnings.catch_warnings(), ExitStack() as afterwards:
        afterwards.callback(torch.set_num_threads, torch.get_num_threads())  # numba sets OpenMP's to all cores
        warnings.simplefilter("ignore")  # it remarks on TensorFlow, on its seed and on the inverse transform
        from scipy.spatial.distance import pdist, squareform
        from umap import UMAP

        method = UMAP(
            n_neighbors=min(15, len(states) - 1), metric="precomputed", init=start, random_state=seed, n_jobs=1
        )
        return method.fit_transform(squareform(pdist(states)))
