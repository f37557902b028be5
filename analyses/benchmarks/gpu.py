"""Check a GPU against the CPU, and time it on models of real shapes. Without a GPU, tiny shapes run on the CPU."""

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import repana
from analyses.benchmarks import synthetic
from analyses.benchmarks.timing import require
from repana import measures
from repana.pipeline.runner import execute
from repana.pipeline.sources import Source

TIME_LIMIT = 570  # seconds for all parts, which leaves time for starting and for cleaning up
TOLERANCES = {"information": 0.05, "neighbours": 0.02, "probes": 0.02, "predictions": 0.02, "projection": 0.1}
"""The difference from the CPU that is allowed where ties or a random start matter. It is relative above 1."""
_USUAL_TOLERANCE = 0.005
_TRAINING_STEPS = 5


def _shape(layers: int, width: int, heads: int, inner: int, vocabulary: int) -> dict[str, int]:
    """Return the configuration keys that BERT and Llama share."""
    names = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "vocab_size")
    return dict(zip(names, (layers, width, heads, inner, vocabulary), strict=True))


@dataclass(frozen=True)
class Sizes:
    """The sizes of the timed work."""

    tokens: int
    bert: dict[str, int]
    llama: dict[str, int]
    kmeans: tuple[int, int, int]
    """Rows, width and clusters."""


_SMALL_TOKENS, _SMALL_SHAPE = 3000, _shape(2, 16, 2, 32, 200)
FULL = Sizes(50_000, _shape(12, 768, 12, 3072, 30_522), _shape(32, 4096, 32, 11_008, 32_000), (5_000_000, 512, 10_000))
TINY = Sizes(_SMALL_TOKENS, _SMALL_SHAPE, _SMALL_SHAPE, (5000, 16, 50))


class _OutOfTime(BaseException):
    """Raised when the time limit is reached. It is no `Exception`, so that no study handles it."""


def measure(device: torch.device) -> Iterator[dict[str, str]]:
    """Yield a table row for each part. Exit with an error if a result is wrong, or if time runs out."""
    sizes = FULL if device.type == "cuda" else TINY
    half = torch.bfloat16 if device.type == "cuda" else torch.float32
    rows, width, clusters = sizes.kmeans
    parts: dict[str, Callable[[Path], str]] = {
        "Every default study, against the CPU": partial(_against_cpu, device),
        f"k-means, {rows:,} × {width}, {clusters:,} clusters": lambda _: _kmeans(device, *sizes.kmeans),
        f"{_TRAINING_STEPS} steps of each objective": partial(_train, device),
        "Analysis of a BERT": partial(_analysis, "bert", sizes.bert, sizes.tokens, device, torch.float32),
        "Analysis of a Llama": partial(_analysis, "llama", sizes.llama, sizes.tokens, device, half),
    }

    def stop(*_: Any) -> None:
        raise _OutOfTime

    handler = signal.signal(signal.SIGALRM, stop)
    signal.alarm(TIME_LIMIT)
    try:
        for work, run in parts.items():
            with tempfile.TemporaryDirectory() as folder:
                result = run(Path(folder))
            yield {"Work": work, "Result": result}
    except _OutOfTime:
        raise SystemExit(f"{work}: had not ended {TIME_LIMIT} s after the benchmark began.") from None
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, handler)


def _inputs(family: str, shape: dict[str, int], tokens: int, folder: Path) -> tuple[Path, Any]:
    """Return a tagged corpus and a tokenizer for a model."""
    drawn = synthetic.sentences(tokens, shape["vocab_size"] // 2)
    return synthetic.write_tagged(folder / "corpus.txt", drawn), synthetic.tokenizer(
        shape["vocab_size"], family == "bert"
    )


def _against_cpu(device: torch.device, folder: Path) -> str:
    """Analyse a small model on the device and on the CPU, and require the same tables."""
    model = synthetic.model("llama", _SMALL_SHAPE, torch.device("cpu"))
    corpus, tokenizer = _inputs("llama", _SMALL_SHAPE, _SMALL_TOKENS, folder)
    expected, found = (
        execute([Source.of(deepcopy(model), tokenizer)], corpus, folder / name, {"device": on}, report=False).results
        for name, on in (("expected", "cpu"), ("found", str(device)))
    )
    return f"{len(expected)} tables agree within {largest_difference(expected, found):.0e}"


def largest_difference(expected: dict[str, pd.DataFrame], found: dict[str, pd.DataFrame]) -> float:
    """Return the largest difference between two runs' values, or exit if a study's exceeds its tolerance."""
    differences = []
    for study, table in expected.items():
        require(len(found.get(study, ())) == len(table), f"{study}: the device and the CPU give different rows.")
        difference = float(((found[study]["value"] - table["value"]).abs() / table["value"].abs().clip(lower=1)).max())
        is_close = difference <= TOLERANCES.get(study, _USUAL_TOLERANCE)
        require(is_close, f"{study}: the device differs from the CPU by {difference:.1e}.")
        differences.append(difference)
    return max(differences)


def _kmeans(device: torch.device, rows: int, width: int, clusters: int) -> str:
    """Time k-means on rows that are already on the device, after a small run that prepares its kernels."""
    torch.manual_seed(0)
    centres = torch.randn(clusters // 10, width, device=device)
    x = centres[torch.randint(len(centres), (rows,), device=device)].add_(torch.randn(rows, width, device=device))
    measures.kmeans(x[: rows // 50], clusters // 10, method="nearby")
    start = time.perf_counter()
    error = measures.kmeans(x, clusters, method="nearby").inertia / x.numel()
    require(error < 1.1, f"k-means leaves a variance of {error:.2f}, and the noise has only 1.")
    return f"{time.perf_counter() - start:.1f} s"


def _train(device: torch.device, folder: Path) -> str:
    """Train a small model with each objective, and require a finite loss."""
    start = time.perf_counter()
    corpora = synthetic.training_corpora(folder, synthetic.sentences(8000, 300))
    for objective, keys in corpora.items():
        shape: dict[str, Any] = {} if "init" in keys else {"layers": 1, "width": 32, "heads": 2}
        out = repana.train(
            objective=objective, out=folder / objective, steps=_TRAINING_STEPS, device=device.type, **shape, **keys
        )
        require(bool(np.isfinite(pd.read_csv(out / "losses.csv")["high"].iloc[-1])), f"{objective}: the loss diverged.")
    return f"{len(corpora)} objectives in {time.perf_counter() - start:.0f} s"


def _analysis(
    family: str, shape: dict[str, int], tokens: int, device: torch.device, dtype: torch.dtype, folder: Path
) -> str:
    """Time the default analysis of a random model, from capture to report, and require every study to run."""
    model = synthetic.model(family, shape, device, dtype)
    corpus, tokenizer = _inputs(family, shape, tokens, folder)
    start = time.perf_counter()
    run = repana.analyze(model, corpus, folder / "run", tokenizer=tokenizer, device=str(device), store_dtype="float16")
    require(not run.skipped, f"{family}: {', '.join(run.skipped)} did not run.")
    size = f"{model.num_parameters() / 1e6:,.0f} million parameters"
    return f"{time.perf_counter() - start:.0f} s for {len(run.results)} studies of {size}"
