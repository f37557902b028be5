"""Build result rows for diagnostics, which measure a live model without a store."""

import numpy as np

from repana.extraction.reruns.text_model import TextModel
from repana.measures import jackknife
from repana.store.sites import FINAL
from repana.studies.rows import UNBOUNDED, Row, RowBuilder

MIN_SAMPLES = 20


def mean_row(
    source: TextModel | str,
    measure: str,
    values: np.ndarray,
    sentences: np.ndarray,
    chance: float,
    group: str = "all",
    bounds: tuple[float, float] = UNBOUNDED,
) -> Row:
    """Return a result row with the mean of `values` and its jackknife interval.

    Args:
        source: The model that was measured, or the name of the corpus if there is no model.
        measure: The row's measure.
        values: One value per observation. With fewer than `MIN_SAMPLES`, the row has no interval.
        sentences: The sentence of each observation. The jackknife leaves out whole sentences.
        chance: The row's chance level.
        group: The row's group.
        bounds: The limits that the interval is clipped to.
    """
    groups = np.unique(sentences, return_inverse=True)[1] % jackknife.GROUPS
    enough = len(values) >= MIN_SAMPLES and groups.max() > 1
    replicates = jackknife.over_rows(np.mean, groups, values) if enough else np.array([values.mean()])
    if isinstance(source, str):
        builder = RowBuilder(source, "corpus", 0)
    else:
        stack = source.network.stacks[0]
        builder = RowBuilder(source.checkpoint.label, stack.name, stack.depth)
    return builder.from_interval(FINAL, measure, jackknife.estimate(replicates, bounds), chance, len(values), group)
