"""A CPU kernel that multiplies one-bit inputs by one-bit weights, packed 64 to a machine word.

The dot product of two sign vectors a and w of length D is exactly D - 2 * popcount(a XOR w).
"""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from torch import Tensor

from repana.models.quantization.rounding import MIN_BOUND

_TILE = 256  # outputs per tile, few enough that their weights stay in the L1 cache


def as_words(packed: Tensor) -> np.ndarray:
    """Rearrange (outputs, bytes) into (tiles, words, _TILE), so that the inner loop vectorizes over outputs."""
    words = np.pad(packed.numpy(), ((0, -len(packed) % _TILE), (0, -packed.shape[1] % 32))).view("<u8")
    return np.ascontiguousarray(words.reshape(-1, _TILE, words.shape[1]).transpose(0, 2, 1))


def linear(states: Tensor, bound: float, words: np.ndarray, units: np.ndarray, bias: np.ndarray) -> Tensor:
    """Apply a binary layer to float32 states, with the same floating-point operations as the simulated layer."""
    rows = np.ascontiguousarray(states.detach().numpy()).reshape(-1, states.shape[-1])
    outputs = np.empty((len(rows), len(bias)), dtype=np.float32)
    _linear(rows, np.float32(bound), words, units, bias, outputs)
    return torch.from_numpy(outputs.reshape(*states.shape[:-1], len(bias)))


@intrinsic
def _popcount(_: Any, word: Any) -> Any:
    """Count the set bits of a 64-bit word."""
    return numba.int64(numba.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@numba.njit(nogil=True)
def _signs(rows: Any, words: int) -> tuple[Any, Any]:
    """Return each row's packed sign bits and its largest magnitude."""
    signs, largest = np.zeros((len(rows), words), dtype=np.uint64), np.zeros(len(rows), dtype=np.int32)
    for row in range(len(rows)):
        # Without the sign bit, floats sort like their bit patterns, with NaN highest.
        values, maximum = rows[row].view(np.int32), 0
        for index in range(len(values)):
            maximum = max(maximum, values[index] & 0x7FFFFFFF)
        largest[row] = maximum
        for word in range((len(values) + 63) // 64):
            part, bits = rows[row, 64 * word : 64 * word + 64], np.uint64(0)
            for index in range(len(part)):
                bits |= np.uint64(part[index] >= 0) << np.uint64(index)
            signs[row, word] = bits
    return signs, largest.view(np.float32)


@numba.njit(nogil=True)
def _linear(rows: Any, bound: Any, words: Any, units: Any, bias: Any, outputs: Any) -> None:
    """Fill `outputs` with the product of the binarized `rows` and the packed weights `words`."""
    signs, largest = _signs(rows, words.shape[1])
    differing, length = np.empty(_TILE, dtype=np.int64), rows.shape[1]
    for tile in range(len(words)):
        span = slice(tile * _TILE, (tile + 1) * _TILE)
        tile_units, tile_bias = units[span], bias[span]
        for row in range(len(rows)):
            differing[:] = 0
            for word in range(0, words.shape[1], 4):  # four at a time, for fewer passes over the sums
                a, b, c, d = signs[row, word], signs[row, word + 1], signs[row, word + 2], signs[row, word + 3]
                wa, wb, wc, wd = words[tile, word], words[tile, word + 1], words[tile, word + 2], words[tile, word + 3]
                for index in range(_TILE):
                    first = _popcount(a ^ wa[index]) + _popcount(b ^ wb[index])
                    differing[index] += first + _popcount(c ^ wc[index]) + _popcount(d ^ wd[index])
            unit = np.maximum(bound if bound else largest[row], np.float32(MIN_BOUND)) / np.float32(2)
            result = outputs[row, span]
            for index in range(len(result)):
                result[index] = np.float32(length - 2 * differing[index]) * unit * tile_units[index] + tile_bias[index]
