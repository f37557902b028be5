"""The figures of the SepNorm experiment."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analyses.sepnorm.tables import BN, CALIBRATED, LN, NORMS, PICTURED, UNTRAINED, Tables
from repana.report.figures import drawing
from repana.results.charts import SCORE_AXES, Chart, Panel, Plot

_CLS, _TOKENS = "sentences", "tokens"


def figures(tables: Tables) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with its file name."""
    results, names = tables.results, tables.comparisons()
    both = pd.concat([results["uniformity"], results["score"]])

    def uniformity(name: str, title: str, group: str = _CLS, measure: str = "uniformity") -> Panel:
        return _panel(name, measure, title, "Uniformity", group)

    def score(name: str, title: str, **fields: str) -> Panel:
        return _panel(name, tables.score(name), title, SCORE_AXES[tables.score(name)], **fields)

    for name in names:
        panels = (
            uniformity(name, f"{name}: [CLS]"),
            uniformity(name, "[CLS], centred", measure="centred_uniformity"),
            uniformity(name, "Tokens", _TOKENS),
            score(name, "Task score"),
        )
        yield f"variants_{name}", _draw(both, "models", (*NORMS, CALIBRATED, UNTRAINED), panels)
    against = (score(name, name, across="Uniformity of [CLS]") for name in names)
    yield "score_against_uniformity", _draw(results["score"], "against", (*NORMS, CALIBRATED), against)

    first_of_each_domain = [
        in_domain[0] for domain in ("images", "molecules", "text") if (in_domain := tables.comparisons(domain))
    ]
    spectra = (
        _panel(name, "singular_value", f"{name}: {kind}", "Singular value", group, log=True, across="Rank of the value")
        for group, kind in ((_CLS, "[CLS]"), (_TOKENS, "tokens"))
        for name in first_of_each_domain
    )
    yield "spectra", _draw(results["spectrum"], "overlay", PICTURED, spectra)
    for name in (*tables.comparisons("images")[:1], *tables.comparisons("molecules")[:1]):
        ridges = (
            _panel(name, "mean", f"{name}: {kind}", "Value", group)
            for group, kind in ((_CLS, "[CLS]"), (_TOKENS, "tokens"))
        )
        yield f"dimensions_{name}", _draw(results["dimensions"], "ridges", PICTURED, ridges)
    for name in tables.comparisons("images")[:1]:  # only images have classes to colour by
        points = [_panel(name, "tsne", "", "class", colour="by_class")]
        yield f"projection_{name}", _draw(results["classes"], "points", (UNTRAINED, *PICTURED), points)

    costs = (
        _panel(name, "extra_percent_per_step", name, "% more time per step than LN") for name in first_of_each_domain
    )
    yield "speed", _draw(results["speed"], "models", NORMS, costs)
    for name in names:
        if controls := [label for label in tables.variants(name) if label.endswith("@last")]:
            shown = (LN, BN, *(name_shown for label in controls for name_shown in (label.removesuffix("@last"), label)))
            yield (
                f"control_{name}",
                _draw(both, "models", shown, (uniformity(name, f"{name}: [CLS]"), score(name, "Task score"))),
            )
        if len(sweep := _weight_sweep(tables, name, both)):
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


def _weight_sweep(tables: Tables, comparison: str, table: pd.DataFrame) -> pd.DataFrame:
    """Return rows for one line per norm and loss target, against the weight. Weight 0 is the plain norm."""
    points: dict[tuple[str, float], str] = {}
    for label, keys in tables.variants(comparison).items():
        if weight := keys.get("uniformity"):
            norm = label.partition(",")[0]
            line = norm if keys["uniformity_on"] == "cls" else f"{norm}, loss on {keys['uniformity_on']}"
            points |= {(line, 0.0): norm, (line, float(weight)): label}
    parts = [
        table[table["model"] == label].assign(model=line, index=weight) for (line, weight), label in points.items()
    ]
    return pd.concat([table[:0], *parts], ignore_index=True)


def _panel(comparison: str, measure: str, title: str, axis: str, group: str = "all", **fields: Any) -> Panel:
    """Return a panel that shows one measure and group of one comparison."""
    return Panel(measure, title, axis, where=("comparison", comparison, "group", group), **fields)


def _draw(table: pd.DataFrame, kind: str, labels: Iterable[str], panels: Iterable[Panel]) -> Figure:
    """Draw the variants `labels` as a chart of the given kind. Each norm has the same colour in every figure."""
    chart, shown = Chart("", kind, "", tuple(panels), "", ""), [(label, "encoder") for label in labels]
    names = {
        series: series[0] for series in (*((label, "encoder") for label in (*PICTURED, *NORMS, UNTRAINED)), *shown)
    }
    samples = {series: "" for series in shown if any(len(panel.rows(table, series)) for panel in chart.panels)}
    return drawing.draw(Plot(chart, table, names, dict.fromkeys(names, 1), "", samples))
