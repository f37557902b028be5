"""What the commands print."""

import shutil
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from repana.report.run import Run
    from repana.states.store import Store


def complain(message: str) -> None:
    print(f"repana: {_printable(message)}", file=sys.stderr)


def show_run(run: "Run") -> None:
    from repana.report.drawing import describe

    for note in run.record["notes"]:
        _item("note", note)
    for study in run.studies:
        if plots := run.plots(study):
            _item(study, describe(plots[0], brief=True))
        elif study in run.skipped:
            _item(study, f"Skipped. {run.skipped[study]}")
    for warning in run.warnings:
        _item("warning", warning)
    show_path("Report", run.report)


def show_store(store: "Store") -> None:
    for note in store.notes:
        _item("note", note)
    for stack in map(store.stack, store.stacks):
        layers = ", ".join(map(str, stack.layers)) or "none"
        _item(stack.name, f"{len(stack.tokens):,} tokens of {len(store.sentences):,} sentences; layers {layers}.")
    show_path("Store", store.path)


def show_supertagger(folder: Path) -> None:
    from repana.tagging.supertagger import SUPERTAGGER

    scores = SUPERTAGGER.read(folder)["scores"]
    for name, what in (("accuracy", "the supertagger"), ("baseline", "each word's commonest tag")):
        value, low, high = scores[name]
        _item(
            name, f"{value:.1%} ({low:.1%} to {high:.1%}) for {what}, on {scores['words']:,} words of {scores['test']}."
        )
    show_path("Supertagger", folder)


def show_path(name: str, path: Path) -> None:
    print(f"\n{name}: {_printable(str(path))}")


def _item(name: str, text: str) -> None:
    width = max(60, min(120, shutil.get_terminal_size((120, 0)).columns))
    lines = textwrap.wrap(_printable(text), width - 13, break_long_words=False, break_on_hyphens=False)
    print(f"{name:<12} " + f"\n{'':13}".join(lines))


def _printable(text: str) -> str:
    """Users' text may hold line breaks and escape codes, and the terminal may not know all of Unicode."""
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)
