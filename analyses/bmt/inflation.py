"""Measure how the variance of a binarized matrix product grows with its width, at initialization."""

from collections.abc import Iterator
from typing import Any

import torch

from repana.measures import jackknife
from repana.models.quantization.rounding import quantize

WIDTHS = (64, 128, 256, 512, 1024, 2048, 4096)
BOUND = 2.0
_SIDE = 128


def inflation_rows() -> Iterator[dict[str, Any]]:
    """Yield the output variance of each kind of product at each width, with an interval over random draws.

    Inputs have variance 1, and weights have variance 1 / width.
    """
    generator = torch.Generator().manual_seed(0)
    for width in WIDTHS:
        draws = [_variances(*torch.randn(2, _SIDE, width, generator=generator)) for _ in range(jackknife.GROUPS)]
        common = {"measure": "variance", "index": width, "n": len(draws) * _SIDE**2}
        yield common | {"model": "theory, fixed bound", "value": width * BOUND**4 / 16}
        for name in draws[0]:
            yield common | {"model": name} | jackknife.estimate(jackknife.over_values([draw[name] for draw in draws]))


def _variances(inputs: torch.Tensor, weights: torch.Tensor) -> dict[str, float]:
    """Return the output variance of the float product and of each kind of binarized product."""
    root = inputs.shape[1] ** 0.5
    fixed, dynamic = (quantize(inputs, 1, bound) @ quantize(weights / root, 1, bound).T for bound in (BOUND, 0))
    products = {
        "fixed bound": fixed,
        "dynamic bound": dynamic,
        "fixed, scaled": fixed / root,
        "fixed, LN": torch.nn.functional.layer_norm(fixed, fixed.shape[1:]),
        "float": inputs @ weights.T / root,
    }
    return {name: float(product.var()) for name, product in products.items()}
