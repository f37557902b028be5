"""Run the paper's studies on a set of models, trained or pretrained. Every run resumes if interrupted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from transformers import AutoTokenizer

import repana
from analyses.evolution.corpora import write_occurrences, write_word_classes
from analyses.evolution.presets import Samples
from analyses.evolution.sorting import sorting_table
from analyses.evolution.tables import MEASURES, TASKS
from analyses.experiment import publish
from repana._utils.errors import RepanaError
from repana.corpus.load import load_corpus
from repana.pipeline.opened_run import OpenedRun
from repana.pipeline.runner import execute
from repana.pipeline.sources import labelled_sources
from repana.results.tables import write_csv
from repana.studies.common.groups import band_names
from repana.studies.subject.columns import sorted_counts

Text = Mapping[str, Any]
"""The options that name a corpus and say how to read it."""
Models = Mapping[tuple[str, int], Any]
"""Checkpoints by label and seed."""

_WORDS = {"be": ("is", "are", "was", "were"), "it": ("it",), "is": ("is",)}
_ONE_BAND = 10**8  # so that no time is spent on frequency bands
_COUNTED_SENTENCES = 1_000_000


@dataclass(frozen=True)
class Job:
    """One run of repana, without its report. Calling the job makes the run."""

    out: Path
    checkpoints: Mapping[str, Any]
    tables: Mapping[str, str]
    """For each study to run, the published table that its rows go to."""
    options: Mapping[str, Any]
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The columns that mark its rows in those tables."""
    from_store: bool = False
    """Whether the studies get only the states. A projection then has no masked tokens."""

    def __call__(self) -> None:
        """Make the run, or finish it."""
        options = {**self.options, "only": list(self.tables)}
        checkpoints, corpus = self.checkpoints, options.pop("corpus", None)
        if self.from_store:
            ((label, checkpoint),) = checkpoints.items()
            checkpoints, corpus = {label: repana.capture(checkpoint, corpus, f"{self.out}-states").path}, None
        run = execute(labelled_sources([checkpoints], None), corpus, self.out, options, report=False)
        for study, reason in run.skipped.items():
            raise RepanaError(f"{run.path}: the study {study} was skipped. {reason}")

    @property
    def run(self) -> OpenedRun:
        """The finished run."""
        return OpenedRun(self.out)

    def rows(self, study: str) -> pd.DataFrame:
        """Return the rows of a study that are published."""
        table = self.run.table_with_replicates(study).assign(**self.columns)
        return table[table["measure"].isin(MEASURES[self.tables[study]]) & (table["site"] == "block")]


def study_jobs(models: Models, text: Text, samples: Samples, out: Path) -> Iterator[Job]:
    """Yield every run that measures one model. A model with token dropout gets only `influence`."""
    by_band = {
        **text,
        "max_tokens": samples.tokens,
        "frequency_bands": samples.band_ends,
        "hidden_tokens": samples.hidden_tokens,
    }
    supertags = {"corpus": samples.supertags, "max_tokens": 0}
    runs: dict[str, tuple[dict[str, str], Mapping[str, Any]]] = {
        "text": (
            {study: study for study in ("information", "change", "neighbours", "influence")},
            by_band | dict(samples.information),
        ),
        "supertags": ({"neighbours": "neighbours_ccg"}, supertags),
    }
    for name, words in _WORDS.items():
        corpus = write_occurrences(supertags if name == "is" else text, words, out / f"{name}.jsonl")
        runs[name] = {"projection": f"tsne_{name}"}, {"corpus": corpus, "words": words, "projections": "tsne"}
    if samples.treebank:
        by_class = {
            "corpus": write_word_classes(samples.treebank, out / "word-classes.jsonl"),
            "max_tokens": samples.treebank_tokens,
            "frequency_bands": _ONE_BAND,
            "group_by": "class",
            "hidden_tokens": samples.hidden_tokens,
        }
        runs["classes"] = {study: f"{study}_classes" for study in ("change", "influence")}, by_class
    for name, (tables, options) in runs.items():
        for (label, seed), checkpoint in models.items():
            if label in TASKS or name == "text":
                own = tables if label in TASKS else {"influence": "influence"}
                yield Job(
                    _folder(out, name, label, seed),
                    {label: checkpoint},
                    own,
                    options,
                    {"seed": seed},
                    from_store=name in ("it", "is"),
                )


def collect(jobs: Sequence[Job]) -> dict[str, pd.DataFrame]:
    """Gather the rows of finished jobs into the published tables.

    The scatter plots of all seeds are scored, and the points of the first are kept.
    """
    parts = defaultdict(list)
    for job in jobs:
        for study, name in job.tables.items():
            parts[name].append(job.rows(study))
    results = {name: pd.concat(rows, ignore_index=True) for name, rows in parts.items()}
    plots = {name: results[f"tsne_{name}"] for name in _WORDS}
    results["sorting"] = sorting_table(plots)
    return results | {f"tsne_{name}": points[points["seed"] == 0] for name, points in plots.items()}


def publish_measurements(
    folder: Path,
    record: Mapping[str, Any],
    results: Mapping[str, pd.DataFrame],
    jobs: Sequence[Job],
    counted: Text,
) -> None:
    """Write the tables and the record, and how often each band's tokens occur in the text `counted`."""
    main = [job for job in jobs if job.tables.get("information") == "information" and not job.columns["seed"]]
    ends = main[0].options["frequency_bands"]
    described = {
        "versions": main[0].run.record["versions"],
        "bands": band_names(ends),
        "tables": list(results),
        "samples": _sample_descriptions([job for job in jobs if not job.columns.get("seed")]),
        "warnings": {job.out.name: job.run.warnings for job in jobs if job.run.warnings},
    }
    frequencies = pd.concat([_band_frequencies(job, ends, counted) for job in main])
    publish(folder, {**record, **described}, results)
    write_csv(folder / "frequencies.csv", frequencies)


def _folder(out: Path, name: str, label: str, seed: int) -> Path:
    """Return the folder of one model's run."""
    return out / f"{name}-{label.lower().replace(' ', '-')}-{seed}"


def _sample_descriptions(jobs: Sequence[Job]) -> dict[str, dict[str, str]]:
    """Return, for each published table and chart, the description of each model's sample."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for job in jobs:
        for study, name in job.tables.items():
            for outcome in job.run.outcomes(study):
                for chart in (chart for chart in outcome.charts if chart.panels[0].measure in MEASURES[name]):
                    found[f"{name}: {chart.name}"][outcome.model] = chart.sample
    return found


def _band_frequencies(job: Job, ends: Sequence[int], counted: Text) -> pd.DataFrame:
    """Return, for each band of a run, how many times per million tokens of a text its median token occurs."""
    ((label, checkpoint),) = job.checkpoints.items()
    tokenizer, counts = AutoTokenizer.from_pretrained(checkpoint), Counter[int]()
    sentences = islice(load_corpus(counted["corpus"], format=counted.get("format")).read(), _COUNTED_SENTENCES)
    while batch := [sentence.text for sentence in islice(sentences, 10_000)]:
        counts.update(chain(*tokenizer(batch, add_special_tokens=False, verbose=False)["input_ids"]))
    tokens = job.run.store().tokens
    ids = tokens["token_id"][~tokens["special"]]
    bands = np.searchsorted(ends, sorted_counts(ids).index.get_indexer(ids), "right")
    per_million = (1e6 * ids.map(counts) / counts.total()).groupby(bands).median()
    names = np.array(band_names(ends))[per_million.index]
    return pd.DataFrame(
        {"model": label, "band": names, "per_million": per_million, "tokens": ids.groupby(bands).size()}
    )
