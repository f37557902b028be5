"""Time one-bit layers and models against float ones. The weights are random, which does not affect speed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from analyses.benchmarks.timing import in_turn
from repana.extraction.devices import fast_products
from repana.measures.kernels.products import inner
from repana.models import ReferenceConfig, ReferenceTransformer
from repana.models.quantization.dense import PackedLinear, SimulatedLinear
from repana.models.quantization.packing import packed_copy
from repana.specs.quantization_config import SCHEMES

INPUTS, OUTPUTS = 1024, 4096
WIDTHS = (128, 1024)
_LENGTH, _SENTENCES = 12, 16


def products(repeats: int) -> Iterator[dict[str, str]]:
    """Yield the time of one linear layer, as float32 and packed, for several batch sizes.

    The packed time includes binarizing and packing the inputs, scaling, and adding the bias.
    """
    config = ReferenceConfig(binarisation=SCHEMES["bmt-6"].as_json())
    simulated, packed = SimulatedLinear(config, "ffn", INPUTS, OUTPUTS), PackedLinear(config, "ffn", INPUTS, OUTPUTS)
    packed.load_state_dict(simulated.packed_state())
    for rows in (1, 16, 256):
        states, weights = torch.randn(rows, INPUTS), (simulated.weight, simulated.bias)
        works = {"torch": partial(nn.functional.linear, states, *weights), "oneDNN": partial(inner, states, *weights)}
        with torch.no_grad():
            if not torch.equal(packed(states), simulated(states)):
                raise SystemExit(f"At {rows} rows, the packed product differs from the simulated one.")
            seconds = in_turn(works | {"packed": partial(packed, states)}, 30 * repeats).medians
        ours, best = seconds.pop("packed"), min(seconds.values())
        yield {
            "Rows": str(rows),
            "float32": f"{1e3 * best:.2f} ms",
            "XNOR": f"{1e3 * ours:.2f} ms",
            "Speed-up": f"{best / ours:.1f}",
        }


def models(repeats: int) -> Iterator[dict[str, str]]:
    """Yield the time of a training step and of decoding, for float, simulated and packed models."""
    for width in WIDTHS:
        shape = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": 3, "decoder_layers": 2}
        built = {
            name: ReferenceTransformer(
                ReferenceConfig(
                    **shape, vocab_size=4000, dropout=0.0, pre_norm=True, binarisation=SCHEMES[name].as_json()
                )
            )
            for name in ("float-plain", "float", "bmt-1", "bmt-6")
        }
        steps = in_turn({name: _make_training_step(model) for name, model in built.items()}, repeats).medians
        built |= {f"{name}, packed": packed_copy(built[name])[0] for name in ("bmt-1", "bmt-6")}
        decoded = in_turn({name: partial(_decode, model.eval()) for name, model in built.items()}, repeats).medians
        for name in built:
            step = f"{steps[name]:.2f} s" if name in steps else ""
            yield {
                "Width": str(width),
                "Model": name,
                "Training step": step,
                "Decoded sentence": f"{1e3 * decoded[name] / _SENTENCES:.1f} ms",
            }


def _make_training_step(model: Any) -> Callable[[], None]:
    """Return a function that takes one optimizer step on 768 source and 768 target tokens."""
    optimizer, ids = torch.optim.Adam(model.parameters(), fused=True), torch.randint(3, 4000, (64, _LENGTH))

    def step() -> None:
        nn.functional.cross_entropy(model(ids, decoder_input_ids=ids).logits.flatten(0, 1), ids.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


@torch.no_grad()
def _decode(model: Any) -> None:
    """Decode a fixed number of tokens greedily."""
    ids = torch.full((_SENTENCES, _LENGTH), 3).cumsum(1)
    with fast_products(ids.device):
        model.generate(
            input_ids=ids, attention_mask=torch.ones_like(ids), min_new_tokens=_LENGTH, max_new_tokens=_LENGTH
        )
