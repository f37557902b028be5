"""Collect the mean and variance of the outputs of the linear layers inside a stack's blocks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repana.extraction.reruns.replay import Replay

Sums = dict[tuple[int, str], dict[int, np.ndarray]]
"""A (2, 3) array for each (block number, linear layer's name) and then for each sentence."""


def output_sums(replay: Replay, sentences: Iterable[int], layers: Sequence[int], rng: np.random.Generator) -> Sums:
    """Return the count, sum and sum of squares of each linear layer's outputs, for each sentence.

    The first row of each array is for the layer's real inputs. The second is for the same inputs with random signs,
    which gives the chance level. Each sentence runs alone, so that no padding has to be located in whatever shape a
    family gives its inputs.
    """
    stack = replay.stack
    sums: Sums = defaultdict(dict)
    sentence = block_number = 0

    def count_block(*_: Any) -> None:
        nonlocal block_number
        block_number += 1

    def add_outputs(name: str, linear: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if block_number in layers and args and isinstance(output, Tensor):
            signs = torch.from_numpy(2 * rng.integers(2, size=args[0].shape) - 1).to(args[0])
            both = torch.stack([output, linear.forward(args[0] * signs)]).flatten(1).cpu().double()
            moments = torch.stack([torch.ones_like(both).sum(1), both.sum(1), both.square().sum(1)], dim=1).numpy()
            sums[block_number, name][sentence] = sums[block_number, name].get(sentence, 0) + moments

    with ExitStack() as hooks:
        for block in dict.fromkeys(stack.blocks):
            hooks.enter_context(block.register_forward_pre_hook(count_block))
            for name, linear in _linear_layers(block):
                hooks.enter_context(linear.register_forward_hook(partial(add_outputs, name)))
        for sentence in sentences:
            block_number = 0
            batch = [examples.take(np.array([sentence])) for examples in replay.examples]
            replay.network.run(batch, {stack.name: [max(layers)]}, lambda *_: None)
    return sums


def _linear_layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield the outermost linear layers with their names, so that a layer with an adapter counts as one."""
    for name, child in module.named_children():
        if hasattr(child, "out_features") or hasattr(child, "nf"):  # GPT-2's Conv1D calls its output size nf
            yield prefix + name, child
        else:
            yield from _linear_layers(child, f"{prefix}{name}.")
