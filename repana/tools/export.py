"""Export a quantized model as a checkpoint whose weights are bit-packed."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, not_finite, option
from repana._utils.files import CHECKPOINT_FILES, FolderFormat, writing_files
from repana.checkpoints.checkpoint import load_checkpoint
from repana.checkpoints.loading import quiet_transformers, require_all_weights
from repana.measures.arrays import all_finite
from repana.models import ReferenceTransformer
from repana.models.quantization.packing import packed_copy
from repana.options import Folder
from repana.specs.quantization_config import INPUT_STAGE
from repana.training.folder import TRAINING

EXPORT = FolderFormat("packed model", "export.json", version=1, files=CHECKPOINT_FILES, required=("identity",))
_BFLOAT16_BYTES = 2


@dataclass(frozen=True)
class Export:
    """The folder of a packed model, and its size compared with the same model in bfloat16."""

    path: Path
    matrix_bytes: int
    """The size of the packed weight matrices alone."""
    matrix_bytes_in_bfloat16: int
    file_bytes: int
    """The size of model.safetensors, which also has the float32 embeddings, head, biases, scales and norms."""
    model_bytes_in_bfloat16: int


def export(checkpoint: str | os.PathLike[str], out: Folder, *, overwrite: bool = False) -> Export:
    """Pack the quantized weights of a trained variant into `out`. The packed model gives identical outputs."""
    folder = Path(out).expanduser()
    EXPORT.check_usable(folder, overwrite)
    loaded = load_checkpoint(checkpoint)
    model: Any = loaded.model
    if folder.resolve() == Path(loaded.name).resolve() or (
        any(folder.glob("*.safetensors")) and not EXPORT.holds(folder)
    ):
        raise RepanaError(
            f"{option('out', str(folder))}: holds a model, whose weights would be lost.", hint="Choose another folder."
        )
    if not isinstance(model, ReferenceTransformer) or not model.config.scheme.weights or model.config.packed:
        raise RepanaError(
            f"{loaded.name}: has no weights to pack.",
            hint=f"Give a model trained with a variant, such as {option('variant', 'bmt-1')}.",
        )
    require_all_weights(loaded.name, loaded.fresh_weights)
    if not all(map(all_finite, model.parameters())):
        raise not_finite(loaded.name, "a weight")
    if model.config.stage < INPUT_STAGE:
        raise RepanaError(f"{loaded.name}: is in stage {model.config.stage} of 3.", hint="Let its training finish.")
    _require_finished(loaded.name)
    packed, packed_count, matrix_bytes = packed_copy(model)
    identity = {"weights": loaded.hashes()["weights"]}
    with EXPORT.claim(folder, identity, overwrite):
        EXPORT.write(folder, {"identity": identity})
        with writing_files(folder) as staging, quiet_transformers():
            packed.save_pretrained(staging)
            loaded.tokenizer.save_pretrained(staging)
    parameter_count, file_bytes = (
        sum(weight.numel() for weight in model.parameters()),
        (folder / "model.safetensors").stat().st_size,
    )
    return Export(folder, matrix_bytes, _BFLOAT16_BYTES * packed_count, file_bytes, _BFLOAT16_BYTES * parameter_count)


def _require_finished(name: str) -> None:
    """Refuse a training folder that stopped within its last stage. A kept checkpoint or a copy has no such record."""
    if TRAINING.holds(Path(name)):
        record = TRAINING.read(Path(name))
        if record["step"] < (steps := record["identity"].get("steps") or 0):
            raise RepanaError(
                f"{name}: stopped at step {record['step']:,} of {steps:,}, before the end of stage 3.",
                hint="Repeat its training command to finish it.",
            )
