"""Hash a model and its tokenizer, so that stored states are reused only for the same ones.

Stores record these hashes. Changing how one is computed makes every existing store stale.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from repana.checkpoints.dispatch import read_offloaded
from repana.checkpoints.structure import config_of
from repana.modalities import is_unused_weight
from repana.modalities.featurizer import Featurizer


def hash_weights(model: nn.Module) -> str:
    """Return the SHA-256 of the values of the weights, which does not depend on any library's version."""
    digest = hashlib.sha256()
    for name, value in sorted(model.state_dict().items()):
        # A checkpoint may lack an unused weight, such as a pooler, and then gets a new random one at each load.
        if is_unused_weight(name):
            continue
        for tensor in value if isinstance(value, tuple) else [value]:  # a quantized layer packs weight and bias
            if isinstance(tensor, torch.Tensor):
                values = read_offloaded(model, name) if tensor.is_meta else tensor
                if values.is_quantized or type(values).__module__.startswith("torchao"):
                    values = values.dequantize()
                digest.update(values.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def hash_files(folder: Path, pattern: str = "*.safetensors") -> str:
    """Return the SHA-256 of a folder's weight files. Unlike a model loaded for capture, they include the head."""
    digest = hashlib.sha256()
    for path in sorted([*folder.glob(pattern), *folder.glob("*model*.bin")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def hash_configuration(model: nn.Module) -> str:
    """Return the SHA-256 of a model's tree of modules and its configuration."""
    config = config_of(model).to_diff_dict() if config_of(model) else {}
    config = {key: value for key, value in config.items() if not key.startswith(("_", "transformers_version"))}
    structure = re.sub(r" at 0x[0-9a-f]+", "", repr(model))
    return hashlib.sha256(json.dumps([structure, config], sort_keys=True, default=str).encode()).hexdigest()


def hash_tokenizer(tokenizer: Any) -> str:
    """Return the SHA-256 of a tokenizer's vocabulary and rules, or of a featurizer's settings."""
    if isinstance(tokenizer, Featurizer):
        return hashlib.sha256(json.dumps(tokenizer.settings, sort_keys=True, default=str).encode()).hexdigest()
    if tokenizer.is_fast:
        content = json.loads(tokenizer.backend_tokenizer.to_str())
        content.update(padding=None, truncation=None)  # these only reflect the most recent call
    else:
        content = {"class": type(tokenizer).__name__, "vocabulary": tokenizer.get_vocab()}
    return hashlib.sha256(json.dumps([content, sorted(tokenizer.all_special_ids)], sort_keys=True).encode()).hexdigest()
