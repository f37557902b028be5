"""Builds the rows of result tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repana.measures import jackknife
from repana.store.sites import BLOCK, FINAL, Layer

Row = dict[str, Any]
Replicates = Sequence[float] | np.ndarray
"""A statistic on all data, followed by the same statistic with each jackknife group left out."""
NON_NEGATIVE = (0, math.inf)
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class RowBuilder:
    """Builds the result rows of one stack of one model.

    >>> row = RowBuilder("gpt2", "decoder", 12).row("final", "loss", [3.5], chance=10.8, n=100)
    >>> row["site"], row["layer"], row["value"]
    ('final', 12, 3.5)
    """

    model: str
    stack: str
    blocks: int
    """The number of blocks, which is the `layer` of rows about the stack's output."""
    site: str = BLOCK
    """The kind of site that the rows are about."""

    def row(
        self,
        layer: Layer,
        measure: str,
        replicates: Replicates,
        chance: float,
        n: int,
        group: str = "all",
        bounds: tuple[float, float] = NON_NEGATIVE,
        **columns: Any,
    ) -> Row:
        """Return a row whose value and interval come from jackknife replicates and are clipped to `bounds`.

        A single value gives no interval. The row keeps its replicates, so that paired differences can be taken.
        """
        row = self.from_interval(layer, measure, jackknife.estimate(replicates, bounds), chance, n, group, **columns)
        return row | {"replicates": np.asarray(replicates, dtype=float)} if len(replicates) > 1 else row

    def from_interval(
        self,
        layer: Layer,
        measure: str,
        estimate: Mapping[str, Any],
        chance: float,
        n: int,
        group: str = "all",
        **columns: Any,
    ) -> Row:
        """Return a row for an estimate that already has the keys `value`, `low` and `high`."""
        return {
            "model": self.model,
            "stack": self.stack,
            "site": FINAL if layer == FINAL else self.site,
            "layer": self.blocks if layer == FINAL else layer,
            "measure": measure,
            "group": group,
            **estimate,
            "chance": float(chance),
            "n": int(n),
            **columns,
        }


def layer_of(row: Row) -> Layer:
    """Return the layer that a row is about, as `RowBuilder.row` takes it."""
    return FINAL if row["site"] == FINAL else row["layer"]


def with_replicates(row: Row, replicates: Replicates, bounds: tuple[float, float] = UNBOUNDED, **columns: Any) -> Row:
    """Return a copy of a row whose value and interval come from other replicates, such as those of several seeds."""
    return row | jackknife.estimate(replicates, bounds) | {"replicates": replicates} | columns
