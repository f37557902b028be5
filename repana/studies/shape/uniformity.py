"""The `uniformity` study: how evenly states cover the sphere, before and after removing their mean."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from repana.measures import geometry, jackknife
from repana.measures.displacement import cosine_distances, with_chance
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common import sentences, shape
from repana.studies.common.sentences import MIN_EXAMPLES, Pairs
from repana.studies.common.state_samples import (
    SAMPLE_TITLES,
    StateSample,
    describe_samples,
    samples_request,
    state_samples,
    summary_pooling,
)
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import bands
from repana.studies.requirements import Pooling
from repana.studies.rows import Row
from repana.studies.subject import Subject

POSITIVE_SCORE = 0.8
"""A pair is positive from this share of the highest score: 4 out of 5, as in Gao et al. (2021)."""
_VARIANTS: dict[str, Callable[[Tensor], Tensor]] = {
    "uniformity": lambda states: states,
    "centred_uniformity": lambda states: states - states.mean(0),
    "standardised_uniformity": lambda states: ((states - states.mean(0)) / states.std(0)).nan_to_num(0, 0, 0),
}


def compute(subject: Subject) -> Findings:
    """Measure the uniformity of token and summary states in each layer, and alignment if the corpus has pairs."""
    samples, findings = state_samples(subject, subject.options.pool), Findings()
    for sample in samples:
        title = f"uniformity of {SAMPLE_TITLES[sample.name].lower()}"
        findings.rows += subject.work.collect_rows(subject.sites, title, partial(_measure, subject, sample))
    findings.charts.append(_uniformity_chart(subject, samples, findings.rows))
    try:
        _add_alignment(subject, findings)
    except Skip as reason:
        findings.omissions.append(f"alignment. {reason}")
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield samples_request(subject, subject.sites)


def _measure(subject: Subject, sample: StateSample, layer: Layer) -> Iterator[Row]:
    """Yield a row for each variant of uniformity. Constant states are not centred, as only rounding would remain."""
    states = sample.read(layer)
    std, mean = torch.std_mean(states.double(), dim=0)
    varies = bool(std.norm() > shape.rounding_error(subject) * mean.norm())
    columns = {"bound": geometry.uniformity_bound(states.shape[1]), **sample.pooling_column}
    for measure in _VARIANTS if varies else ["uniformity"]:
        transformed = _VARIANTS[measure](states)
        groups = sample.groups[shape.nonzero_rows(transformed)]
        if shape.allows_interval(groups):
            replicates = shape.uniformity_replicates(subject, sample, layer, transformed, measure)
            noise = shape.noise_like(sample, transformed, shape.nonzero_rows(transformed))
            chance = noise.uniformity(centred=measure != "uniformity")
            yield subject.row(
                layer, measure, replicates, chance, len(groups), sample.name, shape.UNIFORMITY_BOUNDS, **columns
            )


def _uniformity_chart(subject: Subject, samples: list[StateSample], rows: list[Row]) -> Chart:
    """Return the chart with a panel for each sample and variant that has rows."""
    measured, width = {(row["measure"], row["group"]) for row in rows}, subject.stack.width
    return Chart(
        name="uniformity",
        kind="curves",
        title="How evenly the states spread",
        panels=tuple(
            Panel(measure, title + suffix, "Uniformity", group, remark=shape.UNIFORMITY_REMARK)
            for group, title in SAMPLE_TITLES.items()
            for measure, suffix in shape.UNIFORMITY_TITLES.items()
            if (measure, group) in measured
        ),
        caption=f"{shape.UNIFORMITY_DEFINITION}. Centred states have their mean subtracted first, and standardised "
        "states also have each dimension scaled to variance 1. "
        f"{shape.noise_chance(subject.modality)} It lies at the lower bound for the width. {bands(subject.modality)}",
        reading="Lower is more uniform, and 0 means that all states point the same way. If a gap between two models "
        "closes after centring, it came from a shared offset, which subtracting the mean removes without any training. "
        f"[CLS] is the same for every {subject.modality.example} until the first attention layer.",
        sample=f"{describe_samples(subject, samples)} The bound for width {width} is "
        f"{geometry.uniformity_bound(width):.3f}.",
    )


def _add_alignment(subject: Subject, findings: Findings) -> None:
    """Add the rows and the chart for the mean squared distance between the sentences of positive pairs."""
    pairs, is_positive, description = _positive_pairs(subject)
    pooling = summary_pooling(subject, subject.options.pool)
    chosen = subject.draw(np.flatnonzero(is_positive), len(is_positive), "pairing")
    groups = subject.sampler.example_groups[pairs.sentences[chosen]]
    for layer in subject.sites:
        first, second = (side[torch.from_numpy(chosen)] for side in pairs.read(layer, pooling))
        paired, shuffled = 2 * with_chance(cosine_distances, first, second).numpy()
        replicates = jackknife.over_rows(np.mean, groups, paired)
        findings.rows.append(
            subject.row(
                layer, "alignment", replicates, shuffled.mean(), len(paired), "sentences", (0, 4), pooling=pooling
            )
        )
    chart = Chart(
        name="uniformity_alignment",
        kind="curves",
        title="How close the two sentences of a pair are",
        panels=(
            Panel("alignment", "Alignment", "Mean ‖u − v‖²", "sentences"),
            Panel("uniformity", "Uniformity", "Uniformity", "sentences", remark=shape.UNIFORMITY_REMARK),
        ),
        caption="Alignment is the mean squared distance between the summary states of a pair, each scaled to length 1 "
        "(Wang and Isola 2020). Chance pairs each sentence with the partner of another sentence. "
        f"{bands(subject.modality)}",
        reading="Lower is better in both panels. Noise is uniform and collapsed states are aligned, so neither is "
        "enough alone: a good embedding is uniform and has an alignment far below its chance level.",
        sample=f"{len(chosen):,} {description}.",
    )
    findings.charts.append(chart)


def _positive_pairs(subject: Subject) -> tuple[Pairs, np.ndarray, str]:
    """Return the corpus's pairs, a mask of those that mean the same, and a description of the latter."""
    columns = sentences.columns_of(subject.store.sentences)
    column = sentences.pair_column(columns, subject.options)
    if not subject.modality.has_words or not (column or "target" in columns):
        raise Skip("It needs pairs of texts, as in stsb and ud-pud.")
    pairs = Pairs.of(subject, column or "target")
    is_positive = np.ones(len(pairs.sentences), dtype=bool)
    description = "pairs" if column else "sentences and their translations"
    if names := sentences.score_columns(columns, subject.options):
        scores = subject.columns.of_examples(names[0])[pairs.sentences].to_numpy(float, na_value=np.nan)
        threshold = POSITIVE_SCORE * np.nanmax(scores)
        is_positive, description = scores >= threshold, f"pairs whose {names[0]} is {threshold:g} or more"
    if is_positive.sum() < MIN_EXAMPLES // 2:
        raise Skip(f"It needs {MIN_EXAMPLES // 2} {description}, and there are {is_positive.sum()}.")
    return pairs, is_positive, description


