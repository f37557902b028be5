"""Running a model over a corpus, and streaming its states into a store."""

import re
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from repana._utils.errors import RepanaError
from repana._utils.files import require_space
from repana._utils.progress import progress, say
from repana._utils.workers import Workers
from repana.checkpoints.checkpoint import Checkpoint
from repana.checkpoints.structure import Stack, has_decoder_input
from repana.corpus.sentence import Corpus, Sentence
from repana.extraction.batching import Examples, plan_shards, windows
from repana.extraction.network import Network
from repana.extraction.reruns.head import Head
from repana.extraction.reruns.replay import Replay
from repana.extraction.shard_writer import OpenNetwork, ShardWriter, read_examples
from repana.extraction.token_tables import write_tables
from repana.extraction.tokenization import chat
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.featurizer import Featurizer
from repana.models.norms.conversion import has_unfitted_norms
from repana.store import pooling
from repana.store.reader import EMBEDDINGS_FILE, STORE, Store, describe_tables, remove_contents
from repana.store.shards import DTYPES, is_intact, shard_file, write_shard
from repana.store.sites import FINAL, Layer
from repana.store.thinning import Kept, hash_kept
from repana.version import __version__

SHARD_BYTES = 1 << 27
_EMBEDDED_TYPES = 5000
_UNFITTED = (
    "Its batch norms have never seen data, so they do not normalise, and the states may collapse. "
    "Train the model, or convert it with batches=."
)


