"""The command line: python -m data_prep list | fetch | prepare."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from data_prep.cleaning import Limits
from data_prep.prepare import TAGGED, Plan, language_pair, prepare
from repana._utils.errors import RepanaError, ending_in_one_line, require_at_least
from repana.corpus.catalogue import catalogue


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line."""
    options = _parser().parse_args(arguments)
    with ending_in_one_line("data_prep"):
        options.run(options)


def _parser() -> argparse.ArgumentParser:
    """Build the argument parser."""
    parser = argparse.ArgumentParser(prog="python -m data_prep", description="Prepare corpora for training.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("list", help="list the named corpora, with credits and licences").set_defaults(run=_list)
    fetch = commands.add_parser("fetch", help="download named corpora, and print where their files are")
    fetch.add_argument("names", nargs="+", metavar="NAME[:SPLIT]")
    fetch.set_defaults(run=_fetch)
    make, defaults = commands.add_parser("prepare", help="clean, deduplicate and split parallel text"), Plan(())
    make.add_argument("names", nargs="*", metavar="CORPUS", help="a named corpus, or a file of tab-separated pairs")
    make.add_argument(
        "--files", nargs=2, action="append", default=[], metavar=("SOURCE", "TARGET"), help="aligned files"
    )
    make.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    make.add_argument("--languages", default="en,de", metavar="en,de", help="the two file extensions to write")
    for split, size in defaults.sizes.items():
        make.add_argument(f"--{split}", type=int, default=size, metavar="N", help=f"pairs held out as {split} ({size})")
    make.add_argument(
        "--min-words",
        type=int,
        default=defaults.limits.min_words,
        metavar="N",
        help="the minimum length of a source sentence",
    )
    make.add_argument(
        "--max-words", type=int, default=defaults.limits.max_words, metavar="N", help="its maximum length"
    )
    make.add_argument(
        "--exclude",
        nargs="*",
        default=TAGGED,
        metavar="CORPUS",
        help=f"drop pairs with a sentence from these corpora ({' '.join(TAGGED)})",
    )
    make.add_argument("--credit", default=defaults.credit, metavar="TEXT", help="the authors and licence of your files")
    make.add_argument("--seed", type=int, default=0, metavar="N")
    make.add_argument("--overwrite", action="store_true", help="replace a different prepared corpus in the folder")
    make.set_defaults(run=_prepare)
    return parser


def _list(_: argparse.Namespace) -> None:
    """Print every corpus of the catalogue with its description and credit."""
    for name, entry in catalogue().items():
        print(f"{name:<20}{entry.about}\n{'':20}{entry.credit}")


def _fetch(options: argparse.Namespace) -> None:
    """Download the named corpora, and print the paths of their files."""
    for name, _, split in (argument.partition(":") for argument in options.names):
        if name not in catalogue():
            raise RepanaError(f"{name}: no corpus of that name.", hint=f"Choose from: {', '.join(catalogue())}.")
        for paths in catalogue()[name].paths(name, split or None):
            print(*paths, sep="\n")


def _prepare(options: argparse.Namespace) -> None:
    """Prepare a corpus, and print how many pairs each split has and how many were dropped."""
    sources = [*options.names, *map(tuple, options.files)]
    if not sources:
        raise RepanaError("prepare: no text was given.", hint="Name a corpus, or pass --files SOURCE TARGET.")
    sizes = {split: getattr(options, split) for split in Plan(()).sizes}
    require_at_least(0, seed=options.seed, min_words=options.min_words, max_words=options.max_words, **sizes)
    limits = Limits(options.min_words, options.max_words)
    plan = Plan(sources, language_pair(options.languages), limits, sizes, options.exclude, options.seed, options.credit)
    manifest = prepare(plan, options.out.expanduser(), options.overwrite)
    for split, counts in manifest["splits"].items():
        print(f"{split:<10}{counts['pairs']:>12,} pairs")
    for reason, count in manifest["dropped"].items():
        print(f"{'dropped':<10}{count:>12,} {reason}")
    print(f"\nManifest: {options.out / 'manifest.json'}")


if __name__ == "__main__":
    main()
