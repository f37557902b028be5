"""The models of a run as the user gave them: checkpoints, live models, loader functions or stores."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from repana._utils.errors import RepanaError, option
from repana._utils.files import existing
from repana.checkpoints.address import Address
from repana.checkpoints.checkpoint import CheckpointSource, check_reachable, label_of
from repana.store.reader import STORE, Store

Loader = Callable[[], Any]
"""A function that returns a live model, or a model and its tokenizer."""
ModelSource = CheckpointSource | Store | Loader


@dataclass(frozen=True, eq=False)
class Source:
    """One model of a run.

    Attributes:
        label: Its name in tables and figures.
        model: A checkpoint's name or folder, a live model, a loader function or a store.
        tokenizer: A tokenizer to use instead of the checkpoint's own.
        step: Its training step, in a series.
        given: The argument as the user wrote it, by which `reference` may name the model.
    """

    label: str
    model: ModelSource
    tokenizer: Any = None
    step: int | None = None
    given: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, model: Any, tokenizer: Any = None) -> "Source":
        """Build a source from an argument of `analyze` or `compare`."""
        if _is_pair(model):
            model, tokenizer = model
        if isinstance(model, Store):
            return cls(model.manifest["model"]["label"], model, given=model)
        if isinstance(model, str | os.PathLike):
            address = Address.parse(model)
            folder = existing(address.name)
            # A checkpoint may have a manifest.json of its own.
            if folder and STORE.holds(folder) and not (folder / "config.json").exists():
                store = Store(folder)
                return cls(address.label if address.labelled else store.manifest["model"]["label"], store, given=model)
        if _is_loader(model):
            name = getattr(model, "__name__", "")
            return cls(name if name.isidentifier() else "model", model, tokenizer, given=model)
        return cls(label_of(model), model, tokenizer, given=model)

    def check(self, allow_pickle: bool) -> None:
        """Raise the error that loading would for a wrong name or missing files, without loading the model."""
        if isinstance(self.model, str | os.PathLike | nn.Module):
            check_reachable(self.model, self.tokenizer, allow_pickle)

    def load(self) -> tuple[Any, Any]:
        """Return the checkpoint and its tokenizer. A loader function is called, and its result is not kept."""
        if isinstance(self.model, str | os.PathLike | nn.Module | Store):
            return self.model, self.tokenizer
        loaded = self.model()
        model, tokenizer = loaded if _is_pair(loaded) else (loaded, self.tokenizer)
        if not isinstance(model, nn.Module):
            raise RepanaError(f"{self.label}: its function returned a {type(model).__name__}.", "Return the model.")
        return model, tokenizer


def labelled_sources(given: Sequence[Any], tokenizer: Any, numbered: bool = True) -> list[Source]:
    """Build sources from checkpoints, or from one list or dict of them. Labels that clash are numbered."""
    given = expand_iterators(given)
    only = given[0] if len(given) == 1 else None
    if isinstance(only, Mapping):
        return [replace(Source.of(model, tokenizer), label=str(label)) for label, model in only.items()]
    sources = [
        Source.of(model, tokenizer)
        for model in (only if isinstance(only, list | tuple) and not _is_pair(only) else given)
    ]
    return _numbered(sources) if numbered else sources


def expand_iterators(given: Sequence[Any]) -> list[Any]:
    """Turn each argument that is an iterator or a dict view, such as a glob, into a list."""
    return [list(item) if isinstance(item, Iterator | KeysView | ValuesView) else item for item in given]


def with_reference(sources: list[Source], reference: Any, tokenizer: Any) -> tuple[list[Source], Source]:
    """Return the sources and the reference among them. A reference that is not yet a source is added in front."""
    matches = [source for source in sources if isinstance(reference, str) and source.label == reference]
    matches += [
        source for source in sources if _is_same_model(source.given, reference[0] if _is_pair(reference) else reference)
    ]
    if matches:
        return sources, matches[0]
    try:
        if sources and sources[0].step is not None:
            raise RepanaError("In a series it must be one of them.")
        added = Source.of(reference, tokenizer)
        added.check(allow_pickle=True)
    except RepanaError as error:
        labels = ", ".join(source.label for source in sources)
        raise RepanaError(f"{option('reference')}: is none of {labels}. {error.message}", error.hint) from None
    sources = _numbered([added, *sources])
    return sources, sources[0]


def _numbered(sources: list[Source]) -> list[Source]:
    """Add each source's position to its label where two labels are equal."""
    counts = Counter(source.label for source in sources)
    return [
        replace(source, label=f"{source.label} ({position})") if counts[source.label] > 1 else source
        for position, source in enumerate(sources, 1)
    ]


def _is_same_model(a: Any, b: Any) -> bool:
    """Return whether two arguments are the same object, or name the same folder or hub revision."""
    if not isinstance(a, str | os.PathLike) or not isinstance(b, str | os.PathLike):
        return a is b
    first, second = Address.parse(a), Address.parse(b)
    return os.path.realpath(first.name) == os.path.realpath(second.name) and first.revision == second.revision


def _is_loader(item: Any) -> bool:
    """Return whether `item` is a loader function. A tokenizer is callable too, but has a length."""
    return callable(item) and not isinstance(item, nn.Module) and not hasattr(item, "__len__")


def _is_pair(item: Any) -> bool:
    """Return whether `item` is `(model, tokenizer)`."""
    if not isinstance(item, tuple) or len(item) != 2:
        return False
    is_model = [isinstance(part, nn.Module) or _is_loader(part) for part in item]
    return is_model[0] and not is_model[1] and not isinstance(item[1], tuple | Store)
