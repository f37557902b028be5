"""The float32 matrix product, by the fastest route on this machine.

torch multiplies with MKL, which leaves AVX-512 unused on AMD processors. oneDNN ships in the same wheel, uses it
everywhere, and computes in the same precision.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and all(hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight"))
)
BFLOAT16_IS_FAST = (
    _ONEDNN and hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
)
_WORTH_A_KERNEL = 1 << 24  # multiplications; oneDNN compiles a kernel for each new shape
_WORTH_A_LAYOUT = 4  # blocks


def suits_onednn(a: Tensor, b: Tensor, dtype: torch.dtype = torch.float32) -> bool:
    """Return whether oneDNN can multiply these matrices, and whether they are large enough to gain from it."""
    return (
        _ONEDNN
        and all(type(x) in (Tensor, torch.nn.Parameter) and x.is_cpu and x.dtype == dtype for x in (a, b))
        and b.ndim == 2
        and a.numel() * len(b) >= _WORTH_A_KERNEL
        and (b.is_contiguous() or b.T.is_contiguous())
    )


def inner(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `a @ b.T + bias`, the inner products of all rows of `a` with all rows of `b`, without a gradient."""
    if suits_onednn(a, b):
        return _by_onednn(a, b, bias)
    return torch.nn.functional.linear(a, b, bias)


def inner_each(blocks: Sequence[Tensor], b: Tensor, bias: Tensor) -> Iterator[Tensor]:
    """Yield `inner` of each block with `b`, converting `b` to oneDNN's layout only once."""
    in_bfloat16 = BFLOAT16_IS_FAST and suits_onednn(blocks[0], b, torch.bfloat16)
    if not (in_bfloat16 or (len(blocks) >= _WORTH_A_LAYOUT and suits_onednn(blocks[0], b))):
        return (inner(a, b, bias) for a in blocks)
    laid_out = torch.ops.mkldnn._reorder_linear_weight(b, len(blocks[0]))
    return (_by_onednn(a, laid_out, bias) for a in blocks)


def _by_onednn(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `a @ b.T + bias` with oneDNN."""
    return torch.ops.mkldnn._linear_pointwise(a, b, None if bias is None else bias.contiguous(), "none", [], "")
