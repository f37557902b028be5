"""The `ablation` study: what it costs to remove each block, attention and MLP, and which blocks to prune."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from repana._utils.errors import RepanaError
from repana.extraction.reruns.head import NoHead
from repana.options import SITES
from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.sites import BLOCK, Site
from repana.studies.base import Findings, Study
from repana.studies.blocks import pruning, updates
from repana.studies.blocks.removal_cost import Costs, Trial
from repana.studies.common.blocks import require_a_block
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.phrases import bands
from repana.studies.requirements import TOKEN_LAYERS, Cost, Need
from repana.studies.rows import NON_NEGATIVE, UNBOUNDED, Row
from repana.studies.subject import Subject

_PANELS = (
    Panel("loss_increase", "Increase in loss", "Nats per token", log=True, chance_aside=True),
    Panel("kl", "KL from the intact model", "Nats per token", log=True, chance_aside=True),
    Panel("output_drift", "Drift of the output", "Distance moved / norm", log=True, chance_aside=True),
)


def compute(subject: Subject) -> Findings:
    """Remove each part by itself, and then more and more blocks in the order that costs least."""
    findings = Findings()
    trial, held_out = _trials(subject, findings)
    intact = trial.states([set()])[0]
    parts = [site for site in trial.replay.sites if site.layer in subject.layers and site.layer]
    kinds = [kind for kind in SITES if any(site.kind == kind for site in parts)]
    for kind in subject.work.track(kinds, "ablation"):
        sites = [site for site in parts if site.kind == kind]
        costs = trial.costs(intact, trial.states([set(), *({site} for site in sites)])[1:])
        findings.rows += _cost_rows(subject, trial, sites, costs)
        for site, values in zip(sites, costs[trial.measure], strict=True):
            if np.isinf(values).all():
                findings.omissions.append(f"{kind} {site.layer}, without which the states overflow. Try float32.")
        findings.charts.append(replace(_chart(subject, trial, costs), site=kind))
    of_blocks = [row for row in findings.rows if (row["site"], row["measure"]) == (BLOCK, trial.measure)]
    pruning.add_pruning(subject, trial, held_out, intact, of_blocks, findings)
    return findings


def _trials(subject: Subject, findings: Findings) -> tuple[Trial, Trial]:
    """Prepare the model, with its head and its sublayers as far as it has them, and draw the two samples."""
    assert subject.replay is not None
    replay, head = subject.replay, None
    try:
        replay = replay.with_sublayers()
    except RepanaError as error:
        findings.omissions.append(f"attention and MLPs. {error.message}")
    if subject.modality.has_language_head:
        try:
            head, replay = replay.load_head(), replay.with_all_streams()
        except NoHead as reason:
            findings.omissions.append(f"the loss, so the drift of the output is given instead. {reason}")
    return Trial.pair(subject, replay, head)


def _cost_rows(subject: Subject, trial: Trial, sites: list[Site], costs: Costs) -> Iterator[Row]:
    """Yield a row for each removed part and measure."""
    for index, site in enumerate(sites):
        if np.isinf(costs[trial.measure][index]).all():
            continue
        loss = {"loss": costs["loss"][index].mean()} if "loss" in costs else {}
        for measure in (panel.measure for panel in _PANELS if panel.measure in costs):
            bounds = UNBOUNDED if measure == "loss_increase" else NON_NEGATIVE
            values = costs[measure][index]
            yield subject.mean_row(site.layer, measure, trial.rows, values, 0, bounds=bounds, site=site.kind, **loss)


def _chart(subject: Subject, trial: Trial, costs: Costs) -> Chart:
    """Return the chart of the cost of removing one kind of part."""
    return Chart(
        name="ablation",
        kind="removals",
        title="What it costs to remove one part",
        panels=tuple(panel for panel in _PANELS if panel.measure in costs),
        caption="A block is skipped by passing its input on. An attention or an MLP is removed by setting its output "
        f"to zero. The result is compared with the intact model's, {subject.modality.token} by "
        f"{subject.modality.token}. {bands(subject.modality)}",
        reading="The lowest points are the parts that the model needs least on this corpus. Costs do not add up: two "
        "parts can each be cheap because the other does the same job.",
        sample=trial.description,
    )


ABOUT = About(
    Question.BLOCKS,
    {
        "loss_increase": "We removed one part of the model at a time, and measured the paired increase in loss "
        "and the KL divergence.",
        "output_drift": "We removed one part of the model at a time, and measured how far the output states moved.",
        "pruning_.*": "We pruned blocks greedily and in the order of block influence [@men2024], and scored both "
        "orders on a separate sample.",
    },
    (
        Headline(
            "loss_increase",
            "blocks",
            "Skipping a block costs most for {highest}, and least for {lowest}",
            "loss added by skipping (nats)",
            25,
        ),
        Headline(
            "output_drift",
            "blocks",
            "Skipping a block moves the output most for {highest}, and least for {lowest}",
            "output drift from skipping",
            25,
        ),
    ),
)
STUDY = Study(
    name="ablation",
    compute=compute,
    version=1,
    order=97,
    needs={*TOKEN_LAYERS, Need.LIVE_MODEL},
    uses_head=True,
    options=(*TOKEN_OPTIONS, "ablation_tokens"),
    reads=updates.reads,
    check=require_a_block,
    cost=Cost.HIGH,
    about=ABOUT,
)
