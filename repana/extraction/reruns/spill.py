"""States that belong to no store and may not fit in memory, kept in files for a while."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from repana._utils.files import require_space
from repana.store.sites import Layer


class Spill:
    """A file is mapped for one call at a time, so that its pages do not stay in this process's memory."""

    def __init__(self, folder: Path, layers: Sequence[Layer], rows: int, width: int) -> None:
        self._paths = {layer: folder / f"{layer}.npy" for layer in layers}
        # Writing to a mapped file on a full disk would kill the process.
        require_space(folder, 4 * rows * width * len(layers), "Free space, and repeat the command.")
        for path in self._paths.values():
            np.lib.format.open_memmap(path, "w+", np.float32, (rows, width))

    def write(self, rows: np.ndarray, states: Mapping[Layer, Tensor]) -> None:
        for layer, own in states.items():
            file = np.load(self._paths[layer], "r+")
            file[rows] = own.numpy()
            file.flush()

    def read(self, layer: Layer, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(np.load(self._paths[layer], "r")[rows])
