"""Which parts of a model are quantized, and the named variants of Zhang et al. (2023)."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from repana._utils.errors import RepanaError, option

PROJECTIONS = ("qkv", "output", "ffn")
"""The linear layers that can be quantized: query/key/value, attention output, and feed-forward."""
PRODUCTS = ("qk", "pv")
"""The two matrix products of attention: queries times keys, and probabilities times values."""
FLOAT_STAGE, WEIGHT_STAGE, INPUT_STAGE = 1, 2, 3
"""The training stages: all float, then quantized weights, then quantized weights and inputs."""


@dataclass(frozen=True)
class Scheme:
    """A quantization scheme. The field names are saved in config.json, so they must not change."""

    weights: tuple[str, ...] = ()
    """The projections whose weights are quantized."""
    inputs: tuple[str, ...] = ()
    """The projections and attention products whose inputs are binarized."""
    bits: int = 1
    """Bits per quantized weight. Quantized inputs always have one bit."""
    bound: float = 0.0
    """The clipping bound. If 0, each row's largest magnitude is used."""
    remedy: str = "ln"
    """How to correct the inflated output variance of quantized projections: "ln", "scale" or "none"."""
    scale: float = 0.0
    """The divisor for the "scale" remedy. If 0, the square root of the input size is used."""
    shortcut: bool = True
    """Whether there is a residual connection around the attention output projection."""
    extra_norms: bool = True
    """Whether layer norms follow the float projections and the ReLU (whose outputs all have one sign)."""
    centres_attention: bool = True
    """Whether to subtract uniform attention from the attention weights before binarizing them."""

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Scheme":
        """Build a scheme from the output of `as_json`."""
        sites: dict[str, Any] = {name: tuple(content[name]) for name in ("weights", "inputs")}
        return cls(**content | sites)

    def as_json(self) -> dict[str, Any]:
        """Return the scheme as a JSON-serializable dict."""
        return asdict(self) | {"weights": list(self.weights), "inputs": list(self.inputs)}

    @property
    def quantized_projections(self) -> list[str]:
        """The projections whose weights or inputs are quantized."""
        return [site for site in PROJECTIONS if site in (*self.weights, *self.inputs)]

    def has_norm(self, site: str) -> bool:
        """Return whether a layer norm follows the projection `site`."""
        return self.remedy == "ln" if site in self.quantized_projections else self.extra_norms

    def changed(self, weights: str | None, inputs: str | None, **others: Any) -> "Scheme":
        """Return a copy with some settings replaced. A value of None keeps the current setting.

        `weights` and `inputs` are comma-separated lists, as the user writes them.
        """
        sites: dict[str, Any] = {
            "weights": None if weights is None else _parse_sites("binary_weights", weights, PROJECTIONS),
            "inputs": None if inputs is None else _parse_sites("binary_inputs", inputs, (*PROJECTIONS, *PRODUCTS)),
        }
        return replace(self, **{name: value for name, value in (sites | others).items() if value is not None})


def _parse_sites(key: str, text: str, known: tuple[str, ...]) -> tuple[str, ...]:
    """Parse the recipe key `key`, a comma-separated list of parts of a block, into the order of `known`."""
    names = set(text.replace(",", " ").lower().split()) - {"none"}
    if unknown := sorted(names - set(known)):
        raise RepanaError(
            f"{option(key, unknown[0])}: not a part of a block.", hint=f"List some of {', '.join(known)}, or none."
        )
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
