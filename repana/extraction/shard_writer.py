"""Running the sentences of one shard and writing it, in this process or on a worker."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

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
from repana.store.reader import tokens_file
from repana.store.shards import describe_shard, states_key, write_shard
from repana.store.sites import Layer
from repana.store.thinning import Kept

OpenNetwork = Callable[[], AbstractContextManager[Network]]


@dataclass
class ShardWriter:
    """It holds no model and no token until its first shard, so it is cheap to send."""

    open_network: OpenNetwork
    folder: Path
    layers: dict[str, list[Layer]]
    poolings: list[str]
    dtype: str
    is_chat: bool
    fed: tuple[Featurizer, Sequence[Sentence]] | None
    kept: dict[str, Kept] | None
    """None keeps all."""
    _held: ExitStack = field(default_factory=ExitStack)

    def __call__(self, shard: tuple[str, np.ndarray]) -> dict[str, Any]:
        """Takes a file's name and its sentences, and gives its entry for the manifest."""
        file, chosen = shard
        write_shard(self.folder / file, self._tensors(chosen), self.dtype)
        return describe_shard(self.folder / file)

    @cached_property
    def _network(self) -> Network:
        return self._held.enter_context(self.open_network())

    @cached_property
    def _examples(self) -> list[Examples]:
        return read_examples(self.folder, list(self.layers), self.fed)

    @cached_property
    def _counted(self) -> Tensor:
        """Which rows of a conversation take part in pooling."""
        path = self.folder / tokens_file(next(iter(self.layers)))
        with reading(path):
            return torch.from_numpy(pq.read_table(path, columns=["role"])["role"].to_numpy() != chat.TEMPLATE)

    def _tensors(self, chosen: np.ndarray) -> dict[str, Tensor]:
        parts: dict[tuple[str, Layer], list[Tensor]] = defaultdict(list)
        for _, found in self._network.states(self._examples, chosen, self.layers):
            for (stack, layer), states in found.items():
                parts[stack, layer].append(states)

        tensors = {"sentences": torch.from_numpy(chosen.copy())}
        for (stack, layers), own in zip(self.layers.items(), self._examples, strict=True):
            rows, lengths = own.rows(chosen), torch.from_numpy(own.lengths[chosen])
            thin = self.kept[stack] if self.kept else None
            places: Any = torch.from_numpy(thin.rows[rows]) if thin else slice(None)
            if not self.poolings:
                tensors |= {f"{stack}/rows": torch.from_numpy(rows)[places], f"{stack}/lengths": lengths}
            mask = self._counted[rows] if self.is_chat else None
            tensors |= {} if mask is None else {f"{stack}/counted": mask}
            for layer in (layer for layer in layers if not thin or layer in thin.layers):
                states = torch.cat(parts.pop((stack, layer)))
                for how in thin.poolings if thin else self.poolings:
                    tensors[states_key(stack, layer, how)] = pooling.pool(states, lengths, how, mask)
                if not self.poolings:
                    tensors[states_key(stack, layer)] = states[places]
        return tensors


def read_examples(folder: Path, stacks: list[str], fed: tuple[Featurizer, Sequence[Sentence]] | None) -> list[Examples]:
    examples = []
    for stack in stacks:
        path = folder / tokens_file(stack)
        with reading(path):
            table = pq.read_table(path, columns=["token_id", "sentence"])
        examples.append(Examples.of(table["token_id"].to_numpy(), table["sentence"].to_numpy()))
    return [FeaturizedExamples(**vars(examples[0]), featurizer=fed[0], examples=fed[1])] if fed else examples
