"""The charts that are specific to a comparison of trained variants."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from repana.modalities.base import Modality
from repana.results.about import About, Headline, Question
from repana.results.charts import SCORE_AXES, Chart, Panel
from repana.studies.phrases import bands

ABOUT = {
    "score": About(
        Question.MODELS,
        {".*": "We scored each variant on held-out examples, from its final summary state."},
        (
            Headline(
                "accuracy|spearman|auc",
                "models",
                "The task score is best for {highest}, and worst for {lowest}",
                "task score",
                4,
            ),
            Headline(
                "absolute_error",
                "models",
                "The error is lowest for {lowest}, and highest for {highest}",
                "mean absolute error",
                4,
            ),
        ),
    ),
    "speed": About(Question.MODELS, {".*": "We timed each variant in alternation with the baseline."}, ()),
}
"""The descriptions of the tables that no registered study writes."""


def caption_for_seeds(chart: Chart, seeds: int, pooled: bool, modality: Modality) -> Chart:
    """Adapt a single model's caption to a variant: averaged over seeds if `pooled`, or else the first seed."""
    if seeds == 1:
        return chart
    if not pooled:
        return replace(chart, caption=f"{chart.caption} This is the first seed.")
    return replace(
        chart, caption=chart.caption.replace(bands(modality), f"Bands are 95% t intervals over {seeds} seeds.")
    )


def score_charts(rows: Sequence[Mapping[str, Any]], unit: str, modality: Modality) -> list[Chart]:
    """Return the charts of the task score: by variant, and against uniformity. `unit` is that of the loss."""
    panels = [
        Panel(
            row["measure"],
            "Task score" if row["group"] == "all" else row["group"],
            SCORE_AXES[row["measure"]],
            row["group"],
        )
        for row in rows
        if row["measure"] in SCORE_AXES
    ]
    panels.append(Panel("loss", "Held-out loss", unit.capitalize()))
    scores = Chart(
        name="score",
        kind="models",
        title="Task score of each variant",
        panels=tuple(panels),
        caption=f"Measured on the final summary state of held-out examples. {bands(modality)}",
        reading="Compare with the untrained model and the trivial method first. The table contrasts.csv has the paired "
        "difference of every pair of variants, which is often more precise than their separate intervals suggest.",
    )
    against = Chart(
        name="score_against_uniformity",
        kind="against",
        title="Task score against uniformity",
        panels=(replace(panels[0], across="Uniformity of the summary states"),),
        caption=f"Each point is a variant. {bands(modality)}",
        reading="Left is more uniform. A trend does not show that uniformity causes the score.",
    )
    return [scores, against]


def speed_chart(baseline: str, row: Mapping[str, Any]) -> Chart:
    """Return the chart of each variant's time per step. `row` is any speed row, for its device and threads."""
    return Chart(
        name="speed",
        kind="models",
        title="Time cost of each variant",
        panels=(
            Panel("extra_percent_per_step", "Cost of a training step", f"% more time than {baseline}"),
            Panel("seconds_per_step", "Training step", "Seconds"),
            Panel("extra_percent_per_forward", "Cost of a forward pass", f"% more time than {baseline}"),
        ),
        caption=f"Each variant alternates with {baseline} on the same batches. Bands are 95% jackknife intervals over "
        "runs of consecutive steps. The table also gives the added parameters.",
        reading=f"{baseline} is timed against itself, so its distance from 0 is noise. Seconds drift with the "
        "machine's load, which the percentages largely cancel. The cost of a norm shrinks as the model widens.",
        sample=f"On {row['device']}, with {row['threads']} CPU {'thread' if row['threads'] == 1 else 'threads'}.",
    )
