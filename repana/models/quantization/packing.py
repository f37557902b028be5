"""Convert a quantized model to one that stores its weights as packed bits."""

import copy

import torch

from repana.models.quantization.dense import SimulatedLinear
from repana.models.transformer import ReferenceTransformer


def packed_copy(model: ReferenceTransformer) -> tuple[ReferenceTransformer, int, int]:
    """Return a packed copy of `model`, the number of weights that were packed, and their size in bytes."""
    state, config, weights = model.state_dict(), copy.deepcopy(model.config), 0
    for name, layer in model.named_modules():
        if isinstance(layer, SimulatedLinear) and layer.product.quantizes_weights:
            weights += state.pop(f"{name}.weight").numel()
            state |= {f"{name}.{part}": tensor for part, tensor in layer.packed_state().items()}
    config.packed = True
    with torch.random.fork_rng(devices=[]):
        packed = ReferenceTransformer(config).eval()
    packed.load_state_dict(state)
    return packed, weights, sum(tensor.numel() for name, tensor in state.items() if name.endswith(".packed"))
