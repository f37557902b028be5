"""How do the states fill their space: evenly, in a narrow cone, or along a few huge dimensions?"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana.measures import geometry, jackknife
from repana.measures.arrays import unit_rows
from repana.measures.moments import Moments
from repana.results.charts import Chart, Panel
from repana.store.sites import FINAL, Layer
from repana.store.thinning import Reading
from repana.studies.base import BANDS, MORE_TEXT, Findings, Skip
from repana.studies.common.groups import FEWEST_FOR_A_MEAN, Grouping, column_groupings
from repana.studies.common.state_samples import Cloud, clouds, described, sampled_tokens, summary_pooling
from repana.studies.subject import Subject

MOST_GROUP_ROWS = 2000
SPECTRUM_LENGTH = 100
LARGEST_DIMENSIONS = 3
DOMINANT = 0.5
UNIFORMITY = "Uniformity, ln mean exp(−2‖u − v‖²) over pairs of states scaled to length 1"
_CHANCE = "Chance is Gaussian noise of the same shape."
_BOUNDS = {
    "uniformity": (-8, 0),
    "mean_cosine": (-1, 1),
    "effective_rank": (1, math.inf),
    "top_variance_share": (0, 1),
    "first_position_share": (0, 1),
}


def run(subject: Subject) -> Findings:
    sampled, found = list(clouds(subject)), Findings()
    splits = (
        [] if subject.stack.poolings else list(column_groupings(subject, FEWEST_FOR_A_MEAN, found, subject.ordinary))
    )
    grouped = [cloud for split in splits for cloud in _group_clouds(subject, split)]
    noise = {}

    def of_layer(layer: Layer) -> Findings:
        own = Findings()
        for cloud in (*sampled, *grouped):
            states = cloud.read(layer)
            directed = states.any(1).numpy()
            if not directed.all():
                own.omissions.append(f"{(~directed).sum():,} {cloud.name} at layer {layer}, whose state is zero.")
            if len(np.unique(cloud.groups[directed])) < 3:
                continue
            shape = (cloud.name, int(directed.sum()), states.shape[1])
            first = None if cloud.first is None else cloud.first[directed]
            if shape not in noise:
                gaussian = subject.rng("geometry noise").standard_normal(shape[1:], dtype=np.float32)
                noise[shape] = _measure(
                    torch.from_numpy(gaussian).to(subject.device), np.zeros(shape[1], dtype=int), first
                )
            values = _measure(states[directed].to(subject.device), cloud.groups[directed], first)
            rows = _rows(subject, layer, cloud.name, values, noise[shape], shape[1])
            own.rows += [row | cloud.columns for row in rows if not cloud.columns or "index" not in row]
        return own

    for own in subject.each(subject.sites, "geometry", of_layer):
        found.rows += own.rows
        found.omissions += own.omissions
    if not found.rows:
        raise Skip(f"Too few sentences have states that are not zero. {MORE_TEXT}")
    table = pd.DataFrame(found.rows)
    found.warnings = list(_warnings(table, subject.settings.standardize))
    sample = described(subject, sampled)
    found.charts = list(_charts(set(zip(table["measure"], table["group"], strict=True)), sample))
    for split in splits:
        panel, size = Panel("uniformity", "Uniformity", "Uniformity"), split.size(MOST_GROUP_ROWS)
        reading = "A lower line is a group whose states spread more evenly."
        sample = f"{size:,} tokens in each.{subject.scaling_note}"
        found.charts.append(split.chart("geometry", panel, f"{UNIFORMITY}.", reading, sample, _CHANCE))
    return found


def reads(subject: Subject) -> Iterator[Reading]:
    yield Reading(subject.sites, sampled_tokens(subject), [summary_pooling(subject)])
    for split in column_groupings(subject, FEWEST_FOR_A_MEAN, Findings(), subject.ordinary):
        yield from (Reading(subject.sites, rows) for rows in _evened(subject, split).values())


def _evened(subject: Subject, split: Grouping) -> dict[str, np.ndarray]:
    return split.even(subject, MOST_GROUP_ROWS, "geometry by group")


def _group_clouds(subject: Subject, split: Grouping) -> Iterator[Cloud]:
    for group, rows in _evened(subject, split).items():
        yield Cloud(group, partial(subject.states, rows=rows), subject.groups[rows], "", columns=split.columns)


def _measure(states: Tensor, groups: np.ndarray, first: np.ndarray | None) -> dict[str, np.ndarray]:
    """Each measure's jackknife replicates. With one group, there is only the value on all rows."""
    masks = [groups == group for group in np.unique(groups)]
    count = len(masks) + 1 if len(masks) > 1 else 1
    units = [unit_rows(states[mask], "the states") for mask in masks]
    pairs = jackknife.over_pairs(geometry.pair_counts(units))[:count]
    moments = list(jackknife.over_sums([Moments.of(states[mask]) for mask in masks]))[:count]
    spectra = np.array([geometry.singular_values(part) for part in moments])
    values = {
        "uniformity": geometry.uniformity_replicates(states, groups),
        "mean_cosine": jackknife.over_pairs(geometry.cosine_sums(units))[:count] / pairs,
        "effective_rank": np.array([geometry.effective_rank(spectrum) for spectrum in spectra]),
        "top_variance_share": np.array([geometry.top_variance_share(part, LARGEST_DIMENSIONS) for part in moments]),
        "singular_value": spectra[:, : min(SPECTRUM_LENGTH, len(states))] * math.sqrt(len(states)),
        "power": np.array([(spectra[0] ** 2).sum()]),
    }
    if first is not None:
        squares = states.norm(dim=1).double().square().cpu().numpy()
        parts = [np.array([squares[mask & first].sum(), squares[mask].sum()]) for mask in masks]
        sums = np.array(list(jackknife.over_sums(parts))[:count])
        values["first_position_share"] = sums[:, 0] / sums[:, 1]
    return values


