"""From a model that was trained with few bits to a checkpoint that stores only those."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, not_finite
from repana._utils.files import CHECKPOINT_FILES, FolderFormat, writing_files
from repana.checkpoints.checkpoint import load_checkpoint
from repana.checkpoints.loading import quiet_transformers, require_whole
from repana.measures.arrays import all_finite
from repana.models import ReferenceTransformer
from repana.models.quantization.packing import packed_copy
from repana.options import Folder
from repana.specs.quantization_config import INPUT_STAGE

EXPORT = FolderFormat("packed model", "export.json", version=1, files=CHECKPOINT_FILES, required=("identity",))
_BFLOAT16_BYTES = 2


@dataclass(frozen=True)
class Export:
    path: Path
    matrix_bytes: int
    """Of the packed matrices alone."""
    matrix_bytes_in_bfloat16: int
    file_bytes: int
    """Of model.safetensors, with the float32 embeddings, head, biases, bounds and norms."""
    model_bytes_in_bfloat16: int


def export(checkpoint: str | os.PathLike[str], out: Folder, *, overwrite: bool = False) -> Export:
    """Packs the few-bit weights of a model from `train` with a `variant`. The new folder gives the same outputs."""
    folder = Path(out).expanduser()
    EXPORT.check_usable(folder, overwrite)
    loaded = load_checkpoint(checkpoint)
    model: Any = loaded.model
    if folder.resolve() == Path(loaded.name).resolve() or (
        any(folder.glob("*.safetensors")) and not EXPORT.holds(folder)
    ):
        raise RepanaError(f"--out {folder}: holds a model, whose weights would be lost. Choose another.")
    if not isinstance(model, ReferenceTransformer) or not model.config.scheme.weights or model.config.packed:
        raise RepanaError(f"{loaded.name}: has no weights to pack. Give a model from repana train --variant bmt-1.")
    require_whole(loaded.name, loaded.fresh_weights)
    if not all(map(all_finite, model.parameters())):
        raise not_finite(loaded.name, "a weight")
    if model.config.stage < INPUT_STAGE:
        raise RepanaError(f"{loaded.name}: is in stage {model.config.stage} of 3. Let its training finish.")
    packed, weights, matrix_bytes = packed_copy(model)
    identity = {"weights": loaded.hashes()["weights"]}
    with EXPORT.claim(folder, identity, overwrite):
        EXPORT.write(folder, {"identity": identity})
        with writing_files(folder) as staging, quiet_transformers():
            packed.save_pretrained(staging)
            loaded.tokenizer.save_pretrained(staging)
    whole, size = sum(weight.numel() for weight in model.parameters()), (folder / "model.safetensors").stat().st_size
    return Export(folder, matrix_bytes, _BFLOAT16_BYTES * weights, size, _BFLOAT16_BYTES * whole)
