"""Recommend a depth and width for a parameter budget or a checkpoint."""

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from repana._utils.errors import RepanaError, option
from repana._utils.files import FolderFormat
from repana.options import Folder, resolve
from repana.options.commands import AdviseOptions
from repana.specs.depth_width_law import (
    FITTED_DEPTHS,
    best_depth,
    count_block_parameters,
    format_size,
    transition_size,
    width_for,
)

if TYPE_CHECKING:
    from repana.tools.model_shape import ModelShape

ADVICE = FolderFormat(
    "advice folder", "advice.json", version=1, files=("depth.pdf", "depth.png"), required=("identity",)
)
_DEFAULT_HEADS = 8
_SIZE_RANGE = (1e3, 1e16)


@dataclass(frozen=True)
class Advice:
    """The recommended shape for a parameter budget, and for a checkpoint, how its own shape compares."""

    parameters: int
    """The number of block parameters as the law counts them: 12 * depth * width²."""
    depth: int
    width: int
    """Together with `depth`, the optimal shape for that number of parameters."""
    extrapolated: bool
    """Whether the size is outside the range that the law was fitted on."""
    model: "ModelShape | None" = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        """Return the content of advice.json."""
        return {"format_version": ADVICE.version, **asdict(self)}


def advise(checkpoint: Folder | None = None, *, out: Folder | None = None, **options: Unpack[AdviseOptions]) -> Advice:
    """Return the optimal depth and width for `params` or for a checkpoint's size, and write a plot to `out`."""
    settings = resolve(options, AdviseOptions)
    if (checkpoint is None) == (settings["params"] is None):
        raise RepanaError(
            f"advise: takes a checkpoint or {option('params')}, such as 1.3e9.", hint="Give exactly one of them."
        )
    if out is not None:
        ADVICE.check_usable(Path(out).expanduser(), settings["overwrite"])
    model, warnings, notes = None, list[str](), list[str]()
    if checkpoint is not None:
        from repana.tools.model_shape import inspect_shape

        model, warnings, notes = inspect_shape(checkpoint, settings["weights"], settings["trust_remote_code"])
    size = count_block_parameters(model.depth, model.width) if model else _parse_size(settings["params"])
    smallest, largest = map(transition_size, FITTED_DEPTHS)
    if extrapolated := not smallest <= size <= largest:
        warnings.append(
            f"The law was fitted from {format_size(smallest)} to {format_size(largest)} parameters, "
            f"so at {format_size(size)} it extrapolates."
        )
    depth = max(1, round(best_depth(size)))
    width = width_for(size, depth, settings["heads"] or (model.heads if model else _DEFAULT_HEADS))
    advice = Advice(round(size), depth, width, extrapolated, model, warnings, notes)
    if out is not None:
        _write_advice(advice, Path(out).expanduser(), settings["overwrite"])
    return advice


def _parse_size(value: Any) -> float:
    """Parse a parameter count such as 1.3e9 or "125M"."""
    match = re.fullmatch(r"(\d[\d_]*\.?\d*(?:e\+?\d{1,2})?)\s*([kmbt]?)", str(value).strip().lower())
    size = float(match[1].replace("_", "")) * 1000 ** " kmbt".index(match[2] or " ") if match else 0
    if not _SIZE_RANGE[0] <= size <= _SIZE_RANGE[1]:
        raise RepanaError(
            f"{option('params', value)}: not a size from 1e3 to 1e16.", hint="Write it like 1.3e9 or 125M."
        )
    return size


def _write_advice(advice: Advice, folder: Path, overwrite: bool) -> None:
    """Write advice.json and the plot of the depth law into `folder`."""
    from repana.report.figures import depth, drawing

    current = {advice.model.label: (advice.parameters, advice.model.depth)} if advice.model else {}
    best = {f"best: {advice.depth} × {advice.width:,}": (advice.parameters, advice.depth)}
    identity = {"checkpoint": advice.model and advice.model.label, "parameters": advice.parameters}
    with ADVICE.claim(folder, identity, overwrite), drawing.paper_style():
        ADVICE.write(folder, {"identity": identity, **advice.as_json()})
        drawing.save(depth.draw(current | best), folder, "depth")
