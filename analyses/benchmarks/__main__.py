"""Print the tables of docs/reference/performance.md. Usage: python -m analyses.benchmarks [BENCHMARK ...]"""

import argparse
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

import repana
from analyses.benchmarks import binary, capture, gpu, measures, reading, release, scale, whole
from analyses.markdown import show_table
from repana._utils.errors import ending_in_one_line
from repana.corpus.load import load_corpus
from repana.store.reader import Store

Tables = Iterator[tuple[str, Iterable[dict[str, str]]]]
_MEASURES = {function.__name__: function for function in (measures.kmeans, measures.pwcca, measures.neighbours)}


def _measures(options: argparse.Namespace) -> Tables:
    """Time k-means, PWCCA and nearest neighbours."""
    store = _capture_states(options)
    rows = (_MEASURES[name](store, options.repeats) for name in options.measures)
    yield f"States of {options.states} on {options.text}", chain.from_iterable(rows)


def _curves(options: argparse.Namespace) -> Tables:
    """Compare the time and the information curve of repana's k-means with those of Lloyd's algorithm."""
    yield "Mutual information with the input token, in nats", measures.information_curves(_capture_states(options))


def _capture_states(options: argparse.Namespace) -> Store:
    """Capture the states to benchmark on, or reuse them from an earlier run."""
    return repana.capture(options.states, options.text, options.runs / "benchmark-states", max_tokens=measures.TOKENS)


def _capture(options: argparse.Namespace) -> Tables:
    """Time capturing hidden states."""
    texts = [sentence.text for sentence in load_corpus(options.corpus).read()]
    yield f"Capture of {options.corpus}", (capture.measure(name, texts, options.repeats) for name in options.models)


def _analyze(options: argparse.Namespace) -> Tables:
    """Time a whole analysis."""
    yield f"Analysis of {options.corpus}", whole.measure(options.models[0], options.corpus, options.repeats)


def _binary(options: argparse.Namespace) -> Tables:
    """Time one-bit layers and models."""
    yield f"A layer of {binary.INPUTS} x {binary.OUTPUTS}", binary.products(options.repeats)
    yield "Models of 3 + 2 blocks", binary.models(options.repeats)


def _growth(options: argparse.Namespace) -> Tables:
    """Measure time and memory as the corpus grows."""
    yield f"repana analyze {options.models[0]} on {options.text}", scale.growth(options.models[0], options.text)


def _reading(options: argparse.Namespace) -> Tables:
    """Time reading a large corpus and drawing a sample from it."""
    texts = [sentence.text for sentence in load_corpus(options.corpus).read()]
    title = f"A sample of {reading.TOKENS:,} tokens from {reading.MEGABYTES} MB of {options.corpus}, repeated"
    yield title, reading.measure(options.models[0], texts, options.repeats)


def _paper(_: argparse.Namespace) -> Tables:
    """Measure time and memory at the sample size of Voita et al. (2019)."""
    yield "information on one layer of synthetic states", scale.papers_size()


def _release(options: argparse.Namespace) -> Tables:
    """Time whole commands beside an earlier release."""
    with release.checkout(options.release) as package:
        yield from release.commands(options.models[0], package)


def _wide(options: argparse.Namespace) -> Tables:
    """Time the studies of wide layers beside an earlier release."""
    with release.checkout(options.release) as package:
        yield f"Two layers of {release.WIDE_TOKENS:,} tokens", release.wide_layers(package)


def _gpu(_: argparse.Namespace) -> Tables:
    """Check and time the GPU, or without one, run the same steps at a tiny size."""
    has_gpu = torch.cuda.is_available()
    title = torch.cuda.get_device_name() if has_gpu else "No GPU was found, so these are tiny sizes on the CPU"
    yield title, gpu.measure(torch.device("cuda" if has_gpu else "cpu"))


_BENCHMARKS: dict[str, Callable[[argparse.Namespace], Tables]] = {
    function.__name__[1:]: function
    for function in (_measures, _curves, _capture, _analyze, _binary, _growth, _reading, _paper, _release, _wide, _gpu)
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(
        prog="python -m analyses.benchmarks", description="Time repana against other tools."
    )
    parser.add_argument("works", nargs="*", help=f"some of {', '.join(_BENCHMARKS)}; by default the first four")
    parser.add_argument("--models", nargs="+", default=["distilbert/distilgpt2", "distilbert/distilbert-base-uncased"])
    parser.add_argument("--corpus", default="ud-ewt:dev", help="for capture, analyze and reading")
    parser.add_argument("--states", default="google-t5/t5-small", help="the model for measures and curves")
    parser.add_argument("--text", default="books", help="the corpus for measures, curves and growth")
    parser.add_argument("--measures", nargs="+", choices=_MEASURES, default=list(_MEASURES))
    parser.add_argument("--release", default="3bef9bb", help="the commit that release and wide compare with")
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 21), metavar="N")
    options = parser.parse_args(arguments)
    for name in set(options.works) - _BENCHMARKS.keys():
        parser.error(f"{name}: not one of {', '.join(_BENCHMARKS)}")
    print(
        f"Medians of {options.repeats}: {platform.machine()} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{torch.get_num_threads()} threads, torch {torch.__version__}"
    )
    with ending_in_one_line("benchmarks"), threadpool_limits(torch.get_num_threads()):
        for name in options.works or list(_BENCHMARKS)[:4]:
            for title, rows in _BENCHMARKS[name](options):
                show_table(title, rows)


if __name__ == "__main__":
    main()
