"""Measure how often each kind of 95% interval covers its target, over independent corpora."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sacrebleu.metrics import BLEU
from scipy.stats import norm

from analyses.bmt import scaling
from analyses.evolution.sorting import sorting
from analyses.trials import world
from repana._utils.progress import track
from repana.measures import jackknife
from repana.measures.dimensionality import twonn
from repana.measures.neighbours import nearest_cosine
from repana.measures.probing import auc, spearman
from repana.store.reader import Store
from repana.studies import STUDIES
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.training.generation.scoring import score
from repana.training.timing import extra_percent, jackknife_over_rounds

Case = tuple[str, Row, float]
"""A kind of interval, a row that has one, and the true value if it is known."""
UNKNOWN = math.nan
_LAW = np.array([0.9, 0.18, 0.31, 1.2])
_SIZES = np.array([[1.0, 1], [2, 1], [4, 1], [8, 1], [1, 2], [1, 4], [1, 8]])
_ROUNDS, _POINTS = 50, 500


def trial(corpora: int, sentences: int) -> Iterator[dict[str, str]]:
    """Yield a table row for each kind of interval, with how often it covers the expected and the true value."""
    found: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    truths = world.truths() | {"bleu": BLEU().corpus_score(*_translations(20_000, np.random.default_rng(0))).score}
    with tempfile.TemporaryDirectory() as folder:
        for seed in track(range(1, corpora + 1), "Corpora"):
            rng = np.random.default_rng(seed)
            with redirect_stderr(StringIO()):  # each study's own bar
                store = world.store(sentences, rng, Path(folder))
                for kind, row, truth in (*_of_studies(store, truths), *_of_others(store, truths, rng)):
                    found[kind].append((row["value"], row["low"], row["high"], truth))
    for kind, rows in found.items():
        values, low, high, truth = np.array(rows).T
        shares = (np.mean((low <= target) & (target <= high)) for target in (values.mean(), truth))
        expected, true = (f"{share:.0%}" for share in shares)
        yield {"Interval": kind, "Covers the expected value": expected, "The true one": true * math.isfinite(truth[0])}


def _of_studies(store: Store, truths: dict[str, float]) -> Iterator[Case]:
    """Yield the intervals that the studies give on a synthetic store."""

    def study(name: str, *layers: int, **settings: Any) -> dict[str, list[Row]]:
        rows = STUDIES[name].compute(Subject("", store, store.stack(), list(layers), settings)).rows
        wanted = [row for row in rows if row["group"] in ("all", "tokens", "upos", "mood")]
        return {row["measure"]: [one for one in wanted if one["measure"] == row["measure"]] for row in wanted}

    shape = study("geometry", world.GAUSSIAN, world.CORRELATED)
    for measure in ("uniformity", "mean_cosine", "effective_rank", "top_variance_share"):
        yield measure.replace("_", " ").capitalize(), shape[measure][0], truths[measure]
    yield "Fourth singular value", shape["singular_value"][3], UNKNOWN
    yield "Paired difference of uniformity", _difference(*shape["uniformity"]), 0
    dimensions = study("dimensionality", world.GAUSSIAN, world.CORRELATED)
    yield "IsoScore", dimensions["isoscore"][0], truths["isoscore"]
    yield "Intrinsic dimension", dimensions["intrinsic_dimension"][0], UNKNOWN
    yield "The same, on a quarter of the states", dimensions["intrinsic_dimension_quarter"][0], UNKNOWN
    yield "Paired difference of intrinsic dimension", _difference(*dimensions["intrinsic_dimension"]), 0
    yield "Matrix entropy", dimensions["matrix_entropy"][0], UNKNOWN
    yield "Curvature", dimensions["curvature"][0], 2 * math.pi / 3
    yield "PWCCA", study("change", world.GAUSSIAN, world.CORRELATED)["pwcca_distance"][0], truths["pwcca_distance"]
    layers, sizes = (world.SEPARATE, world.BLURRED, world.BLURRED_AGAIN), {"types": world.TYPES}
    separate = study("information", layers[0], clusters=world.TYPES, **sizes)["input_token"][0]
    blurred = study("information", *layers[1:], **sizes)["input_token"]
    yield "Mutual information, separate clusters", separate, truths["input_token"]
    yield "Mutual information, overlapping clusters", blurred[0], UNKNOWN
    yield "Paired difference of those", _difference(*blurred), UNKNOWN
    for measure, (row,) in study("contextuality", world.BLURRED).items():
        yield measure.replace("_", " ").capitalize(), row, UNKNOWN
    near = study("neighbours", world.BLURRED, world.TAGGED)
    yield "Neighbours, same token", near["token_identity"][0], UNKNOWN
    yield "Neighbours, same tag", near["upos"][1], UNKNOWN
    yield "Neighbours, position", near["position"][0], UNKNOWN
    probes = study("probes", world.TAGGED)
    yield "Word probe", probes["accuracy"][0], truths["accuracy"]
    yield "Selectivity", probes["selectivity"][0], UNKNOWN
    coded = study("probes", world.TAGGED, description_length=True)
    yield "Description length", coded["description_length"][0], UNKNOWN
    yield "Compression", coded["compression"][0], UNKNOWN
    yield "Sentence probe", study("probes", world.BLURRED, label="mood")["accuracy"][0], UNKNOWN


def _of_others(store: Store, truths: dict[str, float], rng: np.random.Generator) -> Iterator[Case]:
    """Yield the intervals of studies that need a model, computed on simulated model outputs."""
    subject = Subject("", store, store.stack(), [0], {})
    sentence, groups = subject.tokens["sentence"].to_numpy(), subject.sampler.example_groups
    skewed = np.exp(world.noise(sentence, rng, 1)[:, 0])
    yield "Mean of a skewed loss", subject.mean_row(0, "loss", subject.ordinary, skewed, 0), math.exp(0.5)
    x, y = rng.normal(size=(2, len(groups), world.WIDTH))
    ranks = jackknife.over_rows(spearman, groups, x[:, 0], 0.6 * x[:, 0] + 0.8 * y[:, 0])
    yield "Spearman correlation", jackknife.estimate(ranks), 6 / math.pi * math.asin(0.6 / 2)
    hits = nearest_cosine(torch.from_numpy(x), torch.from_numpy(x + y / 2)).numpy() == np.arange(len(x))
    yield "Retrieval", jackknife.estimate(jackknife.over_rows(np.mean, groups, hits)), UNKNOWN
    angles = 2 * math.pi * torch.from_numpy(rng.random((len(sentence), 2)))
    torus = twonn.replicates(torch.cat([angles.cos(), angles.sin()], dim=1), subject.sampler.token_groups)
    yield "Intrinsic dimension of a torus", jackknife.estimate(torus), 2
    translations, (references,) = _translations(len(groups), rng)
    yield "BLEU", score(translations, references).iloc[0].to_dict(), truths["bleu"]
    yield "Exponent of a scaling law", _exponent(rng), _LAW[1]
    yield "Mean of three seeds", jackknife.estimate(jackknife.over_values(rng.normal(size=3))), 0
    members = (y[:, :1] > 0.5) == [True, False]
    areas = jackknife.over_rows(auc, groups, x[:, :1] * [1, -1] + members, members)
    yield "Area under the ROC curve", jackknife.estimate(areas), norm.cdf(0.5**0.5)
    yield "Extra time of a step", _extra_time(rng), 10
    yield "Sorting of a picture's points", _sorting(rng), UNKNOWN
    yield from _of_trees(len(groups), rng)


def _of_trees(sentences: int, rng: np.random.Generator) -> Iterator[Case]:
    """Yield the intervals of the structural probe on a synthetic treebank."""
    with tempfile.TemporaryDirectory() as folder:
        store = world.treebank(sentences, rng, Path(folder))
        rows = STUDIES["syntax"].compute(Subject("", store, store.stack(), [0, 1], {})).rows
    uuas, correlations = ([row for row in rows if row["measure"] == name] for name in ("uuas", "distance_spearman"))
    yield "Structural probe, UUAS", uuas[0], UNKNOWN
    yield "Paired difference of UUAS", _difference(*uuas), 0
    yield "Structural probe, Spearman correlation", correlations[0], UNKNOWN


def _difference(a: Row, b: Row) -> Row:
    """Return the paired difference of two result rows."""
    return jackknife.estimate(a["replicates"] - b["replicates"])


def _exponent(rng: np.random.Generator) -> Row:
    """Fit the scaling law to noisy losses, and return the encoder's exponent."""
    losses = scaling.predicted(_LAW, _SIZES) + rng.normal(0, 0.002, len(_SIZES))
    return scaling.estimate(scaling.fit(_SIZES, losses)[:, 1])


