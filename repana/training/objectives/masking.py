"""Masking of units larger than a token: words, spans, collocations, and words chosen by their senses."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from repana.corpus.phrases import Worded
from repana.corpus.wordnet import Lexicon
from repana.training.data.vocabulary import Spelling
from repana.training.objectives.task import Batch
from repana.training.objectives.token_targets import IGNORED, MASKED_SHARE, REPLACED_SHARE, Noise

_SPAN_LENGTHS = 0.8 ** np.arange(10)  # geometric with p = 0.2, up to 10 words
# Masking by senses prefers words that have a single supersense.
_PREFERRED_SHARE = 0.5  # the fraction of those words that is selected first
_PREFERRED_BUDGET = 0.4  # the largest fraction of the masking budget that they may use
_UNMASKED_SHARE = 0.1  # the fraction of the selected words that stays visible


@dataclass(frozen=True)
class Masker:
    """An mlm objective that masks whole units.

    The masking budget applies to the whole batch, because a short sentence's own budget could never fit a long unit.
    """

    scheme: str
    spelling: Spelling
    collocations: Container[str] = frozenset()
    lexicon: Lexicon | None = None

    def __call__(self, source: Tensor, _: Tensor, noise: Noise) -> Batch:
        """Mask a padded batch, and return its `input_ids` and `labels`.

        With a lexicon, the result also has `words` (each token's word number) and `senses` (the allowed supersenses of
        each selected word, as a bit mask).
        """
        ids, rng, vocabulary = source.numpy(), noise.rng, noise.vocabulary
        ordinary = vocabulary.is_ordinary[ids]
        # Decode the batch as one text. Special tokens become punctuation, so no unit crosses a sentence boundary.
        separated = np.pad(ids, ((0, 0), (0, 1)), constant_values=vocabulary.pad)
        worded = Worded.of(*self.spelling.spell(separated.ravel()))
        words = worded.of_token.reshape(len(ids), -1)[:, :-1]
        is_break = np.bincount(words[ordinary], minlength=len(worded.forms)) == 0
        unit_of_word = self._group_into_units(worded, is_break, rng)
        units = unit_of_word[words]
        sizes = np.bincount(units[ordinary], minlength=len(worded.forms))
        senses = np.array([self._sense_bits(form) for form in worded.forms]) if self.lexicon else None
        preferred = np.bitwise_count(senses) == 1 if senses is not None and self.scheme == "senses" else None
        selected = torch.from_numpy(_select_units(sizes, preferred, noise.mask_rate, rng)[units] & ordinary)
        masked, replaced = (1 - _UNMASKED_SHARE, 0.0) if self.scheme == "senses" else (MASKED_SHARE, REPLACED_SHARE)
        draw = torch.from_numpy(rng.random(len(sizes))[units])
        corrupted = noise.replace(
            source.masked_fill(selected & (draw < masked), vocabulary.mask), selected & (draw >= 1 - replaced)
        )
        batch = {"input_ids": corrupted, "labels": source.masked_fill(~selected, IGNORED)}
        if senses is not None:
            batch |= {"words": torch.from_numpy(words.copy()), "senses": torch.from_numpy(senses[words]) * selected}
        return batch

    def _group_into_units(self, worded: Worded, is_break: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Group words into spans or collocations. Return the index of the first word of each word's unit."""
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
    def _sense_bits(self) -> Callable[[str], int]:
        """A cached function from a word to the bit mask of its allowed supersenses."""
        lexicon = self.lexicon
        assert lexicon is not None
        return cache(lambda word: sum(1 << sense for sense in lexicon.allowed(word)))


def _select_units(sizes: np.ndarray, preferred: np.ndarray | None, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Select units at random until they hold the share `rate` of the tokens, skipping any that would exceed it.

    `sizes` holds the number of tokens in each unit. The result is a boolean mask over the units.
    """
    chosen, budget = np.zeros(len(sizes), bool), int(rate * sizes.sum() + rng.random())

    def spend(units: Sequence[int] | np.ndarray, limit: float) -> int:
        spent = 0
        for unit in units:
            if spent + sizes[unit] <= limit:
                chosen[unit], spent = True, spent + sizes[unit]
        return spent

    if preferred is not None:
        first = rng.permutation(np.flatnonzero(preferred))
        budget -= spend(first[: round(_PREFERRED_SHARE * len(first))], _PREFERRED_BUDGET * budget)
    spend(rng.permutation(np.flatnonzero((sizes > 0) & ~chosen)), budget)
    return chosen
