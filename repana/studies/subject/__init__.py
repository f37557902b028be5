"""`Subject`: one stack of one model, as a study sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from repana._utils.workers import Workers
from repana.extraction.reruns.replay import Replay
from repana.measures import jackknife
from repana.modalities import modality_in
from repana.results.charts import ModelStack
from repana.results.run import Run
from repana.store.reader import StackStates, Store
from repana.store.sites import BLOCK, Layer
from repana.studies.budget import Budget, default_budget
from repana.studies.options import Options
from repana.studies.requirements import Preview
from repana.studies.rows import NON_NEGATIVE, Row, RowBuilder
from repana.studies.subject.columns import Columns
from repana.studies.subject.sampling import Sampler
from repana.studies.subject.sinks import Sinks
from repana.studies.subject.states import States
from repana.studies.subject.work import Work


@dataclass
class Context:
    """A subject's place in a run. The runner fills it in."""

    models: list["Subject"]
    """For a study of several models: the first stack of each, including this one."""
    reference: "Subject | None" = None
    """The same stack of the reference model."""
    run: Run | None = None
    """The tables that have been saved so far."""
    earlier_rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The current study's rows for the other models."""
    in_series: bool = False
    """Whether the models are checkpoints of one training run."""
    kept: dict[str, Any] = field(default_factory=dict)
    """On the reference: what each study's `keep` took from the loaded model."""


