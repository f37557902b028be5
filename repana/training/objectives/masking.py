"""Masking by units that are larger than a token: words, spans, collocations, and words by their senses."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from repana.corpus.phrases import Worded
from repana.corpus.wordnet import Lexicon
from repana.training.data.vocabulary import FIRST_ORDINARY, MASK, Spelling
from repana.training.objectives.task import Batch
from repana.training.objectives.token_targets import IGNORED, MASKED, REPLACED, SELECTED, Noise

_SPAN_LENGTHS = 0.8 ** np.arange(10)  # geometric with p = 0.2, up to 10 words
_FAVOURED, _FAVOURED_BUDGET = 0.5, 0.4  # of the words with one supersense, and of the tokens to be masked
_SHOWN = 0.1  # of the words that masking by senses selects


@dataclass(frozen=True)
class Masker:
    """The budget of 15% holds for a batch, since a short sentence's own would never pay for a long unit."""

    scheme: str
    spelling: Spelling
    collocations: Container[str] = frozenset()
    lexicon: Lexicon | None = None

    def __call__(self, source: Tensor, _: Tensor, noise: Noise) -> Batch:
        """With a lexicon, `words` numbers each token's word, and `senses` has a selected word's set as bits."""
        ids, rng = source.numpy(), noise.rng
        ordinary = ids >= FIRST_ORDINARY
        # Special tokens are spelt as a mark, so one text serves the batch, and no unit passes a sentence's end.
        worded = Worded.of(*self.spelling.spell(np.pad(ids, ((0, 0), (0, 1))).ravel()))
        words = worded.of_token.reshape(len(ids), -1)[:, :-1]
        is_break = np.bincount(words[ordinary], minlength=len(worded.forms)) == 0
        unit_of_word = self._units(worded, is_break, rng)
        units = unit_of_word[words]
        sizes = np.bincount(units[ordinary], minlength=len(worded.forms))
        senses = np.array([self._allowed(form) for form in worded.forms]) if self.lexicon else None
        favoured = np.bitwise_count(senses) == 1 if senses is not None and self.scheme == "senses" else None
        selected = torch.from_numpy(_select(sizes, favoured, rng)[units] & ordinary)
        masked, replaced = (1 - _SHOWN, 0.0) if self.scheme == "senses" else (MASKED, REPLACED)
        fate = torch.from_numpy(rng.random(len(sizes))[units])
        shown = noise.replace(source.masked_fill(selected & (fate < masked), MASK), selected & (fate >= 1 - replaced))
        batch = {"input_ids": shown, "labels": source.masked_fill(~selected, IGNORED)}
        if senses is not None:
            batch |= {"words": torch.from_numpy(words.copy()), "senses": torch.from_numpy(senses[words]) * selected}
        return batch

    def _units(self, worded: Worded, is_break: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each word's unit, known by its first word."""
        units = np.arange(len(worded.forms))
        if self.scheme == "span":
            opens = is_break | np.roll(is_break, 1)
            starts = rng.choice(len(_SPAN_LENGTHS), len(units), p=_SPAN_LENGTHS / _SPAN_LENGTHS.sum())
            opens[(ends := (starts + 1).cumsum())[ends < len(units)]] = True
            return np.maximum.accumulate(units * opens)
        taken, matches = np.zeros(len(units), bool), worded.matches(self.collocations) if self.collocations else []
        for start, end in (matches[index] for index in rng.permutation(len(matches))):
            if not taken[start:end].any():
                units[start:end], taken[start:end] = start, True
        return units

    @cached_property
    def _allowed(self) -> Callable[[str], int]:
        lexicon = self.lexicon
        assert lexicon is not None
        return cache(lambda word: sum(1 << sense for sense in lexicon.allowed(word)))


def _select(sizes: np.ndarray, favoured: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Units at random until the budget is spent. One that would overshoot it is passed over."""
    chosen, budget = np.zeros(len(sizes), bool), int(SELECTED * sizes.sum() + rng.random())

    def spend(units: Sequence[int] | np.ndarray, limit: float) -> int:
        spent = 0
        for unit in units:
            if spent + sizes[unit] <= limit:
                chosen[unit], spent = True, spent + sizes[unit]
        return spent

    if favoured is not None:
        first = rng.permutation(np.flatnonzero(favoured))
        budget -= spend(first[: round(_FAVOURED * len(first))], _FAVOURED_BUDGET * budget)
    spend(rng.permutation(np.flatnonzero((sizes > 0) & ~chosen)), budget)
    return chosen
