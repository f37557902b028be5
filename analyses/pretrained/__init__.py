"""The studies and claims of `evolution` on three pretrained models, one for each objective.

The models also differ in data, size and tokenizer, so this is an observation and not a controlled experiment.
"""

from pathlib import Path

from analyses.evolution import redraw
from analyses.request import Request

__all__ = ["compute", "redraw"]


def compute(request: Request, folder: Path) -> None:
    """Measure the models, and write the tables to `folder`."""
    from analyses.pretrained.experiment import conduct  # imported here so that redrawing stays fast

    conduct(request, folder)
