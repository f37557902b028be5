"""The attention sinks of one stack, and the notes on the rows that studies leave out."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from repana._utils.errors import option
from repana.modalities import modality_named
from repana.store.reader import StackStates, Store
from repana.store.sinks import NORM_RATIO, lacks_sinks, sinks_of
from repana.store.sites import Layer
from repana.studies.subject.columns import Columns, sorted_counts


class Sinks:
    """Finds a stack's sinks once. The same rows are left out of every layer, so that layers stay comparable.

    Only the chosen layers are searched, so that a table does not depend on which other layers the store holds.
    """

    def __init__(self, store: Store, stack: StackStates, columns: Columns, layers: Sequence[Layer]) -> None:
        self._store, self._stack, self._columns, self.layers = store, stack, columns, layers
        self.found: np.ndarray | None = None
        """The sink rows, or None until they are first needed."""

    @property
    def rows(self) -> np.ndarray:
        """The row numbers of the attention sinks, without those in repeated examples."""
        if self.found is None:
            self.found = np.intersect1d(sinks_of(self._store, self._stack, self.layers), self._columns.ordinary)
        return self.found

    def ordinary_rows(self, keep_sinks: bool) -> np.ndarray:
        """Return the row numbers of the tokens that are neither special nor repeated, with or without the sinks."""
        return self._columns.ordinary if keep_sinks else self._other_rows

    def note(self) -> str | None:
        """Return a sentence that says how many sinks are left out and which they are, if there are any."""
        if lacks_sinks(self._store):
            return (
                "This thin store was written by repana 0.1, so attention sinks and repeats cannot be left out. "
                "Analyse the checkpoint again."
            )
        if not len(self.rows):
            return None
        modality, sinks = modality_named(self._store.domain), self._columns.tokens.iloc[self.rows]
        later = sinks[sinks["position"] > 0]
        kinds = [f"{len(sinks) - len(later):,} in the first position"] if len(later) < len(sinks) else []
        if len(later):
            most_frequent = f", most often {sorted_counts(later['token']).index[0]!r}" if modality.has_words else ""
            kinds.append(f"{len(later):,} in later positions{most_frequent}")
        return (
            f"Attention sinks are left out of the studies of {modality.token.singular} states: "
            f"{modality.token.count(len(sinks))} ({len(sinks) / len(self._columns.ordinary):.1%}) whose norm is over "
            f"{NORM_RATIO} times the median in some layer ({' and '.join(kinds)}). Predictions and pooled states "
            f"include them. Pass {option('keep_sinks', True)} to keep them everywhere."
        )

    @cached_property
    def _other_rows(self) -> np.ndarray:
        """The row numbers of the tokens that are not special, repeated or sinks."""
        return np.setdiff1d(self._columns.ordinary, self.rows)
