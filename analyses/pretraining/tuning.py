"""Choose a learning rate by a search in factors of two."""

from collections.abc import Callable


def search_rates(loss_at: Callable[[float], float], start: float, doublings: int) -> dict[float, float]:
    """Try rates until the best one has a worse rate on each side, or lies `doublings` factors of two from `start`.

    Returns:
        The loss at each rate that was tried.
    """
    losses = {0: loss_at(start)}
    while True:
        best = min(losses, key=losses.__getitem__)
        untried = [power for power in (best + 1, best - 1) if power not in losses and abs(power) <= doublings]
        if not untried:
            return {start * 2.0**power: losses[power] for power in sorted(losses)}
        losses[untried[0]] = loss_at(start * 2.0 ** untried[0])
