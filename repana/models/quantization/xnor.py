"""A layer of one-bit weights on one-bit inputs, 64 to a machine word: D - 2 popcount(a XOR w), exactly."""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from torch import Tensor

from repana.models.quantization.rounding import SMALLEST_BOUND

_TILE = 256  # outputs, whose words then stay in the nearest cache for all rows


def as_words(packed: Tensor) -> np.ndarray:
    """From (outputs, bytes) to (tiles, words, _TILE), so that the innermost loop runs along a vector of outputs."""
    words = np.pad(packed.numpy(), ((0, -len(packed) % _TILE), (0, -packed.shape[1] % 32))).view("<u8")
    return np.ascontiguousarray(words.reshape(-1, _TILE, words.shape[1]).transpose(0, 2, 1))


def linear(states: Tensor, bound: float, words: np.ndarray, units: np.ndarray, bias: np.ndarray) -> Tensor:
    """On float32 states. Its floating-point steps are those of the simulated layer, in the same order."""
    rows = np.ascontiguousarray(states.detach().numpy()).reshape(-1, states.shape[-1])
    outputs = np.empty((len(rows), len(bias)), dtype=np.float32)
    _linear(rows, np.float32(bound), words, units, bias, outputs)
    return torch.from_numpy(outputs.reshape(*states.shape[:-1], len(bias)))


@intrinsic
def _popcount(_: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@numba.njit(nogil=True)
def _signs(rows: Any, words: int) -> tuple[Any, Any]:
    """Each row's packed signs, and its largest magnitude."""
    signs, largest = np.zeros((len(rows), words), dtype=np.uint64), np.zeros(len(rows), dtype=np.int32)
    for row in range(len(rows)):
        # Magnitudes are in the order of their bits, with NaN above all.
        values, most = rows[row].view(np.int32), 0
        for place in range(len(values)):
            most = max(most, values[place] & 0x7FFFFFFF)
        largest[row] = most
        for word in range((len(values) + 63) // 64):
            part, bits = rows[row, 64 * word : 64 * word + 64], np.uint64(0)
            for place in range(len(part)):
                bits |= np.uint64(part[place] >= 0) << np.uint64(place)
            signs[row, word] = bits
    return signs, largest.view(np.float32)


@numba.njit(nogil=True)
def _linear(rows: Any, bound: Any, words: Any, units: Any, bias: Any, outputs: Any) -> None:
    signs, largest = _signs(rows, words.shape[1])
    differing, length = np.empty(_TILE, dtype=np.int64), rows.shape[1]
    for tile in range(len(words)):
        span = slice(tile * _TILE, (tile + 1) * _TILE)
        own_units, own_bias = units[span], bias[span]
        for row in range(len(rows)):
            differing[:] = 0
            for word in range(0, words.shape[1], 4):  # four at a time, for fewer passes over the sums
                a, b, c, d = signs[row, word], signs[row, word + 1], signs[row, word + 2], signs[row, word + 3]
                wa, wb, wc, wd = words[tile, word], words[tile, word + 1], words[tile, word + 2], words[tile, word + 3]
                for place in range(_TILE):
                    first = _popcount(a ^ wa[place]) + _popcount(b ^ wb[place])
                    differing[place] += first + _popcount(c ^ wc[place]) + _popcount(d ^ wd[place])
            unit = np.maximum(bound if bound else largest[row], np.float32(SMALLEST_BOUND)) / np.float32(2)
            found = outputs[row, span]
            for place in range(len(found)):
                found[place] = np.float32(length - 2 * differing[place]) * unit * own_units[place] + own_bias[place]
