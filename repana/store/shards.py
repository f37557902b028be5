"""The safetensors files that hold a store's states."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from repana._utils.files import reading, writing_files

DTYPES = {"float32": torch.float32, "float16": torch.float16}


def shard_file(index: int) -> str:
    return f"shard-{index:05}.safetensors"


def states_key(stack: str, layer: int | str, pooling: str | None = None) -> str:
    return f"{stack}/{layer}/{pooling}" if pooling else f"{stack}/{layer}"


def write_shard(path: Path, tensors: dict[str, Tensor], dtype: str = "float32") -> None:
    stored = dict(tensors)
    for key, tensor in tensors.items():
        if dtype == "float16" and tensor.is_floating_point() and len(tensor):
            # A power of two for each column, which costs no precision, brings it into float16's range.
            scale = torch.exp2(torch.frexp(tensor.abs().amax(0)).exponent.clamp(min=-100) - 15.0)
            stored[key], stored[f"{key}/scale"] = (tensor / scale).half(), scale
    with writing_files(path.parent, path.name) as staging:  # safetensors has a temporary file of its own
        save_file(stored, staging / path.name)


def describe_shard(path: Path) -> dict[str, Any]:
    """Its entry in a store's manifest."""
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 18):
            checksum = zlib.crc32(piece, checksum)
        return {"file": path.name, "bytes": file.tell(), "crc32": checksum}


def is_intact(folder: Path, entry: dict[str, Any]) -> bool:
    """An entry may lack the checksum."""
    path = folder / entry["file"]
    return path.is_file() and entry.items() <= describe_shard(path).items()


class Shard:
    def __init__(self, file: Any) -> None:
        self._file = file

    def __contains__(self, key: str) -> bool:
        return key in self._file.keys()  # noqa: SIM118 - not a dict

    def index(self, key: str) -> Tensor:
        return self._file.get_tensor(key).clone()

    def states(self, key: str, rows: Tensor | slice = slice(None)) -> Tensor:
        """float32. The file is mapped into memory, so only the rows asked for are read."""
        states = self._file.get_tensor(key)[rows]
        return states * self._file.get_tensor(f"{key}/scale") if states.dtype == torch.float16 else states


@contextmanager
def open_shard(path: Path) -> Iterator[Shard]:
    with reading(path, SafetensorError), safe_open(path, "pt") as file:
        yield Shard(file)
