"""Turn arrays of states from any other tool into a store."""

import hashlib
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana._utils.files import replacing
from repana.corpus.readers.frames import plain
from repana.corpus.sentence import Corpus, Sentence
from repana.extraction.batching import Examples, plan_shards
from repana.options import Folder
from repana.store.array_states import named_layers, token_rows
from repana.store.array_tokens import looks_padded, token_tables
from repana.store.layout import EMBEDDINGS_FILE, SENTENCES_FILE, shard_file, tokens_file
from repana.store.manifest import STORE, Manifest, ModelEntry, StackEntry, build_manifest
from repana.store.reader import Store
from repana.store.shards import FileEntry, describe_shard, states_key, write_shard
from repana.store.sites import FINAL, Layer
from repana.store.writer import StoreWriter


def store_from_arrays(
    layers: Any,
    tokens: Any,
    out: Folder,
    *,
    sentences: Any = None,
    mask: Any = None,
    causal: bool = False,
    label: str | None = None,
    overwrite: bool = False,
) -> Store:
    """Save hidden states from another tool as a store, which `analyze` and `compare` accept like a checkpoint.

    Args:
        layers: A list of arrays from layer 0 up, or a dict from layer numbers and "final" to arrays. Each is a numpy
            or torch array of shape (tokens, width) or (sentences, length, width), or a list with one (tokens, width)
            array per sentence.
        tokens: A list with each sentence's tokens or ids, or a DataFrame with the columns `sentence` and `token` and
            any tags.
        out: The folder to write.
        sentences: The texts, or a DataFrame with `text` and any labels. By default the tokens are joined into texts.
        mask: For padded arrays, the attention mask of shape (sentences, length). Padding is not stored.
        causal: Whether each state depends only on earlier tokens.
        label: The model's name in tables and figures. The default is the folder's name.
        overwrite: Replace a different store in `out`.

    Returns:
        The new store.

    Examples:
        >>> states = [np.random.randn(5, 8), np.random.randn(5, 8)]
        >>> tokens = [["a", "cat", "sat"], ["it", "slept"]]
        >>> repana.store_from_arrays(states, tokens, "runs/arrays").layer(1, pool="mean").shape  # doctest: +SKIP
        torch.Size([2, 8])
    """
    folder = Path(out).expanduser()
    STORE.check_usable(folder, overwrite)
    is_real = None if mask is None else torch.as_tensor(plain(mask)).bool()
    token_table, sentence_table = token_tables(_drop_padding(tokens, is_real), sentences)
    if is_real is None and looks_padded(token_table):
        raise RepanaError("tokens: the sentences are padded to one length.", hint="Pass the attention mask as mask=.")
    examples = Examples.of(token_table["token_id"].to_numpy(), token_table["sentence"].to_numpy())
    if is_real is not None and (is_real.ndim != 2 or is_real.sum(1).tolist() != examples.lengths.tolist()):
        raise RepanaError(
            "mask: does not mark as many tokens as each sentence has.", hint="Pass the batch's attention mask."
        )
    states = {
        layer: token_rows(array, f"layer {layer}", examples.lengths, is_real)
        for layer, array in named_layers(layers).items()
    }
    if len(widths := {array.shape[1] for array in states.values()}) > 1:
        raise RepanaError(f"layers: their widths differ ({sorted(widths)}).", hint="Make a store for each width.")

    manifest = _describe_arrays(states, token_table, sentence_table, causal, label or folder.resolve().name)
    stack = manifest["stacks"][0]["name"]
    with StoreWriter.claim(folder, manifest["identity"], overwrite) as writer:
        writer.restart()
        for name, table in ((tokens_file(stack), token_table), (SENTENCES_FILE, sentence_table)):
            with replacing(folder / name) as temporary:
                table.to_parquet(temporary, index=False)
        write_shard(folder / EMBEDDINGS_FILE, {})
        writer.record_tables(manifest)
        writer.record_shards(_write_shards(folder, stack, states, examples, manifest["shard_tokens"]), complete=True)
    return Store(folder, checked=True)


def _drop_padding(tokens: Any, mask: Tensor | None) -> Any:
    """Remove the padding from lists of tokens that have the shape of the mask. Return anything else unchanged."""
    if mask is None or isinstance(tokens, pd.DataFrame | dict):
        return tokens
    lists = plain(tokens)
    if not isinstance(lists, list) or [np.shape(row) for row in lists] != [row.shape for row in mask.numpy()]:
        return tokens
    return [list(compress(row, is_real)) for row, is_real in zip(lists, mask.tolist(), strict=True)]


def _describe_arrays(
    states: dict[Layer, Tensor], tokens: pd.DataFrame, sentences: pd.DataFrame, causal: bool, label: str
) -> Manifest:
    """Return the manifest of a store of arrays. A hash of the states takes the place of the model's weights."""
    records = plain(sentences.to_dict("records"))
    # The sentences are hashed as a corpus would be, so that the store can be compared with checkpoints.
    corpus = Corpus.survey(
        "the given text",
        lambda: (Sentence(row["text"], fields={k: v for k, v in row.items() if k != "text"}) for row in records),
    )
    digest = hashlib.sha256()
    for array in states.values():
        digest.update(array.float().contiguous().numpy().data)
    first_tokens = tokens.drop_duplicates("sentence")
    stack: StackEntry = {
        "name": "decoder" if causal else "encoder",
        "blocks": max(layer for layer in states if isinstance(layer, int)),
        "width": next(iter(states.values())).shape[1],
        "layers": list(states),
        "final_is_last": FINAL not in states,
        "causal": causal,
        "has_cls": not causal and bool(first_tokens["special"].all()) and first_tokens["token_id"].nunique() == 1,
        "tokens": len(tokens),
    }
    identity: dict[str, Any] = {
        "weights": digest.hexdigest(),
        "tokenizer": hashlib.sha256(tokens.to_csv().encode()).hexdigest(),
        "corpus": corpus.sha256,
        "sample": None,
        "layers": {stack["name"]: list(states)},
        "pooling": [],
    }
    model: ModelEntry = {"label": label, "name": "arrays", "commit": None, "kind": "causal" if causal else "encoder"}
    precision = max(torch.finfo(array.dtype).eps for array in states.values())
    return build_manifest(identity, model, corpus, [stack], sentences=len(sentences), precision=precision)


def _write_shards(
    folder: Path, stack: str, states: dict[Layer, Tensor], examples: Examples, shard_tokens: int
) -> list[FileEntry]:
    """Split the states into shards as a capture would, write them, and return their entries for the manifest."""
    entries = []
    for index, chosen in enumerate(plan_shards(examples.lengths[:, None], shard_tokens)):
        rows, path = torch.from_numpy(examples.rows(chosen)), folder / shard_file(index)
        tensors = {states_key(stack, layer): array[rows].float() for layer, array in states.items()}
        tensors |= {f"{stack}/rows": rows, f"{stack}/lengths": torch.from_numpy(examples.lengths[chosen])}
        write_shard(path, tensors | {"sentences": torch.from_numpy(chosen.copy())})
        entries.append(describe_shard(path))
    return entries
