"""Projections whose weights or inputs have few bits: simulated in float for training, or packed for use."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from repana.models.config import ReferenceConfig
from repana.models.quantization.rounding import levels_of, quantize
from repana.specs.quantization_config import INPUT_STAGE, WEIGHT_STAGE

_HAS_NUMBA = find_spec("numba") is not None


def dense(config: ReferenceConfig, site: str, inputs: int, outputs: int) -> nn.Module:
    scheme = config.scheme
    if site in scheme.weights and config.packed:
        return PackedLinear(config, site, inputs, outputs)
    if site in scheme.rounded_projections:
        return SimulatedLinear(config, site, inputs, outputs)
    return nn.Linear(inputs, outputs)


class _Product:
    """The arithmetic that both kinds share, so that packing changes no bit of an output."""

    def __init__(self, config: ReferenceConfig, site: str, inputs: int) -> None:
        self._config, self.scheme, self._site = config, config.scheme, site
        self.divisor = (self.scheme.scale or inputs**0.5) if self.scheme.remedy == "scale" else 1

    @property
    def rounds_weights(self) -> bool:
        return self._site in self.scheme.weights and self._config.stage >= WEIGHT_STAGE

    @property
    def rounds_inputs(self) -> bool:
        return self._site in self.scheme.inputs and self._config.stage >= INPUT_STAGE

    def weights(self, levels: Tensor, unit: Tensor) -> Tensor:
        return levels * (unit / self.divisor)

    def of_levels(self, states: Tensor, levels: Tensor, unit: Tensor, bias: Tensor) -> Tensor:
        """Sums of whole numbers are exact in any order, so the units come last."""
        signs, own = levels_of(states, 1, self.scheme.bound)
        return (nn.functional.linear(signs, levels) * own).mul_(unit[:, 0] / self.divisor).add_(bias)


class SimulatedLinear(nn.Linear):
    """It keeps float weights for the optimiser, and rounds them at every pass."""

    def __init__(self, config: ReferenceConfig, site: str, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.product = _Product(config, site, inputs)

    def forward(self, input: Tensor) -> Tensor:
        product, scheme = self.product, self.product.scheme
        if not product.rounds_weights:
            return super().forward(
                quantize(input, 1, scheme.bound) / product.divisor if product.rounds_inputs else input
            )
        levels, unit = levels_of(self.weight, scheme.bits, scheme.bound)
        if product.rounds_inputs:
            return product.of_levels(input, levels, unit, self.bias)
        return nn.functional.linear(input, product.weights(levels, unit), self.bias)

    @torch.no_grad()
    def packed_state(self) -> dict[str, Tensor]:
        """A level's code counts up from the lowest. Codes fill each row's bytes from the low bit."""
        bits = self.product.scheme.bits
        levels, unit = levels_of(self.weight, bits, self.product.scheme.bound)
        codes = nn.functional.pad(((levels + 2**bits - 1) / 2).long(), (0, -self.in_features % (8 // bits)))
        packed = (codes.unflatten(1, (-1, 8 // bits)) << torch.arange(0, 8, bits, device=codes.device)).sum(2)
        return {"packed": packed.to(torch.uint8), "unit": unit, "bias": self.bias}


class PackedLinear(nn.Module):
    """One-bit weights meet one-bit inputs by XNOR and popcount on a CPU. Otherwise they are unpacked once."""

    packed: Tensor
    unit: Tensor

    def __init__(self, config: ReferenceConfig, site: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.in_features, self.out_features, self.product = inputs, outputs, _Product(config, site, inputs)
        self.register_buffer("packed", torch.zeros(outputs, -(-inputs * config.scheme.bits // 8), dtype=torch.uint8))
        self.register_buffer("unit", torch.zeros(outputs, 1))
        self.bias = nn.Parameter(torch.zeros(outputs), requires_grad=False)
        self._prepared: dict[str, tuple[Any, Any]] = {}

    def forward(self, states: Tensor) -> Tensor:
        product = self.product
        if not product.rounds_inputs:
            weights = self._once("weights", lambda: product.weights(self._levels(), self.unit))
            return nn.functional.linear(states, weights, self.bias)
        if product.scheme.bits > 1 or not states.is_cpu or states.dtype != torch.float32 or not _HAS_NUMBA:
            return product.of_levels(states, self._once("levels", self._levels), self.unit, self.bias)
        from repana.models.quantization import xnor

        def arrays() -> tuple[Any, Any, Any]:
            return xnor.as_words(self.packed), (self.unit[:, 0] / product.divisor).numpy(), self.bias.detach().numpy()

        return xnor.linear(states, product.scheme.bound, *self._once("words", arrays))

    def _levels(self) -> Tensor:
        bits = self.product.scheme.bits
        codes = (self.packed.long()[..., None] >> torch.arange(0, 8, bits, device=self.packed.device)) & (2**bits - 1)
        return (2 * codes.flatten(1)[:, : self.in_features] - (2**bits - 1)).to(self.unit.dtype)

    def _once(self, name: str, make: Callable[[], Any]) -> Any:
        """Made again if the weights are loaded anew, moved or cast."""
        state = [(one.data_ptr(), one.is_inference() or one._version) for one in (self.packed, self.unit, self.bias)]
        if name not in self._prepared or self._prepared[name][0] != state:
            self._prepared[name] = state, make()
        return self._prepared[name][1]
