"""The interface shared by all taggers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from repana.corpus.sentence import Sentence


class Tagger(NamedTuple):
    """A function that tags sentences, and a description of the model behind it."""

    tag: Callable[[Sequence[Sentence]], Sequence[Sequence[str | None]]]
    """Returns a tag for each word of each sentence, or None for a word that the model did not see."""
    credit: str
    """The tagger's name, for the note that says which model labelled the corpus."""
