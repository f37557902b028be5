"""Reading a store: captured states, with the tables that say what each row is."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana._utils.files import LOCK, FolderFormat, reading
from repana.store import pooling
from repana.store.shards import describe_shard, is_intact, open_shard, states_key
from repana.store.sites import FINAL, Layer

STORE = FolderFormat("store", "manifest.json", version=1, newest=2)  # which only a thin store needs
SENTENCES_FILE = "sentences.parquet"
EMBEDDINGS_FILE = "embeddings.safetensors"
_CONTENTS = re.compile(r"(shard-\d+|embeddings)\.safetensors|(sentences|tokens-(en|de)coder)\.parquet")


def tokens_file(stack: str) -> str:
    return f"tokens-{stack}.parquet"


def describe_tables(folder: Path, stacks: Iterable[str]) -> list[dict[str, Any]]:
    """The manifest's entries for the files that are not shards."""
    return [describe_shard(folder / name) for name in (SENTENCES_FILE, EMBEDDINGS_FILE, *map(tokens_file, stacks))]


def remove_contents(folder: Path) -> None:
    """Deletes a store's tables and states, and no other file."""
    for path in folder.iterdir():
        if _CONTENTS.fullmatch(path.name):
            path.unlink()


def remove_store(folder: Path) -> None:
    STORE.read(folder)
    remove_contents(folder)
    for name in (STORE.record, LOCK):
        (folder / name).unlink(missing_ok=True)
    if not any(folder.iterdir()):
        folder.rmdir()


def open_store(path: str | os.PathLike[str]) -> "Store":
    """Opens the states that `capture` or `analyze` wrote to a folder."""
    return Store(Path(path).expanduser())


class Store:
    """The states of one model on one corpus. Without `stack`, everything refers to the first stack."""

    def __init__(self, path: Path, checked: bool = False, tables_only: bool = False) -> None:
        self.path, self._checked = path, checked
        self.manifest = STORE.read(path)
        with reading(path / STORE.record):
            if not self.manifest["complete"] and not tables_only:
                raise RepanaError(f"{path}: its capture did not finish. Repeat the command, which goes on from there.")
            self._stacks = {record["name"]: StackStates(self, record) for record in self.manifest["stacks"]}

    def __reduce__(self) -> tuple[type["Store"], tuple[Path, bool]]:
        """A worker opens it again, from the shared folder, and need not check it again."""
        return Store, (self.path, bool(self.shards))

    def __repr__(self) -> str:
        return f"<Store {self.path}: {self.manifest['model']['label']}, {self.num_layers} layers>"

    @cached_property
    def shards(self) -> list[Path]:
        """They are checked once, when states are first asked for."""
        for entry in () if self._checked else self.manifest["shards"]:
            self._require_intact(entry)
        self._checked = True
        return [self.path / entry["file"] for entry in self.manifest["shards"]]

    def _table(self, name: str) -> Path:
        """A file other than a shard. A manifest need not list their checksums."""
        for entry in self.manifest.get("tables", ()):
            if entry["file"] == name:
                self._require_intact(entry)
        return self.path / name

    def _require_intact(self, entry: dict[str, Any]) -> None:
        if not is_intact(self.path, entry):
            raise RepanaError(
                f"{self.path / entry['file']}: missing, cut short or altered. "
                "Repeat the command that made it, which writes it again."
            )

    @property
    def stacks(self) -> list[str]:
        return list(self._stacks)

    def stack(self, name: str | None = None) -> "StackStates":
        """One stack, with its own `tokens`, `num_layers`, `layers` and `layer()`."""
        if name is not None and name not in self._stacks:
            raise RepanaError(
                f"{self.path}: has no stack {name!r}, only {', '.join(self._stacks)}. "
                "An encoder-decoder's decoder is captured when the corpus has targets."
            )
        return self._stacks[name or self.stacks[0]]

    @property
    def num_layers(self) -> int:
        """The model's blocks + 1, whichever of them are held."""
        return self.stack().num_layers

    @property
    def layers(self) -> list[Layer]:
        """The layers that are held."""
        return self.stack().layers

    @property
    def tokens(self) -> pd.DataFrame:
        return self.stack().tokens

    @cached_property
    def sentences(self) -> pd.DataFrame:
        return _read_table(self._table(SENTENCES_FILE))

    @property
    def notes(self) -> list[str]:
        """What was sampled, cut or left out."""
        return [*self.manifest["corpus_notes"], *self.manifest["notes"]]

    def layer(self, layer: Layer, *, pool: str | None = None, stack: str | None = None) -> Tensor:
        """(tokens, width) float32 states, rows as in `tokens`; with `pool` ("mean", "cls", "last"), one a sentence."""
        return self.stack(stack).layer(layer, pool=pool)


