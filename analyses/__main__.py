"""python -m analyses [RECIPE] [--recompute]: redraws the committed figures from their tables, or measures them anew."""

import argparse
import re
import tomllib
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from analyses import bmt, evolution, pretrained, pretraining, sepnorm
from analyses.request import Request
from data_prep.prepare import language_pair
from repana._utils.errors import RepanaError, ending_in_one_line
from repana.training.keys import KEYS

RECIPES = {"pretrained": pretrained, "evolution": evolution, "sepnorm": sepnorm, "bmt": bmt, "pretraining": pretraining}
_FLAGS_OF = {
    "files": ("evolution", "bmt"),
    "set": ("evolution", "sepnorm", "bmt", "pretraining"),
    "comparisons": ("sepnorm",),
}
ROOT = Path(__file__).parent.parent


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    for flag, recipes in _FLAGS_OF.items():
        if getattr(options, flag) and options.recipe not in recipes:
            parser.error(f"--{flag} is not for every recipe. Name {' or '.join(recipes)}.")
    with ending_in_one_line("analyses"), _in_our_flags():
        folders = {}
        for name in [options.recipe] if options.recipe else RECIPES:
            files, languages = [(a, b) for a, b in options.files], language_pair(options.languages)
            changes, comparisons = dict(map(_change, options.set)), options.comparisons.replace(",", " ").split()
            request = Request(name, options.preset, options.runs, files, languages, changes, comparisons)
            is_committed = options.preset == "small" and request.is_plain
            usual = ROOT / "figures" if is_committed else options.runs / f"figures-{options.preset}"
            folders[name] = (options.figures or usual) / name
            if not (options.recipe or options.recompute or folders[name].exists()):
                print(f"{name}: has no tables in {folders.pop(name)}. --recompute makes them.")
            if options.recompute:
                RECIPES[name].compute(request, folders[name])
                print(f"States and reports: {request.work}")
        if folders:
            _redraw(folders)


@contextmanager
def _in_our_flags() -> Iterator[None]:
    try:
        yield
    except RepanaError as error:
        fix = "Choose another --runs or --figures, or delete it."
        raise RepanaError(re.sub("Choose another --out.*", fix, str(error))) from None


def _redraw(folders: dict[str, Path]) -> None:
    """The first recipe in this process, and meanwhile each other in one of its own."""
    first, *others = folders
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = [pool.submit(RECIPES[name].redraw, folders[name]) for name in others]
        RECIPES[first].redraw(folders[first])
        for job in jobs:
            job.result()
    print("Figures and claims:", *folders.values(), sep="\n  ")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m analyses", description="Regenerates the figures under figures/.")
    add = parser.add_argument
    add("recipe", nargs="?", choices=RECIPES, help="all of them if not given")
    add("--recompute", action="store_true", help="run the models, going on from any earlier try")
    add("--preset", choices=("smoke", "small", "paper"), default="small")
    add("--runs", type=Path, default=ROOT / "runs", help="where the models, the states and the reports go")
    add("--figures", type=Path, help="where the tables and figures go; figures/ for the small preset")
    add("--files", nargs=2, action="append", default=[], metavar=("SOURCE", "TARGET"), help="aligned text to train on")
    add("--languages", default="en,de", metavar="en,de", help="those of --files")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a key of repana train, for every model")
    add("--comparisons", default="", metavar="NAME,...", help="only these of sepnorm, such as images,esol")
    return parser


def _change(given: str) -> tuple[str, Any]:
    key, _, value = given.partition("=")
    key = key.strip().replace("-", "_")
    if key not in KEYS or not value:
        raise RepanaError(f"--set {given}: not a key of repana train with its value. Write it like steps=5000.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # the shell takes the quotes off text
        return key, value


if __name__ == "__main__":
    main()
