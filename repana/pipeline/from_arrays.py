"""From arrays of states, made by any other tool, to a store."""

import hashlib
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
from repana.extraction import capture
from repana.extraction.batching import Examples, plan_shards
from repana.options import Folder
from repana.store.array_states import named_layers, token_rows
from repana.store.array_tokens import looks_padded, token_tables
from repana.store.reader import (
    EMBEDDINGS_FILE,
    SENTENCES_FILE,
    STORE,
    Store,
    describe_tables,
    remove_contents,
    tokens_file,
)
from repana.store.shards import describe_shard, shard_file, states_key, write_shard
from repana.store.sites import FINAL, Layer
from repana.version import __version__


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
    """Writes states from elsewhere to the folder `out`, which `analyze` and `compare` then take like a checkpoint.

    `layers` lists the arrays from layer 0 up, or maps layer numbers to them. Each is (tokens, width), an array for each
    sentence, or (sentences, length, width) with `mask` true on real tokens. `tokens` lists each sentence's tokens, or
    is a DataFrame with `sentence` and `token`. `sentences` has the texts, and any labels. See docs/arrays.md.
    """
    folder = Path(out).expanduser()
    STORE.check_usable(folder, overwrite)
    real = None if mask is None else torch.as_tensor(plain(mask)).bool()
    token_table, sentence_table = token_tables(_unpadded(tokens, real), sentences)
    if real is None and looks_padded(token_table):
        raise RepanaError("tokens: the sentences are padded to one length. Pass the attention mask as mask=.")
    examples = Examples.of(token_table["token_id"].to_numpy(), token_table["sentence"].to_numpy())
    if real is not None and (real.ndim != 2 or real.sum(1).tolist() != examples.lengths.tolist()):
        raise RepanaError("mask: does not mark as many tokens as each sentence has. Pass the batch's attention mask.")
    states = {
        name: token_rows(one, f"layer {name}", examples.lengths, real) for name, one in named_layers(layers).items()
    }
    if len(widths := {one.shape[1] for one in states.values()}) > 1:
        raise RepanaError(f"layers: their widths differ ({sorted(widths)}). Make a store for each width.")

    manifest = _manifest(states, token_table, sentence_table, causal, label or folder.resolve().name)
    with STORE.claim(folder, manifest["identity"], overwrite) as earlier:
        STORE.write(folder, {"complete": False, "identity": (earlier or manifest)["identity"]})
        remove_contents(folder)
        stack = manifest["stacks"][0]["name"]
        for name, table in ((tokens_file(stack), token_table), (SENTENCES_FILE, sentence_table)):
            with replacing(folder / name) as temporary:
                table.to_parquet(temporary, index=False)
        write_shard(folder / EMBEDDINGS_FILE, {})
        manifest["tables"] = describe_tables(folder, [stack])
        for index, chosen in enumerate(plan_shards(examples.lengths[:, None], manifest["shard_tokens"])):
            rows, path = torch.from_numpy(examples.rows(chosen)), folder / shard_file(index)
            tensors = {states_key(stack, layer): own[rows].float() for layer, own in states.items()}
            tensors |= {f"{stack}/rows": rows, f"{stack}/lengths": torch.from_numpy(examples.lengths[chosen])}
            write_shard(path, tensors | {"sentences": torch.from_numpy(chosen.copy())})
            manifest["shards"].append(describe_shard(path))
        STORE.write(folder, manifest)
    return Store(folder, checked=True)


def _unpadded(tokens: Any, mask: Tensor | None) -> Any:
    """Tokens that are padded as the states are lose their padding too."""
    if mask is None or isinstance(tokens, pd.DataFrame | dict):
        return tokens
    lists = plain(tokens)
    if not isinstance(lists, list) or [np.shape(one) for one in lists] != [row.shape for row in mask.numpy()]:
        return tokens
    return [
        [token for token, kept in zip(*pair, strict=True) if kept] for pair in zip(lists, mask.tolist(), strict=True)
    ]


def _manifest(
    states: dict[Layer, Tensor], tokens: pd.DataFrame, sentences: pd.DataFrame, causal: bool, label: str
) -> dict[str, Any]:
    records = plain(sentences.to_dict("records"))
    # Hashed as a corpus of these sentences would be, so that the store can be compared with checkpoints.
    corpus = Corpus.survey(
        "the given text",
        lambda: (Sentence(row["text"], fields={k: v for k, v in row.items() if k != "text"}) for row in records),
    )
    digest = hashlib.sha256()
    for own in states.values():
        digest.update(own.float().contiguous().numpy().data)
    stack, width = "decoder" if causal else "encoder", next(iter(states.values())).shape[1]
    openers = tokens.drop_duplicates("sentence")
    steps = (torch.finfo(own.dtype).eps for own in states.values())
    return {
        "complete": True,
        "repana": __version__,
        "identity": {
            "weights": digest.hexdigest(),
            "tokenizer": hashlib.sha256(tokens.to_csv().encode()).hexdigest(),
            "corpus": corpus.sha256,
            "sample": None,
            "layers": {stack: list(states)},
            "pooling": [],
        },
        "model": {"label": label, "name": "arrays", "commit": None, "kind": "causal" if causal else "encoder"},
        "corpus": {"name": corpus.name, "sha256": corpus.sha256, "sentences": len(sentences), "model_labelled": []},
        "stacks": [
            {
                "name": stack,
                "blocks": max(layer for layer in states if isinstance(layer, int)),
                "width": width,
                "layers": list(states),
                "final_is_last": FINAL not in states,
                "causal": causal,
                "has_cls": not causal and bool(openers["special"].all()) and openers["token_id"].nunique() == 1,
                "tokens": len(tokens),
            }
        ],
        "rows": "all",
        "pooling": [],
        "dtype": "float32",
        "precision": max(torch.finfo(torch.float32).eps, *steps),
        "corpus_notes": [],
        "notes": [],
        "shard_tokens": max(1, capture.SHARD_BYTES // (4 * width * len(states))),
        "shards": [],
    }
