"""Let a checkpoint that was opened again with its head use the blocks that are already loaded.

Its own weights are memory-mapped, so those of its blocks are then never read from the disk.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from repana.extraction.devices import device_of, overriding
from repana.extraction.hooks import input_states
from repana.extraction.network import Network


def matching_blocks(model: nn.Module, network: Network) -> dict[nn.Module, nn.Module]:
    """Map the modules of `model` to the network's blocks of the same class, where only a prefix of the name differs."""
    names = {module: name for name, module in network.model.named_modules()}
    modules, matches = dict(model.named_modules()), {}
    for block in (block for stack in network.stacks for block in stack.blocks):
        found = [
            module
            for name, module in modules.items()
            if type(module) is type(block) and f".{name}".endswith(f".{names[block]}")
        ]
        if len(found) == 1:
            matches[found[0]] = block
    return matches


@contextmanager
def borrowing(blocks: Mapping[nn.Module, nn.Module]) -> Iterator[None]:
    """Make each key of `blocks` call its value instead of computing by itself."""
    with ExitStack() as overrides:
        for borrower, lender in blocks.items():
            overrides.enter_context(overriding(borrower, "forward", partial(_call, lender)))
        yield


def _call(block: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Run a block on its own device and in its own precision, and convert its output back."""
    states = input_states(args, kwargs)
    dtype = next((weight.dtype for weight in block.parameters() if weight.is_floating_point()), states.dtype)
    like = states.new_empty(0, dtype=dtype, device=device_of(block))
    converted = {name: _converted(value, like) for name, value in kwargs.items()}
    return _converted(block.forward(*_converted(args, like), **converted), states)


def _converted(value: Any, like: Tensor) -> Any:
    """Move a tensor, or a tuple of them, beside `like`. A dictionary is left as it is, since blocks may share one."""
    if isinstance(value, Tensor):
        return value.to(like.device, like.dtype if value.is_floating_point() else value.dtype)
    return type(value)(_converted(item, like) for item in value) if type(value) in (tuple, list) else value
