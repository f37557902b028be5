"""The state needed to resume training, saved atomically as one safetensors file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from repana._utils.files import reading, replacing


@dataclass
class State:
    """The model, the optimizer and the progress of a training run."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: Any = None
    """The gradient scaler, when training in float16."""
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    """The losses at each save."""

    def write(self, path: Path) -> None:
        """Save the state to `path`, replacing the file atomically."""
        # Copies, because safetensors refuses tied weights.
        tensors = {f"model/{name}": tensor.clone() for name, tensor in self.model.state_dict().items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
        metadata = {"step": self.step, "history": self.history, "scaler": self.scaler and self.scaler.state_dict()}
        with replacing(path) as temporary:
            temporary.write_bytes(save(tensors, {"state": json.dumps(metadata)}))

    def restore(self, path: Path) -> None:
        """Load a file written by `write` into this state's model and optimizer."""
        weights: dict[str, Any] = {}
        moments: dict[int, Any] = {}
        with reading(path, SafetensorError, RuntimeError), safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118 - not a dict
                owner, *index, name = key.split("/")
                destination = weights if owner == "model" else moments.setdefault(int(index[0]), {})
                destination[name] = file.get_tensor(key).clone()
            self.model.load_state_dict(weights)
            self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
            metadata = json.loads(file.metadata()["state"])
            self.step, self.history = metadata["step"], metadata["history"]
            if self.scaler and metadata["scaler"]:
                self.scaler.load_state_dict(metadata["scaler"])
