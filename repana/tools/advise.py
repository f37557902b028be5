"""From a budget or a checkpoint's configuration to advice on its shape."""

import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repana._utils.errors import RepanaError, require_at_least
from repana._utils.files import FolderFormat, locked
from repana.specs import depth_width_law

if TYPE_CHECKING:
    from repana.tools.model_shape import ModelShape

ADVICE = FolderFormat("piece of advice", "advice.json", version=1)
_USUAL_HEADS = 8
_SIZES = (1e3, 1e16)


@dataclass(frozen=True)
class Advice:
    parameters: int
    """Of the blocks, as the law counts them: 12 L d²."""
    depth: int
    width: int
    """With `depth`, the best shape of that size."""
    extrapolated: bool
    model: "ModelShape | None" = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {"format_version": ADVICE.version, **asdict(self)}


def advise(
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    params: float | str | None = None,
    heads: int | None = None,
    weights: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    trust_remote_code: bool = False,
    overwrite: bool = False,
) -> Advice:
    """The best depth and width for `params`, or for a checkpoint's size, and where that checkpoint stands.

    `weights` says whether to read its embedding table for the rank; see docs/advice.md. `out` gets the plot.
    """
    if (checkpoint is None) == (params is None):
        raise RepanaError("advise: takes a checkpoint or --params, such as 1.3e9. Give one of the two.")
    require_at_least(1, heads=heads)
    if out is not None:
        ADVICE.check_usable(Path(out).expanduser(), overwrite)
    model, warnings, notes = None, list[str](), list[str]()
    if checkpoint is not None:
        from repana.tools.model_shape import inspect_shape

        model, warnings, notes = inspect_shape(checkpoint, weights, trust_remote_code)
    size = depth_width_law.count_block_parameters(model.depth, model.width) if model else _size(params)
    depth, (fewest, most) = (
        max(1, round(depth_width_law.best_depth(size))),
        map(depth_width_law.transition_size, depth_width_law.FITTED_DEPTHS),
    )
    if extrapolated := not fewest <= size <= most:
        fitted = f"{depth_width_law.format_size(fewest)} to {depth_width_law.format_size(most)}"
        warnings.append(
            f"The law was fitted from {fitted} parameters, so at {depth_width_law.format_size(size)} it extrapolates."
        )
    width = depth_width_law.width_for(size, depth, heads or (model.heads if model else _USUAL_HEADS))
    advice = Advice(round(size), depth, width, extrapolated, model, warnings, notes)
    if out is not None:
        _write(advice, Path(out).expanduser(), overwrite)
    return advice


def _size(given: Any) -> float:
    found = re.fullmatch(r"(\d[\d_]*\.?\d*(?:e\+?\d{1,2})?)\s*([kmbt]?)", str(given).strip().lower())
    size = float(found[1].replace("_", "")) * 1000 ** " kmbt".index(found[2] or " ") if found else 0
    if not _SIZES[0] <= size <= _SIZES[1]:
        raise RepanaError(f"--params {given}: not a size from 1e3 to 1e16. Write it like 1.3e9 or 125M.")
    return size


def _write(advice: Advice, folder: Path, overwrite: bool) -> None:
    from repana.report.figures import depth, drawing

    own = {advice.model.label: (advice.parameters, advice.model.depth)} if advice.model else {}
    best = {f"best: {advice.depth} × {advice.width:,}": (advice.parameters, advice.depth)}
    identity = {"checkpoint": advice.model and advice.model.label, "parameters": advice.parameters}
    with locked(folder), drawing.paper_style():
        ADVICE.resume(folder, identity, overwrite)
        ADVICE.write(folder, {"identity": identity, **advice.as_json()})
        drawing.save(depth.draw(own | best), folder, "depth")
