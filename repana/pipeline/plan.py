"""Plan a run: check the arguments and resolve the automatic settings, before any model loads or any file changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, option
from repana._utils.paths import output_folder
from repana.checkpoints.checkpoint import adapt_corpus
from repana.corpus.sentence import Corpus
from repana.modalities import modality_named
from repana.modalities.base import Modality
from repana.options import CorpusSource, Folder, RunOptions, check_names, split_list, take
from repana.pipeline.columns import CorpusColumns
from repana.pipeline.options import Inputs, Settings
from repana.pipeline.reuse.earlier_states import EarlierStates
from repana.pipeline.series import series_name
from repana.pipeline.sources import Source
from repana.results.run import RUN
from repana.store.reader import Store
from repana.studies import STUDIES, Cost, Need, Study, can_pool, run_order
from repana.studies.budget import Budget, default_budget, quick_budget
from repana.tagging.corpus_tagging import Tagging

DEFAULT_MAX_TOKENS = 50_000
POOLED_MAX_TOKENS = 500_000
QUICK_MAX_TOKENS = 10_000


@dataclass(frozen=True)
class Plan:
    """What one call of `analyze`, `compare` or `norms` will do."""

    sources: Sequence[Source]
    """The models, in the order in which they were given."""
    corpus: Corpus | None
    """The whole corpus, or None if every source is a store."""
    modality: Modality
    folder: Path
    inputs: Inputs
    settings: Settings
    tagging: Tagging | None
    studies: Sequence[Study]
    """The studies to run. Each comes after those whose tables it reads."""
    left_out: Sequence[str]
    """The default studies that do not run, in a first look, in a series, or if only whole examples are labelled."""
    pooled: bool
    """Whether only pooled states are captured."""
    thin: bool
    can_thin: bool
    """Whether a thin store may stand in for a full one that does not fit on the disk."""
    quick: bool
    overwrite: bool
    earlier_states: EarlierStates | None

    @property
    def budget(self) -> Budget:
        """The sample sizes."""
        return quick_budget() if self.quick else default_budget()

    @property
    def labels(self) -> list[str]:
        """The labels of the models that were given."""
        return [source.label for source in self.sources]

    @property
    def steps(self) -> dict[str, int]:
        """Each given checkpoint's training step. It is empty unless the run is a series."""
        return {source.label: source.step for source in self.sources if source.step is not None}


def plan_run(
    sources: Sequence[Source],
    corpus: CorpusSource | Corpus | None,
    out: Folder | None,
    options: Mapping[str, Any],
    reference: Source | None = None,
) -> Plan:
    """Return the plan for a call, or raise an error for anything that is wrong and can be seen without a model."""
    check_names(options, RunOptions)
    inputs, overwrite = take(Inputs, options), bool(options.get("overwrite"))
    settings = take(Settings, {**options, "reference": reference and reference.label})
    quick = bool(options.get("quick"))
    if quick and options.get("lenses") is None:  # A tuned lens needs more text than a first look has.
        settings = settings.updated(lenses="logit")
    tagging = take(Tagging, options) if options.get("annotate") else None
    earlier_states = None if options.get("states") is None else EarlierStates.open(options["states"])
    is_series = any(source.step is not None for source in sources)

    examples = None
    stores = [source.model for source in sources if isinstance(source.model, Store)]
    if len(stores) == len(sources):
        _refuse_corpus_options(stores[0], corpus, inputs, tagging)
        name, domain = stores[0].manifest["corpus"]["name"], stores[0].domain
        columns = CorpusColumns.of_store(stores[0])
    else:
        if earlier_states and inputs.max_tokens is None:
            inputs = inputs.updated(max_tokens=earlier_states.max_tokens)
        if quick and inputs.max_tokens is None:
            inputs = inputs.updated(max_tokens=QUICK_MAX_TOKENS)
        examples = inputs.read(corpus, POOLED_MAX_TOKENS if settings.label else DEFAULT_MAX_TOKENS)
        for source in sources:
            source.check(inputs.allow_pickle)
            examples = adapt_corpus(source.model, examples)
        name, domain = examples.name, examples.domain
        columns = CorpusColumns.of_corpus(examples, tagging.kinds if tagging else ())
    if inputs.context and settings.pair:
        raise RepanaError(f"{option('pair')}: windows of running text have no partner.", f"Remove {option('context')}.")
    settings, modality = columns.resolve(settings), modality_named(domain)

    names = [series_name(sources)] if is_series else [source.label for source in sources]
    folder = output_folder(out, "runs", names, name)
    if quick and out is None:  # The full run draws another sample, so it needs a folder of its own.
        folder = folder.with_name(f"{folder.name}-quick")
    RUN.check_usable(folder, overwrite)
    if earlier_states and overwrite:
        earlier_states.require_outside(folder)
    record = RUN.read(folder) if RUN.holds(folder) and not overwrite else {}

    needs_met = columns.needs_met(settings)
    needs_met |= {Need.MODELS} if len(sources) > 1 else set()
    needs_met |= {Need.REFERENCE} if reference else set()
    possible = [study for study in STUDIES.values() if study.conditions <= needs_met and study.supports(modality)]
    about_examples = columns.asks_about_examples(settings)
    if options.get("only") is None:
        chosen = _default_studies(possible, about_examples, is_series or quick)
        left_out = [study.name for study in possible if study.default and study.name not in chosen]
    else:
        chosen, left_out = _named_studies(split_list(options["only"]), possible, needs_met, modality), []
    chosen = _with_dependents(chosen, [study for study in possible if study.name in record.get("studies", ())])

    # Token states answer every question that pooled states do, so they are never given up.
    has_token_states = any(not identity["pooling"] for identity in record.get("states", {}).values())
    has_token_states |= earlier_states is not None and earlier_states.has_token_states
    pooled = can_pool(chosen, about_examples) and not has_token_states
    if examples and inputs.max_tokens is None:
        inputs = inputs.updated(max_tokens=POOLED_MAX_TOKENS if pooled else DEFAULT_MAX_TOKENS)
    thin, obstacle = bool(options.get("thin")) and not pooled, _obstacle_to_thinning(chosen, modality)
    if thin and obstacle:
        raise obstacle
    return Plan(
        sources=sources,
        corpus=examples,
        modality=modality,
        folder=folder,
        inputs=inputs,
        settings=settings,
        tagging=tagging,
        studies=[STUDIES[name] for name in run_order(name for name in STUDIES if name in chosen)],
        left_out=left_out,
        pooled=pooled,
        thin=thin,
        can_thin=not pooled and not obstacle,
        quick=quick,
        overwrite=overwrite,
        earlier_states=earlier_states,
    )


