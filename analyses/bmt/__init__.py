"""One-bit translation models: the experiments of Zhang et al. (2023), and how binarization changes the states."""

from pathlib import Path

from analyses.bmt.adequacy import loss_falls
from analyses.bmt.claims import claims
from analyses.bmt.figures import figures
from analyses.bmt.tables import Tables
from analyses.experiment import present
from analyses.request import Request


def compute(request: Request, folder: Path) -> None:
    """Train and measure the models, and write the tables to `folder`."""
    from analyses.bmt.experiment import conduct  # imported here so that redrawing stays fast

    conduct(request, folder)


def redraw(folder: Path) -> None:
    """Redraw the figures and recompute the verdicts from the tables in `folder`."""
    tables = Tables(folder)
    present(folder, figures(tables), claims(tables), list(loss_falls(tables).values()))
