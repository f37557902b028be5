"""The `outliers` study: massive activations, attention sinks and rogue dimensions, each by name."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from torch import Tensor

from repana.measures import jackknife
from repana.measures.arrays import directions
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.results.estimates import Estimate
from repana.results.numbers import number
from repana.store.sinks import NORM_RATIO, row_norms
from repana.store.sites import BLOCK, FINAL, Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Study
from repana.studies.common import shape
from repana.studies.common.listings import Listing, listing, quoted, token_text
from repana.studies.common.state_samples import sampled_tokens
from repana.studies.phrases import bands
from repana.studies.requirements import Cost, Need
from repana.studies.rows import UNBOUNDED, Row
from repana.studies.subject import Subject
from repana.studies.subject.columns import sorted_counts

RANKS = 3
_CHUNK_ROWS = 4096
_MEDIAN_ROWS = 2000


def compute(subject: Subject) -> Findings:
    """Find each layer's largest activations, its tokens with a very large norm, and its rogue dimensions."""
    scanned, ordinary = _scanned_rows(subject), sampled_tokens(subject)

    def measure_layer(layer: Layer) -> Iterator[Row]:
        yield from _activation_rows(subject, layer, scanned)
        yield from _rogue_rows(subject, layer, ordinary)

    rows = subject.work.collect_rows(subject.sites, "outliers", measure_layer)
    table, token = pd.DataFrame(rows), subject.modality.token
    largest = ("rank", 1)
    panels = (
        Panel("max_activation", "Largest activation", "Absolute value", log=True, where=largest),
        Panel("median_activation", "Median activation", "Absolute value", log=True),
        Panel("sink_norm_share", f"Sink {token.plural}", "Share of the squared norm"),
        Panel("rogue_share", "Top rogue dimension", "Share of the mean cosine", where=largest),
    )
    chart = Chart(
        name="outliers",
        kind="outliers",
        title="Massive activations, sinks and rogue dimensions",
        panels=tuple(panel for panel in panels if panel.measure in set(table["measure"])),
        caption=f"A sink is {token.with_article} whose norm is over {NORM_RATIO} times the layer's median. A rogue "
        f"dimension contributes most to the mean cosine between {token.plural}, and is given where that cosine is "
        "clearly positive. Chance is Gaussian noise for the activations, and equal contributions for the cosine. "
        + bands(subject.modality),
        reading=f"Activations hundreds of times the median sit in a few fixed dimensions of a few {token.plural}, on "
        "which attention then rests. They break naive quantization. A rogue dimension is large in most "
        f"{token.plural}, and can decide cosine similarities by itself.",
        sample=f"{token.count(len(scanned))}, special ones included; {len(ordinary):,} for the cosine.",
    )
    examples = {"listings": [_listing(subject, table)]} if subject.stack.site == BLOCK else None
    return Findings(rows, [chart], examples=examples)


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield StateRequest(subject.sites, np.union1d(_scanned_rows(subject), sampled_tokens(subject)))


def _scanned_rows(subject: Subject) -> np.ndarray:
    """Sample rows from all distinct examples. Special tokens and sinks stay, since they are what is looked for."""
    distinct = np.flatnonzero(~subject.columns.is_repeat[subject.columns.example_of_row])
    return subject.draw(distinct, subject.budget.outlier_tokens, "outliers")


