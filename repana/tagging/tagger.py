"""What every tagger offers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from repana.corpus.sentence import Sentence


class Tagger(NamedTuple):
    tag: Callable[[Sequence[Sentence]], Sequence[Sequence[str | None]]]
    """A tag for each word of each sentence, or None for a word that the tagger could not see."""
    credit: str
