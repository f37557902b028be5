"""What a run is asked to analyse: checkpoints to capture, or stores of states captured before."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from repana._utils.errors import RepanaError
from repana._utils.files import existing
from repana.checkpoints.address import Address
from repana.checkpoints.checkpoint import CheckpointSource, check_reachable, label_of
from repana.store.reader import STORE, Store

Loader = Callable[[], Any]
"""Returns a live model, or one with its tokenizer."""
ModelSource = CheckpointSource | Store | Loader


@dataclass(frozen=True, eq=False)
class Source:
    label: str
    model: ModelSource
    tokenizer: Any = None
    step: int | None = None
    """In a series."""
    given: Any = field(default=None, repr=False)

    @classmethod
    def of(cls, model: Any, tokenizer: Any = None) -> "Source":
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
        if isinstance(self.model, str | os.PathLike | nn.Module):
            check_reachable(self.model, self.tokenizer, allow_pickle)

    def load(self) -> tuple[Any, Any]:
        """A checkpoint and its tokenizer. A loader is called now, and what it returns is not kept."""
        if isinstance(self.model, str | os.PathLike | nn.Module | Store):
            return self.model, self.tokenizer
        made = self.model()
        model, tokenizer = made if _is_pair(made) else (made, self.tokenizer)
        if not isinstance(model, nn.Module):
            raise RepanaError(f"{self.label}: its function returned a {type(model).__name__}. Return the model.")
        return model, tokenizer


def labelled_sources(given: Sequence[Any], tokenizer: Any, numbered: bool = True) -> list[Source]:
    """From checkpoints, or from one list or dict of them. Labels that would clash are numbered."""
    given = unwound(given)
    only = given[0] if len(given) == 1 else None
    if isinstance(only, Mapping):
        return [replace(Source.of(model, tokenizer), label=str(label)) for label, model in only.items()]
    sources = [
        Source.of(model, tokenizer)
        for model in (only if isinstance(only, list | tuple) and not _is_pair(only) else given)
    ]
    return _numbered(sources) if numbered else sources


def unwound(given: Sequence[Any]) -> list[Any]:
    """Such as a glob, or a dict's values."""
    return [list(one) if isinstance(one, Iterator | KeysView | ValuesView) else one for one in given]


def with_reference(sources: list[Source], reference: Any, tokenizer: Any) -> tuple[list[Source], Source]:
    """The reference is named by its label or as it was given. Any other checkpoint joins the sources, in front."""
    matches = [source for source in sources if isinstance(reference, str) and source.label == reference]
    matches += [source for source in sources if _same(source.given, reference[0] if _is_pair(reference) else reference)]
    if matches:
        return sources, matches[0]
    try:
        if sources and sources[0].step is not None:
            raise RepanaError("In a series it must be one of them.")
        added = Source.of(reference, tokenizer)
        added.check(allow_pickle=True)
    except RepanaError as error:
        raise RepanaError(f"--reference: is none of {', '.join(one.label for one in sources)}. {error}") from None
    sources = _numbered([added, *sources])
    return sources, sources[0]


def _numbered(sources: list[Source]) -> list[Source]:
    counts = Counter(source.label for source in sources)
    return [
        replace(one, label=f"{one.label} ({n})") if counts[one.label] > 1 else one for n, one in enumerate(sources, 1)
    ]


def _same(a: Any, b: Any) -> bool:
    if not isinstance(a, str | os.PathLike) or not isinstance(b, str | os.PathLike):
        return a is b
    first, second = Address.parse(a), Address.parse(b)
    return os.path.realpath(first.name) == os.path.realpath(second.name) and first.revision == second.revision


def _is_loader(item: Any) -> bool:
    """A tokenizer can be called too, but has a length."""
    return callable(item) and not isinstance(item, nn.Module) and not hasattr(item, "__len__")


def _is_pair(item: Any) -> bool:
    """Whether it is `(model, tokenizer)`."""
    if not isinstance(item, tuple) or len(item) != 2:
        return False
    is_model = [isinstance(one, nn.Module) or _is_loader(one) for one in item]
    return is_model[0] and not is_model[1] and not isinstance(item[1], tuple | Store)