def reads_table_of(study: Study, other: Study) -> bool:
    """Return whether `study` reads the table of `other`. Studies of several models run after those of one model."""
    if other.reads_all_tables or (Need.MODELS in other.needs and Need.MODELS not in study.needs):
        return False
    return study.reads_all_tables or other.name in study.depends_on


def _refuse_corpus_options(store: Store, corpus: Any, inputs: Inputs, tagging: Tagging | None) -> None:
    """Raise an error if an option describes a corpus, although every model is given as a store."""
    if corpus is not None or inputs.max_tokens or inputs.context or inputs.target is not None or tagging:
        raise RepanaError(
            f"{store.path}: a store has its own sentences.",
            hint=f"Remove {', '.join(map(option, ('corpus', 'target', 'max_tokens', 'context')))} and "
            f"{option('annotate')}.",
        )


def _default_studies(possible: Sequence[Study], about_examples: bool, only_cheap: bool) -> list[str]:
    """Return the studies that run when the user names none."""
    return [
        study.name
        for study in possible
        if study.default
        and not (only_cheap and study.cost == Cost.HIGH)
        and not (about_examples and Need.TOKEN_STATES in study.needs)
    ]


def _named_studies(
    names: Sequence[str], possible: Sequence[Study], needs_met: Collection[Need], modality: Modality
) -> list[str]:
    """Return the studies that the user named, and those that always accompany them. Refuse any that cannot run."""
    for name in names or [""]:
        if (study := STUDIES.get(name)) in possible:
            continue
        if study is None:
            problem = f"there is no study {name!r}"
        elif not study.supports(modality):
            problem = f"{name} is not for {modality.name}"
        else:
            problem = f"{name} needs {min(study.conditions.difference(needs_met)).description()}"
        choices = [study.name for study in sorted(possible, key=lambda study: not study.default)]
        raise RepanaError(f"{option('only')}: {problem}.", hint=f"Choose from: {', '.join(choices)}.")
    return [study.name for study in possible if study.name in names or study.accompanies]


def _with_dependents(chosen: Sequence[str], saved: Sequence[Study]) -> list[str]:
    """Add the saved studies that read a chosen study's table, so that they stay in step with it."""
    names = list(chosen)
    for name in names:  # The list grows, so that the dependents of dependents are found too.
        names += [study.name for study in saved if study.name not in names and reads_table_of(study, STUDIES[name])]
    return names


def _obstacle_to_thinning(studies: Sequence[str], modality: Modality) -> RepanaError | None:
    """Return an error unless every study can say in advance which states it will read."""
    if not modality.has_words:
        return RepanaError(
            f"{option('thin')}: is for text, not {modality.name}.", hint=f"Remove it, and lower {option('max_tokens')}."
        )
    if unknown := [name for name in studies if not STUDIES[name].reads]:
        return RepanaError(
            f"{option('thin')}: {', '.join(unknown)} may read any state.",
            hint=f"Remove it, or name other studies in {option('only')}.",
        )
    return None
