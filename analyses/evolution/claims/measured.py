"""Look up one seed's curves as points that claims can compare."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from analyses.claims import NotMeasured, Point, Verdict, mean
from analyses.evolution.tables import (
    CLUSTER_INFORMATION,
    DROPOUT,
    MEASURES,
    OTHER_SEED,
    STAGES,
    TASKS,
    WORD_CLASSES,
    Tables,
)
from repana.results.estimates import Estimate

KMEANS_TOLERANCE = 0.03
"""In nats. The intervals of mutual information do not cover variation between runs of k-means."""
PAPER_BLOCKS = 6


class NotTrained(NotMeasured):
    """Raised if this seed lacks a model that only some seeds have: one with token dropout, or a partly trained one."""


class Curve(dict[int, Point]):
    """The points of a curve, by layer, in a model with `blocks` blocks."""

    def __init__(self, name: str, blocks: int, points: dict[int, Point]) -> None:
        super().__init__(points)
        self.name, self.blocks = name, blocks

    def points(self, first: int = 0) -> list[Point]:
        """Return the points from layer `first` up."""
        return [point for layer, point in self.items() if layer >= first]

    def at(self, paper_layer: int) -> Point:
        """Return the point at the relative depth that a layer has in the paper's six-block models."""
        return self[min(self, key=lambda layer: abs(layer - paper_layer * self.blocks / PAPER_BLOCKS))]

    def between(self, first: int, last: int = PAPER_BLOCKS) -> list[Point]:
        """Return the point for each of the paper's layers from `first` to `last`."""
        return [self.at(layer) for layer in range(first, last + 1)]

    def mean(self, first: int = 1, last: int = PAPER_BLOCKS) -> Point:
        """Return the mean over all blocks in the depth that the paper's blocks `first` to `last` cover."""
        start, end = ((layer * self.blocks / PAPER_BLOCKS) for layer in (first - 1, last))
        layers = [layer for layer in self if start < layer <= math.ceil(end)] or [min(self)]
        return mean(f"{self.name} over layers {layers[0]} to {layers[-1]}:", [self[layer] for layer in layers])


class Measured:
    """One seed's results. An unknown name raises `KeyError`, and a known one without rows raises `NotMeasured`."""

    def __init__(self, tables: Tables, seed: int) -> None:
        self.bands, self._blocks = tables.bands, tables.blocks
        self._results = {name: table[table["seed"] == seed] for name, table in tables.results.items()}
        self._models = (*TASKS, *DROPOUT.values())
        self._groups = ("all", *self.bands, *WORD_CLASSES, *TASKS, *OTHER_SEED.values(), *STAGES)

    def __call__(self, table: str, model: str, measure: str, group: str = "all", minus: str = "") -> Curve:
        """Return a curve of one of the published tables. `minus` may name a level to subtract: chance or ceiling."""
        for name, known in ((measure, MEASURES[table]), (model, self._models), (group, self._groups)):
            if name not in known:
                raise KeyError(f"{name!r} is not one of {known}")
        name = f"{model} {measure}{minus and f' minus its {minus}'}{'' if group == 'all' else f' of {group}'}"
        if table not in self._results:
            raise NotMeasured(name)
        rows = self._results[table]
        if (model in DROPOUT.values() or table == "development") and model not in set(rows["model"]):
            raise NotTrained(model)
        rows = rows[(rows["model"] == model) & (rows["measure"] == measure) & (rows["group"] == group)]
        if rows.empty:
            raise NotMeasured(name)
        if "comparable" in rows and rows["comparable"].eq(False).any():
            raise NotMeasured(f"{name} in sentences of matched lengths")
        points = {
            row["layer"]: Point(
                f"{name} at layer {row['layer']}:",
                Estimate.from_row(row) - Estimate.exact(row[minus] if minus else 0),
                saturated=row.get("saturated") is True,
                tolerance=KMEANS_TOLERANCE if measure in CLUSTER_INFORMATION else 0,
            )
            for row in rows.sort_values("layer").to_dict("records")
        }
        return Curve(name, self._blocks[model.split()[0]], points)


@dataclass(frozen=True)
class Statement:
    """A claim about some models, with the test that one seed's results are put to."""

    text: str
    figure: str
    models: tuple[str, ...]
    test: Callable[[Measured], Verdict]
    about_rare_tokens: bool = False


def for_each(
    tasks: Iterable[str],
    text: str,
    figure: str,
    test: Callable[[str, Measured], Verdict],
    about_rare_tokens: bool = False,
) -> Iterator[Statement]:
    """Yield the same statement about each of several models."""
    for task in tasks:
        yield Statement(text, figure, (task,), partial(test, task), about_rare_tokens)
