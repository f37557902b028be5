"""The `geometry` study: whether states fill their space evenly, lie in a narrow cone, or follow a few dimensions."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana._utils.errors import option
from repana.measures import geometry, jackknife
from repana.measures.arrays import unit_rows
from repana.measures.chance.noise import Noise
from repana.measures.moments import Moments
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.sites import FINAL, Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common import shape
from repana.studies.common.groups import MIN_ROWS_FOR_MEAN, Grouping, column_groupings
from repana.studies.common.state_samples import (
    StateSample,
    describe_samples,
    sample_noun,
    samples_request,
    state_samples,
    token_sample,
)
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import bands, more_data
from repana.studies.requirements import Cost, Pooling
from repana.studies.rows import Row
from repana.studies.subject import Subject

TOP_DIMENSIONS = 3
DOMINANT_SHARE = 0.5
NAMED_SHARE = 0.01
"""One of the top dimensions is named if it holds this share of the variance."""
_BOUNDS = {
    "uniformity": shape.UNIFORMITY_BOUNDS,
    "mean_cosine": (-1, 1),
    "effective_rank": (1, math.inf),
    "top_variance_share": (0, 1),
    "first_position_share": (0, 1),
}

Statistics = dict[str, np.ndarray]
"""The jackknife replicates of each measure."""


def compute(subject: Subject) -> Findings:
    """Measure the geometry of token states, summary states and any groups of tokens, in each layer."""
    samples, findings = state_samples(subject, subject.options.pool), Findings()
    groupings = [] if subject.stack.poolings else _groupings(subject, findings)
    group_samples = [
        token_sample(subject, group, rows, columns=grouping.columns)
        for grouping in groupings
        for group, rows in _group_rows(subject, grouping).items()
    ]
    measured = [*samples, *group_samples]
    for of_layer in subject.work.map(subject.sites, "geometry", lambda layer: _measure(subject, measured, layer)):
        findings.rows += of_layer.rows
        findings.omissions += of_layer.omissions
    if not findings.rows:
        raise Skip(f"Too few {subject.modality.example.plural} have states that are not zero. {more_data()}")
    table = pd.DataFrame(findings.rows)
    findings.warnings = list(_dominance_warnings(subject, table))
    findings.charts = [*_charts(subject, table, describe_samples(subject, samples))]
    findings.charts += [_group_chart(subject, grouping) for grouping in groupings]
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield samples_request(subject, subject.sites)
    for grouping in _groupings(subject, Findings()):
        yield from (StateRequest(subject.sites, rows) for rows in _group_rows(subject, grouping).values())


def _groupings(subject: Subject, findings: Findings) -> list[Grouping]:
    """Group the tokens by each of the user's columns. Columns that cannot be used go in `findings.omissions`."""
    return list(column_groupings(subject, MIN_ROWS_FOR_MEAN, findings, subject.ordinary))


def _group_rows(subject: Subject, grouping: Grouping) -> dict[str, np.ndarray]:
    """Draw equally many rows from each group."""
    return grouping.equal_samples(subject, subject.budget.geometry_group_tokens, "geometry by group")


def _measure(subject: Subject, samples: list[StateSample], layer: Layer) -> Findings:
    """Measure each sample in one layer, leaving out states that are zero."""
    findings = Findings()
    for sample in samples:
        states = sample.read(layer)
        nonzero = shape.nonzero_rows(states)
        if not nonzero.all():
            what = sample_noun(subject, sample.name)
            findings.omissions.append(f"{(~nonzero).sum():,} {what} at layer {layer}, whose state is zero.")
        if not shape.allows_interval(sample.groups[nonzero]):
            continue
        count, is_first = int(nonzero.sum()), None if sample.is_first is None else sample.is_first[nonzero]
        kept, groups = states[nonzero].to(subject.states.device), sample.groups[nonzero]
        moments = shape.moment_replicates(kept, groups)
        values, largest = _statistics(kept, groups, moments, is_first), _largest_dimensions(moments[0])
        if not sample.columns:
            shape.isoscore_replicates(subject, sample, layer, states, moments)  # cached for the dimensionality study
        del kept, moments  # they are large, and the noise needs as much again
        values["uniformity"] = shape.uniformity_replicates(subject, sample, layer, states)
        noise = _noise_statistics(subject, shape.noise_like(sample, states, nonzero), is_first)
        rows = [
            row | {"top_dimensions": largest} if row["measure"] == "top_variance_share" else row
            for row in _scalar_rows(subject, layer, sample, values, noise, count)
        ]
        if not sample.columns:  # groups get no spectrum
            rows += _spectrum_rows(subject, layer, sample, values, noise, count)
        findings.rows += [row | sample.columns | sample.pooling_column for row in rows]
    return findings


def _largest_dimensions(moments: Moments) -> str:
    """Name the top dimensions that hold a notable share of the variance, largest first and counted from 0."""
    variances = moments.covariance.diagonal().cpu().numpy()
    top = np.argsort(-variances, kind="stable")[:TOP_DIMENSIONS]
    return " ".join(str(dimension) for dimension in top if variances[dimension] >= NAMED_SHARE * variances.sum())


