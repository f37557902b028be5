"""Five studies written as a plain script with numpy and scikit-learn, refitting for each jackknife replicate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy, t
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from analyses.benchmarks import peers

Result = tuple[str, str, int | str, list[float]]
"""A study, a measure, a layer, and the value followed by its jackknife replicates."""


@dataclass(frozen=True)
class Sample:
    """The rows that each study uses. They are repana's own samples, so that the results can be compared."""

    groups: np.ndarray
    token_ids: np.ndarray
    information: np.ndarray
    clusters: int
    change: np.ndarray
    geometry: np.ndarray
    tests: list[Any]
    words: pd.DataFrame


def table(layers: dict[int | str, np.ndarray], sample: Sample) -> pd.DataFrame:
    """Run the five studies, and return their values with 95% intervals."""
    rows = []
    for study, measure, layer, (value, *left_out) in _results(layers, sample):
        half = t.ppf(0.975, len(left_out) - 1) * np.sqrt((len(left_out) - 1) * np.var(left_out))
        rows.append((study, measure, layer, value, value - half, value + half))
    return pd.DataFrame(rows, columns=["study", "measure", "layer", "value", "low", "high"])


def _results(layers: dict[int | str, np.ndarray], sample: Sample) -> Iterator[Result]:
    """Yield the result of every study at every layer."""
    numbered = [layer for layer in layers if isinstance(layer, int)]
    for layer in numbered:
        rows = sample.information
        clusters = KMeans(sample.clusters, random_state=0).fit_predict(layers[layer][rows])
        replicates = _jackknife(mutual_info_score, sample.groups[rows], clusters, sample.token_ids[rows])
        yield "information", "input_token", layer, replicates
        for test in sample.tests:
            yield from _neighbours(layer, layers[layer], test, sample.groups)
    for lower, upper in pairwise(numbered):
        x, y = layers[lower][sample.change], layers[upper][sample.change]
        yield "change", "pwcca_distance", upper, _jackknife(_pwcca_distance, sample.groups[sample.change], x, y)
    for site, states in layers.items():
        for measure, statistic in (("uniformity", _uniformity), ("effective_rank", _effective_rank)):
            replicates = _jackknife(statistic, sample.groups[sample.geometry], states[sample.geometry])
            yield "geometry", measure, site, replicates
        yield "probes", "accuracy", site, _probe(states, sample.words, sample.groups)


def _jackknife(statistic: Callable[..., Any], groups: np.ndarray, *columns: np.ndarray) -> list[float]:
    """Return a statistic on all rows, followed by its value with each group left out."""
    return [float(statistic(*(column[groups != group] for column in columns))) for group in (-1, *np.unique(groups))]


def _pwcca_distance(x: np.ndarray, y: np.ndarray) -> float:
    """Return 1 - PWCCA, ignoring null directions. A layer norm creates one, which QR would fill with noise."""
    bases = []
    for side in (x, y):
        basis, triangle = np.linalg.qr(side - side.mean(0, dtype=np.float64))
        turn, sizes, _ = np.linalg.svd(triangle / np.linalg.norm(triangle, axis=0))
        bases.append((basis, turn[:, sizes > 1e-5 * sizes[0]], triangle))
    (basis_x, turn_x, triangle), (basis_y, turn_y, _) = bases
    left, correlations, _ = np.linalg.svd(turn_x.T @ (basis_x.T @ basis_y) @ turn_y, full_matrices=False)
    weights = np.abs((turn_x @ left).T @ triangle).sum(1)
    return float(1 - weights @ correlations / weights.sum())


def _uniformity(x: np.ndarray) -> float:
    """Return the log of the mean Gaussian potential over pairs of distinct unit vectors."""
    units = peers.unit(x)
    total = np.exp(4 * (units @ units.T) - 4).sum(dtype=np.float64) - len(x)
    return float(np.log(total / (len(x) * (len(x) - 1))))


def _effective_rank(x: np.ndarray) -> float:
    """Return the exponential of the entropy of the normalized singular values."""
    return float(np.exp(entropy(np.linalg.svd(x, compute_uv=False))))


def _neighbours(layer: int, states: np.ndarray, test: Any, groups: np.ndarray) -> Iterator[Result]:
    """Yield the agreement of each token with its nearest neighbours, for each measure of a neighbour test."""
    scores: dict[str, list[list[float]]] = {measure: [] for measure in test.values}
    for pool in test.pools:
        queries = pool.rows[pool.queries]
        found = pool.rows[peers.brute_neighbours(states[queries], states[pool.rows], pool.k + 1)]
        others = np.array([own[own != query][: pool.k] for query, own in zip(queries, found, strict=True)])
        kept = [(groups[queries, None] != group) & (groups[others] != group) for group in range(-1, groups.max() + 1)]
        for measure, values in test.values.items():
            a, b = values[queries, None], values[others]
            pairs = np.abs(a - b) if measure == "position" else a == b
            scores[measure].append([pairs[own].mean() if own.any() else pairs.mean() for own in kept])
    return (("neighbours", measure, layer, list(np.mean(own, axis=0))) for measure, own in scores.items())


def _probe(states: np.ndarray, words: pd.DataFrame, groups: np.ndarray) -> list[float]:
    """Return the cross-validated accuracy of a linear probe for parts of speech, with its replicates."""
    x = np.array([states[row : row + size].mean(0) for row, size in zip(words["row"], words["subwords"], strict=True)])
    probe = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01))
    folds, tags = groups[words["row"]], pd.factorize(words["upos"])[0]
    return _jackknife(np.mean, folds, cross_val_predict(probe, x, tags, cv=PredefinedSplit(folds)) == tags)
