"""The validated options that say how to read a corpus, load a model and capture its states."""

from dataclasses import dataclass, replace
from typing import Any, Self

from repana._utils.errors import RepanaError, option
from repana._utils.workers import check_cluster
from repana.checkpoints.loading import Placement
from repana.corpus.load import load_corpus
from repana.corpus.running_text import for_running_text
from repana.corpus.sentence import Corpus
from repana.options import CorpusSource, InputOptions, ReadingOptions, StudyOptions, dataclass_of, declarations
from repana.store.sites import parse_layers


class _Updatable:
    """A typed `dataclasses.replace`, for classes whose fields are generated and so unknown to a type checker."""

    def updated(self, **values: Any) -> Self:
        """Return a validated copy with some values changed."""
        return replace(self, **values)  # type: ignore[type-var]


@dataclass(frozen=True, kw_only=True)
class Settings(_Updatable, dataclass_of(StudyOptions)):  # type: ignore[misc]
    """The values of `StudyOptions`, with the label of the reference model."""

    reference: str | None = None


@dataclass(frozen=True, kw_only=True)
class Inputs(_Updatable, dataclass_of(InputOptions)):  # type: ignore[misc]
    """The values of `InputOptions`, checked against each other."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "layers", parse_layers(self.layers))  # an iterator can be read only once
        if self.device_map and (self.workers or self.device != "auto"):
            raise RepanaError(
                f"{option('device_map')} gives every GPU to one model.",
                hint=f"Remove it, or remove {option('workers')} and {option('device')}.",
            )
        if (self.workers or self.scheduler) and ":" in str(self.device):
            raise RepanaError(
                f"{option('device', self.device)}: each worker has its own GPU.",
                hint="Choose the GPUs with CUDA_VISIBLE_DEVICES.",
            )
        check_cluster(self.workers, self.scheduler)

    @property
    def placement(self) -> Placement:
        """The type of the weights, and whether they are spread over the GPUs."""
        return Placement(self.dtype, self.device_map)

    def read(self, corpus: CorpusSource | Corpus | None, default_max_tokens: int | None = None) -> Corpus:
        """Load a corpus with these options. A stream is read as far as `max_tokens`, or else the default, needs."""
        reading = {name: getattr(self, name) for name in declarations(ReadingOptions)}
        max_tokens = default_max_tokens if self.max_tokens is None else self.max_tokens
        loaded = load_corpus(corpus, target=self.target, max_tokens=max_tokens, **reading)
        return for_running_text(loaded) if self.context else loaded
