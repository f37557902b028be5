"""Redraw the committed figures from their tables, or recompute the tables first.

Usage: python -m analyses [RECIPE] [--recompute]
"""

import argparse
import tomllib
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from analyses import bmt, evolution, pretrained, pretraining, sepnorm, validation
from analyses.request import Request
from data_prep.prepare import language_pair
from repana._utils.errors import RepanaError, ending_in_one_line, option, require_at_least
from repana.training.keys import KEYS

RECIPES = {
    "pretrained": pretrained,
    "evolution": evolution,
    "sepnorm": sepnorm,
    "bmt": bmt,
    "pretraining": pretraining,
    "validation": validation,
}
_RECIPES_ACCEPTING = {
    "files": ("evolution", "bmt"),
    "set": ("evolution", "sepnorm", "bmt", "pretraining"),
    "comparisons": ("sepnorm",),
    "workers": ("evolution", "pretrained", "sepnorm", "bmt", "pretraining"),
}
ROOT = Path(__file__).parent.parent


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line."""
    parser = _parser()
    options = parser.parse_args(arguments)
    for flag, recipes in _RECIPES_ACCEPTING.items():
        if getattr(options, flag) and options.recipe not in recipes:
            parser.error(f"--{flag} does not apply to every recipe. Name {' or '.join(recipes)}.")
    with ending_in_one_line("analyses"), _folder_hints():
        require_at_least(1, workers=1 if options.workers is None else options.workers)
        folders = {}
        for name in [options.recipe] if options.recipe else RECIPES:
            files, languages = [(source, target) for source, target in options.files], language_pair(options.languages)
            changes = dict(map(_parse_assignment, options.set))
            comparisons = options.comparisons.replace(",", " ").split()
            workers = options.workers or 1
            request = Request(name, options.preset, options.runs, files, languages, changes, comparisons, workers)
            is_committed = options.preset == "small" and request.is_plain
            default_root = ROOT / "figures" if is_committed else options.runs / f"figures-{options.preset}"
            folders[name] = (options.figures or default_root) / name
            if not (options.recipe or options.recompute or folders[name].exists()):
                print(f"{name}: has no tables in {folders.pop(name)}. --recompute makes them.")
            if options.recompute:
                RECIPES[name].compute(request, folders[name])
                print(f"States and reports: {request.work}")
        if folders:
            _redraw(folders)


@contextmanager
def _folder_hints() -> Iterator[None]:
    """Replace the hint of an error about an occupied output folder, because this program has no `--out`."""
    try:
        yield
    except RepanaError as error:
        if not error.hint.startswith(f"Choose another {option('out')}"):
            raise
        raise RepanaError(error.message, hint="Choose another --runs or --figures, or delete it.") from None


def _redraw(folders: dict[str, Path]) -> None:
    """Redraw each recipe's figures and claims in parallel: the first in this process, and the others in their own."""
    first, *others = folders
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = [pool.submit(RECIPES[name].redraw, folders[name]) for name in others]
        RECIPES[first].redraw(folders[first])
        for job in jobs:
            job.result()
    print("Figures and claims:", *folders.values(), sep="\n  ")


def _parser() -> argparse.ArgumentParser:
    """Build the argument parser."""
    parser = argparse.ArgumentParser(prog="python -m analyses", description="Regenerate the figures under figures/.")
    add = parser.add_argument
    add("recipe", nargs="?", choices=RECIPES, help="by default, all of them")
    add("--recompute", action="store_true", help="train and measure the models, resuming any earlier run")
    add("--preset", choices=("smoke", "small", "paper"), default="small")
    add("--runs", type=Path, default=ROOT / "runs", help="the folder for models, states and reports")
    add("--figures", type=Path, help="the folder for tables and figures; figures/ for the small preset")
    add("--files", nargs=2, action="append", default=[], metavar=("SOURCE", "TARGET"), help="aligned text to train on")
    add("--languages", default="en,de", metavar="en,de", help="the languages of --files")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="set a key of repana train for every model")
    add("--workers", type=int, help="how many models to train or measure at once; on a CPU, one per core is fastest")
    add("--comparisons", default="", metavar="NAME,...", help="the sepnorm comparisons to update, such as images,esol")
    return parser


def _parse_assignment(text: str) -> tuple[str, Any]:
    """Parse the KEY=VALUE argument of --set. The value is read as TOML, or else as plain text."""
    key, _, value = text.partition("=")
    key = key.strip().replace("-", "_")
    if key not in KEYS or not value:
        raise RepanaError(f"--set {text}: not a key of repana train with a value.", hint="Write it like steps=5000.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # the shell removes the quotes around strings
        return key, value


if __name__ == "__main__":
    main()
