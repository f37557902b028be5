"""Which columns of a table hold what."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from repana._utils.errors import RepanaError

Fault = Callable[[str], RepanaError]
"""Makes the error for a problem at the place that is being read."""

_SOURCE_NAMES = ("source", "src")
_TARGET_NAMES = ("target", "tgt", "trg")
_FIRST_NAMES = ("sentence1", "sentence_a", "text1", "text_a", "question1", "premise")
SECOND_NAMES = ("sentence2", "sentence_b", "text2", "text_b", "question2", "hypothesis")
SCORE_NAMES = ("score", "relatedness_score", "similarity_score", "similarity")
_TEXT_NAMES = ("text", "sentence", "content", "messages", *_FIRST_NAMES, *_SOURCE_NAMES, "tokens", "words")
SMILES = ("smiles", "canonical_smiles")


@dataclass(frozen=True)
class Columns:
    """Which columns hold the text and its translation. Names match in any case."""

    text: str | None = None
    target: str | None = None
    header: tuple[str, ...] = ()
    """For a file that has none."""

    def find_text(self, names: Sequence[str]) -> str | None:
        return find(names, [self.text] if self.text else _TEXT_NAMES)

    def rank(self, names: Sequence[str]) -> float:
        """How surely these are a header: 0 if one is the usual name of the text, and infinite if none names it."""
        wanted = [self.text] if self.text else [*_TEXT_NAMES, *SMILES]
        return next((place for place, one in enumerate(wanted) if find(names, [one])), math.inf)

    def resolve(self, names: Sequence[str], fault: Fault) -> tuple[str, str | None]:
        text = self.find_text(names) or (None if self.text else find(names, SMILES))
        text = text or (names[0] if len(names) == 1 and not self.text else None)
        known = ", ".join(repr(name[:30]) for name in names[:12])
        if text is None:
            raise fault(
                f"no column {self.text or 'text'!r} among {known}. Name it with --text-column, or add a header."
            )
        if not self.target:
            # Beside `text`, a column called `target` is usually a class label.
            return text, find(names, _TARGET_NAMES) if find([text], _SOURCE_NAMES) else None
        target = find(names, [self.target])
        if target is None:
            raise fault(f"--target {self.target} is neither a file nor a column among {known}. Check it.")
        return text, target


def find(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    return next((name for one in wanted for name in names if name.strip().casefold() == one.casefold()), None)
