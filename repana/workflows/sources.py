"""What a run is asked to analyse: a checkpoint to capture, or a store of states captured before."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repana.states.checkpoint import Address, CheckpointSource, label_of
from repana.states.store import STORE, Store

ModelSource = CheckpointSource | Store


@dataclass(frozen=True)
class Source:
    label: str
    model: ModelSource
    tokenizer: Any = None

    @classmethod
    def of(cls, model: ModelSource, tokenizer: Any = None) -> "Source":
        if isinstance(model, Store):
            return cls(model.manifest["model"]["label"], model)
        if isinstance(model, str | os.PathLike):
            address = Address.parse(model)
            if os.path.isdir(address.name) and STORE.holds(Path(address.name)) and not _has_config(address.name):  # noqa: PTH112
                store = Store(Path(address.name))
                return cls(address.label if address.labelled else store.manifest["model"]["label"], store)
        return cls(label_of(model), model, tokenizer)


def _has_config(folder: str) -> bool:
    """A checkpoint may have a manifest.json of its own."""
    return (Path(folder) / "config.json").exists()
