"""The `dimensionality` study: how many dimensions the states use near a point, overall, and within one example."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from repana.measures import jackknife
from repana.measures.chance.noise import Noise
from repana.measures.dimensionality import sequences, twonn
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.base import MIN_DISTINCT_EXAMPLES, Findings, Skip, Study
from repana.studies.common import shape
from repana.studies.common.state_samples import (
    StateSample,
    describe_samples,
    sample_noun,
    samples_request,
    state_samples,
)
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import bands, more_data, pooled_only
from repana.studies.requirements import Cost, Pooling
from repana.studies.rows import Row, layer_of
from repana.studies.subject import Subject

_DIVISORS = {"intrinsic_dimension": 1, "intrinsic_dimension_half": 2, "intrinsic_dimension_quarter": 4}
_MIN_STATES = 2 * jackknife.GROUPS
_NOISE_DRAWS = 2  # with one, the chance level would be as noisy as the value that it is compared with
_REQUIREMENTS = {
    "intrinsic_dimension": f"{_MIN_STATES} different states that do not lie on a grid",
    "isoscore": "states that vary",
    "matrix_entropy": f"sequences of {sequences.MIN_LENGTH} states or more that vary",
    "curvature": "runs of three different states",
}


@dataclass(frozen=True)
class _Sequences:
    """The ordinary tokens of some whole examples, in order."""

    rows: np.ndarray
    examples: np.ndarray
    lengths: np.ndarray

    @classmethod
    def draw(cls, subject: Subject) -> "_Sequences":
        """Draw examples up to the budget, but enough for an interval even if they are long."""
        example_of_row = subject.columns.example_of_row[subject.ordinary]
        lengths = np.bincount(example_of_row)
        order = subject.draw(np.flatnonzero(lengths >= sequences.MIN_LENGTH), len(lengths), "sequences")
        within_budget = int(np.searchsorted(lengths[order].cumsum(), subject.budget.sequence_tokens, side="right"))
        examples = np.sort(order[: max(MIN_DISTINCT_EXAMPLES, within_budget)])
        return cls(subject.ordinary[np.isin(example_of_row, examples)], examples, lengths[examples])

    def entropies(self, states: Tensor, rounding: float = 0) -> np.ndarray:
        """Return each example's matrix entropy, given the states of `rows`. Examples of one length form a batch."""
        starts, entropies = self.lengths.cumsum() - self.lengths, np.empty(len(self.lengths))
        for length in np.unique(self.lengths):
            chosen = self.lengths == length
            batch = states[torch.from_numpy(starts[chosen, None] + np.arange(length))]
            entropies[chosen] = sequences.matrix_entropies(batch, rounding).cpu().numpy()
        return entropies


def compute(subject: Subject) -> Findings:
    """Measure the token states, the summary states and a sample of whole examples, in each layer."""
    samples, findings = state_samples(subject, subject.options.pool), Findings()
    wanted = [(measure, sample.name) for sample in samples for measure in ("intrinsic_dimension", "isoscore")]
    whole = None if subject.stack.poolings else _Sequences.draw(subject)
    if whole is None:
        findings.omissions.append(f"the measures of {subject.modality.token.plural}. {pooled_only()}")
    else:
        wanted += [("matrix_entropy", "tokens"), *([("curvature", "tokens")] if subject.modality.is_sequential else [])]
        # Centring removes what the states of an example share, so its noise needs no correlation.
        noise = subject.rng("entropy noise").standard_normal((len(whole.rows), subject.stack.width), dtype=np.float32)
        chance_entropies = whole.entropies(torch.from_numpy(noise).to(subject.states.device))
        del noise

    def measure_layer(layer: Layer) -> Iterator[Row]:
        for sample in samples:
            yield from (row | sample.pooling_column for row in _cloud_rows(subject, sample, layer))
        if whole is not None and len(whole.rows):
            yield from _sequence_rows(subject, whole, layer, chance_entropies)

    findings.rows = subject.work.collect_rows(subject.sites, "dimensionality", measure_layer)
    if not findings.rows:
        raise Skip(f"Too few {subject.modality.example.plural} have different states. {more_data()}")
    findings.omissions += _omissions(subject, wanted, findings.rows)
    findings.charts.append(_chart(subject, samples, whole, findings.rows))
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    yield samples_request(subject, subject.sites)
    yield StateRequest(subject.sites, _Sequences.draw(subject).rows)


