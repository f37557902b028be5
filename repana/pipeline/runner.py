"""Carrying a run through, model by model and study by study, from wherever it stands."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError
from repana._utils.files import existing, locked
from repana._utils.paths import output_folder, slug
from repana._utils.workers import Workers, started
from repana.checkpoints.checkpoint import reads_molecules
from repana.checkpoints.hashes import hash_files
from repana.corpus.load import CorpusSource
from repana.corpus.readers.molecules import as_molecules
from repana.corpus.sentence import Corpus
from repana.extraction.capture import Capture
from repana.options import Folder, RunOptions, check_names, take
from repana.pipeline.capture import planned_capture
from repana.pipeline.options import Inputs, Settings
from repana.pipeline.plan import Table, check_thinning, choose_studies
from repana.pipeline.record import Record, poolings_of_states
from repana.pipeline.series import series_home, series_name
from repana.pipeline.sources import Source
from repana.report.html.page import write_report
from repana.results.run import RUN, Run
from repana.store.pooling import POOLINGS
from repana.store.reader import STORE, Store
from repana.store.sites import choose_layers, parse_layers
from repana.store.thinning import Kept, Reading
from repana.studies import STUDIES, Need, Skip, can_pool, run_order
from repana.studies.subject import Subject
from repana.tagging.corpus_tagging import Tagging

DEFAULT_MAX_TOKENS = 50_000
POOLED_MAX_TOKENS = 500_000


def execute(
    sources: Sequence[Source],
    corpus: CorpusSource | Corpus | None,
    out: Folder | None,
    options: Mapping[str, Any],
    reference: Source | None = None,
    report: bool = True,
) -> Run:
    check_names(options, RunOptions)
    with ExitStack() as held:
        runner = _Runner(sources, reference, corpus, out, options, held)
        for source in sorted(sources, key=lambda source: source is not reference):
            runner.study(source)
            gc.collect()  # the model must be gone before the next one loads
        runner.compare()
        runner.note_left_out()
        run = Run(runner.folder)
        if report:
            write_report(run)
    return run


class _Runner:
    def __init__(
        self,
        sources: Sequence[Source],
        reference: Source | None,
        corpus: CorpusSource | Corpus | None,
        out: Folder | None,
        options: Mapping[str, Any],
        held: ExitStack,
    ) -> None:
        """Checks all that can be checked without loading a model, and writes nothing."""
        self.held, self.labels = held, [source.label for source in sources]
        self.steps = {source.label: source.step for source in sources if source.step is not None}
        self.home = series_home(sources) if self.steps else None
        self.inputs = take(Inputs, options)
        self.overwrite: bool = options.get("overwrite", False)
        self.tagging = take(Tagging, options) if options.get("annotate") else None
        self.subjects: dict[str, list[Subject]] = {}
        """Each finished model's stacks, without the model."""
        self.sampled = False
        stores = [source.model for source in sources if isinstance(source.model, Store)]
        self.store_paths = [store.path for store in stores]
        self.text = self._read(corpus, stores, POOLED_MAX_TOKENS if options.get("label") else DEFAULT_MAX_TOKENS)
        tags = self.tagging.kinds if self.tagging else ()
        table = Table.of_corpus(self.text, tags) if self.text else Table.of_store(stores[0])
        self.settings = table.resolve(take(Settings, {**options, "reference": reference and reference.label}))
        name = self.text.name if self.text else stores[0].manifest["corpus"]["name"]
        self.folder: Path = output_folder(out, "runs", [series_name(sources)] if self.steps else self.labels, name)
        RUN.check_usable(self.folder, self.overwrite)
        for source in sources:
            source.check(self.inputs.allow_pickle)
        if self.text and self.text.domain == "text" and any(reads_molecules(source.model) for source in sources):
            self.text, table = as_molecules(self.text), replace(table, domain="molecules")
        self._choose(options.get("only"), table)
        self.domain = table.domain
        self.thin = bool(options.get("thin")) and not self.pooled
        if self.thin:
            check_thinning(self.studies, table.domain)

    def _read(self, corpus: CorpusSource | Corpus | None, stores: list[Store], max_tokens: int) -> Corpus | None:
        if len(stores) < len(self.labels):
            return self.inputs.read(corpus, max_tokens)
        if corpus is not None or self.inputs.max_tokens or self.inputs.target is not None or self.tagging:
            raise RepanaError(
                f"{stores[0].path}: a store has its sentences. Drop --corpus, --max-tokens and --annotate."
            )
        return None

    def _choose(self, only: Any, table: Table) -> None:
        """Where the question is about whole sentences, only their states are stored, and more text is read."""
        met = {Need.MODELS: len(self.labels) > 1, Need.REFERENCE: self.settings.reference}
        offered = table.offers(self.settings) | {need for need in met if met[need]}
        about_sentences = table.has_only_sentence_labels(self.settings) and not self.settings.group_by
        self.studies = choose_studies(only, offered, about_sentences, bool(self.steps), table.domain)
        self.usual = choose_studies(None, offered, False, False, table.domain) if only is None else []
        self.pooled = can_pool(self.studies, about_sentences)
        earlier = set() if self.overwrite else poolings_of_states(self.folder)
        if self.text and earlier == {True} and not self.pooled:
            raise RepanaError(
                f"{self.folder}: holds pooled states, and these studies need those of tokens. Choose another --out."
            )
        self.pooled &= False not in earlier  # a run that was begun on the states of tokens goes on with those
        if self.text and self.inputs.max_tokens is None:
            self.inputs = replace(self.inputs, max_tokens=POOLED_MAX_TOKENS if self.pooled else DEFAULT_MAX_TOKENS)

    @cached_property
    def record(self) -> Record:
        """The folder is first touched here, once a model has loaded, so that bad input costs nothing."""
        self.held.enter_context(locked(self.folder))
        asked = {
            "models": None if self.steps else self.labels,  # a series may grow
            "series": self.home,
            "layers": self.inputs.layers,
            "max_tokens": self.inputs.max_tokens,
        }
        return Record(
            self.folder, asked, self.settings, self.studies, self.overwrite, self.store_paths, self.steps, self.domain
        )

    @cached_property
    def workers(self) -> Workers:
        return self.held.enter_context(started(self.inputs.workers, self.inputs.scheduler))

    def study(self, source: Source) -> None:
        if isinstance(source.model, Store):
            self.record.admit(source.label, source.model.manifest["identity"])
            self._measure(source.label, source.model, None)
            return
        assert self.text is not None
        model, tokenizer = source.load()
        # The first tokenizer draws the sample, and the other models read the same sentences.
        inputs = replace(self.inputs, tokenizer=tokenizer, max_tokens=None if self.sampled else self.inputs.max_tokens)
        poolings = POOLINGS if self.pooled else ()
        with planned_capture(model, self.text, inputs, poolings, among_others=len(self.labels) > 1) as job:
            job = replace(job, workers=self.workers, thinning=partial(self._kept, source.label) if self.thin else None)
            if self.tagging and not self.sampled:
                job = replace(job, corpus=self.tagging.tag(job.corpus, self.inputs.device))
            self.text, self.sampled = job.corpus, True
            self.record.admit(source.label, job.identity)
            if "predictions" in self.studies and job.checkpoint.load_as and (folder := existing(job.checkpoint.name)):
                self.record.admit_head(source.label, hash_files(folder))
            self._measure(source.label, job.write(self._store_folder(source.label), self.overwrite), job)

    def compare(self) -> None:
        """A series keeps the checkpoints that it was given before, which a Trainer may have deleted since."""
        steps = self.record.content.get("steps", {})
        for label in steps.keys() - self.subjects.keys():
            if STORE.holds(folder := self._store_folder(label)) and STORE.read(folder)["complete"]:
                self.subjects[label] = self._subjects(label, Store(folder))
        if kept := [label for label in steps if label not in self.labels]:
            self.record.note(f"Kept from an earlier call: {', '.join(kept)}. --overwrite drops them.")
        firsts = [
            self.subjects[label][0] for label in sorted(steps, key=steps.get) or self.labels if label in self.subjects
        ]
        for subject in firsts:
            subject.context.models = firsts
            self._run_studies(subject, between_models=True)

    def note_left_out(self) -> None:
        if names := [name for name in self.usual if name not in self.record.content["studies"]]:
            why = "in a series" if self.steps and not self.pooled else "for a label of sentences"
            self.record.note(f"Not run {why} unless --only names them: {', '.join(names)}.")

    def _store_folder(self, label: str) -> Path:
        if self.steps:
            return self.folder / "states" / f"step-{self.record.content['steps'][label]}"
        return self.folder / "states" / (f"{self.labels.index(label) + 1}-" * (len(self.labels) > 1) + slug(label))

    def _subjects(self, label: str, store: Store) -> list[Subject]:
        held = {name: store.stack(name).layers for name in store.stacks}
        layers = choose_layers(parse_layers(self.inputs.layers), held, str(store.path), len(self.labels) > 1)
        where = self.workers, self.inputs.device
        subjects = [
            Subject(label, store, store.stack(name), layers[name], asdict(self.settings), *where) for name in held
        ]
        for subject, reference in zip(subjects, self.subjects.get(self.settings.reference or "", ()), strict=False):
            subject.context.reference = reference
        return subjects

    def _kept(self, label: str, store: Store) -> dict[str, Kept]:
        run = Run(self.folder)

        def readings(subject: Subject) -> Iterator[Reading]:
            for name in self.studies:
                subject.context.earlier_rows = run.rows_of_others(name, subject.series)
                yield from STUDIES[name].readings(subject)

        return {one.stack.name: Kept.for_all(readings(one), one.stack) for one in self._subjects(label, store)}

    def _measure(self, label: str, store: Store, job: Capture | None) -> None:
        self.subjects[label] = self._subjects(label, store)
        self.record.describe(label, store)
        for subject in self.subjects[label]:
            subject.replay = job.replay(store, subject.stack.name) if job else None
            self._run_studies(subject, between_models=False)
            if job and label == self.settings.reference:
                self._keep(subject)
            subject.replay = None

    def _run_studies(self, subject: Subject, between_models: bool) -> None:
        run = subject.context.run = Run(self.folder)
        subject.context.in_series = bool(self.steps)
        for name in run_order(self.studies):
            study = STUDIES[name]
            if (Need.MODELS in study.needs) != between_models:
                continue
            if between_models and subject is subject.context.models[-1] and not (self.steps or study.every_model):
                continue
            if Need.REFERENCE in study.needs and subject.context.reference is None:
                continue
            # In a series, which checkpoint is the last one changes.
            stands = study.reusable and not (between_models and self.steps)
            paired = bool(self.settings.reference) and not between_models
            if not (stands and run.is_done(name, subject.series, with_replicates=paired)):
                subject.context.earlier_rows = run.rows_of_others(name, subject.series)
                outcome, found = study.run(subject)
                run.add(name, outcome, found.rows, found.examples, with_replicates=not between_models)

    def _keep(self, reference: Subject) -> None:
        """Takes what the other models' studies will need of the reference, before its model goes."""
        run = Run(self.folder)
        for name in self.studies:
            done = {model for model, _ in run.done(name)}
            if (keep := STUDIES[name].keep) and reference.label in done and not done.issuperset(self.labels):
                with suppress(Skip):
                    reference.context.kept[name] = keep(reference)
