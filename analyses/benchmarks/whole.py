"""Time `repana analyze` against a plain script, from loading the model to the result tables."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import repana
from analyses.benchmarks import capture, script
from analyses.benchmarks.timing import OURS, in_turn, require
from repana.pipeline.runner import execute
from repana.pipeline.sources import Source
from repana.store.reader import Store
from repana.store.sites import FINAL
from repana.studies.base import Findings
from repana.studies.common.state_samples import sampled_tokens
from repana.studies.common.words import word_table
from repana.studies.subject import Subject
from repana.studies.tokens import change, information
from repana.studies.tokens.neighbour_tests import available_tests

# The first three depend on the k-means start, on ties and on the form of shrinkage. The others differ only by rounding.
TOLERANCES = {"information": 0.05, "neighbours": 0.02, "probes": 0.02, "change": 1e-4, "geometry": 1e-3}
_PEER = "a plain script"
_GROUPS = ("all", "tokens", "upos")


def measure(name: str, corpus: str, repeats: int) -> Iterator[dict[str, str]]:
    """Yield one table row that compares repana with the script, after checking that their results agree.

    repana does more work: it also computes results by group, between all layers, at chance and on a control task.
    """
    with tempfile.TemporaryDirectory() as folder:
        store = repana.capture(name, corpus, Path(folder) / "states")  # this also serves as the warm-up
        sites = [*range(store.num_layers - 1), FINAL]  # the states that transformers returns
        sample, texts = _sample(store), list(store.sentences["text"])
        options = {"only": list(TOLERANCES), "layers": sites, "max_tokens": 0, "overwrite": True}

        def run_script() -> pd.DataFrame:
            states = capture.hidden_states_loop(*capture.load(name), texts)
            return script.table({site: layer.numpy() for site, layer in zip(sites, states, strict=True)}, sample)

        def run_repana() -> dict[str, pd.DataFrame]:
            return dict(execute([Source.of(name)], corpus, Path(folder) / "run", options, report=False).results)

        timed = in_turn({_PEER: run_script, OURS: run_repana}, repeats, warms_up=False)
    differences = _differences(timed.answers[_PEER], timed.answers[OURS])
    for study, tolerance in TOLERANCES.items():
        require(differences[study] < tolerance, f"The tables of {study} differ by {differences[study]:.1e}.")
    yield timed.row(f"Five studies of {name}, {len(store.tokens):,} tokens", _PEER, f"within {differences.max():.0e}")


def _sample(store: Store) -> script.Sample:
    """Return the rows that repana's studies would sample from `store`, for the script to use."""
    require("upos" in store.tokens, "The corpus has no parts of speech. Choose one that has, such as ud-ewt:dev.")
    subject = Subject("model", store, store.stack(), store.layers, {})
    types, clusters = information.choose_sizes(subject)
    words = word_table(subject).dropna(subset="upos")
    return script.Sample(
        subject.sampler.token_groups,
        subject.columns.token_ids,
        information.sample_rows(subject, types, clusters)[1],
        clusters,
        change.sample_rows(subject),
        sampled_tokens(subject),
        available_tests(subject, Findings()),
        words.iloc[subject.draw(np.arange(len(words)), subject.budget.probe_words, "probes")],
    )


def _differences(theirs: pd.DataFrame, results: dict[str, pd.DataFrame]) -> pd.Series:
    """Return each study's largest difference in a value or upper bound. It is relative for values above 1."""
    ours = pd.concat(table.assign(study=study) for study, table in results.items())
    ours = ours[ours["group"].isin(_GROUPS)]
    ours = ours.assign(layer=ours["layer"].astype(object).where(ours["site"] != FINAL, FINAL))
    # In layer 0 many states are equal, so any of them may be a neighbour.
    theirs = theirs[(theirs["study"] != "neighbours") | (theirs["layer"] != 0)]
    both = theirs.merge(ours, "left", ["study", "measure", "layer"], suffixes=("", "_ours"))
    gaps = [(both[end] - both[f"{end}_ours"]).abs() / both["value"].abs().clip(lower=1) for end in ("value", "high")]
    return pd.concat(gaps, axis=1).fillna(np.inf).max(axis=1).groupby(both["study"]).max()
