"""Run the studies on one model or on several."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from repana._utils.errors import RepanaError
from repana.corpus.load import CorpusSource
from repana.options import Folder, RunOptions
from repana.pipeline.opened_run import OpenedRun
from repana.pipeline.runner import execute
from repana.pipeline.series import series_sources
from repana.pipeline.sources import ModelSource, Source, labelled_sources, with_reference


def analyze(
    checkpoint: ModelSource,
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    **options: Unpack[RunOptions],
) -> OpenedRun:
    """Run the studies on one checkpoint. See `repana.analyze`."""
    return execute([Source.of(checkpoint, options.get("tokenizer"))], corpus, out, options)


def compare(
    *checkpoints: Iterable[Any] | Mapping[str, Any] | ModelSource,
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    reference: ModelSource | None = None,
    series: bool = False,
    **options: Unpack[RunOptions],
) -> OpenedRun:
    """Run the studies on several checkpoints, and compare them. See `repana.compare`."""
    tokenizer, reference_source = options.get("tokenizer"), None
    sources = (series_sources if series else labelled_sources)(checkpoints, tokenizer)
    if reference is not None:
        sources, reference_source = with_reference(sources, reference, tokenizer)
    if len(sources) < 2:
        raise RepanaError("compare needs two checkpoints or more.", hint="Use analyze for one.")
    return execute(sources, corpus, out, options, reference_source)
