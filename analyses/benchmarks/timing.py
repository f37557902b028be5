"""Time several implementations in alternation, so that machine load affects them equally."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

OURS = "repana"


@dataclass(frozen=True)
class Timed:
    """The seconds of each repeat, and the last result, of each implementation."""

    seconds: dict[str, list[float]]
    answers: dict[str, Any]

    @cached_property
    def medians(self) -> dict[str, float]:
        """The median seconds of each implementation."""
        return {name: median(times) for name, times in self.seconds.items()}

    def speed_up(self, peer: str) -> str:
        """Format how many times faster repana is than `peer`, with the range over repeats."""
        ratios = [theirs / ours for theirs, ours in zip(self.seconds[peer], self.seconds[OURS], strict=False)]
        spread = f" ({min(ratios):.1f} to {max(ratios):.1f})" if len(ratios) > 1 else ""
        return f"{self.medians[peer] / self.medians[OURS]:.1f}{spread}"

    def row(self, work: str, peer: str, quality: str) -> dict[str, str]:
        """Return a table row that compares repana with `peer`."""
        return {
            "Work": work,
            "Peer": peer,
            "Its time": f"{self.medians[peer]:.1f} s",
            "repana": f"{self.medians[OURS]:.1f} s",
            "Speed-up (range)": self.speed_up(peer),
            "repana's answer": quality,
        }


def in_turn(
    functions: Mapping[str, Callable[..., Any]],
    repeats: int,
    given: Any = None,
    warm_up: Any = None,
    warms_up: bool = True,
    once: Collection[str] = (),
) -> Timed:
    """Time each function `repeats` times, taking turns.

    Args:
        functions: The implementations, by name.
        repeats: The number of timed rounds.
        given: The argument to call them with. If None, they get none.
        warm_up: The argument for an untimed first round.
        warms_up: Whether to run that round.
        once: The names of functions that are timed only once.
    """
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    answers = {}
    for turn in range(-1 if warms_up else 0, repeats):
        argument = warm_up if turn < 0 else given
        for name in (name for name in functions if turn < 1 or name not in once):
            start = time.perf_counter()
            answers[name] = functions[name]() if argument is None else functions[name](argument)
            if turn >= 0:
                seconds[name].append(time.perf_counter() - start)
    return Timed(seconds, answers)


def require(condition: bool, message: str) -> None:
    """Exit with `message` unless `condition` holds, so that no time is reported for a wrong result."""
    if not condition:
        raise SystemExit(message)
