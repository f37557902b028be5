"""The device and the precision that a recipe trains in."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

from repana._utils.errors import RepanaError
from repana.extraction.devices import pick_device
from repana.training.recipe import Recipe


@contextmanager
def accelerated(recipe: Recipe) -> Iterator[Accelerator]:
    device = pick_device(recipe.device).type
    precision = recipe.precision
    if precision == "auto":
        precision = "fp32" if device != "cuda" else "bf16" if torch.cuda.is_bf16_supported(False) else "fp16"
    if precision == "fp16" and device == "cpu":
        raise RepanaError("--precision fp16: needs a GPU. Use bf16 or fp32.")
    # accelerate keeps its first settings for the life of a process, and a program may train with several.
    AcceleratorState._reset_state(reset_partial_state=True)
    try:
        yield Accelerator(cpu=device == "cpu", mixed_precision="no" if precision == "fp32" else precision)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
