"""The `Study` declaration, and what a study returns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from repana._utils.errors import RepanaError, option
from repana.extraction.devices import is_out_of_memory
from repana.measures.jackknife import GROUPS
from repana.modalities.base import Modality
from repana.results.about import About
from repana.results.charts import Chart, Outcome
from repana.store.sites import Site
from repana.store.thinning import StateRequest
from repana.studies.options import OPTION_NAMES, TOKEN_OPTIONS, Options
from repana.studies.phrases import more_data, pooled_only
from repana.studies.requirements import CONDITIONS, TOKEN_LAYERS, Cost, Need, Pooling, Preview
from repana.studies.rows import Row
from repana.studies.subject import Subject

MIN_DISTINCT_EXAMPLES = 2 * GROUPS


def reads_no_states(subject: Subject) -> Iterable[StateRequest]:
    """Stand as `Study.reads` for a study that reads only tables or the model."""
    return ()


class Skip(Exception):
    """Raised by a study that cannot give a trustworthy result. The message gives the reason and the remedy.

    Examples:
        >>> str(Skip("It needs 50 sentences. Use a larger corpus."))
        'It needs 50 sentences. Use a larger corpus.'
    """


@dataclass
class Findings:
    """What a study returns for one stack of one model.

    Attributes:
        rows: Rows of the result table, from `subject.row`.
        charts: How to draw the rows.
        warnings: Problems that the report shows at its top.
        omissions: Parts of the study that could not be done, each with its cause and remedy.
        examples: Passages of the corpus, which are saved apart from the tables.

    Examples:
        >>> Findings(warnings=["layer 3 is constant."]).rows
        []
    """

    rows: list[Row] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    examples: dict[str, Any] | None = None

    def add_site(self, kind: str, other: "Findings") -> None:
        """Add the same study's findings at a site inside the blocks, except its examples and any repeated remarks."""
        self.rows += other.rows
        self.charts += [replace(chart, site=kind) for chart in other.charts]
        self.warnings += [f"at the {kind} site: {text}" for text in other.warnings if text not in self.warnings]
        self.omissions += [f"at the {kind} site, {text}" for text in other.omissions if text not in self.omissions]


