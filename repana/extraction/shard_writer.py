"""Run the examples of one shard through the model and write their states, in this process or on a worker."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

from repana._utils.files import reading
from repana.corpus.sentence import Sentence
from repana.extraction.batching import Examples, FeaturizedExamples
from repana.extraction.network import Network
from repana.extraction.tokenization import chat
from repana.modalities.featurizer import Featurizer
from repana.store import pooling
from repana.store.layout import tokens_file
from repana.store.shards import DTYPES, FileEntry, describe_shard, states_key, write_shard
from repana.store.sites import Site
from repana.store.thinning import Kept

OpenNetwork = Callable[[], AbstractContextManager[Network]]


class FeaturizedCorpus(NamedTuple):
    """The examples of a corpus, with the featurizer that turns them into a model's inputs."""

    featurizer: Featurizer
    examples: Sequence[Sentence]


@dataclass
class ShardWriter:
    """Writes one shard per call. It loads the model and the token ids at the first call, so it is cheap to send."""

    open_network: OpenNetwork
    folder: Path
    sites: dict[str, list[Site]]
    """The sites to write, by stack."""
    poolings: list[str]
    dtype: str
    is_chat: bool
    featurized: FeaturizedCorpus | None
    kept: dict[str, Kept] | None
    """The states to keep in a thin store. None keeps all."""
    _resources: ExitStack = field(default_factory=ExitStack)

    def __call__(self, shard: tuple[str, np.ndarray]) -> FileEntry:
        """Write a shard, given its file name and the indices of its examples, and return its manifest entry."""
        file, chosen = shard
        write_shard(self.folder / file, self._shard_tensors(chosen), self.dtype)
        return describe_shard(self.folder / file)

    def stored_bytes(self, examples: Sequence[Examples], chosen: np.ndarray) -> int:
        """Return the disk space that the states of the chosen examples will take."""
        values = 0
        for (stack, sites), inputs in zip(self._written_sites.items(), examples, strict=True):
            if self.kept:
                kept = self.kept[stack]
                rows = len(chosen) * len(kept.poolings) + kept.rows[inputs.rows(chosen)].sum()
            else:
                rows = len(chosen) * len(self.poolings) or inputs.lengths[chosen].sum()
            values += int(rows) * sum(site.width for site in sites)
        return values * DTYPES[self.dtype].itemsize

    @property
    def _written_sites(self) -> dict[str, list[Site]]:
        """Each stack's sites, without those that a thin store drops."""
        return {stack: self.kept[stack].sites if self.kept else sites for stack, sites in self.sites.items()}

    @cached_property
    def _network(self) -> Network:
        return self._resources.enter_context(self.open_network())

    @cached_property
    def _examples(self) -> list[Examples]:
        return read_examples(self.folder, list(self.sites), self.featurized)

    @cached_property
    def _is_message_token(self) -> Tensor:
        """For each row of a chat corpus, whether it belongs to a message. The template's tokens are not pooled."""
        path = self.folder / tokens_file(next(iter(self.sites)))
        with reading(path):
            return torch.from_numpy(pq.read_table(path, columns=["role"])["role"].to_numpy() != chat.TEMPLATE)

    def _shard_tensors(self, chosen: np.ndarray) -> dict[str, Tensor]:
        """Run the chosen examples, and return their states and row indices under the names that a shard uses."""
        batches: dict[tuple[str, Site], list[Tensor]] = defaultdict(list)
        for _, states_by_site in self._network.states(self._examples, chosen, self._written_sites):
            for key, states in states_by_site.items():
                batches[key].append(states)

        tensors = {"sentences": torch.from_numpy(chosen.copy())}
        for (stack, sites), inputs in zip(self._written_sites.items(), self._examples, strict=True):
            rows, lengths = inputs.rows(chosen), torch.from_numpy(inputs.lengths[chosen])
            kept = self.kept[stack] if self.kept else None
            kept_rows = torch.from_numpy(kept.rows[rows]) if kept else slice(None)
            if not self.poolings:
                tensors |= {f"{stack}/rows": torch.from_numpy(rows)[kept_rows], f"{stack}/lengths": lengths}
            counted = self._is_message_token[rows] if self.is_chat else None
            if counted is not None:
                tensors[f"{stack}/counted"] = counted
            for site in sites:
                states = torch.cat(batches.pop((stack, site)))
                for method in kept.poolings if kept else self.poolings:
                    tensors[states_key(stack, site, method)] = pooling.pool(states, lengths, method, counted)
                if not self.poolings:
                    tensors[states_key(stack, site)] = states[kept_rows]
        return tensors


def read_examples(folder: Path, stacks: list[str], featurized: FeaturizedCorpus | None) -> list[Examples]:
    """Read each stack's token ids from a store's tables, and attach the examples themselves if they are featurized."""
    by_stack = []
    for stack in stacks:
        path = folder / tokens_file(stack)
        with reading(path):
            table = pq.read_table(path, columns=["token_id", "sentence"])
        by_stack.append(Examples.of(table["token_id"].to_numpy(), table["sentence"].to_numpy()))
    if featurized is None:
        return by_stack
    (inputs,), (featurizer, examples) = by_stack, featurized
    if len(examples) > len(inputs.lengths):  # the tables leave out examples without tokens
        examples = [example for example in examples if featurizer.read([example])[0].tokens]
    return [FeaturizedExamples(inputs.ids, inputs.lengths, inputs.starts, featurizer, examples)]
