"""How layers are named and chosen."""

import re
from collections.abc import Iterable
from numbers import Integral

from repana._utils.errors import RepanaError

FINAL = "final"
Layer = int | str
"""0 is the first block's input, i is block i's output, and `final` is the stack's output after any last norm."""


def parse_layers(choice: str | Layer | Iterable[Layer] | None) -> list[Layer] | None:
    """From `0,2,4-6,final` or a list to layers in order. None means all."""
    if choice is None:
        return None
    items = choice.split(",") if isinstance(choice, str) else choice if isinstance(choice, Iterable) else [choice]
    numbers: set[int] = set()
    final = False
    for item in items:
        text = str(int(item) if isinstance(item, Integral) else item).strip()
        span = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", text)
        if span and int(span[1]) <= int(span[2] or span[1]):
            numbers.update(range(int(span[1]), int(span[2] or span[1]) + 1))
        elif text == FINAL:
            final = True
        else:
            raise RepanaError(f"--layers: {text!r} is not a layer. Write them like 0,2,4-6,final.")
    if not numbers and not final:
        raise RepanaError("--layers: the list is empty. Write them like 0,2,4-6,final.")
    return [*sorted(numbers), *[FINAL] * final]


def choose_layers(
    wanted: list[Layer] | None, held: dict[str, list[Layer]], owner: str, among_others: bool
) -> dict[str, list[Layer]]:
    """The wanted layers that each stack has. A layer that none has is refused, unless other models may have it."""
    everything = parse_layers({layer for layers in held.values() for layer in layers}) or []
    for layer in wanted or []:
        if layer not in everything and not (among_others and set(everything) & set(wanted or ())):
            raise RepanaError(f"--layers: {owner} has no layer {layer}. Choose from {', '.join(map(str, everything))}.")
    return {stack: [layer for layer in layers if wanted is None or layer in wanted] for stack, layers in held.items()}
