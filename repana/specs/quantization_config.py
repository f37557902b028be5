"""Which parts of a model have few bits, and the variants of Zhang et al. (2023) by name. It needs no torch."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from repana._utils.errors import RepanaError

PROJECTIONS = ("qkv", "output", "ffn")
PRODUCTS = ("qk", "pv")
FLOAT_STAGE, WEIGHT_STAGE, INPUT_STAGE = 1, 2, 3


@dataclass(frozen=True)
class Scheme:
    weights: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    bits: int = 1
    """Of the weights. Inputs have one."""
    bound: float = 0.0
    """0 is the dynamic one."""
    remedy: str = "ln"
    """For the inflated variance of the projections that have few bits: ln, scale or none."""
    scale: float = 0.0
    """0 is the root of the number of inputs."""
    shortcut: bool = True
    extra_norms: bool = True
    """Whether a layer norm follows the other projections, and the ReLU, whose outputs would all get one sign."""
    centres_attention: bool = True

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Scheme":
        sites: dict[str, Any] = {name: tuple(content[name]) for name in ("weights", "inputs")}
        return cls(**content | sites)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"weights": list(self.weights), "inputs": list(self.inputs)}

    @property
    def rounded_projections(self) -> list[str]:
        return [site for site in PROJECTIONS if site in (*self.weights, *self.inputs)]

    def has_norm(self, site: str) -> bool:
        return self.remedy == "ln" if site in self.rounded_projections else self.extra_norms

    def changed(self, weights: str | None, inputs: str | None, **others: Any) -> "Scheme":
        """None leaves a setting as it is."""
        sites: dict[str, Any] = {
            "weights": None if weights is None else _sites("--binary-weights", weights, PROJECTIONS),
            "inputs": None if inputs is None else _sites("--binary-inputs", inputs, (*PROJECTIONS, *PRODUCTS)),
        }
        return replace(self, **{name: value for name, value in (sites | others).items() if value is not None})


def _sites(flag: str, given: str, known: tuple[str, ...]) -> tuple[str, ...]:
    names = set(given.replace(",", " ").lower().split()) - {"none"}
    for name in names - set(known):
        raise RepanaError(f"{flag} {name}: not a part of a block. List some of {', '.join(known)}, or none.")
    return tuple(name for name in known if name in names)


PLAIN = Scheme(remedy="none", shortcut=False, extra_norms=False)
SCHEMES = {
    "float": Scheme(),
    "float-plain": PLAIN,
    "bmt-1": Scheme(PROJECTIONS),
    "bmt-2": Scheme(("ffn",), ("ffn",)),
    "bmt-3": Scheme(PROJECTIONS, ("ffn",)),
    "bmt-4": Scheme(PROJECTIONS, ("qkv", "ffn")),
    "bmt-5": Scheme(PROJECTIONS, ("output", "ffn")),
    "bmt-6": Scheme(PROJECTIONS, PROJECTIONS),
    "bmt-7": Scheme(PROJECTIONS, ("qk",)),
    "bmt-8": Scheme(PROJECTIONS, PRODUCTS),
    "4-bit": Scheme(PROJECTIONS, bits=4),
    "8-bit": Scheme(PROJECTIONS, bits=8),
}
