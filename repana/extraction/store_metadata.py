"""Describe a captured model for the store's manifest, and save the token embeddings that studies need."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.checkpoints.checkpoint import Checkpoint
from repana.checkpoints.structure import Stack, has_decoder_input
from repana.extraction.batching import Examples
from repana.extraction.network import Network
from repana.models.norms.conversion import has_unfitted_norms
from repana.store.layout import EMBEDDINGS_FILE
from repana.store.manifest import ModelEntry, StackEntry
from repana.store.shards import write_shard
from repana.store.sites import BLOCK, Site, layers_of

_MAX_EMBEDDED_TYPES = 5000


def mask_token_id(checkpoint: Checkpoint, stack: Stack) -> int | None:
    """Return the id of the mask token if the stack is a masked language model, and otherwise None."""
    is_lone_encoder = not stack.causal and not has_decoder_input(checkpoint.model)
    return checkpoint.tokenizer.mask_token_id if is_lone_encoder else None


def describe_model(checkpoint: Checkpoint, network: Network) -> ModelEntry:
    """Return the `model` entry of a manifest."""
    if has_decoder_input(network.model):
        kind = "encoder-decoder"
    elif network.stacks[0].causal:
        kind = "causal"
    else:
        kind = "encoder" if mask_token_id(checkpoint, network.stacks[0]) is None else "masked"
    entry = {
        "label": checkpoint.label,
        "name": checkpoint.name,
        "commit": checkpoint.commit,
        "kind": kind,
        "domain": checkpoint.modality.name,
    }
    return cast(ModelEntry, entry | (checkpoint.featurizer.layout() if checkpoint.featurizer else {}))


def describe_stacks(
    checkpoint: Checkpoint, network: Network, sites: Mapping[str, list[Site]], examples: Sequence[Examples]
) -> list[StackEntry]:
    """Return the `stacks` entry of a manifest. `sites` and `examples` have one item for each stack."""
    entries = []
    for stack, inputs in zip(network.stacks, examples, strict=True):
        starts_with_cls = bool((inputs.ids[inputs.starts] == checkpoint.tokenizer.cls_token_id).all())
        entry: StackEntry = {
            "name": stack.name,
            "blocks": stack.depth,
            "width": stack.width,
            "layers": layers_of(sites[stack.name]),
            "final_is_last": stack.output is None,
            "causal": stack.causal,
            "has_cls": starts_with_cls and not stack.causal,
            "tokens": len(inputs.ids),
        }
        if inner := [site for site in sites[stack.name] if site.kind != BLOCK]:
            entry["sites"] = [{"layer": site.layer, "kind": site.kind, "width": site.width} for site in inner]
        entries.append(entry)
    return entries


def missing_site_notes(network: Network) -> list[str]:
    """Return a note for each kind of site that some blocks lack, such as attention in a hybrid model."""
    notes = []
    for kind in dict.fromkeys(site.kind for taps in network.taps.values() for site in taps):
        for stack in network.stacks:
            found = layers_of(network.taps[stack.name], kind)
            if missing := [str(layer) for layer in range(1, stack.depth + 1) if layer not in found]:
                notes.append(f"These blocks of the {stack.name} have no {kind} site: {', '.join(missing)}.")
    return notes


def model_notes(checkpoint: Checkpoint) -> list[str]:
    """Return notes on anything about the model that makes its states misleading."""
    notes = list(checkpoint.notes)
    if has_unfitted_norms(checkpoint.model):
        notes.append(
            "Its batch norms have never seen data, so they do not normalise, and the states may collapse. "
            "Train the model, or convert it with batches=."
        )
    return notes


def write_embeddings(folder: Path, network: Network, examples: Sequence[Examples]) -> None:
    """Save the input embeddings of the most frequent tokens, for each stack that has an embedding table."""
    tensors: dict[str, Tensor] = {}
    for stack, table, inputs in zip(network.stacks, network.embeddings, examples, strict=True):
        if table is None:
            continue
        if inputs.ids.max() >= len(table):
            raise RepanaError(
                f"{network.name}: the tokenizer gives id {inputs.ids.max()}, and the model has only {len(table)} "
                "embeddings.",
                hint="Use the tokenizer that it was trained with.",
            )
        types, counts = np.unique(inputs.ids, return_counts=True)
        ids = torch.from_numpy(np.sort(types[np.argsort(-counts, kind="stable")[:_MAX_EMBEDDED_TYPES]]))
        tensors |= {f"{stack.name}/ids": ids, f"{stack.name}/vectors": table[ids].to("cpu", torch.float32)}
    write_shard(folder / EMBEDDINGS_FILE, tensors)
