"""python -m analyses.benchmarks: prints the table in docs/performance.md."""

import argparse
import platform
from collections.abc import Sequence

import torch

from analyses.benchmarks import binary, capture
from repana import RepanaError
from repana.corpus.load import load_corpus


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m analyses.benchmarks", description="Times repana beside its peers.")
    parser.add_argument("work", nargs="?", choices=("capture", "binary"), default="capture")
    parser.add_argument("--models", nargs="+", default=["distilbert/distilgpt2", "distilbert/distilbert-base-uncased"])
    parser.add_argument("--corpus", default="ud-ewt:dev")
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 21), metavar="N")
    options = parser.parse_args(arguments)
    print(
        f"Medians of {options.repeats}: {platform.machine()} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{torch.get_num_threads()} threads, torch {torch.__version__}"
    )
    if options.work == "binary":
        _show(f"A layer of {binary.INPUTS} x {binary.OUTPUTS}", list(binary.products(options.repeats)))
        _show("Models of 3 + 2 blocks", list(binary.models(options.repeats)))
        return
    try:
        texts = [sentence.text for sentence in load_corpus(options.corpus).read()]
    except RepanaError as error:
        raise SystemExit(str(error)) from None
    _show(f"Capture of {options.corpus}", [capture.measure(name, texts, options.repeats) for name in options.models])


def _show(title: str, rows: list[dict[str, str]]) -> None:
    print(f"\n{title}\n")
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
