"""From a checkpoint and a corpus to tables, figures and a report."""

import os
from collections.abc import Iterable
from typing import Unpack

from repana.corpus.load import CorpusSource
from repana.report.run import Run
from repana.studies import choose_studies
from repana.studies.subject import Settings
from repana.workflows.options import InputOptions, Inputs, require_at_least
from repana.workflows.runner import execute
from repana.workflows.sources import ModelSource, Source


def analyze(
    checkpoint: ModelSource,
    corpus: CorpusSource | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    only: str | Iterable[str] | None = None,
    types: int | None = None,
    clusters: int | None = None,
    standardize: bool = False,
    overwrite: bool = False,
    **options: Unpack[InputOptions],
) -> Run:
    """Runs the studies on a checkpoint, and writes their tables, figures and report to the folder `out`.

    `checkpoint` is `[LABEL=]NAME[@REVISION]`, a store, or a live model with `tokenizer=`. `corpus` is a file, a
    catalogue name or strings. The same call goes on from wherever an earlier one stopped. The options are those of the
    command line; see docs/python.md.
    """
    inputs = Inputs(**options)
    require_at_least(2, types=types, clusters=clusters)
    settings = Settings(int(inputs.seed), standardize, types, clusters)
    return execute(
        [Source.of(checkpoint, inputs.tokenizer)], corpus, out, choose_studies(only), settings, inputs, overwrite
    )
