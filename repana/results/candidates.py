"""How result tables name the sentence embeddings that are derived from plain pooled states.

A derived row differs from a plain row in both `measure` and `pooling`, so that a filter on either selects plain rows
only. For example, `spearman` and `mean` become `averaged_whitened_spearman` and `mean, whitened, layers 1+final`.
"""

from dataclasses import replace

import pandas as pd

from repana.results.charts import ModelStack, Panel

_WHITENED, _AVERAGED = "whitened_", "averaged_"


def measure_name(measure: str, whitened: bool, averaged: bool = False) -> str:
    """Return the `measure` of an embedding's rows."""
    return f"{_AVERAGED if averaged else ''}{_WHITENED if whitened else ''}{measure}"


def pooling_name(pooling: str, whitened: bool, layers: str = "") -> str:
    """Return the `pooling` of an embedding's rows. `layers` names an average, as in "1+final"."""
    return f"{pooling}{', whitened' if whitened else ''}{f', layers {layers}' if layers else ''}"


def plain_measure(measure: str) -> str:
    """Return the measure that a derived row has in common with its plain rivals.

    >>> plain_measure("averaged_whitened_accuracy"), plain_measure("accuracy")
    ('accuracy', 'accuracy')
    """
    return measure.removeprefix(_AVERAGED).removeprefix(_WHITENED)


def averaged_rows(panel: Panel, table: pd.DataFrame, series: ModelStack) -> pd.DataFrame:
    """Return the rows for averages of the layers that a panel shows one by one."""
    where = dict(zip(panel.where[::2], panel.where[1::2], strict=True))
    if "pooling" not in where or "layers" not in table:
        return table[:0]
    pooling = str(where.pop("pooling"))
    others = tuple(part for item in where.items() for part in item)
    rows = replace(panel, measure=_AVERAGED + panel.measure, where=others).rows(table, series)
    return rows.loc[rows["pooling"] == [pooling_name(pooling, False, layers) for layers in rows["layers"]]]
