"""Run an inspected model on batches of examples, and collect the states at chosen sites."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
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
from repana.extraction.hooks import StopForward, Tap, watching, watching_inside
from repana.measures.arrays import all_finite
from repana.store.sites import FINAL, Layer, Site

T = TypeVar("T")
Place = TypeVar("Place", bound=Layer | Site)
"""A site, or a bare layer, which means the residual stream there."""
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
    taps: Mapping[str, Mapping[Site, Sequence[Tap]]] = field(default_factory=dict)
    """For each stack, the outputs that sum to each site inside its blocks. `sublayers.find_sites` fills it in."""

    def layers(self) -> dict[str, list[Layer]]:
        """Return the layers that can be read, by stack."""
        return {stack.name: [*range(stack.depth + 1), FINAL] for stack in self.stacks}

    def sites(self) -> dict[str, list[Site]]:
        """Return the sites that can be read, by stack."""
        layers = self.layers()
        return {
            stack.name: [
                *(Site(layer, width=stack.width) for layer in layers[stack.name]),
                *self.taps.get(stack.name, ()),
            ]
            for stack in self.stacks
        }

    def with_all_streams(self) -> "Network":
        """Return a network whose states can be given to the head. It differs only with several residual streams."""
        return replace(self, stacks=tuple(stack.with_all_streams() for stack in self.stacks))

    def states(
        self, examples: Sequence[Examples], chosen: np.ndarray, wanted: Mapping[str, Sequence[Place]]
    ) -> Iterator[tuple[np.ndarray, dict[tuple[str, Place], Tensor]]]:
        """Compute the states of some examples, batch by batch.

        Args:
            examples: The inputs of each stack.
            chosen: The numbers of the examples to run.
            wanted: The layers or sites to read, by stack.

        Yields:
            A batch's indices into `chosen`, and its (tokens, width) float32 states on the CPU by (stack, place).
        """

        def run_batch(indices: np.ndarray) -> dict[tuple[str, Place], Tensor]:
            collected = {}

            def collect(stack: str, place: Place, states: Tensor) -> None:
                collected[stack, place] = states.to("cpu", torch.float32)

            self.run([inputs.take(chosen[indices]) for inputs in examples], wanted, collect)
            for (stack, place), states in collected.items():
                if not all_finite(states):
                    raise not_finite(self.name, f"{Site.of(place).description} of the {stack}")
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
        self, batch: Batch, wanted: Mapping[str, Sequence[Place]], on_states: Callable[[str, Place, Tensor], None]
    ) -> None:
        """Run one batch, and call `on_states(stack, place, states)` for each wanted layer or site.

        The states have the shape (tokens, width), without padding. The pass ends at the last wanted site, so neither
        higher blocks nor the head run.
        """
        device = device_of(self.model)
        pending = {(stack, Site.of(place)): place for stack, places in wanted.items() for place in places}

        def report(stack: Stack, is_token: Tensor, place: Layer | Site, states: Tensor) -> None:
            site = Site.of(place)
            if (stack.name, site) in pending:
                padded = stack.batch_first(site.layer, states)[:, : is_token.shape[1]]  # a model may pad further itself
                on_states(stack.name, pending.pop((stack.name, site)), padded[is_token.to(states.device)])
            if not pending:
                raise StopForward

        with ExitStack() as hooks, suppress(StopForward):
            for stack, examples in zip(self.stacks, batch, strict=True):
                on_stack_states = partial(report, stack, pad(examples, device)[1])
                taps = {
                    site: taps for site, taps in self.taps.get(stack.name, {}).items() if (stack.name, site) in pending
                }
                hooks.enter_context(watching(stack, on_stack_states))
                hooks.enter_context(watching_inside(stack, taps, on_stack_states))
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
