"""Quantized linear layers: simulated in floating point for training, or bit-packed for inference."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from repana.models.config import ReferenceConfig
from repana.models.quantization.rounding import quantize, quantize_to_levels
from repana.specs.quantization_config import INPUT_STAGE, WEIGHT_STAGE

_HAS_NUMBA = find_spec("numba") is not None


def build_linear(config: ReferenceConfig, site: str, inputs: int, outputs: int) -> nn.Module:
    """Build the plain, simulated or packed linear layer that the configuration requires for `site`."""
    scheme = config.scheme
    if site in scheme.weights and config.packed:
        return PackedLinear(config, site, inputs, outputs)
    if site in scheme.quantized_projections:
        return SimulatedLinear(config, site, inputs, outputs)
    return nn.Linear(inputs, outputs)


class _QuantizedProduct:
    """The arithmetic shared by simulated and packed layers, so that their outputs are bit-identical."""

    def __init__(self, config: ReferenceConfig, site: str, inputs: int) -> None:
        self._config, self.scheme, self._site = config, config.scheme, site
        self.divisor = (self.scheme.scale or inputs**0.5) if self.scheme.remedy == "scale" else 1

    @property
    def quantizes_weights(self) -> bool:
        """Whether the weights are quantized at this site, in the current training stage."""
        return self._site in self.scheme.weights and self._config.stage >= WEIGHT_STAGE

    @property
    def quantizes_inputs(self) -> bool:
        """Whether the inputs are binarized at this site, in the current training stage."""
        return self._site in self.scheme.inputs and self._config.stage >= INPUT_STAGE

    def weights(self, levels: Tensor, unit: Tensor) -> Tensor:
        """Convert integer levels back to float weights."""
        return levels * (unit / self.divisor)

    def multiply_binarized(self, states: Tensor, levels: Tensor, unit: Tensor, bias: Tensor) -> Tensor:
        """Binarize `states` and multiply them by quantized weights.

        The integer levels are multiplied first and scaled afterwards, because integer sums are exact in any order.
        """
        signs, input_unit = quantize_to_levels(states, 1, self.scheme.bound)
        return (nn.functional.linear(signs, levels) * input_unit).mul_(unit[:, 0] / self.divisor).add_(bias)


class SimulatedLinear(nn.Linear):
    """A linear layer that keeps float weights for the optimizer and quantizes them in every forward pass."""

    def __init__(self, config: ReferenceConfig, site: str, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.product = _QuantizedProduct(config, site, inputs)

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer, quantizing its weights and inputs as the scheme and the training stage require."""
        product, scheme = self.product, self.product.scheme
        if not product.quantizes_weights:
            return super().forward(
                quantize(input, 1, scheme.bound) / product.divisor if product.quantizes_inputs else input
            )
        levels, unit = quantize_to_levels(self.weight, scheme.bits, scheme.bound)
        if product.quantizes_inputs:
            return product.multiply_binarized(input, levels, unit, self.bias)
        return nn.functional.linear(input, product.weights(levels, unit), self.bias)

    @torch.no_grad()
    def packed_state(self) -> dict[str, Tensor]:
        """Return the state dict of the equivalent `PackedLinear`.

        Each level is stored as its rank, starting from the lowest level. Codes fill each byte from its lowest bit.
        """
        bits = self.product.scheme.bits
        levels, unit = quantize_to_levels(self.weight, bits, self.product.scheme.bound)
        codes = nn.functional.pad(((levels + 2**bits - 1) / 2).long(), (0, -self.in_features % (8 // bits)))
        packed = (codes.unflatten(1, (-1, 8 // bits)) << torch.arange(0, 8, bits, device=codes.device)).sum(2)
        return {"packed": packed.to(torch.uint8), "unit": unit, "bias": self.bias}


class PackedLinear(nn.Module):
    """An inference-only linear layer that stores its quantized weights as packed bits.

    On a CPU, one-bit weights and one-bit inputs are multiplied with XNOR and popcount. In all other cases the weights
    are unpacked once and cached.
    """

    packed: Tensor
    unit: Tensor

    def __init__(self, config: ReferenceConfig, site: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.in_features, self.out_features, self.product = inputs, outputs, _QuantizedProduct(config, site, inputs)
        self.register_buffer("packed", torch.zeros(outputs, -(-inputs * config.scheme.bits // 8), dtype=torch.uint8))
        self.register_buffer("unit", torch.zeros(outputs, 1))
        self.bias = nn.Parameter(torch.zeros(outputs), requires_grad=False)
        self._cache: dict[str, tuple[Any, Any]] = {}

    def forward(self, states: Tensor) -> Tensor:
        """Apply the layer by XNOR and popcount where possible, and otherwise with the unpacked weights."""
        product = self.product
        if not product.quantizes_inputs:
            weights = self._cached("weights", lambda: product.weights(self._unpack_levels(), self.unit))
            return nn.functional.linear(states, weights, self.bias)
        if product.scheme.bits > 1 or not states.is_cpu or states.dtype != torch.float32 or not _HAS_NUMBA:
            return product.multiply_binarized(states, self._cached("levels", self._unpack_levels), self.unit, self.bias)
        from repana.models.quantization import xnor

        def arrays() -> tuple[Any, Any, Any]:
            return xnor.as_words(self.packed), (self.unit[:, 0] / product.divisor).numpy(), self.bias.detach().numpy()

        return xnor.linear(states, product.scheme.bound, *self._cached("words", arrays))

    def _unpack_levels(self) -> Tensor:
        """Unpack the stored bits into an (outputs, inputs) tensor of odd integer levels."""
        bits = self.product.scheme.bits
        codes = (self.packed.long()[..., None] >> torch.arange(0, 8, bits, device=self.packed.device)) & (2**bits - 1)
        return (2 * codes.flatten(1)[:, : self.in_features] - (2**bits - 1)).to(self.unit.dtype)

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        """Return `make()`, recomputing it only after the weights have been reloaded, moved or cast."""
        state = [
            (tensor.data_ptr(), tensor.is_inference() or tensor._version)
            for tensor in (self.packed, self.unit, self.bias)
        ]
        if name not in self._cache or self._cache[name][0] != state:
            self._cache[name] = state, make()
        return self._cache[name][1]
