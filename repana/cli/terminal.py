"""Print the results of the commands. Text from users' files is escaped, so that it cannot control the terminal."""

import math
import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repana._utils.errors import option, printable

if TYPE_CHECKING:
    import pandas as pd

    from repana.results.run import Run
    from repana.store.reader import Store
    from repana.tools.export import Export
    from repana.tools.translate import Translations

_METRICS = {"bleu": "BLEU", "chrf": "chrF"}


def show_error(message: str) -> None:
    """Print an error as one line on standard error."""
    print(f"repana: {printable(message)}", file=sys.stderr)


def show_run(run: "Run", tables: Sequence[str] = ()) -> None:
    """Print a run's notes, warnings and main findings, and the rankings of the studies in `tables`."""
    from repana.report import kinds
    from repana.report.findings.summary import summarise

    for note in run.notes:
        show_item("note", note)
    for study, reason in run.skipped.items():
        show_item(study, f"Skipped. {reason}")
    for warning in run.warnings:
        show_item("warning", warning)
    plots = run.all_plots()
    for plot in (plot for study in tables for plot in plots.get(study, ())[:1]):
        if (table := kinds.tabulate(plot)) is not None:
            _show_table(plot.chart.title, table)
    for moved in run.moved.groupby("model").head(3 if len(run.record["models"]) == 2 else 1).itertuples():
        show_item("moved most", f"{moved.model}, by {moved.drift:.3g}: {textwrap.shorten(moved.text, 200)}")
    print(f"\nFindings for {printable(run.title)}:")
    for finding in summarise(run, plots):
        show_item(finding.topic.study, f"{finding.statement.claim} {finding.statement.evidence}")
    show_path("Report", run.report)


def _show_table(title: str, table: "pd.DataFrame") -> None:
    """Print a table of text under its title."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    shown = Table(
        *(Column(printable(name), overflow="fold") for name in table.columns),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
    )
    for row in table.itertuples(index=False):
        shown.add_row(*map(printable, row))
    print(f"\n{printable(title)}:")
    Console(width=_width(), markup=False, highlight=False, emoji=False).print(shown)


def show_store(store: "Store") -> None:
    """Print a store's notes, and the size, layers and sites of each stack."""
    from repana.modalities import modality_named

    for note in store.notes:
        show_item("note", note)
    modality = modality_named(store.domain)
    examples = modality.example.count(len(store.sentences))
    for stack in map(store.stack, store.stacks):
        layers = ", ".join(map(str, stack.layers)) or "none"
        layers += "".join(
            f"; {kind} in {len(stored)} blocks" for kind, stored in stack.sites.items() if kind != "block"
        )
        show_item(stack.name, f"{modality.token.count(len(stack.tokens))} of {examples}; layers {layers}.")
    for warning in store.warnings:
        show_item("warning", warning)
    show_path("Store", store.path)


def show_supertagger(folder: Path) -> None:
    """Print a supertagger's test accuracy next to its baseline."""
    from repana.tagging.supertagger import SUPERTAGGER

    scores = SUPERTAGGER.read(folder)["scores"]
    for name, tagger in (("accuracy", "the supertagger"), ("baseline", "each word's most frequent tag")):
        value, low, high = scores[name]
        show_item(
            name,
            f"{value:.1%} ({low:.1%} to {high:.1%}) for {tagger}, on {scores['words']:,} words of {scores['test']}.",
        )
    show_path("Supertagger", folder)


def show_training(path: Path) -> None:
    """Print a training run's notes, the size of its data and its final held-out loss."""
    from repana.training.folder import TrainingFolder

    if os.environ.get("RANK", "0") != "0":  # only the first of several processes prints
        return
    record, last = TrainingFolder(path).record(), TrainingFolder(path).losses().iloc[-1]
    for note in record["notes"]:
        show_item("note", note)
    for part, counts in record["data"].items():
        too_long = counts.get("too_long")
        left_out = f"; {too_long:,} more were longer than {option('max_length')}" if too_long else ""
        tokens = f"sentences of {counts['tokens']:,} tokens" if "tokens" in counts else "examples"
        show_item(part, f"{counts['sentences']:,} {tokens}{left_out}.")
    show_item(
        "loss",
        f"{last.held_out:.3f} ({last.low:.3f} to {last.high:.3f}) {record.get('unit', 'nats per token')} on held-out "
        f"data after {last.step:,.0f} steps (chance {last.chance:.2f}). The curve is in losses.png.",
    )
    show_path("Checkpoint", path)


def show_translations(translations: "Translations", out: str | None) -> None:
    """Print the scores. Without `out`, the translations go to standard output and the rest to standard error."""
    for text in () if out else translations.texts:
        print(printable(text) if sys.stdout.isatty() else text)
    with redirect_stdout(sys.stdout if out else sys.stderr):
        for note in translations.notes:
            show_item("note", note)
        for row in () if translations.scores is None else translations.scores.itertuples():
            show_item(
                _METRICS[row.measure],
                f"{_format_score(row)} on {row.n:,} sentences (chance {row.chance:.1f}). {row.signature}",
            )
        for (fewest, most), band in (
            () if translations.by_length is None else translations.by_length.groupby(["fewest_words", "most_words"])
        ):
            scores = ", ".join(f"{_METRICS[row.measure]} {_format_score(row)}" for row in band.itertuples())
            first = band.iloc[0]
            show_item(
                f"{fewest}-{most} words",
                f"{scores} on {first.n:,} sentences, {first.length_ratio:.2f} times as long as the references.",
            )
        if out:
            show_path("Translations", Path(out))


def _format_score(row: Any) -> str:
    """Format a score, with its interval if it has one."""
    return f"{row.value:.1f}" + (f" ({row.low:.1f} to {row.high:.1f})" if not math.isnan(row.low) else "")


def show_export(export: "Export") -> None:
    """Print the sizes of a packed model next to its sizes in bfloat16."""
    for name, packed, unpacked, part in (
        ("matrices", export.matrix_bytes, export.matrix_bytes_in_bfloat16, "the same matrices"),
        ("file", export.file_bytes, export.model_bytes_in_bfloat16, "the whole model"),
    ):
        show_item(
            name, f"{packed:,} bytes, against {unpacked:,} for {part} in bfloat16 (ratio {unpacked / packed:.2f})."
        )
    show_item("note", "The file also holds embeddings, head, biases, bounds and norms, in float32.")
    show_path("Checkpoint", export.path)


def show_path(name: str, path: Path) -> None:
    """Print where a command's output is."""
    print(f"\n{name}: {printable(str(path))}")


def show_item(name: str, text: str) -> None:
    """Print a name and its text in two columns, wrapped to the terminal's width."""
    lines = textwrap.wrap(printable(text), _width() - 15, break_long_words=False, break_on_hyphens=False)
    print(f"{printable(name):<14} " + f"\n{'':15}".join(lines))


def _width() -> int:
    """Return the number of columns to print in."""
    return max(60, min(120, shutil.get_terminal_size((120, 0)).columns))
