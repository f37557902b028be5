"""Exact products of signs, 64 to a machine word: D - 2 popcount(a XOR w)."""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from torch import Tensor


def as_words(packed: Tensor) -> np.ndarray:
    """From (outputs, bytes) to (words, outputs), so that the innermost loop runs along a vector of outputs."""
    padded = np.pad(packed.numpy(), ((0, 0), (0, -packed.shape[1] % 8)))
    return np.ascontiguousarray(padded.view("<u8").T)


def sign_products(states: Tensor, words: np.ndarray) -> Tensor:
    """(..., inputs) float32 states to their signs' (..., outputs) products with each row of signs."""
    rows = states.detach().reshape(-1, states.shape[-1]).numpy()
    signs = np.zeros((len(rows), 8 * len(words)), dtype=np.uint8)
    signs[:, : -(-rows.shape[1] // 8)] = np.packbits(rows >= 0, axis=1, bitorder="little")
    counts = torch.empty(len(rows), words.shape[1])
    _count(signs.view("<u8"), words, rows.shape[1], counts.numpy())
    return counts.view(*states.shape[:-1], words.shape[1])


@intrinsic
def _popcount(_: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@numba.njit(nogil=True)
def _count(signs: np.ndarray, words: np.ndarray, length: int, counts: np.ndarray) -> None:
    differing, whole = np.empty(words.shape[1], dtype=np.int64), len(words) // 4 * 4
    for row in range(len(signs)):
        differing[:] = 0
        own = signs[row]
        for word in range(0, whole, 4):  # four at a time, for fewer passes over the sums
            a, b, c, d = own[word], own[word + 1], own[word + 2], own[word + 3]
            wa, wb, wc, wd = words[word], words[word + 1], words[word + 2], words[word + 3]
            for output in range(len(differing)):
                first = _popcount(a ^ wa[output]) + _popcount(b ^ wb[output])
                differing[output] += first + _popcount(c ^ wc[output]) + _popcount(d ^ wd[output])
        for word in range(whole, len(words)):
            a, wa = own[word], words[word]
            for output in range(len(differing)):
                differing[output] += _popcount(a ^ wa[output])
        for output in range(len(differing)):
            counts[row, output] = length - 2 * differing[output]