class Subject:
    """One stack of one model, with a small object for each job that a study has.

    A *row* is a row number of the token table. An *example* is a row of the sentence table, whatever the modality.

    Attributes:
        sites: The chosen layers, including `final` if it was chosen.
        layers: The numbered ones among them.
        inner_kinds: The chosen kinds of site inside the blocks. `at` gives the subject for each.
        columns: The token table, the sentence table and their labels.
        sampler: Random streams, samples, jackknife groups and folds.
        sinks: The attention sinks, which are found on first use.
        states: Reads hidden states. Call it as `states(layer, rows)`.
        results: Builds result rows. `row` is its most used method.
        work: Runs loops under a progress bar, on workers if there are any.
        replay: Runs the loaded model again. It is None for a bare store.
        context: The other models and the saved tables.
        budget: The sample sizes.
        cache: Results that several studies share.
    """

    def __init__(
        self,
        label: str,
        store: Store,
        stack: StackStates,
        sites: list[Layer],
        options: Mapping[str, Any] | Options,
        workers: Workers | None = None,
        device: str = "cpu",
        budget: Budget | None = None,
        inner_kinds: Sequence[str] = (),
        sinks: Sinks | None = None,
    ) -> None:
        self.label, self.store, self.stack, self.sites = label, store, stack, sites
        self.layers = [layer for layer in sites if isinstance(layer, int)]
        self.inner_kinds = inner_kinds
        self._subjects_at: dict[str, Subject] = {}
        self.modality = modality_in(store)
        self.options = options if isinstance(options, Options) else Options(options)
        self.budget = budget or default_budget()
        self.columns = Columns(store, stack)
        self.sampler = Sampler(self.columns, lambda: self.options)
        self.sinks = sinks or Sinks(store, stack, self.columns, sites)
        self.states = States(store, stack, self.sampler, self.sinks, self.budget, lambda: self.options, device)
        self.results = RowBuilder(label, stack.name, stack.num_layers - 1, stack.site)
        self._workers = workers or Workers()
        title = f"{label} {stack.name}" if len(store.stacks) > 1 else label
        self.work = Work(self._workers, title if stack.site == BLOCK else f"{title} {stack.site}")
        self.replay: Replay | None = None
        self.context = Context([self])
        self.cache: dict[Any, Any] = {}
        # Shortcuts that docs/guides/extending.md documents.
        self.row, self.draw, self.rng = self.results.row, self.sampler.draw, self.sampler.rng

    def __reduce__(self) -> tuple[Any, ...]:
        """Send a worker the store and the options, but not the loaded model, the context or any cached states."""
        place = self.label, self.store, self.stack.name, self.stack.site, self.sinks.layers
        return _reopen, (*place, self.options, self.states.device_name, self.budget, self.sinks.found)

    @property
    def tokens(self) -> pd.DataFrame:
        """The token table."""
        return self.stack.tokens

    @property
    def ordinary(self) -> np.ndarray:
        """The row numbers of the tokens that studies analyse.

        Special tokens and repeated examples are left out, and so are attention sinks unless `keep_sinks` is set.
        """
        return self.sinks.ordinary_rows(self.options.keep_sinks)

    @property
    def series(self) -> ModelStack:
        """The model's label and the stack's name, which identify its rows in a run."""
        return self.label, self.stack.name

    def replicates(self, statistic: Callable[..., float], rows: np.ndarray, *values: np.ndarray) -> np.ndarray:
        """Return `statistic(*values)` on all rows, and then without each jackknife group of examples."""
        return jackknife.over_rows(statistic, self.sampler.token_groups[rows], *values)

    def mean_row(
        self,
        layer: Layer,
        measure: str,
        rows: np.ndarray,
        values: np.ndarray,
        chance: float,
        group: str = "all",
        bounds: tuple[float, float] = NON_NEGATIVE,
        **columns: Any,
    ) -> Row:
        """Return the result row for the mean of one value per token row."""
        replicates = self.sampler.mean_replicates(rows, values)
        return self.row(layer, measure, replicates, chance, len(rows), group, bounds, **columns)

    def spaced_layers(self, most: int, lowest: int = 0) -> list[int]:
        """Return up to `most` evenly spaced layers among the chosen ones, from `lowest` up."""
        layers = [layer for layer in self.layers if layer >= lowest]
        return [layers[round(index)] for index in np.linspace(0, len(layers) - 1, min(most, len(layers)))]

    def preview(self) -> Preview:
        """Return the facts that a study's checks are based on."""
        distinct = len(np.unique(self.columns.original_of_example))
        has_model, pooled = self.replay is not None, bool(self.stack.poolings)
        return Preview(self.modality, self.options, self.sites, has_model, pooled, distinct)

    def layers_at(self, kind: str) -> list[Layer]:
        """Return the chosen layers that have this kind of site."""
        return [layer for layer in self.layers if layer in self.stack.sites.get(kind, ())]

    @contextmanager
    def at(self, kind: str) -> Iterator["Subject"]:
        """Yield this stack's subject for a site inside the blocks, in a context whose models are at that site too.

        It draws the same samples and leaves out the same sinks, so the sites' results can be compared.
        """
        subject, reference = self.for_site(kind), self.context.reference
        subject.replay = self.replay and replace(self.replay, site=kind)
        subject.context = replace(
            self.context,
            models=[model.for_site(kind) for model in self.context.models],
            reference=reference and reference.for_site(kind),
        )
        try:
            yield subject
        finally:
            subject.replay = None  # The runner frees the model when this stack is done with it.

    def for_site(self, kind: str) -> "Subject":
        """Return this stack's subject for a kind of site, without a model or a context. Studies share its cache."""
        if kind == self.stack.site:
            return self
        if kind not in self._subjects_at:
            place = self.label, self.store, self.stack.at(kind), self.layers_at(kind)
            computing = self._workers, self.states.device_name, self.budget
            self._subjects_at[kind] = Subject(*place, self.options, *computing, sinks=self.sinks)
        return self._subjects_at[kind]

    def leave_gpu(self) -> None:
        """Compute the measures and the language head on the CPU from now on. The model stays where it is."""
        self.states.leave_gpu()
        self.replay = self.replay and replace(self.replay, head_device=torch.device("cpu"))

    def related(self) -> list["Subject"]:
        """Return this subject and every other one in its context."""
        return list(dict.fromkeys(filter(None, [self, *self.context.models, self.context.reference])))

    @contextmanager
    def using(self, options: Options) -> Iterator[None]:
        """Replace the options inside the block."""
        previous, self.options = self.options, options
        try:
            yield
        finally:
            self.options = previous


def _reopen(
    label: str,
    store: Store,
    stack: str,
    kind: str,
    sites: list[Layer],
    options: Options,
    device: str,
    budget: Budget,
    sinks: np.ndarray | None,
) -> Subject:
    """Rebuild a subject on a worker."""
    subject = Subject(label, store, store.stack(stack), sites, options, device=device, budget=budget)
    subject.sinks.found = sinks
    return subject.for_site(kind)
