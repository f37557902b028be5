"""Read models that accelerate has spread over devices, or offloaded to CPU memory or disk.

Such a model has an `_hf_hook` on its modules. An offloaded weight is an empty placeholder on the `meta` device, which
the hook fills only while its module runs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError


def device_hooks(module: nn.Module) -> list[Any]:
    """Return accelerate's hooks on one module, not including those on its children."""
    pending, hooks = [vars(module).get("_hf_hook")], []
    while pending:
        hook = pending.pop()
        pending.extend(getattr(hook, "hooks", ()))  # a SequentialHook holds others
        if hasattr(hook, "execution_device"):
            hooks.append(hook)
    return hooks


def execution_device(model: nn.Module) -> torch.device | None:
    """Return the first device on which accelerate runs the model, or None if accelerate does not manage it."""
    devices = (hook.execution_device for module in model.modules() for hook in device_hooks(module))
    return next((torch.device(device) for device in devices if device is not None), None)


def materialized(model: nn.Module, tensor: Tensor) -> Tensor:
    """Return a parameter or buffer of the model with its values, reading them back if it is offloaded."""
    if not tensor.is_meta:
        return tensor
    named = (*model.named_parameters(), *model.named_buffers())
    return read_offloaded(model, next(name for name, candidate in named if candidate is tensor))


def read_offloaded(model: nn.Module, name: str) -> Tensor:
    """Read an offloaded weight by its name in the state dict, without changing the model."""
    path = name.split(".")
    for depth in reversed(range(len(path))):
        for hook in device_hooks(model.get_submodule(".".join(path[:depth]))):
            if getattr(hook, "weights_map", None) is not None:
                weight: Tensor = hook.weights_map[".".join(path[depth:])]
                return weight
    raise RepanaError(
        f"{type(model).__name__}: {name} is on the meta device and has no values.", hint="Load the weights first."
    )


@contextmanager
def keeping_offloaded(model: nn.Module) -> Iterator[None]:
    """Offload again any weight that is left in memory because a forward pass ended in the middle of its module."""
    offloaded = [name for name, weight in model.named_parameters(remove_duplicate=False) if weight.is_meta]
    try:
        yield
    finally:
        if offloaded and execution_device(model) is not None:
            from accelerate.utils import set_module_tensor_to_device

            for name in offloaded:
                if not model.get_parameter(name).is_meta:
                    set_module_tensor_to_device(model, name, "meta")
