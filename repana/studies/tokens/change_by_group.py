"""The part of the `change` study that compares groups of tokens, each against a matched null.

The PWCCA distance within a group depends on how many token types the group has, even if a block treats all tokens
alike. The null reproduces that: one linear map, fitted on all tokens, plus the residual of some other token.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from repana.measures.chance.shuffles import donor_rows
from repana.measures.moments import Moments
from repana.measures.similarity import ROWS_PER_DIMENSION, ConstantStates, View
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings
from repana.studies.common import cca
from repana.studies.common.groups import Grouping
from repana.studies.rows import Row
from repana.studies.subject import Subject

CAPTION = "PWCCA distance between each layer and the analysed layer below it, weighted by the lower one."
_MAP_ROWS_PER_DIMENSION = 4  # the map is fitted on the leading principal components if there are fewer rows


@dataclass(frozen=True)
class SharedMap:
    """The least-squares map from a lower layer to an upper one, with the rows that it was fitted on."""

    weights: Tensor
    intercept: Tensor
    inflation: float
    """Residuals on the fitted rows are too small by this factor, as the fit used degrees of freedom."""
    x: Tensor
    y: Tensor

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, precision: float) -> "SharedMap":
        """Fit the map from (rows, a) states to (rows, b) states."""
        whitener, cross = View.of(Moments.of(x), precision).whitener, Moments.of(x, y)
        weights = whitener @ (whitener.T @ cross.covariance)
        intercept = cross.mean_y - cross.mean_x @ weights
        inflation = (len(x) / (len(x) - whitener.shape[1] - 1)) ** 0.5
        return cls(weights, intercept, inflation, x, y)

    def with_residuals(self, x: Tensor, donors: np.ndarray) -> Tensor:
        """Apply the map to (rows, a) states, and add to each the residual of one of the fitted rows."""
        # The map is linear, so one product serves both terms.
        inputs = x.double().sub_(self.x[donors].double(), alpha=self.inflation)
        mapped = torch.addmm((1 - self.inflation) * self.intercept, inputs, self.weights)
        return mapped.add_(self.y[donors].double(), alpha=self.inflation)


def group_samples(subject: Subject, grouping: Grouping) -> dict[str, np.ndarray]:
    """Draw equally many rows from each group."""
    return grouping.equal_samples(subject, subject.budget.cca_group_tokens, "change by group")


def add_groups(
    subject: Subject, groupings: list[Grouping], layers: list[int], all_rows: np.ndarray, findings: Findings
) -> None:
    """Add the rows and a chart for each grouping. The shared map is fitted on the first of `all_rows`."""
    if not groupings:
        return
    width, examples = subject.stack.width, subject.columns.example_of_row
    fitted = all_rows[: max(subject.budget.shared_map_tokens, ROWS_PER_DIMENSION * width)]
    map_inputs = None if len(fitted) >= _MAP_ROWS_PER_DIMENSION * width else len(fitted) // _MAP_ROWS_PER_DIMENSION
    samples = [(grouping, group_samples(subject, grouping), _components(subject, grouping)) for grouping in groupings]
    # The map predicts only as many principal components of the upper layer as the groups use.
    counts = [components or width for _, _, components in samples]
    map_outputs = None if min(counts) == width else max(counts)

    def measure_step(step: tuple[int, int]) -> Iterator[Row]:
        lower, upper = step
        with cca.skipping_if_constant(lower):
            shared = SharedMap.fit(
                cca.read_projected(subject, lower, fitted, map_inputs),
                cca.read_projected(subject, upper, fitted, map_outputs),
                subject.states.precision,
            )
        for grouping, groups, components in samples:
            for group, rows in groups.items():
                below = subject.states(lower, rows)
                donors = donor_rows(examples[rows], examples[fitted], subject.rng(f"residuals of {group}"))
                null = shared.with_residuals(cca.project(subject, lower, below, map_inputs), donors)
                x, y = (
                    cca.project(subject, lower, below, components),
                    cca.read_projected(subject, upper, rows, components),
                )
                columns = {"group": group, "other_layer": lower, **grouping.columns}
                yield from _distance_and_excess(subject, upper, rows, (x, y, null[:, :components]), columns)

    result_rows = subject.work.collect_rows(list(pairwise(layers)), "change by group", measure_step)
    for grouping, groups, components in samples:
        of_grouping = [row for row in result_rows if row["grouping"] == grouping.columns["grouping"]]
        if grouping_rows := [row for group in groups for row in of_grouping if row["group"] == group]:
            findings.rows += grouping_rows
            findings.charts.append(_chart(subject, grouping, grouping_rows[0]["n"], components))


def _components(subject: Subject, grouping: Grouping) -> int | None:
    """Return how many principal components the groups' samples support, or None for the full width."""
    return cca.components_for(grouping.common_size(subject.budget.cca_group_tokens), subject.stack.width)


def _distance_and_excess(
    subject: Subject, layer: int, rows: np.ndarray, states: tuple[Tensor, ...], columns: dict[str, object]
) -> Iterator[Row]:
    """Yield the rows of one group from its lower, upper and null states. Constant states give none."""
    try:
        below, above, null = (cca.Side.of(subject, rows, side.__getitem__) for side in states)
    except ConstantStates:
        return
    distances, chance = below.distances(above)[0], below.chance_distances(above, subject.sampler.pairing(rows))[0]
    observed = subject.row(layer, "pwcca_distance", distances, chance, len(rows), bounds=(0, 1))
    beyond_null = distances - below.distances(null)[0]
    excess = subject.row(layer, "pwcca_distance_excess", beyond_null, 0, len(rows), bounds=(-1, 1))
    yield observed | columns
    yield excess | columns


def _chart(subject: Subject, grouping: Grouping, size: int, components: int | None) -> Chart:
    """Return the chart of the published measure and of its excess over the null."""
    tokens = subject.modality.token.plural
    types = (
        " The distance itself, which Voita et al. (2019) report, mostly reflects how many token types a group has. The "
        "shared map fits the most frequent types best, so the direction of an effect can depend on the estimator."
    )
    return grouping.chart(
        subject,
        "change",
        [
            Panel("pwcca_distance", "Change", "PWCCA distance", log=True),
            Panel("pwcca_distance_excess", "Change beyond the null", "PWCCA distance minus the null's"),
        ],
        caption=f"{CAPTION} Its excess is the distance minus that of a null in which all {tokens} change alike: one "
        f"linear map, plus the residuals of other {tokens}.",
        reading="Read the excess. Above 0, the blocks change a group's states more than they change those of other "
        f"{tokens}.{types if subject.modality.has_token_types else ''} Groups can be compared with each other, but not "
        f"with the figure for all {tokens}.",
        sample=f"{size:,} {tokens} in each group{cca.components_note(components)}.{subject.states.scaling_note}",
    )
