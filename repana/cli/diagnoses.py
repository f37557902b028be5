"""What the diagnoses of pretraining design print."""

from pathlib import Path
from typing import TYPE_CHECKING

from repana._utils.errors import printable
from repana.cli.terminal import item, show_path
from repana.specs.depth_width_law import format_size

if TYPE_CHECKING:
    import pandas as pd

    from repana.tools.advise import Advice
    from repana.tools.diagnostics.diagnosis import Diagnosis

_MEANINGS = {
    "shortcut_gap": ("gap", "nats more loss with the whole collocation masked", "random spans"),
    "excess_gap": ("excess", "nats over random spans", ""),
    "same_example": ("together", "of the pairs share an example", "shuffled sentences"),
    "context_gain": ("gain", "nats a token less loss after a neighbour than after a random sentence", ""),
    "sense_accuracy": ("accuracy", "of the words get their gold supersense", "a random allowed one"),
}


def show_advice(advice: "Advice", folder: Path) -> None:
    item("size", f"{format_size(advice.parameters)} parameters in the blocks, as the law counts them.")
    item("best", f"{advice.depth} blocks of width {advice.width:,}.")
    if model := advice.model:
        item(
            "model",
            f"{model.label} has {model.depth} of width {model.width:,}, with {format_size(model.block_parameters)} "
            f"parameters. That is {model.depth_ratio:.2f} times the best depth: {model.standing}.",
        )
        if model.rank_limit:
            ranks = {"limit": model.rank_limit, "rank": model.rank, "effective rank": model.effective_rank}
            told = (f"{name} {rank:,.0f} ({rank / model.width:.2f})" for name, rank in ranks.items() if rank)
            item("embedding", f"{model.vocabulary:,} tokens. With its ratio to the width: {', '.join(told)}.")
        item(
            "attention",
            f"{model.heads} heads, {model.attention_size:,} wide in all ({model.attention_size / model.width:.2f}).",
        )
    for name, texts in (("note", advice.notes), ("warning", advice.warnings)):
        for text in texts:
            item(name, text)
    show_path("Plot", folder / "depth.png")


def show(found: "Diagnosis", shown: "pd.DataFrame | None", out: str | None) -> None:
    if shown is not None and len(shown):
        safe = shown.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
        print(safe.to_string(index=False, na_rep="", float_format="{:.3f}".format), end="\n\n")
    for note in found.notes:
        item("note", note)
    for row in found.results.itertuples():
        name, meaning, control = _MEANINGS[row.measure]
        interval = f" ({row.low:.3g} to {row.high:.3g})" if row.low == row.low else ""
        chance = f"; {row.chance:.3g} for {control}" if control else ""
        item(name, f"{row.value:.3g}{interval} {meaning}{chance} ({row.group}, n = {row.n:,}).")
    if out:
        show_path("Tables", Path(out))
