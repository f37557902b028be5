"""The pruning part of the `ablation` study: a greedy order, and the order that block influence suggests."""

from collections.abc import Iterator

import numpy as np
from scipy import stats
from torch import Tensor

from repana._utils.errors import option
from repana.results.charts import GREEDY_ORDER, INFLUENCE_ORDER, Chart, Panel
from repana.results.numbers import estimate, number
from repana.store.sites import FINAL, Site
from repana.studies.base import Findings
from repana.studies.blocks import updates
from repana.studies.blocks.removal_cost import Trial
from repana.studies.common.listings import Listing, listing
from repana.studies.phrases import bands
from repana.studies.rows import NON_NEGATIVE, UNBOUNDED, Row
from repana.studies.subject import Subject

_MIN_STEPS = 8
"""A deep model is pruned to half its depth, and a shallow one by up to this many blocks."""
_MIN_BLOCKS_TO_CORRELATE = 3


def add_pruning(
    subject: Subject, trial: Trial, held_out: Trial, intact: Tensor, single: list[Row], findings: Findings
) -> None:
    """Choose pruning orders on one trial, and add what they cost on the other to the findings.

    Args:
        subject: The stack to prune.
        trial: The tokens on which the greedy order is chosen.
        held_out: The tokens on which both orders are scored.
        intact: The intact model's states in `trial`.
        single: The rows with the cost of removing each block alone.
        findings: Where the rows, the chart and the table go.
    """
    costs, depth = {row["layer"]: row["value"] for row in single}, subject.stack.num_layers - 1
    if not (steps := min(len(costs), depth - 1, max(_MIN_STEPS, depth // 2))):
        return
    orders = {GREEDY_ORDER: greedy_order(subject, trial, intact, costs, steps)}
    influence = updates.block_influences(subject)
    if influence.keys() >= costs.keys():
        orders[INFLUENCE_ORDER] = sorted(costs, key=influence.__getitem__)[:steps]
        findings.rows += _correlation_rows(subject, [influence[block] for block in costs], list(costs.values()))
    else:
        findings.omissions.append(
            f"the order by block influence, which needs each block's input in {option('layers')}."
        )
    if not (rows := list(_order_rows(subject, held_out, orders))):
        return
    findings.rows += rows
    findings.charts.append(_chart(subject, held_out))
    findings.examples = {"listings": [_listing(held_out, rows)]}


def greedy_order(subject: Subject, trial: Trial, intact: Tensor, costs: dict[int, float], steps: int) -> list[int]:
    """Remove, again and again, the block after whose removal the model does best.

    Each step tries the few blocks that cost least when they were last tried. `costs` has each block's cost alone.
    """
    costs, order = dict(costs), [min(costs, key=costs.__getitem__)]
    total = costs.pop(order[0])
    for _ in subject.work.track(range(1, steps), "pruning"):
        candidates = sorted(costs, key=costs.__getitem__)[: subject.budget.pruning_candidates]
        removed = set(map(Site, order))
        states = trial.states([removed | {Site(block)} for block in sorted(candidates, reverse=True)])
        totals = trial.costs(intact, states)[trial.measure].mean(1)
        costs.update(zip(sorted(candidates, reverse=True), totals - total, strict=True))
        order.append(min(candidates, key=costs.__getitem__))
        if np.isinf(total := total + costs.pop(order[-1])):
            break
    return order


def _order_rows(subject: Subject, trial: Trial, orders: dict[str, list[int]]) -> Iterator[Row]:
    """Yield the cost after each removal of each order. `index` counts the removed blocks, and `layer` is the last."""
    steps = {
        (name, count): frozenset(map(Site, order[:count]))
        for name, order in orders.items()
        for count in range(1, len(order) + 1)
    }
    removals = list(dict.fromkeys(steps.values()))
    states = trial.states([set(), *removals])
    costs, bounds = trial.costs(states[0], states[1:]), UNBOUNDED if trial.head else NON_NEGATIVE
    for (name, count), removal in steps.items():
        own = {measure: values[removals.index(removal)] for measure, values in costs.items()}
        if np.isinf(own[trial.measure]).all():
            continue
        columns: Row = {"index": count, "removed": " ".join(map(str, sorted(orders[name][:count])))}
        columns |= {"loss": own["loss"].mean()} if trial.head else {}
        block, measure = orders[name][count - 1], f"pruning_{trial.measure}"
        yield subject.mean_row(block, measure, trial.rows, own[trial.measure], 0, name, bounds, **columns)


def _correlation_rows(subject: Subject, influences: list[float], costs: list[float]) -> Iterator[Row]:
    """Yield the rank correlation of block influence with the measured cost, with a permutation test over blocks."""
    if len(costs) >= _MIN_BLOCKS_TO_CORRELATE and np.ptp(influences) and np.ptp(costs):
        method = stats.PermutationMethod(rng=subject.rng("pruning correlation"))
        result = stats.pearsonr(stats.rankdata(influences), stats.rankdata(costs), method=method)
        correlation = [result.statistic]
        yield subject.row(FINAL, "updates_spearman", correlation, 0, len(costs), bounds=(-1, 1), p_value=result.pvalue)


def _chart(subject: Subject, trial: Trial) -> Chart:
    """Return the chart of the cost against the number of removed blocks."""
    title, axis = ("Increase in loss", "Nats per token") if trial.head else ("Drift", "Distance moved / norm")
    measure = f"pruning_{trial.measure}"
    return Chart(
        name="ablation_pruning",
        kind="pruning",
        title="Which blocks to prune",
        panels=(Panel(measure, title, axis, where=("measure", measure)),),
        caption="The greedy order removes, at each step, the block that adds least to the cost. The other order takes "
        "the blocks with the lowest block influence (see the updates study) first. Numbers name the block that is "
        f"removed. Both are scored on {subject.modality.example.plural} that the greedy choice did not see. "
        + bands(subject.modality),
        reading="Go along the greedy line as far as the cost is acceptable. Where the other line lies above it, the "
        "cheap score would have misled. There is no retraining, which usually recovers part of the cost.",
        sample=trial.description,
    )


def _listing(trial: Trial, rows: list[Row]) -> Listing:
    """Return the table of both orders, with a line for each number of removed blocks."""
    names, cost = list(dict.fromkeys(row["group"] for row in rows)), "increase in loss" if trial.head else "drift"
    cells = {(row["index"], row["group"]): [str(row["layer"]), estimate(row)] for row in rows}
    lines = [
        [str(count), *(cell for name in names for cell in cells.get((count, name), ["", "overflow"]))]
        for count in sorted({row["index"] for row in rows})
    ]
    columns = [f"{name.capitalize()}: {column}" for name in names for column in ("next block", cost)]
    intact = f" The intact model's loss is {number(rows[0]['loss'] - rows[0]['value'])}." if trial.head else ""
    caption = f"Blocks count from 1. Each cost is the total so far, with its interval.{intact}"
    return listing("The pruning order", caption, ["Blocks removed", *columns], lines)
