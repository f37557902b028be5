"""The options of the jobs on a checkpoint and a corpus. docs/python.md describes each."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypedDict, TypeVar

from repana._utils.errors import RepanaError, require_at_least
from repana._utils.workers import check_cluster
from repana.checkpoints.loading import Placement
from repana.corpus.load import CorpusSource, load_corpus
from repana.corpus.sentence import Corpus
from repana.store.sites import parse_layers

T = TypeVar("T")
Folder = str | os.PathLike[str]


class ReadingOptions(TypedDict, total=False):
    format: str | None
    text_column: str | None
    encoding: str | None


class InputOptions(ReadingOptions, total=False):
    target: CorpusSource | None
    tokenizer: Any
    blocks: Any
    layers: str | int | Iterable[int | str] | None
    max_tokens: int | None
    max_length: int | None
    store_dtype: str
    device: str
    dtype: str
    device_map: str | None
    workers: int | None
    scheduler: str | None
    seed: int
    trust_remote_code: bool
    allow_pickle: bool


class TaggingOptions(TypedDict, total=False):
    tags: str | Iterable[str] | None
    lang: str
    stanza_dir: Folder | None
    supertagger: Folder | None


class RunOptions(InputOptions, TaggingOptions, total=False):
    only: str | Iterable[str] | None
    types: int | None
    clusters: int | None
    kmeans: str | None
    standardize: bool
    words: str | Iterable[str] | None
    label: str | Iterable[str] | None
    subwords: str
    later_only: bool
    group_by: str | Iterable[str] | None
    split_by: str | None
    pair: str | None
    pool: str | None
    test_on: Folder | None
    wordnet: Folder | None
    annotate: bool
    thin: bool
    overwrite: bool


def check_names(options: Mapping[str, Any], allowed: Any) -> None:
    """A misspelt option must not pass for a default."""
    for name in options.keys() - allowed.__annotations__.keys():
        raise TypeError(f"There is no option {name!r}. Choose from: {', '.join(allowed.__annotations__)}.")


def take(kind: type[T], options: Mapping[str, Any]) -> T:
    """A dataclass, from those of the options that it has fields for."""
    return kind(**{field.name: options[field.name] for field in fields(kind) if field.name in options})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Inputs:
    """How to read the corpus, load the model, and capture its states."""

    target: CorpusSource | None = None
    format: str | None = None
    text_column: str | None = None
    encoding: str | None = None
    tokenizer: Any = None
    blocks: Any = None
    layers: str | int | Iterable[int | str] | None = None
    max_tokens: int | None = None
    max_length: int | None = None
    store_dtype: str = "float32"
    device: str = "auto"
    seed: int = 0
    trust_remote_code: bool = False
    allow_pickle: bool = False
    dtype: str = "float32"
    device_map: str | None = None
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        require_at_least(0, max_tokens=self.max_tokens, seed=self.seed, workers=self.workers)
        require_at_least(4, max_length=self.max_length)
        object.__setattr__(self, "layers", parse_layers(self.layers))  # an iterator can be read only once
        if self.store_dtype not in ("float32", "float16"):
            raise RepanaError(f"--store-dtype {self.store_dtype}: not a kind of store. Use float32 or float16.")
        if self.placement.device_map and (self.workers or self.device != "auto"):
            raise RepanaError("--device-map gives every GPU to one model. Drop it, or --workers and --device.")
        if (self.workers or self.scheduler) and ":" in str(self.device):
            raise RepanaError(f"--device {self.device}: each worker has its own GPU. Choose by CUDA_VISIBLE_DEVICES.")
        check_cluster(self.workers, self.scheduler)

    @property
    def placement(self) -> Placement:
        return Placement(self.dtype, self.device_map)

    def read(self, corpus: CorpusSource | Corpus | None) -> Corpus:
        return load_corpus(
            corpus, target=self.target, format=self.format, text_column=self.text_column, encoding=self.encoding
        )
