"""Print the results of `advise`, `collocations`, `related` and `senses`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from repana._utils.errors import printable
from repana.cli.terminal import show_item, show_path
from repana.specs.depth_width_law import format_size

if TYPE_CHECKING:
    import pandas as pd

    from repana.tools.advise import Advice
    from repana.tools.diagnostics.diagnosis import Diagnosis

# For each measure: its short name, what its value means, and what its chance level is measured on.
_MEANINGS = {
    "shortcut_gap": ("gap", "nats of extra loss when the whole collocation is masked", "random spans"),
    "excess_gap": ("excess", "nats more than for random spans", ""),
    "same_example": ("together", "of the pairs share an example", "shuffled sentences"),
    "context_gain": ("gain", "nats per token lower loss after a related sentence than after a random one", ""),
    "sense_accuracy": ("accuracy", "of the words get their gold supersense", "a random allowed supersense"),
}


def show_advice(advice: "Advice", folder: Path) -> None:
    """Print the recommended shape and, for a checkpoint, its own shape and bottlenecks."""
    show_item("size", f"{format_size(advice.parameters)} parameters in the blocks, counted as 12 × depth × width².")
    show_item("best", f"{advice.depth} blocks of width {advice.width:,}.")
    if model := advice.model:
        show_item(
            "model",
            f"{model.label} has {model.depth} blocks of width {model.width:,}, with "
            f"{format_size(model.block_parameters)} parameters. Its depth is {model.depth_ratio:.2f} times the best: "
            f"{model.standing}.",
        )
        if model.rank_limit:
            ranks = {"limit": model.rank_limit, "rank": model.rank, "effective rank": model.effective_rank}
            ratios = (f"{name} {rank:,.0f} ({rank / model.width:.2f})" for name, rank in ranks.items() if rank)
            show_item(
                "embedding",
                f"{model.vocabulary:,} tokens; with the ratio to the width in brackets: {', '.join(ratios)}.",
            )
        show_item(
            "attention",
            f"{model.heads} heads, {model.attention_size:,} wide in total "
            f"({model.attention_size / model.width:.2f} times the width).",
        )
    for name, texts in (("note", advice.notes), ("warning", advice.warnings)):
        for text in texts:
            show_item(name, text)
    show_path("Plot", folder / "depth.png")


def show_diagnosis(diagnosis: "Diagnosis", listing: "pd.DataFrame | None", out: str | None) -> None:
    """Print the given part of a diagnosis's listing, then its notes and results."""
    if listing is not None and len(listing):
        escaped = listing.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
        print(escaped.to_string(index=False, na_rep="", float_format="{:.3f}".format), end="\n\n")
    for note in diagnosis.notes:
        show_item("note", note)
    for row in diagnosis.results.itertuples():
        name, meaning, control = _MEANINGS[row.measure]
        interval = f" ({row.low:.3g} to {row.high:.3g})" if not math.isnan(row.low) else ""
        chance = f"; {row.chance:.3g} for {control}" if control else ""
        show_item(name, f"{row.value:.3g}{interval} {meaning}{chance} ({row.group}, n = {row.n:,}).")
    if out:
        show_path("Tables", Path(out))
