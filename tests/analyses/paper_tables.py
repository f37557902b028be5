"""Result tables that show the findings of Voita et al. (2019), with values that were read roughly from their plots.

Where the paper has no such curve, a curve of the same shape stands in.
"""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from analyses.evolution.tables import (
    CHANGE,
    CONTENT_CLASSES,
    DROPOUT,
    EXCESS,
    FUNCTION_CLASSES,
    INFLUENCE,
    LM,
    MLM,
    MT,
    OTHER_SEED,
    SEEDS,
    TASKS,
    TRAINED,
    UNTRAINED,
    VERBS,
)
from repana.results.estimates import Estimate

BANDS = ["frequent", "middle", "rare"]
_CEILINGS = {"input_token": 5.3, "replacement_token": 6.9, "token_identity": 1}
_BY_TASK = {
    ("information", "input_token"): (
        "5.21 5.21 5.20 5.10 4.94 4.76 4.47",
        "5.30 5.29 5.22 5.04 4.81 4.47 3.97",
        "5.21 5.21 5.18 5.04 4.93 4.99 5.10",
    ),
    ("information", "next_token"): ("", "1.81 2.10 2.18 2.25 2.30 2.34 2.35", ""),
    ("information", "replacement_token"): ("", "", "6.9 6.9 6.8 5.4 2.3 1.4 0.9"),
    ("information", "original_token"): ("", "", ".72 .70 .96 1.34 2.05 2.36 2.38"),
    ("change", CHANGE): (".064 .064 .053 .049 .039", ".075 .067 .065 .079 .070", ".090 .077 .062 .066 .110"),
    ("neighbours", "token_identity"): (
        ".993 .992 .985 .971 .946 .916",
        ".991 .984 .965 .929 .861 .768",
        ".995 .993 .984 .972 .974 .975",
    ),
    ("neighbours", "position"): ("1.3 1.6 2.7 3.4 4.2 4.5", "2.6 4.3 5.4 6.3 7.2 7.7", "2.3 4.1 5.5 6.5 7.6 8.0"),
    ("neighbours", "left_token"): ("", ".37 .37 .35 .32 .28 .25", ".224 .242 .238 .234 .228 .228"),
    ("neighbours", "right_token"): ("", ".13 .13 .14 .15 .16 .16", ".24 .28 .27 .27 .26 .25"),
    ("neighbours_ccg", "ccg"): (".39 .48 .54 .54 .54 .54", "", ".46 .52 .54 .55 .54 .53"),
    ("neighbours_ccg", "ccg_left"): ("", ".49 .52 .53 .52 .50 .48", ""),
    ("neighbours_ccg", "ccg_right"): ("", ".53 .55 .57 .57 .58 .58", ""),
    ("sorting", "by_word"): ("1 1 .9 .9 .8 .8", "1 .9 .8 .6 .5 .4", "1 1 1 1 .9 .9"),
    ("sorting", "masked_by_word"): ("", "", ".1 .2 .3 .5 .6 .7"),
    ("sorting", "by_position"): (".9 .8 .7 .6 .6 .5", ".6 .4 .3 .2 .1 .1", ".7 .5 .3 .2 .1 .1"),
    ("sorting", "by_supertag"): (".1 .3 .6 .7 .7 .7", ".1 .1 .1 .1 .1 .1", ".2 .4 .5 .5 .4 .4"),
}
_DISTANCES = {
    (MT, MLM): ".42 .43 .44 .45 .47 .54",
    (MT, LM): ".45 .48 .50 .52 .56 .60",
    (LM, MLM): ".41 .44 .46 .49 .52 .60",
    (MT, MT): ".30 .30 .30 .31 .31 .31",
    (LM, LM): ".33 .34 .35 .35 .36 .37",
    (MLM, MLM): ".26 .28 .30 .32 .35 .37",
}
_CHANGE_BY_BAND = {
    MT: (".114 .135 .102 .090 .066", ".07 .07 .06 .06 .04", ".045 .033 .030 .032 .028"),
    LM: (".126 .117 .098 .102 .075", ".07 .07 .07 .07 .07", ".040 .039 .044 .059 .066"),
    MLM: (".146 .126 .102 .092 .059", ".09 .08 .07 .08 .09", ".059 .050 .049 .071 .117"),
}
_INFLUENCE_BY_BAND = {
    MT: (".3 1.3 .8 .6 .6 .4", "1 1 1 .7 .6 .4", "5.9 1.8 1.5 .9 .8 .5"),
    LM: ("6 2 1.3 1.1 1 .8", "8 4 3 2 2 2", "12 5.9 4.1 3.8 2.6 2.5"),
    MLM: ("2.5 1.8 1 .7 .3 .8", "5 4 2 1 1 1", "4.1 3.3 1.9 1.4 1.1 2.2"),
    DROPOUT[MT]: (".2 1.8 .5 .5 .6 .3", "1 1 1 .7 .6 .4", "1.1 1.3 1.2 1.5 .7 .7"),
    DROPOUT[LM]: ("5.7 2.3 1.4 1.6 1.3 1.5", "8 4 3 2 2 2", "8.1 5.3 4.2 2.8 3.8 1.9"),
}
_BY_CLASS = {
    FUNCTION_CLASSES: (".12 .12 .11 .10 .08", "1 1 1 1 1 1"),
    VERBS: (".07 .07 .07 .07 .07", "3 2 2 2 2 2"),
    CONTENT_CLASSES: (".05 .05 .05 .06 .06", "4 3 2 2 2 2"),
}


