"""One stack of one model, as the studies see it."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana._utils.progress import track
from repana._utils.workers import Workers
from repana.extraction.devices import measuring_device
from repana.extraction.reruns.replay import Replay
from repana.extraction.token_tables import TOKEN_COLUMNS
from repana.measures import jackknife
from repana.measures.moments import Moments
from repana.results.charts import Series
from repana.results.run import Run
from repana.store.reader import StackStates, Store
from repana.store.sites import FINAL, Layer
from repana.studies.settings import Settings

T = TypeVar("T")
R = TypeVar("R")
Row = dict[str, Any]
_SCALING_ROWS = 20_000
_AXES_ROWS = 10_000


class Subject:
    def __init__(
        self,
        label: str,
        store: Store,
        stack: StackStates,
        sites: list[Layer],
        settings: Settings,
        workers: Workers | None = None,
        device: str = "cpu",
    ) -> None:
        self.label, self.store, self.stack, self.settings = label, store, stack, settings
        self._workers, self._device = workers or Workers(), device
        self.replay: Replay | None = None
        """The live model, while there is one."""
        self.earlier_rows = pd.DataFrame()
        """What the study at hand found for the models before this one."""
        self.models: list[Subject] = [self]
        """For a study between models: the first stack of each."""
        self.in_series = False
        self.reference: Subject | None = None
        """The same stack of the reference model."""
        self.kept: dict[str, Any] = {}
        self.run: Run | None = None
        self.sites = sites
        """The chosen layers, with `final` if it is one."""
        self.layers = [layer for layer in sites if isinstance(layer, int)]
        self.precision: float = store.manifest["precision"]
        self._axes: dict[Layer, Tensor] = {}
        self._scalings: dict[Layer, tuple[Tensor, Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the states and the settings, and neither the live model nor the run."""
        return _reopened, (self.label, self.store, self.stack.name, self.sites, self.settings, self._device)

    @property
    def device(self) -> torch.device:
        """Where large products run, in this process."""
        return measuring_device(self._device)

    def leave_gpu(self) -> None:
        self._device = "cpu"
        self._axes.clear()

    @property
    def tokens(self) -> pd.DataFrame:
        return self.stack.tokens

    @property
    def series(self) -> Series:
        return self.label, self.stack.name

    @property
    def domain(self) -> str:
        return str(self.store.manifest["model"].get("domain", "text"))

    @property
    def class_column(self) -> str | None:
        """The label of whole sentences: that of --label, or else the corpus's usual one."""
        names = (*self.settings.label, self.store.manifest["corpus"].get("label"), "label")
        return next((name for name in names if name in self.store.sentences and not self.is_word_label(name)), None)

    @property
    def is_chat(self) -> bool:
        return "chat_template" in self.store.manifest["identity"]

    @property
    def has_cls(self) -> bool:
        """Whether the first token sums a sentence up. In a conversation, pooling leaves it out."""
        return self.stack.has_cls and not self.is_chat

    @property
    def texts(self) -> pd.Series:
        """What this stack read of each sentence."""
        return self.store.sentences["text" if self.stack.name == self.store.stacks[0] else "target"]

    def sentence_column(self, name: str) -> pd.Series:
        """By the name that it has in the user's file."""
        table = self.store.sentences
        return table[f"{name}_" if name in ("text", "target") and f"{name}_" in table else name]

    def is_word_label(self, name: str) -> bool:
        """A user's label that has the name of one of our own columns is kept with an underscore."""
        return (f"{name}_" if name in TOKEN_COLUMNS else name) in self.tokens

    def token_column(self, name: str) -> pd.Series | None:
        """A column of the tokens, or else each token's value in a column of the sentences."""
        if self.is_word_label(name) or (name in self.tokens and name not in self.store.sentences):
            return self.tokens[f"{name}_" if name in TOKEN_COLUMNS and f"{name}_" in self.tokens else name]
        if name in self.store.sentences:
            return self.sentence_column(name)[self.tokens["sentence"]].reset_index(drop=True)
        return None

    def has_tokens_of(self, other: "Subject") -> bool:
        columns = ["sentence", "token_id"]
        return bool(self.tokens[columns].equals(other.tokens[columns]))

    def mismatch(self, other: "Subject") -> str | None:
        """Why states cannot be compared one by one, if they cannot."""
        if (self.stack.width, self.stack.num_layers) != (other.stack.width, other.stack.num_layers):
            return f"{other.label} has another width or depth"
        return None if self.has_tokens_of(other) else f"{other.label} has other tokens"

    @cached_property
    def ordinary(self) -> np.ndarray:
        """The rows that are not special tokens."""
        return np.flatnonzero(~self.tokens["special"].to_numpy())

    @cached_property
    def token_ids(self) -> np.ndarray:
        return self.tokens["token_id"].to_numpy()

    @cached_property
    def frequencies(self) -> pd.Series:
        """How often each ordinary token type occurs, commonest first."""
        return (
            pd.Series(self.token_ids[self.ordinary])
            .value_counts()
            .sort_index()
            .sort_values(ascending=False, kind="stable")
        )

    def adjacent_ids(self, step: int) -> np.ndarray:
        """The id of the token `step` places on from each row, or -1 beyond the sentence's edge."""
        return self.tokens.groupby("sentence")["token_id"].shift(-step, fill_value=-1).to_numpy()

    @cached_property
    def sentence_groups(self) -> np.ndarray:
        """Each sentence's jackknife group. Repeats of a sentence stay together, since they are no new evidence."""
        codes, distinct = pd.factorize(self.store.sentences["text"])
        return self.rng("groups").permutation(len(distinct))[codes] % jackknife.GROUPS

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's jackknife group."""
        return self.sentence_groups[self.tokens["sentence"].to_numpy()]

    @cached_property
    def folds(self) -> np.ndarray:
        """Each sentence's fold for probes."""
        return self.folds_by(self.settings.split_by)

    def folds_by(self, column: str | None) -> np.ndarray:
        """With a column, the sentences of each value fill the folds as evenly as they can."""
        if not column:
            return self.sentence_groups
        codes = pd.factorize(self.sentence_column(column), use_na_sentinel=False)[0]
        sizes, filled = np.bincount(codes), np.zeros(jackknife.GROUPS)
        fold_of = np.zeros(len(sizes), dtype=int)
        for code in sorted(self.rng("folds").permutation(len(sizes)), key=lambda code: -sizes[code]):
            fold_of[code] = filled.argmin()
            filled[fold_of[code]] += sizes[code]
        return fold_of[codes]

    @property
    def folds_note(self) -> str:
        return f"; no {self.settings.split_by} is in two folds" if self.settings.split_by else ""

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that no table depends on which other studies ran."""
        return np.random.default_rng([self.settings.seed, zlib.crc32(purpose.encode())])

    def draw(self, rows: np.ndarray, most: int, purpose: str) -> np.ndarray:
        """Up to `most` of the rows, in random order."""
        return self.rng(purpose).permutation(rows)[:most]

    def states(self, layer: Layer, rows: np.ndarray) -> Tensor:
        return self.scaled(layer, self.stack.rows(layer, rows))

    @property
    def axes_rows(self) -> np.ndarray:
        return self.draw(self.ordinary, max(_AXES_ROWS, 2 * self.stack.width), "principal axes")

    def principal_axes(self, layer: Layer) -> Tensor:
        """(width, rank), in order of variance. A direction that holds only rounding noise is left out."""
        if layer not in self._axes:
            covariance = Moments.of(self.states(layer, self.axes_rows).to(self.device)).covariance
            variances, axes = (part.flip(-1) for part in torch.linalg.eigh(covariance))
            self._axes[layer] = axes[:, : int((variances >= 1e-12 * variances[0]).sum())]
        return self._axes[layer]

    def spaced_layers(self, most: int, lowest: int = 0) -> list[int]:
        layers = [layer for layer in self.layers if layer >= lowest]
        return [layers[round(place)] for place in np.linspace(0, len(layers) - 1, min(most, len(layers)))]

    def has_tags(self, column: str) -> bool:
        return column in self.tokens and bool(self.tokens[column].notna().any())

    def how_to_tag(self, corpus: str) -> str:
        if self.stack.name != self.store.stacks[0]:
            return "Targets are never tagged."
        return f"Use a tagged corpus such as {corpus}, or pass --annotate."

    def origin(self, column: str) -> str:
        """Where a tag comes from, for the result table."""
        return "model-labelled" if column in self.store.manifest["corpus"]["model_labelled"] else "corpus"

    def origin_note(self, column: str) -> str:
        return " (the tags are model-labelled)" if self.origin(column) != "corpus" else ""

    def replicates(self, statistic: Callable[..., float], rows: np.ndarray, *values: np.ndarray) -> np.ndarray:
        """`statistic(*values)` on all `rows`, and then without each group of sentences: what `row` takes."""
        return jackknife.over_rows(statistic, self.groups[rows], *values)

    def pooled(self, layer: Layer, how: str) -> Tensor:
        return self.scaled(layer, self.stack.layer(layer, pool=how))

    def track(self, items: Sequence[T], work: str) -> Iterator[T]:
        stack = f" {self.stack.name}" if len(self.store.stacks) > 1 else ""
        return track(items, f"{work}: {self.label}{stack}")

    def each(self, items: Sequence[T], work: str, function: Callable[[T], R]) -> list[R]:
        """`function` of each item, under a bar. It may run on a worker, so it must return all that it finds."""
        with closing(self._workers.map(function, items)) as results:
            return [next(results) for _ in self.track(items, work)]

    def rows_of_each(self, items: Sequence[T], work: str, function: Callable[[T], Iterable[Row]]) -> list[Row]:
        return [row for rows in self.each(items, work, lambda item: list(function(item))) for row in rows]

    def row(
        self,
        layer: Layer,
        measure: str,
        replicates: Sequence[float] | np.ndarray,
        chance: float,
        n: int,
        group: str = "all",
        bounds: tuple[float, float] = (0, math.inf),
        **own_columns: Any,
    ) -> dict[str, Any]:
        """One row of a result table, from jackknife replicates. A lone value has no interval."""
        return {
            "model": self.label,
            "stack": self.stack.name,
            "site": FINAL if layer == FINAL else "block",
            "layer": self.stack.num_layers - 1 if layer == FINAL else layer,
            "measure": measure,
            "group": group,
            **jackknife.estimate(replicates, bounds),
            "chance": float(chance),
            "n": int(n),
            **own_columns,
            **({"replicates": np.asarray(replicates, dtype=float)} if len(replicates) > 1 else {}),
        }

    def mean_row(
        self,
        layer: Layer,
        measure: str,
        rows: np.ndarray,
        values: np.ndarray,
        chance: float,
        group: str = "all",
        **columns: Any,
    ) -> dict[str, Any]:
        """`row` for the mean of a value that each of `rows` has. Rows of one jackknife group give no interval."""
        parts = np.stack([np.bincount(self.groups[rows], one, jackknife.GROUPS) for one in (values, None)], axis=1)
        totals = np.array(list(jackknife.over_sums(list(parts[parts[:, 1] > 0]))))
        totals = totals if totals[:, 1].all() else totals[:1]
        bounds = (0, 1) if measure.endswith(("accuracy", "agreement")) else (0, math.inf)
        return self.row(
            layer, measure, totals[:, 0] / totals[:, 1], chance, len(rows), group, **{"bounds": bounds} | columns
        )

    @property
    def scaling_rows(self) -> np.ndarray:
        return self.draw(self.ordinary, _SCALING_ROWS, "scaling")

    @property
    def scaling_note(self) -> str:
        return " Each dimension is standardised." if self.settings.standardize else ""

    def scaled(self, layer: Layer, states: Tensor) -> Tensor:
        """With --standardize, each dimension of a layer's token states gets mean 0 and variance 1."""
        if not self.settings.standardize:
            return states
        if layer not in self._scalings:
            if self.stack.poolings:
                sample = self.stack.layer(layer, pool=self.stack.poolings[0])
            else:
                sample = self.stack.rows(layer, self.scaling_rows)
            spread, mean = torch.std_mean(sample, dim=0)
            self._scalings[layer] = mean, torch.where(spread > self.precision * mean.abs(), spread, 1)
        mean, spread = self._scalings[layer]
        return (states - mean).div_(spread)


def _reopened(label: str, store: Store, stack: str, sites: list[Layer], settings: Settings, device: str) -> Subject:
    return Subject(label, store, store.stack(stack), sites, settings, device=device)
