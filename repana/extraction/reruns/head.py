"""A model's language head on its own: from the last block's states to logits, whatever lies between.

Families put norms, projections, scales and caps there. So the head is a copy of the whole model whose blocks are
emptied, and return the given states.
"""

import copy
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError, first_line, not_finite
from repana.checkpoints.checkpoint import Checkpoint
from repana.checkpoints.loading import some_of
from repana.checkpoints.structure import Stack, has_decoder_input
from repana.extraction.devices import device_of, fast_products
from repana.extraction.hooks import states_in
from repana.extraction.inspection import inspect, trial_ids
from repana.extraction.network import Network, forward

LOGITS = 1 << 23  # held at once


class NoHead(Exception):
    """The message says why, and what would fix it."""


@dataclass
class Head:
    name: str
    shell: nn.Module
    stack: Stack
    stacks: int
    token: int
    """Any ordinary token, for the shell to embed."""
    given: list[Tensor] = field(default_factory=list)

    @classmethod
    def of(cls, checkpoint: Checkpoint, network: Network, index: int, masked: bool) -> "Head":
        two_stacks, causal = has_decoder_input(network.model), network.stacks[index].causal
        if two_stacks and not index:
            raise NoHead("The head reads the decoder, which is analysed when the corpus has targets.")
        if not causal and not masked:
            raise NoHead("This stack sees both ways and has no mask token, so it has nothing to predict.")
        device = device_of(network.model)
        try:
            if checkpoint.load_as is not None:
                loaded = checkpoint.load_as(
                    f"AutoModelFor{'Seq2Seq' if two_stacks else 'Causal' if causal else 'Masked'}LM"
                )
                if loaded.fresh:
                    raise NoHead(f"The checkpoint has no language head: it lacks {some_of(list(loaded.fresh))}.")
                network = inspect(replace(checkpoint, model=loaded.model), None, two_stacks)
            head = cls._cut_from(network, index, checkpoint)
        except (RepanaError, RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise NoHead(f"Found no language head that runs apart from the blocks ({first_line(error)}).") from None
        head.shell.to(device).float()
        return head

    @classmethod
    def _cut_from(cls, network: Network, index: int, checkpoint: Checkpoint) -> "Head":
        """Checks on a trial sentence that the copy gives the model's own logits."""
        stack, ids = network.stacks[index], trial_ids(checkpoint, network.embeddings[index])
        blocks = [block for one in network.stacks for block in dict.fromkeys(one.blocks)]
        outputs: dict[nn.Module, Any] = {}
        with ExitStack() as hooks:
            for block in blocks:
                hooks.enter_context(block.register_forward_hook(lambda block, _, out: outputs.update({block: out})))
            expected = _logits_in(forward(network.model, [[ids]] * len(network.stacks)))
        if expected is None or expected.shape[-1] < 0.9 * len(checkpoint.tokenizer):
            raise NoHead("The model has no language head. Pass one that has, as from AutoModelForCausalLM.")

        copies = _emptied(blocks)
        head = cls(network.name, copy.deepcopy(network.model, copies), stack, len(network.stacks), int(ids[0]))
        head.stack = replace(stack, blocks=(), output=None)  # or they would keep the model in memory
        for block, output in outputs.items():
            extras = len(output) - 1 if isinstance(output, tuple | list) else None
            vars(copies[id(block)])["forward"] = partial(_stand_in, head.given if block in stack.blocks else [], extras)
        found = head(stack.batch_first(stack.depth, states_in([outputs[stack.blocks[-1]]]))[0])[len(ids) - 1]
        wanted = expected[0, -1].float()
        if not (found - wanted).norm() <= max(0.05, 8 * network.precision) * (wanted - wanted.mean()).norm():
            raise NoHead("The model's logits do not follow from its last block's output alone.")
        return head

    def __call__(self, states: Tensor) -> Tensor:
        """From (rows, width) to (rows, vocabulary). Each row passes as a sentence of one token."""
        device = device_of(self.shell)
        dtype = next((weight.dtype for weight in self.shell.parameters() if weight.is_floating_point()), torch.float32)
        self.given[:] = [self.stack.batch_first(self.stack.depth, states.to(device, dtype)[:, None])]
        with torch.no_grad(), fast_products(device):
            logits = _logits_in(forward(self.shell, [[np.array([self.token])] * len(states)] * self.stacks))
        assert logits is not None
        if logits.amax().isnan():  # minus infinity only rules a token out
            raise not_finite(self.name, "its head")
        return logits[:, 0].float()


def _emptied(blocks: Iterable[nn.Module]) -> dict[int, Any]:
    """A memo for deepcopy that leaves out the blocks' weights, and the user's hooks on them."""
    memo: dict[int, Any] = {}
    for block in blocks:
        memo |= {id(weight): nn.Parameter(torch.empty(0), requires_grad=False) for weight in block.parameters()}
        memo |= {id(hooks): type(hooks)() for hooks in (block._forward_hooks, block._forward_pre_hooks)}
    return memo


def _stand_in(given: list[Tensor], extras: int | None, *args: Any, **kwargs: Any) -> Any:
    states = given[0] if given else states_in([kwargs.get("hidden_states"), *args, *kwargs.values()])
    return states if extras is None else (states, *[None] * extras)


def _logits_in(output: Any) -> Tensor | None:
    logits = output[0] if isinstance(output, tuple) else getattr(output, "logits", output)
    return logits if isinstance(logits, Tensor) and logits.ndim == 3 else None
