"""Name, parse and choose the places in a stack where states are read."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from repana._utils.errors import RepanaError, option

BLOCK = "block"
FINAL = "final"
Layer = int | str
"""0 is the first block's input, i is block i's output, and `final` is the stack's output after any last norm."""


@dataclass(frozen=True)
class Site:
    """A place in a stack that has one vector for each token.

    Attributes:
        layer: The layer. For a site inside a block, this is the block's number, from 1.
        kind: One of `repana.options.SITES`.
        width: The length of the vectors, or 0 if it is not known. Two sites are equal whatever their widths.

    Examples:
        >>> str(Site(3)), str(Site(3, "mlp", width=768))
        ('3', 'mlp/3')
    """

    layer: Layer
    kind: str = BLOCK
    width: int = field(default=0, compare=False)

    @classmethod
    def of(cls, place: "Site | Layer") -> "Site":
        """Return a site unchanged, and take a bare layer to mean the residual stream there."""
        return place if isinstance(place, Site) else cls(place)

    def __str__(self) -> str:
        """Return the site's part of a tensor's name in a shard."""
        return str(self.layer) if self.kind == BLOCK else f"{self.kind}/{self.layer}"

    @property
    def description(self) -> str:
        """The site's name in messages, such as "layer 3" or "the mlp site of layer 3"."""
        return f"layer {self.layer}" if self.kind == BLOCK else f"the {self.kind} site of layer {self.layer}"


def layers_of(sites: Iterable[Site], kind: str = BLOCK) -> list[Layer]:
    """Return the layers of the sites of one kind."""
    return [site.layer for site in sites if site.kind == kind]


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


def choose_sites(
    kinds: Sequence[str], layers: Mapping[str, list[Layer]], available: Mapping[str, list[Site]], owner: str
) -> dict[str, list[Site]]:
    """Return each stack's sites of the wanted kinds in its chosen layers, and raise an error for a kind that has none.

    Args:
        kinds: The user's choice of kinds.
        layers: The result of `choose_layers`.
        available: The sites of each stack.
        owner: The model's name, for the error message.
    """
    chosen = {
        stack: [site for site in sites if site.kind in kinds and site.layer in layers[stack]]
        for stack, sites in available.items()
    }
    for kind in kinds:
        if any(layers_of(sites, kind) for sites in chosen.values()):
            continue
        if known := {layer for sites in available.values() for layer in layers_of(sites, kind)}:
            raise RepanaError(
                f"{option('sites')}: {owner} has no {kind} site in the chosen layers.",
                hint=f"Add one of {', '.join(map(str, sorted(known, key=int)))} to {option('layers')}.",
            )
        raise RepanaError(f"{option('sites')}: {owner} has no {kind} site.", hint=f"Leave out {kind}.")
    return chosen
