"""Small result tables with replicates, for the tests of findings and figures."""

import numpy as np
import pandas as pd

from repana.measures import jackknife
from repana.results.charts import Panel, Plot
from repana.results.estimates import replicates_as_text


def table(means, rng, model="a", group="all", shared=None):
    """Each layer's scores on ten folds. The folds differ far more than the layers do."""
    shared = np.linspace(-1, 1, 10) if shared is None else shared
    rows = []
    for layer, mean in enumerate(means):
        replicates = jackknife.over_values(mean + shared + 0.01 * rng.normal(size=10))
        place = {"model": model, "stack": "s", "site": "block", "layer": layer, "measure": "m", "group": group}
        rows.append(
            place
            | jackknife.estimate(replicates)
            | {"chance": 0, "n": 10, "replicates": replicates_as_text(replicates)}
        )
    return pd.DataFrame(rows)


def plot(tables, kind="curves", **panel):
    rows = pd.concat(tables, ignore_index=True)
    return Plot.of_table(rows, kind, [Panel("m", "M", "Unit", **panel)], {(one, "s"): one for one in rows["model"]})
