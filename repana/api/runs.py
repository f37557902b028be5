"""Capture a model's states and run studies on them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from repana.api.signatures import with_options
from repana.options import CorpusSource, Folder, RunOptions
from repana.options.commands import CaptureOptions, CompareOptions, FigureOptions

if TYPE_CHECKING:
    from repana.checkpoints.checkpoint import CheckpointSource
    from repana.pipeline.opened_run import OpenedRun
    from repana.pipeline.sources import ModelSource
    from repana.store.reader import Store


@with_options()
def analyze(
    checkpoint: "ModelSource",
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    **options: Unpack[RunOptions],
) -> "OpenedRun":
    """Run the studies on one checkpoint, and write their tables, figures and report.

    Repeating a call resumes it, and reuses the work that is already in `out`.

    Args:
        checkpoint: A hub name or folder as `[LABEL=]NAME[@REVISION]`, a store, a live model with
            `tokenizer`, or a function that loads a model.
        corpus: A file, a folder, a catalogue name such as "ud-ewt", an iterable of strings, a DataFrame
            or a dataset. By default, Python's manual.
        out: The folder to write. By default, one under `runs/`, named after the model and the corpus.

    Returns:
        The run. `run.results` maps each study to its table, and `run.report` is the HTML file.

    Example:
        ```python
        run = repana.analyze("distilbert/distilgpt2", "ud-ewt", "runs/gpt", only="geometry")
        table = run.results["geometry"]
        ```
    """
    from repana.pipeline.analyze import analyze

    return analyze(checkpoint, corpus, out, **options)


@with_options()
def compare(
    *checkpoints: "Iterable[Any] | Mapping[str, Any] | ModelSource",
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    **options: Unpack[CompareOptions],
) -> "OpenedRun":
    """Run the same studies on several checkpoints, draw them together, and measure how similar their layers are.

    Checkpoints that are given by name, or as functions that load them, are in memory one at a time.

    Args:
        *checkpoints: Two or more, each as for `analyze`: one by one, as a list, or as a dict from labels.
            Give a live model as `(model, tokenizer)`, unless all share `tokenizer`.
        corpus: The inputs, as for `analyze`. All models read the same sentences.
        out: The folder to write. By default, one under `runs/`.

    Returns:
        The run. The `model` column of each table holds the checkpoint's label.

    Example:
        ```python
        models = {"small": "distilbert/distilgpt2", "full": "openai-community/gpt2"}
        run = repana.compare(models, corpus="ud-ewt", only="similarity")
        table = run.results["similarity"]
        ```
    """
    from repana.pipeline.analyze import compare

    return compare(*checkpoints, corpus=corpus, out=out, **options)


@with_options()
def norms(
    *checkpoints: "Iterable[Any] | Mapping[str, Any] | ModelSource",
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    **options: Unpack[RunOptions],
) -> "OpenedRun":
    """Rank checkpoints by the uniformity of their sentence and token states.

    The ranking always runs. `only` names the studies that replace `spectrum`, `dimensions` and `classes`.

    Args:
        *checkpoints: Two or more, as for `compare`. The first is the baseline.
        corpus: The inputs, as for `analyze`.
        out: The folder to write. By default, one under `runs/`.

    Returns:
        The run. `run.results["ranking"]` lists the most uniform model first.

    Example:
        ```python
        run = repana.norms("distilbert/distilgpt2", "openai-community/gpt2", corpus="ud-ewt")
        most_uniform = run.results["ranking"]["model"].iloc[0]
        ```
    """
    from repana.pipeline.norms import norms

    return norms(*checkpoints, corpus=corpus, out=out, **options)


@with_options()
def capture(
    checkpoint: "CheckpointSource",
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    **options: Unpack[CaptureOptions],
) -> "Store":
    """Store each layer's state of each token on disk. Repeating an interrupted call resumes it.

    Args:
        checkpoint: A hub name or folder as `[LABEL=]NAME[@REVISION]`, or a live model with `tokenizer`.
        corpus: The inputs, as for `analyze`.
        out: The folder to write. By default, one under `states/`.

    Returns:
        The store. `store.layer(i)` has shape (tokens, width), with rows in the order of `store.tokens`.

    Example:
        ```python
        store = repana.capture("distilbert/distilgpt2", ["A sentence.", "Another."], "states")
        states = store.layer(3)
        ```
    """
    from repana.pipeline.capture import capture

    return capture(checkpoint, corpus, out, **options)


def redraw(run: Folder) -> "OpenedRun":
    """Redraw the figures and the report in a run's folder from its tables, and return the run."""
    from repana.pipeline.figures import redraw

    return redraw(run)


@with_options()
def restyle(run: Folder, **options: Unpack[FigureOptions]) -> list[Path]:
    """Save copies of a run's figures in another style, and return their paths. The run's own figures are kept.

    Args:
        run: The run's folder.
    """
    from repana.pipeline.figures import restyle

    return restyle(run, **options)