def _statistics(states: Tensor, groups: np.ndarray, moments: list[Moments], is_first: np.ndarray | None) -> Statistics:
    """Return the replicates of every measure except uniformity. A single group gives only the value on all rows."""
    masks = [groups == group for group in np.unique(groups)]
    count, spectra = len(moments), shape.spectrum_replicates(states, groups, moments)
    units = [unit_rows(states[mask], "the states") for mask in masks]
    pairs = jackknife.over_pairs(geometry.pair_counts(units))[:count]
    values = {
        "mean_cosine": jackknife.over_pairs(geometry.cosine_sums(units))[:count] / pairs,
        "effective_rank": np.array([geometry.rank_of_spectrum(spectrum) for spectrum in spectra]),
        "top_variance_share": np.array([geometry.top_variance_share(part, TOP_DIMENSIONS) for part in moments]),
        "singular_value": spectra[:, : min(shape.SPECTRUM_LENGTH, len(states))] * math.sqrt(len(states)),
        "mean_squared_norm": np.array([(spectra[0] ** 2).sum()]),
    }
    if is_first is not None:
        squares = states.norm(dim=1, dtype=torch.float64).square().cpu().numpy()
        parts = [np.array([squares[mask & is_first].sum(), squares[mask].sum()]) for mask in masks]
        sums = np.array(list(jackknife.over_sums(parts))[:count])
        values["first_position_share"] = sums[:, 0] / sums[:, 1]
    return values


def _noise_statistics(subject: Subject, noise: Noise, is_first: np.ndarray | None) -> Statistics:
    """Return the chance level of every measure. Those with no closed form are measured on a draw of the noise."""
    states = noise.draw(subject.rng("geometry noise")).to(subject.states.device)
    exact = {"uniformity": noise.uniformity(), "mean_cosine": noise.mean_cosine()}
    if is_first is not None:
        exact["first_position_share"] = float(is_first.mean())
    drawn = _statistics(states, np.zeros(len(states), dtype=int), [Moments.of(states)], None)
    return drawn | {measure: np.array([value]) for measure, value in exact.items()}


def _scalar_rows(
    subject: Subject, layer: Layer, sample: StateSample, values: Statistics, noise: Statistics, n: int
) -> Iterator[Row]:
    """Yield a row for each single-number measure that is defined on the sample."""
    for measure, bounds in _BOUNDS.items():
        if measure in values and np.isfinite(values[measure]).all():
            yield subject.row(layer, measure, values[measure], noise[measure][0], n, sample.name, bounds)


def _spectrum_rows(
    subject: Subject, layer: Layer, sample: StateSample, values: Statistics, noise: Statistics, n: int
) -> Iterator[Row]:
    """Yield a row for each singular value. The noise is rescaled to the same total norm as the states."""
    chance = noise["singular_value"][0] * math.sqrt(values["mean_squared_norm"][0] / noise["mean_squared_norm"][0])
    for index, replicates in enumerate(values["singular_value"].T):
        yield subject.row(layer, "singular_value", replicates, chance[index], n, sample.name, index=index + 1)


def _dominance_warnings(subject: Subject, table: pd.DataFrame) -> Iterator[str]:
    """Yield a warning if a few dimensions, or the first position, dominate the token states of some layers."""
    hint = f" Compare with {option('standardize', True)}, which gives every dimension the same weight."
    effects = {
        "top_variance_share": f"the {TOP_DIMENSIONS} largest dimensions hold up to {{share}} of the variance",
        "first_position_share": f"the first {subject.modality.token} of each {subject.modality.example} holds up to "
        "{share} of the states' squared norm",
    }
    for measure, effect in effects.items():
        rows = table[(table["measure"] == measure) & (table["group"] == "tokens")]
        rows = rows[rows["value"] > np.maximum(DOMINANT_SHARE, (1 + rows["chance"]) / 2)]
        if len(rows):
            layers = ", ".join(FINAL if row.site == FINAL else str(row.layer) for row in rows.itertuples())
            named = _named_dimensions(rows) if measure == "top_variance_share" else ""
            yield (
                f"in {'layers' if len(rows) > 1 else 'layer'} {layers}, "
                f"{effect.format(share=f'{rows.value.max():.1%}')}{named}. Clusters, neighbours, CKA and uniformity "
                f"there mostly reflect that.{'' if subject.options.standardize else hint}"
            )


def _named_dimensions(rows: pd.DataFrame) -> str:
    """Return a parenthesis with the largest dimensions of some layers, starting with the most dominated layer's."""
    *others, last = dict.fromkeys(" ".join(rows.sort_values("value", ascending=False)["top_dimensions"]).split())
    listed = f"dimensions {', '.join(others)} and {last}" if others else f"dimension {last}"
    by_layer = "; the column top_dimensions has each layer's" if len(others) >= TOP_DIMENSIONS else ""
    return f" ({listed}, counted from 0{by_layer})"