def _extra_time(rng: np.random.Generator) -> Row:
    """Estimate a true overhead of 10% from simulated timings, with drift and occasional slow steps."""
    drift = np.exp(rng.normal(0, 0.05, _ROUNDS).cumsum())
    own, baseline = drift * (1 + 0.1 * rng.lognormal(size=(2, _ROUNDS)))
    return jackknife.estimate(jackknife_over_rounds(extra_percent, 1.1 * own, baseline))


def _sorting(rng: np.random.Generator) -> Row:
    """Return the sorting score of a simulated plot with four overlapping classes."""
    kind = rng.integers(4, size=_POINTS)
    x, y = rng.normal(size=(2, _POINTS)) + np.divmod(kind, 2)
    points = pd.DataFrame({"masked": False, "kind": kind, "x": x, "y": y})
    replicates = sorting(points, "kind")
    assert replicates is not None
    return jackknife.estimate(replicates)


def _translations(count: int, rng: np.random.Generator) -> tuple[list[str], list[list[str]]]:
    """Simulate translations and references. Each sentence has its own rate of wrong words."""
    sentence = np.repeat(np.arange(count), rng.integers(5, 20, count))
    right, wrong = rng.integers(1000, size=(2, len(sentence))).astype(str)
    given = np.where(rng.random(len(sentence)) < 0.6 * rng.random(count)[sentence], wrong, right)
    translations, references = (list(pd.Series(words).groupby(sentence).agg(" ".join)) for words in (given, right))
    return translations, [references]