@dataclass(frozen=True)
class Capture:
    """Everything that decides what a store holds."""

    checkpoint: Checkpoint
    network: Network
    encoder: Encoder | Featurizer
    corpus: Corpus
    layers: dict[str, list[Layer]]
    poolings: list[str]
    dtype: str
    workers: Workers = field(default_factory=Workers)
    reopen: OpenNetwork | None = None
    """Loads the network on a worker. There is none without workers, or for a live model, which has no files."""
    thinning: Callable[[Store], dict[str, Kept]] | None = None
    """Says from a store's tables which states to keep."""

    @cached_property
    def identity(self) -> dict[str, Any]:
        names = {module: name for name, module in self.network.model.named_modules()}
        return {
            **self.checkpoint.hashes(),
            "corpus": self.corpus.sha256,
            "sample": self.corpus.sample,
            "blocks": [names[block] for stack in self.network.stacks for block in stack.blocks],
            "layers": self.layers,
            "max_length": self.encoder.limit,
            "pooling": self.poolings,
            "dtype": self.dtype,
            **({"chat_template": chat.hash_template(self.checkpoint.tokenizer)} if self.corpus.chat else {}),
        }

    def write(self, folder: Path, overwrite: bool) -> Store:
        """Fills the folder, or goes on from the shards that an earlier try finished."""
        with STORE.claim(folder, self.identity, overwrite) as manifest:
            if manifest is None or not _has_tables(folder, manifest):
                manifest = self._begin(folder)
            self._fill(folder, manifest, self._thin(folder, manifest))
        return Store(folder, checked=True)

    def replay(self, store: Store, stack: str) -> Replay:
        index = store.stacks.index(stack)
        mask_id = self._mask_id(self.network.stacks[index])
        load_head = partial(Head.of, self.checkpoint, self.network, index, mask_id is not None)
        others = partial(self._of_column, store), lambda corpus: self._beside(store, corpus, corpus.sha256[:12], [])
        return Replay(self.network, self._examples(store.path), index, mask_id, load_head, *others, self.encoder)

    def _of_column(self, store: Store, column: str) -> Store:
        texts = store.sentences[column].dropna()
        corpus = Corpus.survey(
            f"{self.corpus.name}, {column}",
            lambda: (Sentence(str(text), fields={"sentence": row}) for row, text in texts.items()),
        )
        return self._beside(store, corpus, column, list(pooling.POOLINGS))

    def _beside(self, store: Store, corpus: Corpus, name: str, poolings: list[str]) -> Store:
        """Runs more text through the first stack, into a store next to `store`."""
        first = self.network.stacks[0]
        network = replace(self.network, stacks=(first,), embeddings=self.network.embeddings[:1])
        layers = {first.name: self.layers[first.name]}
        job = replace(self, network=network, corpus=corpus, layers=layers, poolings=poolings)
        job = replace(job, reopen=None, thinning=None)
        return job.write(store.path.with_name(f"{store.path.name}+{re.sub(r'[^a-zA-Z0-9]+', '-', name)[:40]}"), False)

    def _mask_id(self, stack: Stack) -> int | None:
        masked = not stack.causal and not has_decoder_input(self.network.model)
        return self.checkpoint.tokenizer.mask_token_id if masked else None

    def _kind(self) -> str:
        first = self.network.stacks[0]
        if has_decoder_input(self.network.model):
            return "encoder-decoder"
        return "causal" if first.causal else "masked" if self._mask_id(first) is not None else "encoder"

    def _begin(self, folder: Path) -> dict[str, Any]:
        """Writes all but the shards."""
        checkpoint, stacks = self.checkpoint, self.network.stacks
        manifest: dict[str, Any] = {"complete": False, "repana": __version__, "identity": self.identity}
        STORE.write(folder, manifest)
        remove_contents(folder)
        notes = write_tables(folder, self.corpus, self.encoder, checkpoint.modality, [stack.name for stack in stacks])
        notes += [_UNFITTED] * has_unfitted_norms(checkpoint.model)
        examples = self._examples(folder)
        self._write_embeddings(folder, examples)
        cls_id = checkpoint.tokenizer.cls_token_id
        row_bytes = 4 * max(stack.width * len(self.layers[stack.name]) for stack in stacks)
        manifest.update(
            model={
                "label": checkpoint.label,
                "name": checkpoint.name,
                "commit": checkpoint.commit,
                "kind": self._kind(),
                "domain": checkpoint.domain,
                **(checkpoint.featurizer.layout() if checkpoint.featurizer else {}),
            },
            corpus={
                "name": self.corpus.name,
                "sha256": self.corpus.sha256,
                "sentences": len(examples[0].lengths),
                "model_labelled": self.corpus.model_labelled,
                "label": self.corpus.label,
            },
            stacks=[
                {
                    "name": stack.name,
                    "blocks": stack.depth,
                    "width": stack.width,
                    "layers": self.layers[stack.name],
                    "final_is_last": stack.output is None,
                    "causal": stack.causal,
                    "has_cls": not stack.causal and bool((own.ids[own.starts] == cls_id).all()),
                    "tokens": len(own.ids),
                }
                for stack, own in zip(stacks, examples, strict=True)
            ],
            rows="none" if self.poolings else "all",
            pooling=self.poolings,
            dtype=self.dtype,
            precision=max(self.network.precision, torch.finfo(DTYPES[self.dtype]).eps),
            corpus_notes=self.corpus.notes,
            notes=notes,
            shard_tokens=max(1, SHARD_BYTES // row_bytes),
            tables=describe_tables(folder, (stack.name for stack in stacks)),
            shards=[],
        )
        STORE.write(folder, manifest)
        return manifest

    def _thin(self, folder: Path, manifest: dict[str, Any]) -> dict[str, Kept] | None:
        """Whole shards serve every study. Thin ones that hold other states than are wanted now are made again."""
        is_whole = manifest["shards"] and not manifest.get("thin")
        kept = self.thinning(Store(folder, tables_only=True)) if self.thinning and not is_whole else None
        if (mark := kept and hash_kept(kept)) != manifest.get("thin"):
            manifest.update(format_version=STORE.newest if kept else STORE.version, thin=mark)
            manifest.update(shards=[], complete=False)
            STORE.write(folder, manifest)
        return kept

    def _fill(self, folder: Path, manifest: dict[str, Any], kept: dict[str, Kept] | None) -> None:
        examples = self._examples(folder)
        lengths = np.stack([own.lengths for own in examples], axis=1)
        plan = {
            shard_file(index): chosen for index, chosen in enumerate(plan_shards(lengths, manifest["shard_tokens"]))
        }
        done = {shard["file"]: shard for shard in manifest["shards"] if is_intact(folder, shard)}
        missing = {file: chosen for file, chosen in plan.items() if file not in done}
        if not missing:
            return
        left = np.concatenate(list(missing.values()))
        needed = self._bytes(examples, left, kept)
        require_space(folder, needed, "Lower --max-tokens, choose fewer --layers, or put --out on another disk.")
        say(f"{self.checkpoint.label}: {lengths[left].sum():,} tokens will take {decimal(needed)} in {folder}.")
        writer = ShardWriter(
            self.reopen or (lambda: nullcontext(self.network)),
            folder,
            self._stored_layers,
            self.poolings,
            self.dtype,
            self.corpus.chat,
            self._fed,
            kept,
        )
        written = (self.workers if self.reopen else Workers()).map(writer, list(missing.items()))
        with progress(f"Capturing {self.checkpoint.label}", int(lengths[left].sum())) as advance, closing(written):
            for (file, chosen), entry in zip(missing.items(), written, strict=True):
                done[file] = entry
                manifest.update(shards=[done[name] for name in plan if name in done], complete=len(done) == len(plan))
                STORE.write(folder, manifest)
                advance(int(lengths[chosen].sum()))

    @cached_property
    def _stored_layers(self) -> dict[str, list[Layer]]:
        """Where `final` is the last block's own output, it is kept once."""
        stored = {}
        for stack in self.network.stacks:
            final = stack.depth if stack.output is None else FINAL
            stored[stack.name] = list(
                dict.fromkeys(final if layer == FINAL else layer for layer in self.layers[stack.name])
            )
        return stored

    @cached_property
    def _fed(self) -> tuple[Featurizer, list[Sentence]] | None:
        if not isinstance(self.encoder, Featurizer):
            return None
        examples = list(self.corpus.read())
        encoded = (one for window in windows(examples) for one in self.encoder.read(window))
        return self.encoder, [example for example, one in zip(examples, encoded, strict=True) if one.tokens]

    def _examples(self, folder: Path) -> list[Examples]:
        return read_examples(folder, [stack.name for stack in self.network.stacks], self._fed)

    def _write_embeddings(self, folder: Path, examples: list[Examples]) -> None:
        tensors: dict[str, Tensor] = {}
        for stack, table, own in zip(self.network.stacks, self.network.embeddings, examples, strict=True):
            if table is None:
                continue
            if own.ids.max() >= len(table):
                raise RepanaError(
                    f"{self.checkpoint.name}: the tokenizer gives id {own.ids.max()}, and the model has only "
                    f"{len(table)} embeddings. Use the tokenizer that it was trained with."
                )
            types, counts = np.unique(own.ids, return_counts=True)
            ids = torch.from_numpy(np.sort(types[np.argsort(-counts, kind="stable")[:_EMBEDDED_TYPES]]))
            tensors |= {f"{stack.name}/ids": ids, f"{stack.name}/vectors": table[ids].to("cpu", torch.float32)}
        write_shard(folder / EMBEDDINGS_FILE, tensors)

    def _bytes(self, examples: list[Examples], sentences: np.ndarray, kept: dict[str, Kept] | None) -> int:
        numbers = 0
        for stack, own in zip(self.network.stacks, examples, strict=True):
            layers = len(self._stored_layers[stack.name])
            rows = len(sentences) * len(self.poolings) or own.lengths[sentences].sum()
            if thin := kept and kept[stack.name]:
                layers = len(thin.layers)
                rows = len(sentences) * len(thin.poolings) + thin.rows[own.rows(sentences)].sum()
            numbers += int(rows) * layers * stack.width
        return numbers * DTYPES[self.dtype].itemsize


def _has_tables(folder: Path, manifest: dict[str, Any]) -> bool:
    return "stacks" in manifest and all(is_intact(folder, entry) for entry in manifest.get("tables", ()))
