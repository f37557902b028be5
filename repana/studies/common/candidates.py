"""The sentence embeddings that compete for a label: each layer and pooling, averages of layers, and whitened states."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from repana._utils.errors import option
from repana.measures.whitening import whiten
from repana.options.averages import NO_AVERAGES
from repana.results.candidates import measure_name, plain_measure, pooling_name
from repana.results.charts import Panel
from repana.results.estimates import Estimate, ties_with_best
from repana.store.sites import FINAL, Layer
from repana.studies.base import Findings
from repana.studies.common import sentences
from repana.studies.rows import Row
from repana.studies.subject import Subject

CANDIDATE_OPTIONS = ("pool", "whiten", "average_layers")
"""The options that a study must declare to use `Candidates`."""
_EXAMPLES_PER_COMPONENT = 5  # with about one, whitening makes all examples equally far apart

Reader = Callable[[Layer, str], Sequence[Tensor]]
"""Given a layer and a pooling, returns the states of the examples, or those of each side of the pairs."""


@dataclass(frozen=True)
class Candidate:
    """One way to make an embedding: the mean of some layers' pooled states, which may then be whitened."""

    layers: tuple[Layer, ...]
    pooling: str
    whitened: bool = False

    def embed(self, subject: Subject, read: Reader) -> tuple[Sequence[Tensor], Callable[[Row], Row]]:
        """Return the embeddings of each side, and a function that labels a result row as this candidate's."""
        sides = read(self.layers[0], self.pooling)
        for count, layer in enumerate(self.layers[1:], start=2):
            sides = [side.lerp(other, 1 / count) for side, other in zip(sides, read(layer, self.pooling), strict=True)]
        average = "+".join(map(str, self.layers)) if len(self.layers) > 1 else ""
        columns: dict[str, Any] = {"pooling": pooling_name(self.pooling, self.whitened, average)}
        if average:
            columns["layers"] = average
        if self.whitened:
            states = torch.cat(list(sides))
            components = subject.options.whiten or max(1, len(states) // _EXAMPLES_PER_COMPONENT)
            states = whiten(states.to(subject.states.device), components, subject.states.precision).cpu()
            columns["components"] = states.shape[1]
            sides = (states if states.shape[1] else torch.zeros(len(states), 1)).chunk(len(sides))

        def labelled(row: Row) -> Row:
            return row | columns | {"measure": measure_name(row["measure"], self.whitened, bool(average))}

        return sides, labelled

    @property
    def top_layer(self) -> Layer:
        """The layer that its result rows are listed under."""
        return self.layers[-1]


@dataclass(frozen=True)
class Candidates:
    """All candidates of one subject. Only one pooling is averaged and whitened, which limits the cost."""

    all: list[Candidate]
    poolings: list[str]
    whitened_pooling: str | None

    @classmethod
    def of(cls, subject: Subject, findings: Findings) -> "Candidates":
        """List the candidates. An average whose layers were not chosen goes in `findings.omissions`."""
        poolings = sentences.poolings(subject)
        main = subject.options.pool if subject.options.pool in poolings else poolings[0]
        averages, whitens = list(_averages(subject, findings)), subject.options.whiten != 0
        found = [Candidate((layer,), pooling) for layer in subject.sites for pooling in poolings]
        found += [Candidate(layers, main) for layers in averages]
        if whitens:
            found += [Candidate(layers, main, True) for layers in [*((layer,) for layer in subject.sites), *averages]]
        return cls(found, poolings, main if whitens else None)

    def panels(self, measure: str, axis: str, group: str) -> tuple[Panel, ...]:
        """Return a panel for each pooling, and one for the whitened states."""
        panels = sentences.pooling_panels(measure, axis, group, self.poolings)
        if self.whitened_pooling is None:
            return panels
        title = f"{sentences.POOLING_NAMES[self.whitened_pooling]}, whitened"
        where = ("group", group, "pooling", pooling_name(self.whitened_pooling, True))
        return *panels, Panel(measure_name(measure, True), title, axis, group, where=where)

    @property
    def note(self) -> str:
        """A sentence for captions if some states are whitened, and otherwise nothing."""
        return " Whitening is fitted on all the measured states, without labels." if self.whitened_pooling else ""


def mark_ties(rows: list[Row]) -> list[Row]:
    """Add the columns `ties_best`, which compares only plain rows, and `ties_overall`, which compares all."""
    is_plain = [plain_measure(row["measure"]) == row["measure"] for row in rows]
    plain = iter(sentences.mark_ties([row for row, keep in zip(rows, is_plain, strict=True) if keep]))
    marked: list[Row] = [
        next(plain) if keep else row | {"ties_best": False} for row, keep in zip(rows, is_plain, strict=True)
    ]
    for measure in {plain_measure(row["measure"]) for row in rows}:
        rivals = [row for row in marked if plain_measure(row["measure"]) == measure]
        for row, tie in zip(rivals, ties_with_best([Estimate.from_row(row) for row in rivals]), strict=True):
            row["ties_overall"] = tie
    return marked


def _averages(subject: Subject, findings: Findings) -> Iterator[tuple[Layer, ...]]:
    """Yield the layers of each average. By default these are the lowest chosen block and the highest chosen layer."""
    if not subject.options.average_layers:
        first, last = next((layer for layer in subject.layers if layer > 0), None), subject.sites[-1]
        is_last_block = last == FINAL and first == subject.stack.num_layers - 1
        if first is not None and first != last and not is_last_block:
            yield first, last
    chosen = {str(layer): layer for layer in subject.sites}
    for average in (average for average in subject.options.average_layers if average != NO_AVERAGES):
        if missing := [name for name in average.split("+") if name not in chosen]:
            omission = (
                f"the average {average}, as layer {missing[0]} is not among those measured ({', '.join(chosen)}). "
                f"Change {option('average_layers')} or {option('layers')}."
            )
            if omission not in findings.omissions:  # it is the same for every label
                findings.omissions.append(omission)
        else:
            yield tuple(chosen[name] for name in average.split("+"))
