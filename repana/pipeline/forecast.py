"""Estimate roughly how long a run will take, from its arithmetic and the measured speed of the device."""

import time
from collections.abc import Sequence
from functools import cache

import torch

from repana.extraction.devices import device_of, measuring_device
from repana.extraction.network import Network
from repana.measures.kernels.products import inner
from repana.studies import Cost, Need, Study
from repana.studies.subject import Subject

# These were set from profiles of default runs on 50,000 tokens.
# docs/reference/performance.md compares forecasts with real times.
_USUAL_TOKENS = 50_000
_PRODUCTS_PER_SITE = {Cost.LOW: 4, Cost.MEDIUM: 16, Cost.HIGH: 8}
"""A study's work on one site's states, in multiples of tokens times width squared."""
_RERUN_TOKENS = {Cost.LOW: (5000, 0), Cost.MEDIUM: (15_000, 0), Cost.HIGH: (15_000, 1500)}
"""The tokens that a study runs through the model again: a fixed number, and more for each block."""
_SECONDS_PER_STUDY, _SECONDS_PER_SITE = 2, 0.3  # for drawing, and for work that is not arithmetic


def expected_seconds(network: Network, subjects: Sequence[Subject], studies: Sequence[Study]) -> float:
    """Return the time that capturing a model's stacks and running the studies on them should take."""
    seconds = 0.0
    for stack, subject in zip(network.stacks, subjects, strict=True):
        weights = [weight for block in stack.blocks for weight in block.parameters()]
        per_token = 2 * sum(weight.numel() for weight in weights) / _operations_per_second(device_of(network.model))
        tokens = len(subject.tokens)
        sampled = min(tokens, subject.budget.cca_tokens)
        per_product = sampled * stack.width**2 / _operations_per_second(measuring_device(subject.states.device_name))
        seconds += tokens * per_token
        for study in studies:
            seconds += _SECONDS_PER_STUDY
            if Need.LIVE_MODEL in study.needs:
                fixed, per_block = _RERUN_TOKENS[study.cost]
                seconds += (fixed + per_block * stack.depth) * min(1, tokens / _USUAL_TOKENS) * per_token
            else:
                kinds = subject.inner_kinds if study.every_site else ()
                sites = len(subject.sites) + sum(len(subject.layers_at(kind)) for kind in kinds)
                seconds += sites * (_SECONDS_PER_SITE + _PRODUCTS_PER_SITE[study.cost] * per_product)
    return seconds


def describe_duration(seconds: float) -> str:
    """Round a time as coarsely as a forecast deserves.

    >>> [describe_duration(seconds) for seconds in (20, 200, 2000, 20_000)]
    ['a minute or less', 'roughly 3 minutes', 'roughly 30 minutes', 'roughly 6 hours']
    """
    if seconds < 90:
        return "a minute or less"
    count, unit = (seconds / 60, "minutes") if seconds < 90 * 60 else (seconds / 3600, "hours")
    return f"roughly {float(f'{count:.1g}'):,.0f} {unit}"


@cache
def _operations_per_second(device: torch.device) -> float:
    """Time a float32 matrix product. The fastest of three counts, since the first one also prepares the kernel."""
    size = 768 if device.type == "cpu" else 4096
    matrix, times = torch.ones(size, size, device=device), []
    for _ in range(3):
        start = time.perf_counter()
        float(inner(matrix, matrix)[0, 0])  # reading a value waits for the device
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
