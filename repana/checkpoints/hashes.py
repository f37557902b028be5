"""Fingerprints of a model and its tokenizer, by which stale states are known."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from repana.checkpoints.structure import config_of
from repana.modalities import all_modalities
from repana.modalities.featurizer import Featurizer


def hash_weights(model: nn.Module) -> str:
    """Of the weights alone, which no upgrade of a library changes."""
    digest = hashlib.sha256()
    unused = {part for modality in all_modalities().values() for part in modality.unused_weights}
    for name, value in sorted(model.state_dict().items()):
        for tensor in value if isinstance(value, tuple) else [value]:  # a quantised layer packs weight and bias
            # No state passes through a pooler, and a checkpoint that lacks one gets a new random one at each load.
            if isinstance(tensor, torch.Tensor) and not any(part in name for part in unused):
                wrapped = tensor.is_quantized or type(tensor).__module__.startswith("torchao")
                dense = tensor.dequantize() if wrapped else tensor
                digest.update(dense.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def hash_files(folder: Path, pattern: str = "*.safetensors") -> str:
    """Of a folder's weight files, which hold the head too."""
    digest = hashlib.sha256()
    for path in sorted([*folder.glob(pattern), *folder.glob("*model*.bin")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def hash_configuration(model: nn.Module) -> str:
    config = config_of(model).to_diff_dict() if config_of(model) else {}
    config = {key: value for key, value in config.items() if not key.startswith(("_", "transformers_version"))}
    structure = re.sub(r" at 0x[0-9a-f]+", "", repr(model))
    return hashlib.sha256(json.dumps([structure, config], sort_keys=True, default=str).encode()).hexdigest()


def hash_tokenizer(tokenizer: Any) -> str:
    if isinstance(tokenizer, Featurizer):
        return hashlib.sha256(json.dumps(tokenizer.settings, sort_keys=True, default=str).encode()).hexdigest()
    if tokenizer.is_fast:
        content = json.loads(tokenizer.backend_tokenizer.to_str())
        content.update(padding=None, truncation=None)  # left over from whatever call came last
    else:
        content = {"class": type(tokenizer).__name__, "vocabulary": tokenizer.get_vocab()}
    return hashlib.sha256(json.dumps([content, sorted(tokenizer.all_special_ids)], sort_keys=True).encode()).hexdigest()
