"""Forward hooks that hand over each layer's states as a stack runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from repana._utils.errors import RepanaError
from repana.checkpoints.structure import Stack
from repana.store.sites import FINAL, Layer


class Enough(BaseException):
    """Ends a forward pass once the last wanted state is seen. No `except Exception` in a model can swallow it."""


@contextmanager
def watching(stack: Stack, see: Callable[[Layer, Tensor], None]) -> Iterator[None]:
    """Calls `see(layer, states)` during one forward pass, and leaves no hook behind.

    While the stack's depth is still unknown, a layer may be seen twice, and the second sight is the right one.
    """
    calls = 0

    def before(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not calls or stack.whole:
            see(calls, states_in([kwargs.get("hidden_states"), *args, *kwargs.values()]))

    def after(_: nn.Module, __: tuple[Any, ...], output: Any) -> None:
        nonlocal calls
        calls += 1
        if not stack.whole or calls >= stack.depth:
            see(calls, states_in([output]))

    with ExitStack() as hooks:
        for block in dict.fromkeys(stack.blocks):
            hooks.enter_context(block.register_forward_pre_hook(before, with_kwargs=True))
            hooks.enter_context(block.register_forward_hook(after))
        if stack.output is not None:
            hooks.enter_context(stack.output.register_forward_hook(lambda _, __, out: see(FINAL, states_in([out]))))
        yield


def states_in(values: Iterable[Any]) -> Tensor:
    """The first batch of states among a block's arguments or results, be they tensors, tuples or mappings."""
    for value in values:
        for item in (
            value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple | list) else [value]
        ):
            if isinstance(item, Tensor) and item.is_floating_point() and item.ndim == 3:
                return item
    raise RepanaError("A block takes or returns no (batch, length, width) states. Name other ones with blocks=[...].")
