"""Controlled experiments on pretraining design: depth, embedding rank, example grouping, masking and senses."""

from pathlib import Path

from analyses.experiment import present
from analyses.pretraining.adequacy import checks
from analyses.pretraining.claims import claims
from analyses.pretraining.figures import figures
from analyses.pretraining.tables import Tables
from analyses.request import Request


def compute(request: Request, folder: Path) -> None:
    """Train and measure the models, and write the tables to `folder`."""
    from analyses.pretraining.experiment import conduct  # imported here so that redrawing stays fast

    conduct(request, folder)


def redraw(folder: Path) -> None:
    """Redraw the figures and recompute the verdicts from the tables in `folder`."""
    tables = Tables(folder)
    present(folder, figures(tables), claims(tables), list(checks(tables).values()))
