"""Load the taggers that a corpus needs, and run them over it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from repana._utils.errors import RepanaError, option
from repana._utils.progress import progress
from repana.corpus.sentence import Corpus, Sentence
from repana.corpus.words import split_words
from repana.extraction.batching import windows
from repana.modalities import modality_named
from repana.options import Folder
from repana.tagging.stanza_tagger import stanza_tagger
from repana.tagging.supertagger_training import load_supertagger
from repana.tagging.tagger import Tagger

_KINDS = ("upos", "ccg")


@dataclass(frozen=True)
class Tagging:
    """The tagging options: which kinds of tags to predict, for which language, and with which models."""

    tags: str | Iterable[str] | None = None
    lang: str = "en"
    stanza_dir: Folder | None = None
    supertagger: Folder | None = None

    def __post_init__(self) -> None:
        # The default supertagger supports only English.
        available = _KINDS if self.lang == "en" or self.supertagger else ("upos",)
        names = [
            name.strip() for name in (self.tags.split(",") if isinstance(self.tags, str) else self.tags or available)
        ]
        for name in names:
            if name not in available:
                raise RepanaError(
                    f"{option('tags', name)}: there is no such tagger for {self.lang!r}.",
                    hint=f"Choose from: {', '.join(available)}.",
                )
        object.__setattr__(self, "tags", names)

    @property
    def kinds(self) -> list[str]:
        """The requested kinds of tags, in the order in which they are predicted."""
        return [kind for kind in _KINDS if kind in (self.tags or ())]

    def tag(self, corpus: Corpus, device: str) -> Corpus:
        """Return an in-memory copy of the corpus with its missing tags predicted."""
        taggers = self.taggers(corpus, device)
        sentences = list(self.apply(corpus, taggers))
        notes = tuple(f"The {kind} tags are model-labelled, by {tagger.credit}." for kind, tagger in taggers.items())
        tagged = Corpus.survey(corpus.name, lambda: iter(sentences), corpus.notes + notes)
        return replace(
            tagged, sample=corpus.sample, label=corpus.label, warnings=corpus.warnings, context=corpus.context
        )

    def taggers(self, corpus: Corpus, device: str) -> dict[str, Tagger]:
        """Load a tagger for each requested kind of tag that the corpus lacks."""
        if not modality_named(corpus.domain).has_words:
            raise RepanaError(
                f"{corpus.name}: holds {corpus.domain}, which have no words to tag.", hint="Give a text corpus."
            )
        load = {
            "upos": lambda: stanza_tagger(self.lang, self.stanza_dir, device),
            "ccg": lambda: load_supertagger(self.supertagger, device),
        }
        return {kind: load[kind]() for kind in self.kinds if kind not in corpus.tags}

    def apply(self, corpus: Corpus, taggers: dict[str, Tagger]) -> Iterable[Sentence]:
        """Yield the corpus's sentences with the tags that `taggers` predict, splitting them into words if needed."""
        with progress("Tagging", corpus.size) as advance:
            for window in windows(corpus.read()):
                sentences = [
                    replace(sentence, words=sentence.words or split_words(sentence.text, clitics=self.lang == "en"))
                    for sentence in window
                ]
                for kind, tagger in taggers.items():
                    sentences = [_with_tags(*pair, kind) for pair in zip(sentences, tagger.tag(sentences), strict=True)]
                yield from sentences
                advance(len(window))


def _with_tags(sentence: Sentence, tags: Sequence[str | None], kind: str) -> Sentence:
    """Return a copy of a sentence with one predicted tag per word, marked as model-labelled."""
    pairs = zip(sentence.words or (), tags, strict=True)
    words = tuple(word._replace(tags={**word.tags, kind: tag}) if tag else word for word, tag in pairs)
    return replace(sentence, words=words, model_labelled=(*sentence.model_labelled, kind))
