"""Read and write the safetensors files that hold a store's states."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from repana._utils.files import reading, writing_files
from repana.store.sites import Layer, Site

DTYPES = {"float32": torch.float32, "float16": torch.float16}


class FileEntry(TypedDict):
    """A shard or table as the manifest lists it. Older manifests lack the checksum."""

    file: str
    bytes: int
    crc32: NotRequired[int]


def states_key(stack: str, site: Site | Layer, pooling: str | None = None) -> str:
    """Return the name of the tensor that holds a site's token states, or its pooled states."""
    return f"{stack}/{site}/{pooling}" if pooling else f"{stack}/{site}"


def write_shard(path: Path, tensors: dict[str, Tensor], dtype: str = "float32") -> None:
    """Write tensors atomically. With float16, each floating-point tensor is stored with a scale for each column."""
    stored = dict(tensors)
    for key, tensor in tensors.items():
        if dtype == "float16" and tensor.is_floating_point() and len(tensor):
            # Scaling by a power of two brings a column into float16's range without losing precision.
            scale = torch.exp2(torch.frexp(tensor.abs().amax(0)).exponent.clamp(min=-100) - 15.0)
            stored[key], stored[f"{key}/scale"] = (tensor / scale).half(), scale
    with writing_files(path.parent, path.name) as staging:  # safetensors creates a temporary file of its own
        save_file(stored, staging / path.name)


def describe_shard(path: Path) -> FileEntry:
    """Return the manifest's entry for a shard or table: its name, size and checksum."""
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 18):
            checksum = zlib.crc32(piece, checksum)
        return {"file": path.name, "bytes": file.tell(), "crc32": checksum}


def is_intact(folder: Path, entry: FileEntry) -> bool:
    """Return whether a file exists and matches its entry in the manifest."""
    path = folder / entry["file"]
    return path.is_file() and entry.items() <= describe_shard(path).items()


class Shard:
    """An open shard. The file is memory-mapped, so only the rows that are requested are read."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def __contains__(self, key: str) -> bool:
        return key in self._file.keys()  # noqa: SIM118 - not a dict

    def tensor(self, key: str) -> Tensor:
        """Return a copy of a whole tensor, which stays valid after the shard is closed."""
        return self._file.get_tensor(key).clone()

    def states(self, key: str, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return some rows of a tensor of states, in float32."""
        states = self._file.get_tensor(key)[rows]
        return states * self._file.get_tensor(f"{key}/scale") if states.dtype == torch.float16 else states


@contextmanager
def open_shard(path: Path) -> Iterator[Shard]:
    """Open a shard, and report a damaged one by name."""
    with reading(path, SafetensorError), safe_open(path, "pt") as file:
        yield Shard(file)
