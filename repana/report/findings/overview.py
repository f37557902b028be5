"""The overview: one heatmap of a run's main measures by layer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from repana.report.findings.rules import layer_rows
from repana.report.findings.summary import Topic, is_main, topics
from repana.report.findings.trends import estimates_of
from repana.report.kinds.steps import first_middle_last
from repana.report.scenes.marks import PAGE_WIDTH, Axis, Cell, ColourScale, Look, Mark, Scene
from repana.report.scenes.series import place_tips, spaced_ticks
from repana.results.about import Question
from repana.results.charts import Plot
from repana.results.estimates import pairs_among
from repana.results.run import Run

OVERVIEW = "overview"
CAPTION = (
    "Each row is scaled from its lowest value to its highest, in each model separately unless it is marked *. "
    "It is grey if no two layers clearly differ."
)
_MIN_ROWS, _MAX_ROWS, _MODELS_PER_FRAME = 5, 14, 3
_SHADES = ColourScale("Within the row", 0, 1, ticks=((0, "lowest"), (1, "highest")))
_FLAT = Look("#9a9a9a", width=5, size=0)


def overview_table(run: Run, plots: Mapping[str, Sequence[Plot]]) -> pd.DataFrame:
    """Return the result rows of the overview, each with its `quantity`, `name` and `shade`. There may be none."""
    questions: list[str] = list(Question)
    tables: dict[tuple[str, str], tuple[int, pd.DataFrame]] = {}
    for topic in topics(run, plots):
        key, question = (topic.panel.measure, topic.panel.group), run.about(topic.study).question
        has_room = len(tables) < (_MAX_ROWS if is_main(topic) else _MIN_ROWS)
        if has_room and key not in tables and (curves := list(_curves(topic))):
            tables[key] = questions.index(question) if question in questions else len(questions), pd.concat(curves)
    in_order = [table for _, table in sorted(tables.values(), key=lambda entry: entry[0])]
    return pd.concat(in_order, ignore_index=True) if in_order else pd.DataFrame()


def _curves(topic: Topic) -> Iterator[pd.DataFrame]:
    """Yield the rows of each stack that has one row for each of several layers."""
    plot = first_middle_last(topic.plot) if topic.plot.steps else topic.plot
    quantity = topic.headline.quantity
    quantity = quantity.format(label=topic.panel.group) if topic.headline.rule == "best" else quantity
    curves = plot.curves(topic.panel)
    is_shared = topic.headline.rule == "models" and len(curves) > 1
    for series, rows in curves:
        if rows.duplicated(["site", "layer"]).any() or len(records := layer_rows(rows)) < 2:
            continue
        estimates, rows = sorted(estimates_of(records), key=lambda one: one.value), pd.DataFrame(records)
        pairs = ((high, low) for high in estimates[::-1] for low in estimates if high.value > low.value)
        differs = any(high.exceeds(low, pairs_among(len(estimates))) for high, low in pairs)
        values = np.log(rows["value"]) if topic.panel.log and (rows["value"] > 0).all() else rows["value"]
        shade = (values - values.min()) / (values.max() - values.min()) if differs else np.nan
        if is_shared:
            every = pd.concat([other["value"] for _, other in curves])
            shade = (rows["value"] - every.min()) / (every.max() - every.min())
        own = {
            "quantity": quantity[:1].upper() + quantity[1:] + (" *" if is_shared else ""),
            "name": plot.names[series],
            "study": topic.study,
        }
        columns = ["model", "stack", "site", "layer", "measure", "group", "value", "low", "high", "chance", "n"]
        yield rows[columns].assign(**own, shade=shade)


def overview_scene(table: pd.DataFrame, order: Sequence[str]) -> Scene:
    """Describe the overview. Up to three models stand side by side, in the given order, and more get further frames."""
    quantities, names = list(dict.fromkeys(table["quantity"])), [name for name in order if name in set(table["name"])]
    groups = [names[start : start + _MODELS_PER_FRAME] for start in range(0, len(names), _MODELS_PER_FRAME)]
    cells = [
        replace(_cell(table, quantities, group, len(order) > 1), frame=frame) for frame, group in enumerate(groups)
    ]
    frames = tuple(", ".join(group) for group in groups) if len(groups) > 1 else ()
    key = [(_FLAT, "no clear difference")] if table["shade"].isna().any() else []
    return Scene(cells, 0.75 + 0.2 * len(quantities), 1, PAGE_WIDTH, key=key, frames=frames)


def _cell(table: pd.DataFrame, quantities: list[str], names: list[str], with_names: bool) -> Cell:
    """Return the heatmap of a few models, with an empty column between them."""
    parts, titles, start, ticks = [], [], 0, dict[float, str]()
    short = _short_names(names, 36 // len(names) + 1)
    for name in names:
        rows = table[table["name"] == name]
        sites = list(zip(rows["site"], rows["layer"], strict=True))
        columns = sorted(set(sites))
        tips = [f"{name}, {layer}\n{what}" for layer, what in zip(place_tips(rows), rows["quantity"], strict=True)]
        x, y = [start + columns.index(site) for site in sites], rows["quantity"].map(quantities.index)
        parts.append(rows.assign(x=x, y=y, tip=tips))
        labelled = spaced_ticks([layer for site, layer in columns if site != "final"], 14 // len(names))
        is_crowded = len(names) > 1 and labelled and labelled[-1] > 0.85 * columns[-1][1] > 9
        labelled = labelled[:-1] if is_crowded else labelled  # it would touch the next model's first tick
        ticks |= {
            start + columns.index(("block", layer)) + 0.5: str(layer)
            for layer in labelled
            if ("block", layer) in columns
        }
        if columns[-1][0] == "final" and len(columns) * len(names) <= 16:
            ticks[start + len(columns) - 0.5] = "final"
        titles.append({"x": start + len(columns) / 2, "y": -0.5, "text": short[name]})
        start += len(columns) + 1
    squares = pd.concat(parts, ignore_index=True)
    marks = [Mark("heatmap", squares)]
    for _, flat in squares[squares["shade"].isna()].groupby(["name", "y"]):
        marks.append(Mark("line", flat.assign(x=flat["x"] + 0.5, y=flat["y"] + 0.5), _FLAT, role="extra"))
    marks += [Mark("text", pd.DataFrame(titles), Look("#000000", size=7))] if with_names else []
    x_axis = Axis("Layer", limits=(0, start - 1), ticks=ticks)
    y_ticks = {index + 0.5: _shortened(quantity, 42) for index, quantity in enumerate(quantities)}
    return Cell("", x_axis, Axis(limits=(len(quantities), -1 if with_names else 0), ticks=y_ticks), marks, [], _SHADES)


def _short_names(names: list[str], letters: int) -> dict[str, str]:
    """Shorten models' names, so that they still differ."""
    short = {name: _shortened(name, letters) for name in names}
    if len(set(short.values())) == len(names):
        return short
    differs = [len(set(column)) > 1 for column in zip(*names, strict=False)]
    start = max(0, [*differs, True].index(True) - letters // 2)
    return {name: f"…{name[start : start + letters - 2]}…" for name in names}


def _shortened(text: str, letters: int) -> str:
    """Cut a long text in its middle, since names often differ at their ends."""
    return text if len(text) <= letters else f"{text[: letters // 2]}…{text[-((letters - 1) // 2) :]}"
