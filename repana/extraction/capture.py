"""Run a model over a corpus, and stream its hidden states into a store."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal

from repana._utils.errors import RepanaError, option
from repana._utils.files import free_space, require_space
from repana._utils.progress import progress, say
from repana._utils.workers import Workers
from repana.checkpoints.checkpoint import Checkpoint
from repana.corpus.sentence import Corpus, Sentence
from repana.extraction import behaviour, store_metadata
from repana.extraction.batching import Examples, plan_shards
from repana.extraction.devices import batch_tokens
from repana.extraction.model_pooling import ModelPooling, require_model_pooling
from repana.extraction.network import Network
from repana.extraction.reruns.head import Head
from repana.extraction.reruns.replay import Replay
from repana.extraction.shard_writer import FeaturizedCorpus, ShardWriter, read_examples
from repana.extraction.sink_scan import ensure_sinks
from repana.extraction.sublayers import find_sites
from repana.extraction.token_tables import write_tables
from repana.extraction.tokenization import chat
from repana.extraction.tokenization.conditioning import Conditioning
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.featurizer import Featurizer
from repana.options import MODEL_POOLING, POOLINGS
from repana.store.layout import shard_file
from repana.store.manifest import STORE, build_manifest
from repana.store.reader import Store
from repana.store.sites import BLOCK, FINAL, Layer, Site, layers_of
from repana.store.thinning import Kept, hash_kept
from repana.store.writer import StoreWriter

LARGE_STORE = 10**10  # bytes


@dataclass(frozen=True)
class Capture:
    """A loaded model, a sampled corpus and the settings that together determine a store."""

    checkpoint: Checkpoint
    network: Network
    encoder: Encoder | Featurizer
    corpus: Corpus
    sites: dict[str, list[Site]]
    """The sites to capture, by stack."""
    poolings: list[str]
    """The poolings to store instead of token states."""
    dtype: str
    workers: Workers = field(default_factory=Workers)
    reopen: Callable[[Sequence[str]], AbstractContextManager[Network]] | None = None
    """Loads the network on a worker, given the kinds of site. None without workers, and for a live model."""
    thinning: Callable[[Store], dict[str, Kept]] | None = None
    """Chooses the states to keep, given a store that has only its tables."""
    prefers_full: bool = False
    """Whether `thinning` is used only if all states would not fit on the disk."""

    def __post_init__(self) -> None:
        if MODEL_POOLING in self.poolings:
            require_model_pooling(self.checkpoint, len(self.network.stacks))

    @property
    def layers(self) -> dict[str, list[Layer]]:
        """The layers at which the residual stream is captured, by stack."""
        return {stack: layers_of(sites) for stack, sites in self.sites.items()}

    @property
    def inner_kinds(self) -> list[str]:
        """The kinds of site that are captured inside the blocks."""
        return sorted({site.kind for sites in self.sites.values() for site in sites} - {BLOCK})

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The values that an existing store must have for its states to be reused."""
        names = {module: name for name, module in self.network.model.named_modules()}
        inner_sites = {
            kind: {stack: layers_of(sites, kind) for stack, sites in self.sites.items()} for kind in self.inner_kinds
        }
        return {
            **self.checkpoint.hashes(),
            "corpus": self.corpus.sha256,
            "sample": self.corpus.sample,
            **({"trees": self.corpus.trees} if self.corpus.trees else {}),
            "blocks": [names[block] for stack in self.network.stacks for block in stack.blocks],
            "layers": self.layers,
            **({"sites": inner_sites} if inner_sites else {}),
            "max_length": self.encoder.limit,
            "pooling": self.poolings,
            "dtype": self.dtype,
            **({"chat_template": chat.hash_template(self.checkpoint.tokenizer)} if self.corpus.chat else {}),
            **({"conditioning": self._conditioning.identity} if self._conditioning.identity else {}),
            **({"embedding": self._model_pooling.identity} if self._model_pooling else {}),
        }

    @cached_property
    def probe(self) -> list[Examples]:
        """Each stack's inputs for the few examples on which the model's behaviour is checked."""
        return behaviour.probe_examples(self.corpus, self.encoder, len(self.network.stacks))

    @cached_property
    def signature(self) -> behaviour.Signature:
        """A summary of the states on the probe, which shows changes that the weights do not, such as a new hook."""
        return behaviour.states_signature(self.network, self.probe)

    def with_layers(self, layers: Mapping[str, Collection[Layer]], inner_kinds: Collection[str] = ()) -> "Capture":
        """Return a capture that also stores these layers and kinds of site, as far as the model has them."""
        kinds, network = [BLOCK, *self.inner_kinds, *inner_kinds], self.network
        if not set(inner_kinds) <= set(self.inner_kinds):
            network = find_sites(self.checkpoint, network, kinds)
        combined = {}
        for stack, available in network.sites().items():
            wanted = {*(site.layer for site in self.sites[stack]), *layers.get(stack, ())}
            combined[stack] = [site for site in available if site.kind in kinds and site.layer in wanted]
        return self if combined == self.sites else replace(self, network=network, sites=combined)

    def write(self, folder: Path, overwrite: bool) -> Store:
        """Write the store and open it. Whatever an earlier attempt finished is kept."""
        with StoreWriter.claim(folder, self.identity, overwrite) as writer:
            self._ensure_tables(writer)
            self._write_missing_shards(writer, self._choose_kept_states(writer))
        return Store(folder, checked=True)

    def write_tables(self, folder: Path, overwrite: bool) -> Store:
        """Write only the tables, without a forward pass, and return the store. A later `write` adds the states."""
        with StoreWriter.claim(folder, self.identity, overwrite) as writer:
            self._ensure_tables(writer)
        return Store(folder, tables_only=True)

    def replay(self, store: Store, stack: str) -> Replay:
        """Return a `Replay`, with which studies run one stack of the loaded model again on the store's examples."""
        index = store.stacks.index(stack)
        mask_id = store_metadata.mask_token_id(self.checkpoint, self.network.stacks[index])
        return Replay(
            network=self.network,
            examples=self._read_examples(store.path),
            index=index,
            mask_id=mask_id,
            head_on=partial(self._load_head, index, mask_id is not None),
            capture_column=partial(self._capture_column, store),
            capture_corpus=lambda corpus: self._capture_companion(store, corpus, corpus.sha256[:12], []),
            encoder=self.encoder,
            find_sublayers=partial(find_sites, self.checkpoint, self.network, ("attention", "mlp")),
        )

    @cached_property
    def _load_head(self) -> Callable[[int, bool, torch.device | None], Head]:
        """`Head.of` for this model. Each head is loaded once, however many studies read it."""
        return cache(partial(Head.of, self.checkpoint, self.network))

    def _capture_column(self, store: Store, column: str) -> Store:
        """Capture the pooled states of the texts in another column of the store's sentence table."""
        texts = store.sentences[column].dropna()
        corpus = Corpus.survey(
            f"{self.corpus.name}, {column}",
            lambda: (Sentence(str(text), fields={"sentence": row}) for row, text in texts.items()),
        )
        encoder = self.encoder.reversed() if column == "target" and isinstance(self.encoder, Encoder) else self.encoder
        return replace(self, encoder=encoder)._capture_companion(store, corpus, column, list(POOLINGS))

    def _capture_companion(self, store: Store, corpus: Corpus, name: str, poolings: list[str]) -> Store:
        """Run another corpus through the first stack, into the folder `STORE+NAME` next to `store`."""
        first = self.network.stacks[0]
        companion = replace(
            self,
            network=replace(self.network, stacks=(first,), embeddings=self.network.embeddings[:1]),
            corpus=corpus,
            sites={first.name: self.sites[first.name]},
            poolings=poolings,
            reopen=None,
            thinning=None,
        )
        suffix = re.sub(r"[^a-zA-Z0-9]+", "-", name)[:40]
        return companion.write(store.path.with_name(f"{store.path.name}+{suffix}"), overwrite=False)

    def _ensure_tables(self, writer: StoreWriter) -> None:
        """Write the tables, the embeddings and the manifest, unless the folder already has them intact."""
        if writer.has_tables:
            self._require_same_behaviour(writer)
            return
        writer.restart()
        checkpoint, network = self.checkpoint, self.network
        notes, warnings = write_tables(writer.folder, self.corpus, self.encoder, checkpoint.modality, self._stack_names)
        examples = self._read_examples(writer.folder)
        store_metadata.write_embeddings(writer.folder, network, examples)
        manifest = build_manifest(
            self.identity,
            store_metadata.describe_model(checkpoint, network),
            self.corpus,
            store_metadata.describe_stacks(checkpoint, network, self.sites, examples),
            sentences=len(examples[0].lengths),
            precision=network.precision,
            poolings=self.poolings,
            dtype=self.dtype,
            notes=[
                *self._input_notes,
                *notes,
                *store_metadata.model_notes(checkpoint),
                *store_metadata.missing_site_notes(network),
            ],
            warnings=warnings,
        )
        manifest["behaviour"] = self.signature
        # A batch cannot span shards, so the shards of a large model must grow to fill the device.
        manifest["shard_tokens"] = max(manifest["shard_tokens"], batch_tokens(network.model))
        if self._model_pooling:
            manifest["embedding"] = self._model_pooling.entry
        writer.record_tables(manifest)

    def _require_same_behaviour(self, writer: StoreWriter) -> None:
        """Raise an error if the model no longer computes what the store holds."""
        differs = behaviour.behaves_differently(writer.manifest.get("behaviour"), self.signature)
        if "behaviour" not in writer.manifest and writer.manifest["complete"]:
            with suppress(RepanaError):  # Damaged shards are written again.
                differs = behaviour.contradicts_store(self.network, self.probe, Store(writer.folder))
        if differs:
            raise behaviour.changed_behaviour_error(writer.folder, STORE.kind, self.checkpoint.label)
        behaviour.warn_if_hooks_differ(self.checkpoint.label, writer.manifest.get("behaviour"), self.signature)

    def _choose_kept_states(self, writer: StoreWriter) -> dict[str, Kept] | None:
        """Return the states that a thin store keeps, or None for all. Existing full shards are never thinned."""
        has_full_shards = writer.manifest["shards"] and not writer.manifest.get("thin")
        kept = None
        if self.thinning and not has_full_shards and not (self.prefers_full and self._fits_in_full(writer.folder)):
            tables = Store(writer.folder, tables_only=True)
            ensure_sinks(tables, self.network, self._read_examples(writer.folder))
            kept = self.thinning(tables)
        writer.record_thinning(hash_kept(kept) if kept else None)
        return kept

    def _fits_in_full(self, folder: Path) -> bool:
        """Return whether the disk has room for all states."""
        examples = self._read_examples(folder)
        size = self._shard_writer(folder, None).stored_bytes(examples, np.arange(len(examples[0].lengths)))
        return size <= free_space(folder)

    def _shard_writer(self, folder: Path, kept: dict[str, Kept] | None) -> ShardWriter:
        """Return the function that computes and writes one shard."""
        return ShardWriter(
            open_network=partial(self.reopen, self.inner_kinds) if self.reopen else lambda: nullcontext(self.network),
            folder=folder,
            sites=self._stored_sites,
            poolings=self.poolings,
            dtype=self.dtype,
            is_chat=self.corpus.chat,
            featurized=self._featurized,
            kept=kept,
            model_pooling=self._model_pooling,
        )

    def _write_missing_shards(self, writer: StoreWriter, kept: dict[str, Kept] | None) -> None:
        """Run the model for each shard that is absent or damaged, and record each one as it is finished.

        `kept` says which states of each stack a thin store saves. With None, all states are saved.
        """
        folder, examples = writer.folder, self._read_examples(writer.folder)
        lengths = np.stack([inputs.lengths for inputs in examples], axis=1)
        shards = plan_shards(lengths, writer.manifest["shard_tokens"])
        plan = {shard_file(index): chosen for index, chosen in enumerate(shards)}
        finished = writer.intact_shards()
        missing = {file: chosen for file, chosen in plan.items() if file not in finished}
        if not missing:
            return
        write_shard, remaining = self._shard_writer(folder, kept), np.concatenate(list(missing.values()))
        size, tokens = write_shard.stored_bytes(examples, remaining), int(lengths[remaining].sum())
        self._announce_size(folder, tokens, size, is_thin=kept is not None)
        entries = (self.workers if self.reopen else Workers()).map(write_shard, list(missing.items()))
        with progress(f"Capturing {self.checkpoint.label}", tokens) as advance, closing(entries):
            for (file, chosen), entry in zip(missing.items(), entries, strict=True):
                finished[file] = entry
                writer.record_shards([finished[name] for name in plan if name in finished], len(finished) == len(plan))
                advance(int(lengths[chosen].sum()))

    def _announce_size(self, folder: Path, tokens: int, size: int, is_thin: bool) -> None:
        """Say how much disk space the states need, and how to lower a large size. Raise an error if they do not fit."""
        hint = f"Lower {option('max_tokens')}, choose fewer {option('layers')}, or put {option('out')} on another disk."
        halving = f" {option('store_dtype', 'float16')} halves the size." if self.dtype == "float32" else ""
        require_space(folder, size, hint + halving)
        advice = halving if size > LARGE_STORE else ""
        if size > LARGE_STORE and self.thinning and not is_thin:
            advice += f" {option('thin', True)} stores only the states that the studies read."
        say(f"{self.checkpoint.label}: {tokens:,} tokens will take {decimal(size)} in {folder}.{advice}")

    @property
    def _conditioning(self) -> Conditioning:
        """The language codes and prompts that are added to the text. Other modalities have none."""
        return self.encoder.conditioning if isinstance(self.encoder, Encoder) else Conditioning()

    @cached_property
    def _model_pooling(self) -> ModelPooling | None:
        """How the model itself pools token states into an embedding, or None if it does not."""
        return ModelPooling.of(self.checkpoint, self.encoder, self.corpus.chat)

    @property
    def _input_notes(self) -> list[str]:
        """Notes on what is added to each text, and on the model's own embedding."""
        return [*self._conditioning.notes, *(self._model_pooling.notes if self._model_pooling else ())]

    @property
    def _stack_names(self) -> list[str]:
        """The names of the network's stacks, such as "encoder" and "decoder"."""
        return [stack.name for stack in self.network.stacks]

    @cached_property
    def _stored_sites(self) -> dict[str, list[Site]]:
        """The sites to write for each stack. Where `final` is the last block's output, it is stored as that block."""
        stored = {}
        for stack in self.network.stacks:
            final = stack.depth if stack.output is None else FINAL
            sites = (replace(site, layer=final) if site.layer == FINAL else site for site in self.sites[stack.name])
            stored[stack.name] = list(dict.fromkeys(sites))
        return stored

    @cached_property
    def _featurized(self) -> FeaturizedCorpus | None:
        """What a model needs besides the token table if its input is not token ids."""
        if not isinstance(self.encoder, Featurizer):
            return None
        return FeaturizedCorpus(self.encoder, list(self.corpus.read()))

    def _read_examples(self, folder: Path) -> list[Examples]:
        """Read each stack's inputs back from the token tables."""
        return read_examples(folder, self._stack_names, self._featurized)
