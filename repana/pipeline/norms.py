"""Rank checkpoints by the uniformity of their states."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from repana._utils.errors import RepanaError, on_command_line
from repana.corpus.load import CorpusSource
from repana.options import Folder, RunOptions, split_list
from repana.pipeline.opened_run import OpenedRun
from repana.pipeline.runner import execute
from repana.pipeline.sources import ModelSource, labelled_sources
from repana.store.sites import FINAL, parse_layers
from repana.studies import suite

RANKINGS = tuple(suite("rankings"))
PICTURES = tuple(suite("norms_pictures"))


def norms(
    *checkpoints: Iterable[Any] | Mapping[str, Any] | ModelSource,
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    **options: Unpack[RunOptions],
) -> OpenedRun:
    """Run the studies of the suite `norms` on several checkpoints. See `repana.norms`."""
    sources = labelled_sources(checkpoints, options.get("tokenizer"))
    if len(sources) < 2:
        raise RepanaError(
            "norms needs two checkpoints or more.",
            hint=f"Use analyze for one, or {'--train' if on_command_line() else 'train_norms'} to train variants.",
        )
    only = options.get("only")
    studies = [*suite("norms"), *(PICTURES if only is None else split_list(only))]
    return execute(sources, corpus, out, {**options, "only": studies, "layers": with_output(options.get("layers"))})


def with_output(layers: Any) -> Any:
    """Add `final` to a choice of layers, since the output is what is ranked."""
    return None if layers is None else [*(parse_layers(layers) or ()), FINAL]
