"""Read each layer's states with forward hooks while a stack runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from repana._utils.errors import RepanaError
from repana.checkpoints.structure import Stack
from repana.store.sites import FINAL, Layer


class StopForward(BaseException):
    """Raised by a hook to end a forward pass early. As a `BaseException`, it passes a model's `except Exception`."""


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

    def after_stack(_: nn.Module, __: tuple[Any, ...], output: Any) -> None:
        on_states(FINAL, states_in([output]))

    with ExitStack() as hooks:
        for block in dict.fromkeys(stack.blocks):
            hooks.enter_context(block.register_forward_pre_hook(before_block, with_kwargs=True))
            hooks.enter_context(block.register_forward_hook(after_block))
        if stack.output is not None:
            hooks.enter_context(stack.output.register_forward_hook(after_stack))
        yield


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
            "A block takes or returns no (batch, length, width) states.", hint="Name other ones with blocks=[...]."
        )
    return tensors[0] if tensors[0] is values[0] else min(tensors, key=lambda tensor: tensor.ndim)


def _members(value: Any) -> Sequence[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return value if isinstance(value, tuple | list) else [value]
