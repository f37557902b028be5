"""Run an inspected model on batches of examples, and collect the states of chosen layers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from repana._utils.errors import RepanaError, not_finite
from repana.checkpoints.structure import Stack, config_of, has_decoder_input, nested_configs
from repana.extraction.batching import Examples, FeaturizedBatch, longest_first, plan_batches
from repana.extraction.devices import batch_tokens, device_of, fast_products, in_halves
from repana.extraction.hooks import StopForward, watching
from repana.measures.arrays import all_finite
from repana.store.sites import FINAL, Layer

T = TypeVar("T")
Batch = Sequence[Sequence[np.ndarray]]
"""For each stack, the token ids of each example."""

# A cache would grow when a block is run twice, and the routers' loss cannot be computed when blocks are left out.
_SWITCHED_OFF = ("use_cache", "output_router_logits")


@dataclass(frozen=True)
class Network:
    """A model together with what `inspect` measured about it."""

    name: str
    model: nn.Module
    stacks: tuple[Stack, ...]
    embeddings: tuple[Tensor | None, ...]
    """Each stack's table of token embeddings."""
    pads: bool
    """Whether padding leaves the states unchanged. If not, all examples in a batch must have the same length."""
    precision: float
    """The relative rounding step of the states."""
    max_batch_size: int | None = None

    def layers(self) -> dict[str, list[Layer]]:
        """Return the layers that can be read, by stack."""
        return {stack.name: [*range(stack.depth + 1), FINAL] for stack in self.stacks}

    def with_all_streams(self) -> "Network":
        """Return a network whose states can be given to the head. It differs only with several residual streams."""
        return replace(self, stacks=tuple(stack.with_all_streams() for stack in self.stacks))

    def states(
        self, examples: Sequence[Examples], chosen: np.ndarray, wanted: Mapping[str, Sequence[Layer]]
    ) -> Iterator[tuple[np.ndarray, dict[tuple[str, Layer], Tensor]]]:
        """Compute the states of some examples, batch by batch.

        Args:
            examples: The inputs of each stack.
            chosen: The numbers of the examples to run.
            wanted: The layers to read, by stack.

        Yields:
            A batch's indices into `chosen`, and its (tokens, width) float32 states on the CPU by (stack, layer).
        """

        def run_batch(indices: np.ndarray) -> dict[tuple[str, Layer], Tensor]:
            collected = {}

            def collect(stack: str, layer: Layer, states: Tensor) -> None:
                collected[stack, layer] = states.to("cpu", torch.float32)

            self.run([inputs.take(chosen[indices]) for inputs in examples], wanted, collect)
            for (stack, layer), states in collected.items():
                if not all_finite(states):
                    raise not_finite(self.name, f"layer {layer} of the {stack}")
            return collected

        return self.in_batches(run_batch, examples, chosen)

    def in_batches(
        self, work: Callable[[np.ndarray], T], examples: Sequence[Examples], chosen: np.ndarray
    ) -> Iterator[tuple[np.ndarray, T]]:
        """Batch the chosen examples by length, longest first, and yield `(indices, work(indices))` for each batch."""
        lengths = np.stack([inputs.lengths[chosen] for inputs in examples], axis=1)
        order = longest_first(lengths)
        for batch in plan_batches(lengths[order], batch_tokens(self.model), self.pads, self.max_batch_size):
            yield from in_halves(work, order[batch])

    def run(
        self, batch: Batch, wanted: Mapping[str, Sequence[Layer]], on_states: Callable[[str, Layer, Tensor], None]
    ) -> None:
        """Run one batch, and call `on_states(stack, layer, states)` for each wanted layer.

        The states have the shape (tokens, width), without padding. The pass ends at the last wanted layer, so neither
        higher blocks nor the head run.
        """
        device = device_of(self.model)
        pending = {(stack, layer) for stack, layers in wanted.items() for layer in layers}

        def report(stack: Stack, is_token: Tensor, layer: Layer, states: Tensor) -> None:
            if (stack.name, layer) in pending:
                pending.remove((stack.name, layer))
                padded = stack.batch_first(layer, states)[:, : is_token.shape[1]]  # a model may pad further by itself
                on_states(stack.name, layer, padded[is_token.to(states.device)])
            if not pending:
                raise StopForward

        with ExitStack() as hooks, suppress(StopForward):
            for stack, examples in zip(self.stacks, batch, strict=True):
                hooks.enter_context(watching(stack, partial(report, stack, pad(examples, device)[1])))
            with fast_products(device):
                forward(self.model, batch)
        if pending:
            raise RepanaError(
                "The model skips a block on some inputs.", hint="Name blocks that always run with blocks=[...]."
            )


def forward(model: nn.Module, batch: Batch) -> Any:
    """Call a model on a batch with the arguments that its kind expects, and return its output."""
    if isinstance(batch[0], FeaturizedBatch):
        return batch[0].featurizer.run(model, batch[0].examples)
    device, config = device_of(model), config_of(model)
    ids, is_token = pad(batch[0], device)
    if config is None:
        return model(ids)
    inputs: dict[str, Any] = {"input_ids": ids, "attention_mask": is_token.long()}
    if has_decoder_input(model):
        # Without targets these are the sources again, but the pass then ends before the decoder reads them.
        ids, is_token = pad(batch[-1], device)
        inputs.update(decoder_input_ids=ids, decoder_attention_mask=is_token.long())
    for part in nested_configs(config):
        inputs.update({name: False for name in _SWITCHED_OFF if getattr(part, name, False)})
    return model(**inputs)


def pad(examples: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return (batch, length) token ids, and a mask that is False for padding.

    Padding is always on the right, whatever the tokenizer prefers, since left padding would shift positions.
    """
    ids = pad_sequence([torch.tensor(example, dtype=torch.long) for example in examples], batch_first=True)
    is_token = torch.arange(ids.shape[1]) < torch.tensor([len(example) for example in examples])[:, None]
    return ids.to(device), is_token.to(device)
