"""What a run is asked to analyse: a checkpoint to capture, or a store of states captured before."""

import os
from dataclasses import dataclass
from typing import Any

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
    def of(cls, model: ModelSource, tokenizer: Any = None) -> "Source":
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
