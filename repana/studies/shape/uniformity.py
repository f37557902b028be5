"""How evenly do summary states and token states cover the sphere, and how much of that is the mean's doing?"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repana.measures import geometry, jackknife
from repana.measures.displacement import cosine_distances
from repana.results.charts import Chart, Panel
from repana.store.sites import Layer
from repana.studies.base import BANDS, Findings, Skip
from repana.studies.common import sentences
from repana.studies.common import state_samples as clouds
from repana.studies.common.sentences import FEWEST_SENTENCES, Pairs
from repana.studies.common.state_samples import Cloud
from repana.studies.shape.geometry import UNIFORMITY
from repana.studies.subject import Subject

GROUP_TITLES = {"sentences": "Summary states", "tokens": "Token states"}
MEASURE_TITLES = {"uniformity": "", "centred_uniformity": ", centred", "standardised_uniformity": ", standardised"}
POSITIVE = 0.8  # of the highest score: 4 of 5, as in Gao et al. (2021)
_PREPARATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "uniformity": lambda states: states,
    "centred_uniformity": lambda states: states - states.mean(0),
    "standardised_uniformity": lambda states: ((states - states.mean(0)) / states.std(0)).nan_to_num(0, 0, 0),
}


def run(subject: Subject) -> Findings:
    sampled, found = list(clouds.clouds(subject, subject.settings.pool)), Findings()
    for cloud in sampled:
        noise = subject.rng("geometry noise").standard_normal((len(cloud.groups), subject.stack.width), np.float32)
        chance = geometry.uniformity(noise)
        of_layer = partial(_rows, subject, cloud, chance=chance)
        found.rows += subject.rows_of_each(subject.sites, f"uniformity of {cloud.name}", of_layer)
    measured = {(row["measure"], row["group"]) for row in found.rows}
    panels = (
        Panel(measure, GROUP_TITLES[group] + title, "Uniformity", group)
        for group in GROUP_TITLES
        for measure, title in MEASURE_TITLES.items()
        if (measure, group) in measured
    )
    chart = Chart(
        name="uniformity",
        kind="curves",
        title="How evenly the states spread",
        panels=tuple(panels),
        caption=f"{UNIFORMITY}. Centred states have their mean taken off first, and standardised ones also have each "
        f"dimension's spread made 1. Chance is Gaussian noise, which reaches the bound for its width. {BANDS}",
        reading="Lower is more uniform, and 0 is collapse. A gap between two models that closes after centring was a "
        "common offset, which subtracting the mean mends without any training. [CLS] is the same for every sentence "
        "until the first attention.",
        sample=f"{clouds.described(subject, sampled)} The bound for width {subject.stack.width} is "
        f"{geometry.uniformity_bound(subject.stack.width):.3f}.",
    )
    found.charts.append(chart)
    try:
        _alignment(subject, found)
    except Skip as reason:
        found.omissions.append(f"alignment. {reason}")
    return found


def _rows(subject: Subject, cloud: Cloud, layer: Layer, chance: float) -> Iterator[dict[str, Any]]:
    states = cloud.read(layer)
    varies = bool(states.std(0).norm() > 100 * subject.precision * states.mean(0).norm())
    for measure, prepare in _PREPARATIONS.items() if varies else list(_PREPARATIONS.items())[:1]:
        prepared = prepare(states)
        directed = prepared.any(1).numpy()
        if len(np.unique(cloud.groups[directed])) >= 3:
            replicates = geometry.uniformity_replicates(prepared[directed].to(subject.device), cloud.groups[directed])
            bound = geometry.uniformity_bound(subject.stack.width)
            yield subject.row(layer, measure, replicates, chance, directed.sum(), cloud.name, (-8, 0), bound=bound)


def _alignment(subject: Subject, found: Findings) -> None:
    pairs, positive, kind = _positive_pairs(subject)
    how, places = clouds.summary_pooling(subject, subject.settings.pool), np.flatnonzero(positive)
    places = subject.draw(places, len(places), "pairing")
    groups = subject.sentence_groups[pairs.sentences[places]]
    for layer in subject.sites:
        first, second = (side[torch.from_numpy(places)] for side in pairs.read(layer, how))
        own, shuffled = (2 * cosine_distances(first, second.roll(shift, 0)).numpy() for shift in (0, 1))
        replicates = jackknife.over_rows(np.mean, groups, own)
        found.rows.append(subject.row(layer, "alignment", replicates, shuffled.mean(), len(own), "sentences", (0, 4)))
    chart = Chart(
        name="uniformity_alignment",
        kind="curves",
        title="How close the two sentences of a pair lie",
        panels=(
            Panel("alignment", "Alignment", "Mean ‖u − v‖²", "sentences"),
            Panel("uniformity", "Uniformity", "Uniformity", "sentences"),
        ),
        caption="Alignment is the mean squared distance between the summary states of a pair, each scaled to length 1 "
        f"(Wang and Isola 2020). Its chance level pairs each sentence with another's partner. {BANDS}",
        reading="Lower is better in both. Noise is uniform too, and collapsed states are aligned, so read alignment "
        "against its own dashed line: a good embedding is far below it and uniform at once.",
        sample=f"{len(places):,} {kind}.",
    )
    found.charts.append(chart)


def _positive_pairs(subject: Subject) -> tuple[Pairs, np.ndarray, str]:
    table, settings = subject.store.sentences, subject.settings
    columns = sentences.columns_of(table)
    column = sentences.pair_column(columns, settings)
    if subject.domain != "text" or not (column or "target" in table):
        raise Skip("It needs pairs of texts, as stsb and ud-pud have.")
    pairs = Pairs.of(subject, column or "target")
    positive, kind = (
        np.ones(len(pairs.sentences), dtype=bool),
        "pairs" if column else "sentences and their translations",
    )
    for name in sentences.score_columns(columns, settings)[:1]:
        scores = subject.sentence_column(name)[pairs.sentences].to_numpy(float, na_value=np.nan)
        lowest = POSITIVE * np.nanmax(scores)
        positive, kind = scores >= lowest, f"pairs whose {name} is {lowest:g} or more"
    if positive.sum() < FEWEST_SENTENCES // 2:
        raise Skip(f"It needs {FEWEST_SENTENCES // 2} {kind}, and there are {positive.sum()}.")
    return pairs, positive, kind
