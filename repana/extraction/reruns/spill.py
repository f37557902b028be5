"""Keep temporary states on disk when they may not fit in memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from repana._utils.files import require_space
from repana.store.sites import Layer


class Spill:
    """One (rows, width) float32 array on disk for each layer.

    A file is memory-mapped only for the duration of a call, so that its pages do not stay in this process's memory.
    """

    def __init__(self, folder: Path, layers: Sequence[Layer], rows: int, width: int) -> None:
        self._paths = {layer: folder / f"{layer}.npy" for layer in layers}
        # Writing to a mapped file on a full disk would kill the process.
        require_space(folder, 4 * rows * width * len(layers), "Free some space, and try again.")
        for path in self._paths.values():
            np.lib.format.open_memmap(path, "w+", np.float32, (rows, width))

    def write(self, rows: np.ndarray, states: Mapping[Layer, Tensor]) -> None:
        """Store each layer's states at the given rows."""
        for layer, values in states.items():
            file = np.load(self._paths[layer], "r+")
            file[rows] = values.numpy()
            file.flush()

    def read(self, layer: Layer, rows: np.ndarray) -> Tensor:
        """Return one layer's states at the given rows."""
        return torch.from_numpy(np.load(self._paths[layer], "r")[rows])
