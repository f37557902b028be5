"""What a step of one recipe costs beside a step of another."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from repana.measures import jackknife
from repana.training.loop import Loop

_WARM_UP, _FEWEST_ROUNDS, _MOST_ROUNDS = 2, 10, 200
_SECONDS = 15


def time_steps(loops: Sequence[Loop], most_rounds: int) -> np.ndarray:
    """(rounds, loops, 2) seconds of a training step, and of the forward pass alone in evaluation mode.

    The loops take turns on the same batch, in alternating order, so a slow spell of the machine slows all alike.
    """
    rounds: list[list[list[float]]] = []
    began = time.monotonic()
    for step, rows in enumerate(loops[0].task.schedule(0), start=1):
        order = slice(None, None, 1 if step % 2 else -1)
        times = [[_seconds(partial(one.update, step, rows)), _seconds(_forward(one, rows))] for one in loops[order]]
        rounds.append(times[order])
        done = step - _WARM_UP
        if done >= _FEWEST_ROUNDS and (done >= min(most_rounds, _MOST_ROUNDS) or time.monotonic() - began > _SECONDS):
            break
    return np.array(rounds[_WARM_UP:])


def over_rounds(statistic: Callable[..., float], *seconds: np.ndarray) -> np.ndarray:
    """Replicates. Rounds leave in stretches, since a slow spell lasts for several."""
    rounds = len(seconds[0])
    return jackknife.over_rows(statistic, np.arange(rounds) * jackknife.GROUPS // rounds, *seconds)


def extra_percent(own: np.ndarray, baseline: np.ndarray) -> float:
    return float(100 * (own.sum() / baseline.sum() - 1))


def _forward(loop: Loop, rows: np.ndarray) -> Callable[[], object]:
    batch = {
        name: value.to(loop.accelerator.device)
        for name, value in loop.task.batch(rows, np.random.default_rng(0)).items()
    }
    return torch.no_grad()(lambda: float(loop.task.loss(loop.state.model.eval(), batch).loss))


def _seconds(work: Callable[[], object]) -> float:
    """Both kinds of work end by reading a number back, and so wait for a GPU."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