def _activation_rows(subject: Subject, layer: Layer, rows: np.ndarray) -> Iterator[Row]:
    """Yield the rows for the largest activations, the median one and the sinks. The states are never standardised."""
    by_place = rows[subject.stack.stored_order(rows)]
    peaks, peak_rows, norms = [], [], []
    for chunk in np.array_split(by_place, 1 + len(rows) // _CHUNK_ROWS):
        states = subject.stack.rows(layer, chunk)
        norms.append(row_norms(states))
        values, indices = states.abs_().max(0)
        peaks.append(values.numpy())
        peak_rows.append(chunk[indices.numpy()])
    peak, peak_row = np.max(peaks, 0), np.take_along_axis(np.array(peak_rows), np.argmax(peaks, 0)[None], 0)[0]

    typical = rows[:_MEDIAN_ROWS]
    sizes = subject.stack.rows(layer, typical).abs_().numpy()
    medians, half_normal_median = subject.replicates(np.median, typical, sizes), ndtri(0.75)
    root_mean_square = math.sqrt(np.square(sizes, dtype=float).mean())
    yield subject.row(layer, "median_activation", medians, half_normal_median * root_mean_square, len(typical))
    for rank, dimension in enumerate(np.argsort(-peak, kind="stable")[:RANKS], start=1):
        chance = medians[0] / half_normal_median * _normal_order_statistic(rank, 2 * len(rows) * len(peak))
        place = {"dimension": int(dimension), **_place(subject.tokens.iloc[peak_row[dimension]])}
        yield subject.row(layer, "max_activation", [peak[dimension]], chance, len(rows), rank=rank, **place)
    yield from _sink_rows(subject, layer, by_place, np.concatenate(norms))


def _place(token: pd.Series) -> Row:
    """Return the columns that name one row of the token table."""
    return {name: token[name] for name in ("token", "position", "sentence")}


def _sink_rows(subject: Subject, layer: Layer, rows: np.ndarray, norms: np.ndarray) -> Iterator[Row]:
    """Yield the row for the share of the squared norm that a layer's sinks hold, unless most states are zero."""
    tokens = subject.tokens.iloc[rows]
    is_later = tokens["position"].to_numpy() > 0
    if not (median := np.median(norms[is_later] if is_later.any() else norms)):
        return
    is_sink, squares = norms > NORM_RATIO * median, np.square(norms / median)
    shares = subject.replicates(
        lambda of_sinks, of_all: of_sinks.sum() / of_all.sum(), rows, squares * is_sink, squares
    )
    later = sorted_counts(tokens["token"][is_sink & is_later])
    names: Row = {"first_sinks": int((is_sink & ~is_later).sum()), "later_sinks": int(later.sum())}
    most_frequent = (
        _place(tokens[is_sink & is_later & (tokens["token"] == later.index[0])].iloc[0]) if len(later) else {}
    )
    yield subject.row(layer, "sink_norm_share", shares, 0, len(rows), bounds=(0, 1), **names, **most_frequent)


def _rogue_rows(subject: Subject, layer: Layer, rows: np.ndarray) -> Iterator[Row]:
    """Yield the shares of the mean cosine that its largest contributors have (Timkey and van Schijndel 2021)."""
    states = subject.stack.rows(layer, rows)
    nonzero = shape.nonzero_rows(states)
    groups = subject.sampler.token_groups[rows][nonzero]
    if not shape.allows_interval(groups):
        return
    contributions = cosine_contributions(directions(states[nonzero]), groups)
    cosines = contributions.sum(1)
    if cosines.min() <= 0 or not Estimate.from_replicates(cosines).exceeds(Estimate.exact(0), len(subject.sites)):
        return  # a share of nothing has no meaning
    shares = contributions / cosines[:, None]
    # Even among equal contributions, the largest estimate lies above 1 / width.
    error = np.median(np.sqrt((len(shares) - 2) * shares[1:].var(0)))
    for rank, dimension in enumerate(np.argsort(-shares[0], kind="stable")[:RANKS], start=1):
        chance = 1 / subject.stack.width + error * _normal_order_statistic(rank, subject.stack.width)
        named = {"rank": rank, "dimension": int(dimension), "mean_cosine": cosines[0]}
        yield subject.row(layer, "rogue_share", shares[:, dimension], chance, len(groups), bounds=UNBOUNDED, **named)


def cosine_contributions(units: Tensor, groups: np.ndarray) -> np.ndarray:
    """Return (replicates, width) means of u_i v_i over all pairs of distinct unit rows. They sum to the mean cosine."""
    members = [units[groups == group].double() for group in np.unique(groups)]
    parts = [torch.stack([torch.ones_like(own), own, own.square()]).sum(1).numpy() for own in members]
    return np.array([(sums**2 - squares) / (n * (n - 1)) for n, sums, squares in jackknife.over_sums(parts)])


def _normal_order_statistic(rank: int, count: int) -> float:
    """Return the expected `rank`-th largest of `count` standard normal values, by Blom's approximation."""
    return float(-ndtri((rank - 0.375) / (count + 0.25)))


def _listing(subject: Subject, table: pd.DataFrame) -> Listing:
    """Return the table that names each layer's outliers."""

    starts = np.flatnonzero(subject.tokens["position"] == 0)
    rows = starts[table["sentence"].fillna(0).astype(int)] + table["position"].fillna(0).astype(int)
    table = table.assign(token=[token_text(subject, row) for row in rows])

    def describe(rows: pd.DataFrame, measure: str) -> str:
        return ", ".join(map(_DESCRIPTIONS[measure], rows[rows["measure"] == measure].to_dict("records")))

    lines = [
        [FINAL if site == FINAL else str(layer), *(describe(rows, measure) for measure in _DESCRIPTIONS)]
        for (site, layer), rows in table.groupby(["site", "layer"], sort=False)
    ]
    return listing(
        "Where the outliers are",
        f"Dimensions and positions count from 0. The largest activation is given for each of the {RANKS} dimensions "
        "that reach the highest values. Rogue dimensions are followed by their share of the mean cosine.",
        ["Layer", "Largest activations", "Median", "Sinks", "Rogue dimensions"],
        lines,
    )


def _describe_sinks(row: Row) -> str:
    """Count a layer's sinks, and name the most frequent one after the first position."""
    kinds = [f"{row['first_sinks']:,.0f} at position 0"] if row["first_sinks"] else []
    if row["later_sinks"]:
        kinds.append(f"{row['later_sinks']:,.0f} later, most often {quoted(row['token'])}")
    return f"{' and '.join(kinds)} ({row['value']:.0%} of the squared norm)" if kinds else "none"


_DESCRIPTIONS = {
    "max_activation": lambda row: (
        f"{number(row['value'])} in dimension {row['dimension']:.0f} "
        f"({quoted(row['token'])} at position {row['position']:.0f})"
    ),
    "median_activation": lambda row: number(row["value"]),
    "sink_norm_share": _describe_sinks,
    "rogue_share": lambda row: f"{row['dimension']:.0f} ({row['value']:.0%})",
}

ABOUT = About(
    Question.SHAPE,
    {
        "max_activation": "We searched each layer for massive activations [@sun2024].",
        "rogue_share": "We measured each dimension's share of the mean cosine [@timkey2021].",
    },
    (
        Headline(
            "sink_norm_share",
            "above",
            "A few attention sinks hold much of the norm at {highest}",
            "share of the squared norm in sinks",
            44,
            threshold=0.25,
            place="{place}",
        ),
        Headline(
            "rogue_share",
            "above",
            "One dimension dominates the cosine: {highest}",
            "top dimension's share of the cosine",
            46,
            threshold=0.25,
            place="dimension {dimension:.0f} at {place}",
        ),
    ),
)
STUDY = Study(
    name="outliers",
    compute=compute,
    version=1,
    order=115,
    every_site=True,
    needs={Need.TOKEN_STATES},
    options=("seed", "keep_sinks"),
    reads=reads,
    cost=Cost.LOW,
    about=ABOUT,
)
