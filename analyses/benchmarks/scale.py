"""Measure time and peak memory as the work grows, each in a new process. This works only on Linux."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import repana
from analyses.benchmarks.processes import analyze_in_process

SIZES = (50_000, 500_000)
ROWS, WIDTH, TYPES, CLUSTERS = 5_000_000, 512, 1000, 10_000
_LENGTH, _PIECE = 25, 100_000
_NAMED_STEPS = 5


def growth(name: str, corpus: str) -> Iterator[dict[str, str]]:
    """Yield the cost of a default analysis at each corpus size."""
    for size in SIZES:
        yield {"Tokens": f"{size:,}"} | _analyze(name, "--corpus", corpus, "--max-tokens", str(size))


def papers_size() -> Iterator[dict[str, str]]:
    """Yield the cost of the `information` study on one synthetic layer of the size used by Voita et al. (2019)."""
    with tempfile.TemporaryDirectory() as folder:
        store = _synthetic_store(Path(folder))
        cost = _analyze(str(store), "--only", "information", "--types", str(TYPES), "--clusters", str(CLUSTERS))
    yield {"States": f"{ROWS:,} × {WIDTH}", "Clusters": f"{CLUSTERS:,}"} | cost


def _synthetic_store(folder: Path) -> Path:
    """Write a store of Zipf-distributed tokens. A state is its type's vector plus the previous type's plus noise."""
    rng, odds = np.random.default_rng(0), 1 / np.arange(1, TYPES + 1)
    types, vectors = rng.choice(TYPES, ROWS, p=odds / odds.sum()), rng.standard_normal((2, TYPES, WIDTH), np.float32)
    states = np.lib.format.open_memmap(folder / "states.npy", "w+", np.float32, (ROWS, WIDTH))
    for rows in np.array_split(np.arange(ROWS), 1 + ROWS // _PIECE):
        noise = rng.random((len(rows), WIDTH), np.float32)
        states[rows] = vectors[0, types[rows]] + 0.7 * vectors[1, types[rows - 1]] + 2 * noise
    tokens = pd.DataFrame({"sentence": np.arange(ROWS) // _LENGTH, "token": np.char.add("t", types.astype(str))})
    return repana.store_from_arrays([states], tokens, folder / "store").path


def _analyze(*arguments: str) -> dict[str, str]:
    """Run `repana analyze` in a new process, and return its time and peak memory."""
    with tempfile.TemporaryDirectory() as out:
        cost = analyze_in_process(arguments, Path(out))
    highest = sorted(cost.peaks.items(), key=lambda peak: -peak[1])[:_NAMED_STEPS]
    steps = ", ".join(f"{step} {peak / 1e9:.2f}" for step, peak in highest)
    return {"Time": f"{cost.seconds:.0f} s", "The highest steps, in GB": steps, "Peak memory": cost.memory}
