"""The columns of a corpus, against which the options that name columns are checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from repana._utils.errors import RepanaError, option
from repana.corpus.readers.columns import find
from repana.corpus.sentence import Corpus
from repana.corpus.wordnet import SUPERSENSE
from repana.pipeline.options import Settings
from repana.store.layout import HEAD_INDEX
from repana.store.reader import Store
from repana.studies import Need
from repana.studies.common import sentences
from repana.studies.common.groups import POSITION


@dataclass(frozen=True)
class CorpusColumns:
    """The columns that the token table and the sentence table will have.

    Attributes:
        of_words: The names of the word-level labels.
        of_sentences: The example-level columns, each with whether it is numeric.
        parallel: Whether the examples have translations that a model can read.
        has_trees: Whether the words have heads.
    """

    of_words: Sequence[str]
    of_sentences: sentences.Columns
    parallel: bool
    has_trees: bool

    @classmethod
    def of_corpus(cls, corpus: Corpus, predicted_tags: Iterable[str] = ()) -> "CorpusColumns":
        """Return the columns that capturing a corpus will give, once taggers have added `predicted_tags`."""
        of_words = [*corpus.tags, *predicted_tags, *(["role"] if corpus.chat else [])]
        of_sentences = {name: kind in (int, float) for name, kind in corpus.fields.items()}
        return cls(of_words, of_sentences, corpus.parallel, bool(corpus.trees))

    @classmethod
    def of_store(cls, store: Store) -> "CorpusColumns":
        """Return a store's columns. It is never parallel, since there is no model to read its translations."""
        of_words = [name for name in store.tokens if name != HEAD_INDEX]
        return cls(of_words, sentences.columns_of(store.sentences), False, HEAD_INDEX in store.tokens)

    def resolve(self, settings: Settings) -> Settings:
        """Return the settings with each column spelled as in the corpus. Raise an error for an unknown column."""
        every, of_sentences = [*self.of_words, *self.of_sentences], list(self.of_sentences)
        return settings.updated(
            label=tuple(_find_column("label", name, every) for name in settings.label),
            group_by=tuple(_find_column("group_by", name, [*every, POSITION]) for name in settings.group_by),
            split_by=settings.split_by and _find_column("split_by", settings.split_by, of_sentences),
            pair=settings.pair and self._pair_column(settings.pair),
        )

    def _pair_column(self, name: str) -> str:
        """Return the column of second sentences. A file that was read as parallel text has them as its targets."""
        known = list(self.of_sentences)
        is_target = self.parallel and name in ("2", "target") and not find(known, [name])
        return "target" if is_target else _find_column("pair", name, known)

    def needs_met(self, settings: Settings) -> set[Need]:
        """Return the studies' needs that these columns meet."""
        is_met = {
            Need.TRANSLATIONS: self.parallel,
            Need.SCORED_PAIRS: bool(sentences.score_columns(self.of_sentences, settings)),
            Need.SUPERSENSES: SUPERSENSE in self.of_words,
            Need.TREES: self.has_trees,
        }
        return {need for need in is_met if is_met[need]}

    def asks_about_examples(self, settings: Settings) -> bool:
        """Return whether the user asks only about labels of whole examples."""
        has_word_label = any(label in self.of_words for label in settings.label)
        return bool(settings.label) and not has_word_label and not settings.group_by


def _find_column(keyword: str, name: str, known: Sequence[str]) -> str:
    """Return the known column that the option `keyword` names, ignoring case."""
    if found := name if name in known else find(known, [name]):
        return found
    if set(known) - {POSITION}:
        hint = f"It has: {', '.join(known)}."
    elif keyword in ("label", "group_by"):
        hint = f"Use a tagged corpus, or pass {option('annotate', True)}."
    else:
        hint = "Use a table that has it."
    raise RepanaError(f"{option(keyword, name)}: the corpus has no such column.", hint=hint)
