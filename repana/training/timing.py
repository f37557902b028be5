"""Compare the time per training step of several recipes."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from repana.measures import jackknife
from repana.training.loop import TrainingLoop

_WARMUP_ROUNDS, _MIN_ROUNDS, _MAX_ROUNDS = 2, 10, 200
_TIME_LIMIT_SECONDS = 15


def time_steps(loops: Sequence[TrainingLoop], max_rounds: int) -> np.ndarray:
    """Time a training step and an evaluation-mode forward pass of each loop, over many rounds.

    In each round the loops run on the same batch, in alternating order, so that machine load affects all equally.

    Returns:
        Seconds, of shape (rounds, loops, 2). The last axis is (training step, forward pass).
    """
    rounds: list[list[list[float]]] = []
    start_time = time.monotonic()
    for step, rows in enumerate(loops[0].task.schedule(0), start=1):
        order = slice(None, None, 1 if step % 2 else -1)
        times = [
            [_time_call(partial(loop.update, step, rows)), _time_call(_prepare_forward_pass(loop, rows))]
            for loop in loops[order]
        ]
        rounds.append(times[order])
        timed_rounds = step - _WARMUP_ROUNDS
        if timed_rounds >= _MIN_ROUNDS and (
            timed_rounds >= min(max_rounds, _MAX_ROUNDS) or time.monotonic() - start_time > _TIME_LIMIT_SECONDS
        ):
            break
    return np.array(rounds[_WARMUP_ROUNDS:])


def jackknife_over_rounds(statistic: Callable[..., float], *seconds: np.ndarray) -> np.ndarray:
    """Return jackknife replicates of a statistic of per-round timings.

    Each group is a run of consecutive rounds, because a slowdown of the machine lasts for several rounds.
    """
    rounds = len(seconds[0])
    return jackknife.over_rows(statistic, np.arange(rounds) * jackknife.GROUPS // rounds, *seconds)


def extra_percent(seconds: np.ndarray, baseline: np.ndarray) -> float:
    """Return how much longer `seconds` are than `baseline` in total, as a percentage."""
    return float(100 * (seconds.sum() / baseline.sum() - 1))


def _prepare_forward_pass(loop: TrainingLoop, rows: np.ndarray) -> Callable[[], object]:
    """Build the batch for `rows`, and return a function that runs only the forward pass on it."""
    batch = {
        name: value.to(loop.accelerator.device)
        for name, value in loop.task.batch(rows, np.random.default_rng(0)).items()
    }
    return torch.no_grad()(lambda: float(loop.task.loss(loop.state.model.eval(), batch).loss))


def _time_call(work: Callable[[], object]) -> float:
    """Return the seconds that `work` takes. It must read a result back, which makes it wait for a GPU."""
    start_time = time.perf_counter()
    work()
    return time.perf_counter() - start_time
