"""Where a checkpoint's shape stands: its depth (Levine et al. 2020), and its bottlenecks (Wies et al. 2021)."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana._utils.files import existing
from repana.checkpoints import structure
from repana.checkpoints.address import Address
from repana.checkpoints.architecture_summary import Blueprint
from repana.checkpoints.checkpoint import check_reachable
from repana.checkpoints.loading import load_tokenizer
from repana.measures.arrays import all_finite
from repana.measures.geometry import effective_rank, singular_values
from repana.measures.moments import Moments
from repana.specs import depth_width_law

RANK_TOLERANCE = 1e-5
_MOST_FETCHED = 10**9  # parameters of a hub model whose table is fetched unasked


@dataclass(frozen=True)
class ModelShape:
    label: str
    depth: int
    width: int
    heads: int
    block_parameters: int
    """Their true number."""
    depth_ratio: float
    """To the best depth, before that is rounded."""
    standing: str
    attention_size: int
    vocabulary: int | None
    rank_limit: int | None
    """The least of the vocabulary, the width and the size of an embedding."""
    rank: int | None = None
    effective_rank: float | None = None


def inspect_shape(
    checkpoint: str | os.PathLike[str], weights: bool | None, trust_remote_code: bool
) -> tuple[ModelShape, list[str], list[str]]:
    """With warnings and notes."""
    if not isinstance(checkpoint, str | os.PathLike):
        raise RepanaError(f"The checkpoint is a {type(checkpoint).__name__}. Save it, and pass its folder.")
    check_reachable(checkpoint, None, allow_pickle=True)  # no weights are needed, and a pickle is never read
    plan = Blueprint.of(Address.parse(checkpoint), trust_remote_code)
    ratio, table = (
        plan.depth / depth_width_law.best_depth(depth_width_law.count_block_parameters(plan.depth, plan.width)),
        plan.table,
    )
    shallow, deep = depth_width_law.TOLERATED_DEPTH_RATIOS
    shape = ModelShape(
        label=plan.address.label,
        depth=plan.depth,
        width=plan.width,
        heads=plan.heads,
        block_parameters=plan.block_parameters,
        depth_ratio=ratio,
        standing="too shallow" if ratio < shallow else "too deep" if ratio > deep else "near the best",
        attention_size=plan.attention_size,
        vocabulary=None if table is None else len(table),
        rank_limit=None if table is None else min(*table.shape, plan.width),
    )
    notes = list(_departures(plan))
    if weights is None:
        weights = bool(existing(plan.address.name)) or plan.block_parameters <= _MOST_FETCHED
    if table is not None and (vectors := plan.embeddings() if weights else None) is not None:
        shape = replace(shape, **_ranks(_used_rows(vectors, plan.address, trust_remote_code), plan.address))
    elif table is not None:
        why = "no safetensors file holds the table" if weights else "the table was not read; --weights reads it"
        notes.append(f"The embedding's rank is known only by its limit, since {why}.")
    return shape, list(_bottlenecks(shape)), notes


def _used_rows(vectors: Tensor, address: Address, trust_remote_code: bool) -> Tensor:
    """Without the rows that pad a table to a round size, and BERT's [unused0] and its like."""
    with suppress(RepanaError):  # without a tokenizer, all rows count
        pieces = load_tokenizer(
            address.name, revision=address.revision, trust_remote_code=trust_remote_code
        ).get_vocab()
        used = {row for piece, row in pieces.items() if row < len(vectors) and not re.fullmatch(r".unused\d+.", piece)}
        return vectors[torch.tensor(sorted(used))]
    return vectors


def _ranks(vectors: Tensor, address: Address) -> dict[str, Any]:
    if not all_finite(vectors.float()) or not vectors.any():
        raise RepanaError(f"{address.name}: its token embeddings are NaN, infinite or all 0. Check the weights.")
    spectrum = singular_values(Moments.of(vectors.double()))
    return {"rank": int((spectrum > RANK_TOLERANCE * spectrum[0]).sum()), "effective_rank": effective_rank(spectrum)}


def _bottlenecks(shape: ModelShape) -> Iterator[str]:
    if (rank := shape.rank or shape.rank_limit) and rank < shape.width:
        yield (
            f"Vocabulary bottleneck: the embedding's rank is {rank:,}, below the width of {shape.width:,}. "
            "Width beyond the rank adds little: raise the rank, or spend on depth."
        )
    if shape.attention_size > shape.width:
        yield (
            f"Attention bottleneck: the heads have {shape.attention_size:,} dimensions in all, above the width of "
            f"{shape.width:,}. Those beyond the width add little: spend them on width or depth."
        )


def _departures(plan: Blueprint) -> Iterator[str]:
    """From the models that the law was fitted on."""
    found = {
        "has gated feed-forward layers": plan.is_gated,
        "has experts": plan.has_experts,
        "shares its blocks' weights": plan.shares_blocks,
        "has an encoder and a decoder, whose blocks are counted together": len(plan.stacks) > 1,
        "does not read text": structure.domain_of(plan.model) != "text",
    }
    for what in (what for what, applies in found.items() if applies):
        yield f"The law was fitted on plain language models, and this one {what}."