@dataclass(frozen=True, kw_only=True, eq=False)
class Study:
    """A study's function, with everything that the planner and the runner need to know about it."""

    name: str
    compute: Callable[[Subject], Findings]
    version: int
    """Raise it whenever the table changes, so that saved tables are recomputed."""
    order: int = 1000
    """Its position in reports, lowest first."""
    needs: Collection[Need] = TOKEN_LAYERS
    uses_model: bool = False
    """Whether it measures more when the model is available, although it does not need the model."""
    uses_head: bool = False
    """Whether it reads the language head if there is one, although it does not need one."""
    every_site: bool = False
    """Whether it also runs on the chosen sites inside the blocks. It must then read states only through its subject."""
    uses_sites: bool = False
    """Whether it reads the chosen sites inside the blocks by itself, together with the blocks' outputs."""
    pooling: Pooling = Pooling.ENOUGH
    options: tuple[str, ...] = TOKEN_OPTIONS
    """The options that it reads, directly or through helpers. Reading another raises an error."""
    options_without_words: tuple[str, ...] = ()
    """Further options that it reads for modalities other than text."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Values of its own, which it reads like options."""
    optional_packages: tuple[str, ...] = ()
    """Modules without which it leaves out a part. Installing one recomputes its table."""
    reads: Callable[[Subject], Iterable[StateRequest]] | None = None
    """Lists the states that it will read, from the token table alone. A thin store needs this."""
    check: Callable[[Preview], None] | None = None
    """Raises `Skip` for reasons that can be foreseen before capture. It is called again before `compute`."""
    keep: Callable[[Subject], Any] | None = None
    """Takes something from the reference's loaded model, which the other models find in its `context.kept`."""
    min_examples: int = MIN_DISTINCT_EXAMPLES
    """The fewest distinct examples that it runs on."""
    cost: Cost = Cost.MEDIUM
    default: bool = True
    """Whether it runs when the user names no studies."""
    accompanies: bool = False
    """Whether it runs whenever its needs are met, even when the user names other studies."""
    suites: tuple[str, ...] = ()
    """The named sets of studies that it belongs to, such as those that `repana norms` runs."""
    depends_on: tuple[str, ...] = ()
    """The studies whose tables it reads."""
    reads_all_tables: bool = False
    """Whether it reads the table of every other study, and so runs last."""
    matches_first_model: bool = False
    """Whether it takes automatic settings from the first model's rows, in `context.earlier_rows`."""
    every_model: bool = False
    """For a study of several models: whether it runs on the last one too, which has no later model to compare with."""
    reusable: bool = True
    """Whether a saved table can be reused."""
    about: About = field(default_factory=About)
    """Its section of the report, its findings for the summary, and its methods with their references."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "needs", frozenset(self.needs))
        for name in (*self.options, *self.options_without_words):
            if name not in OPTION_NAMES:
                raise RepanaError(
                    f"Study {self.name}: there is no option {name!r}.",
                    hint=f"Put values of your own in `parameters`, or choose from: {', '.join(OPTION_NAMES)}.",
                )

    @property
    def conditions(self) -> frozenset[Need]:
        """The needs without which the study is no part of a run."""
        return CONDITIONS.intersection(self.needs)

    def supports(self, modality: Modality) -> bool:
        """Return whether the study applies to this kind of input."""
        return all(need.allows(modality) for need in self.needs)

    def options_for(self, modality: Modality) -> tuple[str, ...]:
        """Return the names of the options that the study reads for this kind of input."""
        return self.options if modality.has_words else self.options + self.options_without_words

    def option_values(self, options: Mapping[str, Any], modality: Modality) -> dict[str, Any]:
        """Return the options and parameters that the study's table depends on, with their values."""
        values = Options(options)
        return {name: getattr(values, name) for name in self.options_for(modality)} | dict(self.parameters)

    def skip_reason(self, preview: Preview) -> str | None:
        """Return why the study will be skipped, or None if nothing in the preview rules it out."""
        try:
            self._check(replace(preview, options=Options(preview.options)))
        except Skip as reason:
            return str(reason)
        return None

    def state_requests(self, subject: Subject) -> list[StateRequest]:
        """Return the states that a thin store must keep for this study."""
        state_requests = self._requests_at_site(subject)
        for kind in self._inner_kinds(subject):
            with suppress(Skip), self._subject_at(subject, kind) as inner:
                for request in self._requests_at_site(inner):
                    state_requests.append(
                        request._replace(layers=[Site(Site.of(site).layer, kind) for site in request.layers])
                    )
        return state_requests

    def _requests_at_site(self, subject: Subject) -> list[StateRequest]:
        """Return the states that the study will read at the subject's own kind of site."""
        assert self.reads is not None
        state_requests = []
        with self._restricted(subject):
            with suppress(Skip):  # `compute` will stop at the same point
                self._check_input(subject.preview())
                for request in self.reads(subject):
                    state_requests.append(StateRequest(*request))
            if "standardize" in self.options and subject.options.standardize:
                state_requests.append(StateRequest(subject.sites, subject.states.scaling_rows))
        return state_requests

    def run(self, subject: Subject) -> tuple[Outcome, Findings]:
        """Run the study on one subject. If it is skipped, the outcome gives the reason and the findings are empty."""
        try:
            findings = self._run_at_site(subject)
        except Skip as reason:
            return Outcome(subject.label, subject.stack.name, skipped=str(reason)), Findings()
        for kind in self._inner_kinds(subject):
            try:
                with self._subject_at(subject, kind) as inner:
                    findings.add_site(kind, self._run_at_site(inner))
            except Skip as reason:
                findings.omissions.append(f"the {kind} site. {reason}")
        texts = tuple(findings.charts), tuple(findings.warnings), tuple(findings.omissions)
        return Outcome(subject.label, subject.stack.name, *texts, notes=tuple(self._sample_notes(subject))), findings

    def _run_at_site(self, subject: Subject) -> Findings:
        """Run the study at the subject's own kind of site and return its findings. Raise `Skip` if it cannot run."""
        for involved in self._involved(subject):
            self._check(involved.preview())
        with self._restricted(subject):
            findings = self._compute_with_cpu_fallback(subject)
        if not findings.rows:
            raise Skip("It found nothing to measure. Check that the states vary.")
        return findings

    def _inner_kinds(self, subject: Subject) -> Sequence[str]:
        """Return the kinds of site inside the blocks that the study runs on."""
        return subject.inner_kinds if self.every_site else ()

    def _subject_at(self, subject: Subject, kind: str) -> AbstractContextManager[Subject]:
        """Return a context with the subject for a kind of site. Raise `Skip` if a model that is read lacks it."""
        for involved in (subject, *self._involved(subject)):
            if not involved.layers_at(kind):
                raise Skip(f"{involved.label} has none in the chosen layers of its {involved.stack.name}.")
        return subject.at(kind)

    def _sample_notes(self, subject: Subject) -> Iterator[str]:
        """Yield notes on what was left out of the sample. They are equal in all studies, so a report shows one."""
        if repeats := int(subject.columns.is_repeat.sum()):
            noun = subject.modality.example
            yield (
                f"Repeats of an earlier {noun} add no evidence, so studies measure each only once: "
                f"{repeats:,} of {noun.count(len(subject.store.sentences))} are repeats."
            )
        drops_sinks = "keep_sinks" in self.options and not subject.options.keep_sinks
        if drops_sinks and subject.sinks.found is not None and (note := subject.sinks.note()):
            yield note

    def _visible_options(self, options: Options, modality: Modality) -> Options:
        """Return a view of the options that shows only this study's."""
        declared = (*self.options_for(modality), *self.parameters)
        return options.updated(**self.parameters).restricted(self.name, declared)

    def _restricted(self, subject: Subject) -> AbstractContextManager[Any]:
        """Return a context in which the subject, and every model related to it, shows only this study's options."""
        restrictions = ExitStack()
        for related in subject.related():
            restrictions.enter_context(related.using(self._visible_options(related.options, related.modality)))
        return restrictions

    def _involved(self, subject: Subject) -> Iterator[Subject]:
        """Yield the subjects whose states the study reads."""
        yield from subject.context.models if Need.MODELS in self.needs else [subject]
        if Need.REFERENCE in self.needs and subject.context.reference is not None:
            yield subject.context.reference

    def _compute_with_cpu_fallback(self, subject: Subject) -> Findings:
        """Call `compute`, and call it again on the CPU if the GPU runs out of memory."""
        try:
            return self.compute(subject)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        for related in subject.related():
            related.leave_gpu()
        return self.compute(subject)

    def _check_input(self, preview: Preview) -> None:
        """Raise `Skip` if the corpus is of the wrong modality or too small for an interval."""
        if not self.supports(preview.modality):
            raise Skip(f"It does not apply to a model of {preview.modality.name}.")
        if preview.num_examples is not None and preview.num_examples < self.min_examples:
            raise Skip(
                f"An interval needs {self.min_examples} different {preview.modality.example.plural}, "
                f"and there are {preview.num_examples}. {more_data()}"
            )

    def _check(self, preview: Preview) -> None:
        """Raise `Skip` if a declared need is not met, or if the study's own check fails."""
        self._check_input(preview)
        if Need.TOKEN_STATES in self.needs and preview.pooled:
            raise Skip(pooled_only())
        if Need.LIVE_MODEL in self.needs and not preview.has_model:
            raise Skip("It runs the model, and a store holds only states. Analyse the checkpoint itself.")
        no_layers = preview.layers is not None and not preview.layers
        if no_layers or (Need.NUMBERED_LAYER in self.needs and preview.has_too_few_layers(1)):
            raise Skip(f"No numbered layer of this stack was chosen. Add some to {option('layers')}.")
        if self.check is not None:
            self.check(replace(preview, options=self._visible_options(preview.options, preview.modality)))
