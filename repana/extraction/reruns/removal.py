"""Run a model with some blocks skipped, or with the outputs of some sublayers set to zero."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from repana.extraction.devices import overriding
from repana.extraction.hooks import Tap, first_tensor, input_states, states_in
from repana.extraction.network import Batch, Network
from repana.store.sites import BLOCK, Layer, Site

Removal = Set[Site]
"""The parts to remove in one pass: whole blocks, and the sublayers at sites inside the blocks."""


def states_without(
    network: Network, index: int, batch: Batch, removals: Sequence[Removal], layer: Layer, shortcut: bool
) -> Iterator[Tensor]:
    """Run a batch once for each removal, and yield one stack's (tokens, width) states at `layer`.

    With `shortcut`, a later pass takes the outputs of the first pass for all blocks below its first difference.
    A removal can make the states overflow, so they need not be finite.
    """
    first = _Pass(network, index, removals[0])
    yield first.run(batch, layer)
    for removal in removals[1:]:
        changed = min((int(site.layer) for site in removal ^ removals[0]), default=network.stacks[index].depth)
        yield _Pass(network, index, removal, first.outputs if shortcut else None, changed).run(batch, layer)


def allows_shortcut(network: Network, index: int, batch: Batch) -> bool:
    """Return whether the last block works without the others being run. In Gemma 3n, it reads their keys and values."""
    try:
        whole, shortened = states_without(network, index, batch, [set(), set()], network.stacks[index].depth, True)
    except (KeyError, IndexError, AttributeError, TypeError):
        return False
    return torch.equal(whole, shortened)


@dataclass
class _Pass:
    """One forward pass, in which each block's `forward` is replaced."""

    network: Network
    index: int
    removal: Removal
    saved: Mapping[int, Any] | None = None
    """Each block's output in an earlier pass. Without it, every block runs, and its output is kept in `outputs`."""
    first_changed: int = 0
    """The lowest block whose output differs from the saved one."""
    outputs: dict[int, Any] = field(default_factory=dict)
    block_number: int = 0

    def run(self, batch: Batch, layer: Layer) -> Tensor:
        """Return the (tokens, width) states at a layer, in float32 on the CPU."""
        stack, found = self.network.stacks[self.index], list[Tensor]()
        with ExitStack() as changes:
            for block in dict.fromkeys(stack.blocks):
                changes.enter_context(overriding(block, "forward", partial(self._call_block, block.forward)))
            self.network.run(batch, {stack.name: [layer]}, lambda _, __, states: found.append(states))
        return found[0].to("cpu", torch.float32)

    def _call_block(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Stand in for a block. A skipped block still passes on its other results, such as T5's position bias."""
        self.block_number += 1
        number, is_skipped = self.block_number, Site(self.block_number) in self.removal
        if self.saved is not None and number < self.first_changed:
            return _with_states(self.saved[number], states_in([self.saved[number]]))
        if self.saved is not None and is_skipped:
            return _with_states(self.saved[number], input_states(args, kwargs))
        given = input_states(args, kwargs).clone() if is_skipped else None  # a block may change it in place
        with self._zeroing(number):
            output = forward(*args, **kwargs)
        if given is not None:
            output = _with_states(output, given)
        if self.saved is None:
            self.outputs[number] = _with_states(output, states_in([output]))
        return output

    def _zeroing(self, number: int) -> ExitStack:
        """Return a context in which the removed sublayers of one block return zeros."""
        known = self.network.taps.get(self.network.stacks[self.index].name, {})
        taps = {tap for site in self.removal if site.layer == number and site.kind != BLOCK for tap in known[site]}
        counts: Counter[nn.Module] = Counter()

        def after_module(module: nn.Module, _: tuple[Any, ...], result: Any) -> Any:
            counts[module] += 1
            if Tap(module, counts[module] - 1) in taps and (output := first_tensor(result)) is not None:
                return _replaced(result, output, torch.zeros_like(output))
            return result

        hooks = ExitStack()
        for module in {tap.module for tap in taps}:
            hooks.enter_context(module.register_forward_hook(after_module))
        return hooks


def _with_states(output: Any, states: Tensor) -> Any:
    """Return a block's output with a copy of `states` in place of its own."""
    return _replaced(output, states_in([output]), states.clone())


def _replaced(result: Any, old: Tensor, new: Tensor) -> Any:
    """Return a module's result, which may be a tensor, a sequence or a dictionary, with one tensor exchanged."""
    if isinstance(result, dict):
        result = copy(result)
        result[next(name for name, value in result.items() if value is old)] = new
        return result
    if isinstance(result, tuple | list):
        return getattr(type(result), "_make", type(result))([new if item is old else item for item in result])
    return new
