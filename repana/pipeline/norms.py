"""Ranking checkpoints by the uniformity of their states."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from repana._utils.errors import RepanaError
from repana.corpus.load import CorpusSource
from repana.options import Folder, RunOptions
from repana.pipeline.plan import study_names
from repana.pipeline.runner import execute
from repana.pipeline.sources import ModelSource, labelled_sources
from repana.results.run import Run
from repana.store.sites import FINAL, parse_layers
from repana.studies import suite

RANKINGS = tuple(suite("rankings"))
PICTURES = tuple(suite("norms_pictures"))


def norms(
    *checkpoints: Iterable[Any] | Mapping[str, Any] | ModelSource,
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Ranks checkpoints by the uniformity of their summary and token states, and draws them on the same inputs.

    They are given as to `compare`, and the first is the baseline. `only` names the studies that take the place of the
    pictures. `run.results["ranking"]` has the most uniform first; see docs/norms.md.
    """
    sources = labelled_sources(checkpoints, options.get("tokenizer"))
    if len(sources) < 2:
        raise RepanaError("norms needs two checkpoints or more. Use analyze for one, or --train to train variants.")
    only = options.get("only")
    studies = [*suite("norms"), *(PICTURES if only is None else study_names(only))]
    return execute(sources, corpus, out, {**options, "only": studies, "layers": with_output(options.get("layers"))})


def with_output(layers: Any) -> Any:
    """The output is what is ranked, so it is always measured."""
    return None if layers is None else [*(parse_layers(layers) or ()), FINAL]
