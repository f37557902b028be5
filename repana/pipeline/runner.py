"""Carry out a run: measure each model in turn, compare them, and write the report.

Work is driven by the results that are missing. A model is loaded, and its states are captured, only for a result that
no saved table holds. `repana.pipeline.reuse` decides which those are.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from repana._utils.errors import option
from repana._utils.progress import say
from repana._utils.workers import started
from repana.corpus.sentence import Corpus
from repana.options import CorpusSource, Folder
from repana.pipeline.forecast import describe_duration, expected_seconds
from repana.pipeline.model import Model
from repana.pipeline.opened_run import OpenedRun
from repana.pipeline.partial_report import PartialReport
from repana.pipeline.plan import Plan, plan_run
from repana.pipeline.record import Record
from repana.pipeline.reuse.keys import Keys, reads_reference
from repana.pipeline.reuse.sample import SharedSample
from repana.pipeline.reuse.tables import Tables
from repana.pipeline.series import renumbered
from repana.pipeline.skips import foreseen_skip, unmet_need
from repana.pipeline.sources import Source
from repana.report.html.page import write_report
from repana.results.charts import ModelStack, Outcome
from repana.results.run import Run
from repana.results.study_files import Result
from repana.store.thinning import Kept, StateRequest
from repana.studies import Need, Skip, Study
from repana.studies.subject import Context, Subject


def execute(
    sources: Sequence[Source],
    corpus: CorpusSource | Corpus | None,
    out: Folder | None,
    options: Mapping[str, Any],
    reference: Source | None = None,
    report: bool = True,
) -> OpenedRun:
    """Run the studies on the sources, reusing what `out` already holds, and return the run.

    Args:
        sources: The models.
        corpus: The inputs, or None for the default corpus or for stores.
        out: The run's folder, or None for the default one.
        options: The `RunOptions`.
        reference: The source that the others are measured against.
        report: Whether to draw the figures and write the report.
    """
    plan = plan_run(sources, corpus, out, options, reference)
    with ExitStack() as cleanup:
        _Runner(plan, cleanup, report).run()
        run = OpenedRun(plan.folder)
        if report:
            write_report(run)
    return run


class _Runner:
    """The state of one call. Only one model is in memory at a time."""

    def __init__(self, plan: Plan, cleanup: ExitStack, report: bool) -> None:
        self.plan, self.record = plan, Record(plan, cleanup)
        self.report = PartialReport(self.record) if report else None
        earlier = plan.earlier_states.record if plan.earlier_states else {}
        self.sample = SharedSample(plan, [self.record.content.get("sample"), earlier.get("sample")])
        workers = cache(lambda: cleanup.enter_context(started(plan.inputs.workers, plan.inputs.scheduler)))
        sources = {source.label: source for source in plan.sources}
        self.models = {
            label: Model(label, sources.get(label), plan, self.record, self.sample, workers, self._choose_thin_states)
            for label in self.record.ordered_labels()
        }
        self.reference = self.models.get(plan.settings.reference or "")
        self.given_order = list(self.models.values()) if plan.steps else [self.models[label] for label in plan.labels]
        self.keys = Keys(plan, self.record, {model.label: model for model in self.given_order})
        self.tables = Tables(self.record, self.keys, self.models)
        self.single_studies = [study for study in plan.studies if Need.MODELS not in study.needs]
        self.comparisons = [study for study in plan.studies if Need.MODELS in study.needs]
        self.foreseen: dict[tuple[str, ModelStack | None], str] = {}
        """The reasons for skips that were foreseen, by study and stack. A comparison is skipped for every stack."""
        self.kept: dict[str, dict[str, Any]] = {}
        """What each study's `keep` took from the reference, by the name of the reference's stack."""

    def run(self) -> None:
        """Bring every planned table up to date."""
        planned = [study.name for study in self.plan.studies]
        for study in self.plan.studies:
            self.keys.settings(study)  # This fails now if a file that the study reads is missing.
        models = sorted(self.models.values(), key=self._turn)
        self._draw_recorded_sample(models[0])
        for model in models:
            with model.active():
                model.identify()
                self.tables.remove_damaged(planned)
                self._measure(model)
        for study in self.comparisons:
            self._compare(study)
        self.tables.finish(planned)
        self._add_notes()

    def _turn(self, model: Model) -> tuple[bool, bool]:
        """Sort the reference first, and the checkpoints that only an earlier call was given last."""
        return model is not self.reference, model.label not in self.plan.labels

    def _draw_recorded_sample(self, first: Model) -> None:
        """If the record cannot rebuild the sample, let the model that drew it draw it again."""
        described = self.record.content["models"]
        if self.sample.entry is None and described:
            drawer = self.models[min(described, key=lambda model: model["number"])["label"]]
            if drawer is not first and drawer.can_load:
                with drawer.active():
                    drawer.identify()

    def _measure(self, model: Model) -> None:
        """Run the studies of a single model, and prepare what later steps need from it while it is in memory."""
        for study in self.single_studies:
            self.tables.remove(study, set(model.series) - set(self._series_for(study, model)))
        self._announce(model)
        for series in model.series:
            for study in self.single_studies:
                if series in self._series_for(study, model) and not self.tables.reuse(study, series):
                    self.tables.save(study, self._compute(study, model, series))
                    self._update_report(study, series)
        if model is self.reference:
            for study in filter(reads_reference, self.single_studies):
                if any(self._is_missing(study, other) for other in self.models.values() if other is not model):
                    self._reference_subjects(study)
        if model.is_loaded and any(map(self._comparison_needs_states, self.comparisons)):
            model.subjects()
        model.complete_store()

    def _compare(self, study: Study) -> None:
        """Run a study of several models on the first stack of each."""
        self.tables.remove_incomparable(study)
        wanted = [series for model in self.given_order for series in self._series_for(study, model)]
        self.tables.remove(study, {model.series[0] for model in self.given_order} - set(wanted))
        for series in wanted:
            if not self.tables.reuse(study, series):
                self.tables.save(study, self._compute(study, self.models[series[0]], series))
                self._update_report(study, series)

    def _update_report(self, study: Study, series: ModelStack) -> None:
        """Show the results so far, after a study has been computed for one stack."""
        last = max(reversed(self.models.values()), key=self._turn)
        is_last_stack = series[0] == last.label and series == last.series[-1]
        ordered = [*self.single_studies, *self.comparisons]
        pending = ordered[ordered.index(study) + 1 :] if is_last_stack or study in self.comparisons else ordered
        if self.report:
            self.report.update([study.name for study in pending])

    def _series_for(self, study: Study, model: Model) -> list[ModelStack]:
        """Return the stacks of a model that a study runs on."""
        if Need.REFERENCE in study.needs and (self.reference is None or self.reference is model):
            return []
        if Need.MODELS in study.needs:
            has_nothing_to_add = model is self.given_order[-1] and not (self.plan.steps or study.every_model)
            return [] if has_nothing_to_add else model.series[:1]
        if Need.REFERENCE in study.needs and self.reference:
            return model.series[: len(self.reference.series)]
        return model.series

    def _is_missing(self, study: Study, model: Model) -> bool:
        """Return whether, as far as the record shows, a study has yet to be computed for a model."""
        return not model.is_described or not all(
            self.tables.is_available(study, series) for series in self._series_for(study, model)
        )

    def _comparison_needs_states(self, study: Study) -> bool:
        """Return whether a study of several models is expected to be computed."""
        if (study.name, None) in self.foreseen:
            return False
        models = self.models.values()
        return not all(model.is_described for model in models) or any(self._is_missing(study, one) for one in models)

    def _announce(self, model: Model) -> None:
        """If the model's states are about to be captured, announce the studies that will be skipped, and the time."""
        studies = [study for study in self.single_studies if self._is_missing(study, model)]
        studies += filter(self._comparison_needs_states, self.comparisons)
        if not studies or not model.can_load or model.has_states():
            return
        subjects = model.subjects_without_states()
        for study in studies:
            is_comparison = study in self.comparisons
            for subject in subjects[:1] if is_comparison else subjects:
                if not is_comparison and subject.series not in self._series_for(study, model):
                    continue
                self._set_context(study, model, subject)
                if reason := foreseen_skip(study, subject, self.plan.settings):
                    self.foreseen[study.name, None if is_comparison else subject.series] = reason
                    name = " ".join(subject.series) if len(subjects) > 1 else model.label
                    say(f"{study.name} will be skipped for {name}. {reason}")
        skipped = {name for name, series in self.foreseen if series in (None, model.series[-1])}
        seconds = expected_seconds(model.network, subjects, [study for study in studies if study.name not in skipped])
        say(f"{model.label}: capture and studies should take {describe_duration(seconds)}.")

    def _compute(self, study: Study, model: Model, series: ModelStack) -> Result:
        """Run a study on one stack, and return its result or the reason why it was skipped."""
        reason = self.foreseen.get((study.name, series)) or self.foreseen.get((study.name, None))
        if not reason and not (model.can_load or model.has_states()):
            reason = "The run no longer has its states. Give this checkpoint again."
        if reason:
            return Result.of(Outcome(*series, skipped=reason), [])
        position = model.series.index(series)
        references = self._reference_subjects(study) if reads_reference(study) and model is not self.reference else []
        peers = self._first_subjects() if Need.MODELS in study.needs else None
        subject = model.subjects()[position]
        self._set_context(study, model, subject)
        subject.context.models = peers or [subject]
        subject.context.reference = references[position] if position < len(references) else None
        outcome, findings = study.run(subject)
        step = {"step": self.record.steps[model.label]} if self.plan.steps else {}
        return Result.of(outcome, [row | step for row in findings.rows], findings.examples)

    def _set_context(self, study: Study, model: Model, subject: Subject) -> None:
        """Give a subject the saved tables that the study may read, and the loaded model if it may run it."""
        run = Run(self.plan.folder)
        if study.reads_all_tables:
            run.studies = self.keys.tables_read_by(study)
        subject.context = Context([subject], run=run, in_series=bool(self.plan.steps))
        if (first := self.keys.first_series(study)) and first != subject.series:
            subject.context.earlier_rows = run.rows_of(study.name, first)
        model.give_model(subject, study)

    def _first_subjects(self) -> list[Subject]:
        """Return the first stack of every model whose states exist or can be captured."""
        subjects = []
        for model in self.given_order:
            if model.can_load or model.has_states():
                with model.active():
                    subjects.append(model.subjects()[0])
        return subjects

    def _reference_subjects(self, study: Study) -> list[Subject]:
        """Return the reference's stacks, with whatever the study keeps from its loaded model."""
        if (reference := self.reference) is None:
            return []
        with reference.active():
            subjects = reference.subjects()
            if study.keep and reference.can_load and study.name not in self.kept:
                self.kept[study.name] = {}
                for subject in subjects:
                    self._set_context(study, reference, subject)
                    with suppress(Skip):
                        if not unmet_need(study, subject, self.plan.settings):
                            self.kept[study.name][subject.stack.name] = study.keep(subject)
        for subject in subjects:
            stack = subject.stack.name
            subject.context.kept = {name: by_stack[stack] for name, by_stack in self.kept.items() if stack in by_stack}
        return subjects

    def _choose_thin_states(self, model: Model, subjects: list[Subject]) -> dict[str, Kept]:
        """Return the states of each stack that the planned studies will read."""

        def state_requests(subject: Subject) -> Iterator[StateRequest]:
            for study in self.plan.studies:
                self._set_context(study, model, subject)
                yield from study.state_requests(subject)

        return {subject.stack.name: Kept.for_all(state_requests(subject), subject.stack) for subject in subjects}

    def _add_notes(self) -> None:
        """Note how the run's checkpoints, steps and studies differ from what the user may expect."""
        if kept := [label for label in self.models if label not in self.plan.labels]:
            self.record.note(f"Kept from an earlier call: {', '.join(kept)}. {option('overwrite', True)} drops them.")
        if moved := renumbered(self.plan.steps):
            self.record.note(f"Steps are counted across stages, so they differ from the names of: {', '.join(moved)}.")
        thinned = [label for label, model in self.models.items() if model.can_load and model.is_thin]
        if thinned and self.plan.can_thin and not self.plan.thin:
            self.record.note(
                f"The disk has no room for all states of {', '.join(thinned)}, so only those that the studies read "
                f"are stored, as with {option('thin', True)}. The tables are the same."
            )
        if self.plan.quick:
            self.record.note(
                f"This is a first look, with small samples and wide intervals. For numbers to publish, repeat it "
                f"without {option('quick', True)}, in another folder."
            )
        if names := [name for name in self.plan.left_out if name not in self.record.content["studies"]]:
            is_too_slow = (self.plan.steps or self.plan.quick) and not self.plan.pooled
            why = (
                f"they are slow {'in a series' if self.plan.steps else 'for a first look'}"
                if is_too_slow
                else f"whole {self.plan.modality.example.plural} are labelled"
            )
            self.record.note(f"Not run, because {why}: {', '.join(names)}. To run them, name them in {option('only')}.")
