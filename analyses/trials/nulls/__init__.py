"""Count how often each study claims an effect on states that do not have it."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import redirect_stderr
from functools import cache, partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analyses.trials.nulls import stand_ins
from analyses.trials.nulls.cases import Case, cases_of
from analyses.trials.nulls.claims import tests_in
from analyses.trials.nulls.worlds import Corpus, World, equal_layers
from repana._utils.progress import track
from repana.results.charts import ModelStack
from repana.store.reader import Store
from repana.studies import STUDIES, Findings, Need, run_order
from repana.studies.subject import Subject


def trial(corpora: int, sentences: int, studies: Collection[str] | None = None) -> pd.DataFrame:
    """Run the studies on independent corpora, and return a row for each test with the column `claimed`."""
    tests: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        wordnet = stand_ins.write_wordnet(Path(folder, "wordnet"))
        for seed in track(range(1, corpora + 1), "Corpora"):
            # Each study has a progress bar of its own, which is hidden.
            with redirect_stderr(StringIO()), tempfile.TemporaryDirectory() as stores:
                tests += _Repetition(seed, sentences, Path(stores), wordnet).tests(_with_inputs(studies or STUDIES))
    return pd.DataFrame(tests)


def summary(tests: pd.DataFrame) -> Iterator[dict[str, str]]:
    """Yield a line for each study, null and kind of claim, with the measure or chart that has most false alarms."""
    for (study, world, kind), own in tests.groupby(["study", "world", "kind"], sort=False):
        rates = own.groupby("subject")["claimed"].mean()
        yield {
            "Study": f"`{study}`",
            "States": world.replace("_", " "),
            "Claim": kind,
            "Tests": f"{len(own):,}",
            "False alarms": f"{own['claimed'].mean():.1%}",
            "Highest": f"{rates.max():.1%} ({rates.idxmax()})" if len(rates) > 1 else "",
        }


def _with_inputs(studies: Collection[str]) -> list[str]:
    """Add the studies whose tables the given ones read."""
    if any(STUDIES[name].reads_all_tables for name in studies):
        return list(STUDIES)
    return list(dict.fromkeys(needed for name in studies for needed in (*STUDIES[name].depends_on, name)))


class _Repetition:
    """One corpus, with the stores and the findings of each null on it."""

    def __init__(self, seed: int, sentences: int, folder: Path, wordnet: Path) -> None:
        self._seed, self._folder, self._wordnet = seed, folder, wordnet
        self._corpus = Corpus.draw(sentences, np.random.default_rng(seed))
        self._store = cache(self._write_store)
        self._first_store: Store | None = None
        self._of_equal_models: dict[str, dict[ModelStack, Findings]] = {}

    def tests(self, studies: Collection[str]) -> Iterator[dict[str, Any]]:
        """Run every case of the studies, and yield its tests."""
        for name in run_order(studies):
            for case in cases_of(name):
                subjects = self._subjects(name, case)
                findings = {subject.series: STUDIES[name].compute(subject) for subject in subjects[: case.models]}
                if case.world is equal_layers and case.models == 2 and Need.MODELS not in STUDIES[name].needs:
                    self._of_equal_models[name] = findings
                for test in tests_in(case, findings):
                    yield {"study": name, "world": case.world.__name__, "seed": self._seed, **test._asdict()}

    def _subjects(self, name: str, case: Case) -> list[Subject]:
        """Return the models of a case. The second is the first one's reference."""
        study = STUDIES[name]
        compares = case.models > 1 or study.keep or {Need.MODELS, Need.REFERENCE}.intersection(study.needs)
        subjects = [self._subject(case, number) for number in range(2 if compares else 1)]
        run: Any = stand_ins.SavedResults(self._of_equal_models)
        for subject in subjects:
            subject.context.models, subject.context.run, subject.context.in_series = subjects, run, case.in_series
        if compares:
            subjects[0].context.reference = subjects[1]
            if study.keep:
                subjects[1].context.kept[name] = study.keep(subjects[1])
        return subjects

    def _subject(self, case: Case, number: int) -> Subject:
        """Return one model's states in a case's world, with a stand-in for the model."""
        store, options = self._store(case.world, number), {"seed": self._seed, "wordnet": self._wordnet, **case.options}
        subject = Subject(f"model {number}", store, store.stack(), store.layers, options)
        other = partial(self._store, case.world, 1 - number)
        model: Any = stand_ins.Model(store, other, self._rng("weights", number), case.world is equal_layers)
        subject.replay = model
        return subject

    def _write_store(self, world: World, number: int) -> Store:
        """Draw one model's states in a world, and write them."""
        states = world(self._corpus, self._rng(world.__name__, number))
        store = self._corpus.store(states, self._folder / f"{world.__name__}-{number}", self._first_store)
        self._first_store = self._first_store or store
        return store

    def _rng(self, purpose: str, number: int) -> np.random.Generator:
        """Return a generator that does not depend on which studies run."""
        return np.random.default_rng([self._seed, number, *purpose.encode()])
