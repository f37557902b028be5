"""The manifest: the JSON record that says what a store holds."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import torch

from repana._utils.files import FolderFormat
from repana.corpus.sentence import Corpus
from repana.store.layout import CONTENT_FILES
from repana.store.shards import DTYPES, FileEntry
from repana.store.sites import Layer, Site
from repana.version import __version__

STORE = FolderFormat(
    "store", "manifest.json", version=1, newest=3, files=CONTENT_FILES, required=("identity", "complete")
)
SHARD_BYTES = 1 << 27


class EmbeddingEntry(TypedDict):
    """How a sentence-transformers model turns the first stack's token states into a sentence embedding."""

    steps: str
    stored: bool
    """Whether the shards hold the result for each layer, as the pooling `model`."""
    default_pooling: str | None
    """The pooling that studies use by default: a plain one if that differs from the embedding only in length."""


class ModelEntry(TypedDict):
    """The model that the states come from. A modality may add keys of its own, such as the `grid` of patches."""

    label: str
    name: str
    commit: str | None
    kind: str
    """One of causal, masked, encoder and encoder-decoder."""
    domain: NotRequired[str]
    """The name of its modality. Absent means text."""


class CorpusEntry(TypedDict):
    """The corpus that the model ran on."""

    name: str
    sha256: str
    sentences: int
    """The number of rows in the sentence table."""
    model_labelled: Sequence[str]
    """The tags that a model predicted."""
    label: NotRequired[str | None]
    """The column that examples are classified or scored by when the user names none."""
    context: NotRequired[int | None]
    """The number of tokens in a full window, if the examples are windows of running text."""


class SiteEntry(TypedDict):
    """A site inside a block, with the fields of `Site`."""

    layer: Layer
    kind: str
    width: int


class StackEntry(TypedDict):
    """One stack of blocks: the encoder or the decoder."""

    name: str
    blocks: int
    width: int
    layers: list[Layer]
    """The layers at which the residual stream is stored."""
    sites: NotRequired[list[SiteEntry]]
    """The sites inside the blocks that are stored."""
    final_is_last: bool
    """Whether `final` equals the last block's output, in which case it is stored only once."""
    causal: bool
    has_cls: bool
    """Whether every example starts with a token that summarises it."""
    tokens: int


class Manifest(TypedDict):
    """The content of `manifest.json`. Keys that are not required may be missing from older stores."""

    format_version: int
    complete: bool
    repana: str
    identity: dict[str, Any]
    """Everything that determines the states. A store is reused only if all of it is equal."""
    behaviour: NotRequired[Any]
    """The model's signature from `repana.extraction.behaviour`, which must also agree, up to rounding."""
    model: ModelEntry
    embedding: NotRequired[EmbeddingEntry]
    corpus: CorpusEntry
    stacks: list[StackEntry]
    rows: str
    """`all` if token states are stored, or `none` if only pooled states are."""
    pooling: list[str]
    dtype: str
    precision: float
    """The relative rounding error of the stored states."""
    corpus_notes: Sequence[str]
    notes: Sequence[str]
    warnings: NotRequired[Sequence[str]]
    shard_tokens: int
    tables: NotRequired[list[FileEntry]]
    shards: list[FileEntry]
    """The shards that are finished."""
    thin: NotRequired[str | None]
    """In a thin store, the hash of which states were kept."""


def sites_of(stack: StackEntry) -> list[Site]:
    """Return every site that is stored for a stack."""
    in_stream = [Site(layer, width=stack["width"]) for layer in stack["layers"]]
    return [*in_stream, *(Site(**entry) for entry in stack.get("sites", ()))]


def format_version(stacks: Sequence[StackEntry], is_thin: bool = False) -> int:
    """Return the lowest format version that can describe a store, so that older releases read as many as possible."""
    if any("sites" in stack for stack in stacks):
        return 3
    return 2 if is_thin else STORE.version


def build_manifest(
    identity: dict[str, Any],
    model: ModelEntry,
    corpus: Corpus,
    stacks: Sequence[StackEntry],
    *,
    sentences: int,
    precision: float,
    poolings: Sequence[str] = (),
    dtype: str = "float32",
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> Manifest:
    """Build the manifest of a store that has no shards yet.

    Args:
        identity: Everything that determines the states.
        model: The description of the model.
        corpus: The corpus, after any sampling.
        stacks: The description of each stack.
        sentences: The number of examples that reached the sentence table.
        precision: The relative rounding error of the states before they are stored.
        poolings: The poolings to store instead of token states.
        dtype: The type in which states are stored.
        notes: What was cut or left out for this model.
        warnings: Reasons to doubt results from this store.
    """
    bytes_per_token = 4 * max(sum(site.width for site in sites_of(stack)) for stack in stacks)
    return {
        "format_version": format_version(stacks),
        "complete": False,
        "repana": __version__,
        "identity": identity,
        "model": model,
        "corpus": {
            "name": corpus.name,
            "sha256": corpus.sha256,
            "sentences": sentences,
            "model_labelled": corpus.model_labelled,
            "label": corpus.label,
            "context": corpus.context,
        },
        "stacks": list(stacks),
        "rows": "none" if poolings else "all",
        "pooling": list(poolings),
        "dtype": dtype,
        "precision": max(precision, torch.finfo(DTYPES[dtype]).eps),
        "corpus_notes": corpus.notes,
        "notes": notes,
        "warnings": warnings,
        "shard_tokens": max(1, SHARD_BYTES // bytes_per_token),
        "shards": [],
    }