def _group_chart(subject: Subject, grouping: Grouping) -> Chart:
    """Return the chart of uniformity by group."""
    size = grouping.common_size(subject.budget.geometry_group_tokens)
    return grouping.chart(
        subject,
        "geometry",
        [Panel("uniformity", "Uniformity", "Uniformity")],
        caption=f"{shape.UNIFORMITY_DEFINITION}.",
        reading="A lower line is a group whose states spread more evenly.",
        sample=f"{subject.modality.token.count(size)} in each group.{subject.states.scaling_note}",
        chance=shape.noise_chance(subject.modality),
    )


def _charts(subject: Subject, table: pd.DataFrame, sample: str) -> Iterator[Chart]:
    """Yield the charts of uniformity, of the dimensions in use, and of the spectrum."""
    measured, example = set(zip(table["measure"], table["group"], strict=True)), subject.modality.example

    def with_rows(*panels: Panel) -> tuple[Panel, ...]:
        return tuple(panel for panel in panels if (panel.measure, panel.group) in measured)

    def for_both_samples(measure: str, title: str, axis: str, remark: str = "") -> list[Panel]:
        names = ("tokens", "sentences")
        return [Panel(measure, f"{title}, {sample_noun(subject, name)}", axis, name, remark=remark) for name in names]

    chance = f"{shape.noise_chance(subject.modality)} {bands(subject.modality)}"
    token = subject.modality.token
    cls_note = f" [CLS] is the same for every {example} until the first attention layer, so it starts at 0."
    yield Chart(
        name="geometry_uniformity",
        kind="curves",
        title="How evenly the states spread",
        panels=with_rows(
            *for_both_samples("uniformity", "Uniformity", "Uniformity", shape.UNIFORMITY_REMARK),
            *for_both_samples("mean_cosine", "Mean cosine", "Cosine"),
        ),
        caption=f"{shape.UNIFORMITY_DEFINITION}. The mean cosine is over the same pairs. {chance}",
        reading="Uniformity is 0 when all states point the same way, and approaches −4 when they cover the sphere. A "
        "high mean cosine means that they share a direction, which centring would remove."
        + (cls_note if subject.columns.has_cls else ""),
        sample=sample,
    )
    yield Chart(
        name="geometry_dimensions",
        kind="curves",
        title="How many directions are in use",
        panels=with_rows(
            *for_both_samples("effective_rank", "Effective rank", "Directions"),
            *for_both_samples("top_variance_share", f"Top {TOP_DIMENSIONS} dimensions", "Share of the variance"),
            Panel("first_position_share", "First position", "Share of the squared norm", "tokens"),
        ),
        caption="The effective rank is the exponential of the entropy of the singular values, without centring. The "
        f"shares belong to the dimensions with the most variance, and to the first {token} of each {example}. {chance}",
        reading=f"Where a share approaches 1, a few dimensions or the first {token} dominate all distances, and the "
        "effective rank drops. The other directions may still hold as much information as before.",
        sample=sample,
    )
    yield Chart(
        name="geometry_spectrum",
        kind="spectrum",
        title="The singular values",
        panels=with_rows(*for_both_samples("singular_value", "Spectrum", "Singular value")),
        caption=f"The {shape.SPECTRUM_LENGTH} largest singular values of each layer's states, without centring. "
        f"{shape.noise_chance(subject.modality, ', total norm')} {bands(subject.modality)}",
        reading="A flat line means that all directions are used equally, and a steep line that few are used. The "
        "height grows with the norm and the number of states, so compare slopes. The first value usually reflects the "
        "mean state.",
        sample=sample,
    )


ABOUT = About(
    Question.SHAPE,
    {
        "uniformity": "We measured the uniformity [@wang2020] and the mean cosine of each layer's states.",
        "effective_rank": "Their singular values gave the effective rank [@roy2007].",
    },
    (
        Headline(
            "mean_cosine",
            "layers",
            "Token states are closest to collapse at {highest}",
            "mean cosine of tokens",
            30,
            group="tokens",
        ),
        Headline(
            "mean_cosine",
            "layers",
            "The embeddings are closest to collapse at {highest}, and most spread out at {lowest}",
            "mean cosine of embeddings",
            70,
            group="sentences",
        ),
        Headline(
            "effective_rank",
            "layers",
            "Token states use most directions at {highest}, and fewest at {lowest}",
            "effective rank of tokens",
            72,
            group="tokens",
        ),
        Headline(
            "uniformity",
            "layers",
            "The embeddings are most uniform at {lowest}",
            "uniformity of embeddings",
            82,
            group="sentences",
        ),
        Headline(
            "effective_rank",
            "layers",
            "The embeddings use most directions at {highest}, and fewest at {lowest}",
            "effective rank of embeddings",
            73,
            group="sentences",
        ),
    ),
)
STUDY = Study(
    name="geometry",
    compute=compute,
    version=4,
    order=110,
    every_site=True,
    needs=(),
    pooling=Pooling.FOR_EXAMPLE_LABELS,
    options=(*TOKEN_OPTIONS, "group_by", "pool"),
    reads=reads,
    cost=Cost.LOW,
    about=ABOUT,
)