def _rows(
    subject: Subject, layer: Layer, group: str, values: dict[str, np.ndarray], noise: dict[str, np.ndarray], n: int
) -> Iterator[dict[str, Any]]:
    for measure, bounds in _BOUNDS.items():
        if measure in values and np.isfinite(values[measure]).all():
            yield subject.row(layer, measure, values[measure], noise[measure][0], n, group, bounds)
    # Noise has no scale of its own, so it is given the length of the states.
    chance = noise["singular_value"][0] * math.sqrt(values["power"][0] / noise["power"][0])
    for index, replicates in enumerate(values["singular_value"].T):
        yield subject.row(layer, "singular_value", replicates, chance[index], n, group, index=index + 1)


def _warnings(table: pd.DataFrame, standardized: bool) -> Iterator[str]:
    fix = (
        ""
        if standardized
        else " Run again with --standardize, which gives every dimension the same weight, and compare."
    )
    effects = {
        "top_variance_share": f"the {LARGEST_DIMENSIONS} largest dimensions hold up to {{share}} of the variance",
        "first_position_share": "the first token of each sentence holds up to {share} of the states' squared length",
    }
    for measure, effect in effects.items():
        rows = table[(table["measure"] == measure) & (table["group"] == "tokens")]
        rows = rows[rows["value"] > np.maximum(DOMINANT, (1 + rows["chance"]) / 2)]
        if len(rows):
            layers = ", ".join(FINAL if row.site == FINAL else str(row.layer) for row in rows.itertuples())
            yield (
                f"in layer{'s' * (len(rows) > 1)} {layers}, {effect.format(share=f'{rows.value.max():.1%}')}. "
                f"Clusters, neighbours, CKA and uniformity there largely reflect that.{fix}"
            )


def _charts(measured: set[tuple[str, str]], sample: str) -> Iterator[Chart]:
    def panels(*wanted: Panel) -> tuple[Panel, ...]:
        return tuple(panel for panel in wanted if (panel.measure, panel.group) in measured)

    def both(measure: str, title: str, axis: str, log: bool = False) -> list[Panel]:
        return [Panel(measure, f"{title}, {group}", axis, group, log) for group in ("tokens", "sentences")]

    chance = f"{_CHANCE} {BANDS}"
    yield Chart(
        name="geometry_uniformity",
        kind="curves",
        title="How evenly the states spread",
        panels=panels(
            *both("uniformity", "Uniformity", "Uniformity"),
            *both("mean_cosine", "Mean cosine", "Cosine"),
        ),
        caption=f"{UNIFORMITY}, and the mean cosine of the same pairs. {chance}",
        reading="Uniformity is 0 when all states point one way, and nears −4 when they cover the sphere. A high mean "
        "cosine says that they share a common direction, which centring would remove. [CLS] is the same for every "
        "sentence until the first attention, so it starts collapsed.",
        sample=sample,
    )
    yield Chart(
        name="geometry_dimensions",
        kind="curves",
        title="How many directions are in use",
        panels=panels(
            *both("effective_rank", "Effective rank", "Directions"),
            *both("top_variance_share", f"Top {LARGEST_DIMENSIONS} dimensions", "Share of the variance"),
            Panel("first_position_share", "First position", "Share of the squared length", "tokens"),
        ),
        caption="The effective rank is the exponential of the entropy of the singular values, without centring. The "
        f"shares are those of the dimensions that vary most, and of tokens that open a sentence. {chance}",
        reading="Where a share nears 1, a few dimensions or the first token outweigh all else in distances, and the "
        "effective rank drops with it. The other directions may still hold as much as before.",
        sample=sample,
    )
    yield Chart(
        name="geometry_spectrum",
        kind="spectrum",
        title="The singular values",
        panels=panels(*both("singular_value", "Spectrum", "Singular value")),
        caption=f"The {SPECTRUM_LENGTH} largest singular values of each layer's states, without centring. Chance is "
        f"Gaussian noise of the same shape and total length. {BANDS}",
        reading="A flat line uses all directions alike, and a steep one few. The height grows with the length and the "
        "number of the states, so compare slopes. The first value is usually the common mean.",
        sample=sample,
    )
