"""The figures, drawn by repana's own charts."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analyses.sepnorm.tables import BN, LN, NORMS, PICTURED, UNTRAINED, Tables
from repana.report.figures import drawing
from repana.results.charts import SCORE_AXES, Chart, Panel, Plot

_CLS, _TOKENS = "sentences", "tokens"


def figures(tables: Tables) -> Iterator[tuple[str, Figure]]:
    results, names = tables.results, tables.comparisons()
    both = pd.concat([results["uniformity"], results["score"]])

    def uniformity(name: str, title: str, group: str = _CLS, measure: str = "uniformity") -> Panel:
        return _panel(name, measure, title, "Uniformity", group)

    def score(name: str, title: str, **more: str) -> Panel:
        return _panel(name, tables.score(name), title, SCORE_AXES[tables.score(name)], **more)

    for name in names:
        panels = (
            uniformity(name, f"{name}: [CLS]"),
            uniformity(name, "[CLS], centred", measure="centred_uniformity"),
            uniformity(name, "Tokens", _TOKENS),
            score(name, "Task score"),
        )
        yield f"variants_{name}", _draw(both, "models", (*NORMS, UNTRAINED), panels)
    against = (score(name, name, across="Uniformity of [CLS]") for name in names)
    yield "score_against_uniformity", _draw(results["score"], "against", NORMS, against)

    firsts = [own[0] for domain in ("images", "molecules", "text") if (own := tables.comparisons(domain))]
    spectra = (
        _panel(name, "singular_value", f"{name}: {kind}", "Singular value", group, log=True, across="Rank of the value")
        for group, kind in ((_CLS, "[CLS]"), (_TOKENS, "tokens"))
        for name in firsts
    )
    yield "spectra", _draw(results["spectrum"], "overlay", PICTURED, spectra)
    for name in firsts:
        ridges = (
            _panel(name, "mean", f"{name}: {kind}", "Value", group)
            for group, kind in ((_CLS, "[CLS]"), (_TOKENS, "tokens"))
        )
        yield f"dimensions_{name}", _draw(results["dimensions"], "ridges", PICTURED, ridges)
        colour = {"images": "class", "molecules": "property", "text": "length in characters"}[
            tables.record["comparisons"][name]["domain"]
        ]
        points = [_panel(name, "tsne", "", colour, colour="by_class")]
        yield f"projection_{name}", _draw(results["classes"], "points", (UNTRAINED, *PICTURED), points)

    costs = (_panel(name, "extra_percent_per_step", name, "% more time a step than LN") for name in firsts)
    yield "speed", _draw(results["speed"], "models", NORMS, costs)
    for name in names:
        if controls := [label for label in tables.variants(name) if label.endswith("@last")]:
            shown = (LN, BN, *(one for label in controls for one in (label.removesuffix("@last"), label)))
            yield (
                f"control_{name}",
                _draw(both, "models", shown, (uniformity(name, f"{name}: [CLS]"), score(name, "Task score"))),
            )
        if len(sweep := _sweep(tables, name, both)):
            across = "Weight λ of the uniformity loss"
            sweeps = (
                _panel(name, "uniformity", f"{name}: [CLS]", "Uniformity", _CLS, across=across),
                _panel(
                    name,
                    tables.score(name),
                    "Task score",
                    SCORE_AXES[tables.score(name)],
                    across=across,
                    chance_aside=True,
                ),
            )
            yield f"loss_weight_{name}", _draw(sweep, "overlay", sweep["model"].unique(), sweeps)


def _sweep(tables: Tables, comparison: str, table: pd.DataFrame) -> pd.DataFrame:
    """A line for each norm and target of the loss, which starts from the plain norm at weight 0."""
    points: dict[tuple[str, float], str] = {}
    for label, keys in tables.variants(comparison).items():
        if weight := keys.get("uniformity"):
            norm = label.partition(",")[0]
            line = norm + f", loss on {keys['uniformity_on']}" * (keys["uniformity_on"] != "cls")
            points |= {(line, 0.0): norm, (line, float(weight)): label}
    parts = [
        table[table["model"] == label].assign(model=line, index=weight) for (line, weight), label in points.items()
    ]
    return pd.concat([table[:0], *parts], ignore_index=True)


def _panel(comparison: str, measure: str, title: str, axis: str, group: str = "all", **more: Any) -> Panel:
    return Panel(measure, title, axis, where=("comparison", comparison, "group", group), **more)


def _draw(table: pd.DataFrame, kind: str, labels: Iterable[str], panels: Iterable[Panel]) -> Figure:
    """A norm has the same colour in every figure."""
    chart, shown = Chart("", kind, "", tuple(panels), "", ""), [(label, "encoder") for label in labels]
    names = {
        series: series[0] for series in (*((label, "encoder") for label in (*PICTURED, *NORMS, UNTRAINED)), *shown)
    }
    samples = {series: "" for series in shown if any(len(panel.rows(table, series)) for panel in chart.panels)}
    return drawing.draw(Plot(chart, table, names, dict.fromkeys(names, 1), "", samples))
