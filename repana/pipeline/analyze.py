"""From checkpoints and a corpus to tables, figures and a report."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from repana._utils.errors import RepanaError
from repana.corpus.load import CorpusSource
from repana.options import Folder, RunOptions
from repana.pipeline.runner import execute
from repana.pipeline.series import series_sources
from repana.pipeline.sources import ModelSource, Source, labelled_sources, with_reference
from repana.results.run import Run


def analyze(
    checkpoint: ModelSource,
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Runs the studies on a checkpoint, and writes their tables, figures and report to the folder `out`.

    `checkpoint` is `[LABEL=]NAME[@REVISION]`, a store, or a live model with `tokenizer=`. `corpus` is a file, a
    catalogue name, strings or a table. The same call goes on from wherever an earlier one stopped. The options
    are those of the command line; see docs/python.md.
    """
    return execute([Source.of(checkpoint, options.get("tokenizer"))], corpus, out, options)


def compare(
    *checkpoints: Iterable[Any] | Mapping[str, Any] | ModelSource,
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    reference: ModelSource | None = None,
    series: bool = False,
    **options: Unpack[RunOptions],
) -> Run:
    """`analyze` for several checkpoints in the same figures, with the similarity of their layers.

    Give them one by one, as a list, or as a dict from labels. A live model comes as `(model, tokenizer)`, unless all
    share `tokenizer=`. Checkpoints that are given by name, or as functions that load them, are in memory one at a time.

    `reference` is the one that the others are measured against. With `series`, they are the steps of a training run.
    """
    tokenizer, base = options.get("tokenizer"), None
    sources = (series_sources if series else labelled_sources)(checkpoints, tokenizer)
    if reference is not None:
        sources, base = with_reference(sources, reference, tokenizer)
    if len(sources) < 2:
        raise RepanaError("compare needs two checkpoints or more. Use analyze for one.")
    return execute(sources, corpus, out, options, base)
