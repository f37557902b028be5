"""Name, parse and choose the layers of a stack."""

import re
from collections.abc import Iterable
from numbers import Integral

from repana._utils.errors import RepanaError, option

FINAL = "final"
Layer = int | str
"""0 is the first block's input, i is block i's output, and `final` is the stack's output after any last norm."""


def parse_layers(choice: str | Layer | Iterable[Layer] | None) -> list[Layer] | None:
    """Parse a string or list of layers into a sorted list. None stays None, which means all layers.

    >>> parse_layers("final,4-6,0")
    [0, 4, 5, 6, 'final']
    """
    if choice is None:
        return None
    items = choice.split(",") if isinstance(choice, str) else choice if isinstance(choice, Iterable) else [choice]
    numbers: set[int] = set()
    final, hint = False, "Write them like 0,2,4-6,final."
    for item in items:
        text = str(int(item) if isinstance(item, Integral) else item).strip()
        span = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", text)
        if span and int(span[1]) <= int(span[2] or span[1]):
            numbers.update(range(int(span[1]), int(span[2] or span[1]) + 1))
        elif text == FINAL:
            final = True
        else:
            raise RepanaError(f"{option('layers')}: {text!r} is not a layer.", hint)
    if not numbers and not final:
        raise RepanaError(f"{option('layers')}: the list is empty.", hint)
    return [*sorted(numbers), FINAL] if final else [*sorted(numbers)]


def choose_layers(
    wanted: list[Layer] | None, available: dict[str, list[Layer]], owner: str, among_others: bool
) -> dict[str, list[Layer]]:
    """Return the wanted layers that each stack has, and raise an error for a layer that no stack has.

    Args:
        wanted: The user's choice, or None for all.
        available: The layers of each stack.
        owner: The model's name, for the error message.
        among_others: Whether other models are being compared. This one then needs only one of the wanted layers.
    """
    known = parse_layers({layer for layers in available.values() for layer in layers}) or []
    missing = [layer for layer in wanted or () if layer not in known]
    if missing and not (among_others and missing != wanted):
        raise RepanaError(
            f"{option('layers')}: {owner} has no layer {missing[0]}.", hint=f"Choose from {', '.join(map(str, known))}."
        )
    return {
        stack: [layer for layer in layers if wanted is None or layer in wanted] for stack, layers in available.items()
    }
