"""What a run is asked to analyse: checkpoints to capture, or stores of states captured before."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from repana.files import existing
from repana.states.checkpoint import Address, CheckpointSource, label_of
from repana.states.store import STORE, Store

ModelSource = CheckpointSource | Store


@dataclass(frozen=True)
class Source:
    label: str
    model: ModelSource
    tokenizer: Any = None

    @classmethod
    def of(cls, model: Any, tokenizer: Any = None) -> "Source":
        if _is_pair(model):
            model, tokenizer = model
        if isinstance(model, Store):
            return cls(model.manifest["model"]["label"], model)
        if isinstance(model, str | os.PathLike):
            address = Address.parse(model)
            folder = existing(address.name)
            # A checkpoint may have a manifest.json of its own.
            if folder and STORE.holds(folder) and not (folder / "config.json").exists():
                store = Store(folder)
                return cls(address.label if address.labelled else store.manifest["model"]["label"], store)
        return cls(label_of(model), model, tokenizer)


def labelled_sources(given: Sequence[Any], tokenizer: Any) -> list[Source]:
    """From checkpoints, or from one list or dict of them. Labels that would clash are numbered."""
    only = given[0] if len(given) == 1 else None
    if isinstance(only, Mapping):
        return [replace(Source.of(model, tokenizer), label=str(label)) for label, model in only.items()]
    sources = [
        Source.of(model, tokenizer)
        for model in (only if isinstance(only, list | tuple) and not _is_pair(only) else given)
    ]
    counts = Counter(source.label for source in sources)
    return [
        replace(one, label=f"{one.label} ({n})") if counts[one.label] > 1 else one for n, one in enumerate(sources, 1)
    ]


def _is_pair(item: Any) -> bool:
    """Whether it is `(model, tokenizer)`."""
    if not isinstance(item, tuple) or len(item) != 2:
        return False
    return isinstance(item[0], nn.Module) and not isinstance(item[1], nn.Module | tuple | Store)
