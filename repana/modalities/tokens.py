"""An example, cut into tokens."""

from typing import NamedTuple


class Token(NamedTuple):
    id: int
    piece: str
    start: int
    end: int
    special: bool
    role: str | None = None
    tags: tuple[str, ...] = ()
    """Of a patch. Those of a subword come from its word."""


class Encoded(NamedTuple):
    tokens: list[Token]
    cut: bool
    lost_messages: int = 0