class StackStates:
    def __init__(self, store: Store, record: dict[str, Any]) -> None:
        self._store, self._record = store, record
        self.poolings: list[str] = store.manifest["pooling"]
        self.name: str = record["name"]
        self.num_layers: int = record["blocks"] + 1
        self.layers: list[Layer] = record["layers"]
        self.causal: bool = record["causal"]
        self.width: int = record["width"]
        self.has_cls: bool = record["has_cls"]
        self.final_is_last: bool = record["final_is_last"]

    @cached_property
    def tokens(self) -> pd.DataFrame:
        return _read_table(self._store._table(tokens_file(self.name)))

    def layer(self, layer: Layer, *, pool: str | None = None) -> Tensor:
        if pool is None:
            return self.rows(layer, np.arange(self._record["tokens"]))
        pooling.parse_poolings([pool])
        if self.poolings and pool not in self.poolings:
            raise RepanaError(
                f"{self._store.path}: holds only {', '.join(self.poolings)} pooling. Capture with {pool}."
            )
        layer = self.stored_name(layer)
        sentences, parts = [], []
        for path in self._store.shards:
            with open_shard(path) as shard:
                sentences.append(shard.index("sentences"))
                if (key := states_key(self.name, layer, pool)) in shard:
                    parts.append(shard.states(key).clone())
                elif self._store.manifest.get("thin"):
                    raise self._not_kept()
                else:
                    lengths, mask = shard.index(f"{self.name}/lengths"), f"{self.name}/counted"
                    counted = shard.index(mask) if mask in shard else None
                    parts.append(pooling.pool(shard.states(states_key(self.name, layer)), lengths, pool, counted))
        return torch.cat(parts)[torch.cat(sentences).argsort()]

    def rows(self, layer: Layer, rows: np.ndarray) -> Tensor:
        """The states of some rows, in the order asked for."""
        if self.poolings:
            raise RepanaError(f"{self._store.path}: holds pooled states only. Pass pool={self.poolings[0]!r}.")
        key = states_key(self.name, self.stored_name(layer))
        shard_of, offset_of = self._places
        shards, states = shard_of[rows], None
        for index in np.unique(shards) if len(rows) else [0]:
            places = np.flatnonzero(shards == index)
            with open_shard(self._store.shards[index]) as shard:
                if index < 0 or (self._store.manifest.get("thin") and key not in shard):
                    raise self._not_kept()
                part = shard.states(key, torch.from_numpy(offset_of[rows[places]]))
            states = torch.empty(len(rows), part.shape[1]) if states is None else states
            states[torch.from_numpy(places)] = part
        assert states is not None
        return states

    def stored_order(self, rows: np.ndarray) -> np.ndarray:
        """The permutation that puts `rows` as they lie on the disk, so that reading them in turn opens few files."""
        shard_of, offset_of = self._places
        return np.lexsort((offset_of[rows], shard_of[rows]))

    def embeddings(self) -> tuple[np.ndarray, Tensor] | None:
        """The ids of the corpus's commonest tokens, ascending, and their rows of the model's embedding table."""
        with open_shard(self._store._table(EMBEDDINGS_FILE)) as file:
            if f"{self.name}/ids" not in file:
                return None
            return file.index(f"{self.name}/ids").numpy(), file.index(f"{self.name}/vectors")

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's shard and its offset there. Shards are in order of sentence length, not of the corpus."""
        shard_of, offset_of = np.full((2, self._record["tokens"]), -1)
        for index, path in enumerate(self._store.shards):
            with open_shard(path) as shard:
                rows = shard.index(f"{self.name}/rows").numpy()
            shard_of[rows], offset_of[rows] = index, np.arange(len(rows))
        return shard_of, offset_of

    def _not_kept(self) -> RepanaError:
        return RepanaError(
            f"{self._store.path}: holds only the states that its run's studies read. Repeat that run without --thin."
        )

    def stored_name(self, layer: Layer) -> Layer:
        """The name that a layer's states are kept under."""
        held = layer + self.num_layers if not isinstance(layer, str) and layer < 0 else layer
        if held not in self.layers:
            known = ", ".join(map(str, self.layers))
            raise RepanaError(f"{self._store.path}: holds no layer {layer!r} of the {self.name}. Choose from {known}.")
        return self.num_layers - 1 if held == FINAL and self.final_is_last else held


def _read_table(path: Path) -> pd.DataFrame:
    with reading(path):
        return pd.read_parquet(path)
