"""Which null each study is tried on.

A study that is not listed here is tried on unrelated states, so a new study joins the trial by itself.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from analyses.trials.nulls.worlds import (
    World,
    by_author,
    equal_layers,
    equal_trees,
    isotropic,
    linear_blocks,
    shifted,
    unrelated,
    without_context,
    word_order,
)
from repana.studies.rows import Row


@dataclass(frozen=True)
class Case:
    """One run of a study, and the claims that are false in it."""

    world: World = unrelated
    options: Mapping[str, Any] = field(default_factory=dict)
    rows: Callable[[Row], bool] = lambda row: True
    """Selects the rows whose true value is their chance level."""
    charts: str = ".*"
    """Matches the names of the charts whose sentences have nothing to find."""
    models: int = 1
    """How many models the study runs on. With two, the sentences that compare them are tried too."""
    in_series: bool = False


def no_rows(row: Row) -> bool:
    """Select no row, for states that do hold what the study measures."""
    return False


def _differences(**settings: Any) -> Case:
    """Return the case in which layers and models are equally good, so that only a claimed difference is false."""
    return Case(equal_layers, rows=no_rows, **settings)


def _is_not_self_comparison(row: Row) -> bool:
    """Leave out the rows in which a lens compares the last layer with itself."""
    return not row["measure"].endswith(("lens_kl_divergence", "lens_top1_agreement")) or row["layer"] < 3


def _is_compression(row: Row) -> bool:
    """Select one of the online code's two measures, since each follows from the other."""
    return row["measure"] == "compression"


_CODE, _CODE_CHARTS = {"description_length": True}, "description_length_.*"
_GENRE = {"group_by": "genre"}
_PAIRS = {"pair": "target", "label": "amount"}
_NO_CHARTS = "$^"

CASES: dict[str, list[Case]] = {
    "information": [Case(), _differences(models=2)],
    "change": [
        Case(),
        _differences(charts="change"),
        Case(linear_blocks, _GENRE, lambda row: row["measure"].endswith("excess"), "change_by_.*"),
    ],
    # Any removal moves the predictions, and any preference for some keys lowers the entropy.
    "ablation": [Case(rows=lambda row: row["measure"].endswith("loss_increase"))],
    "attention": [Case(rows=lambda row: row["measure"] != "entropy")],
    "outliers": [Case(isotropic), Case(shifted, rows=lambda row: row["measure"] == "rogue_share")],
    "neighbours": [Case(), _differences(models=2)],
    "geometry": [Case(isotropic, charts=_NO_CHARTS), _differences(options=_GENRE)],
    "contextuality": [Case(rows=lambda row: not row["measure"].startswith("intra")), Case(without_context)],
    "uniformity": [Case(isotropic, charts=_NO_CHARTS), _differences(models=2, charts="uniformity")],
    "dimensionality": [Case(isotropic, charts=_NO_CHARTS), _differences(models=2)],
    "spectrum": [Case(isotropic)],
    "dimensions": [Case(isotropic)],
    "influence": [Case(charts="influence"), _differences(options=_GENRE)],
    "probes": [
        Case(options={"label": "upos,balanced_tag,balanced,unbalanced,amount,topics"}),
        Case(by_author, {"label": "label_of_author,amount_of_author", "split_by": "author"}),
        _differences(options={"label": "upos,balanced"}, models=2),
        Case(options={"label": "upos,unbalanced", **_CODE}, rows=_is_compression, charts=_CODE_CHARTS),
        Case(by_author, {"label": "label_of_author", "split_by": "author", **_CODE}, _is_compression, _CODE_CHARTS),
        _differences(options={"label": "upos", **_CODE}, charts=_CODE_CHARTS),
    ],
    "syntax": [Case(word_order), Case(equal_trees, rows=no_rows)],
    "senses": [Case(), _differences()],
    "relatedness": [Case(options=_PAIRS)],
    # With both lenses, the sentence is about the divergence from the output, which does fall in the last layer.
    "predictions": [
        Case(rows=_is_not_self_comparison, charts=_NO_CHARTS),
        Case(isotropic, {"lenses": "logit"}, no_rows),
    ],
    "similarity": [Case(in_series=True), Case(models=2, charts="similarity_1_2")],
    "difference": [Case(equal_layers)],
    "contrasts": [Case(equal_layers)],
    "ranking": [_differences(models=2)],
    "layer_ranking": [_differences(models=2)],
    # Scatter plots have no intervals, and their sentences claim nothing.
    "projection": [],
    "classes": [],
}


def cases_of(study: str) -> list[Case]:
    """Return the cases of a study."""
    return CASES.get(study, [Case()])
