"""What the commands print."""

import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repana._utils.errors import printable

if TYPE_CHECKING:
    from repana.results.run import Run
    from repana.store.reader import Store
    from repana.tools.export import Export
    from repana.tools.translate import Translations

_METRICS = {"bleu": "BLEU", "chrf": "chrF"}


def complain(message: str) -> None:
    print(f"repana: {printable(message)}", file=sys.stderr)


def show_run(run: "Run", studies: Sequence[str] | None = None) -> None:
    from repana.report.figures.drawing import describe

    for note in run.notes:
        item("note", note)
    for study in (study for study in run.studies if studies is None or study in studies or study in run.skipped):
        if plots := run.plots(study):
            for plot in [plot for plot in plots if plot.chart.kind == "best_layer"] or plots[:1]:
                told = describe(plot, brief=True)
                for number, line in enumerate(told.split("; ") if plot.chart.kind == "models" else [told]):
                    item("" if number else study, line)
        elif study in run.skipped:
            item(study, f"Skipped. {run.skipped[study]}")
    for moved in run.moved.groupby("model").head(3 if len(run.record["models"]) == 2 else 1).itertuples():
        item("moved most", f"{moved.model}, by {moved.drift:.3g}: {textwrap.shorten(moved.text, 200)}")
    for warning in run.warnings:
        item("warning", warning)
    show_path("Report", run.report)


def show_store(store: "Store") -> None:
    for note in store.notes:
        item("note", note)
    noun = store.manifest["model"].get("domain", "text").replace("text", "sentences")
    for stack in map(store.stack, store.stacks):
        layers = ", ".join(map(str, stack.layers)) or "none"
        item(stack.name, f"{len(stack.tokens):,} tokens of {len(store.sentences):,} {noun}; layers {layers}.")
    show_path("Store", store.path)


def show_supertagger(folder: Path) -> None:
    from repana.tagging.supertagger import SUPERTAGGER

    scores = SUPERTAGGER.read(folder)["scores"]
    for name, what in (("accuracy", "the supertagger"), ("baseline", "each word's commonest tag")):
        value, low, high = scores[name]
        item(
            name, f"{value:.1%} ({low:.1%} to {high:.1%}) for {what}, on {scores['words']:,} words of {scores['test']}."
        )
    show_path("Supertagger", folder)


def show_training(path: Path) -> None:
    from repana.training.folder import TrainingFolder

    if os.environ.get("RANK", "0") != "0":  # one of several processes speaks
        return
    record, last = TrainingFolder(path).record(), TrainingFolder(path).losses().iloc[-1]
    for note in record["notes"]:
        item("note", note)
    for part, counts in record["data"].items():
        left_out = f"; {counts['too_long']:,} more were over --max-length" if counts.get("too_long") else ""
        tokens = f"sentences of {counts['tokens']:,} tokens" if "tokens" in counts else "examples"
        item(part, f"{counts['sentences']:,} {tokens}{left_out}.")
    item(
        "loss",
        f"{last.held_out:.3f} ({last.low:.3f} to {last.high:.3f}) held out, in {record.get('unit', 'nats a token')}, "
        f"after {last.step:,.0f} steps (a guess has {last.chance:.2f}). The curve is in losses.png.",
    )
    show_path("Checkpoint", path)


def show_translations(found: "Translations", out: str | None) -> None:
    """Standard output holds the translations alone, if it holds them."""
    for text in () if out else found.texts:
        print(printable(text) if sys.stdout.isatty() else text)
    with redirect_stdout(sys.stdout if out else sys.stderr):
        for note in found.notes:
            item("note", note)
        for row in () if found.scores is None else found.scores.itertuples():
            item(
                _METRICS[row.measure],
                f"{_score(row)} on {row.n:,} sentences (chance {row.chance:.1f}). {row.signature}",
            )
        for (fewest, most), band in (
            () if found.by_length is None else found.by_length.groupby(["fewest_words", "most_words"])
        ):
            scores = ", ".join(f"{_METRICS[row.measure]} {_score(row)}" for row in band.itertuples())
            first = band.iloc[0]
            item(
                f"{fewest}-{most} words",
                f"{scores} on {first.n:,} sentences, {first.length_ratio:.2f} times as long as the references.",
            )
        if out:
            show_path("Translations", Path(out))


def _score(row: Any) -> str:
    return f"{row.value:.1f}" + (f" ({row.low:.1f} to {row.high:.1f})" if row.low == row.low else "")


def show_export(made: "Export") -> None:
    for name, own, usual, what in (
        ("matrices", made.matrix_bytes, made.matrix_bytes_in_bfloat16, "the same"),
        ("file", made.file_bytes, made.model_bytes_in_bfloat16, "the whole model"),
    ):
        item(name, f"{own:,} bytes, against {usual:,} for {what} in bfloat16: a ratio of {usual / own:.2f}.")
    item("note", "The file also holds embeddings, head, biases, bounds and norms, in float32.")
    show_path("Checkpoint", made.path)


def show_path(name: str, path: Path) -> None:
    print(f"\n{name}: {printable(str(path))}")


def item(name: str, text: str) -> None:
    width = max(60, min(120, shutil.get_terminal_size((120, 0)).columns))
    lines = textwrap.wrap(printable(text), width - 13, break_long_words=False, break_on_hyphens=False)
    print(f"{printable(name):<12} " + f"\n{'':13}".join(lines))
