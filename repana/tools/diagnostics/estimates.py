"""Rows of a result table for what is measured without a store."""

import math
from typing import Any

import numpy as np

from repana.extraction.reruns.text_model import Reader
from repana.measures import jackknife
from repana.store.sites import FINAL

FEWEST = 20


def mean_row(
    source: Reader | str,
    measure: str,
    values: np.ndarray,
    sentences: np.ndarray,
    chance: float,
    group: str = "all",
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> dict[str, Any]:
    """Their mean, with a jackknife over groups of their sentences. `source` is a model, or a corpus's name."""
    groups = np.unique(sentences, return_inverse=True)[1] % jackknife.GROUPS
    enough = len(values) >= FEWEST and groups.max() > 1
    replicates = jackknife.over_folds(np.mean, groups, values) if enough else np.array([values.mean()])
    if isinstance(source, str):
        place = {"model": source, "stack": "corpus", "site": FINAL, "layer": 0}
    else:
        stack = source.network.stacks[0]
        place = {"model": source.checkpoint.label, "stack": stack.name, "site": FINAL, "layer": stack.depth}
    numbers = {**jackknife.estimate(replicates, bounds), "chance": float(chance), "n": len(values)}
    return place | {"measure": measure, "group": group} | numbers
