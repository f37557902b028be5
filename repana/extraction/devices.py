"""Where and how a model runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from repana._utils.errors import RepanaError, first_line
from repana.measures.products import inner, suits_onednn

T = TypeVar("T")
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # as CUDA and MPS say it, and as the CPU does


def pick_device(choice: str | torch.device) -> torch.device:
    if choice == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    try:
        return torch.zeros(1, device=choice).add(1).cpu().to(choice).device
    except Exception as error:  # an absent backend raises any of five kinds
        raise RepanaError(f"--device {choice}: not usable here ({first_line(error)[:80]}). Try cpu or auto.") from None


@cache
def measuring_device(choice: str | torch.device) -> torch.device:
    """Measures need float64, which CUDA has and MPS lacks."""
    device = pick_device(choice)
    return device if device.type == "cuda" else torch.device("cpu")


def device_of(model: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), torch.device("cpu"))


def batch_tokens(model: nn.Module) -> int:
    """On a CPU, larger batches fall out of the cache and are slower."""
    return 1024 if device_of(model).type == "cpu" else 8192


def in_halves(work: Callable[[np.ndarray], T], batch: np.ndarray) -> Iterator[tuple[np.ndarray, T]]:
    """The batch with `work(batch)`, or the same for each half of it if memory runs out."""
    try:
        results = [work(batch)]
    except RuntimeError as error:
        if not any(words in str(error) for words in _OUT_OF_MEMORY):
            raise
        results = []  # its tensors are freed only once the error is gone
    if results:
        yield batch, results.pop()
    elif len(batch) == 1:
        raise RepanaError(
            "One sentence does not fit in memory beside the model. "
            "Pass --dtype bfloat16, --device-map auto or a lower --max-length, and a new --out."
        )
    else:
        for half in np.array_split(batch, 2):
            yield from in_halves(work, half)


@contextmanager
def evaluating(model: nn.Module, device: torch.device | None) -> Iterator[None]:
    """The model in evaluation mode on `device`, or where it is. Afterwards it is as the user left it."""
    home, modes = device_of(model), {module: module.training for module in model.modules()}
    moves = device is not None and device != home
    # GPT-2 spells its activation out in eight passes over memory. torch has the same function in one.
    unfused = [
        module for module in modes if type(module).__name__ == "NewGELUActivation" and "forward" not in vars(module)
    ]
    try:
        model.eval()
        for module in unfused:
            vars(module)["forward"] = partial(nn.functional.gelu, approximate="tanh")
        if moves:
            _move(model, device)
        with torch.no_grad():
            yield
    finally:
        for module in unfused:
            vars(module).pop("forward", None)
        if moves:
            model.to(home)
        for module, training in modes.items():
            module.training = training


def _move(model: nn.Module, device: torch.device | None) -> None:
    try:
        model.to(device)
    except torch.OutOfMemoryError:
        raise RepanaError(
            f"The model does not fit on {device}. Pass --dtype bfloat16, --device-map auto or --device cpu."
        ) from None


def fast_products(device: torch.device) -> Any:
    """A context in which the dense layers of a model on `device` take the fastest route."""
    return _DenseThroughOneDNN() if device.type == "cpu" else nullcontext()


class _DenseThroughOneDNN(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs:
            if func is nn.functional.linear and suits_onednn(args[0], args[1]):
                return inner(*args)
            # GPT-2's Conv1D
            if func is torch.addmm and args[0].shape == args[2].shape[1:] and suits_onednn(args[1], args[2].T):
                return inner(args[1], args[2].T, args[0])
        return func(*args, **(kwargs or {}))
