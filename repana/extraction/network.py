"""A model that can be run for its states."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from repana._utils.errors import RepanaError, not_finite
from repana.checkpoints.structure import Stack, config_of, has_decoder_input
from repana.extraction.batching import Examples, FeaturizedBatch, longest_first, plan_batches
from repana.extraction.devices import batch_tokens, device_of, fast_products, in_halves
from repana.extraction.hooks import Enough, watching
from repana.measures.arrays import all_finite
from repana.store.sites import FINAL, Layer

T = TypeVar("T")
Batch = Sequence[Sequence[np.ndarray]]
"""For each stack, each example's token ids."""


@dataclass(frozen=True)
class Network:
    name: str
    model: nn.Module
    stacks: tuple[Stack, ...]
    embeddings: tuple[Tensor | None, ...]
    pads: bool
    """Whether padding leaves the states as they are. If not, a batch holds examples of one length."""
    precision: float
    """The relative rounding step of the states."""
    max_batch_size: int | None = None

    def layers(self) -> dict[str, list[Layer]]:
        return {stack.name: [*range(stack.depth + 1), FINAL] for stack in self.stacks}

    def states(
        self, examples: Sequence[Examples], chosen: np.ndarray, wanted: Mapping[str, Sequence[Layer]]
    ) -> Iterator[tuple[np.ndarray, dict[tuple[str, Layer], Tensor]]]:
        """Batch by batch: some places in `chosen`, and those examples' float32 states on the CPU."""

        def of_batch(places: np.ndarray) -> dict[tuple[str, Layer], Tensor]:
            found = {}

            def keep(stack: str, layer: Layer, states: Tensor) -> None:
                found[stack, layer] = states.to("cpu", torch.float32)

            self.run([own.take(chosen[places]) for own in examples], wanted, keep)
            for (stack, layer), states in found.items():
                if not all_finite(states):
                    raise not_finite(self.name, f"layer {layer} of the {stack}")
            return found

        return self.in_batches(of_batch, examples, chosen)

    def in_batches(
        self, work: Callable[[np.ndarray], T], examples: Sequence[Examples], chosen: np.ndarray
    ) -> Iterator[tuple[np.ndarray, T]]:
        """Places in `chosen`, longest first and grouped by length, each with what `work` makes of them."""
        lengths = np.stack([own.lengths[chosen] for own in examples], axis=1)
        order = longest_first(lengths)
        for cut in plan_batches(lengths[order], batch_tokens(self.model), self.pads, self.max_batch_size):
            yield from in_halves(work, order[cut])

    def run(
        self, batch: Batch, wanted: Mapping[str, Sequence[Layer]], keep: Callable[[str, Layer, Tensor], None]
    ) -> None:
        """Calls `keep(stack, layer, states)` with the (tokens, width) states of each wanted layer, without padding.

        The pass ends at the last of them, so neither higher blocks nor the output head run.
        """
        device = device_of(self.model)
        pending = {(stack, layer) for stack, layers in wanted.items() for layer in layers}

        def see(stack: Stack, real: Tensor, layer: Layer, states: Tensor) -> None:
            if (stack.name, layer) in pending:
                pending.remove((stack.name, layer))
                keep(stack.name, layer, stack.batch_first(layer, states)[:, : real.shape[1]][real.to(states.device)])
            if not pending:
                raise Enough

        with ExitStack() as hooks, suppress(Enough):
            for stack, examples in zip(self.stacks, batch, strict=True):
                hooks.enter_context(watching(stack, partial(see, stack, pad(examples, device)[1])))
            with fast_products(device):
                forward(self.model, batch)
        if pending:
            raise RepanaError("The model skips a block on some inputs. Name blocks that always run with blocks=[...].")


def forward(model: nn.Module, batch: Batch) -> Any:
    if isinstance(batch[0], FeaturizedBatch):
        return batch[0].featurizer.run(model, batch[0].examples)
    device, config = device_of(model), config_of(model)
    ids, real = pad(batch[0], device)
    if config is None:
        return model(ids)
    inputs: dict[str, Any] = {"input_ids": ids, "attention_mask": real.long()}
    if has_decoder_input(model):
        # Without targets, the pass ends before the decoder reads these.
        ids, real = pad(batch[-1], device)
        inputs.update(decoder_input_ids=ids, decoder_attention_mask=real.long())
    if getattr(config, "use_cache", False):
        inputs["use_cache"] = False
    return model(**inputs)


def pad(examples: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    """The ids, and which are real. Always on the right, whatever the tokenizer prefers: the left shifts positions."""
    ids = pad_sequence([torch.tensor(example, dtype=torch.long) for example in examples], batch_first=True)
    real = torch.arange(ids.shape[1]) < torch.tensor([len(example) for example in examples])[:, None]
    return ids.to(device), real.to(device)
