"""Choose a device, prepare a model for inference, and recover when memory runs out."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from repana._utils.errors import RepanaError, first_line, option
from repana.checkpoints.dispatch import execution_device, keeping_offloaded
from repana.measures.kernels.products import inner, suits_onednn

T = TypeVar("T")
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # the wording of CUDA and MPS, and that of the CPU
_MODULE_TABLES = ("_modules", "_buffers", "_forward_hooks", "_forward_pre_hooks")


def pick_device(choice: str | torch.device) -> torch.device:
    """Return the named device after checking that it works. For "auto", prefer CUDA, then MPS, then the CPU."""
    if choice == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    try:
        return torch.zeros(1, device=choice).add(1).cpu().to(choice).device
    except Exception as error:  # the type of error depends on which backend is missing
        raise RepanaError(
            f"{option('device', str(choice))}: not usable here ({first_line(error)[:80]}).", hint="Try cpu or auto."
        ) from None


@cache
def measuring_device(choice: str | torch.device) -> torch.device:
    """Return the device on which to compute measures. They need float64, which CUDA supports and MPS does not."""
    device = pick_device(choice)
    return device if device.type == "cuda" else torch.device("cpu")


def device_of(model: nn.Module) -> torch.device:
    """Return the device to which the model's inputs should be sent."""
    device = next((tensor.device for tensor in chain(model.parameters(), model.buffers())), torch.device("cpu"))
    return (execution_device(model) or device) if device.type == "meta" else device


def batch_tokens(model: nn.Module) -> int:
    """Return the number of tokens per batch. On a CPU, larger batches overflow the cache and run slower."""
    return 1024 if device_of(model).type == "cpu" else 8192


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether an error says that a device is full. Only CUDA has a class for that."""
    return isinstance(error, torch.OutOfMemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY)


def in_halves(work: Callable[[np.ndarray], T], batch: np.ndarray) -> Iterator[tuple[np.ndarray, T]]:
    """Yield `(batch, work(batch))`. If memory runs out, do the same for each half of the batch instead."""
    try:
        results = [work(batch)]
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        results = []  # retry outside this block, since the traceback keeps the failed pass's tensors alive
    if results:
        yield batch, results.pop()
    elif len(batch) == 1:
        raise RepanaError(
            "A single input does not fit in memory together with the model.",
            hint=f"Pass {option('dtype', 'bfloat16')}, {option('device_map', 'auto')} or a lower "
            f"{option('max_length')}.",
        )
    else:
        for half in np.array_split(batch, 2):
            yield from in_halves(work, half)


@contextmanager
def evaluating(model: nn.Module, device: torch.device | None, move_back: bool = True) -> Iterator[None]:
    """Put the model in evaluation mode without gradients, and restore it afterwards, even after an error.

    Args:
        model: The model, which may be the user's own object.
        device: Where to run it, or None to leave it where it is.
        move_back: Whether to return it to its device. That is wasted on a model that is about to be dropped.
    """
    with ExitStack() as restore:
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
            for name, value in _inference_overrides(module).items():
                restore.enter_context(overriding(module, name, value))
        model.eval()
        restore.enter_context(_keeping_attributes(model))
        restore.enter_context(keeping_offloaded(model))
        # A tensor's device has an index, which "cuda" alone lacks.
        if device is not None and torch.empty(0, device=device).device != device_of(model):
            restore.enter_context(_moved(model, device, move_back))
        restore.enter_context(_full_precision_convolutions())
        with torch.no_grad():
            yield


@contextmanager
def _full_precision_convolutions() -> Iterator[None]:
    """Keep cuDNN from rounding float32 to TF32, as it does by default, since a store records the weights' precision."""
    with ExitStack() as restore:
        for name in ("conv", "rnn"):
            settings = getattr(torch.backends.cudnn, name)
            restore.callback(setattr, settings, "fp32_precision", settings.fp32_precision)
            settings.fp32_precision = "ieee"
        yield


@contextmanager
def _keeping_attributes(model: nn.Module) -> Iterator[None]:
    """Undo what a model changes in itself while it runs.

    For example, BigBird replaces its sparse attention for good after one short input, such as a trial sentence.
    """
    attributes = [vars(module) for module in model.modules()]
    tables = [*attributes, *(own[name] for own in attributes for name in _MODULE_TABLES if name in own)]
    tables = [table for table in tables if isinstance(table, dict)]  # TorchScript keeps its tables in C++
    copies, versions = [dict(table) for table in tables], _weight_versions(model)
    try:
        yield
    finally:
        # A model that rewrites its weights, as RWKV does for inference, needs the attributes that record this.
        if _weight_versions(model) == versions:
            for table, saved in zip(tables, copies, strict=True):
                table.clear()
                table.update(saved)


def _weight_versions(model: nn.Module) -> int:
    """Return the number of in-place changes that have been made to the model's weights."""
    return sum(weight._version for weight in model.parameters() if not (weight.is_meta or weight.is_inference()))


def _inference_overrides(module: nn.Module) -> dict[str, Any]:
    """Return the attributes of a module to replace while repana runs it."""
    if type(module).__name__ == "NewGELUActivation" and "forward" not in vars(module):
        # GPT-2 computes its activation in eight passes over memory. torch has the same function in one.
        return {"forward": partial(nn.functional.gelu, approximate="tanh")}
    if vars(module).get("support_avx512bf16_for_cpu"):
        # On these CPUs, bitsandbytes would repack and round the layer's 4-bit weights in place.
        return {"support_avx512bf16_for_cpu": False}
    return {}


@contextmanager
def overriding(module: nn.Module, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of one module inside the block."""
    attributes = vars(module)
    previous = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(previous)


@contextmanager
def _moved(model: nn.Module, device: torch.device, move_back: bool) -> Iterator[None]:
    """Move the model to `device` inside the block. A model on several devices is refused, since moving merges them."""
    home = device_of(model)
    if execution_device(model) is not None or any(weight.device != home for weight in model.parameters()):
        raise RepanaError(
            f"The model is spread over devices or offloaded, so it cannot be moved to {device}.",
            hint=f"Leave out {option('device')} to run it where it is.",
        )
    try:
        try:
            model.to(device)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise RepanaError(
                f"The model does not fit on {device}.",
                hint=f"Pass {option('dtype', 'bfloat16')}, {option('device_map', 'auto')} or "
                f"{option('device', 'cpu')}.",
            ) from None
        except ValueError as error:  # transformers refuses to move some quantized models
            raise RepanaError(
                f"The model cannot be moved to {device} ({first_line(error)}).", hint=f"Leave out {option('device')}."
            ) from None
        yield
    finally:
        if move_back and any(tensor.device != home for tensor in chain(model.parameters(), model.buffers())):
            model.to(home)


def fast_products(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context in which dense layers on `device` use the fastest available matrix product."""
    return _DenseThroughOneDNN() if device.type == "cpu" else nullcontext()


class _DenseThroughOneDNN(TorchFunctionMode):
    """Send the matrix products of dense layers to oneDNN, where it is faster than torch's default."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs and not torch.is_grad_enabled():  # oneDNN's product has no gradient
            if func is nn.functional.linear and suits_onednn(args[0], args[1]):
                return inner(*args)
            # GPT-2's Conv1D
            if func is torch.addmm and args[0].shape == args[2].shape[1:] and suits_onednn(args[1], args[2].T):
                return inner(args[1], args[2].T, args[0])
        return func(*args, **(kwargs or {}))