def curves():
    """Return the values of each curve, up to layer 6, by table, model, measure and group."""
    found = {}
    for (table, measure), by_task in _BY_TASK.items():
        for task, values in zip(TASKS, by_task, strict=True):
            found[table, task, measure, "all"] = found[table, task, measure.replace("_token", "_variance"), "all"] = (
                values
            )
    found["development", LM, "input_variance", UNTRAINED] = ".9 .9 .9 .8 .8 .8 .7"
    found["development", LM, "input_variance", TRAINED] = ".9 .8 .7 .6 .5 .4 .3"
    for (a, b), values in _DISTANCES.items():
        found["distance", a, CHANGE, OTHER_SEED[b]] = found["distance", a, CHANGE, b] = values
    for table, measures, by_band in (
        ("change", (CHANGE, EXCESS), _CHANGE_BY_BAND),
        ("influence", INFLUENCE, _INFLUENCE_BY_BAND),
    ):
        for model, bands in by_band.items():
            found |= {(table, model, one, band): v for one in measures for band, v in zip(BANDS, bands, strict=True)}
    for classes, (change, influence) in _BY_CLASS.items():
        found |= {("change_classes", task, EXCESS, name): change for task in TASKS for name in classes}
        found |= {
            ("influence_classes", task, one, name): influence for task in TASKS for name in classes for one in INFLUENCE
        }
    return {key: np.array(values.split(), float) for key, values in found.items() if values}


def tables_of(*by_seed, error=1e-4, saturated=False):
    """Return what the claims read of `Tables`, for one set of curves per seed. `error` is relative to the values."""
    rows, rng = [], np.random.default_rng(0)
    for seed, found in zip(SEEDS, by_seed, strict=False):
        for (table, model, measure, group), values in found.items():
            for layer, value in enumerate(values, start=7 - len(values)):
                estimate = Estimate.from_replicates(value * (1 + np.r_[0, error / 3 * rng.normal(size=10)]))
                names = {"table": table, "model": model, "measure": measure, "group": group, "layer": layer}
                ceiling = _CEILINGS.get(measure, np.nan)
                levels = {"chance": 0.0, "ceiling": ceiling, "saturated": saturated or 0.99 <= value / ceiling <= 1}
                rows.append({**names, **vars(estimate), **levels, "seed": seed})
    results = dict(list(pd.DataFrame(rows).groupby("table")))
    seeds, blocks = list(SEEDS[: len(by_seed)]), dict.fromkeys(TASKS, 6)
    return SimpleNamespace(results=results, bands=BANDS, blocks=blocks, seeds=seeds, record={})
