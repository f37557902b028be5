"""The options that every job on a checkpoint and a corpus shares."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypedDict

from repana.corpus.load import CorpusSource, load_corpus
from repana.corpus.sentence import Corpus
from repana.errors import RepanaError
from repana.states.layers import parse_layers


class InputOptions(TypedDict, total=False):
    """The keyword arguments behind `Inputs`, for type checkers and editors."""

    target: CorpusSource | None
    format: str | None
    text_column: str | None
    encoding: str | None
    tokenizer: Any
    blocks: Any
    layers: str | int | Iterable[int | str] | None
    max_tokens: int | None
    max_length: int | None
    store_dtype: str
    device: str
    seed: int
    trust_remote_code: bool
    allow_pickle: bool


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

    def __post_init__(self) -> None:
        require_at_least(0, max_tokens=self.max_tokens, seed=self.seed)
        require_at_least(4, max_length=self.max_length)
        object.__setattr__(self, "layers", parse_layers(self.layers))  # an iterator can be read only once
        if self.store_dtype not in ("float32", "float16"):
            raise RepanaError(f"--store-dtype {self.store_dtype}: not a kind of store. Use float32 or float16.")

    def read(self, corpus: CorpusSource | None) -> Corpus:
        return load_corpus(
            corpus, target=self.target, format=self.format, text_column=self.text_column, encoding=self.encoding
        )


def require_at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise RepanaError(f"--{name.replace('_', '-')} {value}: out of range. Give a whole number from {least} up.")
