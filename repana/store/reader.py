"""Read a store: captured states, with the tables that say what each row is."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana._utils.errors import RepanaError, option
from repana._utils.files import reading
from repana.options import MODEL_POOLING, SITES
from repana.store import pooling
from repana.store.layout import EMBEDDINGS_FILE, SENTENCES_FILE, tokens_file
from repana.store.manifest import STORE, Manifest, StackEntry, sites_of
from repana.store.shards import FileEntry, is_intact, open_shard, states_key
from repana.store.sites import BLOCK, FINAL, Layer, Site, layers_of


def open_store(path: str | os.PathLike[str]) -> "Store":
    """Open hidden states that were saved earlier.

    Args:
        path: A folder written by `capture` or `store_from_arrays`, or one under the `states` folder of a run.

    Returns:
        The store. States are read from disk when they are requested.

    Examples:
        >>> store = repana.open_store("runs/bert/states/bert-base-uncased")  # doctest: +SKIP
        >>> store.layer(6).shape == (len(store.tokens), 768)  # doctest: +SKIP
        True
    """
    return Store(Path(path).expanduser())


class Store:
    """The hidden states of one model on one corpus.

    An encoder-decoder may have two stacks. Members that take no `stack` refer to the first one.

    Args:
        path: The store's folder.
        checked: Skip the checksums of the shards, because they have just been written or checked.
        tables_only: Allow a store whose states are not all written yet.
    """

    def __init__(self, path: Path, checked: bool = False, tables_only: bool = False) -> None:
        self.path, self._checked = path, checked
        self.manifest = cast(Manifest, STORE.read(path))
        with reading(path / STORE.record):
            if not self.manifest["complete"] and not tables_only:
                raise RepanaError(f"{path}: its capture did not finish.", hint="Repeat the command to resume it.")
            self._stacks = {entry["name"]: StackStates(self, entry) for entry in self.manifest["stacks"]}

    def __reduce__(self) -> tuple[type["Store"], tuple[Path, bool]]:
        """Check the shards here, so that a worker can reopen the shared folder without checking them again."""
        return Store, (self.path, bool(self.shards))

    def __repr__(self) -> str:
        return f"<Store {self.path}: {self.manifest['model']['label']}, {self.num_layers} layers>"

    @cached_property
    def shards(self) -> list[Path]:
        """The files of states. Their checksums are verified once, on first use."""
        for entry in () if self._checked else self.manifest["shards"]:
            self._require_intact(entry)
        self._checked = True
        return [self.path / entry["file"] for entry in self.manifest["shards"]]

    @property
    def domain(self) -> str:
        """The name of the modality, such as "text" or "images"."""
        return self.manifest["model"].get("domain", "text")

    @property
    def stacks(self) -> list[str]:
        """The names of the stacks: "encoder", "decoder" or both."""
        return list(self._stacks)

    def stack(self, name: str | None = None) -> "StackStates":
        """Return one stack, which has its own `tokens`, `num_layers`, `layers`, `sites` and `layer()`."""
        if name is not None and name not in self._stacks:
            raise RepanaError(
                f"{self.path}: has no stack {name!r}, only {', '.join(self._stacks)}.",
                hint="An encoder-decoder's decoder is captured when the corpus has targets.",
            )
        return self._stacks[name or self.stacks[0]]

    @property
    def num_layers(self) -> int:
        """The number of the model's blocks plus one, even if only some layers are stored."""
        return self.stack().num_layers

    @property
    def layers(self) -> list[Layer]:
        """The layers at which the residual stream is stored."""
        return self.stack().layers

    @property
    def sites(self) -> dict[str, list[Layer]]:
        """The layers that are stored, for each kind of site."""
        return self.stack().sites

    @property
    def tokens(self) -> pd.DataFrame:
        """The token table, with one row for each row of `layer()`."""
        return self.stack().tokens

    @cached_property
    def sentences(self) -> pd.DataFrame:
        """The sentence table, with the text and labels of each example."""
        return _read_table(self._checked_path(SENTENCES_FILE))

    @property
    def notes(self) -> list[str]:
        """Notes on what was sampled, cut or left out."""
        return [*self.manifest["corpus_notes"], *self.manifest["notes"]]

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt results from this store."""
        return list(self.manifest.get("warnings", ()))

    def layer(self, layer: Layer, *, pool: str | None = None, stack: str | None = None, site: str = BLOCK) -> Tensor:
        """Read the states of one layer.

        Args:
            layer: 0 for the first block's input, i for block i's output, or "final" for the output after the last
                norm. A negative number counts back from the last block.
            pool: "mean", "cls" or "last", to get one state for each sentence. For a sentence-transformers model,
                "model" gives its own embedding, which in the layer "final" equals that of `encode()`.
            stack: "encoder" or "decoder". The default is the first stack.
            site: "block" for the residual stream, or another of the `sites` that were captured inside block i.

        Returns:
            A float32 tensor of shape (tokens, width) in the order of `tokens`, or with `pool`, of shape
            (sentences, width) in the order of `sentences`.

        Examples:
            >>> embeddings = store.layer("final", pool="mean")  # doctest: +SKIP
        """
        return self.stack(stack).layer(layer, pool=pool, site=site)

    def _checked_path(self, name: str) -> Path:
        """Return the path of a file other than a shard, after verifying its checksum if the manifest has one."""
        for entry in self.manifest.get("tables", ()):
            if entry["file"] == name:
                self._require_intact(entry)
        return self.path / name

    def _require_intact(self, entry: FileEntry) -> None:
        """Raise an error unless a file matches its entry in the manifest."""
        if not is_intact(self.path, entry):
            raise RepanaError(
                f"{self.path / entry['file']}: missing, cut short or altered.",
                hint="Repeat the command that made it, which writes it again.",
            )


class StackStates:
    """The states and token table of one stack of a store. `StackEntry` describes its attributes.

    `layers` and `width` are those of one kind of site, `site`, which is also the one that is read by default.
    """

    def __init__(self, store: Store, entry: StackEntry, site: str = BLOCK) -> None:
        self._store, self._entry, self._token_count, self.site = store, entry, entry["tokens"], site
        self._is_thin = bool(store.manifest.get("thin"))
        self.poolings = store.manifest["pooling"]
        self.name = entry["name"]
        self.num_layers = entry["blocks"] + 1
        self._sites = sites_of(entry)
        self.sites = {site.kind: layers_of(self._sites, site.kind) for site in self._sites}
        self.layers = self.sites.get(site, [])
        self.causal = entry["causal"]
        self.width = next((one.width for one in self._sites if one.kind == site), entry["width"])
        self.has_cls = entry["has_cls"]
        self.final_is_last = entry["final_is_last"]
        embedding = store.manifest.get("embedding") if entry is store.manifest["stacks"][0] else None
        has_embedding = embedding is not None and embedding["stored"] and site == BLOCK
        self.default_pooling = embedding["default_pooling"] if embedding else None
        self.extra_poolings = [MODEL_POOLING] if has_embedding else []

    def at(self, site: str) -> "StackStates":
        """Return the same stack with another kind of site as its default."""
        return self if site == self.site else StackStates(self._store, self._entry, site)

    @cached_property
    def tokens(self) -> pd.DataFrame:
        """The token table of this stack."""
        return _read_table(self._store._checked_path(tokens_file(self.name)))

    def layer(self, layer: Layer, *, pool: str | None = None, site: str | None = None) -> Tensor:
        """Read all states of one layer, as `Store.layer` does."""
        site = site or self.site
        if pool is None:
            return self.rows(layer, np.arange(self._token_count), site=site)
        pooling.parse_poolings([pool])
        if pool == MODEL_POOLING and (pool not in self.extra_poolings or site != BLOCK):
            raise RepanaError(
                f"{self._store.path}: holds no embedding of the model's own at the {site} site of the {self.name}.",
                hint="Only the blocks of a sentence-transformers model have one, if its modules loaded. See the notes.",
            )
        if self.poolings and pool not in (*self.poolings, *self.extra_poolings):
            raise RepanaError(
                f"{self._store.path}: holds only {', '.join(self.poolings)} pooling.", hint=f"Capture with {pool}."
            )
        stored = self.stored_site(layer, site)
        sentences, parts = [], []
        for path in self._store.shards:
            with open_shard(path) as shard:
                sentences.append(shard.tensor("sentences"))
                if (key := states_key(self.name, stored, pool)) in shard:
                    parts.append(shard.states(key).clone())
                elif self._is_thin:
                    raise self._thinned_out_error()
                else:
                    lengths, counted_key = shard.tensor(f"{self.name}/lengths"), f"{self.name}/counted"
                    counted = shard.tensor(counted_key) if counted_key in shard else None
                    parts.append(pooling.pool(shard.states(states_key(self.name, stored)), lengths, pool, counted))
        return torch.cat(parts)[torch.cat(sentences).argsort()]

    def rows(self, layer: Layer, rows: np.ndarray, *, site: str | None = None) -> Tensor:
        """Read the states of some rows of the token table, in the order given."""
        if self.poolings:
            raise RepanaError(f"{self._store.path}: holds pooled states only.", f"Pass pool={self.poolings[0]!r}.")
        key = states_key(self.name, self.stored_site(layer, site or self.site))
        shard_of, offset_of = self._row_locations
        shards, states = shard_of[rows], None
        for index in np.unique(shards) if len(rows) else [0]:
            in_shard = np.flatnonzero(shards == index)
            with open_shard(self._store.shards[index]) as shard:
                if index < 0 or (self._is_thin and key not in shard):
                    raise self._thinned_out_error()
                part = shard.states(key, torch.from_numpy(offset_of[rows[in_shard]]))
            states = torch.empty(len(rows), part.shape[1]) if states is None else states
            states[torch.from_numpy(in_shard)] = part
        assert states is not None
        return states

    def stored_order(self, rows: np.ndarray) -> np.ndarray:
        """Return the permutation that sorts `rows` by their place on disk, so that reading them opens few files."""
        shard_of, offset_of = self._row_locations
        return np.lexsort((offset_of[rows], shard_of[rows]))

    def embeddings(self) -> tuple[np.ndarray, Tensor] | None:
        """Return the ids of the most frequent tokens, ascending, and their input embeddings. None if there are none."""
        with open_shard(self._store._checked_path(EMBEDDINGS_FILE)) as file:
            if f"{self.name}/ids" not in file:
                return None
            return file.tensor(f"{self.name}/ids").numpy(), file.tensor(f"{self.name}/vectors")

    def stored_site(self, layer: Layer, kind: str = BLOCK) -> Site:
        """Return the site under which some states are stored, resolving negative numbers and `final`."""
        if kind not in SITES and kind not in self.sites:
            raise RepanaError(f"There is no site {kind!r}.", hint=f"Choose from: {', '.join(SITES)}.")
        if self.sites and kind not in self.sites:
            raise RepanaError(
                f"{self._store.path}: holds no {kind} site of the {self.name}, only {', '.join(self.sites)}.",
                hint=f"Capture again with {option('sites', ','.join([*self.sites, kind]))}.",
            )
        name = layer + self.num_layers if not isinstance(layer, str) and layer < 0 else layer
        if name not in self.sites.get(kind, ()):
            where = "" if kind == BLOCK else f" at its {kind} site"
            raise RepanaError(
                f"{self._store.path}: holds no layer {layer!r} of the {self.name}{where}.",
                hint=f"Choose from {', '.join(map(str, self.sites.get(kind, ())))}.",
            )
        site = self._sites[self._sites.index(Site(name, kind))]
        return replace(site, layer=self.num_layers - 1) if name == FINAL and self.final_is_last else site

    @cached_property
    def _row_locations(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's shard and its offset there, or -1 if it was not kept. Shards are sorted by sentence length."""
        shard_of, offset_of = np.full((2, self._token_count), -1)
        for index, path in enumerate(self._store.shards):
            with open_shard(path) as shard:
                rows = shard.tensor(f"{self.name}/rows").numpy()
            shard_of[rows], offset_of[rows] = index, np.arange(len(rows))
        return shard_of, offset_of

    def _thinned_out_error(self) -> RepanaError:
        """Build the error for a state that a thin store did not keep."""
        return RepanaError(
            f"{self._store.path}: holds only the states that its run's studies read.",
            hint=f"Repeat that run without {option('thin')}.",
        )


def _read_table(path: Path) -> pd.DataFrame:
    """Read a Parquet file, and report a damaged one by name."""
    with reading(path):
        return pd.read_parquet(path)
