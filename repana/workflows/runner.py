"""Carrying a run through, model by model and study by study, from wherever it stands."""

import gc
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from repana.corpus.load import CorpusSource
from repana.corpus.sentence import Corpus
from repana.errors import RepanaError
from repana.files import locked
from repana.report.page import write_report
from repana.report.run import RUN, Run
from repana.states.capture import Capture
from repana.states.checkpoint import check_reachable
from repana.states.layers import choose_layers, parse_layers
from repana.states.store import Store
from repana.studies import STUDIES, choose_studies
from repana.studies.settings import Settings
from repana.studies.subject import Subject
from repana.workflows.annotate import Tagging
from repana.workflows.capture import planned_capture
from repana.workflows.options import Folder, Inputs, RunOptions, check_names, take
from repana.workflows.places import output_folder, slug
from repana.workflows.record import Record
from repana.workflows.sources import Source

DEFAULT_MAX_TOKENS = 50_000


def execute(
    sources: Sequence[Source], corpus: CorpusSource | None, out: Folder | None, options: Mapping[str, Any]
) -> Run:
    check_names(options, RunOptions)
    with ExitStack() as held:
        runner = _Runner(sources, corpus, out, options, held)
        firsts = []
        for number, source in enumerate(sources, start=1):
            firsts.append(runner.study(source, f"{number}-" * (len(sources) > 1) + slug(source.label)))
            gc.collect()  # the model must be gone before the next one loads
        runner.compare(firsts)
        run = Run(runner.folder)
        write_report(run)
    return run


class _Runner:
    def __init__(
        self,
        sources: Sequence[Source],
        corpus: CorpusSource | None,
        out: Folder | None,
        options: Mapping[str, Any],
        held: ExitStack,
    ) -> None:
        """Checks all that can be checked without loading a model, and writes nothing."""
        self.held, self.labels = held, [source.label for source in sources]
        self.inputs, self.settings = take(Inputs, options), take(Settings, options)
        self.studies = choose_studies(options.get("only"), len(sources))
        self.overwrite: bool = options.get("overwrite", False)
        self.tagging = take(Tagging, options) if options.get("annotate") else None
        self.text: Corpus | None = None
        self.sampled = False
        stores = [source.model for source in sources if isinstance(source.model, Store)]
        if len(stores) < len(sources):
            self.text = self.inputs.read(corpus)
            if self.inputs.max_tokens is None:
                self.inputs = replace(self.inputs, max_tokens=DEFAULT_MAX_TOKENS)
        elif corpus is not None or self.inputs.max_tokens or self.inputs.target is not None or self.tagging:
            raise RepanaError(
                f"{stores[0].path}: a store has its sentences. Drop --corpus, --max-tokens and --annotate."
            )
        self.store_paths = [store.path for store in stores]
        self._check_labels(stores)
        name = self.text.name if self.text else stores[0].manifest["corpus"]["name"]
        self.folder: Path = output_folder(out, "runs", self.labels, name)
        RUN.check_usable(self.folder, self.overwrite)
        for source in sources:
            if not isinstance(source.model, Store):
                check_reachable(source.model, source.tokenizer, self.inputs.allow_pickle)

    @cached_property
    def record(self) -> Record:
        """The folder is first touched here, once a model has loaded, so that bad input costs nothing."""
        self.held.enter_context(locked(self.folder))
        asked = {"models": self.labels, "layers": self.inputs.layers, "max_tokens": self.inputs.max_tokens}
        return Record(self.folder, asked, self.settings, self.studies, self.overwrite, self.store_paths)

    def study(self, source: Source, store_name: str) -> Subject:
        """Runs the studies of one model, and returns its first stack without the model."""
        if isinstance(source.model, Store):
            self.record.admit(source.label, source.model.manifest["identity"])
            return self._measure(source.label, source.model, None)
        assert self.text is not None
        # The first tokenizer draws the sample, and the other models read the same sentences.
        inputs = replace(
            self.inputs, tokenizer=source.tokenizer, max_tokens=None if self.sampled else self.inputs.max_tokens
        )
        with planned_capture(source.model, self.text, inputs, among_others=len(self.labels) > 1) as job:
            if self.tagging and not self.sampled:
                job = replace(job, corpus=self.tagging.tag(job.corpus, self.inputs.device))
            self.text, self.sampled = job.corpus, True
            self.record.admit(source.label, job.identity)
            return self._measure(source.label, job.write(self.folder / "states" / store_name, self.overwrite), job)

    def compare(self, firsts: list[Subject]) -> None:
        for subject in firsts[:-1]:
            subject.models = firsts
            self._run_studies(subject, between_models=True)

    def _measure(self, label: str, store: Store, job: Capture | None) -> Subject:
        held = {name: store.stack(name).layers for name in store.stacks}
        layers = choose_layers(parse_layers(self.inputs.layers), held, str(store.path), len(self.labels) > 1)
        self.record.describe(label, store)
        subjects = [Subject(label, store, store.stack(stack), layers[stack], self.settings) for stack in store.stacks]
        for subject in subjects:
            subject.replay = job.replay(store, subject.stack.name) if job else None
            self._run_studies(subject, between_models=False)
            subject.replay = None
        return subjects[0]

    def _run_studies(self, subject: Subject, between_models: bool) -> None:
        run, series = Run(self.folder), (subject.label, subject.stack.name)
        for name in self.studies:
            study = STUDIES[name]
            if study.between_models == between_models and not (study.reusable and run.is_done(name, series)):
                subject.earlier_rows = run.rows_of_others(name, series)
                outcome, found = study.run(subject)
                run.add(name, outcome, found.rows, found.examples)

    def _check_labels(self, stores: list[Store]) -> None:
        known = (
            [*self.text.tags, *(self.tagging.kinds if self.tagging else ())] if self.text else list(stores[0].tokens)
        )
        for label in self.settings.label:
            if label not in known:
                have = f"They have: {', '.join(known)}." if known else "Use a tagged corpus, or pass --annotate."
                raise RepanaError(f"--label {label}: the words have no such column. {have}")
