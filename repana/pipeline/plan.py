"""Which studies a run takes, and on which columns: decided and checked before any model loads."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from repana._utils.errors import RepanaError
from repana.corpus.readers.columns import find
from repana.corpus.sentence import Corpus
from repana.corpus.wordnet import SUPERSENSE
from repana.modalities import modality_named
from repana.pipeline.options import Settings
from repana.store.reader import Store
from repana.studies import STUDIES, Cost, Need
from repana.studies.common import sentences
from repana.studies.common.sentences import Columns


@dataclass(frozen=True)
class Table:
    """The columns that a corpus's tokens and sentences will have."""

    words: Sequence[str]
    sentences: Columns
    parallel: bool
    domain: str

    @classmethod
    def of_corpus(cls, corpus: Corpus, predicted_tags: Iterable[str]) -> "Table":
        words = [*corpus.tags, *predicted_tags, *["role"] * corpus.chat]
        return cls(
            words, {name: kind in (int, float) for name, kind in corpus.fields.items()}, corpus.parallel, corpus.domain
        )

    @classmethod
    def of_store(cls, store: Store) -> "Table":
        """Its second texts were never run through the model, so it is not offered as parallel."""
        return cls(
            list(store.tokens),
            sentences.columns_of(store.sentences),
            False,
            store.manifest["model"].get("domain", "text"),
        )

    def resolve(self, settings: Settings) -> Settings:
        """The settings with each column under its own name, in whatever case it was given."""
        both, own = [*self.words, *self.sentences], list(self.sentences)
        return replace(
            settings,
            label=tuple(_column("--label", name, both) for name in settings.label),
            group_by=tuple(_column("--group-by", name, both) for name in settings.group_by),
            split_by=settings.split_by and _column("--split-by", settings.split_by, own),
            pair=settings.pair and _column("--pair", settings.pair, own),
        )

    def offers(self, settings: Settings) -> set[Need]:
        has = {Need.TRANSLATIONS: self.parallel, Need.SCORED_PAIRS: sentences.score_columns(self.sentences, settings)}
        has[Need.SUPERSENSES] = SUPERSENSE in self.words
        return {need for need, met in has.items() if met}

    def has_only_sentence_labels(self, settings: Settings) -> bool:
        return bool(settings.label) and not any(label in self.words for label in settings.label)


def choose_studies(
    only: str | Iterable[str] | None, offered: Collection[Need], pooled: bool, series: bool, domain: str
) -> list[str]:
    """With `pooled`, the studies of tokens run only if they are asked for."""
    modality = modality_named(domain)
    possible = [
        name for name, study in STUDIES.items() if study.conditions <= set(offered) and study.supports(modality)
    ]
    if only is None:
        slow = [name for name in possible if series and STUDIES[name].cost == Cost.HIGH]
        usual = (name for name in possible if STUDIES[name].default and name not in slow)
        return [name for name in usual if not (pooled and Need.TOKEN_STATES in STUDIES[name].needs)]
    names = study_names(only)
    for name in names or [""]:
        if name not in possible:
            need = min(STUDIES[name].conditions.difference(offered), default=None) if name in STUDIES else None
            problem = f"{name} needs {need.description()}" if need else f"there is no study {name!r}"
            problem = (
                f"{name} is not for {domain}" if name in STUDIES and not STUDIES[name].supports(modality) else problem
            )
            choices = sorted(possible, key=lambda name: not STUDIES[name].default)
            raise RepanaError(f"--only: {problem}. Choose from: {', '.join(choices)}.")
    return [name for name in possible if name in names or STUDIES[name].accompanies]


def check_thinning(studies: Sequence[str], domain: str) -> None:
    if domain != "text":
        raise RepanaError(f"--thin: is for text, not {domain}. Drop it, and lower --max-tokens.")
    if others := [name for name in studies if not STUDIES[name].reads]:
        raise RepanaError(f"--thin: {', '.join(others)} may read any state. Drop it, or name other studies in --only.")


def study_names(only: str | Iterable[str]) -> list[str]:
    return [name.strip() for name in (only.split(",") if isinstance(only, str) else only)]


def _column(flag: str, name: str, known: Sequence[str]) -> str:
    if found := name if name in known else find(known, [name]):
        return found
    fix = "Use a tagged corpus, or pass --annotate" if flag in ("--label", "--group-by") else "Use a table that has it"
    fix = f"It has: {', '.join(known)}" if known else fix
    raise RepanaError(f"{flag} {name}: the corpus has no such column. {fix}.")
