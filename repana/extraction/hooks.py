"""Read the states at a stack's sites with forward hooks while it runs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from torch import Size, Tensor, nn

from repana._utils.errors import RepanaError
from repana.checkpoints.structure import Stack
from repana.store.sites import FINAL, Layer, Site


class StopForward(BaseException):
    """Raised by a hook to end a forward pass early. As a `BaseException`, it passes a model's `except Exception`."""


class Tap(NamedTuple):
    """The output of one call of a module inside a block."""

    module: nn.Module
    call: int
    """How often the block has called the module before. One dropout module often serves several sublayers."""


@contextmanager
def watching(stack: Stack, on_states: Callable[[Layer, Tensor], None]) -> Iterator[None]:
    """Call `on_states(layer, states)` for each layer during one forward pass, and remove the hooks afterwards.

    The states are in the model's own layout; see `Stack.batch_first`. While the stack's depth is still unknown, a layer
    may be reported twice, and the second report is the correct one.
    """
    finished_blocks = 0

    def before_block(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not finished_blocks or stack.whole:
            on_states(finished_blocks, input_states(args, kwargs))

    def after_block(_: nn.Module, __: tuple[Any, ...], output: Any) -> None:
        nonlocal finished_blocks
        finished_blocks += 1
        if not stack.whole or finished_blocks >= stack.depth:
            on_states(finished_blocks, states_in([output]))
        if stack.output is None and finished_blocks == stack.depth:
            on_states(FINAL, states_in([output]))

    def after_stack(_: nn.Module, __: tuple[Any, ...], output: Any) -> None:
        on_states(FINAL, states_in([output]))

    with ExitStack() as hooks:
        for block in dict.fromkeys(stack.blocks):
            hooks.enter_context(block.register_forward_pre_hook(before_block, with_kwargs=True))
            hooks.enter_context(block.register_forward_hook(after_block))
        if stack.output is not None:
            hooks.enter_context(stack.output.register_forward_hook(after_stack))
        yield


@contextmanager
def watching_inside(
    stack: Stack, taps: Mapping[Site, Sequence[Tap]], on_states: Callable[[Site, Tensor], None]
) -> Iterator[None]:
    """Call `on_states(site, states)` with the sum of each site's taps during one forward pass.

    The states are in the layout of the block's own, even if the block flattens them inside.
    """
    readers: dict[tuple[Layer, Tap], list[Site]] = {}
    for site, site_taps in taps.items():
        for tap in site_taps:
            readers.setdefault((site.layer, tap), []).append(site)
    layer, shape = 0, Size()
    counts: Counter[nn.Module] = Counter()
    partial_sums: dict[Site, Tensor] = {}

    def before_block(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal layer, shape
        layer, shape = layer + 1, input_states(args, kwargs).shape
        counts.clear()

    def after_module(module: nn.Module, _: tuple[Any, ...], result: Any) -> None:
        tap, output = Tap(module, counts[module]), first_tensor(result)
        counts[module] += 1
        for site in readers.get((layer, tap), ()):
            assert output is not None
            # The sum is a new tensor, so the block may later change the output in place.
            partial_sums[site] = partial_sums.get(site, 0) + output.reshape(*shape[:-1], site.width).float()
            if tap == taps[site][-1]:
                on_states(site, partial_sums.pop(site))

    with ExitStack() as hooks:
        for block in dict.fromkeys(stack.blocks if taps else ()):
            hooks.enter_context(block.register_forward_pre_hook(before_block, with_kwargs=True))
        for module in {tap.module for _, tap in readers}:
            hooks.enter_context(module.register_forward_hook(after_module))
        yield


def first_tensor(value: Any) -> Tensor | None:
    """Return a module's result, or the first item of it, if that is a float tensor with at least two axes."""
    item = next(iter(_members(value)), None)
    return item if isinstance(item, Tensor) and item.is_floating_point() and item.ndim > 1 else None


def input_states(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor:
    """Return the hidden states among the arguments of a call to a block."""
    named = [kwargs["hidden_states"]] if "hidden_states" in kwargs else []
    return states_in([*named, *args, *kwargs.values()])


def states_in(values: Sequence[Any]) -> Tensor:
    """Return the hidden states among a block's arguments or results, which may be tensors, tuples or mappings.

    They are the first float tensor with three axes. States with several residual streams have four, like attention
    masks and weights, so such a tensor is chosen only if it is the first value or there is no other.
    """
    items = [item for value in values for item in _members(value)]
    tensors = [item for item in items if isinstance(item, Tensor) and item.is_floating_point() and item.ndim in (3, 4)]
    if not tensors:
        raise RepanaError(
            "A block takes or returns no (batch, length, width) states.", hint="Name other modules with blocks=[...]."
        )
    return tensors[0] if tensors[0] is values[0] else min(tensors, key=lambda tensor: tensor.ndim)


def _members(value: Any) -> Sequence[Any]:
    """Return the items of a mapping, tuple or list. Any other value is its own only item."""
    if isinstance(value, Mapping):
        return list(value.values())
    return value if isinstance(value, tuple | list) else [value]
