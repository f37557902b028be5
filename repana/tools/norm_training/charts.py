"""The charts that only trained variants have."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from repana.results.charts import SCORE_AXES, Chart, Panel
from repana.studies.base import BANDS

_JACKKNIFE = re.compile(re.escape(BANDS).replace("sentences", r"\w+"))


def over_seeds(chart: Chart, seeds: int, pooled: bool) -> Chart:
    """The chart of one model, as it reads for a variant."""
    if seeds == 1:
        return chart
    if not pooled:
        return replace(chart, caption=f"{chart.caption} This is the first seed.")
    return replace(chart, caption=_JACKKNIFE.sub(f"Bands are 95% t intervals over {seeds} seeds.", chart.caption))


def of_scores(rows: Sequence[Mapping[str, Any]], unit: str) -> list[Chart]:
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
        title="How well each variant does its task",
        panels=tuple(panels),
        caption=f"The summary state at the output, on examples that were not trained on. {BANDS}",
        reading="Compare with the untrained model first. The table contrasts.csv has the paired difference of every "
        "two variants, which is often clearer than their bands suggest.",
    )
    against = Chart(
        name="score_against_uniformity",
        kind="against",
        title="Whether the more uniform variants do better",
        panels=(replace(panels[0], across="Uniformity of the summary states"),),
        caption=f"Each mark is a variant. {BANDS}",
        reading="Left is more uniform. A slope is no proof that uniformity causes the score.",
    )
    return [scores, against]


def of_speed(baseline: str, row: Mapping[str, Any]) -> Chart:
    return Chart(
        name="speed",
        kind="models",
        title="What each variant costs",
        panels=(
            Panel("extra_percent_per_step", "Cost of a training step", f"% more time than {baseline}"),
            Panel("seconds_per_step", "Training step", "Seconds"),
            Panel("extra_percent_per_forward", "Cost of a forward pass", f"% more time than {baseline}"),
        ),
        caption=f"Each variant takes turns with {baseline} on the same batches. Bands are 95% jackknife intervals over "
        "runs of steps. The table also has the added parameters.",
        reading=f"{baseline} is timed against itself, so its distance from 0 is noise. Seconds drift with the "
        "machine's load, which the percentages largely cancel. The cost of a norm shrinks as the model widens.",
        sample=f"On {row['device']}, with {row['threads']} CPU thread{'s' * (row['threads'] > 1)}.",
    )
