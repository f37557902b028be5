"""Run a model's language head on its own, from the last block's states to logits.

Families put various norms, projections, scales and caps between the two. To be independent of those, the head is a copy
of the whole model in which the blocks have no weights and simply return the given states.
"""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError, first_line, not_finite
from repana.checkpoints.checkpoint import Checkpoint
from repana.checkpoints.failures import abbreviate
from repana.checkpoints.model_classes import UnsupportedClass
from repana.checkpoints.structure import Stack, has_decoder_input
from repana.extraction.devices import device_of, evaluating, fast_products
from repana.extraction.hooks import input_states, states_in
from repana.extraction.inspection import inspect, trial_ids
from repana.extraction.network import Network, forward
from repana.extraction.reruns.borrowing import borrowing, matching_blocks
from repana.extraction.reruns.shell import copy_without

LOGITS = 1 << 23
"""The most logits that callers should hold in memory at once."""


class NoHead(Exception):
    """Raised when a model has no usable language head. The message gives the reason and any remedy."""


@dataclass
class Head:
    """A model's language head in float32. Calling it maps (rows, width) states to (rows, vocabulary) logits.

    If the model has several residual streams, the states must hold all of them; see `Stack.with_all_streams`.
    """

    name: str
    shell: nn.Module
    """The copy of the model without its blocks' weights."""
    stack: Stack
    stacks: int
    token: int
    """An arbitrary ordinary token, since the shell needs some input to embed."""
    pending_states: list[Tensor] = field(default_factory=list)
    """Holds the states that the shell's blocks return during a call."""

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, network: Network, index: int, masked: bool, device: torch.device | None = None
    ) -> "Head":
        """Build the head that reads the stack at `index`. `masked` says whether the tokenizer has a mask token.

        It is put on `device`, or with None, beside the model.

        Raises:
            NoHead: If the stack predicts no tokens, or its head cannot be separated from its blocks.
        """
        is_seq2seq, causal = has_decoder_input(network.model), network.stacks[index].causal
        if is_seq2seq and not index:
            raise NoHead("The head reads the decoder, which is analysed when the corpus has targets.")
        if not causal and not masked:
            raise NoHead("This stack is bidirectional and has no mask token, so it has nothing to predict.")
        device, borrowed = device or device_of(network.model), dict[nn.Module, nn.Module]()
        try:
            if checkpoint.load_as is not None:
                kind = "Seq2Seq" if is_seq2seq else "Causal" if causal else "Masked"
                loaded = checkpoint.load_as(f"AutoModelFor{kind}LM")
                if loaded.fresh:
                    raise NoHead(f"The checkpoint has no language head: it lacks {abbreviate(loaded.fresh)}.")
                borrowed = matching_blocks(loaded.model, network)
                with borrowing(borrowed), evaluating(loaded.model, None):
                    network = inspect(replace(checkpoint, model=loaded.model), None, is_seq2seq)
            return cls._from_network(network, index, checkpoint, device, borrowed)
        except UnsupportedClass:
            raise NoHead("This type of model has no language head.") from None
        except (RepanaError, RuntimeError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise NoHead(f"Found no language head that runs apart from the blocks ({first_line(error)}).") from None

    @classmethod
    def _from_network(
        cls,
        network: Network,
        index: int,
        checkpoint: Checkpoint,
        device: torch.device,
        borrowed: Mapping[nn.Module, nn.Module],
    ) -> "Head":
        """Copy the head out of a model that has one, and check on a trial sentence that it gives the same logits."""
        stack, ids = network.stacks[index].with_all_streams(), trial_ids(checkpoint, network.embeddings[index])
        blocks = list(dict.fromkeys(block for any_stack in network.stacks for block in any_stack.blocks))
        with borrowing(borrowed), evaluating(network.model, None):
            logits, outputs, idle_towers = _trace(network, blocks, ids)
        if logits is None or logits.shape[-1] < 0.9 * len(checkpoint.tokenizer):
            raise NoHead(
                "The model has no language head. If its checkpoint has one, load it with AutoModelForCausalLM."
            )

        shell, copies = copy_without(network.model, [*blocks, *idle_towers], network.stacks[index].width)
        nn.Module.to(shell, device)  # transformers' own `to` refuses quantized models
        # Holding the original blocks would keep the whole model in memory.
        head = cls(network.name, shell, replace(stack, blocks=(), output=None), len(network.stacks), int(ids[0]))
        for block, output in outputs.items():
            extra_outputs = len(output) - 1 if isinstance(output, tuple | list) else None
            states = head.pending_states if block in stack.blocks else []
            vars(copies[id(block)])["forward"] = partial(_return_states, states, extra_outputs)

        # Text passes over some blocks, such as those of Llama 3.2 Vision that attend to images.
        last_block = [block for block in stack.blocks if block in outputs][-1]
        last_states = stack.batch_first(stack.depth, states_in([outputs[last_block]]))[0]
        actual, expected = head(last_states)[len(ids) - 1].cpu(), logits[0, -1].float().cpu()
        tolerance = max(0.05, 8 * network.precision) * (expected - expected.mean()).norm()
        if not (actual - expected).norm() <= tolerance + network.precision * expected.norm():
            raise NoHead("The model's logits do not follow from its last block's output alone.")
        return head

    def __call__(self, states: Tensor) -> Tensor:
        """Return the logits for each row of states. Each row passes through the shell as a one-token sentence.

        If the states have a gradient, so do the logits, unless the head is quantized.
        """
        device = device_of(self.shell)
        self.pending_states[:] = [self.stack.as_last_output(states.to(device, torch.float32)[:, None])]
        with torch.enable_grad() if states.requires_grad else torch.no_grad(), fast_products(device):
            logits = _logits_in(forward(self.shell, [[np.array([self.token])] * len(states)] * self.stacks))
        assert logits is not None
        if logits.amax().isnan():  # minus infinity is allowed, since it only rules a token out
            raise not_finite(self.name, "its head")
        return logits[:, 0].float()


def _trace(
    network: Network, blocks: Collection[nn.Module], ids: np.ndarray
) -> tuple[Tensor | None, dict[nn.Module, Any], list[nn.Module]]:
    """Run one sentence. Return its logits, each block's output, and the towers that did not run, such as for images."""
    from transformers import PreTrainedModel

    submodels = [module for module in network.model.modules() if isinstance(module, PreTrainedModel)]
    towers = [module for module in submodels if set(blocks).isdisjoint(module.modules())]
    outputs: dict[nn.Module, Any] = {}
    called: set[nn.Module] = set()
    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(lambda block, _, output: outputs.update({block: output})))
        for part in {part for tower in towers for part in tower.modules()}:
            hooks.enter_context(part.register_forward_pre_hook(lambda part, _: called.add(part)))
        logits = _logits_in(forward(network.model, [[ids]] * len(network.stacks)))
    return logits, outputs, [tower for tower in towers if called.isdisjoint(tower.modules())]


def _return_states(pending: list[Tensor], extra_outputs: int | None, *args: Any, **kwargs: Any) -> Any:
    """Stand in for a block's `forward`: return the pending states, or else the input, in a tuple if the block does."""
    states = pending[0] if pending else input_states(args, kwargs)
    return states if extra_outputs is None else (states, *[None] * extra_outputs)


def _logits_in(output: Any) -> Tensor | None:
    """Return the (batch, length, vocabulary) logits in a model's output, or None if it has none."""
    logits = output[0] if isinstance(output, tuple) else getattr(output, "logits", output)
    return logits if isinstance(logits, Tensor) and logits.ndim == 3 else None
