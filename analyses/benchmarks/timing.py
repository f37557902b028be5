"""Timing contenders in turn, so that a slow spell of the machine hits all alike."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

OURS = "repana"


@dataclass(frozen=True)
class Timed:
    seconds: dict[str, list[float]]
    answers: dict[str, Any]

    @cached_property
    def medians(self) -> dict[str, float]:
        return {name: median(own) for name, own in self.seconds.items()}

    def speed_up(self, peer: str) -> str:
        ratios = [theirs / ours for theirs, ours in zip(self.seconds[peer], self.seconds[OURS], strict=False)]
        spread = f" ({min(ratios):.1f} to {max(ratios):.1f})" if len(ratios) > 1 else ""
        return f"{self.medians[peer] / self.medians[OURS]:.1f}{spread}"

    def row(self, work: str, peer: str, quality: str) -> dict[str, str]:
        return {
            "Work": work,
            "Peer": peer,
            "Its time": f"{self.medians[peer]:.1f} s",
            "repana": f"{self.medians[OURS]:.1f} s",
            "Speed-up (range)": self.speed_up(peer),
            "repana's answer": quality,
        }


def in_turn(
    works: Mapping[str, Callable[..., Any]],
    repeats: int,
    given: Any = None,
    warm_up: Any = None,
    warms_up: bool = True,
    once: Collection[str] = (),
) -> Timed:
    """Each is called with `given`, if there is that. A first round, on `warm_up`, is not counted."""
    seconds: dict[str, list[float]] = {name: [] for name in works}
    answers = {}
    for turn in range(-warms_up, repeats):
        argument = warm_up if turn < 0 else given
        for name in (name for name in works if turn < 1 or name not in once):
            start = time.perf_counter()
            answers[name] = works[name]() if argument is None else works[name](argument)
            seconds[name] += [time.perf_counter() - start] * (turn >= 0)
    return Timed(seconds, answers)


def require(is_right: bool, complaint: str) -> None:
    """A wrong answer gets no time."""
    if not is_right:
        raise SystemExit(complaint)
