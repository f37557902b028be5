"""The tokens of one example, in a form that all modalities share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from repana.corpus.sentence import Sentence


class Token(NamedTuple):
    """One position of a model's input."""

    id: int
    piece: str
    """The token as it is shown to users."""
    start: int
    end: int
    """With `start`, its span in the example: characters for text, milliseconds for sound, and otherwise 0."""
    special: bool
    role: str | None = None
    """In a conversation, the role of its message."""
    tags: tuple[str, ...] = ()
    """Its value for each of the featurizer's `tags`. The tags of a subword come from its word instead."""


class Encoded(NamedTuple):
    """The tokens of one example, and what was lost in making them."""

    tokens: list[Token]
    cut: bool
    """Whether the example was truncated at the length limit."""
    lost_messages: int = 0
    """How many messages of a conversation the chat template dropped or rewrote."""


class Tokenizing(Protocol):
    """Anything that splits examples into tokens: the encoder of a text model, or a `Featurizer`."""

    def read(self, sentences: Sequence[Sentence], /) -> list[Encoded]:
        """Return the tokens of each example."""
