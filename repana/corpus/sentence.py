"""What every reader yields."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from repana._utils.errors import RepanaError

_MOST_NAMED = 20


class Word(NamedTuple):
    """A span of a sentence's text, and its tags by name (`upos`, `ccg`, ...). A missing tag is absent."""

    start: int
    end: int
    tags: Mapping[str, str] = {}


class Turn(NamedTuple):
    """A message of a conversation, and the span of the sentence's text that is its content."""

    start: int
    end: int
    message: Mapping[str, Any]


class Media(Protocol):
    """A handle to the content of an example that is not text, such as an image."""

    @property
    def sha256(self) -> str:
        """The checksum of the content, which is part of the corpus's own checksum."""


@dataclass(frozen=True)
class Sentence:
    """An example of any domain. The text of a molecule is its SMILES, and that of an image is its name."""

    text: str
    words: tuple[Word, ...] | None = None
    """None where the file does not say what the words are."""
    target: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The other columns of the user's file."""
    model_labelled: tuple[str, ...] = ()
    """The tags that a model predicted."""
    turns: tuple[Turn, ...] = ()
    """If it is a conversation."""
    media: Media | None = None
    """The content, if the example is not text."""

    @property
    def forms(self) -> list[str]:
        return [self.text[word.start : word.end] for word in self.words or ()]


class Draw(NamedTuple):
    """The outcome of sampling, from which the sample can be rebuilt. It can be saved as a JSON list."""

    positions: Sequence[int]
    """The positions of the chosen examples in the corpus, ascending."""
    tokens: int
    passed_over: int
    """How many examples were drawn but were too long to fit."""


@dataclass(frozen=True)
class Corpus:
    """Sentences that can be read again and again, and are never held all at once."""

    name: str
    read: Callable[[], Iterator[Sentence]]
    size: int
    sha256: str
    """Of the sentences as read, so the same text gzipped or renamed is the same corpus."""
    tags: tuple[str, ...]
    fields: Mapping[str, type]
    """The other columns, each bool, int, float or str."""
    model_labelled: tuple[str, ...]
    parallel: bool
    notes: tuple[str, ...]
    sample: str | None = None
    """Identifies the sentences that were drawn, if this is only a part of the corpus."""
    chat: bool = False
    domain: str = "text"
    """Or images, or molecules."""
    label: str | None = None
    """The column that its examples are usually classed or scored by."""
    languages: tuple[str, ...] = ()
    """The ISO codes of the text's language and then of the targets', as far as the catalogue gives them."""
    draw: Draw | None = None
    """How the examples were drawn, if this is a sample."""

    def select(self, positions: Sequence[int]) -> Iterator[Sentence]:
        """Yield the examples at the given ascending positions."""
        wanted = set(positions)
        return (sentence for position, sentence in enumerate(self.read()) if position in wanted)

    @property
    def noun(self) -> str:
        return "sentences" if self.domain == "text" else self.domain

    @classmethod
    def survey(cls, name: str, read: Callable[[], Iterator[Sentence]], notes: tuple[str, ...] = ()) -> "Corpus":
        """Reads everything once, so that a fault on the last line shows before any long work."""
        digest, size, blank, targets, chat = hashlib.sha256(), 0, 0, 0, False
        tags: set[str] = set()
        predicted: set[str] = set()
        kinds: dict[str, set[type]] = defaultdict(set)
        for sentence in read():
            if _is_blank(sentence):
                blank += 1
                continue
            size += 1
            targets += sentence.target is not None
            chat |= bool(sentence.turns)
            try:
                content = (sentence.text, sentence.words, sentence.target, sentence.fields, sentence.model_labelled)
                digest.update(json.dumps((*content, *sentence.turns), ensure_ascii=False).encode())
                digest.update(sentence.media.sha256.encode() if sentence.media else b"")
            except UnicodeEncodeError:
                raise RepanaError(
                    f"{name}, sentence {size + blank}: holds half a surrogate pair, which is no character. Remove it."
                ) from None
            predicted.update(sentence.model_labelled)
            for word in sentence.words or ():
                tags.update(word.tags)
            for column, value in sentence.fields.items():
                kinds[column].add(type(value))
        if not size:
            raise RepanaError(f"{name}: holds no sentences. Check that this is the right corpus.")
        if 0 < targets < size:
            raise RepanaError(f"{name}: only {targets} of {size} sentences have a target. Give one to all, or to none.")
        if blank:
            notes += (f"{name}: left out {blank:,} of {size + blank:,} entries, which have no text.",)
        return cls(
            name=name,
            read=lambda: (sentence for sentence in read() if not _is_blank(sentence)),
            size=size,
            sha256=digest.hexdigest(),
            tags=tuple(sorted(tags)),
            fields={column: _common_type(found) for column, found in kinds.items()},
            model_labelled=tuple(sorted(predicted)),
            parallel=bool(targets),
            notes=notes,
            chat=chat,
        )


def skipped_note(name: str, faults: Sequence[str], total: int, what: str) -> tuple[str, ...]:
    more = f", and {len(faults) - _MOST_NAMED:,} more" * (len(faults) > _MOST_NAMED)
    return (f"{name}: skipped {len(faults):,} of {total:,}, {what}: {', '.join(faults[:_MOST_NAMED])}{more}.",) * bool(
        faults
    )


def _is_blank(sentence: Sentence) -> bool:
    return not sentence.text.strip() or (sentence.target is not None and not sentence.target.strip())


def _common_type(found: set[type]) -> type:
    found = found - {type(None)}
    if found in ({bool}, {int}, {float}):
        return found.pop()
    return float if found == {int, float} else str
