"""What a study is, and what it gives back."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import torch

from repana.measures.jackknife import GROUPS
from repana.results.charts import Chart, Outcome
from repana.store.thinning import Reading
from repana.studies.common.wording import in_own_words
from repana.studies.subject import Subject

BANDS = f"Bands are 95% jackknife intervals over {GROUPS} groups of sentences."
MORE_TEXT = "Use a larger corpus, or raise --max-tokens."
_FEWEST_SENTENCES = 2 * GROUPS


class Skip(Exception):
    """The study would have to guess. The message says why, and what would fix it."""


@dataclass
class Findings:
    rows: list[dict[str, Any]] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    examples: dict[str, Any] | None = None
    """Passages of the corpus, which are kept apart from the tables."""


class Need(Enum):
    """Without it, a study is no part of a run, and is not even reported as skipped."""

    MODELS = "repana compare"
    REFERENCE = "repana compare with --reference"
    TRANSLATIONS = "a checkpoint, and a corpus with translations, such as ud-pud"
    SUPERSENSES = "words with supersenses, as in semcor"
    SCORED_PAIRS = "pairs with a score, as in stsb; name their columns with --pair and --label"


@dataclass(frozen=True)
class Study:
    compute: Callable[[Subject], Findings]
    needs: Need | None = None
    needs_tokens: bool = True
    """Whether it needs the state of every token, rather than pooled ones."""
    needs_model: bool = False
    by_default: bool = True
    domains: tuple[str, ...] = ("text", "images", "molecules")
    of_every_model: bool = False
    """Between models: whether the last one has rows too."""
    options: tuple[str, ...] = ()
    """The settings that only it depends on."""
    options_beyond_text: tuple[str, ...] = ()
    reusable: bool = True
    """Whether a table from an earlier call still stands."""
    keep: Callable[[Subject], Any] | None = None
    """What it takes from the reference's live model, for the other models to find in `reference.kept`."""
    reads: Callable[[Subject], Iterator[Reading]] | None = None
    """Which stored states it will ask for, told from the tables alone. Without this, it may ask for any."""

    def options_in(self, domain: str) -> tuple[str, ...]:
        return self.options + self.options_beyond_text * (domain != "text")

    def readings(self, subject: Subject) -> Iterator[Reading]:
        assert self.reads is not None
        with suppress(Skip):  # it will stop at the same place when it runs
            self._check_sentences(subject)
            yield from self.reads(subject)
        if subject.settings.standardize:
            yield Reading(subject.sites, subject.scaling_rows)

    def run(self, subject: Subject) -> tuple[Outcome, Findings]:
        outcome, found = self._attempt(subject)
        return in_own_words(outcome, subject.domain), found

    def _attempt(self, subject: Subject) -> tuple[Outcome, Findings]:
        try:
            for one in subject.models if self.needs == Need.MODELS else filter(None, [subject, self._other(subject)]):
                self._check(one)
            found = self._compute(subject)
            if not found.rows:
                raise Skip("It found nothing to measure. Check that the states vary.")
        except Skip as reason:
            return Outcome(subject.label, subject.stack.name, skipped=str(reason)), Findings()
        said = tuple(found.charts), tuple(found.warnings), tuple(found.omissions)
        return Outcome(subject.label, subject.stack.name, *said), found

    def _compute(self, subject: Subject) -> Findings:
        """Where the model leaves the GPU too little room, the CPU takes over."""
        with suppress(torch.OutOfMemoryError):
            return self.compute(subject)
        for one in (subject, *subject.models):
            one.leave_gpu()
        return self.compute(subject)

    def _other(self, subject: Subject) -> Subject | None:
        return subject.reference if self.needs == Need.REFERENCE else None

    def _check_sentences(self, subject: Subject) -> None:
        if subject.domain not in self.domains:
            raise Skip(f"It is not for a model of {subject.domain}.")
        distinct = subject.store.sentences["text"].nunique()
        if distinct < _FEWEST_SENTENCES:
            raise Skip(
                f"An interval needs {_FEWEST_SENTENCES} different sentences, and there are {distinct}. {MORE_TEXT}"
            )

    def _check(self, subject: Subject) -> None:
        self._check_sentences(subject)
        if self.needs_tokens and subject.stack.poolings:
            raise Skip("The store holds pooled states only. Capture without --pool.")
        if self.needs_model and subject.replay is None:
            raise Skip("It runs the model, and a store holds only states. Analyse the checkpoint itself.")
        if not (subject.layers if self.needs_tokens else subject.sites):
            raise Skip("No numbered layer of this stack was chosen. Add some to --layers.")
