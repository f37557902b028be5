"""The float32 matrix product, by the fastest route on this machine.

torch multiplies with MKL, which leaves AVX-512 unused on AMD processors. oneDNN ships in the same wheel, uses it
everywhere, and computes in the same precision.
"""

import torch
from torch import Tensor

_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
_WORTH_A_KERNEL = 1 << 24  # multiplications; oneDNN compiles a kernel for each new shape


def suits_onednn(a: Tensor, b: Tensor) -> bool:
    return (
        _ONEDNN
        and all(type(x) in (Tensor, torch.nn.Parameter) and x.is_cpu and x.dtype == torch.float32 for x in (a, b))
        and b.ndim == 2
        and a.numel() * len(b) >= _WORTH_A_KERNEL
        and (b.is_contiguous() or b.T.is_contiguous())
    )


def inner(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b.T + bias`: the inner product of every row of `a` with every row of `b`. It records no gradient."""
    if suits_onednn(a, b):
        return torch.ops.mkldnn._linear_pointwise(a, b, None if bias is None else bias.contiguous(), "none", [], "")
    return torch.nn.functional.linear(a, b, bias)
