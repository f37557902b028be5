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
from repana.extraction.model_pooling import ModelPooling
from repana.extraction.network import Network
from repana.extraction.tokenization import chat
from repana.modalities.featurizer import Featurizer
from repana.options import MODEL_POOLING
from repana.store import pooling
from repana.store.layout import tokens_file
from repana.store.shards import DTYPES, FileEntry, describe_shard, states_key, write_shard
from repana.store.sites import BLOCK, Site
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
    model_pooling: ModelPooling | None
    """Set for a sentence-transformers model, whose own embedding is stored in addition to anything else."""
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
        values += len(chosen) * sum(site.width for site in self._embedded_sites if MODEL_POOLING not in self.poolings)
        return values * DTYPES[self.dtype].itemsize

    @property
    def _written_sites(self) -> dict[str, list[Site]]:
        """Each stack's sites, without those that a thin store drops."""
        return {stack: self.kept[stack].sites if self.kept else sites for stack, sites in self.sites.items()}

    @property
    def _embedded_sites(self) -> list[Site]:
        """The sites of the first stack at which the model's own embedding is stored."""
        if self.model_pooling is None or not self.model_pooling.is_stored:
            return []
        return [site for site in next(iter(self._written_sites.values())) if site.kind == BLOCK]

    @cached_property
    def _network(self) -> Network:
        """The network, which is loaded on first use and released with the writer's other resources."""
        return self._resources.enter_context(self.open_network())

    @cached_property
    def _examples(self) -> list[Examples]:
        """Each stack's examples, which are read from the store's folder on first use."""
        return read_examples(self.folder, list(self.sites), self.featurized)

    @cached_property
    def _is_message_token(self) -> Tensor:
        """For each row of a chat corpus, whether it belongs to a message. The template's tokens are not pooled."""
        path = self.folder / tokens_file(next(iter(self.sites)))
        with reading(path):
            return torch.from_numpy(pq.read_table(path, columns=["role"])["role"].to_numpy() != chat.TEMPLATE)

    def _run(self, chosen: np.ndarray) -> tuple[dict[tuple[str, Site], list[Tensor]], dict[str, Tensor]]:
        """Return each batch's token states by stack and site, and the model's own embeddings by tensor name."""
        first, wanted = self._network.stacks[0], dict(self._written_sites)
        if self.model_pooling and self._embedded_sites:
            wanted[first.name] = [*wanted[first.name], *map(Site, self.model_pooling.layers_to_read(first))]
        batches: dict[tuple[str, Site], list[Tensor]] = defaultdict(list)
        embeddings: dict[str, list[Tensor]] = defaultdict(list)
        for batch, states in self._network.states(self._examples, chosen, wanted):
            for stack, sites in self._written_sites.items():
                for site in sites:
                    batches[stack, site].append(states[stack, site])
            if self.model_pooling and self._embedded_sites:
                ids = self._examples[0].take(chosen[batch])
                by_layer = {site.layer: states[first.name, site] for site in wanted[first.name] if site.kind == BLOCK}
                for site in self._embedded_sites:
                    key = states_key(first.name, site, MODEL_POOLING)
                    embeddings[key].append(self.model_pooling.embed(first, site.layer, by_layer, ids))
        return batches, {key: torch.cat(parts) for key, parts in embeddings.items()}

    def _counted_tokens(self, inputs: Examples, chosen: np.ndarray) -> Tensor | None:
        """Return which of the chosen examples' tokens take part in pooling, or None if all do."""
        if self.is_chat:
            return self._is_message_token[inputs.rows(chosen)]
        if self.model_pooling and inputs is self._examples[0]:
            return self.model_pooling.counted_tokens(inputs.lengths[chosen])
        return None

    def _shard_tensors(self, chosen: np.ndarray) -> dict[str, Tensor]:
        """Run the chosen examples, and return their states and row indices under the names that a shard uses."""
        batches, tensors = self._run(chosen)
        tensors["sentences"] = torch.from_numpy(chosen.copy())
        for (stack, sites), inputs in zip(self._written_sites.items(), self._examples, strict=True):
            rows, lengths = inputs.rows(chosen), torch.from_numpy(inputs.lengths[chosen])
            kept = self.kept[stack] if self.kept else None
            kept_rows = torch.from_numpy(kept.rows[rows]) if kept else slice(None)
            if not self.poolings:
                tensors |= {f"{stack}/rows": torch.from_numpy(rows)[kept_rows], f"{stack}/lengths": lengths}
            counted = self._counted_tokens(inputs, chosen)
            if counted is not None:
                tensors[f"{stack}/counted"] = counted
            for site in sites:
                states = torch.cat(batches.pop((stack, site)))
                for method in kept.poolings if kept else self.poolings:
                    if method != MODEL_POOLING:
                        tensors[states_key(stack, site, method)] = pooling.pool(states, lengths, method, counted)
                if not self.poolings:
                    tensors[states_key(stack, site)] = states[kept_rows]
        return tensors


def read_examples(folder: Path, stacks: list[str], featurized: FeaturizedCorpus | None) -> list[Examples]:
    """Read the token ids from the tables of the store in `folder`, and return one `Examples` for each stack.

    `featurized` is for a model that does not read token ids, such as an image model. Its examples are attached.
    """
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
