"""Watching the linear layers inside a stack's blocks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repana.extraction.reruns.replay import Replay

Sums = dict[tuple[int, str], dict[int, np.ndarray]]
"""By layer and name, and then by sentence: the count, sum and sum of squares of the outputs, real and by chance."""


def output_sums(replay: Replay, sentences: Iterable[int], layers: Sequence[int], rng: np.random.Generator) -> Sums:
    """Each sentence runs alone, so no padding need be found in whatever shape a family gives its inputs."""
    stack, sums = replay.network.stacks[replay.index], defaultdict[tuple[int, str], dict[int, np.ndarray]](dict)
    sentence = calls = 0

    def count(*_: Any) -> None:
        nonlocal calls
        calls += 1

    def see(name: str, layer: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if calls in layers and args and isinstance(output, Tensor):
            signs = torch.from_numpy(2 * rng.integers(2, size=args[0].shape) - 1).to(args[0])
            both = torch.stack([output, layer.forward(args[0] * signs)]).flatten(1).cpu().double()
            moments = torch.stack([torch.ones_like(both).sum(1), both.sum(1), both.square().sum(1)], dim=1).numpy()
            sums[calls, name][sentence] = sums[calls, name].get(sentence, 0) + moments

    with ExitStack() as hooks:
        for block in dict.fromkeys(stack.blocks):
            hooks.enter_context(block.register_forward_pre_hook(count))
            for name, layer in _linear_layers(block):
                hooks.enter_context(layer.register_forward_hook(partial(see, name)))
        for sentence in sentences:
            calls = 0
            batch = [own.take(np.array([sentence])) for own in replay.examples]
            replay.network.run(batch, {stack.name: [max(layers)]}, lambda *_: None)
    return sums


def _linear_layers(module: nn.Module, prefix: str = "") -> Iterable[tuple[str, nn.Module]]:
    """The outermost ones, so that an adapted layer counts whole. GPT-2 calls the number of its outputs nf."""
    for name, child in module.named_children():
        if hasattr(child, "out_features") or hasattr(child, "nf"):
            yield prefix + name, child
        else:
            yield from _linear_layers(child, f"{prefix}{name}.")
