"""The figures of the pretraining experiments."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from analyses.pretraining.presets import INITIAL, MASKED_EXPERIMENTS
from analyses.pretraining.tables import Tables
from repana.report.figures import depth, drawing
from repana.results.charts import Panel, Plot
from repana.specs import depth_width_law

KNOWN_MODELS = {
    "BERT-base, GPT-2": (12, 768),
    "BERT-large": (24, 1024),
    "GPT-2 XL": (48, 1600),
    "GPT-3 1.3B": (24, 2048),
    "GPT-3 6.7B": (32, 4096),
    "GPT-3 13B": (40, 5140),
    "LLaMA 65B": (80, 8192),
    "GPT-3 175B": (96, 12288),
    "Jurassic-1 178B": (76, 13824),
}
"""The depth and width of well-known models, from their papers."""
_NATS = "Nats per token"
_LM = tuple(Panel("loss", f"Loss on {name}", _NATS, name) for name in ("books", "wikitext-2"))
_MASKS = tuple(Panel("loss", f"Loss, masks of {kind}", _NATS, f"books, {kind}") for kind in ("tokens", "spans", "PMI"))
_SENSES = Panel("sense_accuracy", "Probe, ambiguous words", "Accuracy", "ambiguous")
_OUTCOMES = {
    "depth": _LM,
    "rank": _LM,
    "examples": (
        *(Panel("spearman", f"Cosine against {name}", "Spearman correlation", name) for name in ("stsb", "sick")),
        Panel("context_gain", "Gain from a neighbour", _NATS),
        _MASKS[0],
    ),
    "masking": (
        *_MASKS,
        Panel("excess_gap", "Shortcut gap", "Nats over random spans"),
        Panel("accuracy", "Part of speech", "Accuracy", "upos"),
        _SENSES,
    ),
    "senses": (
        Panel("sense_accuracy", "Probe on semcor", "Accuracy"),
        _SENSES,
        Panel("sense_accuracy", "Probe on streusle", "Accuracy", "test"),
        Panel("predicted_sense_accuracy", "Sense head, ambiguous", "Accuracy", "ambiguous"),
        Panel("same_supersense", "Embedding table", "Neighbours of one sense"),
        _MASKS[0],
    ),
}
_CHANGE_THE_STATES = ("depth", "rank", "senses")
"""The experiments that get a figure by layer. The arms of the others have nearly the same states."""
_BY_LAYER = (
    Panel("accuracy", "Probe for part of speech", "Accuracy", "upos", chance_aside=True),
    Panel("effective_rank", "Effective rank", "Dimensions", "tokens", chance_aside=True),
    Panel("cka", "Similarity to the first arm", "CKA with another seed", chance_aside=True),
)


def figures(tables: Tables) -> Iterator[tuple[str, Figure]]:
    """Yield each figure with its file name."""
    known = {name: (depth_width_law.count_block_parameters(*shape), shape[0]) for name, shape in KNOWN_MODELS.items()}
    yield "depth_law", depth.draw(known)
    shapes = tables.record["shapes"]
    labels = {label: f"{layers} × {width}" for label, (layers, width) in shapes.items()}
    for experiment, panels in _OUTCOMES.items():
        table = tables.of(experiment)
        # An untrained model's loss is at the chance level, and would compress the axis.
        outcomes = table[
            (table["model"] != INITIAL) | (table["measure"] != "loss") | (experiment in MASKED_EXPERIMENTS)
        ]
        yield experiment, _draw(outcomes, "models", labels, panels)
        if experiment in _CHANGE_THE_STATES:
            yield f"{experiment}_representations", _draw(table, "curves", labels, _BY_LAYER)


def _draw(table: pd.DataFrame, kind: str, labels: dict[str, str], panels: tuple[Panel, ...]) -> Figure:
    """Draw every model in `table` as a chart of the given kind. `labels` overrides some of their names."""
    blocks = table.groupby(["model", "stack"], sort=False)["layer"].max().to_dict()
    names = {series: labels.get(series[0], series[0]) for series in blocks}
    return drawing.draw(Plot.of_table(table, kind, panels, names, blocks))
