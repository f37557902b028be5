"""Assess a checkpoint's depth (Levine et al. 2020) and its bottlenecks (Wies et al. 2021)."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from repana._utils.errors import RepanaError, option
from repana._utils.files import existing
from repana.checkpoints.address import Address
from repana.checkpoints.architecture_summary import ArchitectureSummary
from repana.checkpoints.checkpoint import check_reachable
from repana.checkpoints.loading import load_tokenizer
from repana.measures.arrays import all_finite
from repana.measures.geometry import rank_of_spectrum, singular_values
from repana.measures.moments import Moments
from repana.modalities import modality_of
from repana.specs import depth_width_law

RANK_TOLERANCE = 1e-5
_MAX_PARAMETERS_TO_DOWNLOAD = 10**9  # by default, the embeddings of larger hub models are not downloaded


@dataclass(frozen=True)
class ModelShape:
    """A checkpoint's dimensions, and how they compare with the depth law."""

    label: str
    depth: int
    width: int
    heads: int
    block_parameters: int
    """The actual number of parameters in the blocks."""
    depth_ratio: float
    """The depth divided by the (unrounded) optimal depth."""
    standing: str
    """One of "too shallow", "too deep" and "near the best"."""
    attention_size: int
    """The total size of the attention heads."""
    vocabulary: int | None
    rank_limit: int | None
    """The upper bound on the embedding rank: the minimum of vocabulary size, width and embedding size."""
    rank: int | None = None
    effective_rank: float | None = None


def inspect_shape(
    checkpoint: str | os.PathLike[str], weights: bool | None, trust_remote_code: bool
) -> tuple[ModelShape, list[str], list[str]]:
    """Return a checkpoint's shape, warnings about its bottlenecks, and notes.

    `weights` says whether to read the embedding table to measure its rank. If None, it is read unless that needs a
    large download.
    """
    if not isinstance(checkpoint, str | os.PathLike):
        raise RepanaError(f"The checkpoint is a {type(checkpoint).__name__}.", hint="Save it, and pass its folder.")
    check_reachable(checkpoint, None, allow_pickle=True)  # no weights are needed, and a pickle is never read
    architecture = ArchitectureSummary.of(Address.parse(checkpoint), trust_remote_code)
    size = depth_width_law.count_block_parameters(architecture.depth, architecture.width)
    ratio, table = architecture.depth / depth_width_law.best_depth(size), architecture.table
    shallow, deep = depth_width_law.TOLERATED_DEPTH_RATIOS
    shape = ModelShape(
        label=architecture.address.label,
        depth=architecture.depth,
        width=architecture.width,
        heads=architecture.heads,
        block_parameters=architecture.block_parameters,
        depth_ratio=ratio,
        standing="too shallow" if ratio < shallow else "too deep" if ratio > deep else "near the best",
        attention_size=architecture.attention_size,
        vocabulary=None if table is None else len(table),
        rank_limit=None if table is None else min(*table.shape, architecture.width),
    )
    notes = list(_architecture_notes(architecture))
    if weights is None:
        weights = (
            bool(existing(architecture.address.name)) or architecture.block_parameters <= _MAX_PARAMETERS_TO_DOWNLOAD
        )
    if table is not None and (vectors := architecture.embeddings() if weights else None) is not None:
        shape = replace(
            shape, **_measure_ranks(_used_rows(vectors, architecture.address, trust_remote_code), architecture.address)
        )
    elif table is not None:
        reason = f"the table was not read; {option('weights', True)} reads it"
        if weights:
            reason = "no safetensors file holds the table"
        notes.append(f"Only an upper bound on the embedding's rank is known, because {reason}.")
    return shape, list(_bottleneck_warnings(shape)), notes


def _used_rows(vectors: Tensor, address: Address, trust_remote_code: bool) -> Tensor:
    """Drop the embedding rows that no real token uses: padding to a round size, and BERT's [unused0] etc."""
    with suppress(RepanaError):  # without a tokenizer, all rows count
        pieces = load_tokenizer(
            address.name, revision=address.revision, trust_remote_code=trust_remote_code
        ).get_vocab()
        used = {row for piece, row in pieces.items() if row < len(vectors) and not re.fullmatch(r".unused\d+.", piece)}
        return vectors[torch.tensor(sorted(used))]
    return vectors


def _measure_ranks(vectors: Tensor, address: Address) -> dict[str, Any]:
    """Return the numerical rank and the effective rank of an embedding table."""
    if not all_finite(vectors.float()) or not vectors.any():
        raise RepanaError(
            f"{address.name}: its token embeddings are NaN, infinite or all 0.", hint="Check the weights."
        )
    spectrum = singular_values(Moments.of(vectors.double()))
    return {"rank": int((spectrum > RANK_TOLERANCE * spectrum[0]).sum()), "effective_rank": rank_of_spectrum(spectrum)}


def _bottleneck_warnings(shape: ModelShape) -> Iterator[str]:
    """Yield a warning if the embedding rank is below the width, or the attention size is above it."""
    if (rank := shape.rank or shape.rank_limit) and rank < shape.width:
        yield (
            f"Vocabulary bottleneck: the embedding's rank is {rank:,}, below the width of {shape.width:,}. "
            "Width beyond the rank adds little: raise the rank, or use the parameters for depth."
        )
    if shape.attention_size > shape.width:
        yield (
            f"Attention bottleneck: the heads have {shape.attention_size:,} dimensions in total, above the width of "
            f"{shape.width:,}. Dimensions beyond the width add little: use the parameters for width or depth."
        )


def _architecture_notes(architecture: ArchitectureSummary) -> Iterator[str]:
    """Yield a note for each way in which the model differs from those that the law was fitted on."""
    differences = {
        "has gated feed-forward layers": architecture.is_gated,
        "has experts": architecture.has_experts,
        "shares its blocks' weights": architecture.shares_blocks,
        "has an encoder and a decoder, whose blocks are counted together": len(architecture.stacks) > 1,
        "does not read text": not modality_of(architecture.model).has_words,
    }
    for difference, applies in differences.items():
        if applies:
            yield f"The law was fitted on plain language models, but this one {difference}."
