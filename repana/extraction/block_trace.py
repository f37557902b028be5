"""Record what the modules of a block return in a trial pass, and work out which outputs the block adds up.

Nothing here knows a model family. An output counts as an update of the residual stream only if the numbers show it.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn

from repana.checkpoints.structure import Stack, is_norm
from repana.extraction.hooks import Tap, first_tensor, input_states, states_in

_MAX_SUMMED_UPDATES = 3  # self-attention, cross-attention and the MLP
_SAMPLED_VALUES = 2048
_ROUNDING_STEPS = 2  # Each of three additions is off by at most half a step.


@dataclass(frozen=True, eq=False)
class Call:
    """One call of a module inside a block that returned one vector for each token.

    Attributes:
        tap: How to read the same output in a later pass.
        path: The modules from just inside the block down to the one that was called.
        width: The length of each vector.
        output: A sample of the output's values.
        precision: The relative rounding step of the output's type.
        norm_input: The same sample of the input if the module is a norm, and otherwise None.
    """

    tap: Tap
    path: tuple[nn.Module, ...]
    width: int
    output: Tensor
    precision: float
    norm_input: Tensor | None


@dataclass(frozen=True)
class BlockTrace:
    """One call of a block: a sample of its input and of its output, and its modules' calls in the order they ended."""

    block: nn.Module
    width: int
    input: Tensor
    output: Tensor
    calls: Sequence[Call]

    @cached_property
    def updates(self) -> list[Call] | None:
        """The outputs that the block adds to the residual stream, in order, or None if no outputs add up.

        The stream starts as the block's input. It may pass through norms between the additions, as in a post-norm
        model, so the output of each norm whose input is such a sum is a further point from which it may continue.
        """
        streams: list[tuple[Tensor, list[Call]]] = [(self.input, [])]
        calls = [call for call in self.calls if call.width == self.width]
        for index, call in enumerate(calls):
            if call.norm_input is not None and (added := _terms(call.norm_input, streams, calls[:index])) is not None:
                streams.append((call.output, added))
        return _terms(self.output, streams, calls)

    def origin(self, update: Call) -> tuple[nn.Module, ...]:
        """Return the path of the module that computed an update, looking back past any dropout, norm or layer scale."""
        index = next(index for index, call in enumerate(self.calls) if torch.equal(call.output, update.output))
        if index and any(map(_only_rescales, self.calls[index].path)):
            return self.origin(self.calls[index - 1])
        return self.calls[index].path


@contextmanager
def tracing(stack: Stack, on_trace: Callable[[BlockTrace], None]) -> Iterator[None]:
    """Call `on_trace` after each call of one of the stack's blocks, and remove the hooks afterwards."""
    calls: list[Call] = []
    counts: Counter[nn.Module] = Counter()
    block_input, shape = torch.empty(0), torch.Size()

    def before_block(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal block_input, shape
        states = input_states(args, kwargs)
        block_input, shape = _sample(states), states.shape
        calls.clear()
        counts.clear()

    def after_module(path: tuple[nn.Module, ...], module: nn.Module, args: tuple[Any, ...], result: Any) -> None:
        tap, output, given = Tap(module, counts[module]), first_tensor(result), first_tensor(args)
        counts[module] += 1
        if output is None or output.shape[:-1].numel() != shape[:-1].numel():
            return
        is_normalised = _only_rescales(module) and is_norm(module) and given is not None and given.shape == output.shape
        norm_input = _sample(given) if given is not None and is_normalised else None
        calls.append(Call(tap, path, output.shape[-1], _sample(output), torch.finfo(output.dtype).eps, norm_input))

    def after_block(block: nn.Module, _: tuple[Any, ...], result: Any) -> None:
        on_trace(BlockTrace(block, shape[-1], block_input, _sample(states_in([result])), list(calls)))

    with ExitStack() as hooks:
        paths: dict[nn.Module, tuple[nn.Module, ...]] = {}
        for block in dict.fromkeys(stack.blocks):
            hooks.enter_context(block.register_forward_pre_hook(before_block, with_kwargs=True))
            hooks.enter_context(block.register_forward_hook(after_block))
            paths |= {path[-1]: path for path in _paths(block)}
        for module, path in paths.items():
            hooks.enter_context(module.register_forward_hook(partial(after_module, path)))
        yield


def _terms(total: Tensor, streams: Sequence[tuple[Tensor, list[Call]]], calls: Sequence[Call]) -> list[Call] | None:
    """Find the fewest outputs that give `total` when added to one of the streams. Return them after the stream's own.

    Each value must agree up to its own rounding error, so that a few huge activations cannot hide a missing term.
    """
    # Of equal outputs, keep the last. It is the outermost module's, which runs whatever route a token takes inside it.
    distinct = list({call.output.numpy().tobytes(): call for call in calls}.values())
    distinct.sort(key=calls.index)
    tolerance = _ROUNDING_STEPS * max((call.precision for call in calls), default=0)
    for count in range(_MAX_SUMMED_UPDATES + 1):
        for chosen in combinations(distinct, count):
            added, size = sum(call.output for call in chosen), sum(call.output.abs() for call in chosen)
            for stream, earlier in streams:
                if ((stream + added - total).abs() <= tolerance * (stream.abs() + size)).all():
                    return [*earlier, *chosen]
    return None


def _sample(states: Tensor) -> Tensor:
    """Copy evenly spaced values of a tensor. It must be a copy, since some blocks add in place."""
    indices = torch.linspace(0, states.numel() - 1, _SAMPLED_VALUES, dtype=torch.float64).long()
    return states.detach().flatten()[indices.to(states.device)].cpu().double()


def _paths(module: nn.Module) -> Iterator[tuple[nn.Module, ...]]:
    """Yield the path from one of the module's children down to each of its descendants."""
    for child in module.children():
        yield (child,)
        yield from ((child, *path) for path in _paths(child))


def _only_rescales(module: nn.Module) -> bool:
    """Return whether a module is a norm or a layer scale. Some families have "Norm" in the name of every class."""
    is_named_so = is_norm(module) or type(module).__name__.endswith("Scale")
    return is_named_so and all(weight.ndim < 2 for weight in module.parameters())
