"""Choose the device and the precision for training."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState

from repana._utils.errors import RepanaError, option
from repana.extraction.devices import pick_device
from repana.training.recipe import Recipe

_PATIENCE = timedelta(days=7)  # The other processes wait while the first one tokenizes the corpus.


@contextmanager
def open_accelerator(recipe: Recipe) -> Iterator[Accelerator]:
    """Yield a new `Accelerator` with the recipe's device and precision."""
    device = pick_device(recipe.device).type
    precision = recipe.precision
    if precision == "auto" and device == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(False) else "fp16"
    elif precision == "auto":
        precision = "fp32"
    if precision == "fp16" and device == "cpu":
        raise RepanaError(f"{option('precision', 'fp16')}: needs a GPU.", hint="Use bf16 or fp32.")
    # accelerate keeps its first settings for the whole process, but one program may train with different settings.
    AcceleratorState._reset_state(reset_partial_state=True)
    try:
        yield Accelerator(
            cpu=device == "cpu",
            mixed_precision="no" if precision == "fp32" else precision,
            kwargs_handlers=[InitProcessGroupKwargs(timeout=_PATIENCE)],
        )
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