def _cloud_rows(subject: Subject, sample: StateSample, layer: Layer) -> Iterator[Row]:
    """Yield the IsoScore of a sample's nonzero states, and their intrinsic dimension at three sample sizes."""
    states = sample.read(layer)
    nonzero = np.flatnonzero(shape.nonzero_rows(states))
    if not shape.allows_interval(sample.groups[nonzero]):
        return
    scores = shape.isoscore_replicates(subject, sample, layer, states)
    if np.isfinite(scores).all():
        chance = shape.noise_like(sample, states, nonzero).isoscore()
        yield subject.row(layer, "isoscore", scores, chance, len(nonzero), sample.name, (0, 1))
    on_device = states[nonzero].to(subject.states.device)
    distinct = twonn.distinct_rows(on_device, shape.rounding_error(subject), subject.budget.twonn_states)
    for measure, divisor in _DIVISORS.items():
        chosen = distinct[: len(distinct) // divisor]  # the sample is in random order
        groups = sample.groups[nonzero[chosen]]
        if len(chosen) < _MIN_STATES or not shape.allows_interval(groups):
            return
        dimensions = twonn.replicates(on_device[torch.from_numpy(chosen)], groups)
        if np.isfinite(dimensions).all():
            chance = _noise_dimension(subject, shape.noise_like(sample, states, nonzero[chosen]))
            yield subject.row(layer, measure, dimensions, chance, len(chosen), sample.name)


def _noise_dimension(subject: Subject, noise: Noise) -> float:
    """Return the mean estimate on draws of the noise. It is cached, as all layers' summary states have one noise."""
    key = "intrinsic dimension of noise", noise.correlation, len(noise.blocks), zlib.crc32(noise.blocks.tobytes())
    if key not in subject.cache:
        rng = subject.rng("dimension noise")
        draws = (noise.draw(rng).to(subject.states.device) for _ in range(_NOISE_DRAWS))
        subject.cache[key] = float(np.mean([twonn.replicates(draw, np.zeros(len(draw))) for draw in draws]))
    return subject.cache[key]


def _sequence_rows(subject: Subject, whole: _Sequences, layer: Layer, chance_entropies: np.ndarray) -> Iterator[Row]:
    """Yield the mean matrix entropy of the examples and, if the order of their tokens matters, the mean curvature."""
    states, rounding = subject.states(layer, whole.rows).to(subject.states.device), shape.rounding_error(subject)
    entropies = whole.entropies(states, rounding)
    defined = np.isfinite(entropies)
    groups = subject.sampler.example_groups[whole.examples[defined]]
    if shape.allows_interval(groups):
        means, chance = jackknife.over_rows(np.mean, groups, entropies[defined]), chance_entropies[defined].mean()
        yield subject.row(layer, "matrix_entropy", means, chance, len(groups), "tokens", (0, 1))
    if not subject.modality.is_sequential:
        return
    angles = sequences.turning_angles(states, rounding).cpu().numpy()
    examples = subject.columns.example_of_row[whole.rows]
    # A step counts only between adjacent tokens of one example, and so not across a sink that was left out.
    defined = np.isfinite(angles) & (whole.rows[2:] - whole.rows[:-2] == 2) & (examples[2:] == examples[:-2])
    rows, chance = whole.rows[1:-1][defined], sequences.CHANCE_CURVATURE
    if shape.allows_interval(subject.sampler.token_groups[rows]):
        yield subject.mean_row(layer, "curvature", rows, angles[defined], chance, "tokens", (0, math.pi))


def _omissions(subject: Subject, wanted: list[tuple[str, str]], rows: list[Row]) -> Iterator[str]:
    """Yield a line for each wanted (measure, group) that some layers lack."""
    measured = {(row["measure"], row["group"], layer_of(row)) for row in rows}
    for measure, group in wanted:
        if missing := [str(layer) for layer in subject.sites if (measure, group, layer) not in measured]:
            yield (
                f"{measure} of {sample_noun(subject, group)} at {'layers' if len(missing) > 1 else 'layer'} "
                f"{', '.join(missing)}, since it needs {_REQUIREMENTS[measure]}."
            )


def _chart(subject: Subject, samples: list[StateSample], whole: _Sequences | None, rows: list[Row]) -> Chart:
    """Return the chart, with a panel for each measure and sample that has rows."""
    example, token = subject.modality.example, subject.modality.token

    def of_cloud(name: str) -> Iterator[Panel]:
        noun = sample_noun(subject, name)
        yield Panel("intrinsic_dimension", f"Intrinsic dimension, {noun}", "Dimensions", name, chance_aside=True)
        yield Panel("isoscore", f"IsoScore, {noun}", "IsoScore", name, chance_aside=True)

    panels = (
        *of_cloud("tokens"),
        Panel("matrix_entropy", "Matrix entropy", "Share of the maximum", "tokens", chance_aside=True),
        *of_cloud("sentences"),
        Panel("curvature", "Curvature", "Angle (radians)", "tokens"),
    )
    measured = {(row["measure"], row["group"]) for row in rows}
    most = max((row["n"] for row in rows if row["measure"] == "intrinsic_dimension"), default=0)
    sample = describe_samples(subject, samples)
    sample += f" The intrinsic dimension is of up to {most:,} distinct states." if most else ""
    caption = (
        "The intrinsic dimension is the TwoNN estimate; the table also has it for a half and a quarter of the states. "
        "IsoScore is 0 if one direction holds all the variance, and 1 if all hold the same. "
    )
    if whole is not None:
        sample += f" The measures within {example.plural} are of {example.count(len(whole.examples))}."
        caption += f"Matrix entropy is the entropy of the spectrum of one {example}'s centred unit states. "
    caption += f"{shape.noise_chance(subject.modality)} "
    if ("curvature", "tokens") in measured:
        caption += (
            f"Curvature is the angle between consecutive steps from {token} to {token}, and its chance level is that "
            "of the same states in random order. "
        )
    return Chart(
        name="dimensionality",
        kind="curves",
        title="How many dimensions the states use",
        panels=tuple(panel for panel in panels if (panel.measure, panel.group) in measured),
        caption=caption + bands(subject.modality),
        reading="The intrinsic dimension counts the directions in which nearby states differ. It depends on the number "
        "of states, and is too low for high dimensions, so compare it only at one sample size. IsoScore is about the "
        "whole cloud: a few very large dimensions bring it close to 0, and a shared mean does not affect it.",
        sample=sample,
    )


ABOUT = About(
    Question.SHAPE,
    {
        "intrinsic_dimension": "We estimated the intrinsic dimension with TwoNN [@facco2017].",
        "isoscore": "We measured isotropy by IsoScore [@rudman2022].",
        "matrix_entropy": "For each sequence, we computed the matrix entropy [@skean2025].",
        "curvature": "Curvature is the mean angle between consecutive steps of a sequence's states [@hosseini2023].",
    },
    (
        Headline(
            "intrinsic_dimension",
            "layers",
            "The intrinsic dimension of token states peaks at {highest}",
            "intrinsic dimension of tokens",
            55,
            group="tokens",
        ),
        Headline(
            "intrinsic_dimension",
            "layers",
            "The intrinsic dimension of the embeddings peaks at {highest}",
            "intrinsic dimension of embeddings",
            74,
            group="sentences",
        ),
        Headline(
            "isoscore",
            "models",
            "The output embeddings are most isotropic in {highest}, and least in {lowest}",
            "IsoScore of embeddings",
            57,
            group="sentences",
            figure="ranking",
        ),
        Headline(
            "isoscore",
            "layers",
            "The embeddings are most isotropic at {highest}",
            "IsoScore of embeddings",
            84,
            group="sentences",
        ),
    ),
)
STUDY = Study(
    name="dimensionality",
    compute=compute,
    version=1,
    order=112,
    every_site=True,
    needs=(),
    pooling=Pooling.FOR_EXAMPLE_LABELS,
    options=(*TOKEN_OPTIONS, "pool"),
    reads=reads,
    cost=Cost.LOW,
    suites=("norms",),
    about=ABOUT,
)