ABOUT = About(
    Question.MODELS,
    {
        "uniformity": "We measured the uniformity [@wang2020] of summary and token states: raw, centred and "
        "standardised.",
        "alignment": "Alignment [@wang2020] is the mean squared distance between related pairs.",
    },
    (
        Headline(
            "uniformity",
            "models",
            "The output embeddings are most uniform in {lowest}, and least in {highest}",
            "uniformity (lower is more uniform)",
            1,
            group="sentences",
            figure="ranking",
        ),
        Headline(
            "centred_uniformity",
            "models",
            "After centring, they are most uniform in {lowest}, and least in {highest}",
            "centred uniformity",
            2,
            group="sentences",
            figure="layer_ranking",
        ),
        Headline(
            "uniformity",
            "models",
            "The output token states are most uniform in {lowest}, and least in {highest}",
            "uniformity of tokens",
            3,
            group="tokens",
            figure="layer_ranking",
        ),
        Headline(
            "uniformity",
            "layers",
            "The embeddings are most uniform at {lowest}",
            "uniformity of embeddings",
            38,
            group="sentences",
        ),
    ),
)
STUDY = Study(
    name="uniformity",
    compute=compute,
    reads=reads,
    version=3,
    order=40,
    every_site=True,
    needs=(),
    uses_model=True,
    pooling=Pooling.PARTIAL,
    options=(*TOKEN_OPTIONS, "pool", "label", "pair"),
    default=False,
    suites=("norms",),
    about=ABOUT,
)
